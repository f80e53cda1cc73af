"""Generalised kt clustering, in float64.

The closest pair is always some particle and its geometric nearest neighbour, so each particle tracks just
that, which makes a jet O(n^2). A particle whose neighbour has merged keeps its old distance as a lower
bound, and looks again only if that bound would win.

Searches for a minimum work on integers, which lets them vectorise without fastmath: a non-negative float
orders as its bits do, and the lowest 12 bits are given over to the index. Distances within 1e-12 of each
other therefore count as ties.
"""

import math
from typing import Any

import numpy as np

from loader.constituents.vectors import angle, rapidity, whole_vectors
from loader.engine.block import Ragged, allocate, longest
from loader.engine.jit import inline, kernel
from loader.trees.forest import Forest

MAX_PARTICLES = 4096
POWERS = {"kt": 1, "ca": 0, "antikt": -1}

_INDEX = MAX_PARTICLES - 1
_FAR = np.iinfo(np.int64).max
_STALE = -1


def cluster(particles: Ragged, algorithm: str, radius: float | None) -> tuple[Forest, np.ndarray]:
    """One tree a jet, in preorder with the harder child left, and the sum of the particles under each node.

    The particles are float64 (px, py, pz, E, ...), finite, and from 1 to `MAX_PARTICLES` a jet.
    """
    values, offsets = particles
    jets = len(offsets) - 1
    children = allocate((2 * len(values) - jets, 2), np.int64)
    sums = allocate((len(children), values.shape[1]), np.float64)
    ends = np.zeros(jets + 1, np.int64)
    reach = math.inf if radius is None else radius * radius
    _cluster(values, offsets, POWERS[algorithm], reach, children, sums, ends)
    return Forest(children[: ends[-1]], ends, np.zeros(jets, np.int64)), sums[: ends[-1]]


@inline
def _tagged(value: float, index: int) -> np.int64:
    return (np.float64(value).view(np.int64) & ~_INDEX) | index


@inline
def _untagged(tagged: int) -> float:
    return np.int64(tagged & ~_INDEX).view(np.float64)


@inline
def _separation(y: float, phi: float, other_y: float, other_phi: float) -> float:
    turn = abs(phi - other_phi)
    turn = turn if turn < math.pi else 2 * math.pi - turn
    return (y - other_y) * (y - other_y) + turn * turn


@inline
def _find_neighbour(
    i: int, count: int, y: np.ndarray, phi: np.ndarray, gap: np.ndarray, near: np.ndarray
) -> None:
    """Ties go by `j ^ i`, or identical particles would all choose the same neighbour and cost O(n^3)."""
    best, own_y, own_phi = _FAR, y[i], phi[i]
    for j in range(whole_vectors(count)):
        tagged = _tagged(_separation(own_y, own_phi, y[j], phi[j]), j ^ i)
        best = min(best, tagged if (j < count) & (j != i) else _FAR)
    gap[i] = _untagged(best) if count > 1 else math.inf
    near[i] = (best & _INDEX) ^ i if count > 1 else i


@inline
def _distance(hardness: float, gap: float, reach: float, slot: int) -> np.int64:
    return _tagged(hardness * (gap if gap < reach else reach), slot)


@inline
def _next_to_merge(count: int, but: int, reach: float, hardness: np.ndarray, gap: np.ndarray) -> int:
    """The least tagged distance of all slots `but` one."""
    best = _FAR
    for j in range(whole_vectors(count)):
        tagged = _distance(hardness[j], gap[j], reach, j)
        best = min(best, tagged if (j < count) & (j != but) else _FAR)
    return best


@inline
def _announce(new: int, gone: int, count: int, own_y: float, own_phi: float, reach: float, slots: Any) -> int:
    """Slot `new` holds a merged pair, and slot `count` has moved to `gone`: update all neighbours.

    It returns what `_next_to_merge` would for all slots but `new`, which saves a pass.
    """
    y, phi, hardness, gap, near = slots
    best = soonest = _FAR
    for j in range(whole_vectors(count)):
        separation = _separation(own_y, own_phi, y[j], phi[j])
        old = near[j]
        old = _STALE if (old == new) | (old == gone) else old
        old = gone if old == count else old
        closer = separation < gap[j]
        near[j] = new if closer else old
        least = separation if closer else gap[j]
        gap[j] = least
        other = (j < count) & (j != new)
        best = min(best, _tagged(separation, j ^ new) if other else _FAR)
        tagged = _distance(hardness[j], least, reach, j)
        soonest = min(soonest, tagged if other else _FAR)
    gap[new] = _untagged(best)
    near[new] = (best & _INDEX) ^ new
    return soonest


