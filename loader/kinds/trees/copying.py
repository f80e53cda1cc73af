"""The kernels that copy the nodes of trees in level form into a batch.

`counts` and `slots` are (2, L): the real nodes and the room in each level, inner in row 0 and leaves in
row 1. `places` is (L, `PLACE`): for each level, where its nodes go in the output.
"""

from typing import NamedTuple

import numpy as np

from loader.fields.block import FEATURES, Block
from loader.jit import Pointer, brief_kernel, copy_run, fill, inline, kernel, pointer, prefetch
from loader.kinds.trees.forest import INNER, LEAVES

# The columns of `places`. For a level's inner nodes, its leaves, and all its nodes in breadth-first order,
# they are where the run starts, how far it is filled, and where its room ends.
PLACE = 9
OF_INNER, OF_LEAVES, OF_ALL = 0, 3, 6
START, AT, END = 0, 1, 2

_STEP = 16
_TREES_AHEAD = 4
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
    counts = np.empty((2, depth), np.int64)
    fill(counts, 0, 2 * depth, 0)
    of_inner, of_leaves = pointer(counts, 0), pointer(counts, depth)
    for row in rows:
        first = level_offsets[row]
        for level in range(level_offsets[row + 1] - first):
            of_inner[level] += pointer(inner, first)[level]
            if len(leaves):
                of_leaves[level] += pointer(leaves, first)[level]
    if not len(leaves):
        for level in range(depth):
            of_leaves[level] = (2 * of_inner[level - 1] if level else len(rows)) - of_inner[level]
    return counts


@inline
def _copy_short(target: Pointer, place: Pointer, width: int, source: Pointer, count: int, left: int) -> None:
    """Append `count` nodes to a run, from a source that has `left` more.

    Where there is room it copies whole steps, which need no call and few branches, and spoils what follows.
    """
    to, size = place[AT] * width, count * width
    if to + size + _STEP <= place[END] * width and size + _STEP <= left * width:
        done = 0
        while done <= size:
            copy_run(target, to + done, source, done, _STEP)
            done += _STEP
    else:
        copy_run(target, to, source, 0, size)


@inline
def lay_out(slots: np.ndarray, padded_width: int, places: np.ndarray) -> None:
    """Levels follow each other, in one output a sort, or in rows of `padded_width` if that is not 0."""
    inner = leaves = 0
    for level in range(slots.shape[1]):
        place, inner_room, leaf_room = pointer(places, PLACE * level), slots[0, level], slots[1, level]
        _open(pointer(place, OF_ALL), inner + leaves, inner_room + leaf_room)
        if padded_width:
            _open(pointer(place, OF_INNER), level * padded_width, inner_room)
            _open(pointer(place, OF_LEAVES), level * padded_width + inner_room, padded_width - inner_room)
        else:
            _open(pointer(place, OF_INNER), inner, inner_room)
            _open(pointer(place, OF_LEAVES), leaves, leaf_room)
        inner, leaves = inner + inner_room, leaves + leaf_room


@inline
def _open(place: Pointer, start: int, room: int) -> None:
    place[START], place[AT], place[END] = start, start, start + room


@inline
def copy_nodes(
    trees: Picked,
    places: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    shape: tuple[np.ndarray, np.ndarray] | None,
    numbers: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
) -> None:
    """Copy each node to its slot, and zero the other slots. One pass serves all, since runs are short.

    Args:
        rows: the nodes' (nodes, F) values, and the outputs for inner nodes and for leaves.
        shape: the block's "leaf" or "arity", and the output, which is in breadth-first order.
        numbers: the block's "nodes", int64 room for the largest tree, and the one output. Each tree's
            are counted on from the last one's.
    """
    picks, offsets, level_offsets, inner, leaves = trees
    total, width = rows[0].shape
    source, out_inner, out_leaves = pointer(rows[0], 0), pointer(rows[1], 0), pointer(rows[2], 0)
    before = 0
    for i in range(len(picks)):
        row, later = picks[i], picks[min(i + _TREES_AHEAD, len(picks) - 1)]
        base, first, ahead, end = offsets[row], level_offsets[row], offsets[later], offsets[later + 1]
        if shape is not None:
            prefetch(shape[0], ahead)
            prefetch(shape[0], (ahead + end) // 2)
            prefetch(shape[0], end - 1)
        if numbers is not None:
            for k in range(ahead, end, 16):
                prefetch(numbers[0], k)
            own, counted = pointer(numbers[0], base), pointer(numbers[1], 0)
            for k in range(offsets[row + 1] - base):
                counted[k] = own[k] + before
        read, size, fetched = base, 1, ahead * width
        for level in range(level_offsets[row + 1] - first):
            # A later tree is fetched a few lines a level, so that the copying goes on meanwhile.
            if fetched < end * width:
                for line in range(8):
                    prefetch(source, fetched + 16 * line)
                fetched += 128
            run = pointer(inner, first)[level]
            rest = pointer(leaves, first)[level] if len(leaves) else size - run
            place, middle = pointer(places, PLACE * level), read + run
            of_leaves, of_all = pointer(place, OF_LEAVES), pointer(place, OF_ALL)
            _copy_short(out_inner, place, width, pointer(source, read * width), run, total - read)
            _copy_short(out_leaves, of_leaves, width, pointer(source, middle * width), rest, total - middle)
            if shape is not None:
                _copy_short(
                    pointer(shape[1], 0), of_all, 1, pointer(shape[0], read), run + rest, total - read
                )
            if numbers is not None:
                out, room = pointer(numbers[2], 0), len(numbers[1]) + base
                _copy_short(out, place, 1, pointer(numbers[1], read - base), run, room - read)
                _copy_short(out, of_leaves, 1, pointer(numbers[1], middle - base), rest, room - middle)
            place[AT], of_leaves[AT], of_all[AT] = (
                place[AT] + run,
                of_leaves[AT] + rest,
                of_all[AT] + run + rest,
            )
            read, size = middle + rest, 2 * run
        before += read - base
    for level in range(len(places)):
        place, of_leaves = pointer(places, PLACE * level), pointer(places, PLACE * level + OF_LEAVES)
        fill(out_inner, place[AT] * width, place[END] * width, 0)
        fill(out_leaves, of_leaves[AT] * width, of_leaves[END] * width, 0)
        if numbers is not None:
            fill(numbers[2], of_leaves[AT], of_leaves[END], 0)


@kernel
def copy_labels(
    trees: Picked,
    slots: np.ndarray,
    padded_width: int,
    places: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """`labels` is as the `rows` of `copy_nodes`."""
    lay_out(slots, padded_width, places)
    copy_nodes(trees, places, labels, None, None)
