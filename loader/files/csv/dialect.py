"""How a CSV file is laid out, from its first lines: separator, decimal mark, title rows and header."""

import codecs
import csv
import re
from collections import Counter
from typing import NamedTuple

from loader.errors import DataError, listing, missing_name, warn
from loader.files.csv.options import CsvOptions

# In order of preference, because a file with semicolons or tabs may have commas in its numbers.
_SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
NOT_UTF8 = 'the file is not UTF-8 text; save it as "CSV UTF-8", or name its encoding: csv={"encoding": ...}'


class Dialect(NamedTuple):
    """The data starts at the byte `start`, on the line `line`, with `rows`.

    `stated` has the user's types, by position. The cells of those that are no numbers are blank in `rows`.
    """

    separator: str
    decimal: str
    names: list[str]
    start: int
    line: int
    rows: list[list[str]]
    stated: dict[int, str]


class _Record(NamedTuple):
    cells: list[str]
    begin: int  # The lines before it.
    end: int


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_table(head: bytes) -> bool:
    """Whether a file of unknown suffix starts as CSV does: most of its lines split into as many cells."""
    lines = head.decode(errors="replace").splitlines(keepends=True)[:64]
    agreeing = max(_agreement(_records(lines, separator, None)) for separator in _SEPARATORS)
    return b"\0" not in head and agreeing > max(1, sum(map(bool, map(str.strip, lines))) / 2)


def sniff(origin: str, head: bytes, options: CsvOptions) -> Dialect:
    """Work out the dialect from whole lines at the start of a file.

    With `header=None` there must be a header that cannot be taken for data. With true the first row is
    the header whatever it holds, and with false the columns are named by number.
    """
    header = options.header
    raw = head.splitlines(keepends=True)
    try:
        lines = [line.decode("utf-8-sig") for line in raw]
    except UnicodeDecodeError:
        lines = ["\0"]
    if any("\0" in line for line in lines):
        raise DataError(f"{origin}: {NOT_UTF8}")
    splits = {mark: _records(lines, mark, options.escape) for mark in options.delimiter or _SEPARATORS}
    separator = max(splits, key=lambda s: (_agreement(splits[s]), s == "," and not _agreement(splits[s])))
    records = splits[separator]
    if not records and len(head) > csv.field_size_limit():
        raise DataError(
            f"{origin}: a cell in the first lines has more than {csv.field_size_limit():,} characters, "
            "or a quote is never closed. Save such a table as Parquet."
        )
    if not records:
        raise DataError(f"{origin}: the file is empty")
    width = _usual_width(records)
    while len(records) > 1 and _is_title(records[0].cells, records[1].cells, width, header):
        if header and list(options.names or ()) == ["", *records[0].cells]:
            break
        records = records[1:]
    first = records[0]
    if header is False:
        names, skipped = [str(i) for i in range(width)], first.begin
    else:
        names, skipped = [cell.strip() for cell in first.cells], first.end
        numbers = [name for name in names if is_number(name)]
        if header is None and (len(numbers) == sum(map(bool, names)) or not all(map(str.isdigit, numbers))):
            raise DataError(
                f"{origin}, line {first.begin + 1}: expected column names, found numbers. "
                'If the file has no header, pass csv={"header": False}; if this is it, csv={"header": True}'
            )
    start = sum(map(len, raw[:skipped])) or (len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    body = records[header is not False :]
    if header is not False and len(names) == width - 1 and all(len(r.cells) == width for r in body):
        if len(options.names or ()) != width:
            raise DataError(
                f"{origin}, line {body[0].begin + 1}: expected {width - 1} cells, found {width}. If the rows "
                "start with row names, as R writes them, give those an empty name before the others: "
                f"csv={{'header': True, 'names': [{listing(map(repr, ['', *names]))}]}}"
            )
    elif options.names is not None and len(options.names) != len(names):
        raise DataError(
            f"{origin}: csv= has {len(options.names)} names, but the file has {len(names)} columns"
        )
    names = list(options.names or names)
    stated = _stated_types(origin, names, options)
    words = {i for i, kind in stated.items() if kind not in ("integer", "float")}
    body = [r._replace(cells=["" if i in words else cell for i, cell in enumerate(r.cells)]) for r in body]
    decimal = options.decimal or _decimal_mark(origin, body, options.thousands)
    return Dialect(separator, decimal, names, start, skipped + 1, [r.cells for r in body], stated)


def _stated_types(origin: str, names: list[str], options: CsvOptions) -> dict[int, str]:
    """By position. As elsewhere, letter case counts only where it tells two columns apart."""
    stated: dict[int, str] = {}
    for name, kind in options.types:
        exact = [i for i, other in enumerate(names) if other == name]
        found = exact or [i for i, other in enumerate(names) if other.casefold() == name.casefold()]
        if not found:  # A file to predict on may lack it.
            warn(str(missing_name(f"{origin}: csv['types'] is partly unused", "column", name, names)))
        stated |= dict.fromkeys(found, kind)
    return stated


def _records(lines: list[str], separator: str, escape: str | None) -> list[_Record]:
    reader = csv.reader(lines, delimiter=separator, escapechar=escape, skipinitialspace=separator != " ")
    records, begin = [], 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and not lines[begin].lower().startswith("sep="):
                records.append(_Record(cells, begin, reader.line_num))
            begin = reader.line_num
    except csv.Error:  # A cell of absurd length, which the wrong separator makes of a long line.
        return []
    return records


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def _agreement(records: list[_Record]) -> int:
    """How many rows this separator splits into the usual number of cells, if that is more than one."""
    width = _usual_width(records) if records else 1
    return sum(len(record.cells) == width for record in records) if width > 1 else 0


def _is_title(cells: list[str], following: list[str], width: int, header: bool | None) -> bool:
    """Whether a row is text above the table: no numbers, and too few cells or only the first filled."""
    filled = [cell for cell in cells if cell.strip()]
    if any(map(is_number, filled)):
        return False
    if len(cells) == width == 1:  # In a single column, only a "#" tells a title from a header or text.
        return cells[0].startswith("#") and not is_number(following[0])
    if len(cells) == width:
        return filled == cells[:1] and (
            sum(bool(c.strip()) for c in following) > 1 or not is_number(following[0])
        )
    if len(cells) == 1 or header is False:
        return True
    return not any(map(is_number, following))  # Otherwise it is a header that does not fit its rows.


def _decimal_mark(origin: str, records: list[_Record], thousands: str | None) -> str:
    cells = [
        (record, cell.strip().replace(thousands or "", "")) for record in records for cell in record.cells
    ]
    commas = [(record, cell) for record, cell in cells if _DECIMAL_COMMA.fullmatch(cell)]
    if not commas or any("." in cell and is_number(cell) for _, cell in cells):
        return "."
    if all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        record, cell = commas[0]
        raise DataError(
            f"{origin}, line {record.begin + 1}: the comma in {cell!r} may mark decimals or thousands; "
            'say which, with csv={"decimal": ","} or csv={"thousands": ","}'
        )
    return ","
