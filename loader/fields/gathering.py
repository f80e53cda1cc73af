"""Copying chosen examples out of a chunk: their rows, or their runs of items, padded or end to end."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from loader.fields.block import allocate, offsets_of
from loader.jit import brief_kernel, copy_run, fill, inline, kernel, pointer, prefetch

# An allocator like `np.empty`. On a GPU it gives pinned memory.
Empty = Callable[[tuple[int, ...], Any], np.ndarray]

_ROWS_AHEAD = 40
_RUNS_AHEAD, _BYTES_AHEAD = 4, 1024
_TILE = 256
# Copying less takes less time than winning the GIL back afterwards.
_BYTES_WORTH_RELEASING = 2**18


def gather(source: np.ndarray, rows: np.ndarray, real: int) -> np.ndarray:
    """These rows of an array of any type. Those after the first `real` are 0, or `None` for objects."""
    out = source.take(rows, 0)
    if real < len(rows):
        out[real:] = None if out.dtype == object else np.zeros((), out.dtype)
    return out


def gather_into(
    source: np.ndarray, rows: np.ndarray, real: int, out: np.ndarray, padding: int = 0
) -> np.ndarray:
    """A faster `gather`, for C-ordered numbers. `out` may have wider integers, or rows of another shape."""
    if out.size:
        matrix = source if source.ndim == 2 else source.reshape(len(source), -1)
        target = out if out.ndim == 2 else out.reshape(len(out), -1)
        if source.dtype != out.dtype:
            _gather_widening(matrix, rows, target)
        else:
            (_gather_few if out.nbytes < _BYTES_WORTH_RELEASING else _gather_many)(matrix, rows, target)
        if real < len(rows):
            out[real:] = padding
    return out


class Runs(NamedTuple):
    """For each row of a batch, where its items start in the source and how many there are."""

    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, offsets: np.ndarray, rows: np.ndarray, real: int) -> Self:
        """The runs of these rows. Those after the first `real` have no items."""
        starts, counts = np.empty((2, len(rows)), np.int64)
        _find_runs(np.require(offsets, np.int64, ["C", "W"]), rows, real, starts, counts)
        return cls(starts, counts)

    def offsets(self) -> np.ndarray:
        """Where each run starts when they are end to end, and where the last one ends."""
        offsets = np.empty(len(self.counts) + 1, np.int64)
        _accumulate(self.counts, offsets)
        return offsets

    def copy(self, source: np.ndarray, places: np.ndarray, out: np.ndarray, padding: int = 0) -> np.ndarray:
        """Copy run i to item `places[i]` of `out`, and pad it up to `places[i + 1]` with 0 or -1.

        Objects are padded with `None`.
        """
        if out.dtype.hasobject:
            flat = out.reshape(-1, *source.shape[1:])
            for start, count, place in zip(self.starts, self.counts, places, strict=False):
                flat[place : place + count] = source[start : start + count]
        elif out.size:
            size = math.prod(source.shape[1:]) * source.itemsize
            _copy_runs(
                _as_bytes(source), size, self.starts, self.counts, places, padding & 0xFF, _as_bytes(out)
            )
        return out

    def padded(self, source: np.ndarray, slots: int, empty: Empty = np.empty, padding: int = 0) -> np.ndarray:
        """The runs as (rows, slots, ...). None may be longer than `slots`."""
        out = _allocator(source, empty)((len(self.counts), slots, *source.shape[1:]), source.dtype)
        return self.copy(source, _multiples(slots, len(self.counts) + 1), out, padding)

    def packed(
        self, source: np.ndarray, offsets: np.ndarray, empty: Empty = np.empty, padding: int = 0
    ) -> np.ndarray:
        """The runs end to end. `offsets` are those of their counts, but the last may leave room to pad."""
        out = _allocator(source, empty)((int(offsets[-1]), *source.shape[1:]), source.dtype)
        return self.copy(source, offsets, out, padding)


@brief_kernel
def _find_runs(
    offsets: np.ndarray, rows: np.ndarray, real: int, starts: np.ndarray, counts: np.ndarray
) -> None:
    """numpy would give up the GIL for each of these steps, from 500 rows on."""
    for i in range(len(rows)):
        starts[i] = offsets[rows[i]]
        counts[i] = offsets[rows[i] + 1] - starts[i] if i < real else 0


@brief_kernel
def _accumulate(counts: np.ndarray, offsets: np.ndarray) -> None:
    offsets[0] = 0
    for i in range(len(counts)):
        offsets[i + 1] = offsets[i] + counts[i]


def owners(offsets: np.ndarray, empty: Empty) -> np.ndarray:
    """For each item, the number of its run."""
    out = empty((int(offsets[-1]),), np.int64)
    _number_runs(offsets, out)
    return out


@brief_kernel
def _number_runs(offsets: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(offsets) - 1):
        fill(out, offsets[i], offsets[i + 1], i)


@brief_kernel
def _multiples(step: int, count: int) -> np.ndarray:
    return np.arange(0, count) * step


def _allocator(source: np.ndarray, empty: Empty) -> Empty:
    """Text and dates stay on the host, so they must not lie in the buffer that crosses to a GPU."""
    return empty if source.dtype.kind in "biufc" else np.empty


def _as_bytes(array: np.ndarray) -> np.ndarray:
    """So that one compiled kernel serves every type and shape."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@kernel
