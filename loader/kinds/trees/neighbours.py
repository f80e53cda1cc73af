"""Which pair of a jet merges next.

The closest pair is always some particle and its geometric nearest neighbour, so each particle tracks just
that, which makes a jet O(n^2). A particle whose neighbour has merged keeps its old distance as a lower
bound, and looks again only if that bound would win.

Searches for a minimum work on integers, so that one minimum gives both value and place: a non-negative float
orders as its bits do, and the lowest 12 bits are given over to the index. Distances within 1e-12 of each
other therefore count as ties.
"""

import math
from typing import NamedTuple

import numpy as np

from loader.jit import Pointer, inline, pointer
from loader.kinds.constituents.vectors import angle, rapidity
from loader.kinds.trees.simd import (
    WIDTH,
    Vector,
    absolute,
    broadcast,
    indices,
    least,
    load,
    minimum,
    reinterpreted,
    store,
    where,
)

MOST_SLOTS = 4096
NONE = -1

_INDEX = MOST_SLOTS - 1
_FAR = np.iinfo(np.int64).max


class Slots(NamedTuple):
    """A jet's unmerged nodes. `gap` is the squared distance to the node `near`.

    Loops run to the `padded` count, in whole vectors. The slots past the real ones are `blank`.
    """

    y: Pointer
    phi: Pointer
    hardness: Pointer
    gap: Pointer
    near: Pointer
    node: Pointer


@inline
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


@inline
def slots_from(slots: Slots, first: int) -> Slots:
    y, phi, hardness, gap, near, node = slots
    return Slots(
        pointer(y, first),
        pointer(phi, first),
        pointer(hardness, first),
        pointer(gap, first),
        pointer(near, first),
        pointer(node, first),
    )


@inline
def blank(slots: Slots, i: int) -> None:
    """Make the slot one that no search picks."""
    slots.y[i], slots.phi[i], slots.hardness[i], slots.gap[i] = math.inf, 0.0, math.inf, math.inf


@inline
def set_momentum(slots: Slots, i: int, momentum: Pointer) -> None:
    """Store (px, py, pz, E) in the slot's fields for now. `locate` converts them."""
    slots.gap[i], slots.y[i], slots.phi[i], slots.hardness[i] = (
        momentum[0],
        momentum[1],
        momentum[2],
        momentum[3],
    )


@inline
def locate(slots: Slots, count: int, power: int) -> None:
    """Turn momenta into rapidity, azimuth and the algorithm's factor. `gap` gets the squared pT."""
    y, phi, hardness, gap, _, _ = slots
    for i in range(padded(count)):
        px, py = gap[i], y[i]
        pt2 = gap[i] = px * px + py * py
        y[i], phi[i] = rapidity(pt2, phi[i], hardness[i]), angle(py, px)
        hardness[i] = pt2 if power > 0 else 1.0 if power == 0 else 1.0 / max(pt2, 1e-200)


@inline
def remove(slots: Slots, slot_of: Pointer, gone: int, last: int) -> None:
    """Remove the node in slot `gone`, and move the last slot there."""
    y, phi, hardness, gap, near, node = slots
    slot_of[node[last]] = gone
    slot_of[node[gone]] = NONE
    y[gone], phi[gone], hardness[gone] = y[last], phi[last], hardness[last]
    gap[gone], near[gone], node[gone] = gap[last], near[last], node[last]
    blank(slots, last)


@inline
def look(slots: Slots, i: int, count: int) -> None:
    """Find the neighbour of one slot."""
    y, phi, best, js = broadcast(slots.y[i]), broadcast(slots.phi[i]), broadcast(_FAR), indices()
    for j in range(0, count, WIDTH):
        best, js = minimum(best, _rank(_separation(y, phi, slots, j), i, js)), js + broadcast(WIDTH)
    _set_neighbour(slots, i, least(best) - _FAR)


