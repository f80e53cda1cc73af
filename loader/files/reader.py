"""The one model of columns that every format fills: names, types, segments, and rows as Arrow tables."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from loader.errors import DataError, listing, missing_name
from loader.files.file import File, blamed_on
from loader.files.recent import METADATA

Scan = Generator[tuple[int, pa.Table], None, None]
IN_MEMORY = "data in memory"
INDEX_COLUMN = "__index_level_0__"

_OPEN_FILE_BYTES = 2**17
_SEEK_BYTES = 2**19  # Reading so much costs about as much as starting again further on.
_EXPANSION = 2  # Of compressed numbers, as a rule.
_SCHEMAS: WeakValueDictionary[bytes, pa.Schema] = WeakValueDictionary()


class Reader(ABC):
    """One file, or one table in memory. Whatever is wrong with a column matters only once it is named.

    Attributes:
        schema: every column, those with a fault too.
        segments: the rows in each part that can be read without the others.
        sequential: whether a segment has to be read from its start.
        aliases: other names, each with the columns that it fits: short names of fields, and full paths.
        incidental: columns that are no features unless the user names them, such as an index.
        unlisted: the same, for columns that a user may well expect among the features, and is told of.
        demoted: the incidental columns that were default features in release 0.1.0.
        coded: columns of few distinct values, which `scan` may give as dictionaries where that is faster.
        faults: the columns that cannot be read, each with the cause.
        lengths: the rows of each column, in formats where they can differ. `narrow` settles on one.
        sparse_width: for a sparse matrix, its columns; the rows are then "indices" and "values" lists.
    """

    schema: pa.Schema
    segments: list[int]
    sequential = False
    aliases: Mapping[str, Sequence[str]] = {}
    incidental: frozenset[str] = frozenset()
    unlisted: frozenset[str] = frozenset()
    demoted: frozenset[str] = frozenset()
    coded: frozenset[str] = frozenset()
    faults: Mapping[str, str] = {}
    lengths: Mapping[str, int] = {}
    sparse_width: int | None = None

    def __init__(self, file: File | None) -> None:
        self.file = file
        self.name = file.name if file else IN_MEMORY

    @abstractmethod
    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        """Yield (first row, table) in order, covering `rows`, in steps of about `rows.step`."""

    def settle(
        self, types: Mapping[str, pa.DataType], faults: Mapping[str, str], lengths: Mapping[str, int]
    ) -> None:
        """Set the columns of a file that is one segment of separate arrays."""
        self.faults = faults
        self.lengths = {name: rows for name, rows in lengths.items() if name not in faults}
        if not self.lengths:
            causes = (f"column {name!r} {cause}" for name, cause in faults.items())
            raise DataError(f"{self.name}: {next(causes, 'it has no array with rows')}")
        self.segments = [next(iter(self.lengths.values()))]
        self.schema = pa.schema({**types, **dict.fromkeys(faults, pa.null())})

    def narrow(self, named: Sequence[str]) -> None:
        """Take the rows of the first of these columns that exists. Columns of other lengths get a fault."""
        if len(set(self.lengths.values())) < 2:
            return
        chosen = self.first_of(named)
        if chosen is None:
            usual = {name: rows for name, rows in self.lengths.items() if name not in self.incidental}
            if len(set(usual.values())) != 1:
                counts = listing(f"{name} has {rows:,}" for name, rows in usual.items())
                raise DataError(
                    f"{self.name}: the arrays must have one number of rows, but {counts}. "
                    "Name those to use in columns=."
                )
            chosen = next(iter(usual))
        self.segments = [self.lengths[chosen]]
        others = {
            name: f"has {rows:,} rows, but {chosen!r} has {self.segments[0]:,}"
            for name, rows in self.lengths.items()
            if rows != self.segments[0]
        }
        self.faults = {**self.faults, **others}
        self.unlisted |= others.keys() - self.incidental

    # Names.

    @property
    def names(self) -> list[str]:
        return self.schema.names

    def field(self, name: str) -> pa.Field:
        """The column of this name or alias, in any letter case if that leaves no doubt."""
        column = self.resolve(name)
        if column in self.faults:
            raise DataError(f"{self.name}: column {column!r} {self.faults[column]}")
        return self.schema.field(column)

    def resolve(self, name: str) -> str:
        """The name that the schema has for a column."""
        found = self.fitting(name)
        if not found:
            raise missing_name(self.name, "column", name, self.names)
        if len(found) > 1:
            which = f": {listing(found)}. Name one of them" if len(set(found)) > 1 else ""
            raise DataError(f"{self.name}: {len(found)} columns are called {name!r}{which}")
        return found[0]

    def fitting(self, name: str) -> Sequence[str]:
        exact = [name] * len(self.schema.get_all_field_indices(name))
        return exact or self.aliases.get(name) or self._in_any_case(name.casefold())

    def has(self, *names: str) -> bool:
        return all(map(self.fitting, names))

    def offers(self, name: str) -> bool:
        """Whether a column may take a role, such as the label's, by its name alone."""
        found = self.fitting(name)
        return bool(found) and (len(found) > 1 or found[0] not in self.unlisted | self.incidental)

    def first_of(self, names: Iterable[str]) -> str | None:
        found = (self.fitting(name) for name in names)
        return next(
            (columns[0] for columns in found if len(columns) == 1 and columns[0] in self.lengths), None
        )

    def _in_any_case(self, folded: str) -> Sequence[str]:
        columns = METADATA.get(self.schema, "folded", partial(_folded_names, self.schema)).get(folded)
        return columns or self._folded_aliases.get(folded, ())

    @cached_property
    def _folded_aliases(self) -> dict[str, Sequence[str]]:
        return {alias.casefold(): columns for alias, columns in self.aliases.items()}

    # Columns that are worked out from others.

    @property
    def stored(self) -> "Reader":
        """The reader of what is in the file."""
        return self

    def is_computed(self, name: str) -> bool:
        """Whether a column's type is known only once a user's formula has run."""
        return False

    def inputs(self, names: Sequence[str]) -> list[str]:
        """The columns of `stored` that these come from."""
        return list(names)

    def complete(self, table: pa.Table, names: Sequence[str], count: int) -> pa.Table:
        """These columns, given `count` rows of their `inputs`."""
        return table

    # What reading costs.

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """The memory that a scan of these columns holds between two of its steps."""
        return self.row_bytes(columns) * min(step, self.segments[segment]) + _OPEN_FILE_BYTES

    def row_bytes(self, columns: list[str]) -> int:
        """About what is read for one row. Lists and text are judged by their share of the file."""
        widths = [_width(self.schema.field(name).type) for name in columns]
        size = sum(width or 0 for width in widths)
        if None in widths and self.file:
            size += (
                _EXPANSION * self.file.size * widths.count(None) // (self._varying * sum(self.segments) or 1)
            )
        return size

    @cached_property
    def _varying(self) -> int:
        return sum(_width(kind) is None for kind in self.schema.types)

    # The rest.

    def likeness(self, column: str) -> list[Hashable]:
        """For each segment, what the metadata says of a column's values."""
        return [None] * len(self.segments)

    def place(self, row: int) -> str:
        """A row, as error messages name it."""
        return f"{self.name}, row {row}"

    def first_text(self, column: str) -> str:
        """Where a column that should hold numbers first does not, if the format can tell."""
        return ""

    def digest(self) -> str:
        return self.file.digest() if self.file else ""

    def reading(self) -> AbstractContextManager[None]:
        return self.file.reading() if self.file else blamed_on(self.name)


