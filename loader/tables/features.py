"""From a table's columns to one float32 matrix."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.engine.block import Ragged, allocate, owner
from loader.engine.jit import kernel, prefetch
from loader.errors import DataError, RowError
from loader.files.reader import Reader

ALLOW = "allow"
Nan = float | str | None

_NAN_ADVICE = '; pass nan="allow", or a value to fill in such as nan=0'


class Column(NamedTuple):
    """A column of the file and the `shape` of its features. `padded` if that is the user's list length."""

    name: str
    shape: tuple[int, ...]
    padded: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def feature_names(self) -> list[str]:
        return [self.name + "".join(f"[{i}]" for i in index) for index in np.ndindex(self.shape)]


def survey(reader: Reader, names: Sequence[str], max_lengths: Mapping[str, int]) -> list[Column]:
    columns = []
    for name in names:
        kind = values.numeric_field(
            reader, name, "features", "; leave it out with columns=, or pass it in keep="
        ).type
        shape = values.fixed_shape(kind)
        if name in max_lengths:
            inner = values.fixed_shape(values.plain(kind).value_type) if values.is_list(kind) else None
            if inner is None:
                raise DataError(
                    f"{reader.name}: column {name!r} is in max_lengths, but holds no lists of numbers"
                )
            columns.append(Column(name, (max_lengths[name], *inner), True))
        elif shape is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists; give the length to pad or cut them to, "
                f"as max_lengths={{{name!r}: 10}}, or leave it out with columns="
            )
        else:
            columns.append(Column(name, shape))
    return columns


def dense(table: pa.Table, columns: Sequence[Column], nan: Nan) -> tuple[np.ndarray, np.ndarray | None]:
    """The (rows, C) features, and where they are padding if any column is padded."""
    out = allocate((len(table), sum(column.width for column in columns)), np.float32)
    padding = np.zeros(out.shape, bool) if any(column.padded for column in columns) else None
    start = 0
    for scalar, group in groupby(columns, lambda column: not column.shape):
        if scalar:
            names = [column.name for column in group]
            _place_scalars(table, names, nan, out, start)
            start += len(names)
            continue
        for column in group:
            stretch = np.s_[:, start : start + column.width]
            if padding is not None and column.padded:
                out[stretch], padding[stretch] = _padded(table, column, nan)
            else:
                found = values.numbers(table[column.name], column.name, nan is not None)
                out[stretch] = _exact(found, column.name).reshape(len(table), -1)
            start += column.width
    if not values.all_finite(out):
        faulty = _settle_nan(out, nan)
        if faulty.any():
            row, position = divmod(int(faulty.argmax()), out.shape[1])
            name = [name for column in columns for name in column.feature_names()][position]
            raise RowError(row, _cause(out[row, position], f"feature {name!r}"))
    return out, padding


def sparse(table: pa.Table, width: int, nan: Nan) -> tuple[Ragged, Ragged]:
    """The values and column indices of a sparse matrix's rows."""
    (found, offsets), indices = (
        values.ragged(table["values"], "values"),
        values.ragged(table["indices"], "indices"),
    )
    values.refuse(indices.offsets[1:] != offsets[1:], "the row's values and column numbers differ in length")
    values.refuse(
        (indices.values < 0) | (indices.values >= width), "a column number is out of range", offsets
    )
    found = _exact(found, "values", offsets).copy()
    faulty = _settle_nan(found, nan)
    if faulty.any():
        entry = int(faulty.argmax())
        raise RowError(owner(offsets, entry), _cause(found[entry], f"column {indices.values[entry]}"))
    return Ragged(found, offsets), indices


def _exact(found: np.ndarray, name: str, offsets: np.ndarray | None = None) -> np.ndarray:
    if found.dtype == np.float32:
        return found
    values.refuse(values.inexact(found), values.too_large(name), offsets)
    return values.as_float32(found)


def _settle_nan(found: np.ndarray, nan: Nan) -> np.ndarray:
    """Fill NaN in, if the user gave a value, and return what is still not acceptable."""
    if nan is not None and nan != ALLOW:
        found[np.isnan(found)] = nan
    return np.isinf(found) if nan == ALLOW else ~np.isfinite(found)


def _cause(value: float, what: str) -> str:
    if np.isnan(value):
        return f"{what} is NaN{_NAN_ADVICE}"
    return f"{what} is infinite, or too large for float32"


def _padded(table: pa.Table, column: Column, nan: Nan) -> tuple[np.ndarray, np.ndarray]:
    found, offsets = values.ragged(table[column.name], column.name, nan is not None)
    real = np.arange(column.shape[0]) < np.diff(offsets)[:, None]
    slots = np.zeros((len(table), *column.shape), found.dtype)
    slots[real] = found[(offsets[:-1, None] + np.arange(column.shape[0]))[real]]
    return _exact(slots, column.name).reshape(len(table), -1), np.repeat(
        ~real, math.prod(column.shape[1:]), axis=1
    )


def _place_scalars(table: pa.Table, names: list[str], nan: Nan, out: np.ndarray, start: int) -> None:
    first = 0
    for batch in filter(len, table.select(names).to_batches()):
        try:
            found = [
                _exact(values.numbers(c, n, nan is not None), n)
                for n, c in zip(names, batch.columns, strict=True)
            ]
        except RowError as error:
            advice = _NAN_ADVICE if str(error).endswith(values.HAS_NULL) else ""
            raise RowError(first + error.row, f"{error}{advice}") from None
        stacked = allocate((len(found), len(batch)), np.float32)
        for row, column in zip(stacked, found, strict=True):
            row.data.cast("B")[:] = column.data.cast("B")  # Unlike numpy's copy, this keeps the GIL.
        _transpose(stacked, out[first : first + len(batch)], start)
        first += len(batch)


@kernel
def _transpose(columns: np.ndarray, out: np.ndarray, start: int) -> None:
    """In tiles, so that both sides stay in the cache. Unsigned indices spare the test for negative ones.

    Both sides are fetched ahead, because the processor cannot follow so many columns by itself.
    """
    source, target = columns.reshape(-1), out.reshape(-1)
    for top in range(0, len(out), 16):
        for c in range(len(columns)):
            prefetch(source, c * len(out) + top + 64)
            prefetch(target, (top + 32) * out.shape[1] + c * 16)
            for i in range(top, min(top + 16, len(out))):
                out[np.uintp(i), np.uintp(start + c)] = columns[c, np.uintp(i)]
