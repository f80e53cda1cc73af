"""Kernels for general trees: from each node's parent to the level form, and back. See `forest`."""

import numpy as np

from loader.fields.block import longest
from loader.jit import inline, kernel

FAULTS = (
    "",
    "the tree has no nodes",
    "the parent of node {} is out of range (rows count from 0, and the root's parent is -1)",
    "the tree has two roots: node {} is the second whose parent is -1",
    "the tree has a cycle through node {}",
    "the tree has no root, whose parent is -1, but a cycle through node {}",
)


@kernel
def walk(
    parents: np.ndarray, offsets: np.ndarray, rows: np.ndarray, nodes: np.ndarray, arity: np.ndarray
) -> tuple[int, int, int]:
    """Put the trees in level order. Returns (tree, fault, node), with fault 0 if all is well."""
    most = longest(offsets) + 2
    first, children = np.empty(most, np.int64), np.empty(most, np.int64)
    queue, leaves = np.empty(most, np.int64), np.empty(most, np.int64)
    for tree in range(len(offsets) - 1):
        base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        if size == 0:
            return tree, 1, 0
        own, roots = parents[base : base + size], 0
        for node in range(size + 2):
            first[node] = 0
        for node in range(size):
            if not -1 <= own[node] < size:
                return tree, 2, node
            if own[node] == -1:
                if roots:
                    return tree, 3, node
                queue[0], roots = node, 1
            else:
                first[own[node] + 2] += 1
        # A counting sort, after which a node's children are children[first[node] : first[node + 1]].
        for node in range(size):
            first[node + 2] += first[node + 1]
        for node in range(size):
            if own[node] >= 0:
                children[first[own[node] + 1]] = node
                first[own[node] + 1] += 1
        begin, end = 0, roots
        while begin < end:
            kept, aside = begin, 0
            for i in range(begin, end):
                node = queue[i]
                count = first[node + 1] - first[node]
                arity[base + i] = count
                queue[kept] = leaves[aside] = node
                kept += count > 0
                aside += count == 0
            for i in range(aside):
                queue[kept + i] = leaves[i]
            reached = end
            for i in range(begin, kept):
                for child in range(first[queue[i]], first[queue[i] + 1]):
                    queue[reached] = children[child]
                    reached += 1
            begin, end = end, reached
        if end < size:
            return tree, 4 if roots else 5, _on_a_cycle(own, queue[:end])
        for i in range(size):
            nodes[base + i] = queue[i]
            rows[base + i] = base + queue[i]
    return 0, 0, 0


@inline
def _on_a_cycle(parents: np.ndarray, reached: np.ndarray) -> int:
    """Climb from a node that is not under the root until the way repeats."""
    seen = np.zeros(len(parents), np.bool_)
    for i in range(len(reached)):
        seen[reached[i]] = True
    node = 0
    while seen[node]:
        node += 1
    while not seen[node]:
        seen[node] = True
        node = parents[node]
    return node


@kernel
def count_levels(
    nodes: np.ndarray,
    arity: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    leaves: np.ndarray,
    level_offsets: np.ndarray,
) -> int:
    """Fill in the inner nodes and leaves of each level. Returns the first damaged tree, or -1."""
    levels, seen_in = 0, np.zeros(longest(offsets), np.int64)
    for tree in range(len(offsets) - 1):
        base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        for i in range(base, base + size):
            if not (0 <= nodes[i] < size and 0 <= arity[i] < size) or seen_in[nodes[i]] > tree:
                return tree
            seen_in[nodes[i]] = tree + 1
        begin, end = 0, 1
        while begin < end <= size:
            count = below = 0
            for i in range(base + begin, base + end):
                count += arity[np.uintp(i)] > 0
                below += arity[np.uintp(i)]
            inner[levels], leaves[levels] = count, end - begin - count
            levels += 1
            begin, end = end, end + below
        if begin != end or end != size:
            return tree
        level_offsets[tree + 1] = levels
    return -1


@kernel
def link(
    nodes: np.ndarray,
    arity: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    level_offsets: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Fill in the parent of each node but the roots, by original rows."""
    for tree in range(len(offsets) - 1):
        base = begin = offsets[tree]
        end = begin + 1
        for level in range(level_offsets[tree], level_offsets[tree + 1] - 1):
            parent, child, next_inner, next_leaf = begin, end, end, end + inner[level + 1]
            for i in range(begin, end):
                for _ in range(arity[i]):
                    is_leaf = np.int64(arity[child] == 0)
                    parents[base + nodes[next_leaf if is_leaf else next_inner]] = nodes[parent]
                    next_leaf += is_leaf
                    next_inner += 1 - is_leaf
                    child += 1
                parent += arity[i] > 0
            begin, end = end, child
