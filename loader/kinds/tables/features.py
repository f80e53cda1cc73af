"""From a table's columns to one matrix. A gap is NaN in it, whatever is to be filled in later."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError
from loader.fields.block import FEATURES, Block, Ragged, allocate, owner
from loader.files.reader import Reader
from loader.jit import kernel, prefetch

ALLOW, CENTER = "allow", "center"
Nan = float | str | None

LENGTHS = "lengths"
# For each row, which column, from 1, has an integer that float32 has rounded. Only a scaler can mend that.
ROUNDED = "rounded"

_TIME_ADVICE = "; leave it out with columns= or pass it in keep=, and make numbers of it in define="
_NAN_ADVICE = '; pass nan="allow", nan="center", or a value to fill in such as nan=0'


class Column(NamedTuple):
    """A column of the file and the `shape` of its features. `padded` if that is the user's list length.

    `exact` is the type that holds its values where float32 may not: float64, or int64 for single integers.
    It is `whole` if it has such integers in any file.
    """

    name: str
    shape: tuple[int, ...]
    padded: bool = False
    exact: pa.DataType | None = None
    whole: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def feature_names(self) -> list[str]:
        return [self.name + "".join(f"[{i}]" for i in index) for index in np.ndindex(self.shape)]


def survey(reader: Reader, names: Sequence[str], max_lengths: Mapping[str, int]) -> list[Column]:
    columns = []
    for name in names:
        advice = "; leave it out with columns=, or pass it in keep= or categorical="
        if pa.types.is_temporal(values.item_type(reader.field(name).type)):
            advice = _TIME_ADVICE
        kind = values.numeric_field(reader, name, "features", advice).type
        shape = values.fixed_shape(kind)
        if name in max_lengths:
            inner = values.fixed_shape(values.plain(kind).value_type) if values.is_list(kind) else None
            if inner is None:
                raise DataError(
                    f"{reader.name}: column {name!r} is in max_lengths, but holds no lists of numbers"
                )
            columns.append(Column(name, (max_lengths[name], *inner), True, _exact_type(kind)))
        elif shape is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists; give the length to pad or cut them to, "
                f"as max_lengths={{{name!r}: 10}}, or leave it out with columns="
            )
        else:
            columns.append(Column(name, shape, False, _exact_type(kind)))
    return columns


def _exact_type(kind: pa.DataType) -> pa.DataType | None:
    item = values.item_type(kind)
    if item in (pa.null(), pa.float32()) or item.bit_width < 32:
        return None
    if values.is_whole(item):
        return None if values.is_list(kind) else pa.int64()
    return pa.float64()


def stretches(columns: Sequence[Column]) -> list[tuple[Column, slice]]:
    """Each column, and where its features stand in a row."""
    ends = accumulate(column.width for column in columns)
    return [(column, slice(end - column.width, end)) for column, end in zip(columns, ends, strict=True)]


def dense(table: pa.Table, columns: Sequence[Column], nan: Nan, dtype: Any = np.float32) -> Block:
    """The (rows, C) features with zeros for padding, and `LENGTHS` and `ROUNDED` if any column has them."""
    out = allocate((len(table), sum(column.width for column in columns)), dtype)
    block, lengths = {FEATURES: out}, []
    rounded = np.zeros(len(table), np.min_scalar_type(len(columns)))
    start = 0
    for scalar, group in groupby(enumerate(columns, 1), lambda pair: not pair[1].shape):
        if scalar:
            numbers = {column.name: number for number, column in group}
            _place_scalars(table, numbers, nan, out, start, rounded)
            start += len(numbers)
            continue
        for _, column in group:
            if column.padded:
                found, length = _padded(table, column, nan)
                lengths.append(length)
            else:
                found = values.numbers(table[column.name], column.name, nan is not None)
            out[:, start : start + column.width] = _exact(found, column.name, dtype).reshape(len(table), -1)
            start += column.width
    if not values.all_finite(out) and (faulty := _unacceptable(out, nan)).any():
        row, position = divmod(int(faulty.argmax()), out.shape[1])
        name = [name for column in columns for name in column.feature_names()][position]
        raise RowError(row, _cause(out[row, position], f"feature {name!r}"))
    if lengths:
        block[LENGTHS] = np.stack(lengths, axis=1).astype(np.int32)
    if any(column.whole for column in columns):
        block[ROUNDED] = rounded
    return block


def pad(matrix: np.ndarray, lists: Sequence[tuple[Column, slice]], lengths: np.ndarray, value: float) -> None:
    """Write `value` into the slots of the padded columns that lie past each row's length."""
    for (column, stretch), length in zip(lists, lengths.T, strict=True):
        slots = np.arange(column.width) // (column.width // column.shape[0])
        np.copyto(matrix[:, stretch], value, where=slots >= length[:, None])


