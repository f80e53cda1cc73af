"""A reader's columns as checked arrays. Errors name the line and the column."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns.values import inexact, is_numeric, is_text, numbers, numeric_field, plain
from loader.errors import DataError, RowError, listing, warn
from loader.files.csv.dialect import is_number
from loader.files.csv.options import CsvOptions
from loader.files.csv.reader import CsvReader
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.reader import INDEX_COLUMN, Reader
from loader.kinds.series.checks import Place, check_float32

CSV_SUFFIXES = frozenset([".csv", ".tsv"])
_ID_NAME = re.compile(r"(?i)(.*[ _]|edge|link)?(id|idx|index)|unnamed: 0")
_TEXT_ADVICE = "; correct it, or remove the column"


def is_table(data: Any) -> bool:
    """Whether it is a data frame or an Arrow table."""
    return hasattr(data, "columns")


def open_guessing_header(
    file: File, is_header: Callable[[list[str]], bool], options: CsvOptions
) -> tuple[Reader, bool]:
    """A CSV file, and whether it has a header. `is_header` judges the first row below any title."""
    with file.reading():
        reader = CsvReader(file, header=True, options=options)
        row = [
            "" if name in (INDEX_COLUMN, f"column {i}") else name for i, name in enumerate(reader.names, 1)
        ]
        return (reader, True) if is_header(row) else (CsvReader(file, header=False, options=options), False)


def data_columns(reader: Reader) -> list[str]:
    """The columns, without the index that a data frame writes."""
    return [name for name in reader.names if name not in reader.incidental]


def cell_place(reader: Reader, names: Sequence[str]) -> Place:
    """Names the cell at (row, column) of these columns."""
    return lambda index: f"{reader.place(index[0])}: column {names[index[1]]!r}"


def stack(
    reader: Reader, table: pa.Table, first_row: int, missing: float | None, advice: str = ""
) -> np.ndarray:
    """A table as an array (rows, columns, ...). It holds the reader's rows from `first_row` on.

    A null becomes NaN if `missing` is given. Otherwise it is an error, which ends with `advice`.
    """
    gaps = missing is not None
    columns, rounded = [], []
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks  # `numbers` is quicker on an array.
        # Integers are checked here, since stacking them with a column of floats would hide the rounding.
        if pa.types.is_integer(column.type):
            values = numbers(column.drop_null() if column.null_count else column, name)
            if inexact(values).any():
                if inexact(values[values != missing]).any():
                    rounded.append(name)
                column = column.cast(pa.float64(), safe=False)
        try:
            columns.append(numbers(column, name, gaps))
        except RowError as error:
            cause = str(error) if gaps else f"{error}{advice}"
            raise DataError(f"{reader.place(first_row + error.row)}: {cause}") from None
    if rounded:
        warn(
            f"{reader.name}: float32 rounds some integers in {listing(map(repr, rounded))}. "
            "Give floats if that is acceptable."
        )
    return np.stack(columns).swapaxes(0, 1)


def read_matrix(
    reader: Reader, names: Sequence[str], missing: float | None = None, advice: str = _TEXT_ADVICE
) -> np.ndarray:
    """Columns of numbers as (rows, columns). `advice` ends the error for a column of text."""
    for name in names:
        _scalar_type(reader, numeric_field(reader, name, "its cells", advice).name)
    return stack(reader, whole(reader, names), 0, missing) if names else np.zeros((sum(reader.segments), 0))


def read_floats(reader: Reader, names: Sequence[str]) -> np.ndarray:
    """`read_matrix` as float32, which must be able to hold every value."""
    values = read_matrix(reader, names)
    check_float32(values, cell_place(reader, names))
    return values.astype(np.float32)


def read_attributes(reader: Reader, names: Sequence[str]) -> np.ndarray:
    """`read_floats`, but columns of names, dates and the like are left out, with a warning."""
    others = [name for name in names if not _is_meant_for_numbers(reader, name)]
    if others:
        warn(f"{reader.name}: attributes must be numbers. Left out: {listing(map(repr, others))}.")
    kept = [name for name in names if name not in others]
    if ids := list(filter(_ID_NAME.fullmatch, kept)):
        warn(
            f"{reader.name}: these columns look like ids, but are taken for attributes: "
            f"{listing(map(repr, ids))}. Remove them, or rename them if they are meant."
        )
    return read_floats(reader, kept)


def read_cells(reader: Reader, name: str) -> list[Any]:
    """A column as Python values."""
    _scalar_type(reader, name)
    return list(whole(reader, [name]).column(0).to_pylist())


def _is_meant_for_numbers(reader: Reader, name: str) -> bool:
    """True for text too if at least half of its cells are numbers, so that the others raise as typos."""
    kind = _scalar_type(reader, name)
    if not is_text(kind):
        return is_numeric(kind) or kind == pa.null()
    filled = [cell for cell in read_cells(reader, name) if cell and cell.strip()]
    return 2 * sum(map(is_number, filled)) >= len(filled) > 0


def _scalar_type(reader: Reader, name: str) -> pa.DataType:
    kind = reader.field(name).type
    if pa.types.is_nested(plain(kind)):
        raise DataError(f"{reader.name}: column {name!r} must hold one value a row")
    return kind
