"""The kernels that fill a batch in each layout: its nodes, and the indices that tie its levels together.

`copying` says what `counts`, `slots` and `starts` are.
"""

from typing import NamedTuple

import numpy as np

from loader.engine.jit import copy_run, inline, kernel, prefetch
from loader.trees.copying import Picked, copy_nodes, copy_short, fill, starts_of


class Levels(NamedTuple):
    """What packed and fixed batches of every shape of tree have. Features are seen as words."""

    inner: np.ndarray
    leaves: np.ndarray
    roots: np.ndarray
    inner_mask: np.ndarray
    leaf_mask: np.ndarray


class Padded(NamedTuple):
    """A padded batch. Contents are seen as words."""

    contents: np.ndarray
    levels: np.ndarray
    children: np.ndarray
    n_inners: np.ndarray
    n_level: np.ndarray


@kernel
def _fill_levels(
    words: np.ndarray, trees: Picked, counts: np.ndarray, slots: np.ndarray, out: Levels
) -> np.ndarray:
    """Returns the `starts`. Level 0 has a free slot for each filler."""
    starts = starts_of(slots)
    copy_nodes(words, trees, starts, slots, out.inner.reshape(-1), out.leaves.reshape(-1))
    for sort, mask in enumerate((out.inner_mask, out.leaf_mask)):
        fill(mask, 0, len(mask), False)
        for level in range(counts.shape[1]):
            fill(mask, starts[sort, level], starts[sort, level] + counts[sort, level], True)
    next_inner, next_leaf = 0, slots[0, 0]
    for i in range(len(out.roots)):
        if i < len(trees.rows):
            is_leaf = trees.offsets[trees.rows[i] + 1] - trees.offsets[trees.rows[i]] == 1
        else:
            is_leaf = next_inner == slots[0, 0]
        out.roots[i] = next_leaf if is_leaf else next_inner
        next_leaf += is_leaf
        next_inner += not is_leaf
    return starts


@inline
def _slots_of(leaf: np.ndarray, first_leaf: int, out: np.ndarray) -> None:
    """The slots of a level's nodes, given in breadth-first order whether each is a leaf."""
    next_inner, next_leaf = np.int64(0), np.int64(first_leaf)
    for i in range(len(leaf)):
        is_leaf = np.int64(leaf[i])
        out[i] = next_inner ^ ((next_inner ^ next_leaf) & -is_leaf)
        next_leaf += is_leaf
        next_inner += 1 - is_leaf


