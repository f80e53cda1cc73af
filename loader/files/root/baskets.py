"""The entries of a ROOT branch, a basket at a time. Numbers and lists of them are taken straight from it.

Jets have dozens of branches in small baskets. uproot's way from each to an array, through awkward, then
takes several times as long as decompressing it, and holds the GIL.
"""

import struct
from bisect import bisect_right
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.fields.block import offsets_of
from loader.files.file import read_exactly
from loader.files.memory import to_arrow
from loader.files.root import branches
from loader.jit import brief_kernel, copy_run, kernel

_KEY = struct.Struct(">ihiIh")  # Its fNbytes, version, fObjlen, date and fKeylen.


class _Form(NamedTuple):
    """How numbers are stored. `header` is the bytes before each list, and `None` if there are no lists."""

    dtype: np.dtype
    header: int | None


def _form(branch: Any) -> _Form | None:
    uproot = require("uproot", "root")
    interpretation: Any = getattr(branch, "interpretation", None)
    jagged = type(interpretation) is uproot.AsJagged
    item = interpretation.content if jagged else interpretation
    if type(item) is not uproot.AsDtype or item.from_dtype.kind not in "biuf":
        return None
    if item.to_dtype != item.from_dtype.newbyteorder("="):
        return None
    return _Form(item.from_dtype, interpretation.header_bytes if jagged else None)


class Baskets:
    """Reads a branch's entries in ascending order, and keeps the current basket decoded.

    An RNTuple's field serves as a branch too, with clusters for baskets.
    """

    def __init__(self, branch: Any, edges: np.ndarray) -> None:
        self._branch, self._edges, self._form = branch, edges, _form(branch)
        self._first = self._end = 0
        self._values: pa.Array = None

    def entries(self, handle: IO[bytes], start: int, stop: int) -> pa.ChunkedArray:
        chunks = []
        while start < stop:
            if start >= self._end:
                number = bisect_right(self._edges, start) - 1
                if number + 1 >= len(self._edges):
                    raise EOFError(f"branch {self._branch.name!r} has fewer entries than its tree")
                self._first, self._end = map(int, self._edges[number : number + 2])
                self._values = self._decoded(handle, number)
                if len(self._values) != self._end - self._first:
                    raise ValueError("a basket does not have the entries that its branch says")
            chunks.append(self._values.slice(start - self._first, min(stop, self._end) - start))
            start += len(chunks[-1])
        return pa.chunked_array(chunks)

    def _decoded(self, handle: IO[bytes], number: int) -> pa.Array:
        if self._form is None:
            return self._by_uproot(number)
        (dtype, header), branch = self._form, self._branch
        # A writer that was interrupted leaves its last baskets inside the tree's description.
        if number >= branch.num_baskets - len(branch.embedded_baskets):
            found = self._by_uproot(number)  # Its lists' items are "not null", unlike those of other baskets.
            return found if header is None else found.cast(pa.large_list(found.type.value_type))
        data, starts = _basket(branch, handle, number)
        if header is None:
            return to_arrow(data.view(dtype))
        return _lists(data, self._offsets_from_counter(dtype) if starts is None else starts, dtype, header)

    def _by_uproot(self, number: int) -> pa.Array:
        strided = require("uproot", "root").AsStridedObjects
        if isinstance(getattr(self._branch, "interpretation", None), strided):
            # uproot's `array` fails on objects such as TVector3 if it has to stop where a basket does.
            return branches.to_column(self._branch.basket(number).array())
        return branches.to_column(self._branch.array(entry_start=self._first, entry_stop=self._end))

    def _offsets_from_counter(self, dtype: np.dtype) -> np.ndarray:
        """The byte at which each list starts, for a basket that leaves this to a counter branch.

        uproot would take the counter's basket of the same number, which need not have the same entries.
        """
        counter = self._branch.count_branch
        if counter is None:
            raise ValueError("a basket of lists has neither offsets nor a counter")
        counts = counter.array(entry_start=self._first, entry_stop=self._end, library="np")
        return offsets_of(counts) * dtype.itemsize


def _lists(data: np.ndarray, starts: np.ndarray, dtype: np.dtype, header: int) -> pa.Array:
    """The lists that start at these bytes."""
    offsets = np.empty_like(starts)
    if not _item_offsets(starts, len(data), header, dtype.itemsize, offsets):
        raise ValueError("a basket's offsets are damaged")
    if header:
        stored, data = data.view(), np.empty(offsets[-1] * dtype.itemsize, np.uint8)
        stored.flags.writeable = False  # Always read-only, so that numba compiles the kernel once.
        _without_headers(stored, starts, header, data)
    items, buffers = to_arrow(data.view(dtype)), [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(items.type), len(starts) - 1, buffers, children=[items])


def _basket(branch: Any, handle: IO[bytes], number: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A basket's bytes and, if it says so, the byte at which each entry starts and the last one ends."""
    handle.seek(int(branch.member("fBasketSeek")[number]))
    stored = read_exactly(handle, int(branch.member("fBasketBytes")[number]))
    size, _, plain, _, key = _KEY.unpack_from(stored)
    border = int.from_bytes(stored[key - 5 : key - 1]) - key  # The key ends with fLast and a flag.
    if size != len(stored) or not 0 <= border <= plain:
        raise ValueError("a basket's key is damaged")
    data = decompressed(branch.file, np.frombuffer(stored, np.uint8, offset=key), plain)
    if border == plain:
        return data, None
    starts = data[border + 4 :].view(">i4").astype(np.int64) - key
    starts[-1] = border
    return data[:border], starts


def decompressed(file: Any, data: np.ndarray, size: int) -> np.ndarray:
    """Decompress to `size` bytes. ROOT stores data uncompressed if compressing gains nothing."""
    if len(data) == size:
        return data
    uproot = require("uproot", "root")
    chunk = uproot.source.chunk.Chunk.wrap(file.source, data)
    return uproot.compression.decompress(chunk, uproot.source.cursor.Cursor(0), {}, len(data), size).raw_data


@brief_kernel
def _item_offsets(starts: np.ndarray, size: int, header: int, item: int, offsets: np.ndarray) -> bool:
    """Turn the lists' byte offsets into item `offsets`. Returns whether they are consistent."""
    if len(starts) == 0 or starts[0] != 0 or starts[-1] != size:
        return False
    offsets[0] = 0
    for i in range(len(starts) - 1):
        length = starts[i + 1] - starts[i] - header
        if length < 0 or length % item:
            return False
        offsets[i + 1] = offsets[i] + length // item
    return True


@kernel
def _without_headers(data: np.ndarray, starts: np.ndarray, header: int, out: np.ndarray) -> None:
    for i in range(len(starts) - 1):
        copy_run(out, starts[i] - i * header, data, starts[i] + header, starts[i + 1] - starts[i] - header)
