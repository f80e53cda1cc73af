"""CSV and TSV through pyarrow. Opening parses the file once, to cut it into segments and settle the types."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from loader.errors import DataError, warn
from loader.files.csv.dialect import NOT_UTF8, is_number, sniff
from loader.files.csv.options import CsvOptions, Recoded
from loader.files.csv.warnings import TotalsRow, head_warnings
from loader.files.file import File
from loader.files.reader import INDEX_COLUMN, Reader, Scan

_SEGMENT_BYTES = 2**20
_SEGMENT_LINES = 256
_HEAD_BYTES = 2**17
# A quoted cell up to its closing quote, given the separator.
_QUOTED = rb'(?<![^\r\n%s])"(?:[^"]+|"")*+'
_NULLS = ["", " ", "NA", "N/A", "n/a", "#N/A", "NULL", "null"]
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,'\s])\d{3}(\1\d{3})*([.,]\d+)?")
_INTEGER_OR_EMPTY = (pa.int64(), pa.uint64(), pa.null())
_NO_OPTIONS = CsvOptions()
_ESCAPE_ADVICE = '. If backslashes escape its quotes, as Spark writes them, pass csv={"escape": "\\\\"}'


class _Piece(NamedTuple):
    """Whole rows that are parsed together. `start` and `length` are for the file's `seek` and `read`."""

    start: int
    length: int
    line: int
    rows: int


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
        self._has_options = options != _NO_OPTIONS
        self._options = options._replace(header=header)
        self._nulls = _NULLS if options.nulls is None else [*_NULLS[:2], *options.nulls]
        with self._contents() as handle:
            head = _head(handle)
            dialect = sniff(self.name, head, self._options)
            messages = head_warnings(dialect, self._options)
            if options.escape is None and _has_escaped_quote(head, dialect.separator):
                messages.append(f"its text has backslashes before quotes{_ESCAPE_ADVICE}")
            self._dialect = dialect._replace(rows=[])
            # pyarrow knows the columns by position, since their names may be empty or repeated.
            self._keys = [str(i) for i in range(len(dialect.names))]
            self._blank = _blank_rows(dialect.separator, len(self._keys))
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
            self._check_quotes(data, line)
            table = self._parse(data, line)
            pieces.append(_Piece(start, self._length(data), line, len(table)))
            totals.add(table)
            found = [self._exact_type(data, line, key, table[key]) for key in self._keys]
            types = list(map(_wider, types, found))
            start, line = handle.tell(), line + len(data.splitlines())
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
        self._integer_keys = {self._keys[i] for i in kept if types[i] in _INTEGER_OR_EMPTY}
        self.schema = pa.schema(
            [(names[i], pa.float64() if types[i] == pa.null() else types[i]) for i in kept]
        )
        self.incidental = frozenset([INDEX_COLUMN])

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        types = {self._key_of[name]: self.schema.field(name).type for name in columns}
        first = 0
        for piece, data in self._read_pieces(segment):
            if first + piece.rows > rows.start:
                table = self._parse(data, piece.line, types, piece.rows)
                yield first, table.select(list(types)).rename_columns(columns)
            first += piece.rows

    def to_text(self, columns: list[str], pattern: str) -> None:
        """Make text of those columns of integers, or of no values, in which a cell has this pattern."""
        left = {self._key_of[name]: name for name in columns if self._key_of[name] in self._integer_keys}
        for piece, data in self._read_pieces() if left else ():
            table = self._parse(data, piece.line, dict.fromkeys(left, pa.string()), piece.rows)
            for key in [key for key in left if pc.any(pc.match_substring_regex(table[key], pattern)).as_py()]:
                name = left.pop(key)
                self._integer_keys.remove(key)
                self.schema = self.schema.set(self.schema.get_field_index(name), pa.field(name, pa.string()))
            if not left:
                break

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
            if cell not in self._nulls and not is_number(cell):
                grouped = _GROUPED.fullmatch(cell.strip())
                hint = f"; for thousands marks, pass csv={{'thousands': {grouped[1]!r}}}" if grouped else ""
                return f"line {line} has {cell!r}{hint}"
            if other_mark in cell:
                return f"line {line} has {cell!r}, in a file whose decimal mark is {self._dialect.decimal!r}"
        return ""

    def digest(self) -> str:
        """The options are part of it, since they can change which rows there are."""
        return super().digest() + (repr(tuple(self._options)) if self._has_options else "")

    @contextmanager
    def _contents(self) -> Iterator[Any]:
        with self.file.contents() as handle:
            yield Recoded(handle, self._options.encoding) if self._options.encoding else handle

    def _length(self, data: bytes) -> int:
        """The size to pass to `read` to get this data: in characters if the file is recoded."""
        return len(data.decode() if self._options.encoding else data)

    def _read_pieces(self, first: int = 0) -> Iterator[tuple[_Piece, bytes]]:
        if not self._pieces:
            return
        with self._contents() as handle:
            handle.seek(self._pieces[first].start)
            for piece in self._pieces[first:]:
                data = handle.read(piece.length)
                if len(data) < piece.length:
                    raise EOFError("the file ends early")
                yield piece, data

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each row: slow, and only for error messages. A very long cell ends them."""
        with suppress(csv.Error):
            for piece, data in self._read_pieces():
                yield from self._records_in(data, piece.line)

    def _records_in(self, data: bytes, line: int) -> Iterator[tuple[int, list[str]]]:
        lines = (raw.decode(errors="replace") for raw in data.splitlines(keepends=True))
        reader = csv.reader(lines, delimiter=self._dialect.separator, escapechar=self._options.escape)
        for cells in reader:
            if any(cell.strip() for cell in cells) or (cells == [""] and len(self._keys) == 1):
                yield line + reader.line_num - 1, cells

    def _check_quotes(self, data: bytes, line: int) -> None:
        """pyarrow would take all that follows an unclosed quote for one cell."""
        data = self._options.without_escapes(data)
        if data.count(b'"') % 2:
            separator = re.escape(self._dialect.separator).encode()
            for cell in re.finditer(_QUOTED % separator + b'("?)', data):
                if not cell[1]:
                    number = line + len(data[: cell.start() + 1].splitlines()) - 1
                    cause = f"a quote opens and is never closed{self._escape_advice(data)}"
                    raise DataError(f"{self.name}, line {number}: {cause}")

    def _escape_advice(self, data: bytes) -> str:
        return _ESCAPE_ADVICE if self._options.escape is None and b'\\"' in data else ""

    def _parse(
        self, data: bytes, line: int, types: dict[str, pa.DataType] | None = None, expected: int | None = None
    ) -> pa.Table:
        """Parse a piece, skipping rows of nothing but separators and spaces.

        Searching for those is slow. It is left out if the table has the `expected` number of rows, or a
        column of numbers without nulls, since there are none then.
        """
        with suppress(pa.ArrowInvalid):
            table = self._read_csv(data, types)
            if len(table) == expected or any(map(_is_full_of_numbers, table.itercolumns())):
                return table
        try:
            return self._read_csv(self._blank.sub(rb"\1", data), types)
        except pa.ArrowInvalid as error:
            for number, cells in self._records_in(data, line):
                if len(cells) != len(self._keys):
                    cause = f"expected {len(self._keys)} cells, found {len(cells)}{self._escape_advice(data)}"
                    raise DataError(f"{self.name}, line {number}: {cause}") from error
            raise

    def _read_csv(self, data: bytes, types: dict[str, pa.DataType] | None) -> pa.Table:
        data = self._options.without_thousands(data, self._dialect.separator)
        return pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=self._keys, block_size=len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.separator,
                newlines_in_values=True,
                escape_char=self._options.escape or False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types or ()),
                null_values=self._nulls,
                strings_can_be_null=self._options.nulls is not None,
                decimal_point=self._dialect.decimal,
            ),
        )

    def _exact_type(self, data: bytes, line: int, key: str, column: pa.ChunkedArray) -> pa.DataType:
        """pyarrow reads integers past int64 as floats, which would round them. Past uint64 they stay text."""
        if column.type == pa.binary():
            raise DataError(f"{self.name}: {NOT_UTF8}")
        if column.type != pa.float64() or (pc.max(pc.abs(column)).as_py() or 0) < 2**63:
            return column.type
        with suppress(pa.ArrowInvalid):
            return self._parse(data, line, {key: pa.uint64()})[key].type
        text = self._parse(data, line, {key: pa.string()})[key]
        return (
            pa.string()
            if pc.all(pc.match_substring_regex(text, r"^\s*[-+]?\d*\s*$")).as_py()
            else column.type
        )


def _head(handle: IO[bytes]) -> bytes:
    """The lines that the dialect is detected from: 8 to 64, depending on their length."""
    lines = [handle.readline() for _ in range(8)]
    while len(lines) < 64 and sum(map(len, lines)) < _HEAD_BYTES:
        lines.append(handle.readline())
    return b"".join(lines)


def _has_escaped_quote(head: bytes, separator: str) -> bool:
    return bool(re.search(rb'\\"[^"\r\n%s]' % re.escape(separator).encode(), head))


def _blank_rows(separator: str, width: int) -> re.Pattern[bytes]:
    """Matches a row of empty cells, or else a quoted cell as group 1, whose lines are not rows.

    In a file of one column, "" is how writers tell a missing value from a blank line.
    """
    mark = re.escape(separator).encode()
    empty = rb'[ \t%s]|""(?!")' % mark if width > 1 else rb"[ \t]"
    return re.compile(rb'(?<![^\r\n])(?:%s)++(?![^\r\n])|(%s")' % (empty, _QUOTED % mark))


def _is_full_of_numbers(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.int64(), pa.float64()) and not column.null_count


def _whole_records(handle: IO[bytes], options: CsvOptions) -> Iterator[bytes]:
    """Pieces that end at the end of a line, and not inside quotes."""
    while data := handle.read(_SEGMENT_BYTES):
        parts = [data, handle.readline()]
        parts += [handle.readline() for _ in range(_SEGMENT_LINES - data.count(b"\n"))]
        quotes = options.without_escapes(b"".join(parts)).count(b'"')
        while quotes % 2 and parts[-1]:
            parts.append(handle.readline())
            quotes += options.without_escapes(parts[-1]).count(b'"')
        yield b"".join(parts)


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or other == pa.null():
        return one
    if one == pa.null():
        return other
    numbers = [pa.int64(), pa.uint64(), pa.float64()]
    return max(one, other, key=numbers.index) if one in numbers and other in numbers else pa.string()