def _copy_runs(
    source: np.ndarray,
    size: int,
    starts: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    byte: int,
    out: np.ndarray,
) -> None:
    for i in range(len(counts)):
        ahead = min(i + _RUNS_AHEAD, len(counts) - 1)
        for at in range(0, min(counts[ahead] * size, _BYTES_AHEAD), 64):
            prefetch(source, starts[ahead] * size + at)
        copy_run(out, places[i] * size, source, starts[i] * size, counts[i] * size)
        fill(out, (places[i] + counts[i]) * size, places[i + 1] * size, byte)


@brief_kernel
def shift_links(links: np.ndarray, runs: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> None:
    """Turn places within each example into rows of a packed batch. Negative ones stay.

    `links` is flat, with the offsets `runs`. `targets` are the chunk's offsets of the items pointed at.
    """
    flat, first = pointer(links, 0), 0
    for i in range(len(rows)):
        for k in range(runs[i], runs[i + 1]):
            flat[k] += first if flat[k] >= 0 else 0
        first += targets[rows[i] + 1] - targets[rows[i]]


@brief_kernel
def mark(counts: np.ndarray, mask: np.ndarray) -> None:
    """Make the first `counts[i]` entries of row i true, and the rest false."""
    for i in range(len(counts)):
        for j in range(mask.shape[1]):
            mask[i, j] = j < counts[i]


@inline
def _gather(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Random rows miss the cache, so later ones are prefetched."""
    width, line = source.shape[1], 64 // source.itemsize
    for i in range(len(rows)):
        ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width
        prefetch(source, ahead)
        if width == 1:
            pointer(out, 0)[i] = pointer(source, 0)[rows[i]]
            continue
        prefetch(source, ahead + min(line, width - 1))
        prefetch(source, ahead + width - 1)
        if 16 <= width <= 32:  # Two overlapping copies of a constant size need no call to memcpy.
            copy_run(out, i * width, source, rows[i] * width, 16)
            copy_run(out, (i + 1) * width - 16, source, (rows[i] + 1) * width - 16, 16)
        else:
            copy_run(out, i * width, source, rows[i] * width, width)


@brief_kernel
def _gather_few(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    _gather(source, rows, out)


@kernel
def _gather_many(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    _gather(source, rows, out)


@brief_kernel
def _gather_widening(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    flat, target, width = pointer(source, 0), pointer(out, 0), source.shape[1]
    for i in range(len(rows)):
        prefetch(source, rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width)
        for k in range(width):
            target[i * width + k] = flat[rows[i] * width + k]


def split_records(records: np.ndarray, names: Sequence[Any]) -> dict[str, np.ndarray]:
    """These members of a structured array of numbers, each as a C-ordered array."""
    members = [records.dtype.fields[name] for name in names]  # type: ignore[index]
    sizes, offsets = np.array([(member[0].itemsize, member[1]) for member in members]).T.copy()
    starts = offsets_of(sizes * (-records.size // 8 * -8))  # Each is aligned to 8 bytes.
    out = allocate((int(starts[-1]),), np.uint8)
    _split(_as_bytes(records), records.itemsize, offsets, sizes, starts, out)
    return {
        name: np.ndarray(records.shape, member[0], out, start)
        for name, member, start in zip(names, members, starts.tolist(), strict=False)
    }


@kernel
def _split(
    source: np.ndarray, step: int, offsets: np.ndarray, sizes: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """It works in tiles that fit the cache. A copy of a constant size needs no call to memcpy."""
    total = len(source) // step
    for top in range(0, total, _TILE):
        count = min(_TILE, total - top)
        for m in range(len(sizes)):
            size = sizes[m]
            target, origin = pointer(out, starts[m] + top * size), pointer(source, top * step + offsets[m])
            if size == 1:
                _copy_strided(target, origin, step, count, 1)
            elif size == 2:
                _copy_strided(target, origin, step, count, 2)
            elif size == 4:
                _copy_strided(target, origin, step, count, 4)
            else:
                _copy_strided(target, origin, step, count, size)


@inline
def _copy_strided(target: Any, source: Any, step: int, count: int, size: int) -> None:
    for i in range(count):
        copy_run(target, i * size, source, i * step, size)


@kernel
def transpose(columns: np.ndarray, out: np.ndarray, start: int) -> None:
    """Write the transpose of `columns` into `out`, from its column `start` on.

    It works in tiles that fit the cache, and prefetches, because the processor cannot follow so many columns
    by itself. Unsigned indices spare the test for negative ones.
    """
    for top in range(0, len(out), 16):
        for c in range(len(columns)):
            prefetch(columns, c * len(out) + top + 64)
            prefetch(out, (top + 32) * out.shape[1] + c * 16)
            for i in range(top, min(top + 16, len(out))):
                out[np.uintp(i), np.uintp(start + c)] = columns[c, np.uintp(i)]
