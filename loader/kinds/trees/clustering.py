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

from loader.fields.block import Ragged, allocate, longest
from loader.jit import Pointer, copy_run, inline, kernel, pointer
from loader.kinds.trees import neighbours
from loader.kinds.trees.forest import Forest
from loader.kinds.trees.neighbours import NONE, Slots, padded, slots_from

MAX_PARTICLES = neighbours.MOST_SLOTS
POWERS = {"kt": 1, "ca": 0, "antikt": -1}

_GROUP = 16


class _Nodes(NamedTuple):
    """For each jet of a group, from twice its first slot on: its particles, and then its merges.

    `sums` has `width` values a node. `slot` counts within the jet, and is `NONE` for a node that has merged.
    """

    sums: Pointer
    width: int
    pt2: Pointer
    left: Pointer
    right: Pointer
    size: Pointer
    slot: Pointer


def cluster(particles: Ragged, algorithm: str, radius: float | None) -> tuple[Forest, np.ndarray]:
    """One tree a jet, in preorder with the harder child left, and the sum of the particles under each node.

    The particles are float64 (px, py, pz, E, ...), finite, and from 1 to `MAX_PARTICLES` a jet.
    """
    values, offsets = particles
    jets, width = len(offsets) - 1, values.shape[1]
    children = allocate((2 * len(values) - jets, 2), np.int64)
    sums = allocate((len(children), width), np.float64)
    ends = np.zeros(jets + 1, np.int64)
    reach = math.inf if radius is None else max(radius * radius, sys.float_info.min)
    room = min(jets, _GROUP) * padded(longest(offsets)) + _GROUP
    # Arrow's memory starts on a cache line, so that no vector spans two.
    reals = np.ndarray((6 + 2 * width, room), np.float64, pa.allocate_buffer(8 * (6 + 2 * width) * room))
    wholes = np.ndarray((15, room), np.int64, pa.allocate_buffer(8 * 15 * room))
    _cluster(values, offsets, POWERS[algorithm], reach, reals, wholes, children, sums, ends)
    return Forest(children[: ends[-1]], ends, np.zeros(jets, np.int64)), sums[: ends[-1]]


@kernel
def _cluster(
    particles: np.ndarray,
    offsets: np.ndarray,
    power: int,
    reach: float,
    reals: np.ndarray,
    wholes: np.ndarray,
    children: np.ndarray,
    sums: np.ndarray,
    ends: np.ndarray,
) -> None:
    room, width = reals.shape[1], particles.shape[1]
    y, phi, hardness = pointer(reals, 0), pointer(reals, room), pointer(reals, 2 * room)
    slots = Slots(y, phi, hardness, pointer(reals, 3 * room), pointer(wholes, 0), pointer(wholes, room))
    merged = slots_from(slots, room - _GROUP)
    left, right, size = pointer(wholes, 2 * room), pointer(wholes, 4 * room), pointer(wholes, 6 * room)
    slot = pointer(wholes, 8 * room)
    nodes = _Nodes(pointer(reals, 6 * room), width, pointer(reals, 4 * room), left, right, size, slot)
    # For each jet: its first slot, the slot that merges next, and its hardest inclusive jet so far.
    firsts, nexts, roots = pointer(wholes, 10 * room), pointer(wholes, 11 * room), pointer(wholes, 12 * room)
    # The jets that have joined in, and those of them whose next slot must look for its neighbour.
    members, unsure = pointer(wholes, 13 * room), pointer(wholes, 14 * room)

    for start in range(0, len(offsets) - 1, _GROUP):
        jets, bounds = min(len(offsets) - 1 - start, _GROUP), pointer(offsets, start)
        most = first = joined = doubts = np.int64(0)
        for g in range(jets):
            leaves = bounds[g + 1] - bounds[g]
            firsts[g], roots[g] = first, NONE
            _load(
                slots_from(slots, first),
                nodes,
                2 * first,
                pointer(particles, bounds[g] * width),
                leaves,
                power,
            )
            most, first = max(most, leaves), first + padded(leaves)

        for count in range(most, 1, -1):
            for g in range(jets):
                if bounds[g + 1] - bounds[g] == count:
                    own = slots_from(slots, firsts[g])
                    neighbours.look_all(own, count)
                    members[joined], nexts[g] = g, neighbours.soonest(own, count, reach)
                    joined += 1
            while doubts:
                for n in range(doubts):
                    neighbours.look(slots_from(slots, firsts[unsure[n]]), nexts[unsure[n]], count)
                for n in range(doubts):
                    nexts[unsure[n]] = neighbours.soonest(slots_from(slots, firsts[unsure[n]]), count, reach)
                doubts = _keep_unsure(unsure, doubts, unsure, slots, slot, firsts, nexts, reach)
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
                    nexts[g] = neighbours.soonest(own, count - 1, reach)
                else:
                    nodes.pt2[own.node[nexts[g]]] = merged.gap[n]
                    nexts[g] = neighbours.announce(own, nexts[g], slots_from(merged, n), count - 1, reach)
            doubts = _keep_unsure(members, joined, unsure, slots, slot, firsts, nexts, reach)

        for g in range(jets):
            root, base = _harder(nodes.pt2, roots[g], slots.node[firsts[g]]), ends[start + g]
            ends[start + g + 1] = base + size[root]
            _write(nodes, 2 * firsts[g], root, pointer(children, 2 * base), pointer(sums, base * width))


