"""Whole rows of a CSV file as an Arrow table. Columns go by position, as names may be empty or repeated."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from loader.errors import DataError
from loader.files.csv.dialect import NOT_UTF8, Dialect
from loader.files.csv.options import TYPES, CsvOptions

ESCAPE_ADVICE = '. If backslashes escape its quotes, as Spark writes them, pass csv={"escape": "\\\\"}'

# A quoted cell up to its closing quote, given the separator.
_QUOTED = rb'(?<![^\r\n%s])"(?:[^"]+|"")*+'
_NULLS = ["", " ", "NA", "N/A", "n/a", "#N/A", "NULL", "null"]
_MISFIT = re.compile(r"column #(\d+).*invalid value '(.*)'", re.DOTALL)

Types = Mapping[str, pa.DataType]


class Parser:
    """Each method takes some whole rows, and the `line` on which they start.

    Attributes:
        keys: what the tables call the columns.
        stated: by key, the types and date formats that the user has given.
        nulls: the cells that are missing values.
    """

    def __init__(self, origin: str, dialect: Dialect, options: CsvOptions) -> None:
        self._origin, self._dialect, self._options = origin, dialect._replace(rows=[]), options
        self.keys = [str(i) for i in range(len(dialect.names))]
        self.stated = {str(i): kind for i, kind in dialect.stated.items()}
        self.nulls = _NULLS if options.nulls is None else [*_NULLS[:2], *map(str.strip, options.nulls)]
        self._blank = _blank_rows(dialect.separator, len(self.keys))

    def inferred(self, data: bytes, line: int) -> tuple[pa.Table, list[pa.DataType]]:
        """All columns, and for each the type that holds its values."""
        self._check_quotes(data, line)
        table = self.parse(data, line)
        return table, [self._exact_type(data, line, key, table[key]) for key in self.keys]

    def parse(self, data: bytes, line: int, types: Types | None = None, rows: int | None = None) -> pa.Table:
        """The columns of `types`, or else all. `rows` is their number, if that is known."""
        stated = {key: kind for key, kind in self.stated.items() if types is None or key in types}
        wanted = {**(types or {}), **{key: TYPES.get(kind, pa.string()) for key, kind in stated.items()}}
        table = self._without_blank_rows(data, line, wanted, list(types or ()), rows)
        for key in [key for key, kind in stated.items() if kind not in TYPES]:
            table = table.set_column(table.column_names.index(key), key, self._dates(data, line, key, table))
        return table

    def records(self, data: bytes, line: int) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each row: slow, and only for error messages."""
        lines = (raw.decode(errors="replace") for raw in data.splitlines(keepends=True))
        reader = csv.reader(lines, delimiter=self._dialect.separator, escapechar=self._options.escape)
        for cells in reader:
            if any(cell.strip() for cell in cells) or (cells == [""] and len(self.keys) == 1):
                yield line + reader.line_num - 1, cells

    def _without_blank_rows(
        self, data: bytes, line: int, types: Types, keys: list[str], rows: int | None
    ) -> pa.Table:
        """Searching for rows of nothing but separators and spaces is slow. It is left out if the table
        has the expected `rows`, or a column of numbers without nulls, since there are none then."""
        with suppress(pa.ArrowInvalid):
            table = self._table(data, types, keys)
            if len(table) == rows or any(map(_is_full_of_numbers, table.itercolumns())):
                return table
        try:
            return self._table(self._blank.sub(rb"\1", data), types, keys)
        except pa.ArrowInvalid as error:
            for number, cells in self.records(data, line):
                if len(cells) != len(self.keys):
                    cause = f"expected {len(self.keys)} cells, found {len(cells)}{self._escape_advice(data)}"
                    raise DataError(f"{self._origin}, line {number}: {cause}") from error
            if (misfit := _MISFIT.search(str(error))) and misfit[1] in self.stated:
                raise self._misfit(data, line, misfit[1], misfit[2]) from error
            if "invalid UTF8" in str(error):
                raise DataError(f"{self._origin}: {NOT_UTF8}") from error
            raise

    def _table(self, data: bytes, types: Types, keys: list[str]) -> pa.Table:
        """Thousands marks are removed from numbers, but stay in text that looks like one."""
        table = self._read_csv(self._options.without_thousands(data, self._dialect.separator), types, keys)
        texts = {key: kind for key, kind in types.items() if kind == pa.string()}
        if self._options.thousands and texts:
            for key, column in zip(texts, self._read_csv(data, texts, list(texts)).columns, strict=True):
                table = table.set_column(table.column_names.index(key), key, column)
        return table

    def _read_csv(self, data: bytes, types: Types, keys: list[str]) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=self.keys, block_size=len(data) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.separator,
                newlines_in_values=True,
                escape_char=self._options.escape or False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=keys,
                null_values=self.nulls,
                strings_can_be_null=self._options.nulls is not None,
                decimal_point=self._dialect.decimal,
            ),
        )

    def _dates(self, data: bytes, line: int, key: str, table: pa.Table) -> pa.ChunkedArray:
        """pyarrow's own `timestamp_parsers` would try each format on every column."""
        times = pc.strptime(table[key], format=self.stated[key], unit="s", error_is_null=True)
        unfit = times.is_null()
        if "%Y" in self.stated[key]:  # It would take "26" for the year 26.
            unfit = pc.or_(unfit, pc.invert(pc.match_substring_regex(table[key], r"\d{4}")))
        for cell in pc.unique(table[key].filter(unfit)).drop_null().to_pylist():
            if cell not in self.nulls:
                raise self._misfit(data, line, key, cell)
        return times

    def _misfit(self, data: bytes, line: int, key: str, cell: str) -> DataError:
        lines = (number for number, cells in self.records(data, line) if cells[int(key)] == cell)
        where = "".join(f", line {number}" for number in islice(lines, 1))
        return DataError(
            f"{self._origin}{where}: {cell!r} in column {self._dialect.names[int(key)]!r} does not fit its "
            f"stated type, {self.stated[key]!r}. If it marks a gap, add it to csv={{'nulls': [{cell!r}]}}"
        )

    def _exact_type(self, data: bytes, line: int, key: str, column: pa.ChunkedArray) -> pa.DataType:
        """pyarrow reads integers past int64 as floats, which would round them. Past uint64 they stay text."""
        if column.type == pa.binary():
            raise DataError(f"{self._origin}: {NOT_UTF8}")
        if key in self.stated or column.type != pa.float64() or (pc.max(pc.abs(column)).as_py() or 0) < 2**63:
            return column.type
        with suppress(pa.ArrowInvalid):
            return self.parse(data, line, {key: pa.uint64()})[key].type
        text = self.parse(data, line, {key: pa.string()})[key]
        whole = pc.all(pc.match_substring_regex(text, r"^\s*[-+]?\d*\s*$")).as_py()
        return pa.string() if whole else column.type

    def _check_quotes(self, data: bytes, line: int) -> None:
        """pyarrow would take all that follows an unclosed quote for one cell."""
        data = self._options.without_escapes(data)
        if count_of(b'"', data) % 2:
            separator = re.escape(self._dialect.separator).encode()
            for cell in re.finditer(_QUOTED % separator + b'("?)', data):
                if not cell[1]:
                    number = line + len(data[: cell.start() + 1].splitlines()) - 1
                    cause = f"a quote opens and is never closed{self._escape_advice(data)}"
                    raise DataError(f"{self._origin}, line {number}: {cause}")

    def _escape_advice(self, data: bytes) -> str:
        return ESCAPE_ADVICE if self._options.escape is None and b'\\"' in data else ""


def count_of(byte: bytes, data: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def _blank_rows(separator: str, width: int) -> re.Pattern[bytes]:
    """Matches a row of empty cells, or else a quoted cell as group 1, whose lines are not rows.

    In a file of one column, "" is how writers tell a missing value from a blank line.
    """
    mark = re.escape(separator).encode()
    empty = rb'[ \t%s]|""(?!")' % mark if width > 1 else rb"[ \t]"
    return re.compile(rb'(?<![^\r\n])(?:%s)++(?![^\r\n])|(%s")' % (empty, _QUOTED % mark))


def _is_full_of_numbers(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.int64(), pa.float64()) and not column.null_count
