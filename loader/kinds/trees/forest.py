"""The two forms of trees, and checked conversions between them.

The plain form has nodes in any order: a `Forest` of binary trees with the rows of their children, or a
`GeneralForest` with the rows of their parents. Blocks hold the level form: each tree's nodes level by level,
inner nodes before leaves, so that a batch is built by copying two runs a level. Its `Ragged` entries are

- "features", "nodes" (the row in the plain form) and perhaps "node_labels": one entry a node, in that order;
- the whole shape, breadth first: entry 0 is the root, and then come the children of each inner node in turn.
  Binary trees have "leaf", which is 1 for a leaf, and general trees "arity", the number of children;
- "inner": the inner nodes in each level; and for general trees "leaves", likewise.

The batch kernels trust the level form, so it is made only here, where it is checked, and by `clustering`.
"""

from typing import NamedTuple

import numpy as np

from loader.errors import RowError
from loader.fields.block import FEATURES, LAST, Block, Ragged, allocate, longest
from loader.fields.gathering import gather_into
from loader.jit import copy_run, kernel, pointer
from loader.kinds.trees.parents import GENERAL_FAULTS, walk_general

NODES, NODE_LABELS, LEAF, ARITY, INNER, LEAVES = "nodes", "node_labels", "leaf", "arity", "inner", "leaves"

# Messages, by the fault codes of `_walk_binary`.
_BINARY_FAULTS: tuple[str, ...] = (
    "",
    "the tree has no nodes",
    "root_id is out of range",
    "node {} has a child index out of range",
    "node {} has one child, but a node needs two or none (-1, -1)",
    "the tree has a cycle through node {}",
    "node {} is a shared child: it has more than one parent",
    "node {} is not under the root: there is a second tree or a cycle, or root_id is wrong",
)


class Forest(NamedTuple):
    """Binary trees end to end. `children` is int64 (nodes, 2), and it and `roots` count within a tree."""

    children: np.ndarray
    offsets: np.ndarray
    roots: np.ndarray


class GeneralForest(NamedTuple):
    """Trees of any shape, end to end. `parents` is int64 (nodes,): a row within the tree, or -1."""

    parents: np.ndarray
    offsets: np.ndarray


class Walk(NamedTuple):
    """The result of a breadth-first traversal of a checked forest.

    Attributes:
        rows, nodes: in level order, each node's row in the whole forest, and in its own tree.
        shape, shape_name: the values and the name of the level form's entry "leaf" or "arity".
    """

    rows: np.ndarray
    nodes: np.ndarray
    shape: np.ndarray
    shape_name: str


def walk(forest: Forest | GeneralForest) -> Walk:
    """Check the trees and put them in level order."""
    count = (len(forest[0]),)
    rows, nodes = allocate(count, np.int64), allocate(count, np.int32)
    if isinstance(forest, Forest):
        result, faults = Walk(rows, nodes, allocate(count, np.uint8), LEAF), _BINARY_FAULTS
        scratch = np.empty((3, longest(forest.offsets) + 1), np.int64)
        tree, fault, node = _walk_binary(forest, scratch, rows, nodes, result.shape)
    else:
        result, faults = Walk(rows, nodes, allocate(count, np.int32), ARITY), GENERAL_FAULTS
        tree, fault, node = walk_general(*forest, rows, nodes, result.shape)
    if fault:
        raise RowError(tree, faults[fault].format(node))
    return result


def to_levels(order: Walk, offsets: np.ndarray, features: np.ndarray, labels: np.ndarray | None) -> Block:
    """The level form of a forest with these (nodes, F) features and (nodes,) labels."""
    ordered = allocate(features.shape, features.dtype)
    gather_into(np.ascontiguousarray(features), order.rows, len(ordered), ordered)
    entries = {FEATURES: ordered, NODES: order.nodes, order.shape_name: order.shape}
    return level_block(entries if labels is None else {**entries, NODE_LABELS: labels[order.rows]}, offsets)


