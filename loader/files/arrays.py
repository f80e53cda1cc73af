"""Arrays stored as a header and raw bytes (npy, npz, filetensor), and sparse matrices in files."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import listing
from loader.files import pickles
from loader.files.file import File, read_exactly
from loader.files.memory import UNNAMED, MemoryReader, from_sparse, no_column, to_arrow
from loader.files.naming import name_columns
from loader.files.reader import Reader, Scan, windows

_FILETENSOR_TYPES = {
    0x1E3D4C51: "<f4",
    0x1E3D4C53: "<f8",
    0x1E3D4C54: "<i4",
    0x1E3D4C55: "u1",
    0x1E3D4C56: "<i2",
}
_FILETENSOR_PACKED = 0x1E3D4C52
_MAX_RANK = 32
_MAX_DEFLATE_RATIO = 1032  # The highest compression ratio that deflate can reach.
_HOLDS_OBJECTS = "holds Python objects, which are never loaded"


class _RawArray(NamedTuple):
    """An array at `offset` of the file, or of the compressed zip member `member`."""

    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int
    fortran: bool = False
    member: str | None = None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def check(self, available: int) -> "_RawArray":
        if self.dtype.hasobject:
            raise ValueError(f"it {_HOLDS_OBJECTS}")
        if min(self.shape, default=0) < 0 or 0 in self.shape[1:] or not self.dtype.itemsize:
            raise ValueError(f"its header gives the impossible shape {self.shape}")
        if self.end > available:
            raise ValueError(
                f"its header promises {self.end:,} bytes (shape {self.shape}), more than it holds"
            )
        return self

    def rows(self, handle: IO[bytes], start: int, stop: int) -> np.ndarray:
        handle.seek(self.offset + start * self.row_bytes)
        flat = np.frombuffer(read_exactly(handle, (stop - start) * self.row_bytes), self.dtype)
        return flat.reshape((stop - start, *self.shape[1:]), order="F" if self.fortran else "C")


class RawReader(Reader):
    """Seeks to the rows that are asked for. A compressed array is read from its start."""

    file: File

    def __init__(
        self, file: File, arrays: dict[str, _RawArray], faults: dict[str, str] | None = None
    ) -> None:
        super().__init__(file)
        self._arrays = arrays
        self.sequential = file.gzipped or any(array.member for array in arrays.values())
        empty = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
        places = [(name, field) for name, values in empty.items() for field in values.dtype.names or [None]]
        paths = [(name if field is None else f"{name}/{field}", field or name) for name, field in places]
        names = name_columns(self, paths)
        self._places = {name: places[index] for name, index in names.items()}
        types, faults = {}, dict(faults or {})
        for column, (name, field) in self._places.items():
            try:
                types[column] = to_arrow(empty[name][field] if field else empty[name]).type
            except (pa.ArrowException, TypeError) as error:
                faults[column] = no_column(error)
        self.settle(types, faults, {column: arrays[self._places[column][0]].shape[0] for column in types})

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        with ExitStack() as stack:
            names_in_use = {self._places[column][0] for column in columns}
            handles = {name: stack.enter_context(self._open(name)) for name in names_in_use}
            for start, stop in windows(rows):
                found = {
                    name: self._arrays[name].rows(handle, start, stop) for name, handle in handles.items()
                }
                if self.sequential and stop == self.segments[0]:
                    for handle in handles.values():
                        handle.read(1)  # gzip and zip verify their checksum only at the end of the data.
                yield start, pa.table([to_arrow(self._values(found, column)) for column in columns], columns)

    def row_bytes(self, columns: list[str]) -> int:
        return sum(self._arrays[name].row_bytes for name in {self._places[column][0] for column in columns})

    def loaded(self) -> Reader:
        """This reader, or one in memory if an array is in Fortran order, whose rows are not contiguous."""
        if not any(array.fortran for array in self._arrays.values()):
            return self
        found = {}
        for name, array in self._arrays.items():
            with self._open(name) as handle:
                found[name] = array.rows(handle, 0, array.shape[0])
        reader = MemoryReader({column: self._values(found, column) for column in self._places}, self.file)
        reader.aliases, reader.unlisted = self.aliases, self.unlisted
        return reader

    def _values(self, arrays: dict[str, np.ndarray], column: str) -> np.ndarray:
        name, field = self._places[column]
        return arrays[name][field] if field else arrays[name]

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        member = self._arrays[name].member
        exact = member is None and not self.file.gzipped and not self.file.local
        with self.file.open(exact=True) if exact else self.file.contents() as handle:
            if member is None:
                yield handle
            else:
                with zipfile.ZipFile(handle) as archive, archive.open(member) as inner:
                    yield inner


def _npy_header(handle: IO[bytes]) -> _RawArray:
    formats = np.lib.format
    old = formats.read_magic(handle) == (1, 0)
    shape, fortran, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(handle)
    return _RawArray(dtype, shape, handle.tell(), fortran)


def _single(file: File, array: _RawArray) -> Reader:
    """A reader for a file that is one array, once the header is known to fit the file."""
    array.check(file.size * _MAX_DEFLATE_RATIO if file.gzipped else file.size)
    if not array.shape:
        raise ValueError("it holds a single number, not rows")
    if file.gzipped:
        with file.open() as stored:
            stored.seek(-4, 2)
            last_size = int.from_bytes(stored.read(4), "little")  # gzip's ISIZE: the size, modulo 2**32.
        if last_size != array.end % 2**32:  # Truncated, or of several gzip members: count to be sure.
            with file.contents() as handle:
                array.check(sum(map(len, iter(lambda: handle.read(2**20), b""))))
    return RawReader(file, {UNNAMED: array}).loaded()


def open_npy(file: File, member: str | None = None) -> Reader:
    with file.contents() as handle:
        if handle.read(6) != np.lib.format.MAGIC_PREFIX:  # The sparse UTLC sets are pickles by this name.
            return open_sparse_pickle(file)
        handle.seek(0)
        return _single(file, _npy_header(handle))


def open_filetensor(file: File, member: str | None = None) -> Reader:
    with file.contents() as handle:
        magic, rank = struct.unpack("<ii", read_exactly(handle, 8))
        if magic not in _FILETENSOR_TYPES:
            cause = (
                "packed filetensors are not supported" if magic == _FILETENSOR_PACKED else "not a filetensor"
            )
            raise ValueError(f"{cause} (magic number {magic & 0xFFFFFFFF:#010x})")
        if not 0 <= rank <= _MAX_RANK:
            raise ValueError(f"its header gives the impossible rank {rank}")
        sizes = struct.unpack(f"<{max(rank, 3)}i", read_exactly(handle, 4 * max(rank, 3)))
        return _single(file, _RawArray(np.dtype(_FILETENSOR_TYPES[magic]), sizes[:rank], handle.tell()))


def open_npz(file: File, member: str | None = None) -> Reader:
    arrays = {}
    faults: dict[str, str] = {}
    with file.contents() as handle, zipfile.ZipFile(handle) as archive:
        if "[Content_Types].xml" in archive.namelist():
            raise ValueError("it is a spreadsheet or document; save the sheet as CSV")
        for info in archive.infolist():
            with archive.open(info) as inner:
                if inner.read(6) != np.lib.format.MAGIC_PREFIX and not info.filename.endswith(".npy"):
                    continue
                inner.seek(0)
                array = _npy_header(inner)
            name = info.filename.removesuffix(".npy")
            if array.dtype.hasobject or 0 in array.shape[1:] or not array.dtype.itemsize:
                if array.shape:
                    faults[name] = _HOLDS_OBJECTS if array.dtype.hasobject else "is empty"
                continue
            array.check(min(info.file_size, file.size * _MAX_DEFLATE_RATIO))
            if info.compress_type == zipfile.ZIP_STORED:
                handle.seek(info.header_offset + 26)  # The lengths of the name and the extra field.
                start = info.header_offset + 30 + sum(struct.unpack("<HH", read_exactly(handle, 4)))
                array = array._replace(offset=start + array.offset)
            else:
                array = array._replace(member=info.filename)
            arrays[name] = array
        if not arrays and not faults:
            raise ValueError(f"it is a zip archive of {listing(archive.namelist())}; unpack it, or use gzip")
        if {"format", "shape", "data"} <= arrays.keys():
            import scipy.sparse

            handle.seek(0)
            return from_sparse(scipy.sparse.load_npz(handle), file)
    return RawReader(file, {name: array for name, array in arrays.items() if array.shape}, faults).loaded()


def open_sparse_pickle(file: File, member: str | None = None) -> Reader:
    import scipy.sparse

    with file.contents() as handle:
        found: list[Any] = list(pickles.load_all(handle, file.name))
    if len(found) == 1 and isinstance(found[0], np.ndarray) and not found[0].dtype.hasobject:
        return MemoryReader({UNNAMED: np.asarray(found[0])}, file)
    if len(found) != 1 or not isinstance(found[0], pickles.SparseState):
        raise ValueError("the pickle of a table must hold one CSR matrix or one array of numbers")
    return from_sparse(scipy.sparse.csr_matrix(found[0].arrays, shape=found[0].shape), file)
