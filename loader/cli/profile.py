"""What the columns of some files hold: types, gaps, ranges and frequent values. It reads them as a stream."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm.auto import tqdm

from loader.cli import terminal
from loader.columns import store, values
from loader.columns.catalog import Catalog, distinct
from loader.columns.items.columns import VALID, flattened, lengths_of, two_rows
from loader.columns.items.members import EDGE_INDEX
from loader.columns.names import groups_of, member
from loader.errors import DataError, RowError
from loader.files.cursor import Cursor
from loader.files.reader import Reader, windows

# Counting stops once a column has more distinct values than this.
MOST_TEXTS = 1000
MOST_NUMBERS = 20

_STEP_BYTES = 2**24
_STEP_ROWS = 2**16
_SAMPLED_COLUMNS = 50
_SAMPLED_SEGMENTS = 16
SAMPLED_ROWS = 2**12
_VALUES_SHOWN = 6
_EXAMPLES = 32

Part = tuple[Reader, int, int]  # A segment, and how many of its first rows to read.


@dataclass
class Column:
    """Running statistics of one column. For a column of lists, the counts are of their items.

    Attributes:
        fault: why it cannot be read, or empty.
        gaps: nulls, NaN and empty text.
        infinite, inexact: whether it has a number too large for float32, and an integer that it would round.
        lengths, widths: the shortest and the longest list, and the same of the lists inside those.
        digest: a checksum of the lists' lengths, which the columns of one collection share.
        mask, real: the column that says which of its slots are in use, and the statistics of those alone.
        counts: of each value, or `None` once there are too many.
        examples: the first few texts.
    """

    name: str
    type: pa.DataType
    fault: str = ""
    items: int = 0
    gaps: int = 0
    null_lists: int = 0
    infinite: bool = False
    inexact: bool = False
    bounds: tuple[Any, Any] | None = None
    lengths: tuple[int, int] | None = None
    widths: tuple[int, int] | None = None
    digest: int = 0
    mask: str | None = None
    real: "Column | None" = None
    counts: Counter[Any] | None = field(default_factory=Counter)
    examples: Sequence[str] = ()

    def add(self, column: pa.ChunkedArray, mask: pa.ChunkedArray | None = None) -> None:
        array = values.unwrapped(column)
        if values.is_list(array.type):
            self._add_lists(array, mask)
        while values.is_list(array.type):
            self.null_lists += array.null_count
            array = values.unwrapped(array.flatten())
        self.items += len(array)
        if pa.types.is_float16(array.type) or values.is_decimal(array.type):
            array = array.cast(pa.int64() if values.is_whole(array.type) else pa.float64())
        present = array.drop_null()
        if pa.types.is_floating(array.type):
            present = present.filter(pc.invert(pc.is_nan(present)))
        elif values.is_text(array.type):
            present = present.filter(pc.not_equal(present, ""))
        self.gaps += len(array) - len(present)
        if not len(present):
            return
        if values.is_numeric(array.type):
            self.bounds = _widened(self.bounds, present)
            self.infinite = not np.isfinite(values.as_float32(np.array(self.bounds, float))).all()
            self.inexact |= bool(values.inexact(values.numbers(present, self.name)).any())
            self._count(present, MOST_NUMBERS)
        elif values.is_text(array.type):
            self._count(present, MOST_TEXTS)
            self.examples = self.examples or present[:_EXAMPLES].to_pylist()
        elif pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            ends = pc.min_max(present)
            self.bounds = _widened(self.bounds, pa.array([ends["min"], ends["max"]]).cast(pa.string()))

    def _add_lists(self, lists: pa.Array, mask: pa.ChunkedArray | None) -> None:
        self.lengths = _widened(self.lengths, pc.list_value_length(lists))
        items: pa.Array
        items, offsets = flattened(lists)
        if mask is not None and np.array_equal((used := flattened(mask)).offsets, offsets):
            items = items.filter(values.numbers(used.values, VALID, True) > 0)
            self.real = self.real or Column(self.name, items.type)
            self.real.add(items)
        if values.is_list(items.type):
            self.widths = _widened(self.widths, pa.array(lengths_of(items)))
            if self.name == EDGE_INDEX and np.isin(np.diff(offsets), (0, 2)).all():
                offsets = two_rows(lists, self.name)[0].offsets
        self.digest = zlib.crc32(np.diff(offsets).tobytes(), self.digest)

    def _count(self, present: pa.Array, most: int) -> None:
        if self.counts is not None:
            distinct, counts = present.value_counts().flatten()
            if len(distinct) <= most:
                self.counts.update(dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))
            if max(len(distinct), len(self.counts)) > most:
                self.counts = None

    def cells(self) -> list[str]:
        """Its row in the printed table: name, type, gaps and values."""
        if self.fault:
            return [self.name, "", "", f"cannot be read: {self.fault}"]
        if self.real and self.mask != self.name:
            _, _, gaps, summary = self.real.cells()
            return [self.name, _type_name(self.type), gaps, f"{summary}, in the slots in use"]
        missing = self.gaps + self.null_lists
        gaps = terminal.share(missing, self.items + self.null_lists) if missing else "0"
        return [self.name, _type_name(self.type), gaps, self._summary()]

    def _summary(self) -> str:
        found = []
        if self.lengths and values.fixed_shape(self.type) is None:
            found.append(" to ".join(f"{length:,}" for length in sorted(set(self.lengths))) + " long")
        if self.counts and values.is_text(values.item_type(self.type)):
            common = [f"{terminal.short(text, 24)!r}: {n:,}" for text, n in self.counts.most_common()]
            found.append(terminal.some(common, _VALUES_SHOWN if len(common) <= MOST_NUMBERS else 3))
        elif self.counts and len(self.counts) <= _VALUES_SHOWN:
            found.append(", ".join(f"{_number(value)}: {n:,}" for value, n in sorted(self.counts.items())))
        elif self.bounds:
            found.append("from {} to {}".format(*map(_number, self.bounds)))
        elif self.counts is None:
            found.append(f"more than {MOST_TEXTS:,} values, such as {terminal.short(self.examples[0], 24)!r}")
        return "; ".join(found)


@dataclass
class Profile:
    """The columns of some files. `rows` counts the rows read, and `skipped` the columns left out."""

    readers: Sequence[Reader]
    columns: list[Column]
    rows: int
    skipped: int = 0

    def show(self) -> None:
        total = sum(sum(reader.segments) for reader in self.readers)
        heading = "values" if self.rows == total else f"values, in {self.rows:,} of the {total:,} rows"
        rows = [column.cells() for column in self.columns]
        if rows:
            terminal.table([["name", "type", "gaps", heading], *rows])
        if self.skipped:
            terminal.say(f"  and {self.skipped:,} more; --kind table lists them all")


def split_name(reader: Reader, name: str) -> tuple[str, str]:
    """A column's prefix, if any, and its name under that: from `a/b/pt`, `b.p4.x` or `b_pt`."""
    group = max(groups_of(reader, name), key=len, default="")
    path = f"{group}/{name}" if group and "/" not in name and "." not in name else name
    found = re.fullmatch(r"([^.]+)\.(.+)", path) or re.fullmatch(r"(.+)/(.+)", path)
    found = found or re.fullmatch(r"([^_]+)_(.+)", path)
    return (found[1], found[2]) if found and member(reader, found[1], found[2]) else ("", name)