def level_block(entries: dict[str, np.ndarray], offsets: np.ndarray) -> Block:
    """Check that these per-node entries are in level form, and make a block with the levels' counts."""
    block: Block = {name: Ragged(values, offsets) for name, values in entries.items()}
    nodes, binary = entries[NODES], LEAF in entries
    names = [INNER] if binary else [INNER, LEAVES]
    counts, level_offsets = np.empty((len(names), len(nodes)), np.int32), np.zeros(len(offsets), np.int64)
    seen_in = None if binary else np.zeros(longest(offsets), np.int64)
    faulty = _count_levels(nodes, entries[LEAF if binary else ARITY], offsets, seen_in, counts, level_offsets)
    if faulty >= 0:
        raise RowError(faulty, "the saved tree is damaged")
    if binary:
        block[LAST] = offsets[1:] - offsets[:-1] == 1
    for name, values in zip(names, counts, strict=True):
        block[name] = Ragged(values[: level_offsets[-1]].copy(), level_offsets)
    return block


def leaf_counts(block: Block) -> np.ndarray:
    """The number of leaves in each level, to go with the entry "inner"."""
    if LEAVES in block:
        return block[LEAVES].values
    inner, level_offsets = block[INNER]
    sizes = 2 * np.roll(inner, 1)
    sizes[level_offsets[:-1]] = 1
    return sizes - inner


def leaf_mask(block: Block) -> np.ndarray:
    """Which nodes of a block are leaves, in level order."""
    runs = np.column_stack([block[INNER].values, leaf_counts(block)])
    return np.repeat(np.tile([False, True], len(runs)), runs.ravel())


def from_levels(block: Block) -> tuple[Forest | GeneralForest, np.ndarray, np.ndarray | None]:
    """The forest, features and node labels, by their original rows."""
    nodes, offsets = block[NODES]
    roots, bases = offsets[:-1], np.repeat(offsets[:-1], np.diff(offsets))
    rows, leaf_by_level = nodes + bases, leaf_mask(block)
    # Level order keeps the breadth-first order among the inner nodes, and among the leaves.
    leaf_by_breadth = block[LEAF].values.view(bool) if LEAF in block else block[ARITY].values == 0
    inner, breadth_first = np.flatnonzero(~leaf_by_level), np.empty_like(nodes)
    breadth_first[np.flatnonzero(~leaf_by_breadth)] = nodes.take(inner)
    breadth_first[np.flatnonzero(leaf_by_breadth)] = nodes.take(np.flatnonzero(leaf_by_level))
    # In breadth-first order, the nodes other than roots are the children of one inner node after another.
    forest: Forest | GeneralForest
    if LEAF in block:
        forest = Forest(np.full((len(nodes), 2), -1, np.int64), offsets, nodes[roots].astype(np.int64))
        forest.children[rows.take(inner)] = np.delete(breadth_first, roots).reshape(-1, 2)
    else:
        forest = GeneralForest(np.full(len(nodes), -1, np.int64), offsets)
        forest.parents[np.delete(breadth_first + bases, roots)] = breadth_first.repeat(block[ARITY].values)
    places = np.zeros(len(nodes), np.int64)
    places[rows] = np.arange(len(nodes))
    labels = block[NODE_LABELS].values.take(places) if NODE_LABELS in block else None
    return forest, block[FEATURES].values.take(places, 0), labels


@kernel
def sum_upward(
    children: np.ndarray, order_rows: np.ndarray, nodes: np.ndarray, values: np.ndarray, where: np.ndarray
) -> None:
    """Set the inner nodes' (nodes, K) `values` to the sums of their children's, `where` it is true."""
    for i in range(len(order_rows) - 1, -1, -1):
        row = order_rows[i]
        if children[row, 0] >= 0:
            left, right = row - nodes[i] + children[row, 0], row - nodes[i] + children[row, 1]
            for k in range(values.shape[1]):
                if where[row, k]:
                    values[row, k] = values[left, k] + values[right, k]


