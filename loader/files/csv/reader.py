"""CSV and TSV through pyarrow. Opening parses the file once, to cut it into segments and settle the types."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa

from loader.errors import warn
from loader.files.csv.dialect import is_number, sniff
from loader.files.csv.options import CsvOptions, Recoded
from loader.files.csv.parsing import ESCAPE_ADVICE, Parser, count_of
from loader.files.csv.spaces import trimmed
from loader.files.csv.warnings import TotalsRow, head_warnings
from loader.files.file import File
from loader.files.reader import INDEX_COLUMN, Reader, Scan

_SEGMENT_BYTES = 2**20
_SEGMENT_LINES = 256
_HEAD_BYTES = 2**17
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,'\s])\d{3}(\1\d{3})*([.,]\d+)?")
_NO_OPTIONS = CsvOptions()


class _Piece(NamedTuple):
    """Whole rows that are parsed together. `start` and `length` are for the file's `seek` and `read`."""

    start: int
    length: int
    line: int
    rows: int
    has_spaces: bool


class CsvReader(Reader):
    """`header` is as in `dialect.sniff`. A gzipped file cannot seek, so it is one segment."""

    sequential = True
    file: File

    def __init__(
        self,
        file: File,
        member: str | None = None,
        header: bool | None = None,
        options: CsvOptions = _NO_OPTIONS,
    ) -> None:
        super().__init__(file)
        header = options.header if header is None else header
        self._has_options = options._replace(types=()) != _NO_OPTIONS
        self._options = options._replace(header=header)
        with self._contents() as handle:
            head = _head(handle)
            dialect = sniff(self.name, head, self._options)
            messages = head_warnings(dialect, self._options)
            if options.escape is None and _has_escaped_quote(head, dialect.separator):
                messages.append(f"its text has backslashes before quotes{ESCAPE_ADVICE}")
            self._dialect = dialect._replace(rows=[])
            self._parser = Parser(self.name, dialect, self._options)
            self._keys = self._parser.keys
            self._gappy_keys: set[str] = set()
            handle.seek(0)
            handle.read(self._length(head[: dialect.start]))
            totals = TotalsRow()
            self._pieces, types = self._index(handle, totals)
        if header is not False:
            messages += totals.warnings()
        for message in messages:
            warn(f"{self.name}: {message}.")
        sizes = [piece.rows for piece in self._pieces]
        self.segments = [sum(sizes)] if file.gzipped else sizes
        self._set_schema(types)

    def _index(self, handle: IO[bytes], totals: TotalsRow) -> tuple[list[_Piece], list[pa.DataType]]:
        """Parse all rows. Returns the pieces, and for each column the type that holds all its values."""
        pieces, types = [], [pa.null()] * len(self._keys)
        start, line = handle.tell(), self._dialect.line
        for data in _whole_records(handle, self._options):
            tight = self._trimmed(data)
            table, found = self._parser.inferred(tight, line)
            pieces.append(_Piece(start, self._length(data), line, len(table), len(tight) < len(data)))
            totals.add(table)
            self._gappy_keys.update(key for key in self._keys if table[key].null_count)
            types = list(map(_wider, types, found))
            start, line = handle.tell(), line + _line_ends(data)
        return pieces, types

    def _set_schema(self, types: list[pa.DataType]) -> None:
        # A nameless first column is an index. A nameless empty one comes from separators that end the lines.
        given, headless = self._dialect.names, self._options.header is False
        names = [name or (f"column {i + 1}" if i else INDEX_COLUMN) for i, name in enumerate(given)]
        _, first_row = next(self._records(), (0, [""] * len(names)))
        kept = [
            i
            for i, name in enumerate(given)
            if types[i] != pa.null()
            or first_row[i].strip()
            or (name and (not headless or self._options.names))
        ]
        kept = list(range(max(kept, default=-1) + 1)) if headless else kept
        self._key_of = {names[i]: self._keys[i] for i in kept}
        self._empty_keys = {self._keys[i] for i in kept if types[i] == pa.null()}
        self.schema = pa.schema(
            [(names[i], pa.float64() if types[i] == pa.null() else types[i]) for i in kept]
        )
        self.incidental = frozenset([INDEX_COLUMN])

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        types = {self._key_of[name]: self.schema.field(name).type for name in columns}
        first = 0
        for piece, data in self._read_pieces(segment):
            if first + piece.rows > rows.start:
                table = self._parser.parse(data, piece.line, types, piece.rows)
                yield first, table.select(list(types)).rename_columns(columns)
            first += piece.rows

    def guessed_type(self, column: str) -> pa.DataType | None:
        """The type that a column's cells were given, unless the user has stated it or it is text."""
        key, kind = self._key_of[column], self.schema.field(column).type
        if key in self._parser.stated or kind == pa.string():
            return None
        return pa.null() if key in self._empty_keys else kind

    def cells(self, *columns: str) -> Iterator[dict[str, pa.ChunkedArray]]:
        """These columns as text, a piece at a time."""
        types = {self._key_of[column]: pa.string() for column in columns}
        with self.reading():
            for piece, data in self._read_pieces():
                table = self._parser.parse(data, piece.line, types, piece.rows)
                yield {column: table[self._key_of[column]] for column in columns}

    def values_of(self, column: str, cells: list[str]) -> pa.Array:
        """What these cells of a column are parsed as, in its `guessed_type`."""
        parser = Parser(self.name, self._dialect._replace(names=[column], stated={}), self._options)
        data = "".join(f'"{cell}"\n' for cell in cells).encode()
        return parser.parse(data, 1, {"0": self.schema.field(column).type}, len(cells))[0].combine_chunks()

    def retype(self, column: str, kind: pa.DataType) -> None:
        self.schema = self.schema.set(self.schema.get_field_index(column), pa.field(column, kind))

    def has_gaps(self, column: str) -> bool:
        return self._key_of[column] in self._gappy_keys

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        """A scan holds one piece, both as text and parsed."""
        piece = self._pieces[segment]
        return piece.length + super().cursor_bytes(segment, columns, piece.rows)

    def place(self, row: int) -> str:
        for number, (line, _) in enumerate(self._records()):
            if number == row:
                return f"{self.name}, line {line}"
        return super().place(row)

    def first_text(self, column: str) -> str:
        index = int(self._key_of[column])
        other_mark = "," if self._dialect.decimal == "." else "."
        for line, cells in self._records():
            cell = cells[index]
            if cell not in self._parser.nulls and not is_number(cell):
                grouped = _GROUPED.fullmatch(cell.strip())
                hint = f"; for thousands marks, pass csv={{'thousands': {grouped[1]!r}}}" if grouped else ""
                return f"line {line} has {cell!r}{hint}"
            if other_mark in cell:
                return f"line {line} has {cell!r}, in a file whose decimal mark is {self._dialect.decimal!r}"
        return ""

    def digest(self) -> str:
        """The options that lay out the file are part of it, since they can change which rows there are."""
        options = self._options[: self._options._fields.index("types")]
        return super().digest() + (repr(options) if self._has_options else "")

    @contextmanager
    def _contents(self) -> Iterator[Any]:
        with self.file.contents() as handle:
            yield Recoded(handle, self._options.encoding) if self._options.encoding else handle

    def _length(self, data: bytes) -> int:
        """The size to pass to `read` to get this data: in characters if the file is recoded."""
        return len(data.decode() if self._options.encoding else data)

    def _trimmed(self, data: bytes) -> bytes:
        return trimmed(data, self._dialect.separator, self._options.escape)

    def _read_pieces(self, first: int = 0) -> Iterator[tuple[_Piece, bytes]]:
        if not self._pieces:
            return
        with self._contents() as handle:
            handle.seek(self._pieces[first].start)
            for piece in self._pieces[first:]:
                data = handle.read(piece.length)
                if len(data) < piece.length:
                    raise EOFError("the file ends early")
                yield piece, self._trimmed(data) if piece.has_spaces else data

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each row: slow, and only for error messages. A very long cell ends them."""
        with suppress(csv.Error):
            for piece, data in self._read_pieces():
                yield from self._parser.records(data, piece.line)


def _head(handle: IO[bytes]) -> bytes:
    """The lines that the dialect is detected from: 8 to 64, depending on their length."""
    lines = [handle.readline() for _ in range(8)]
    while len(lines) < 64 and sum(map(len, lines)) < _HEAD_BYTES:
        lines.append(handle.readline())
    return b"".join(lines)


def _has_escaped_quote(head: bytes, separator: str) -> bool:
    return bool(re.search(rb'\\"[^"\r\n%s]' % re.escape(separator).encode(), head))


def _whole_records(handle: IO[bytes], options: CsvOptions) -> Iterator[bytes]:
    """Pieces that end at the end of a line, and not inside quotes."""
    while data := handle.read(_SEGMENT_BYTES):
        parts = [data, handle.readline()]
        parts += [handle.readline() for _ in range(_SEGMENT_LINES - count_of(b"\n", data))]
        quotes = count_of(b'"', options.without_escapes(b"".join(parts)))
        while quotes % 2 and parts[-1]:
            parts.append(handle.readline())
            quotes += options.without_escapes(parts[-1]).count(b'"')
        yield b"".join(parts)


def _line_ends(data: bytes) -> int:
    returns = count_of(b"\r", data)
    return count_of(b"\n", data) + (returns and returns - data.count(b"\r\n"))


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or other == pa.null():
        return one
    if one == pa.null():
        return other
    numbers = [pa.int64(), pa.uint64(), pa.float64()]
    return max(one, other, key=numbers.index) if one in numbers and other in numbers else pa.string()