def check_sparse(reader: Reader) -> None:
    for name in ("values", "indices"):
        kind = values.plain(values.numeric_field(reader, name, "a sparse matrix").type)
        flat = values.is_list(kind) and values.fixed_shape(kind.value_type) == ()
        if not flat or (name == "indices" and not pa.types.is_integer(kind.value_type)):
            raise DataError(f"{reader.name}: column {name!r} has the wrong type")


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
    found = _exact(found, "values", np.float32, offsets).copy()
    faulty = _unacceptable(found, nan)
    if faulty.any():
        entry = int(faulty.argmax())
        raise RowError(owner(offsets, entry), _cause(found[entry], f"column {indices.values[entry]}"))
    return Ragged(found, offsets), indices


def _exact(found: np.ndarray, name: str, dtype: Any, offsets: np.ndarray | None = None) -> np.ndarray:
    values.refuse(values.inexact(found), values.too_large(name), offsets)
    return values.as_float32(found) if dtype == np.float32 else found


def _unacceptable(found: np.ndarray, nan: Nan) -> np.ndarray:
    return ~np.isfinite(found) if nan is None else np.isinf(found)


def _cause(value: float, what: str) -> str:
    if np.isnan(value):
        return f"{what} is NaN{_NAN_ADVICE}"
    return f"{what} is infinite, or too large for float32"


def _padded(table: pa.Table, column: Column, nan: Nan) -> tuple[np.ndarray, np.ndarray]:
    """The slots and the lengths. Where gaps are allowed, a missing list is an empty one."""
    lists = values.unwrapped(table[column.name])
    present = np.ones(len(lists), bool)
    if nan is not None and lists.null_count:
        present = lists.is_valid().to_numpy(zero_copy_only=False)
        lists = lists.drop_null()
    try:
        found, offsets = values.ragged(lists, column.name, nan is not None)
    except RowError as error:
        raise RowError(np.flatnonzero(present)[error.row], str(error)) from None
    lengths, firsts = np.zeros((2, len(table)), np.int64)
    lengths[present], firsts[present] = np.minimum(np.diff(offsets), column.shape[0]), offsets[:-1]
    real = np.arange(column.shape[0]) < lengths[:, None]
    slots = np.zeros((len(table), *column.shape), found.dtype)
    slots[real] = found[(firsts[:, None] + np.arange(column.shape[0]))[real]]
    return slots, lengths


def _place_scalars(
    table: pa.Table, numbers: dict[str, int], nan: Nan, out: np.ndarray, start: int, rounded: np.ndarray
) -> None:
    first = 0
    for batch in filter(len, table.select(list(numbers)).to_batches()):
        rows = slice(first, first + len(batch))
        stacked = allocate((len(numbers), len(batch)), out.dtype)
        for row, column, (name, number) in zip(stacked, batch.columns, numbers.items(), strict=True):
            try:
                found, lost = _scalars(column, name, nan)
            except RowError as error:
                advice = _NAN_ADVICE if str(error).endswith(values.HAS_NULL) else ""
                raise RowError(first + error.row, f"{error}{advice}") from None
            if lost is not None:
                rounded[rows][lost & (rounded[rows] == 0)] = number
            if found.dtype == row.dtype:
                row.data.cast("B")[:] = found.data.cast("B")  # Unlike numpy's copy, this keeps the GIL.
            else:
                with np.errstate(over="ignore"):
                    row[:] = found
        transpose(stacked, out[rows], start)
        first += len(batch)


def _scalars(column: pa.Array, name: str, nan: Nan) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and which of them are integers that float32 would round, if that can be."""
    if pa.types.is_floating(column.type) or not values.is_whole(column.type):
        return values.numbers(column, name, nan is not None), None
    column = values.unwrapped(column)
    gaps = nan is not None and column.null_count
    zero = False if column.type == pa.bool_() else 0
    found = values.numbers(column.fill_null(zero) if gaps else column, name)
    lost = values.inexact(found)
    if len(lost):
        values.refuse(lost & ((found > 2**53) | (found < -(2**53))), values.too_large(name))
    if gaps:
        found = np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, found)
    return found, lost if len(lost) else None


@kernel
def transpose(columns: np.ndarray, out: np.ndarray, start: int) -> None:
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
