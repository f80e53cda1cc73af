"""Warnings about CSV files that can be read, but perhaps not as their author meant."""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from loader.files.csv.dialect import Dialect, is_number
from loader.files.csv.options import CsvOptions

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_SUMMED_COLUMNS = 8


def head_warnings(dialect: Dialect, options: CsvOptions) -> list[str]:
    """The warnings about a file's first lines."""
    found = []
    cells = [cell.strip() for row in dialect.rows for cell in row]
    dotted = [cell for cell in cells if "." in cell and (is_number(cell) or _GROUPED.fullmatch(cell))]
    if dialect.separator == ";" and not options.decimal and dotted and all(map(_GROUPED.fullmatch, dotted)):
        found.append(
            f"the point in {dotted[0]!r} is read as a decimal point, but may mark thousands. "
            'Say which, with csv={"thousands": "."} or csv={"decimal": "."}'
        )
    if options.header is None and _is_data(dialect.names, dialect.rows):
        found.append(
            "the first row is read as the header, but looks like data. "
            'Say which, with csv={"header": False} or csv={"header": True}'
        )
    return found


def _is_data(header: list[str], rows: list[list[str]]) -> bool:
    """Whether a header looks like data: numbers above the numeric columns, or else words that recur."""
    columns = [
        [cell.strip() for cell in column]
        for column in zip(*(r for r in rows if len(r) == len(header)), strict=True)
    ]
    pairs = [(name, column) for name, column in zip(header, columns, strict=False) if name]
    numeric = [name for name, column in pairs if 2 * sum(map(is_number, column)) > len(column)]
    if numeric:  # Ascending integers, such as years, are plausible column names.
        counting = (
            all(map(str.isdigit, numeric)) and len(numeric) > 2 and numeric == sorted(set(numeric), key=int)
        )
        return all(map(is_number, numeric)) and not counting
    return 2 * sum(name in column for name, column in pairs) > len(pairs)


class TotalsRow:
    """Sums a few columns piece by piece, to see whether the last row is the total of the others."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}
        self._last: dict[int, float | None] = {}
        self._rows = 0

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        self._rows += len(table)
        self._last = {}
        for index in range(max(table.num_columns - _SUMMED_COLUMNS, 0), table.num_columns):
            column = table.column(index)
            if column.type in (pa.int64(), pa.float64()):
                self._sums[index] = self._sums.get(index, 0) + (pc.sum(column).as_py() or 0)
                self._last[index] = column[-1].as_py()

    def warnings(self) -> list[str]:
        totals = [
            math.isclose(2 * last, self._sums[i], rel_tol=1e-4)
            for i, last in self._last.items()
            if last and math.isfinite(last)
        ]
        if self._rows > 3 and 2 * sum(totals) > len(totals):
            return [
                "the last row is the total of the others, and is read as an example. Delete it, or use head()"
            ]
        return []
