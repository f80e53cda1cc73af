"""Generalised kt clustering, in float64.

Within a jet each merge waits for the one before. So a group of jets is clustered in lockstep, and the
processor overlaps their work. A jet joins in when the others are down to its size, which gives all loops of a
step one length. No jet's result depends on its group. `neighbours` finds the pair to merge.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from loader.fields.block import LAST, Block, Ragged, allocate, longest
from loader.jit import Pointer, copy_run, inline, kernel, pointer
from loader.kinds.constituents.momenta import planes_of
from loader.kinds.trees import neighbours
from loader.kinds.trees.forest import INNER, LEAF, NODES, Forest
from loader.kinds.trees.neighbours import NONE, Slots, padded, slots_from

MAX_PARTICLES = neighbours.MOST_SLOTS
POWERS = {"kt": 1, "ca": 0, "antikt": -1}

_GROUP = 16


class _Nodes(NamedTuple):
    """For each jet of a group, from twice its first slot on: its particles, and then its merges.

    `sums` has `width` values a node, and `pairs` its two children. `size` counts the nodes of its subtree.
    `slot` counts within the jet, and is `NONE` for a node that has merged.
    """

    sums: Pointer
    width: int
    pt2: Pointer
    pairs: Pointer
    size: Pointer
    slot: Pointer


class _Output(NamedTuple):
    """The trees in level order. `forest` describes `nodes`, `leaf` and `inner`, which the offsets divide."""

    children: np.ndarray
    sums: np.ndarray
    nodes: np.ndarray
    leaf: np.ndarray
    offsets: np.ndarray
    inner: np.ndarray
    level_offsets: np.ndarray


def cluster(particles: Ragged, algorithm: str, radius: float | None) -> tuple[Forest, np.ndarray, Block]:
    """One tree a jet, in level order with the harder child left.

    The particles are float64 (px, py, pz, E, ...), finite, and from 1 to `MAX_PARTICLES` a jet.

    Returns:
        The forest, the sum of the particles under each node, and the trees' level form without its
        features. Its "nodes" number each tree in preorder.
    """
    values, offsets = particles
    jets, width = len(offsets) - 1, values.shape[1]
    most = 2 * len(values) - jets
    out = _Output(
        children=allocate((most, 2), np.int64),
        sums=allocate((most, width), np.float64),
        nodes=allocate((most,), np.int32),
        leaf=allocate((most,), np.uint8),
        offsets=np.zeros(jets + 1, np.int64),
        inner=allocate((len(values),), np.int32),
        level_offsets=np.zeros(jets + 1, np.int64),
    )
    reach = math.inf if radius is None else max(radius * radius, sys.float_info.min)
    room = min(jets, _GROUP) * padded(longest(offsets)) + _GROUP
    # Arrow's memory starts on a cache line, so that no vector spans two.
    floats = np.ndarray((6 + 2 * width, room), np.float64, pa.allocate_buffer(8 * (6 + 2 * width) * room))
    integers = np.ndarray((21, room), np.int64, pa.allocate_buffer(8 * 21 * room))
    _cluster(planes_of(values), offsets, POWERS[algorithm], reach, floats, integers, out)
    ends, count = out.offsets, out.offsets[-1]
    shape = {
        NODES: Ragged(out.nodes[:count], ends),
        LEAF: Ragged(out.leaf[:count], ends),
        LAST: ends[1:] - ends[:-1] == 1,
        INNER: Ragged(out.inner[: out.level_offsets[-1]].copy(), out.level_offsets),
    }
    return Forest(out.children[:count], ends, np.zeros(jets, np.int64)), out.sums[:count], shape


@kernel
def _cluster(
    planes: np.ndarray,
    offsets: np.ndarray,
    power: int,
    reach: float,
    floats: np.ndarray,
    integers: np.ndarray,
    out: _Output,
) -> None:
    """`planes` has a row for each of the particles' values. `floats` and `integers` are scratch."""
    room, width = floats.shape[1], len(planes)
    y, phi, hardness = pointer(floats, 0), pointer(floats, room), pointer(floats, 2 * room)
    slots = Slots(y, phi, hardness, pointer(floats, 3 * room), pointer(integers, 0), pointer(integers, room))
    merged = slots_from(slots, room - _GROUP)
    pairs, size, slot = pointer(integers, 2 * room), pointer(integers, 6 * room), pointer(integers, 8 * room)
    nodes = _Nodes(pointer(floats, 6 * room), width, pointer(floats, 4 * room), pairs, size, slot)
    # For each jet: its first slot, the slot that merges next, and its hardest inclusive jet so far.
    firsts, nexts = pointer(integers, 10 * room), pointer(integers, 11 * room)
    roots = pointer(integers, 12 * room)
    # The jets that have joined in, and those of them whose next slot has a stale neighbour.
    members, stale = pointer(integers, 13 * room), pointer(integers, 14 * room)

    for start in range(0, len(offsets) - 1, _GROUP):
        jets, bounds = min(len(offsets) - 1 - start, _GROUP), pointer(offsets, start)
        most = first = joined = stale_count = np.int64(0)
        for g in range(jets):
            leaves = bounds[g + 1] - bounds[g]
            firsts[g], roots[g] = first, NONE
            _load(slots_from(slots, first), nodes, 2 * first, planes, bounds[g], leaves, power)
            most, first = max(most, leaves), first + padded(leaves)

        for count in range(most, 1, -1):
            for g in range(jets):
                if bounds[g + 1] - bounds[g] == count:
                    own = slots_from(slots, firsts[g])
                    neighbours.find_all_neighbours(own, count)
                    members[joined], nexts[g] = g, neighbours.next_to_merge(own, count, reach)
                    joined += 1
            while stale_count:
                for n in range(stale_count):
                    neighbours.find_neighbour(slots_from(slots, firsts[stale[n]]), nexts[stale[n]], count)
                for n in range(stale_count):
                    g = stale[n]
                    nexts[g] = neighbours.next_to_merge(slots_from(slots, firsts[g]), count, reach)
                stale_count = _list_stale(stale, stale_count, stale, slots, slot, firsts, nexts, reach)
            for n in range(joined):
                g = members[n]
                own, made = slots_from(slots, firsts[g]), 2 * (firsts[g] + bounds[g + 1] - bounds[g]) - count
                if own.gap[nexts[g]] < reach:
                    nexts[g], gone = _merge(own, nodes, nexts[g], made)
                    neighbours.set_momentum(merged, n, pointer(nodes.sums, made * width))
                else:
                    gone, nexts[g] = nexts[g], NONE
                    roots[g] = _harder(nodes.pt2, roots[g], own.node[gone])
                neighbours.remove(own, slot, gone, count - 1)
            neighbours.locate(merged, joined, power)
            for n in range(joined):
                g = members[n]
                own = slots_from(slots, firsts[g])
                if nexts[g] == NONE:
                    nexts[g] = neighbours.next_to_merge(own, count - 1, reach)
                else:
                    nodes.pt2[own.node[nexts[g]]] = merged.gap[n]
                    nexts[g] = neighbours.insert(own, nexts[g], slots_from(merged, n), count - 1, reach)
            stale_count = _list_stale(members, joined, stale, slots, slot, firsts, nexts, reach)

        for g in range(jets):
            root = _harder(nodes.pt2, roots[g], slots.node[firsts[g]])
            _write(nodes, root, pointer(integers, 15 * room), room, start + g, out)


