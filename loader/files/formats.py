"""Which reader opens which file."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from loader.errors import DataError
from loader.files.arrays import open_filetensor, open_npy, open_npz, open_sparse_pickle
from loader.files.arrow import open_arrow
from loader.files.csv.dialect import is_table
from loader.files.csv.options import CsvOptions
from loader.files.csv.reader import CsvReader
from loader.files.file import File
from loader.files.hdf5.reader import Hdf5Reader
from loader.files.parquet import ParquetReader
from loader.files.reader import Reader
from loader.files.root.reader import RootReader

Formats = Mapping[str, Callable[[File, str | None], Reader]]

ARROW: Formats = dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], open_arrow)
PICKLE_SUFFIXES = (".pkl", ".pickle")
NESTED: Formats = {
    **dict.fromkeys([".parquet", ".pq", ".parq"], ParquetReader),
    **ARROW,
    ".root": RootReader,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], Hdf5Reader),
    ".npz": open_npz,
}
FLAT: Formats = {
    **dict.fromkeys([".csv", ".tsv"], CsvReader),
    ".npy": open_npy,
    **dict.fromkeys([".ft", ".tf", ".mat"], open_filetensor),
    **dict.fromkeys(PICKLE_SUFFIXES, open_sparse_pickle),
}

_HEAD_BYTES = 2**16
# Pickles of protocols 0 and 1 start with a bracket, and then an opcode for a list, dict or nested object.
_MAGIC = {b"PAR1": ".parquet", b"ARROW1": ".arrow", b"root\0": ".root", b"\x89HDF": ".h5", b"PK\3\4": ".npz",
          b"\x93NUMPY": ".npy", b"\x80": ".pkl", b"(l": ".pkl", b"(d": ".pkl", b"((": ".pkl", b"(c": ".pkl",
          b"(]": ".pkl", b"(}": ".pkl"}  # fmt: skip
_SPREADSHEET = "a spreadsheet is not read here; save the sheet as CSV, or pass pandas.read_excel(...)"
_COMPRESSED = "of packed files only .gz is read here; unpack it first"
_ADVICE = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _SPREADSHEET),
    **dict.fromkeys([".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"], _COMPRESSED),
    ".json": "JSON is not read here; pass pandas.read_json(...), or save as Parquet",
    ".jsonl": "JSON is not read here; pass pandas.read_json(..., lines=True), or save as Parquet",
}
_CSV_HINT = '. If it is CSV, pass csv={} or its details, as in csv={"delimiter": " "}'
_NEED_SEEK = (ParquetReader, open_arrow, RootReader, Hdf5Reader, open_npz)


def with_csv(formats: Formats, csv: Mapping[str, Any] | None) -> Formats:
    """The formats, with CSV files read as the user's `csv=` says."""
    if csv is None:
        return formats
    return {**formats, **dict.fromkeys([".csv", ".tsv"], partial(CsvReader, options=CsvOptions.of(csv)))}


def open_file(file: File, member: str | None, formats: Formats, named: Sequence[str] = ()) -> Reader:
    """Open a file by its suffix or, if that is unknown, by its first bytes.

    `named` are the columns in use, for `Reader.narrow`.
    """
    with file.reading():
        if not file.size:
            raise ValueError("the file is empty")
        suffix = file.suffix if file.suffix in formats else _suffix_for(file, formats)
        if suffix not in formats:
            hint = _CSV_HINT if ".csv" in formats else ""
            raise DataError(
                f"{file.name}: not a format that is read here: {', '.join(sorted(formats))}{hint}"
            )
        if file.gzipped and formats[suffix] in _NEED_SEEK:
            raise DataError(f"{file.name}: this format must be able to seek, so unpack the file first")
        reader = formats[suffix](file, member)
        reader.narrow(named)
        return reader


def _suffix_for(file: File, formats: Formats) -> str:
    if file.suffix in _ADVICE:
        raise DataError(f"{file.name}: {_ADVICE[file.suffix]}")
    with file.contents() as handle:
        head = handle.read(_HEAD_BYTES)
    has_options = formats.get(".csv") is not CsvReader
    text = ".csv" if has_options or is_table(head) else ""
    if text not in formats and head.removeprefix(BOM_UTF8).lstrip().startswith(b"("):
        text = ".mrg"
    return next((known for magic, known in _MAGIC.items() if head.startswith(magic)), text)
