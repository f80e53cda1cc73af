"""CSV columns that were taken for numbers, but hold names: postcodes such as 01234, or the region NA."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from loader.files.csv.reader import CsvReader
from loader.files.reader import Reader

_LEADING_ZERO = r"^\s*[-+]?0\d"
_WORD = r"[A-Za-z]"


def keep_names(readers: Sequence[Reader], textual: Mapping[str, bool]) -> None:
    """Read these columns as text in each CSV file where numbers would lose something.

    A leading zero always counts. A word for a missing value does if the column is known to be `textual`,
    or is text in another file.
    """
    files = [reader for reader in readers if isinstance(reader, CsvReader)]
    if files and textual:
        _to_text(files, list(textual), _LEADING_ZERO)
        texts = [name for name in textual if textual[name] or any(_is_text(r, name) for r in readers)]
        _to_text(files, texts, _WORD)


def _is_text(reader: Reader, name: str) -> bool:
    found = reader.fitting(name)
    return len(found) == 1 and reader.schema.field(found[0]).type in (pa.string(), pa.large_string())


def _to_text(files: list[CsvReader], names: list[str], pattern: str) -> None:
    for reader in files:
        with reader.reading():
            reader.to_text([reader.resolve(name) for name in names if reader.has(name)], pattern)