@inline
def _load(
    slots: Slots, nodes: _Nodes, first: int, planes: np.ndarray, at: int, count: int, power: int
) -> None:
    """Make nodes, from `first` on, and slots of the `count` particles from `at` on."""
    sums, width = pointer(nodes.sums, first * nodes.width), nodes.width
    for k in range(width):
        values = pointer(planes, k * planes.shape[1] + at)
        for i in range(count):
            sums[i * width + k] = values[i]
    for i in range(count):
        neighbours.set_momentum(slots, i, pointer(sums, i * width))
        slots.node[i], nodes.slot[first + i], nodes.size[first + i] = first + i, i, 1
    neighbours.locate(slots, count, power)
    copy_run(nodes.pt2, first, slots.gap, 0, count)
    for i in range(count, padded(count)):
        neighbours.blank(slots, i)


@inline
def _list_stale(
    jets: Pointer,
    count: int,
    out: Pointer,
    slots: Slots,
    slot: Pointer,
    firsts: Pointer,
    nexts: Pointer,
    reach: float,
) -> int:
    """List those of the jets whose next slot has a neighbour that has already merged, and count them."""
    found = 0
    for n in range(count):
        g = out[found] = jets[n]
        at = firsts[g] + nexts[g]
        found += (slots.gap[at] < reach) & (slot[slots.near[at]] == NONE)
    return found