@inline
def look_all(slots: Slots, count: int) -> None:
    """Find every slot's neighbour, measuring each pair once.

    Meanwhile `gap` has each slot's best rank among the slots before it, and `near` among those after it.
    """
    gap, near, zero = slots.gap, slots.near, _hidden_zero(slots)
    for j in range(0, count, WIDTH):
        store(near, j, broadcast(_FAR))
    for i in range(count):
        y, phi, best, js = broadcast(slots.y[i]), broadcast(slots.phi[i]), broadcast(_FAR), indices()
        for j in range(0, i + 1, WIDTH):
            rank = _rank(_separation(y, phi, slots, j), i, js)
            store(near, j, minimum(load(near, j), rank) ^ zero)
            best, js = minimum(best, rank), js + broadcast(WIDTH)
        gap[i] = np.int64(least(best)).view(np.float64)
    for i in range(count):
        _set_neighbour(slots, i, min(near[i], np.float64(gap[i]).view(np.int64)) - _FAR)


@inline
def soonest(slots: Slots, count: int, reach: float) -> int:
    """The slot with the least distance, to its neighbour or to the beam."""
    best, js = broadcast(_FAR), indices()
    for j in range(0, count, WIDTH):
        distance = load(slots.hardness, j) * minimum(load(slots.gap, j), broadcast(reach))
        best, js = minimum(best, _tagged(distance, js)), js + broadcast(WIDTH)
    return least(best) & _INDEX


@inline
def announce(slots: Slots, new: int, located: Slots, count: int, reach: float) -> int:
    """Put the first slot of `located` into the blank slot `new`, and update all neighbours.

    It returns what `soonest` would, which saves a pass.
    """
    y, phi, hardness, gap, near, node = slots
    own_y, own_phi, made = broadcast(located.y[0]), broadcast(located.phi[0]), broadcast(node[new])
    best, first, js, zero = broadcast(_FAR), broadcast(_FAR), indices(), _hidden_zero(slots)
    for j in range(0, count, WIDTH):
        separation, before = _separation(own_y, own_phi, slots, j), load(gap, j)
        after = minimum(separation, before)
        store(near, j, where(separation < before, made, load(near, j)) ^ zero)
        store(gap, j, after)
        best = minimum(best, _tagged(separation, js ^ broadcast(new)))
        first = minimum(first, _tagged(load(hardness, j) * minimum(after, broadcast(reach)), js))
        js = js + broadcast(WIDTH)
    y[new], phi[new], hardness[new] = located.y[0], located.phi[0], located.hardness[0]
    _set_neighbour(slots, new, least(best))
    own = _tagged(broadcast(hardness[new] * min(gap[new], reach)), broadcast(new))
    return min(least(first), least(own)) & _INDEX


@inline
def _hidden_zero(slots: Slots) -> Vector:
    """Zeros that the compiler cannot see, to mix into values that may be stored back unchanged.

    It would otherwise use a masked store, which is slow on AMD's processors with AVX2.
    """
    return broadcast(slots.node[0] >> 63)


@inline
def _tagged(values: Vector, tags: Vector) -> Vector:
    return (reinterpreted(values) & broadcast(~_INDEX)) | tags


@inline
def _rank(separation: Vector, i: int, js: Vector) -> Vector:
    """The tagged separation, shifted so that 0, which only a slot has with itself, wraps round to be last."""
    return _tagged(separation, js ^ broadcast(i)) + broadcast(_FAR)


@inline
def _separation(y: Vector, phi: Vector, slots: Slots, j: int) -> Vector:
    """The squared distance to the slots from `j` on."""
    along, turn = y - load(slots.y, j), absolute(phi - load(slots.phi, j))
    turn = minimum(turn, broadcast(2 * math.pi) - turn)
    return along * along + turn * turn


@inline
def _set_neighbour(slots: Slots, i: int, best: int) -> None:
    """Ties go by `j ^ i`, or identical particles would all choose the same neighbour and cost O(n^3)."""
    slots.gap[i] = np.int64(best & ~_INDEX).view(np.float64)
    slots.near[i] = slots.node[(best & _INDEX) ^ i]
