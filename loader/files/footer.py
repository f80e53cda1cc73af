"""A Parquet file's footer, which is too large to keep parsed when the files are many.

pyarrow reads no page without a parsed footer, and cannot save or select a part of one. So a footer that
has left the cache is cut here, as bytes, and pyarrow parses just the row group that is to be read.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from loader.files.file import File, read_exactly
from loader.files.lru import METADATA
from loader.jit import inline, kernel

_PARSED_CHUNK_BYTES = 900  # A column chunk's part of a parsed footer.
_TAIL = 8  # After the footer come its length and the magic number.
_MAGIC = b"PAR1"
# The types of Thrift's compact protocol that Parquet uses. A field has 1 or 2 for a Boolean, and no value.
_BYTE, _INT16, _INT64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12
_ROW_GROUPS = 4  # Their field's number in the footer.
_LIST_OF_ONE = bytes([1 << 4 | _STRUCT])


class Footer:
    """Keeps three numbers for each row group: its `rows`, its decoded bytes in `sizes`, and its place."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._edges: np.ndarray | None = None
        whole = self.whole()
        self._parsed_bytes = _parsed_bytes(whole)
        groups = list(map(whole.row_group, range(whole.num_row_groups)))
        self.rows = [group.num_rows for group in groups]
        self.sizes = np.array([group.total_byte_size for group in groups], np.int64)
        # Some old writers leave the total at 0.
        if min(self.rows, default=0) < 0 or whole.num_rows not in (0, sum(self.rows)):
            raise ValueError("the footer is damaged: its row groups do not add up to its number of rows")

    def whole(self) -> pq.FileMetaData:
        def parse() -> tuple[pq.FileMetaData, int]:
            with self._file.native() as source:
                footer = pq.ParquetFile(source).metadata
            return footer, _parsed_bytes(footer)

        return METADATA.get(self, "footer", parse)

    def with_group(self, group: int) -> tuple[pq.FileMetaData, int]:
        """A parsed footer that has this row group, and the group's number in it."""
        fits = METADATA.has_room(self, "footer", self._parsed_bytes)
        if fits or len(self.rows) == 1 or not len(edges := self._found_edges()):
            return self.whole(), group
        footer = b"".join(
            [
                self._read(edges[0], edges[1]),
                _LIST_OF_ONE,
                self._read(edges[group + 2], edges[group + 3]),
                self._read(edges[-1], self._file.size - _TAIL),
            ]
        )
        source = pa.BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
        return pq.ParquetFile(source).metadata, 0

    def _found_edges(self) -> np.ndarray:
        """Where in the file the footer, its list of row groups and each of those start, and the last ends.

        It is empty for a footer of unusual form.
        """
        if self._edges is None:
            end = self._file.size - _TAIL
            start = end - int.from_bytes(self._read(end, end + 4), "little")
            self._edges = start + _edges(np.frombuffer(self._read(start, end), np.uint8), len(self.rows))
        return self._edges

    def _read(self, start: int, stop: int) -> bytes:
        with self._file.open(exact=True) as handle:
            handle.seek(start)
            return read_exactly(handle, int(stop - start))


def _parsed_bytes(footer: pq.FileMetaData) -> int:
    chunks = footer.num_columns * (footer.num_row_groups + 1)
    return int(footer.serialized_size + chunks * _PARSED_CHUNK_BYTES)


@kernel
def _edges(data: np.ndarray, groups: int) -> np.ndarray:
    """`Footer._found_edges`, counted from the footer's start."""
    edges = np.zeros(groups + 3, np.int64)
    at = field = 0
    while _byte(data, at) >> 4:  # A field's first byte has the step to its number, and its type.
        field, kind = field + (_byte(data, at) >> 4), _byte(data, at) & 15
        if field == _ROW_GROUPS and kind == _LIST:
            edges[1] = at + 1
            count, _, edges[2] = _list_header(data, at + 1)
            for group in range(groups):
                edges[group + 3] = _past(data, edges[group + 2], _STRUCT)
            return edges if count == groups and edges[-1] < len(data) else edges[:0]
        at = _past(data, at + 1, kind)
    return edges[:0]


@inline
def _past(data: np.ndarray, at: int, kind: int) -> int:
    """The position after a value of this type. If there is no such value, it is not inside the data."""
    stack = [(kind, 1)]  # The types that come next, each with how many.
    while stack and at < len(data):
        kind, count = stack.pop()
        if count > 1:
            stack.append((kind, count - 1))
        if kind == _STRUCT:  # One field of it, or the zero that ends it.
            header, at = _byte(data, at), at + 1
            if header:
                stack.append((_STRUCT, 1))
            if header & 15 >= _BYTE:
                stack.append((header & 15, 1))
            if 0 < header < 16:  # The field's number follows in full.
                at = _varint(data, at)[1]
        elif kind == _LIST:
            count, kind, at = _list_header(data, at)
            if count:
                stack.append((kind, count))
        elif kind == _BINARY:
            size, at = _varint(data, at)
            at += size
        elif _INT16 <= kind <= _INT64:
            at = _varint(data, at)[1]
        else:
            at += 1 if kind <= _BYTE else 8 if kind == _DOUBLE else len(data)
    return at


@inline
def _list_header(data: np.ndarray, at: int) -> tuple[int, int, int]:
    """The number of items, their type, and where they start."""
    header = _byte(data, at)
    count, start = _varint(data, at + 1) if header >> 4 == 15 else (header >> 4, at + 1)
    return count, header & 15, start


@inline
def _varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """The low 35 bits of an unsigned LEB128 number, and the position after it."""
    value = shift = 0
    byte = 128
    while byte >= 128:
        byte, at = _byte(data, at), at + 1
        if shift < 35:
            value, shift = value | (byte & 127) << shift, shift + 7
    return value, at


@inline
def _byte(data: np.ndarray, at: int) -> int:
    return int(np.int64(data[at])) if at < len(data) else 0
