"""ROOT's LZ4 blocks, verified and decompressed by one kernel.

The libraries take a block at a time, and hand over the GIL for each. A step of a file of jets has dozens.
The formats are those of lz4's "LZ4 Block Format Description" and of xxHash's specification.
"""

from collections.abc import Sequence

import numpy as np

from loader.jit import Pointer, array_at, byte_swapped, copy_run, inline, kernel, pointer

_CHECKSUM_BYTES = 8
# The primes of XXH64.
_P1, _P2, _P3, _P4, _P5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5],
    np.uint64,
)
_FAULTS = (None, "a compressed block does not match its checksum", "a compressed block is damaged")
# For each distance below 8, its first multiple from 8 on.
_WHOLE_PATTERNS = np.array([0, 8, 8, 9, 8, 10, 12, 14])


def decompress(blocks: Sequence[tuple[int, int, int, int]]) -> None:
    """Each block is the address and size of its stored bytes, checksum first, and those of its target."""
    if blocks and (fault := _FAULTS[_decompress(np.array(blocks, np.int64))]):
        raise ValueError(fault)


@kernel
def _decompress(blocks: np.ndarray) -> int:
    """Returns a position in `_FAULTS`."""
    for block in blocks:
        source, size, room = block[0] + _CHECKSUM_BYTES, block[1] - _CHECKSUM_BYTES, block[3]
        if size < 0 or _xxh64(source, size) != byte_swapped(array_at(block[0], 1, np.uint64)[0]):
            return 1
        stored, target = array_at(source, size, np.uint8), array_at(block[2], room, np.uint8)
        if not _decode(pointer(stored, 0), size, pointer(target, 0), room):
            return 2
    return 0


@inline
def _decode(source: Pointer, size: int, target: Pointer, room: int) -> bool:
    """Whether the sequences fill the target exactly. Each is literal bytes, and a match of earlier output.

    A copy of a constant size needs no call to memcpy. So where there is room, short ones run past their end.
    """
    at = to = 0
    while at < size:
        token = np.int64(source[at])
        length, at = _length(token >> 4, source, at + 1, size)
        spare = min(size - at, room - to)
        if length > spare:
            return False
        if spare >= 16:
            copy_run(target, to, source, at, 16)
        if spare < 16 or length > 16:
            copy_run(target, to, source, at, length)
        at, to = at + length, to + length
        if at + 2 > size:  # The last sequence has no match.
            return at == size and to == room
        distance = np.int64(source[at]) | np.int64(source[at + 1]) << 8
        length, at = _length(token & 15, source, at + 2, size)
        end = to + length + 4
        if not 0 < distance <= to or end > room:
            return False
        _repeat(target, to, end, distance, room)
        to = end
    return False


@inline
def _repeat(target: Pointer, to: int, end: int, distance: int, room: int) -> None:
    """Copy from `distance` bytes back. A match that overlaps its own output repeats a pattern."""
    if end + 24 > room:
        for i in range(to, end):
            target[i] = target[i - distance]
        return
    if distance < 8:
        for i in range(8):
            target[to + i] = target[to + i - distance]
        distance = _WHOLE_PATTERNS[distance]
    else:
        copy_run(target, to, target, to - distance, 8)
    copy_run(target, to + 8, target, to + 8 - distance, 8)
    copy_run(target, to + 16, target, to + 16 - distance, 8)
    to += 24
    while to < end:
        copy_run(target, to, target, to - distance, 8)
        to += 8


@inline
def _length(length: int, source: Pointer, at: int, size: int) -> tuple[int, int]:
    """A length of 15 goes on in further bytes, up to the first that is not 255. Also gives their end."""
    more = length == 15
    while more and at < size:
        length, more, at = length + np.int64(source[at]), source[at] == 255, at + 1
    return length, at


@inline
def _xxh64(address: int, size: int) -> np.uint64:
    """With the seed 0."""
    zero, words = np.uint64(0), pointer(array_at(address, size // 8, np.uint64), 0)
    state, a, b, c, d = _P5, _P1 + _P2, _P2, zero, zero - _P1
    for i in range(0, size // 32 * 4, 4):
        a, b = _round(a, words[i]), _round(b, words[i + 1])
        c, d = _round(c, words[i + 2]), _round(d, words[i + 3])
    if size >= 32:
        state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(zero, lane)) * _P1 + _P4
    state += np.uint64(size)
    for i in range(size // 32 * 4, size // 8):
        state = _rotated(state ^ _round(zero, words[i]), 27) * _P1 + _P4
    for half in array_at(address + size // 8 * 8, size % 8 // 4, np.uint32):
        state = _rotated(state ^ np.uint64(half) * _P1, 23) * _P2 + _P3
    for byte in array_at(address + size // 4 * 4, size % 4, np.uint8):
        state = _rotated(state ^ np.uint64(byte) * _P5, 11) * _P1
    state = (state ^ state >> np.uint64(33)) * _P2
    state = (state ^ state >> np.uint64(29)) * _P3
    return state ^ state >> np.uint64(32)


@inline
def _round(lane: np.uint64, word: np.uint64) -> np.uint64:
    return _rotated(lane + word * _P2, 31) * _P1


@inline
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)
