"""Where each example's label and weight come from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError
from loader.files.reader import Reader


class Target(NamedTuple):
    """One file's labels or weights: `read(table, ids)`, where the table has `columns`."""

    columns: tuple[str, ...]
    read: Callable[[pa.Table, np.ndarray], np.ndarray]
    whole: bool
    shape: tuple[int, ...] = ()


def names_in(argument: Any) -> tuple[str, ...] | None:
    """The column names in an argument, or `None` if it is something else."""
    if isinstance(argument, str):
        return (argument,)
    if isinstance(argument, list | tuple) and argument and isinstance(argument[0], str):
        return tuple(map(str, argument))
    return None


def constant(value: Any) -> Target:
    whole = np.asarray(value).dtype.kind in "biu"
    return Target((), lambda _, ids: np.full(len(ids), value, np.int64 if whole else np.float32), whole)


def given(array: Any, role: str, count: int) -> Target:
    """An array with an entry for each example of the whole dataset."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{role} must be a column's name, a list of names or an array of numbers, not of {array.dtype}"
        )
    if array.shape[:1] != (count,):
        raise DataError(f"the {role} array has shape {array.shape}, but there are {count:,} examples")
    return Target((), lambda _, ids: array[ids], array.dtype.kind != "f", array.shape[1:])


def column(reader: Reader, name: str, role: str) -> Target:
    field = values.numeric_field(reader, name, f"{role}s")
    shape = values.fixed_shape(field.type)
    if shape is None:
        raise DataError(
            f"{reader.name}: column {name!r} holds lists, but there must be one {role} an example"
        )
    return Target(
        (name,), lambda table, _: values.numbers(table[name], name), values.is_whole(field.type), shape
    )


def classes(reader: Reader, name: str) -> Target:
    """A column that its format defines to hold classes, even if they are stored as floats."""
    stored = column(reader, name, "label")

    def read(table: pa.Table, ids: np.ndarray) -> np.ndarray:
        found = stored.read(table, ids)
        if stored.whole:
            return found
        values.require_finite(found, "the label")
        cause = f"column {name!r} is not a class number; for a regression target, pass label={name!r}"
        values.refuse((found != np.rint(found)) | (np.abs(found) > 2**53), cause)
        return found.astype(np.int64)

    return stored._replace(read=read, whole=True)


def side_by_side(reader: Reader, names: Sequence[str]) -> Target:
    """Several columns as a matrix: int64 if all are integers, else floats that hold them exactly."""
    parts = [_scalar(reader, name) for name in names]
    whole = all(part.whole for part in parts)

    def read(table: pa.Table, ids: np.ndarray) -> np.ndarray:
        found = [part.read(table, ids) for part in parts]
        if whole:
            return np.stack([values.as_int64(part, "the label") for part in found], axis=1)
        for name, part in zip(names, found, strict=True):
            cause = f"label {name!r} would be rounded beside the float labels; pass it in keep= instead"
            values.refuse(values.inexact(part, np.float64), cause)
        return np.stack(found, axis=1)

    return Target(tuple(names), read, whole, (len(names),))


def one_hot(reader: Reader, names: Sequence[str]) -> Target:
    """The class is the position of the one column that is set."""
    parts = [_scalar(reader, name) for name in names]

    def read(table: pa.Table, ids: np.ndarray) -> np.ndarray:
        found = np.stack([part.read(table, ids) for part in parts], axis=1)
        valid = ((found == 1).sum(axis=1) == 1) & ((found != 0).sum(axis=1) == 1)
        values.refuse(
            ~valid, f"exactly one of the label columns {', '.join(names)} must be 1, and the rest 0"
        )
        return found.argmax(axis=1)

    return Target(tuple(names), read, True)


def _scalar(reader: Reader, name: str) -> Target:
    part = column(reader, name, "label")
    if part.shape:
        raise DataError(f"{reader.name}: column {name!r} holds lists, so it cannot be one of several labels")
    return part