@kernel
def _walk_binary(
    forest: Forest, scratch: np.ndarray, rows: np.ndarray, nodes: np.ndarray, leaf: np.ndarray
) -> tuple[int, int, int]:
    """Fill the arrays of a `Walk` by breadth-first search. Returns (tree, fault, node); fault 0 is none."""
    children, offsets, roots = forest
    room = scratch.shape[1]
    queue, leaves, parent = pointer(scratch, 0), pointer(scratch, room), pointer(scratch, 2 * room)
    for tree in range(len(roots)):
        base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        if size == 0:
            return tree, 1, 0
        if not 0 <= roots[tree] < size:
            return tree, 2, 0
        pairs, flags = pointer(children, 2 * base), pointer(leaf, base)
        for i in range(size):
            parent[i] = -1
        queue[0] = parent[roots[tree]] = roots[tree]
        begin, end = 0, 1
        while begin < end:
            # The level's inner nodes stay in the queue and its leaves go aside, without a branch.
            kept, aside = begin, 0
            for i in range(begin, end):
                node = queue[i]
                is_leaf = (pairs[2 * node] & pairs[2 * node + 1]) == -1
                flags[i] = is_leaf
                queue[kept] = leaves[aside] = node
                kept += not is_leaf
                aside += is_leaf
            copy_run(queue, kept, leaves, 0, aside)
            reached = end
            for i in range(begin, kept):
                node = queue[i]
                for side in range(2):
                    child = pairs[2 * node + side]
                    if not 0 <= child < size:
                        return tree, 4 if child == -1 else 3, node
                    if parent[child] >= 0:
                        while node != child and parent[node] != node:
                            node = parent[node]
                        return tree, 5 if node == child else 6, child
                    parent[child] = node
                    queue[reached] = child
                    reached += 1
            begin, end = end, reached
        if end < size:
            node = 0
            while parent[node] >= 0:
                node += 1
            return tree, 7, node
        for i in range(size):
            pointer(nodes, base)[i], pointer(rows, base)[i] = queue[i], base + queue[i]
    return 0, 0, 0


@kernel
def _count_levels(
    nodes: np.ndarray,
    shape: np.ndarray,
    offsets: np.ndarray,
    seen_in: np.ndarray | None,
    counts: np.ndarray,
    level_offsets: np.ndarray,
) -> int:
    """Count the inner nodes of each level, and a general tree's leaves. Returns the first bad tree, or -1.

    `seen_in` is `None` for binary trees. For general ones it is a zero for each node of the largest.
    """
    levels = 0
    for tree in range(len(offsets) - 1):
        base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        own, entries, outside, excess = pointer(nodes, base), pointer(shape, base), False, 0
        # Memory safety needs the node numbers in range, and each should occur once. For binary trees the
        # sum of their squares serves as a checksum of that, because it vectorises.
        for i in range(size):
            if seen_in is None:
                outside |= (own[i] < 0) | (own[i] >= size) | (entries[i] > 1)
                excess += own[i] * own[i] - i * i
            elif 0 <= own[i] < size and 0 <= entries[i] < size and seen_in[own[i]] <= tree:
                seen_in[own[i]] = tree + 1
            else:
                return tree
        if outside or excess:
            return tree
        begin, end = 0, 1
        while begin < end <= size:
            total = inner = 0
            for i in range(begin, end):
                total += entries[i]
                inner += entries[i] > 0
            if seen_in is None:  # The entries are leaf flags, not numbers of children.
                inner = end - begin - total
                total = 2 * inner
            else:
                counts[1, levels] = end - begin - inner
            counts[0, levels] = inner
            levels += 1
            begin, end = end, end + total
        if begin != end or end != size:
            return tree
        level_offsets[tree + 1] = levels
    return -1