@kernel
def _child_slots(
    leaf: np.ndarray, trees: Picked, slots: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    """Write the two child slots of each real inner node to the flat `out`, from `starts` on.

    The flags of each level are first gathered into one run, so that the loop over them is a long one.
    """
    rows, offsets, level_offsets, inner, _ = trees
    flags = np.empty(len(out), np.uint8)
    at = 2 * starts
    for row in rows:
        prefetch(leaf, offsets[row])
        prefetch(leaf, offsets[row] + 64)
        prefetch(leaf, offsets[row + 1] - 1)
    for row in rows:
        read, first = offsets[row] + 1, level_offsets[row]
        for level in range(level_offsets[row + 1] - first - 1):
            run = 2 * inner[np.uintp(first + level)]
            copy_short(flags, at[level], 2 * starts[level + 1], leaf, read, run)
            at[level] += run
            read += run
    for level in range(slots.shape[1] - 1):
        _slots_of(
            flags[2 * starts[level] : at[level]], slots[0, level + 1], out[2 * starts[level] : at[level]]
        )


@kernel
def fill_binary(
    words: np.ndarray,
    leaf: np.ndarray,
    trees: Picked,
    counts: np.ndarray,
    slots: np.ndarray,
    out: Levels,
    children: np.ndarray,
) -> np.ndarray:
    """Fill a packed or fixed batch of binary trees, and return its `starts`."""
    starts = _fill_levels(words, trees, counts, slots, out)
    pairs = children.reshape(-1)
    _child_slots(leaf, trees, slots, starts[0], pairs)
    for level in range(slots.shape[1] - 1):
        real = counts[0, level] if level < counts.shape[1] else 0
        # Padding goes round the next level, so that no row collects the gradients of many.
        padding = pairs[2 * (starts[0, level] + real) : 2 * (starts[0, level] + slots[0, level])]
        size = slots[0, level + 1] + slots[1, level + 1]
        for begin in range(0, len(padding), size):
            lap = padding[begin : begin + size]
            for i in range(len(lap)):
                lap[i] = i
    return starts


@kernel
def fill_general(
    words: np.ndarray,
    arity: np.ndarray,
    trees: Picked,
    counts: np.ndarray,
    slots: np.ndarray,
    out: Levels,
    parents: np.ndarray,
    edges: np.ndarray,
) -> np.ndarray:
    """Fill a packed or fixed batch of general trees, and return its `starts`.

    A level with padding must have some among the inner slots of the level before.
    """
    starts = _fill_levels(words, trees, counts, slots, out)
    rows, offsets, level_offsets, inner, leaves = trees
    firsts = starts[0] + starts[1]
    arities, at, ends = np.empty(len(parents), np.int32), firsts.copy(), firsts + slots[0] + slots[1]
    for row in rows:
        read, first = offsets[row], level_offsets[row]
        for level in range(level_offsets[row + 1] - first):
            run = inner[np.uintp(first + level)] + leaves[np.uintp(first + level)]
            copy_short(arities, at[level], ends[level], arity, read, run)
            at[level] += run
            read += run
    top = slots[0, 0] + slots[1, 0]
    fill(parents, 0, top, -1)
    flags, marks = np.empty(len(parents), np.uint8), np.zeros(len(parents) + 1, np.uint8)
    for i in range(len(flags)):
        flags[i] = arities[i] == 0
    for level in range(1, slots.shape[1]):
        begin, real, size = firsts[level], at[level] - firsts[level], slots[0, level] + slots[1, level]
        own = parents[begin : begin + size]
        child, parent = edges[0, begin - top : begin - top + size], edges[1, begin - top : begin - top + size]
        _slots_of(flags[begin : begin + real], slots[0, level], child)
        # Each first child is marked and the marks are counted, since a loop a parent is mispredicted.
        position, number = begin, -1
        for count in arities[firsts[level - 1] : at[level - 1]]:
            marks[np.uintp(position)] = 1
            position += count
        marks[position] = 0
        for i in range(real):
            number += marks[np.uintp(begin + i)]
            parent[i] = own[np.uintp(child[i])] = number
        # The padding is shared out evenly among the parents that are padding.
        real_inner = counts[0, level] if real else 0
        idle, free_inner, credit = slots[0, level - 1] - number - 1, slots[0, level] - real_inner, 0
        for i in range(real, size):
            if credit <= 0:
                number += 1
                credit += size - real
            credit -= idle
            child[i], parent[i] = -1, number
            own[real_inner + i - real if i - real < free_inner else i] = number
    return starts


@kernel
def fill_padded(
    words: np.ndarray,
    leaf: np.ndarray,
    nodes: np.ndarray,
    trees: Picked,
    counts: np.ndarray,
    fillers: int,
    out: Padded,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill a padded batch, and return its `starts` and `slots`. A filler is a one-node tree of zeros."""
    rows, offsets, level_offsets, inner, leaves = trees
    levels = out.levels
    depth, width = levels.shape
    starts, slots = np.empty_like(counts), np.empty_like(counts)
    for level in range(depth):
        out.n_inners[level], out.n_level[level] = counts[0, level], counts[0, level] + counts[1, level]
        starts[0, level], starts[1, level] = level * width, level * width + counts[0, level]
        slots[0, level], slots[1, level] = counts[0, level], width - counts[0, level]
    flat = out.contents.reshape(-1)
    copy_nodes(words, trees, starts, slots, flat, flat)

    # Node numbers: each tree's are offset in one long loop, then copied run by run as the features were.
    numbers = np.empty(len(out.children), np.int64)
    ends, level_ends = np.zeros(len(rows) + 1, np.int64), np.zeros(len(rows) + 1, np.int64)
    for i in range(len(rows)):
        following = rows[min(i + 2, len(rows) - 1)]
        for ahead in range(offsets[following], offsets[following + 1], 16):
            prefetch(nodes, ahead)
        own, base = nodes[offsets[rows[i]] : offsets[rows[i] + 1]], ends[i]
        target = numbers[base : base + len(own)]
        for k in range(len(own)):
            target[k] = own[k] + base
        ends[i + 1] = base + len(own)
        level_ends[i + 1] = level_ends[i] + level_offsets[rows[i] + 1] - level_offsets[rows[i]]
    own_inner = np.empty(level_ends[-1], np.int32)
    for i in range(len(rows)):
        copy_run(own_inner, level_ends[i], inner, level_offsets[rows[i]], level_ends[i + 1] - level_ends[i])
    flat = levels.reshape(-1).view(np.uint32)
    gathered = Picked(np.arange(len(rows)), ends, level_ends, own_inner, leaves)
    copy_nodes(numbers.view(np.uint32).reshape(-1, 2), gathered, starts, slots, flat, flat)
    for i in range(fillers):
        levels[0, len(rows) + i] = ends[-1] + i
    out.n_level[0] += fillers

    by_slot, firsts = np.empty(2 * counts[0].sum(), np.int64), starts_of(counts)[0]
    _child_slots(leaf, trees, counts, firsts, by_slot)
    pairs = out.children.reshape(-1)
    fill(pairs, 0, len(pairs), -1)
    for level in range(depth):
        parents, found = levels[level], by_slot[2 * firsts[level] :]
        for slot in range(counts[0, level]):
            copy_run(pairs, 2 * parents[slot], found, 2 * slot, 2)
    return starts, slots
