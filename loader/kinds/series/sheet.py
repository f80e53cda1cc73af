"""A small table, read whole. Its faults are named by line and column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns.values import is_numeric, is_text, numbers, numeric_field, plain
from loader.errors import DataError, RowError, listing, warn
from loader.files.csv.dialect import is_number
from loader.files.csv.options import Stated
from loader.files.csv.reader import CsvReader
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.reader import INDEX_COLUMN, Reader
from loader.kinds.series.checks import Place, check_reals, node_numbers

CSV_SUFFIXES = frozenset([".csv", ".tsv"])
_NOTHING_STATED = Stated()


def is_table(data: Any) -> bool:
    """Whether it is a data frame or an Arrow table."""
    return hasattr(data, "columns")


def open_csv(file: File, header: bool | None, stated: Stated = _NOTHING_STATED) -> Reader:
    with file.reading():
        return CsvReader(file, header=header, stated=stated)


def open_with_or_without_header(
    file: File, is_header: Callable[[list[str]], bool], stated: Stated = _NOTHING_STATED
) -> tuple[Reader, bool]:
    """A CSV file, and whether it has a header. `is_header` judges the first row below any title."""
    reader = open_csv(file, True, stated)
    cells = ["" if name in (INDEX_COLUMN, f"column {i}") else name for i, name in enumerate(reader.names, 1)]
    return (reader, True) if is_header(cells) else (open_csv(file, False, stated), False)


class Sheet:
    """`advice` follows the complaint about a column of text."""

    def __init__(self, reader: Reader, advice: str = "; correct it, or remove the column") -> None:
        self.reader = reader
        self.names: list[str] = reader.schema.names
        self.rows = sum(reader.segments)
        self.table = whole(reader)
        self._advice = advice

    def named(self) -> list[str]:
        """The columns, without the index that a data frame writes."""
        return [name for name in self.names if name not in self.reader.incidental]

    def cells(self, name: str) -> pa.ChunkedArray:
        """The one column of this name, which must have a single value in each row."""
        field = self.reader.field(name)
        if pa.types.is_nested(plain(field.type)):
            raise DataError(f"{self.reader.name}: column {name!r} must hold one value a row")
        return self.table[field.name]

    def expect_rows(self, count: int, reason: str) -> None:
        if self.rows != count:
            raise DataError(f"{self.reader.name}: expected {count} rows ({reason}), found {self.rows}")

    def reals(self, names: Sequence[str]) -> np.ndarray:
        values = self.matrix(names)
        check_reals(values, self.place(names))
        return values.astype(np.float32)

    def attributes(self, names: Sequence[str]) -> np.ndarray:
        """The `reals` of these columns. Those of names, dates and the like are left out, with a warning."""
        others = [name for name in names if not self._is_for_numbers(name)]
        if others:
            warn(f"{self.reader.name}: attributes must be numbers. Left out: {listing(map(repr, others))}.")
        return self.reals([name for name in names if name not in others])

    def _is_for_numbers(self, name: str) -> bool:
        """Text that is half numbers is taken for numbers with a fault, which `matrix` then names."""
        cells = self.cells(name)
        if not is_text(cells.type):
            return is_numeric(cells.type) or cells.type == pa.null()
        filled = [cell for cell in cells.to_pylist() if cell and cell.strip()]
        return 2 * sum(map(is_number, filled)) >= len(filled) > 0

    def nodes(self, names: Sequence[str], count: int) -> np.ndarray:
        return node_numbers(self.matrix(names), count, self.place(names))

    def matrix(self, names: Sequence[str], nulls_as_nan: bool = False) -> np.ndarray:
        columns = []
        for name in names:
            stored = numeric_field(self.reader, name, "its cells", self._advice).name
            try:
                columns.append(numbers(self.cells(stored), name, nulls_as_nan))
            except RowError as error:
                raise DataError(f"{self.reader.place(error.row)}: {error}") from None
        return np.array(columns).reshape(len(names), self.rows).T

    def place(self, names: Sequence[str]) -> Place:
        reader = self.reader  # Not the table, which may be let go.
        return lambda index: f"{reader.place(index[0])}: column {names[index[1]]!r}"