@inline
def _merge(slots: Slots, nodes: _Nodes, a: int, made: int) -> tuple[int, int]:
    """Make a node of slot `a` and its neighbour. Returns the lower slot, which now has it, and the other."""
    sums, width, pt2, pairs, size, slot = nodes
    b = slot[slots.near[a]]
    kept, gone = min(a, b), max(a, b)
    one, other = slots.node[kept], slots.node[gone]
    for k in range(4):  # Apart from the rest, so that these make one vector.
        sums[made * width + k] = sums[one * width + k] + sums[other * width + k]
    for k in range(4, width):
        sums[made * width + k] = sums[one * width + k] + sums[other * width + k]
    side = np.int64(pt2[one] < pt2[other])  # An index, since a branch would be mispredicted half the time.
    pairs[2 * made + side], pairs[2 * made + 1 - side] = one, other
    size[made] = 1 + size[one] + size[other]
    slots.node[kept], slot[made], slot[one] = made, kept, NONE
    neighbours.blank(slots, kept)
    return kept, gone


@inline
def _harder(pt2: Pointer, so_far: int, node: int) -> int:
    return node if so_far == NONE or pt2[node] > pt2[so_far] else so_far


@inline
def _write(nodes: _Nodes, root: int, scratch: Pointer, room: int, tree: int, out: _Output) -> None:
    """Append the tree under `root` to the output.

    A breadth-first search lists the inner nodes and the leaves apart, and notes how long both lists are after
    each level. That gives each node's row with no loop for each level, whose end would be mispredicted.
    """
    _, _, _, pairs, size, level = nodes  # The nodes' slots are no longer needed.
    inner, leaves, preorder = pointer(scratch, 0), pointer(scratch, room), pointer(scratch, 2 * room)
    inner_before, leaves_before = pointer(scratch, 4 * room), pointer(scratch, 5 * room)
    base, inners = out.offsets[tree], size[root] >> 1
    is_leaf, children = pointer(out.leaf, base), pointer(out.children, 2 * base)
    numbers, sums = pointer(out.nodes, base), pointer(out.sums, base * nodes.width)
    counts = pointer(out.inner, out.level_offsets[tree])
    inner[0] = leaves[0] = root
    level[root] = preorder[root] = inner_before[0] = leaves_before[0] = depth = 0
    inner_count = inner_before[1] = min(inners, 1)
    leaf_count = leaves_before[1] = is_leaf[0] = 1 - inner_count
    for i in range(inners):
        node = inner[i]
        depth, number = level[node] + 1, preorder[node] + 1
        for side in range(2):
            child = inner[inner_count] = leaves[leaf_count] = pairs[2 * node + side]
            below = size[child]
            level[child], preorder[child], is_leaf[2 * i + 1 + side] = depth, number, below == 1
            number += below
            leaf_count += below == 1
            inner_count += below != 1
        inner_before[depth + 1], leaves_before[depth + 1] = inner_count, leaf_count

    rows = level  # Each node's level is read just before its row is written. Children go first.
    for i in range(inners + 1):
        node = leaves[i]
        row = rows[node] = i + inner_before[level[node] + 1]
        children[2 * row] = children[2 * row + 1] = -1
        numbers[row] = preorder[node]
        _copy_sums(nodes, node, sums, row)
    for i in range(inners - 1, -1, -1):
        node = inner[i]
        row = rows[node] = i + leaves_before[level[node]]
        children[2 * row], children[2 * row + 1] = rows[pairs[2 * node]], rows[pairs[2 * node + 1]]
        numbers[row] = preorder[node]
        _copy_sums(nodes, node, sums, row)
    for i in range(depth + 1):
        counts[i] = inner_before[i + 1] - inner_before[i]
    out.offsets[tree + 1] = base + size[root]
    out.level_offsets[tree + 1] = out.level_offsets[tree] + depth + 1


@inline
def _copy_sums(nodes: _Nodes, node: int, out: Pointer, row: int) -> None:
    width = nodes.width
    copy_run(out, row * width, nodes.sums, node * width, 4)
    if width > 4:
        copy_run(out, row * width + 4, nodes.sums, node * width + 4, width - 4)
