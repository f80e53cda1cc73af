"""The feature columns of a table or a collection, side by side as one float32 matrix."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.feature_columns import Column, exact_type
from loader.errors import RowError
from loader.fields.block import FEATURES, Block, allocate, offsets_of, owner
from loader.fields.converting import Columns, readable
from loader.fields.gathering import Runs
from loader.fields.scaling import Scaling, fill_gaps, scaled
from loader.fields.schema import ALLOW, CENTER, Field, Gaps, Role
from loader.files.memory import to_arrow, to_lists

LENGTHS = "lengths"
# The entry of a block that says for each row which column, counted from 1, has an integer that float32 has
# rounded. That is an error once the row is delivered, unless a scaler has scaled the column in float64.
ROUNDED = "rounded"

# float32 blurs features that lie far from zero and close together, such as timestamps, so those are scaled
# in float64. With a centre so many scales from zero, rounding would move a scaled value by up to 4e-6.
_FAR = 64
_SAMPLED_ROWS = 1024
_LARGEST = float(np.finfo(np.float32).max)
_NAN_ADVICE = '; pass nan="allow", nan="center", or a value to fill in such as nan=0'


def check_nan(nan: Any) -> Gaps:
    if not (nan is None or (isinstance(nan, str) and nan in (ALLOW, CENTER)) or is_finite(nan)):
        raise ValueError(f'nan must be None, "allow", "center" or a finite number, not {nan!r}')
    return nan


def nan_as_json(nan: Gaps) -> Gaps:
    return nan if nan is None or isinstance(nan, str) else float(nan)


def is_finite(value: Any) -> bool:
    """Whether this is a number that float32 can hold."""
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) <= _LARGEST


class Features:
    """What dense and sparse features share.

    Attributes:
        shape: that of one example's features in a batch.
        fields: the features, and then the lengths of any padded lists.
        needs: the columns to read.
        normalisation: a centre and a scale for all values, which are applied as they are read.
    """

    normalisation: tuple[float, float] | None = None
    _nan_advice = _NAN_ADVICE

    def __init__(self, columns: Sequence[Column], nan: Gaps) -> None:
        self.columns, self.nan = columns, nan
        self.width = sum(column.width for column in columns)
        self.shape = (columns[0].shape if len(columns) == 1 else ()) or (self.width,)
        self.fields = [Field(FEATURES, Role.FEATURE, np.float32, self.shape, gaps=nan)]
        self.needs = [column.name for column in columns]

    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names()]

    def _first_fault(self, found: np.ndarray) -> tuple[int, str] | None:
        """The flat position of the first value that is refused, and the end of a sentence about it."""
        faulty = ~np.isfinite(found) if self.nan is None else np.isinf(found)
        if not faulty.any():
            return None
        position = int(faulty.argmax())
        if np.isnan(found.flat[position]):
            return position, f"is NaN{self._nan_advice}"
        return position, "is infinite, or too large for float32"

    def _normalised(self, found: np.ndarray) -> np.ndarray:
        if self.normalisation:
            found[...] = (found.astype(np.float64) - self.normalisation[0]) / self.normalisation[1]
        return found


class DenseFeatures(Features):
    """Lists of `max_lengths` are padded with `pad_value`, which is neither scaled nor fitted on.

    `taker` is what takes the keyword `nan=`, for messages, if that is not the dataset.

    Attributes:
        may_round: whether blocks have the entry `ROUNDED`.
        has_rounded: whether it has been other than 0 in any block so far.
    """

    has_rounded = False

    def __init__(self, columns: Sequence[Column], nan: Gaps, pad_value: float = 0.0, taker: str = "") -> None:
        super().__init__(columns, nan)
        self.may_round = any(column.whole for column in columns)
        self._pad_value, self._taker = pad_value, taker
        self._nan_advice += f", to {taker}" if taker else ""
        edges = [0, *accumulate(column.width for column in columns)]
        self._spans = [(column, slice(*edges[i : i + 2])) for i, column in enumerate(columns)]
        self._lists = [(column, span) for column, span in self._spans if column.padded]
        self._exact = [(column, span) for column, span in self._spans if column.exact is not None]
        self._arrays = [(column, span) for column, span in self._spans if column.shape]
        # Neighbouring columns of single numbers are converted in one call: their names, and where they start.
        runs = (list(run) for single, run in groupby(self._spans, lambda pair: not pair[0].shape) if single)
        self._scalar_runs = [([column.name for column, _ in run], run[0][1].start) for run in runs]
        self.fields += [
            Field(_lengths(c), Role.KEPT, np.int64, path=(LENGTHS, c.name)) for c, _ in self._lists
        ]

    def decode(self, table: pa.Table, exact: bool = False) -> Block:
        """A gap is NaN. With `exact`, the matrix is float64 if float32 might lose something."""
        out = allocate((len(table), self.width), np.float64 if exact and self._exact else np.float32)
        try:
            block = self._read(table, out)
        except values.NullError as error:
            raise RowError(error.row, f"{error}{self._nan_advice}") from None
        # One quick pass usually shows that nothing is infinite, NaN or rounded.
        largest = values.largest_magnitude(out, self.nan is not None) if out.dtype == np.float32 else math.inf
        if self.may_round:
            block[ROUNDED] = np.zeros(len(table), np.min_scalar_type(len(self.columns)))
            if not largest < values.EXACT_IN_FLOAT32:
                self._mark_rounded(table, block[ROUNDED])
        if not math.isfinite(largest) and (fault := self._first_fault(out)):
            row, position = divmod(fault[0], self.width)
            raise RowError(row, f"feature {self.names()[position]!r} {fault[1]}")
        self._normalised(out)
        return self._padded(block, self._pad_value) if self._pad_value else block

    def finished(self, table: pa.Table, scaler: Scaling | None) -> Block:
        """The features as batches have them: scaled, and with their gaps filled."""
        block = self.decode(table)
        if scaler is None:
            fill_gaps(block[FEATURES], self.nan)
            return block
        block.pop(ROUNDED, None)
        matrix = block[FEATURES] = scaled(block[FEATURES], scaler)
        columns, at = self._exact_columns(np.abs(scaler.center) > _FAR * np.abs(scaler.scale))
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
        columns, at = self._exact_columns(_seem_far(rows)) if self._exact else ([], None)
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

    def _read(self, table: pa.Table, out: np.ndarray) -> Block:
        """Write the features into `out`, with zeros for padding. The block also has the lists' lengths."""
        block, gaps = {FEATURES: out}, self.nan is not None
        for names, start in self._scalar_runs:
            _place_scalars(table.select(names), names, gaps, out, start)
        for column, span in self._arrays:
            if column.padded:
                found, block[_lengths(column)] = _slots(table[column.name], column, gaps)
            else:
                found = values.numbers(table[column.name], column.name, gaps)
            values.refuse(values.inexact(found), values.too_large(column.name, column.padded))
            with np.errstate(over="ignore"):
                out[:, span] = found.reshape(len(table), column.width)
        return block

    def _mark_rounded(self, table: pa.Table, rounded: np.ndarray) -> None:
        """Fill in `ROUNDED`. An integer that even float64 may round is refused at once."""
        for number, column in enumerate(self.columns, 1):
            stored = values.unwrapped(table[column.name]) if column.whole else None
            if stored is None or exact_type(stored.type) != pa.int64():
                continue
            found = values.numbers(stored.fill_null(0) if stored.null_count else stored, column.name)
            if (lost := values.inexact(found)).any():
                values.refuse(lost & ((found > 2**53) | (found < -(2**53))), values.too_large(column.name))
                rounded[lost & (rounded == 0)] = number
                self.has_rounded = True

    def _padded(self, block: Block, value: float) -> Block:
        """Write `value` into the slots that lie past each list's length."""
        for column, span in self._lists:
            slots = np.arange(column.width) // (column.width // column.shape[0])
            np.copyto(block[FEATURES][:, span], value, where=slots >= block[_lengths(column)][:, None])
        return block

    def _exact_columns(self, far: np.ndarray) -> tuple[list[Column], np.ndarray]:
        """The float64 and integer columns that have a `far` feature, and the places of their features."""
        chosen = [(column, span) for column, span in self._exact if far[span].any()] if far.any() else []
        places = [np.arange(span.start, span.stop) for _, span in chosen]
        return [column for column, _ in chosen], np.concatenate([np.zeros(0, np.int64), *places])

    def _in_float64(self, columns: list[Column], table: pa.Table) -> np.ndarray:
        some = DenseFeatures(columns, self.nan, taker=self._taker)
        return self._normalised(some.decode(table, exact=True)[FEATURES])


