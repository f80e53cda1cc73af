"""`classes=`: labels of text, whole numbers or one-hot columns, as class numbers with names."""

import unicodedata
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.columns.targets import Target, position_of_one
from loader.columns.vocabulary import Vocabulary, as_number, is_word, of_one_type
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


def textual(label: Any, classes: Any) -> dict[str, list[str] | None]:
    """The label's column if its cells may be the names of classes, with those that are listed."""
    if isinstance(label, str) and classes is True:
        return {label: None}
    return {label: classes} if isinstance(label, str) and classes and isinstance(classes[0], str) else {}


def from_one_hot(label: Target) -> Target:
    """A label of several values as the position of the one that is set."""
    if len(label.shape) > 1:
        raise DataError(f"labels of shape {label.shape} cannot be classes")
    if label.shape == (1,):
        return label._replace(read=partial(_read_single, label), shape=())
    if not label.shape:
        return label
    names = label.columns if len(label.columns) > 1 else tuple(range(label.shape[0]))
    return Target(label.columns, partial(_read_one_hot, label), whole=True, names=names, positions=True)


def _read_single(label: Target, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return label.read(table, ids)[:, 0]


def _read_one_hot(label: Target, table: pa.Table, ids: np.ndarray) -> np.ndarray:
    return position_of_one(label.read(table, ids), label.columns)


def distinct_labels(parts: Iterable[Any], where: str) -> list[Any]:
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
    spellings: dict[str, str] = {}
    for name in sorted(value for value in found if isinstance(value, str)):
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        if other != name:
            warn(f"{where}: {other!r} and {name!r} are two classes. If they are one, merge them in define=.")
            break
    return of_one_type({int(value) if isinstance(value, float) else value for value in found})


def numbered(label: Target, classes: list[Any]) -> Target:
    """The label as a position in `classes`, which is found by its name."""
    if label.names is None:
        known = _vocabulary(classes, label.text, label.boolean)
        return Target(label.columns, partial(_read_class, label, known, classes), whole=True)
    if label.positions and not set(label.names) <= set(classes):
        if len(classes) != len(label.names):
            raise ValueError(f"classes must have an entry for each of {listing(map(str, label.names))}")
        return Target(label.columns, label.read, whole=True)
    names = Vocabulary("label", list(label.names)).decode(np.arange(len(label.names)) + 1)
    order = _vocabulary(classes, values.is_text(names.type), names.type == pa.bool_()).numbers(names) - 1
    return Target(label.columns, partial(_read_renumbered, label, order, classes), whole=True)


def _vocabulary(classes: list[Any], for_text: bool, for_booleans: bool) -> Vocabulary:
    """For labels that are numbers, a list of nothing but words names the numbers 0, 1, ..."""
    spells_booleans = for_booleans and any(is_word(n) and as_number(n) is not None for n in classes)
    by_position = all(map(is_word, classes)) and not for_text and not spells_booleans
    return Vocabulary("label", list(range(len(classes))) if by_position else classes)


def _read_renumbered(
    label: Target, order: np.ndarray, classes: list[Any], table: pa.Table, ids: np.ndarray
) -> np.ndarray:
    found = label.read(table, ids)
    values.refuse((found < 0) | (found >= len(order)), "the label is not among the classes")
    numbers = order[found]
    if label.names and (numbers < 0).any():
        row = int(numbers.argmin())
        raise RowError(row, _not_listed(label.names[found[row]], classes))
    return numbers


def _read_class(
    label: Target, known: Vocabulary, classes: list[Any], table: pa.Table, ids: np.ndarray
) -> np.ndarray:
    found = label.read(table, ids)
    column = to_arrow(found) if isinstance(found, np.ndarray) else found
    numbers = known.numbers(column)
    if numbers.all():
        return numbers - 1
    row = int(numbers.argmin())
    value = column[row].as_py()
    if value in (None, "") or value != value:
        raise RowError(row, f"the label is missing; {_how_to_cut(label, '' if label.text else None)}")
    cause = _not_listed(value, classes)
    if known.listed is not classes:
        cause = f"{cause}, whose words name the numbers from 0"
    raise RowError(row, f"{cause}, or {_how_to_cut(label, value)}")


def _not_listed(label: Any, classes: list[Any]) -> str:
    return f"the label {label!r} is not among the classes ({listing(map(repr, classes))}); add it to classes="


def _how_to_cut(label: Target, value: Any) -> str:
    """Advice on how to be rid of this value. A null fails any comparison, so the one for "" cuts it too."""
    if len(label.columns) != 1:
        return "leave such examples out with select()"
    field = f"pc.field({label.columns[0]!r})"
    test = f"~{field}.is_nan()" if value is None else f"{field} != {value!r}"
    return f"cut such rows with where({test})"
