"""The kernels that fill a batch in each layout: its nodes, and the indices that tie its levels together.

`copying` says what `slots` and `places` are. `places` comes in empty, and so does `flags`, which has a byte
for each slot and one more.
"""

from typing import NamedTuple

import numpy as np

from loader.jit import Pointer, copy_run, fill, inline, kernel, pointer
from loader.kinds.trees.copying import AT, END, OF_ALL, OF_LEAVES, PLACE, START, Picked, copy_nodes, lay_out


class Levels(NamedTuple):
    """What packed and fixed batches of every shape of tree have."""

    inner: np.ndarray
    leaves: np.ndarray
    roots: np.ndarray
    inner_mask: np.ndarray
    leaf_mask: np.ndarray


class Padded(NamedTuple):
    contents: np.ndarray
    levels: np.ndarray
    children: np.ndarray
    n_inners: np.ndarray
    n_level: np.ndarray


@inline
def _fill_levels(
    features: np.ndarray,
    shape: tuple[np.ndarray, np.ndarray],
    trees: Picked,
    slots: np.ndarray,
    places: np.ndarray,
    out: Levels,
) -> None:
    """Level 0 has a free slot for each filler."""
    lay_out(slots, 0, places)
    copy_nodes(trees, places, (features, out.inner, out.leaves), shape, None)
    for level in range(len(places)):
        _mark(out.inner_mask, pointer(places, PLACE * level))
        _mark(out.leaf_mask, pointer(places, PLACE * level + OF_LEAVES))
    next_inner, next_leaf = 0, slots[0, 0]
    for i in range(len(out.roots)):
        if i < len(trees.rows):
            is_leaf = trees.offsets[trees.rows[i] + 1] - trees.offsets[trees.rows[i]] == 1
        else:
            is_leaf = next_inner == slots[0, 0]
        out.roots[i] = next_leaf if is_leaf else next_inner
        next_leaf += is_leaf
        next_inner += not is_leaf


@inline
def _mark(mask: np.ndarray, place: Pointer) -> None:
    fill(mask, place[START], place[AT], True)
    fill(mask, place[AT], place[END], False)


@inline
def _slots_of(flags: np.ndarray, place: Pointer, first_leaf: int, out: Pointer) -> int:
    """Write the slots of a level's real nodes, breadth first, and count them. A leaf's flag is 1."""
    leaf, count = pointer(flags, place[OF_ALL + START]), place[OF_ALL + AT] - place[OF_ALL + START]
    leaves = 0
    for i in range(count):  # Only this much must go one by one. The next loop vectorises.
        out[i] = leaves
        leaves += leaf[i]
    for i in range(count):
        out[i] = first_leaf + out[i] if leaf[i] else i - out[i]
    return count


@kernel
def fill_binary(
    features: np.ndarray,
    leaf: np.ndarray,
    trees: Picked,
    slots: np.ndarray,
    places: np.ndarray,
    flags: np.ndarray,
    out: Levels,
    children: np.ndarray,
) -> None:
    """Fill a packed or fixed batch of binary trees."""
    _fill_levels(features, (leaf, flags), trees, slots, places, out)
    for level in range(1, len(places)):
        pairs = pointer(children, 2 * places[level - 1, START])
        real = _slots_of(flags, pointer(places, PLACE * level), slots[0, level], pairs)
        # Padding goes round the level, so that no row collects the gradients of many.
        room, size = 2 * slots[0, level - 1], slots[0, level] + slots[1, level]
        for begin in range(real, room, size):
            for i in range(min(size, room - begin)):
                pairs[begin + i] = i


@kernel
def fill_general(
    features: np.ndarray,
    arity: np.ndarray,
    trees: Picked,
    slots: np.ndarray,
    places: np.ndarray,
    flags: np.ndarray,
    arities: np.ndarray,
    out: Levels,
    parents: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Fill a packed or fixed batch of general trees. `arities` is int32 room for all slots.

    A level with padding must have some among the inner slots of the level before.
    """
    _fill_levels(features, (arity, arities), trees, slots, places, out)
    top, counts, marks = slots[0, 0] + slots[1, 0], pointer(arities, 0), pointer(flags, 0)
    fill(parents, 0, top, -1)
    for level in range(1, len(places)):
        place, above = pointer(places, PLACE * level), pointer(places, PLACE * (level - 1) + OF_ALL)
        begin, size = place[OF_ALL + START], slots[0, level] + slots[1, level]
        own, child = pointer(parents, begin), pointer(edges, begin - top)
        parent = pointer(edges, edges.shape[1] + begin - top)
        for i in range(begin, place[OF_ALL + AT]):
            marks[i] = counts[i] == 0
        real = _slots_of(flags, place, slots[0, level], child)
        # Each first child is marked and the marks are counted, since a loop a parent is mispredicted.
        fill(marks, begin, begin + real, 0)
        position, number = begin, -1
        for i in range(above[START], above[AT]):
            marks[position] = 1
            position += counts[i]
        for i in range(real):
            number += marks[begin + i]
            parent[i] = own[child[i]] = number
        # The padding is shared out evenly among the parents that are padding.
        real_inner = place[AT] - place[START]
        idle, free_inner, credit = slots[0, level - 1] - number - 1, slots[0, level] - real_inner, 0
        for i in range(real, size):
            if credit <= 0:
                number += 1
                credit += size - real
            credit -= idle
            child[i], parent[i] = -1, number
            own[real_inner + i - real if i - real < free_inner else i] = number


@kernel
def fill_padded(
    features: np.ndarray,
    leaf: np.ndarray,
    nodes: np.ndarray,
    trees: Picked,
    counts: np.ndarray,
    places: np.ndarray,
    flags: np.ndarray,
    scratch: np.ndarray,
    fillers: int,
    out: Padded,
) -> None:
    """Fill a padded batch. A filler is a one-node tree of zeros. `scratch` is int64 room for all nodes."""
    depth, width = out.levels.shape
    lay_out(counts, width, places)
    copy_nodes(
        trees, places, (features, out.contents, out.contents), (leaf, flags), (nodes, scratch, out.levels)
    )
    pairs, found = pointer(out.children, 0), pointer(scratch, 0)
    fill(pairs, 0, 2 * len(out.children), -1)
    for level in range(depth):
        out.n_inners[level], out.n_level[level] = counts[0, level], counts[0, level] + counts[1, level]
        if level:
            _slots_of(flags, pointer(places, PLACE * level), counts[0, level], found)
            parents = pointer(out.levels, (level - 1) * width)
            for slot in range(counts[0, level - 1]):
                copy_run(pairs, 2 * parents[slot], found, 2 * slot, 2)
    for i in range(fillers):
        out.levels[0, len(trees.rows) + i] = len(out.children) - fillers + i
    out.n_level[0] += fillers