def of_all(readers: Sequence[Reader], head: int | None = None, only: Container[str] | None = None) -> Profile:
    """The profile of every row, or of the first `head`. `only` limits it to some columns."""
    parts, left = [], math.inf if head is None else head
    for reader, segment, size in _segments(readers):
        if left > 0:
            parts.append((reader, segment, int(min(size, left))))
        left -= size
    columns = [column for column in _columns(readers) if only is None or column.name in only]
    _find_masks(readers[0], columns)
    return _scan(readers, columns, parts)


def _find_masks(reader: Reader, columns: list[Column]) -> None:
    """Set each list column's `mask`: the mask column with the same prefix and number of slots, if any."""
    lists = [(*split_name(reader, c.name), c) for c in columns if values.is_list(c.type)]
    masks = {
        (prefix, values.fixed_shape(column.type)): column.name
        for prefix, _, column in lists
        if is_mask(reader, column.name, column.type)
    }
    for prefix, _, column in lists:
        slots = getattr(values.plain(column.type), "list_size", None)
        column.mask = masks.get((prefix, slots and (slots,)))


def is_mask(reader: Reader, name: str, kind: pa.DataType) -> bool:
    """Whether a list column has one number for each slot, and is called "valid" or, in an array, "mask"."""
    flags = values.is_numeric(kind) and not values.is_list(values.plain(kind).value_type)
    usual = (VALID, "mask") if values.fixed_shape(kind) else (VALID,)
    return flags and split_name(reader, name)[1].casefold() in usual


