"""What every format offers: named columns, in segments, as Arrow tables."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import pyarrow as pa

from loader.errors import DataError, missing_name
from loader.files.file import File, blamed_on

Scan = Generator[tuple[int, pa.Table], None, None]
IN_MEMORY = "data in memory"
INDEX_COLUMN = "__index_level_0__"

_OPEN_FILE_BYTES = 2**17
_EXPANSION = 2  # Of compressed numbers, as a rule.


class Reader(ABC):
    """One file, or one table in memory.

    Attributes:
        segments: the rows in each part that can be read without the others.
        sequential: whether a segment has to be read from its start.
        incidental: columns that the writer added, which are no features unless the user names them.
        sparse_width: for a sparse matrix, its columns; the rows are then "indices" and "values" lists.
    """

    schema: pa.Schema
    segments: list[int]
    sequential = False
    incidental: frozenset[str] = frozenset()
    sparse_width: int | None = None

    def __init__(self, file: File | None) -> None:
        self.file = file
        self.name = file.name if file else IN_MEMORY

    @abstractmethod
    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        """Yield (first row, table) in order, covering `rows`, in steps of about `rows.step`."""

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """The memory that a scan of these columns holds between two of its steps."""
        return self.decoded_bytes(columns, min(step, self.segments[segment])) + _OPEN_FILE_BYTES

    def decoded_bytes(self, columns: list[str], rows: int) -> int:
        """About what so many rows take. Lists and text are judged by their share of the file."""
        widths = [_width(self.field(name).type) for name in columns]
        size = sum(width or 0 for width in widths)
        if None in widths and self.file:
            varying = sum(_width(kind) is None for kind in self.schema.types)
            size += _EXPANSION * self.file.size * widths.count(None) // (varying * max(sum(self.segments), 1))
        return size * rows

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

    def field(self, name: str) -> pa.Field:
        """The column of this name, in any letter case if that leaves no doubt."""
        found = self.schema.get_all_field_indices(name) or self._folded.get(name.casefold(), [])
        if not found:
            raise missing_name(self.name, "column", name, self.schema.names)
        if len(found) > 1:
            raise DataError(f"{self.name}: {len(found)} columns are called {name!r}")
        return self.schema.field(found[0])

    def has(self, *names: str) -> bool:
        return all(name.casefold() in self._folded for name in names)

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        folded: dict[str, list[int]] = {}
        for index, name in enumerate(self.schema.names):
            folded.setdefault(name.casefold(), []).append(index)
        return folded


def _width(kind: pa.DataType) -> int | None:
    """The bytes of one value, where they are fixed."""
    if pa.types.is_fixed_size_list(kind):
        item = _width(kind.value_type)
        return item and item * kind.list_size
    return max(kind.bit_width // 8, 1) if pa.types.is_primitive(kind) and kind != pa.null() else None


class Cursor:
    """Picks ever later rows out of a segment. The file is closed when the cursor is dropped."""

    def __init__(self, reader: Reader, segment: int, names: Sequence[str], step: int) -> None:
        self._reader = reader
        self._segment = segment
        self._step = step
        self._names = list(dict.fromkeys(names))
        self._stored = [reader.field(name).name for name in self._names]
        self._scan: Scan | None = None
        self._first = self._end = 0
        self._table: pa.Table = None

    def take(self, rows: np.ndarray) -> pa.Table:
        if not self._names:
            return pa.table({})
        reader = self._reader
        with reader.reading():
            stop = reader.segments[self._segment] if reader.sequential else int(rows[-1]) + 1
            if self._scan is None:
                columns = list(dict.fromkeys(self._stored))
                self._scan = reader.scan(self._segment, columns, range(int(rows[0]), stop, self._step))
            try:
                table = self._pick(self._scan, rows)
            except BaseException:
                self._scan.close()
                raise
            if rows[-1] + 1 == stop:
                self._scan.close()
                self._scan, self._table, self._end = None, None, 0
        if table.column_names != self._names:
            table = table.select(self._stored).rename_columns(self._names)
        return table

    def _pick(self, scan: Scan, rows: np.ndarray) -> pa.Table:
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
        return parts[0] if len(parts) == 1 else pa.concat_tables(parts)


def windows(rows: range) -> Generator[tuple[int, int], None, None]:
    """The (start, stop) of each step through `rows`."""
    for start in rows:
        yield start, min(start + rows.step, rows.stop)


def whole(reader: Reader) -> pa.Table:
    """All of a small file."""
    names = reader.schema.names
    sizes = enumerate(reader.segments)
    tables = [Cursor(reader, segment, names, size).take(np.arange(size)) for segment, size in sizes if size]
    return pa.concat_tables(tables) if tables else reader.schema.empty_table()


def sampled_digest(reader: Reader) -> str:
    """A hash of 64 evenly spaced rows of a one-segment table, for data that has no file."""
    size = reader.segments[0]
    digest = hashlib.sha256()
    for row in range(0, size, max(size // 64, 1)):
        for _, table in reader.scan(0, reader.schema.names, range(row, row + 1)):
            digest.update(repr(table.to_pydict()).encode())
    return digest.hexdigest()
