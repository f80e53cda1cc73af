"""Examples in memory: named arrays with one entry an example."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from loader.inlining import inline
from loader.jit import brief_kernel, copy_run, lean_kernel, pointer, prefetch

_ROWS_AHEAD = 40


class Ragged(NamedTuple):
    """A run of rows for each example: example i owns `values[offsets[i]:offsets[i + 1]]`.

    `values` is (rows, ...). `offsets` is int64 (examples + 1,), from 0 to `len(values)`.
    """

    values: np.ndarray
    offsets: np.ndarray


# Each entry is an array whose first axis is the example, or a Ragged.
Block: TypeAlias = dict[str, Any]

# Entries that the engine acts on. The rest are the kind's own.
IDS = "ids"
LABELS = "labels"
WEIGHTS = "weights"
FEATURES = "features"
LAST = "last"
KEPT = "columns."


def is_header(name: str) -> bool:
    """Whether the engine, rather than the kind, puts this entry of a block into batches."""
    return name in (LABELS, WEIGHTS) or name.startswith(KEPT)


def take(block: Block, rows: np.ndarray) -> Block:
    """These examples of a block, in new arrays."""
    taken: Block = {}
    for name, entry in block.items():
        if isinstance(entry, Ragged):
            starts = entry.offsets[rows]
            lengths = entry.offsets[rows + 1] - starts
            offsets = offsets_of(lengths)
            items = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
            taken[name] = Ragged(entry.values.take(items, 0), offsets)
        else:
            taken[name] = entry.take(rows, 0)
    return taken


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Where each of these runs starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def owner(offsets: np.ndarray, position: Any) -> int:
    """The run that holds this position."""
    return int(np.searchsorted(offsets, position, "right")) - 1


@brief_kernel
def longest(offsets: np.ndarray) -> int:
    """The length of the longest run. Kernels call it too, and a loop compiles sooner than `diff().max()`."""
    length = 0
    for i in range(len(offsets) - 1):
        length = max(length, offsets[i + 1] - offsets[i])
    return length


def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, with large arrays from Arrow's allocator.

    The C library's hands them back to the system as they are freed, and the page faults of the next
    one then cost more than filling it.
    """
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < 2**17 or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def gather_rows(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[i] = source[rows[i]]` for C-ordered matrices, fetching ahead to hide the cache misses."""
    (_gather_few if out.nbytes < 2**18 else _gather_many)(source, rows, out)


@inline
def _gather(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    width, line = source.shape[1], 64 // source.itemsize
    for i in range(len(rows)):
        ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width
        prefetch(source, ahead)
        if width == 1:
            pointer(out, 0)[i] = pointer(source, 0)[rows[i]]
            continue
        prefetch(source, ahead + min(line, width - 1))
        prefetch(source, ahead + width - 1)
        if 16 <= width <= 32:  # Two copies of a fixed size, which overlap, need no call.
            copy_run(out, i * width, source, rows[i] * width, 16)
            copy_run(out, (i + 1) * width - 16, source, (rows[i] + 1) * width - 16, 16)
        else:
            copy_run(out, i * width, source, rows[i] * width, width)


@brief_kernel
def _gather_few(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    _gather(source, rows, out)


@lean_kernel
def _gather_many(source: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    _gather(source, rows, out)