def of_sample(readers: Sequence[Reader], used: Sequence[str]) -> Profile:
    """The profile of the first rows of a few evenly spaced segments. Of many columns, `used` go first."""
    columns = list(_columns(readers))
    if skipped := max(len(columns) - _SAMPLED_COLUMNS, 0):
        ranks = {name: rank for rank, name in enumerate(used)}
        columns = sorted(columns, key=lambda column: ranks.get(column.name, len(used)))[:_SAMPLED_COLUMNS]
    parts = list(_segments(readers))
    parts = parts[:: -(-len(parts) // _SAMPLED_SEGMENTS) or 1]
    parts = [(reader, segment, min(size, SAMPLED_ROWS // len(parts))) for reader, segment, size in parts]
    return _scan(readers, columns, parts, skipped)


def _segments(readers: Sequence[Reader]) -> Iterator[Part]:
    return ((reader, i, size) for reader in readers for i, size in enumerate(reader.segments) if size)


def _scan(readers: Sequence[Reader], columns: list[Column], parts: list[Part], skipped: int = 0) -> Profile:
    total = sum(count for _, _, count in parts)
    with tqdm(desc="columns", total=total, leave=False, disable=None) as bar:
        for part in parts:
            _read(part, [column for column in columns if not column.fault])
            bar.update(part[2])
    return Profile(readers, columns, total, skipped)


def _columns(readers: Sequence[Reader]) -> Iterator[Column]:
    """Names and types. A struct is listed by its fields only, and a store's internal columns not at all."""
    forms = distinct(readers)
    catalog, seen = Catalog(forms), set()
    for reader in forms:
        names = [name for name in reader.names if name not in seen and name not in store.RESERVED]
        for name in dict.fromkeys(names):
            if name.casefold() in seen:  # An earlier file has it in another letter case.
                continue
            if lacking := [form for form in forms if not form.has(name)]:
                yield Column(name, pa.null(), f"{lacking[0].name} lacks it")
                continue
            try:
                if not values.is_record(kind := catalog.type_of(name)):
                    yield Column(name, kind)
            except DataError as error:
                yield Column(name, pa.null(), _cause(error, reader))
        seen |= {*names, *map(str.casefold, names)}


def _read(part: Part, columns: list[Column]) -> None:
    """Add a part's rows to the statistics. A column that fails gets a `fault`, and the others go on."""
    reader, segment, count = part
    names = [column.name for column in columns]
    stored = [reader.stored.resolve(name) for name in reader.inputs(names)]
    step = min(max(_STEP_BYTES // max(reader.stored.row_bytes(stored), 1), 1), _STEP_ROWS, count)
    cursor = Cursor(reader, segment, names, step)
    for start, stop in windows(range(0, count if columns else 0, step)):
        rows = np.arange(start, stop)
        try:
            table = cursor.take(rows)
        except DataError:
            if not (faulty := _faulty(reader, segment, rows, columns)):
                raise
            columns = [column for column in columns if column not in faulty]
            cursor = Cursor(reader, segment, [column.name for column in columns], step)
            table = cursor.take(rows)
        read = set(table.column_names)
        for column in columns:
            try:
                column.add(table[column.name], table[column.mask] if column.mask in read else None)
            except (pa.ArrowException, RowError, UnicodeError) as error:
                column.fault = _cause(error, reader)


def _faulty(reader: Reader, segment: int, rows: np.ndarray, columns: list[Column]) -> list[Column]:
    """Read the rows one column at a time, to find the columns that fail."""
    for column in columns:
        try:
            Cursor(reader, segment, [column.name], len(rows)).take(rows)
        except DataError as error:
            column.fault = _cause(error, reader)
    return [column for column in columns if column.fault]


def _cause(error: Exception, reader: Reader) -> str:
    return str(error).removeprefix(f"{reader.name}: ").removeprefix("cannot be read: ").partition("\n")[0]


def _widened(bounds: tuple[Any, Any] | None, array: pa.Array) -> Any:
    low, high = pc.min_max(array).as_py().values()
    if low is None:
        return bounds
    return (low, high) if bounds is None else (min(bounds[0], low), max(bounds[1], high))


def _type_name(kind: pa.DataType) -> str:
    if shape := values.fixed_shape(kind):
        return f"{_type_name(values.item_type(kind))}[{', '.join(map(str, shape))}]"
    if values.is_list(kind):
        return f"list of {_type_name(values.plain(kind).value_type)}"
    if pa.types.is_floating(kind := values.plain(kind)):
        return f"float{kind.bit_width}"
    return "text" if values.is_text(kind) else str(kind)


def _number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
