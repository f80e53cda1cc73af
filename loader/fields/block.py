"""Examples in memory: named arrays with one entry an example."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from loader.jit import brief_kernel


class Ragged(NamedTuple):
    """A run of rows for each example: example i owns `values[offsets[i]:offsets[i + 1]]`.

    `values` is (rows, ...). `offsets` is int64 (examples + 1,), from 0 to `len(values)`.
    """

    values: np.ndarray
    offsets: np.ndarray


# Each entry is an array whose first axis is the example, or a Ragged.
Block: TypeAlias = dict[str, Any]

# Entries that the runtime acts on. The rest are the kind's own.
IDS = "ids"
LABELS = "labels"
WEIGHTS = "weights"
FEATURES = "features"
LAST = "last"
KEPT = "columns."
# Under a budget, each example's size. No kind sees this entry in a chunk.
SIZES = "<sizes>"

# From this size on, malloc may take an array straight from the system.
LARGE_BYTES = 2**17


def is_header(name: str) -> bool:
    """Whether the runtime, rather than the kind, puts this entry of a block into batches."""
    return name in (LABELS, WEIGHTS) or name.startswith(KEPT)


def values_of(entry: Any) -> np.ndarray:
    """An entry's rows: one for each example or, in a `Ragged`, for each item."""
    return entry.values if isinstance(entry, Ragged) else entry


def with_values(entry: Any, values: np.ndarray) -> Any:
    return Ragged(values, entry.offsets) if isinstance(entry, Ragged) else values


def checked(block: Mapping[str, Any], count: int, kind: str) -> Block:
    """A copy of what a kind has read, once each entry is known to have `count` examples."""
    entries = dict(block)
    for name, entry in block.items():
        if not isinstance(entry, np.ndarray | Ragged):
            raise TypeError(
                f"read must give numpy arrays or Ragged, but {name!r} is a {type(entry).__name__}"
            )
        found = len(entry.offsets) - 1 if isinstance(entry, Ragged) else len(entry)
        if found != count:
            raise ValueError(f"{kind} read {found} rows of {name!r}, not {count}")
        if isinstance(entry, Ragged):
            first, end = int(entry.offsets[0]), int(entry.offsets[-1])
            if not 0 <= first <= end <= len(entry.values):
                raise ValueError(
                    f"{kind} read {name!r} with offsets from {first} to {end}, for {len(entry.values)} values"
                )
            if end - first < len(entry.values):  # The offsets are a slice of a longer array's.
                entries[name] = Ragged(entry.values[first:end], entry.offsets - first)
    return entries


def join(name: str, parts: list[Any], concatenate: Callable[[list[np.ndarray]], np.ndarray]) -> Any:
    """One entry of several blocks, end to end."""
    if not isinstance(parts[0], Ragged):
        return concatenate(parts)
    lengths = np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts])
    if lengths.min(initial=0) < 0:
        raise ValueError(f"the offsets of {name!r} must ascend")
    return Ragged(concatenate([part.values for part in parts]), offsets_of(lengths))


def concatenate(blocks: Sequence[Block]) -> Block:
    if len(blocks) < 2:
        return dict(*blocks)
    return {name: join(name, [block[name] for block in blocks], np.concatenate) for name in blocks[0]}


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

    malloc returns large arrays to the system when they are freed, and the page faults of the next one
    then cost more than filling it.
    """
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))
