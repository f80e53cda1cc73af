"""The kernels that copy trees in level form into a batch.

`counts` and `slots` are (2, L): the real nodes and the room in each level, inner in row 0 and leaves in
row 1. `starts` is where each of those runs begins in the output. Features are copied as 32-bit words, so
that one compiled kernel serves every type.
"""

import numpy as np

from loader.engine.jit import brief_kernel, copy_run, inline, kernel, prefetch


@brief_kernel
def count_nodes(inner: np.ndarray, depths: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The `counts` of these trees."""
    depth = 1
    for row in rows:
        depth = max(depth, depths[row + 1] - depths[row])
        prefetch(inner, depths[row])
    counts = np.zeros((2, depth), np.int64)
    for row in rows:
        levels = inner[depths[row] : depths[row + 1]]
        for level in range(len(levels)):
            counts[0, level] += levels[level]
    for level in range(depth):
        counts[1, level] = (2 * counts[0, level - 1] if level else len(rows)) - counts[0, level]
    return counts


@inline
def _clear(target: np.ndarray, start: int, stop: int) -> None:
    part = target[start:stop]
    for i in range(len(part)):
        part[i] = 0


@kernel
def copy_nodes(
    words: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    depths: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    out_inner: np.ndarray,
    out_leaves: np.ndarray,
) -> None:
    """Copy each node's row of `words` to its slot in the flat outputs, and zero the other slots."""
    width = words.shape[1]
    source = words.reshape(-1)
    at = starts * width
    for i in range(len(rows)):
        row, following = rows[i], rows[min(i + 1, len(rows) - 1)]
        read, size = offsets[row] * width, width
        # The next tree is fetched a few lines a level, so that the copying goes on meanwhile.
        ahead, end = offsets[following] * width, offsets[following + 1] * width
        for level in range(depths[row + 1] - depths[row]):
            for line in range(8):
                prefetch(source, min(ahead + 16 * line, end))
            ahead += 128
            run = inner[depths[row] + level] * width
            copy_run(out_inner, at[0, level], source, read, run)
            copy_run(out_leaves, at[1, level], source, read + run, size - run)
            at[0, level] += run
            at[1, level] += size - run
            read += size
            size = 2 * run
    for level in range(slots.shape[1]):
        _clear(out_inner, at[0, level], (starts[0, level] + slots[0, level]) * width)
        _clear(out_leaves, at[1, level], (starts[1, level] + slots[1, level]) * width)


@inline
def _starts(slots: np.ndarray) -> np.ndarray:
    starts = np.zeros_like(slots)
    for level in range(1, slots.shape[1]):
        for sort in range(2):
            starts[sort, level] = starts[sort, level - 1] + slots[sort, level - 1]
    return starts


@inline
def _child_slots(
    leaf: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    depths: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the two child slots of each real inner node to the flat `out`, from `starts` on.

    The flags of each level are first gathered into one run, so that the loop over them is a long one.
    """
    flags = np.empty(len(out), np.uint8)
    at = 2 * starts
    for row in rows:
        prefetch(leaf, offsets[row])
        prefetch(leaf, offsets[row] + 64)
        prefetch(leaf, offsets[row + 1] - 1)
    for row in rows:
        read = offsets[row] + 1
        for level in range(depths[row + 1] - depths[row] - 1):
            run = 2 * inner[depths[row] + level]
            copy_run(flags, at[level], leaf, read, run)
            at[level] += run
            read += run
    for level in range(slots.shape[1] - 1):
        marks, target = flags[2 * starts[level] : at[level]], out[2 * starts[level] : at[level]]
        first_leaf, leaves = slots[0, level + 1], np.int64(0)
        for i in range(len(marks)):
            is_leaf = np.int64(marks[i])
            as_inner = i - leaves
            target[i] = as_inner + ((first_leaf + leaves - as_inner) & -is_leaf)
            leaves += is_leaf


@kernel
def fill_packed(
    words: np.ndarray,
    leaf: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    depths: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    slots: np.ndarray,
    out_inner: np.ndarray,
    out_leaves: np.ndarray,
    children: np.ndarray,
    roots: np.ndarray,
    inner_mask: np.ndarray,
    leaf_mask: np.ndarray,
) -> np.ndarray:
    """Fill a packed or fixed batch, and return its `starts`. Level 0 has a free slot for each filler."""
    starts = _starts(slots)
    copy_nodes(
        words, offsets, inner, depths, rows, starts, slots, out_inner.reshape(-1), out_leaves.reshape(-1)
    )
    pairs = children.reshape(-1)
    _child_slots(leaf, offsets, inner, depths, rows, slots, starts[0], pairs)
    for level in range(slots.shape[1]):
        real = (counts[0, level], counts[1, level]) if level < counts.shape[1] else (0, 0)
        for sort, mask in enumerate((inner_mask, leaf_mask)):
            marks, filled = mask[starts[sort, level] : starts[sort, level] + slots[sort, level]], real[sort]
            for i in range(len(marks)):
                marks[i] = i < filled
        if slots[0, level] > real[0]:
            # Padding goes round the next level, so that no row collects the gradients of many.
            padding = pairs[2 * (starts[0, level] + real[0]) : 2 * (starts[0, level] + slots[0, level])]
            size = slots[0, level + 1] + slots[1, level + 1]
            for begin in range(0, len(padding), size):
                lap = padding[begin : begin + size]
                for i in range(len(lap)):
                    lap[i] = i
    next_inner, next_leaf = 0, slots[0, 0]
    for i in range(len(roots)):
        is_leaf = leaf[offsets[rows[i]]] == 1 if i < len(rows) else next_inner == slots[0, 0]
        roots[i] = next_leaf if is_leaf else next_inner
        next_leaf += is_leaf
        next_inner += not is_leaf
    return starts


@kernel
def fill_padded(
    words: np.ndarray,
    leaf: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    depths: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    fillers: int,
    contents: np.ndarray,
    levels: np.ndarray,
    children: np.ndarray,
    n_inners: np.ndarray,
    n_level: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill a padded batch, and return its `starts` and `slots`. A filler is a one-node tree of zeros."""
    depth, width = levels.shape
    starts, slots = np.empty_like(counts), np.empty_like(counts)
    for level in range(depth):
        n_inners[level], n_level[level] = counts[0, level], counts[0, level] + counts[1, level]
        starts[0, level], starts[1, level] = level * width, level * width + counts[0, level]
        slots[0, level], slots[1, level] = counts[0, level], width - counts[0, level]
    flat = contents.reshape(-1)
    copy_nodes(words, offsets, inner, depths, rows, starts, slots, flat, flat)

    # Node numbers: each tree's are offset in one long loop, then copied run by run as the features were.
    numbers = np.empty(len(children), np.int64)
    ends, own_depths = np.zeros(len(rows) + 1, np.int64), np.zeros(len(rows) + 1, np.int64)
    for i in range(len(rows)):
        following = rows[min(i + 2, len(rows) - 1)]
        for ahead in range(offsets[following], offsets[following + 1], 16):
            prefetch(nodes, ahead)
        own, base = nodes[offsets[rows[i]] : offsets[rows[i] + 1]], ends[i]
        target = numbers[base : base + len(own)]
        for k in range(len(own)):
            target[k] = own[k] + base
        ends[i + 1] = base + len(own)
        own_depths[i + 1] = own_depths[i] + depths[rows[i] + 1] - depths[rows[i]]
    own_inner = np.empty(own_depths[-1], np.int32)
    for i in range(len(rows)):
        copy_run(own_inner, own_depths[i], inner, depths[rows[i]], own_depths[i + 1] - own_depths[i])
    flat = levels.reshape(-1).view(np.uint32)
    number_words = numbers.view(np.uint32).reshape(-1, 2)
    copy_nodes(number_words, ends, own_inner, own_depths, np.arange(len(rows)), starts, slots, flat, flat)
    for i in range(fillers):
        levels[0, len(rows) + i] = ends[-1] + i
    n_level[0] += fillers

    by_slot, firsts = np.empty(2 * counts[0].sum(), np.int64), _starts(counts)[0]
    _child_slots(leaf, offsets, inner, depths, rows, counts, firsts, by_slot)
    pairs = children.reshape(-1)
    for i in range(len(pairs)):
        pairs[i] = -1
    for level in range(depth):
        parents, found = levels[level], by_slot[2 * firsts[level] :]
        for slot in range(counts[0, level]):
            copy_run(pairs, 2 * parents[slot], found, 2 * slot, 2)
    return starts, slots