def _lengths(column: Column) -> str:
    return f"{LENGTHS}.{column.name}"


def _seem_far(rows: np.ndarray) -> np.ndarray:
    """Which features a fit on these rows must get in float64. It errs on the safe side."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    unseen = np.isnan(sample).all(axis=0)
    low, middle, high = np.nanpercentile(np.where(unseen, 0, sample), [25, 50, 75], axis=0)
    return unseen | (np.abs(middle) > _FAR / 4 * (high - low))


def _slots(lists: pa.ChunkedArray, column: Column, gaps: bool) -> tuple[np.ndarray, np.ndarray]:
    """The padded lists and their lengths. Where `gaps` are allowed, a missing list is an empty one."""
    if not gaps:
        values.require_no_nulls(lists, column.name)
    items, offsets = values.flattened(lists)
    try:
        found = values.numbers(items, column.name, gaps, in_lists=True)
    except RowError as error:
        error.row = owner(offsets, error.row)
        raise
    lengths = np.minimum(np.diff(offsets), column.shape[0])
    slots = Runs(offsets[:-1], lengths).padded(found.reshape(-1, *column.shape[1:]), column.shape[0])
    return slots, lengths.astype(np.int32)


def _place_scalars(table: pa.Table, names: list[str], gaps: bool, out: np.ndarray, start: int) -> None:
    """Write a table of single numbers into `out`, from its column `start` on."""
    first = 0
    for batch in filter(len, table.to_batches()):
        pairs = zip(batch.columns, names, strict=True)
        try:
            arrays = [array if readable(array) else _scalars(array, name, gaps) for array, name in pairs]
        except RowError as error:
            error.row += first
            raise
        Columns(arrays).side_by_side(out[first : first + len(batch)], start)
        first += len(batch)


def _scalars(array: pa.Array, name: str, gaps: bool) -> np.ndarray:
    array = values.unwrapped(array)
    if gaps and array.null_count and values.is_whole(array.type):
        array = array.cast(pa.float64(), safe=False)  # `_mark_rounded` checks the integers themselves.
    return values.numbers(array, name, gaps)
