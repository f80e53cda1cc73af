"""Where each example's label and weight come from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError
from loader.fields.converting import Columns
from loader.files.reader import Reader
from loader.jit import brief_kernel

_OF_ITEMS = "; a target for each item goes in a Collection's keep=, or if it is text, in its categorical="


class Target(NamedTuple):
    """One file's labels or weights: `read(table, ids)`, where the table has `columns`.

    `read` is never a closure, so that datasets can be pickled for `torch.multiprocessing.spawn`.

    Attributes:
        whole, boolean: whether `read` gives integers or Booleans, and whether it gives Booleans.
        shape: that of one example's value.
        text: whether it gives an Arrow array of text.
        names: if it gives class numbers, the names of those classes.
        positions: whether those names only stand for the positions of one-hot values, so that a list of
            other names can replace them.
    """

    columns: tuple[str, ...]
    read: Callable[[pa.Table, np.ndarray], Any]
    whole: bool
    shape: tuple[int, ...] = ()
    text: bool = False
    names: tuple[Any, ...] | None = None
    positions: bool = False
    boolean: bool = False


def names_in(argument: Any) -> tuple[str, ...] | None:
    """The column names in an argument, or `None` if it is something else."""
    if isinstance(argument, str):
        return (argument,)
    if isinstance(argument, list | tuple) and argument and isinstance(argument[0], str):
        return tuple(map(str, argument))
    return None


def constant(value: Any) -> Target:
    whole = np.asarray(value).dtype.kind in "biu"
    return Target((), partial(_repeat, np.int64(value) if whole else np.float32(value)), whole)


def _repeat(value: np.generic, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return np.full(len(ids), value)


def given(array: Any, role: str, count: int) -> Target:
    """An array with an entry for each example of the whole dataset."""
    if np.ma.is_masked(array):
        raise DataError(f"the {role} array has masked values; fill them in first")
    array = np.asarray(array)
    if role == "label" and array.shape == (count,) and array.dtype.kind in "OUST":
        with suppress(pa.ArrowException):
            text = pa.array(array.tolist(), pa.large_string(), from_pandas=True)
            return Target((), partial(_look_up_text, text), whole=False, text=True)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{role} must be column names or an array of numbers, not an array of {array.dtype}")
    if not array.ndim:
        raise TypeError(f"{role} must be an array, or a column's name as text, such as {str(array)!r}")
    if array.shape[:1] != (count,):
        raise DataError(f"the {role} array has shape {array.shape}, but there are {count:,} examples")
    whole = array.dtype.kind != "f"
    return Target((), partial(_look_up, array), whole, array.shape[1:], boolean=array.dtype == bool)


def _look_up(array: np.ndarray, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return array[ids]


def _look_up_text(array: pa.Array, table: pa.Table, ids: np.ndarray) -> pa.Array:
    return array.take(ids)


def label_column(reader: Reader, name: str) -> Target:
    if values.is_text(reader.field(name).type):
        return Target((name,), partial(_read_text, name), whole=False, text=True)
    return column(reader, name, "label")


def _read_text(name: str, table: pa.Table, ids: np.ndarray) -> pa.Array:
    return values.unwrapped(table[name]).cast(pa.large_string())


def as_floats(label: Target) -> Target:
    """As float64, for labels whose type differs between files, and is a float in some."""
    return label._replace(read=partial(_read_floats, label.read), whole=False)


def _read_floats(read: Callable[..., np.ndarray], table: pa.Table, ids: np.ndarray) -> np.ndarray:
    found = read(table, ids)
    values.refuse(values.inexact(found, np.float64), "the label would be rounded, as other files have floats")
    return found.astype(np.float64, copy=False)


def column(reader: Reader, name: str, role: str) -> Target:
    shape = values.fixed_shape(reader.field(name).type)
    advice = "" if shape is not None or role != "label" else _OF_ITEMS
    field = values.numeric_field(reader, name, f"{role}s", advice)
    if shape is None:
        raise DataError(
            f"{reader.name}: column {name!r} holds lists, but there must be one {role} an example{advice}"
        )
    whole, boolean = values.is_whole(field.type), values.item_type(field.type) == pa.bool_()
    return Target((name,), partial(_read_column, name), whole, shape, boolean=boolean)


def _read_column(name: str, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return values.numbers(table[name], name)


def classes(reader: Reader, name: str) -> Target:
    """A column that its format defines to hold classes, even if they are stored as floats."""
    stored = label_column(reader, name)
    if stored.whole or stored.text:
        return stored
    return stored._replace(read=partial(_read_classes, name), whole=True)


def _read_classes(name: str, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    found = values.numbers(table[name], name)
    values.require_finite(found, "the label")
    cause = f"column {name!r} is not a class number; for a regression target, pass label={name!r}"
    values.refuse((found != np.rint(found)) | (np.abs(found) > 2**53), cause)
    return found.astype(np.int64)


def side_by_side(reader: Reader, names: Sequence[str]) -> Target:
    """Several columns as a matrix: int64 if all are integers, else floats that hold them exactly."""
    whole = _all_whole(reader, names)
    return Target(tuple(names), partial(_read_matrix, names, whole), whole, (len(names),))


def _read_matrix(names: Sequence[str], whole: bool, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    found = [values.numbers(table[name], name) for name in names]
    if whole:
        return np.stack([values.as_int64(part, "the label") for part in found], axis=1)
    for name, part in zip(names, found, strict=True):
        cause = f"label {name!r} would be rounded beside the float labels; pass it in keep= instead"
        values.refuse(values.inexact(part, np.float64), cause)
    return np.stack(found, axis=1)


def one_hot(reader: Reader, names: Sequence[str]) -> Target:
    """The class is the position of the one column that is set."""
    _all_whole(reader, names)
    return Target(tuple(names), partial(_read_one_hot, names), whole=True, names=tuple(names), positions=True)


def _read_one_hot(names: Sequence[str], table: pa.Table, ids: np.ndarray) -> np.ndarray:
    found = np.empty((len(table), len(names)))
    Columns([values.numbers(table[name], name) for name in names]).side_by_side(found, 0)
    return position_of_one(found, names)


def position_of_one(found: np.ndarray, names: Sequence[str]) -> np.ndarray:
    positions = np.empty(len(found), np.int64)
    if (row := _find_ones(np.require(found, np.float64, ["C", "W"]), positions)) >= 0:
        which = f"columns {', '.join(names)}" if len(names) == found.shape[1] else "values"
        raise RowError(row, f"exactly one of the label {which} must be 1, and the rest 0")
    return positions


@brief_kernel
def _find_ones(found: np.ndarray, positions: np.ndarray) -> int:
    """Gives the first row that is not one-hot, or -1."""
    for row in range(len(found)):
        count = 0
        for column in range(found.shape[1]):
            if found[row, column] != 0:
                count, positions[row] = count + 1, column
        if count != 1 or found[row, positions[row]] != 1:
            return row
    return -1


def _all_whole(reader: Reader, names: Sequence[str]) -> bool:
    """Whether these label columns are all integers. Each must hold one number an example."""
    parts = [column(reader, name, "label") for name in names]
    for name, part in zip(names, parts, strict=True):
        if part.shape:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists, so it cannot be one of several labels"
            )
    return all(part.whole for part in parts)
