"""The entries of a ROOT branch, a basket at a time. Numbers and lists of them are taken straight from it.

Jets have dozens of branches in small baskets. uproot's way from each to an array, through awkward, then
takes several times as long as decompressing it, and holds the GIL.
"""

import struct
from bisect import bisect_right
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import require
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
    meaning: Any = getattr(branch, "interpretation", None)
    jagged = type(meaning) is uproot.AsJagged
    item = meaning.content if jagged else meaning
    if type(item) is not uproot.AsDtype or item.from_dtype.kind not in "biuf":
        return None
    if item.to_dtype != item.from_dtype.newbyteorder("="):
        return None
    return _Form(item.from_dtype, meaning.header_bytes if jagged else None)


class Baskets:
    """Gives ever later entries of one branch, and holds the basket that the last of them was in.

    An RNTuple's field serves as a branch too, with clusters for baskets.
    """

    def __init__(self, branch: Any, edges: np.ndarray) -> None:
        self._branch, self._edges, self._form = branch, edges, _form(branch)
        self._first = self._end = 0
        self._values: pa.Array = None

    def entries(self, stream: IO[bytes], start: int, stop: int) -> pa.ChunkedArray:
        chunks = []
        while start < stop:
            if start >= self._end:
                number = bisect_right(self._edges, start) - 1
                if number + 1 >= len(self._edges):
                    raise EOFError("a branch has fewer entries than its tree")
                self._first, self._end = map(int, self._edges[number : number + 2])
                self._values = self._decoded(stream, number)
                if len(self._values) != self._end - self._first:
                    raise ValueError("a basket does not have the entries that its branch says")
            chunks.append(self._values.slice(start - self._first, min(stop, self._end) - start))
            start += len(chunks[-1])
        return pa.chunked_array(chunks)

    def _decoded(self, stream: IO[bytes], number: int) -> pa.Array:
        by_uproot = partial(self._branch.array, entry_start=self._first, entry_stop=self._end)
        # A writer that was interrupted leaves its last baskets inside the tree's description.
        if self._form is None or number >= self._branch.member("fWriteBasket"):
            return branches.to_column(by_uproot())
        (dtype, header), (data, places) = self._form, _basket(self._branch, stream, number)
        if header is None:
            return to_arrow(data.view(dtype))
        if places is None:  # They follow from a counter branch.
            return branches.to_column(by_uproot())
        offsets = np.empty_like(places)
        if not _count(places, len(data), header, dtype.itemsize, offsets):
            raise ValueError("a basket's offsets are damaged")
        if header:
            stored, data = data.view(), np.empty(offsets[-1] * dtype.itemsize, np.uint8)
            stored.flags.writeable = False  # One sort of array, so that the kernel is compiled once.
            _without_headers(stored, places, header, data)
        items, buffers = to_arrow(data.view(dtype)), [None, pa.py_buffer(offsets)]
        return pa.Array.from_buffers(pa.large_list(items.type), len(places) - 1, buffers, children=[items])


def _basket(branch: Any, stream: IO[bytes], number: int) -> tuple[np.ndarray, np.ndarray | None]:
    """A basket's bytes and, if it says so, the byte at which each entry starts and the last one ends."""
    stream.seek(int(branch.member("fBasketSeek")[number]))
    stored = read_exactly(stream, int(branch.member("fBasketBytes")[number]))
    size, _, plain, _, key = _KEY.unpack_from(stored)
    border = int.from_bytes(stored[key - 5 : key - 1]) - key  # The key ends with fLast and a flag.
    if size != len(stored) or not 0 <= border <= plain:
        raise ValueError("a basket's key is damaged")
    data = unpacked(branch.file, np.frombuffer(stored, np.uint8, offset=key), plain)
    if border == plain:
        return data, None
    places = data[border + 4 :].view(">i4").astype(np.int64) - key
    places[-1] = border
    return data[:border], places


def unpacked(file: Any, data: np.ndarray, size: int) -> np.ndarray:
    """The `size` bytes that these stand for. ROOT stores them as they are if compressing gains nothing."""
    if len(data) == size:
        return data
    uproot = require("uproot", "root")
    chunk = uproot.source.chunk.Chunk.wrap(file.source, data)
    return uproot.compression.decompress(chunk, uproot.source.cursor.Cursor(0), {}, len(data), size).raw_data


@brief_kernel
def _count(places: np.ndarray, size: int, header: int, item: int, offsets: np.ndarray) -> bool:
    """From the byte at which each list starts, the item at which it does. Returns whether they fit."""
    if len(places) == 0 or places[0] != 0 or places[-1] != size:
        return False
    offsets[0] = 0
    for i in range(len(places) - 1):
        length = places[i + 1] - places[i] - header
        if length < 0 or length % item:
            return False
        offsets[i + 1] = offsets[i] + length // item
    return True


@kernel
def _without_headers(data: np.ndarray, places: np.ndarray, header: int, out: np.ndarray) -> None:
    for i in range(len(places) - 1):
        copy_run(out, places[i] - i * header, data, places[i] + header, places[i + 1] - places[i] - header)
