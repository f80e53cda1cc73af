"""A TTree's baskets, read and decompressed."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.errors import require
from loader.fields.block import offsets_of
from loader.files.file import File
from loader.files.root.index import Form

_KEY = struct.Struct(">ihiIh")  # Its fNbytes, version, fObjlen, date and fKeylen.
_KEY_END = struct.Struct(">ix")  # Its fLast, which is where the entries end, and a flag.
# Before a compressed block: the algorithm, a version, and its sizes as stored and as plain, in 3 bytes each.
_HEADER = struct.Struct("2sx6s")
_GAP_BYTES = 2**14  # In a local file, reading so much costs less than another call.
_RUN_BYTES = 2**22  # Neighbouring baskets are read together up to this size.
_library = cache(partial(require, extra="root"))
DAMAGED_OFFSETS = "a basket's offsets are damaged"


class Basket(NamedTuple):
    """A basket's plain bytes, whose entries lie before `border`.

    In a basket of lists there follow, as big-endian int32, a count and then the byte at which each entry
    starts. ROOT counts those from the start of the key, the basket's header, which has `key` bytes.
    `borrowed` data is a slice of a longer read, and so keeps the bytes of other baskets alive.
    """

    data: pa.Buffer
    border: int
    key: int
    borrowed: bool = False


def read(file: File, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Basket]:
    """The baskets with these positions and sizes. Neighbours are read in one call."""
    found: dict[tuple[int, int], Basket] = {}
    with file.open(exact=True) as handle:
        for run in _runs(sorted(places), _GAP_BYTES if file.local else 0):
            start, stop = run[0][0], max(map(sum, run))
            if start < 0 or stop > file.size or min(size for _, size in run) < _KEY.size:
                raise ValueError("the position of a basket is damaged")
            stored = _bytes(handle, start, stop)
            for position, size in run:
                found[position, size] = _unpacked(stored[position - start : position - start + size], file)
    return found


def _runs(places: list[tuple[int, int]], gap: int) -> Iterator[list[tuple[int, int]]]:
    first = 0
    for i, (position, size) in enumerate(places[1:], 1):
        if position > sum(places[i - 1]) + gap or position + size > places[first][0] + _RUN_BYTES:
            yield places[first:i]
            first = i
    yield places[first:]


def _bytes(handle: Any, start: int, stop: int) -> memoryview:
    stored = memoryview(pa.allocate_buffer(stop - start)).cast("B")
    handle.seek(start)
    if handle.readinto(stored) != len(stored):
        raise EOFError("the file ends early")
    return stored


def _unpacked(stored: memoryview, file: File) -> Basket:
    size, _, plain, _, key = _KEY.unpack_from(stored)
    if size != len(stored) or not _KEY.size <= key <= size:
        raise ValueError("a basket's key is damaged")
    border = _KEY_END.unpack_from(stored, key - _KEY_END.size)[0] - key
    if not 0 <= border <= plain:
        raise ValueError("a basket's key is damaged")
    return Basket(decompressed(stored[key:], plain, file), border, key, size - key == plain)


def _algorithm(stored: memoryview, size: int) -> bytes | None:
    """Its two letters, if these bytes are one compressed block that has `size` bytes when plain."""
    if len(stored) < _HEADER.size:
        return None
    name, sizes = _HEADER.unpack_from(stored)
    whole = divmod(int.from_bytes(sizes, "little"), 2**24) == (size, len(stored) - _HEADER.size)
    return name if whole else None


def decompressed(stored: memoryview, size: int, file: File) -> pa.Buffer:
    """Decompress to `size` bytes. ROOT stores data uncompressed if compressing gains nothing."""
    if len(stored) == size:
        return pa.py_buffer(stored)
    algorithm = _algorithm(stored, size)  # uproot's way to the two usual ones holds the GIL for long.
    if algorithm == b"L4":
        plain = _from_lz4(stored[_HEADER.size :], size)
    elif algorithm == b"ZL":
        plain = zlib.decompress(stored[_HEADER.size :], bufsize=size)
    else:
        plain = _by_uproot(stored, size, file)
    if len(plain) != size:
        raise ValueError("a compressed block does not have the size that its key says")
    return pa.py_buffer(plain)


def _from_lz4(stored: memoryview, size: int) -> Any:
    checksum, block = stored[:8].tobytes(), stored[8:]
    if _library("xxhash").xxh64_digest(block) != checksum:
        raise ValueError("a compressed block does not match its checksum")
    # On free-threaded Python, cramjam writes to an array, but not to a memoryview.
    plain = np.frombuffer(pa.allocate_buffer(size), np.uint8)
    return plain.data[: _library("cramjam").lz4.decompress_block_into(block, plain, output_len=size)]


def _by_uproot(stored: memoryview, size: int, file: File) -> Any:
    uproot = _library("uproot")
    blocks: list[tuple[str, int, int]] = []
    chunk = uproot.source.chunk.Chunk.wrap(SimpleNamespace(file_path=file.name), np.asarray(stored))
    plain = uproot.compression.decompress(
        chunk, uproot.source.cursor.Cursor(0), {}, len(stored), size, blocks
    )
    return plain.raw_data[: sum(block[2] for block in blocks)]


def _with_starts(data: Any, starts: np.ndarray) -> Basket:
    """A basket of lists, from its entries' bytes and the byte at which each starts and the last one ends."""
    if starts[-1] != len(data):
        raise ValueError(DAMAGED_OFFSETS)
    return Basket(pa.py_buffer(b"".join([data, np.r_[0, starts].astype(">i4")])), len(data), 0)


def embedded(branch: Any, number: int, form: Form) -> Basket:
    """A basket that uproot has found inside the tree's description."""
    basket = branch.basket(number)
    if form.header is None or basket.byte_offsets is None:
        return Basket(pa.py_buffer(basket.data), len(basket.data), 0)
    return _with_starts(basket.data, basket.byte_offsets)


def counted(basket: Basket, branch: Any, entries: range, form: Form) -> Basket:
    """Add the offsets to a basket of lists that leaves them to a counter branch.

    uproot would take the counter's basket of the same number, which need not have the same entries.
    """
    if branch.count_branch is None:
        raise ValueError("a basket of lists has neither offsets nor a counter")
    counts = branch.count_branch.array(entry_start=entries.start, entry_stop=entries.stop, library="np")
    return _with_starts(basket.data, offsets_of(counts) * form.dtype.itemsize)