@inline
def _coordinates(
    px: float, py: float, pz: float, energy: float, power: int
) -> tuple[float, float, float, float]:
    """The squared pT, rapidity, azimuth, and the factor that the algorithm puts on distances."""
    pt2 = px * px + py * py
    hardness = pt2 if power > 0 else 1.0 if power == 0 else 1.0 / max(pt2, 1e-200)
    return pt2, rapidity(pt2, pz, energy), angle(py, px), hardness


@kernel
def _cluster(
    particles: np.ndarray,
    offsets: np.ndarray,
    power: int,
    reach: float,
    out_children: np.ndarray,
    out_sums: np.ndarray,
    ends: np.ndarray,
) -> None:
    room = whole_vectors(longest(offsets))
    width = particles.shape[1]
    # By slot, for what is still unmerged:
    y, phi, hardness, gap = np.zeros(room), np.zeros(room), np.zeros(room), np.zeros(room)
    near, nodes = np.zeros(room, np.int64), np.zeros(room, np.int64)
    # By node, in the order of creation:
    sums, pt2 = np.empty((2 * room, width)), np.empty(2 * room)
    left, right, sizes = (
        np.empty(2 * room, np.int64),
        np.empty(2 * room, np.int64),
        np.ones(2 * room, np.int64),
    )
    rows = np.empty(2 * room, np.int64)

    for jet in range(len(offsets) - 1):
        count = made = leaves = offsets[jet + 1] - offsets[jet]
        for i in range(count):
            for k in range(width):
                sums[i, k] = particles[offsets[jet] + i, k]
            nodes[i], sizes[i] = i, 1
            y[i], phi[i], gap[i], hardness[i] = sums[i, 0], sums[i, 1], sums[i, 2], sums[i, 3]
        for i in range(whole_vectors(count)):  # The slots held the momenta, so that this loop vectorises.
            pt2[i], y[i], phi[i], hardness[i] = _coordinates(y[i], phi[i], gap[i], hardness[i], power)
        for i in range(count):
            _find_neighbour(i, count, y, phi, gap, near)

        root: Any = -1
        # `others` is the least distance of all slots but `a`, so that its search need not wait for `a`'s.
        others, a = _next_to_merge(count, 0, reach, hardness, gap), 0
        while count > 1:
            a = min(others, _distance(hardness[a], gap[a], reach, a)) & _INDEX
            merges = gap[a] < reach
            if merges and near[a] == _STALE:
                others = _next_to_merge(count, a, reach, hardness, gap)
                _find_neighbour(a, count, y, phi, gap, near)
                continue
            gone = a
            if merges:
                a, gone = min(a, near[a]), max(a, near[a])
                one, other = nodes[a], nodes[gone]
                for k in range(width):
                    sums[made, k] = sums[one, k] + sums[other, k]
                left[made], right[made] = (one, other) if pt2[one] >= pt2[other] else (other, one)
                sizes[made] = 1 + sizes[one] + sizes[other]
                nodes[a] = made
                px, py, pz, energy = sums[made, 0], sums[made, 1], sums[made, 2], sums[made, 3]
                pt2[made], new_y, new_phi, new_hardness = _coordinates(px, py, pz, energy, power)
                made += 1
            elif root < 0 or pt2[nodes[a]] > pt2[root]:  # An inclusive jet, and the hardest so far.
                root = nodes[a]
            count -= 1
            y[gone], phi[gone], hardness[gone] = y[count], phi[count], hardness[count]
            gap[gone], near[gone], nodes[gone] = gap[count], near[count], nodes[count]
            if merges:
                others = _announce(a, gone, count, new_y, new_phi, reach, (y, phi, hardness, gap, near))
                y[a], phi[a], hardness[a] = new_y, new_phi, new_hardness
            else:
                others, a = _next_to_merge(count, 0, reach, hardness, gap), 0
                for j in range(count):
                    near[j] = _STALE if near[j] == gone else gone if near[j] == count else near[j]
        if root < 0 or pt2[nodes[0]] > pt2[root]:
            root = nodes[0]

        # Parents were made after their children, so one pass backwards numbers the tree in preorder.
        base = ends[jet]
        ends[jet + 1] = base + sizes[root]
        rows[:root] = -1
        rows[root] = 0
        for node in range(root, -1, -1):
            row = rows[node]
            if row < 0:
                continue
            for k in range(width):
                out_sums[base + row, k] = sums[node, k]
            if node < leaves:
                out_children[base + row, 0] = out_children[base + row, 1] = -1
            else:
                out_children[base + row, 0] = rows[left[node]] = row + 1
                out_children[base + row, 1] = rows[right[node]] = row + 1 + sizes[left[node]]