def shared(schema: pa.Schema) -> pa.Schema:
    """One object for all equal schemas, since a thousand wide files would otherwise hold a copy each."""
    return _SCHEMAS.setdefault(hashlib.sha256(schema.serialize()).digest(), schema)


def _folded_names(schema: pa.Schema) -> tuple[dict[str, list[str]], int]:
    folded: dict[str, list[str]] = {}
    for name in schema.names:
        folded.setdefault(name.casefold(), []).append(name)
    return folded, 250 * len(folded)


def _width(kind: pa.DataType) -> int | None:
    """The bytes of one value, where they are fixed."""
    if pa.types.is_fixed_size_list(kind):
        item = _width(kind.value_type)
        return item and item * kind.list_size
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) and kind != pa.null() else None


def windows(rows: range) -> Generator[tuple[int, int], None, None]:
    """The (start, stop) of each step through `rows`."""
    for start in rows:
        yield start, min(start + rows.step, rows.stop)


class Cursor:
    """Picks ever later rows out of a segment. The file is closed when the cursor is dropped."""

    def __init__(self, reader: Reader, segment: int, names: Sequence[str], step: int) -> None:
        self._complete = partial(reader.complete, names=list(dict.fromkeys(names)))
        self._reader = reader.stored
        self._segment = segment
        self._step = step
        self._names = list(dict.fromkeys(reader.inputs(names)))
        self._stored = [self._reader.field(name).name for name in self._names]
        self._columns = list(dict.fromkeys(self._stored))
        self._scan: Scan | None = None
        self._first = self._end = 0
        self._table: pa.Table = None

    def take(self, rows: np.ndarray) -> pa.Table:
        return self.fetch(rows)()

    def fetch(self, rows: np.ndarray) -> Callable[[], pa.Table]:
        """Read the rows now, and leave the formulas to the function that is returned."""
        table = pa.table({})
        if self._names:
            with self._reader.reading():
                parts = [part for run in self._runs(rows) for part in self._read(run)]
                table = parts[0] if len(parts) == 1 else pa.concat_tables(parts)
            if table.column_names != self._names:
                table = table.select(self._stored).rename_columns(self._names)
        return partial(self._complete, table, count=len(rows))

    def _runs(self, rows: np.ndarray) -> list[np.ndarray]:
        """Where the file can seek, long gaps between the rows are not read."""
        if self._reader.sequential or not self._reader.file or rows[-1] - rows[0] < 16 * len(rows):
            return [rows]
        gap = _SEEK_BYTES // max(self._reader.row_bytes(self._columns), 1)
        return np.split(rows, np.flatnonzero(np.diff(rows) > gap + 1) + 1)

    def _read(self, rows: np.ndarray) -> list[pa.Table]:
        reader = self._reader
        stop = reader.segments[self._segment] if reader.sequential else int(rows[-1]) + 1
        if self._scan is None:
            self._scan = reader.scan(self._segment, self._columns, range(int(rows[0]), stop, self._step))
        try:
            parts = self._pick(self._scan, rows)
        except BaseException:
            self._scan.close()
            raise
        if rows[-1] + 1 == stop:
            self._scan.close()
            self._scan, self._table, self._end = None, None, 0
        return parts

    def _pick(self, scan: Scan, rows: np.ndarray) -> list[pa.Table]:
        parts = []
        while len(rows):
            while rows[0] >= self._end:
                self._first, self._table = next(scan, (0, None))
                if self._table is None:
                    raise EOFError("it has fewer rows than its header says")
                self._end = self._first + len(self._table)
            count = len(rows) if rows[-1] < self._end else int(np.searchsorted(rows, self._end))
            if rows[count - 1] - rows[0] == count - 1:
                parts.append(self._table.slice(rows[0] - self._first, count))
            else:
                picks = pa.py_buffer(rows[:count] - self._first)  # pa.array would import pandas.
                parts.append(self._table.take(pa.Array.from_buffers(pa.int64(), count, [None, picks])))
            rows = rows[count:]
        return parts


def whole(reader: Reader) -> pa.Table:
    """All of a small file."""
    names = [name for name in reader.schema.names if name not in reader.faults]
    sizes = enumerate(reader.segments)
    tables = [Cursor(reader, segment, names, size).take(np.arange(size)) for segment, size in sizes if size]
    return pa.concat_tables(tables) if tables else reader.schema.empty_table()
