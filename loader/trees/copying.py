"""The kernels that copy the nodes of trees in level form into a batch.

`counts` and `slots` are (2, L): the real nodes and the room in each level, inner in row 0 and leaves in
row 1. `starts` is where each of those runs begins in the output. Features are copied as 32-bit words, so
that one compiled kernel serves every type.
"""

from typing import NamedTuple

import numpy as np

from loader.engine.block import FEATURES, Block
from loader.engine.jit import brief_kernel, copy_run, inline, kernel, prefetch
from loader.trees.forest import INNER, LEAVES

_STEP = 32
_NONE = np.empty(0, np.int32)


class Picked(NamedTuple):
    """`rows` of a block. `inner` and `leaves` count each level's nodes; `leaves` is empty if binary."""

    rows: np.ndarray
    offsets: np.ndarray
    level_offsets: np.ndarray
    inner: np.ndarray
    leaves: np.ndarray


def pick(block: Block, rows: np.ndarray) -> Picked:
    inner, level_offsets = block[INNER]
    leaves = block[LEAVES].values if LEAVES in block else _NONE
    return Picked(rows, block[FEATURES].offsets, level_offsets, inner, leaves)


@brief_kernel
def count_nodes(trees: Picked) -> np.ndarray:
    """The `counts` of these trees."""
    rows, offsets, level_offsets, inner, leaves = trees
    depth = 1
    for row in rows:
        depth = max(depth, level_offsets[row + 1] - level_offsets[row])
        prefetch(inner, level_offsets[row])
        prefetch(inner, level_offsets[row + 1] - 1)
        prefetch(offsets, row)
    counts = np.zeros((2, depth), np.int64)
    for row in rows:
        first = level_offsets[row]
        for level in range(level_offsets[row + 1] - first):
            counts[0, level] += inner[np.uintp(first + level)]
            if len(leaves):
                counts[1, level] += leaves[np.uintp(first + level)]
    if not len(leaves):
        for level in range(depth):
            counts[1, level] = (2 * counts[0, level - 1] if level else len(rows)) - counts[0, level]
    return counts


@inline
def fill(target: np.ndarray, start: int, stop: int, value: int) -> None:
    part = target[start:stop]
    for i in range(len(part)):
        part[i] = value


@inline
def copy_short(target: np.ndarray, to: int, limit: int, source: np.ndarray, start: int, count: int) -> None:
    """As `copy_run`, but free to spoil `target` up to `limit`. Whole steps need no call and few branches."""
    if to + count + _STEP <= limit and start + count + _STEP <= len(source):
        copy_run(target, to, source, start, _STEP)
        for done in range(_STEP, count, _STEP):
            copy_run(target, to + done, source, start + done, _STEP)
    else:
        copy_run(target, to, source, start, count)


@inline
def starts_of(slots: np.ndarray) -> np.ndarray:
    starts = np.zeros_like(slots)
    for level in range(1, slots.shape[1]):
        for sort in range(2):
            starts[sort, level] = starts[sort, level - 1] + slots[sort, level - 1]
    return starts


@kernel
def copy_nodes(
    words: np.ndarray,
    trees: Picked,
    starts: np.ndarray,
    slots: np.ndarray,
    out_inner: np.ndarray,
    out_leaves: np.ndarray,
) -> None:
    """Copy each node's row of `words` to its slot in the flat outputs, and zero the other slots."""
    rows, offsets, level_offsets, inner, leaves = trees
    width = words.shape[1]
    source = words.reshape(-1)
    at, ends = starts * width, (starts + slots) * width
    for i in range(len(rows)):
        row, following = rows[i], rows[min(i + 2, len(rows) - 1)]
        read, size, first = offsets[row] * width, width, level_offsets[row]
        # A later tree is fetched a few lines a level, so that the copying goes on meanwhile.
        ahead, end = offsets[following] * width, offsets[following + 1] * width
        for level in range(level_offsets[row + 1] - first):
            for line in range(8):
                prefetch(source, min(ahead + 16 * line, end))
            ahead += 128
            run = inner[np.uintp(first + level)] * width
            rest = leaves[np.uintp(first + level)] * width if len(leaves) else size - run
            copy_short(out_inner, at[0, level], ends[0, level], source, read, run)
            copy_short(out_leaves, at[1, level], ends[1, level], source, read + run, rest)
            at[0, level] += run
            at[1, level] += rest
            read += run + rest
            size = 2 * run
    for level in range(slots.shape[1]):
        fill(out_inner, at[0, level], ends[0, level], 0)
        fill(out_leaves, at[1, level], ends[1, level], 0)
