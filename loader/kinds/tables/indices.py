"""Tells a column that numbers the rows, though nothing in its file says so."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.errors import DataError, RowError
from loader.files.csv.reader import CsvReader
from loader.files.cursor import first_rows
from loader.files.reader import Reader

# What pandas, dask, polars and R call an index that had no name.
_CERTAIN = re.compile(r"|Unnamed: 0(\.\d+)*|level_0|__\w*index\w*__|\.\.\.1|(?i:row[._ ]?(names|nr))")
# Names that a real feature can have too: those of R, Spark, DuckDB, spreadsheets and databases.
_POSSIBLE = re.compile(r"X(\.\d+)?|V1|_c0|(?i:column ?0*[01]|index|idx|id|row([._ ]?(id|index|number))?)")
_FEWEST_ROWS = 3
_ROWS = 256


def is_index(reader: Reader, name: str) -> bool:
    """By its name alone, by its name and ascending values, or as a CSV file's first column that counts."""
    leads = isinstance(reader.stored, CsvReader) and reader.stored.schema.get_field_index(name) == 0
    certain, possible = _CERTAIN.fullmatch(name), _POSSIBLE.fullmatch(name)
    if not (certain or possible or leads) or reader.is_computed(name) or name in reader.faults:
        return False
    if not pa.types.is_integer(reader.field(name).type):
        return bool(certain)
    with suppress(DataError, RowError):  # A bad row is reported when it is reached.
        found = values.numbers(first_rows(reader, [name], _ROWS).column(0), name).astype(np.int64)
        if possible:
            distinct = len(np.unique(found)) == len(found) >= _FEWEST_ROWS
            return distinct and (name.casefold() == "index" or bool((np.diff(found) > 0).all()))
        return bool(certain) or (
            len(found) == _ROWS and found[0] in (0, 1) and bool((np.diff(found) == 1).all())
        )
    return bool(certain)
