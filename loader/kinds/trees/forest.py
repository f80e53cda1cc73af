"""Trees in their two forms, and the checked way from one to the other.

The plain form has nodes in any order: a `Forest` of binary trees with the rows of their children, or a
`GeneralForest` with the rows of their parents. Blocks hold the level form: each tree's nodes level by level,
inner nodes before leaves, so that a batch is built by copying two runs a level. Its `Ragged` entries are

- "features", "nodes" (the row in the plain form) and perhaps "node_labels": one entry a node, in that order;
- the whole shape, breadth first: entry 0 is the root, and then come the children of each inner node in turn.
  Binary trees have "leaf", which is 1 for a leaf, and general trees "arity", the number of children;
- "inner": the inner nodes in each level; and for general trees "leaves", likewise.

The batch kernels trust the level form, so everything that makes one goes through this module.
"""

from typing import NamedTuple

import numpy as np

from loader.errors import RowError
from loader.fields.block import FEATURES, LAST, Block, Ragged, allocate, longest
from loader.fields.gathering import gather_into
from loader.jit import copy_run, kernel, pointer
from loader.kinds.trees import parents as general

NODES, NODE_LABELS, LEAF, ARITY, INNER, LEAVES = "nodes", "node_labels", "leaf", "arity", "inner", "leaves"

_FAULTS: tuple[str, ...] = (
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
    """A checked forest, level by level. `rows` are rows of the whole forest, `nodes` rows of each tree.

    `shape` is the values of the entry `shape_name`: "leaf" or "arity".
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
        result, faults = Walk(rows, nodes, allocate(count, np.uint8), LEAF), _FAULTS
        scratch = np.empty((3, longest(forest.offsets) + 1), np.int64)
        tree, fault, node = _walk(*forest, scratch, rows, nodes, result.shape)
    else:
        result, faults = Walk(rows, nodes, allocate(count, np.int32), ARITY), general.FAULTS
        tree, fault, node = general.walk(*forest, rows, nodes, result.shape)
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
    """A block from per-node entries that claim to be in level form, which is checked."""
    block: Block = {name: Ragged(values, offsets) for name, values in entries.items()}
    nodes, level_offsets = entries[NODES], np.zeros(len(offsets), np.int64)
    if LEAF in entries:
        counts = {INNER: np.empty((len(nodes) + len(offsets)) // 2, np.int32)}
        faulty = _count_levels(nodes, entries[LEAF], offsets, counts[INNER], level_offsets)
        block[LAST] = offsets[1:] - offsets[:-1] == 1
    else:
        counts = {INNER: np.empty(len(nodes), np.int32), LEAVES: np.empty(len(nodes), np.int32)}
        faulty = general.count_levels(
            nodes, entries[ARITY], offsets, counts[INNER], counts[LEAVES], level_offsets
        )
    if faulty >= 0:
        raise RowError(faulty, "the saved tree is damaged")
    for name, values in counts.items():
        block[name] = Ragged(values[: level_offsets[-1]], level_offsets)
    return block


def from_levels(block: Block) -> tuple[Forest | GeneralForest, np.ndarray, np.ndarray | None]:
    """The forest, features and node labels, by their original rows."""
    nodes, offsets = block[NODES]
    forest: Forest | GeneralForest
    if LEAF in block:
        forest = Forest(np.full((len(nodes), 2), -1, np.int64), offsets, nodes[offsets[:-1]].astype(np.int64))
        _link(nodes, block[LEAF].values, offsets, *block[INNER], forest.children)
    else:
        forest = GeneralForest(np.full(len(nodes), -1, np.int64), offsets)
        general.link(nodes, block[ARITY].values, offsets, *block[INNER], forest.parents)
    places = np.zeros(len(nodes), np.int64)
    places[nodes + np.repeat(offsets[:-1], np.diff(offsets))] = np.arange(len(nodes))
    labels = block[NODE_LABELS].values[places] if NODE_LABELS in block else None
    return forest, block[FEATURES].values[places], labels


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
def _walk(
    children: np.ndarray,
    offsets: np.ndarray,
    roots: np.ndarray,
    scratch: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    leaf: np.ndarray,
) -> tuple[int, int, int]:
    """Returns (tree, fault, node), with fault 0 if all is well."""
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
    nodes: np.ndarray, leaf: np.ndarray, offsets: np.ndarray, inner: np.ndarray, level_offsets: np.ndarray
) -> int:
    """Fill in the inner nodes of each level. Returns the first tree that is not well formed, or -1."""
    levels = 0
    for tree in range(len(offsets) - 1):
        base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
        # In range, which safety needs. Equal sums of squares stand for "each number once": they vectorise.
        own, flags, outside, excess = pointer(nodes, base), pointer(leaf, base), False, 0
        for i in range(size):
            outside |= (own[i] < 0) | (own[i] >= size) | (flags[i] > 1)
            excess += own[i] * own[i] - i * i
        if outside or excess:
            return tree
        begin, end = 0, 1
        while begin < end <= size:
            count = end - begin
            for i in range(begin, end):
                count -= flags[i]
            inner[levels] = count
            levels += 1
            begin, end = end, end + 2 * count
        if begin != end or end != size:
            return tree
        level_offsets[tree + 1] = levels
    return -1


@kernel
def _link(
    nodes: np.ndarray,
    leaf: np.ndarray,
    offsets: np.ndarray,
    inner: np.ndarray,
    level_offsets: np.ndarray,
    children: np.ndarray,
) -> None:
    for tree in range(len(offsets) - 1):
        base = begin = offsets[tree]
        end = begin + 1
        for level in range(level_offsets[tree], level_offsets[tree + 1] - 1):
            next_inner, next_leaf = end, end + inner[level + 1]
            for i in range(2 * inner[level]):
                is_leaf = np.int64(leaf[end + i])
                children[base + nodes[begin + i // 2], i % 2] = nodes[next_leaf if is_leaf else next_inner]
                next_leaf += is_leaf
                next_inner += 1 - is_leaf
            begin, end = end, end + 2 * inner[level]
