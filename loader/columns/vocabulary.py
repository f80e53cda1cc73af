"""Numbering the values of a column, for categories and classes. A value matches in any type."""

import math
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns import values
from loader.files.memory import to_arrow
from loader.jit import kernel

Value = str | int | float

MAX_VALUES = 100_000

_TABLE_SPAN = 2**18  # Integers that lie so close together are looked up in a table, without hashing.
_TRUTHS = {"true": True, "false": False}


def plain_value(item: Any) -> Value | None:
    """A value as JSON holds it: 3.0 is 3, and a date is its text."""
    if isinstance(item, np.floating):
        item = float(item if float(item).is_integer() else str(item))  # A float32 0.1 is 0.1.
    elif isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, float | Decimal):
        return None if not math.isfinite(item) else int(item) if item == int(item) else float(item)
    if item is None or isinstance(item, str | int):
        return item
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return str(item).removesuffix(" 00:00:00")


def plain_values(distinct: pa.Array) -> list[Value | None]:
    if values.is_text(distinct.type):
        return list(pc.utf8_trim_whitespace(distinct).to_pylist())
    if pa.types.is_integer(distinct.type):
        return list(distinct.to_pylist())
    floats = pa.types.is_floating(distinct.type)
    return list(map(plain_value, values.numbers(distinct, "", True) if floats else distinct.to_pylist()))


def as_number(text: str) -> Value | None:
    """What a CSV file makes of this text in a column that has no words."""
    for parser in (int, float):
        with suppress(ValueError):
            return None if "_" in text else plain_value(parser(text))
    return _TRUTHS.get(text.casefold())


def is_word(name: Any) -> bool:
    """Whether this is text that spells no number."""
    return isinstance(name, str) and isinstance(as_number(name), bool | None)


def encoded(array: pa.Array) -> pa.DictionaryArray:
    """The array as a dictionary array whose dictionary is no longer than the array."""
    if isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= len(array):
        return array
    array = values.unwrapped(array)
    return pc.dictionary_encode(array.cast(pa.float32()) if array.type == pa.float16() else array)


def of_one_type(seen: set[Any]) -> list[Value]:
    """Where one file has text and another numbers, all become text."""
    texts = {value for value in seen if isinstance(value, str)}
    if texts and len(texts) < len(seen):
        seen = texts | set(map(str, seen - texts - set(map(as_number, texts))))
    return sorted(seen)


class Vocabulary:
    """The values of one column. `listed[i]` has the number i + 1, and a missing or unknown value 0."""

    def __init__(self, name: str, listed: list[Value]) -> None:
        self.name, self.listed = name, listed
        self._text = all(isinstance(value, str) for value in listed)
        self._latest: tuple[pa.Array, np.ndarray] | None = None

    def encode(self, column: pa.ChunkedArray, out: np.ndarray) -> None:
        """Write each value's number into `out`."""
        first = 0
        for array in filter(len, column.chunks):
            keys, lowest, numbers = self._keyed(array)
            part, filled = out[first : first + len(array)], keys.fill_null(0) if keys.null_count else keys
            _look_up(values.numbers(filled, self.name), lowest, numbers, part)
            if keys.null_count:
                part *= keys.is_valid().to_numpy(zero_copy_only=False)
            first += len(array)

    def numbers(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        out = np.empty(len(column), np.int32)
        self.encode(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column]), out)
        return out

    def decode(self, numbers: np.ndarray) -> pa.Array:
        """The values again, with a null for 0."""
        positions = pa.array(numbers.astype(np.int32) - 1, mask=numbers == 0)
        if self._text:
            return pa.DictionaryArray.from_arrays(positions, self._array)
        return self._array.take(positions)

    def _keyed(self, array: pa.Array) -> tuple[pa.Array, int, np.ndarray]:
        """The array as integer keys, the lowest key of a look-up table, and that table of numbers."""
        if pa.types.is_integer(array.type) and array.type != pa.uint64() and self._table is not None:
            return array, *self._table
        coded, latest = encoded(array), self._latest
        if latest is None or not latest[0].equals(coded.dictionary):  # A row group's blocks share theirs.
            latest = self._latest = coded.dictionary, self._numbers_of(coded.dictionary)
        return coded.indices, 0, latest[1]

    def _numbers_of(self, distinct: pa.Array) -> np.ndarray:
        """Text matches exactly if it can, and otherwise without the spaces around it."""
        known = self._array
        if (self._text and values.is_text(distinct.type)) or distinct.type == known.type == pa.int64():
            distinct = distinct.cast(known.type)
            positions = pc.index_in(distinct, known)
            if self._text and positions.null_count:
                trimmed = pc.utf8_trim_whitespace(distinct)
                loosely = pc.index_in(trimmed, pc.utf8_trim_whitespace(known))
                positions = pc.coalesce(positions, pc.index_in(trimmed, known), loosely)
            return values.numbers(positions.fill_null(-1) if positions.null_count else positions, "") + 1
        return np.array(list(map(self._number_of, plain_values(distinct))), np.int32)

    def _number_of(self, value: Value | None) -> int:
        """A CSV column is text in a file that has a word in it, and numbers in another. Both match."""
        if value is None or isinstance(value, str) == self._text:
            return self._numbers.get(value, 0)
        if isinstance(value, str):
            return self._numbers.get(as_number(value), 0)
        fitting = self._spellings.get(value, [])
        fitting = [str(value)] if str(value) in fitting else fitting
        if len(fitting) > 1:
            raise ValueError(
                f"column {self.name!r} holds numbers, and {value} could be the category {fitting[0]!r} "
                f"or {fitting[1]!r}; store the column as text"
            )
        return self._numbers[fitting[0]] if fitting else 0

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {value: number for number, value in enumerate(self.listed, 1)}

    @cached_property
    def _spellings(self) -> dict[Any, list[str]]:
        found: dict[Any, list[str]] = {}
        for text in map(str, self.listed):
            found.setdefault(as_number(text), []).append(text)
        return found

    @cached_property
    def _array(self) -> pa.Array:
        """Numbers that no one type holds exactly become text, which matches them too."""
        for kind in () if self._text else (None, np.uint64, np.float64):
            with suppress(OverflowError):
                found = np.array(self.listed, kind)
                if found.dtype != object and found.tolist() == self.listed:
                    return to_arrow(found)
        return pa.array(map(str, self.listed), pa.large_string())

    @cached_property
    def _table(self) -> tuple[int, np.ndarray] | None:
        """For integers that lie close together: the lowest, and the number of each value from there on."""
        if self._array.type != pa.int64():
            return None
        known = values.numbers(self._array, "")
        lowest, span = int(known.min()), int(known.max()) - int(known.min()) + 1
        if span > _TABLE_SPAN:
            return None
        numbers = np.zeros(span, np.int32)
        numbers[known - lowest] = np.arange(1, len(known) + 1)
        return lowest, numbers


@kernel
def _look_up(keys: np.ndarray, lowest: int, numbers: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(keys)):
        place = np.uint64(np.int64(keys[i]) - lowest)
        out[i] = numbers[place] if place < np.uint64(len(numbers)) else 0
