"""The feature columns of a table or a collection, side by side as one float32 matrix."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError
from loader.fields.block import FEATURES, Block, allocate, offsets_of
from loader.fields.converting import Columns
from loader.fields.gathering import Runs
from loader.fields.scaling import Scaling, fill_gaps, scaled
from loader.fields.schema import ALLOW, CENTER, Field, Gaps, Role
from loader.files.memory import to_arrow, to_lists
from loader.files.reader import Reader

LENGTHS = "lengths"
# For each row, which column, from 1, has an integer that float32 has rounded. Only a scaler can mend that.
ROUNDED = "rounded"

# float32 blurs features that lie far from zero and close together, such as timestamps, so those are scaled
# in float64. With a centre so many scales from zero, rounding would move a scaled value by up to 4e-6.
_FAR = 64
_SAMPLED_ROWS = 1024
_LARGEST = float(np.finfo(np.float32).max)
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

    @classmethod
    def of(cls, name: str, kind: pa.DataType) -> "Column":
        """For a type of numbers, or of lists of a fixed size."""
        exact = _exact_type(kind)
        return cls(name, values.fixed_shape(kind) or (), False, exact, exact == pa.int64())

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def feature_names(self) -> list[str]:
        return values.element_names(self.name, self.shape)


def check_nan(nan: Any) -> Gaps:
    if not (nan is None or (isinstance(nan, str) and nan in (ALLOW, CENTER)) or is_finite(nan)):
        raise ValueError(f'nan must be None, "allow", "center" or a finite number, not {nan!r}')
    return nan


def nan_as_json(nan: Gaps) -> Gaps:
    return nan if nan is None or isinstance(nan, str) else float(nan)


def is_finite(value: Any) -> bool:
    """Whether this is a number that float32 can hold."""
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) <= _LARGEST


def survey(reader: Reader, names: Sequence[str], max_lengths: Mapping[str, int]) -> list[Column]:
    columns = []
    for name in names:
        kind = values.numeric_field(reader, name, "features", _advice(reader.field(name).type)).type
        shape = values.fixed_shape(kind)
        if name in max_lengths:
            inner = values.fixed_shape(values.plain(kind).value_type) if values.is_list(kind) else None
            if inner is None:
                raise DataError(
                    f"{reader.name}: column {name!r} is in max_lengths, but holds no lists of numbers"
                )
            columns.append(Column(name, (max_lengths[name], *inner), True, _exact_type(kind)))
        elif shape is None and values.fixed_shape(values.plain(kind).value_type) is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists of lists. Make an array of it with a function "
                "in define=, give it to a Collection in collections=, or leave it out with columns="
            )
        elif shape is None:
            raise DataError(
                f"{reader.name}: column {name!r} holds lists; give the length to pad or cut them to, "
                f"as max_lengths={{{name!r}: 10}}, or leave it out with columns="
            )
        else:
            columns.append(Column.of(name, kind))
    return columns


def _advice(kind: pa.DataType) -> str:
    """What to do with a column that holds no numbers."""
    if values.fixed_shape(kind) is None:
        return "; leave it out with columns=, or give it to a Collection in collections="
    if pa.types.is_temporal(values.item_type(kind)):
        return "; leave it out with columns= or pass it in keep=, and make numbers of it in define="
    single = not pa.types.is_nested(values.plain(kind))
    return f"; leave it out with columns=, or pass it in keep={' or categorical=' * single}"


def _exact_type(kind: pa.DataType) -> pa.DataType | None:
    item = values.item_type(kind)
    if item in (pa.null(), pa.float32()) or item.bit_width < 32:
        return None
    if values.is_whole(item):
        return None if values.is_list(kind) else pa.int64()
    return pa.float64()


class Features:
    """What dense and sparse features share.

    Attributes:
        shape: that of one example's features in a batch.
        fields: the features, and then the lengths of any padded lists.
        needs: the columns to read.
        normalisation: a centre and a scale for all values, which are applied as they are read.
    """

    normalisation: tuple[float, float] | None = None

    def __init__(self, columns: Sequence[Column], nan: Gaps) -> None:
        self.columns, self.nan = columns, nan
        self.width = sum(column.width for column in columns)
        self.shape = (columns[0].shape if len(columns) == 1 else ()) or (self.width,)
        self.fields = [Field(FEATURES, Role.FEATURE, np.float32, self.shape, gaps=nan)]
        self.needs = [column.name for column in columns]

    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names()]

    def _normalised(self, found: np.ndarray) -> np.ndarray:
        if self.normalisation:
            found[...] = (found.astype(np.float64) - self.normalisation[0]) / self.normalisation[1]
        return found


class DenseFeatures(Features):
    """Lists of `max_lengths` are padded with `pad_value`, which is neither scaled nor fitted on."""

    def __init__(self, columns: Sequence[Column], nan: Gaps, pad_value: float) -> None:
        super().__init__(columns, nan)
        self.may_round = any(column.whole for column in columns)
        self._pad_value = pad_value
        ends = accumulate(column.width for column in columns)
        self._spans = [
            (column, slice(end - column.width, end)) for column, end in zip(columns, ends, strict=True)
        ]
        self._lists = [(column, span) for column, span in self._spans if column.padded]
        self._exact = [(column, span) for column, span in self._spans if column.exact is not None]
        self.fields += [
            Field(_lengths(c), Role.KEPT, np.int64, path=(LENGTHS, c.name)) for c, _ in self._lists
        ]

    def decode(self, table: pa.Table, exact: bool = False) -> Block:
        """A gap is NaN. With `exact`, the matrix is float64 if float32 might lose something."""
        block = _matrix(table, self.columns, self.nan, np.float64 if exact and self._exact else np.float32)
        self._normalised(block[FEATURES])
        return self._padded(block, self._pad_value) if self._pad_value else block

    def finished(self, table: pa.Table, scaler: Scaling | None) -> Block:
        """The features as batches have them: scaled, and with their gaps filled."""
        block = self.decode(table)
        if scaler is None:
            fill_gaps(block[FEATURES], self.nan)
            return block
        block.pop(ROUNDED, None)
        matrix = block[FEATURES] = scaled(block[FEATURES], scaler)
        columns, at = self._holding(np.abs(scaler.center) > _FAR * np.abs(scaler.scale))
        if columns:
            matrix[:, at] = (self._in_float64(columns, table) - scaler.center[at]) / scaler.scale[at]
        fill_gaps(matrix, self.nan, scaler)
        return self._padded(block, self._pad_value)

    def rounded_cause(self, number: int) -> str:
        """The message for this entry of `ROUNDED`."""
        return f"{values.too_large(self.columns[number - 1].name)}, or use a scaler, which gets it in float64"

    def scaler_rows(self, sample: Block, read_again: Callable[[list[str]], Iterable[pa.Table]]) -> np.ndarray:
        """The float64 rows to fit on. `read_again` gives some columns of the same examples, in pieces."""
        rows = sample[FEATURES] = sample[FEATURES].astype(np.float64)
        self._padded(sample, np.nan)
        columns, at = self._holding(_seem_far(rows)) if self._exact else ([], None)
        if columns:
            tables = read_again([column.name for column in columns])
            rows[:, at] = np.concatenate([self._in_float64(columns, table) for table in tables])
            self._padded(sample, np.nan)
        return rows

    def recipe(self) -> dict[str, Any]:
        made = {
            "columns": self.needs,
            "max_lengths": {column.name: column.shape[0] for column, _ in self._lists},
        }
        return {**made, "pad_value": self._pad_value} if self._pad_value else made

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """The features as columns again. Padding is left out, so that it is still known for what it is."""
        found = {}
        for column, span in self._spans:
            part = block[FEATURES][:, span].reshape(len(block[FEATURES]), *column.shape)
            part = values.as_float32(part) if column.exact is None else part
            if column.padded:
                lengths = block[_lengths(column)]
                real = np.arange(column.shape[0]) < lengths[:, None]
                found[column.name] = to_lists(part[real], offsets_of(lengths))
            elif column.exact == pa.int64():
                found[column.name] = pa.array(np.nan_to_num(part).astype(np.int64), mask=np.isnan(part))
            else:
                found[column.name] = to_arrow(part)
        return found

    def _padded(self, block: Block, value: float) -> Block:
        """Write `value` into the slots that lie past each list's length."""
        for column, span in self._lists:
            slots = np.arange(column.width) // (column.width // column.shape[0])
            np.copyto(block[FEATURES][:, span], value, where=slots >= block[_lengths(column)][:, None])
        return block

    def _holding(self, far: np.ndarray) -> tuple[list[Column], np.ndarray]:
        """The float64 and integer columns that have a `far` feature, and the places of their features."""
        chosen = [(column, span) for column, span in self._exact if far[span].any()] if far.any() else []
        places = [np.arange(span.start, span.stop) for _, span in chosen]
        return [column for column, _ in chosen], np.concatenate([np.zeros(0, np.int64), *places])

    def _in_float64(self, columns: list[Column], table: pa.Table) -> np.ndarray:
        return self._normalised(_matrix(table, columns, self.nan, np.float64)[FEATURES])