@inline
def _load(slots: Slots, nodes: _Nodes, first: int, particles: Pointer, count: int, power: int) -> None:
    copy_run(nodes.sums, first * nodes.width, particles, 0, count * nodes.width)
    for i in range(count):
        neighbours.set_momentum(slots, i, pointer(particles, i * nodes.width))
        slots.node[i], nodes.slot[first + i], nodes.size[first + i] = first + i, i, 1
    neighbours.locate(slots, count, power)
    copy_run(nodes.pt2, first, slots.gap, 0, count)
    for i in range(count, padded(count)):
        neighbours.blank(slots, i)


@inline
def _keep_unsure(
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
    sums, width, pt2, left, right, size, slot = nodes
    b = slot[slots.near[a]]
    kept, gone = min(a, b), max(a, b)
    one, other = slots.node[kept], slots.node[gone]
    for k in range(4):
        sums[made * width + k] = sums[one * width + k] + sums[other * width + k]
    for k in range(4, width):
        sums[made * width + k] = sums[one * width + k] + sums[other * width + k]
    left[made] = harder = one if pt2[one] >= pt2[other] else other
    right[made], size[made] = one + other - harder, 1 + size[one] + size[other]
    slots.node[kept], slot[made], slot[one] = made, kept, NONE
    neighbours.blank(slots, kept)
    return kept, gone


@inline
def _harder(pt2: Pointer, so_far: int, node: int) -> int:
    return node if so_far == NONE or pt2[node] > pt2[so_far] else so_far


@inline
def _write(nodes: _Nodes, first: int, root: int, children: Pointer, out: Pointer) -> None:
    """Parents were made after their children, so one pass backwards numbers the tree in preorder."""
    sums, width, _, left, right, size, rows = nodes
    for i in range(first, root):
        rows[i] = NONE
    rows[root] = 0
    for i in range(root, first - 1, -1):
        row = rows[i]
        if row == NONE:
            continue
        copy_run(out, row * width, sums, i * width, 4)
        if width > 4:
            copy_run(out, row * width + 4, sums, i * width + 4, width - 4)
        if size[i] == 1:
            children[2 * row] = children[2 * row + 1] = -1
        else:
            children[2 * row] = rows[left[i]] = row + 1
            children[2 * row + 1] = rows[right[i]] = row + 1 + size[left[i]]
