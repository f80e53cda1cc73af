"""`classes=`: labels of text, whole numbers or one-hot columns, as class numbers with names."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.targets import Target, position_of_one
from loader.columns.vocabulary import Vocabulary
from loader.errors import DataError, RowError, listing, warn
from loader.files.file import blamed_on
from loader.files.memory import to_arrow

MAX_CLASSES = 100_000


def check(classes: Any) -> bool | list[Any] | None:
    """The argument as `True`, a list of plain values, or `None`."""
    if classes is None or isinstance(classes, bool):
        return classes or None
    if not isinstance(classes, str | bytes | set | frozenset | dict) and isinstance(classes, Iterable):
        found = [item.item() if isinstance(item, np.generic) else item for item in classes]
        alike = any(all(isinstance(item, sort) for item in found) for sort in (str, int | float))
        if found and alike and len(set(found)) == len(found):
            return found
    raise ValueError(f"classes must be True, or a list of distinct names or values, not {classes!r}")


def from_one_hot(label: Target) -> Target:
    """A label of several values as the position of the one that is set."""
    if len(label.shape) > 1:
        raise DataError(f"labels of shape {label.shape} cannot be classes")
    if label.shape == (1,):
        return label._replace(read=partial(_read_only, label.read), shape=())
    if not label.shape:
        return label
    names = label.columns if len(label.columns) > 1 else tuple(range(label.shape[0]))
    return Target(label.columns, partial(_read_one_hot, label.read, label.columns), True, names=names)


def _read_only(read: Callable[..., Any], table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return read(table, ids)[:, 0]


def _read_one_hot(
    read: Callable[..., Any], names: Sequence[str], table: pa.Table, ids: np.ndarray
) -> np.ndarray:
    return position_of_one(read(table, ids), names)


def present(parts: Iterable[Any], where: str) -> list[Any]:
    """The sorted distinct values of these labels. Missing ones are refused later, if no cut removes them."""
    found: set[Any] = set()
    for part in parts:
        with blamed_on(where):
            seen = np.unique(part).tolist() if isinstance(part, np.ndarray) else pc.unique(part).to_pylist()
        found.update(value for value in seen if value not in (None, "") and value == value)
        if len(found) > MAX_CLASSES:
            raise DataError(f"{where}: the labels have more than {MAX_CLASSES:,} classes, which is the limit")
    for value in found:
        if isinstance(value, float) and not value.is_integer():
            raise DataError(
                f"{where}: the label {value} is no class. Leave classes= out for a regression target, "
                "or list the values in it."
            )
    plain: dict[str, str] = {}
    for name in sorted(value for value in found if isinstance(value, str)):
        if (
            other := plain.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        ) != name:
            warn(f"{where}: {other!r} and {name!r} are two classes. If they are one, merge them in define=.")
            break
    return sorted(int(value) if isinstance(value, float) else value for value in found)


def numbered(label: Target, classes: list[Any]) -> Target:
    """The label as a position in `classes`. Names that are given for numbers go by position."""
    wanted: Sequence[Any] = classes
    if label.names is not None:
        if not set(label.names) <= set(classes) and len(classes) != len(label.names):
            raise ValueError(f"classes must have an entry for each of {listing(map(str, label.names))}")
        by_name = set(label.names) <= set(classes)
        numbers = {name: number for number, name in enumerate(classes)}
        places = [numbers[name] for name in label.names] if by_name else range(len(classes))
        return Target(label.columns, partial(_read_renumbered, label.read, np.array(places)), True)
    if classes and isinstance(classes[0], str) != label.text:
        if label.text:
            raise ValueError(f"the labels are text, but classes has numbers: {listing(map(str, classes))}")
        wanted = range(len(classes))
    return Target(label.columns, partial(_read_class, label.read, Vocabulary("label", list(wanted))), True)


def _read_renumbered(
    read: Callable[..., Any], order: np.ndarray, table: pa.Table, ids: np.ndarray
) -> np.ndarray:
    found = read(table, ids)
    values.refuse((found < 0) | (found >= len(order)), "the label is not among the classes")
    return order[found]


def _read_class(
    read: Callable[..., Any], classes: Vocabulary, table: pa.Table, ids: np.ndarray
) -> np.ndarray:
    found = read(table, ids)
    column = to_arrow(found) if isinstance(found, np.ndarray) else found
    numbers = np.empty(len(column), np.int32)
    classes.encode(pa.chunked_array([column]), numbers)
    if not numbers.all():
        row = int(numbers.argmin())
        known = classes.listed if found is column else sorted(classes.listed)
        raise _unknown_label(row, column[row].as_py(), known)
    return numbers - 1


def _unknown_label(row: int, label: Any, classes: list[Any]) -> RowError:
    if label in (None, "") or label != label:
        return RowError(row, "the label is missing; cut such rows with where()")
    known = listing(map(repr, classes))
    return RowError(
        row, f"the label {label!r} is not among the classes ({known}); add it, or cut it with where()"
    )