def _lengths(column: Column) -> str:
    return f"{LENGTHS}.{column.name}"


def _seem_far(rows: np.ndarray) -> np.ndarray:
    """Which features a fit on these rows must get in float64. It errs on the safe side."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    unseen = np.isnan(sample).all(axis=0)
    low, middle, high = np.nanpercentile(np.where(unseen, 0, sample), [25, 50, 75], axis=0)
    return unseen | (np.abs(middle) > _FAR / 4 * (high - low))


def _matrix(table: pa.Table, columns: Sequence[Column], nan: Gaps, dtype: Any) -> Block:
    """The (rows, C) features with zeros for padding, the lengths of lists, and `ROUNDED` if that can be."""
    out = allocate((len(table), sum(column.width for column in columns)), dtype)
    block = {FEATURES: out}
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
                found, block[_lengths(column)] = _slots(table, column, nan)
            else:
                found = values.numbers(table[column.name], column.name, nan is not None)
            values.refuse(values.inexact(found), values.too_large(column.name, column.padded))
            found = values.as_float32(found) if dtype == np.float32 else found
            out[:, start : start + column.width] = found.reshape(len(table), column.width)
            start += column.width
    if not values.all_finite(out) and (faulty := unacceptable(out, nan)).any():
        row, position = divmod(int(faulty.argmax()), out.shape[1])
        name = [name for column in columns for name in column.feature_names()][position]
        raise RowError(row, cause_of(out[row, position], f"feature {name!r}"))
    if any(column.whole for column in columns):
        block[ROUNDED] = rounded
    return block


def unacceptable(found: np.ndarray, nan: Gaps) -> np.ndarray:
    return ~np.isfinite(found) if nan is None else np.isinf(found)


def cause_of(value: float, what: str) -> str:
    if np.isnan(value):
        return f"{what} is NaN{_NAN_ADVICE}"
    return f"{what} is infinite, or too large for float32"


def _slots(table: pa.Table, column: Column, nan: Gaps) -> tuple[np.ndarray, np.ndarray]:
    """The slots and the lengths. Where gaps are allowed, a missing list is an empty one."""
    lists = values.unwrapped(table[column.name])
    present = np.ones(len(lists), bool)
    if nan is not None and lists.null_count:
        present = lists.is_valid().to_numpy(zero_copy_only=False)
        lists = lists.drop_null()
    try:
        found, offsets = values.ragged(lists, column.name, nan is not None)
    except RowError as error:
        cause = str(error).replace(values.too_large(column.name), values.too_large(column.name, True))
        raise RowError(np.flatnonzero(present)[error.row], cause) from None
    lengths, firsts = np.zeros((2, len(table)), np.int64)
    lengths[present], firsts[present] = np.minimum(np.diff(offsets), column.shape[0]), offsets[:-1]
    slots = Runs(firsts, lengths).padded(found.reshape(-1, *column.shape[1:]), column.shape[0])
    return slots, lengths.astype(np.int32)


def _place_scalars(
    table: pa.Table, numbers: dict[str, int], nan: Gaps, out: np.ndarray, start: int, rounded: np.ndarray
) -> None:
    first = 0
    for batch in filter(len, table.select(list(numbers)).to_batches()):
        rows = slice(first, first + len(batch))
        arrays = []
        for column, (name, number) in zip(batch.columns, numbers.items(), strict=True):
            try:
                found, lost = _scalars(column, name, nan)
            except RowError as error:
                advice = _NAN_ADVICE if str(error).endswith(values.HAS_NULL) else ""
                raise RowError(first + error.row, f"{error}{advice}") from None
            if lost is not None:
                rounded[rows][lost & (rounded[rows] == 0)] = number
            arrays.append(found)
        Columns(arrays).side_by_side(out[rows], start)
        first += len(batch)


def _scalars(column: pa.Array, name: str, nan: Gaps) -> tuple[np.ndarray, np.ndarray | None]:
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
