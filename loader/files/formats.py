"""Which reader opens which file."""

from collections.abc import Callable, Mapping

from loader.errors import DataError
from loader.files.arrays import open_filetensor, open_npy, open_npz, open_sparse_pickle
from loader.files.arrow import open_arrow
from loader.files.delimited import CsvReader
from loader.files.file import File
from loader.files.hdf5 import Hdf5Reader
from loader.files.parquet import ParquetReader
from loader.files.reader import Reader
from loader.files.root import RootReader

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

_MAGIC = {b"PAR1": ".parquet", b"ARROW1": ".arrow", b"root\0": ".root", b"\x89HDF": ".h5", b"PK\3\4": ".npz",
          b"\x93NUMPY": ".npy", b"\x80": ".pkl", b"(": ".pkl"}  # fmt: skip
_SEEKING = (ParquetReader, open_arrow, RootReader, Hdf5Reader, open_npz)


def open_file(file: File, member: str | None, formats: Formats) -> Reader:
    """Open a file by its suffix or, if that is unknown, by its first bytes."""
    with file.reading():
        if not file.size:
            raise ValueError("the file is empty")
        suffix = file.suffix
        if suffix not in formats:
            with file.contents() as stream:
                head = stream.read(8)
            suffix = next((known for magic, known in _MAGIC.items() if head.startswith(magic)), "")
        if suffix not in formats:
            raise DataError(f"{file.name}: not a format that is read here: {', '.join(sorted(formats))}")
        if file.gzipped and formats[suffix] in _SEEKING:
            raise DataError(f"{file.name}: this format must be able to seek, so unpack the file first")
        return formats[suffix](file, member)
