"""Finding the pair of a jet that merges next, by FastJet's nearest-neighbour method.

The closest pair is always some particle and its geometric nearest neighbour, so each particle tracks just
that, which makes a jet O(n^2). A particle whose neighbour has merged keeps its old distance as a lower
bound, and searches again only if that bound would win.

A search for the least distance compares keys, so that one maximum gives both the distance and its slot.
A non-negative float orders as its bits do. A key is the bits of the largest float, minus the distance's bits
with the slot's index in the lowest 12. Distances within 1e-12 of each other therefore count as ties.
Keys are compared as floats, since AVX2 has no maximum of int64. Subtracting keeps them clear of the subnormal
floats, which a process may treat as zero, and gives an infinite distance the key NaN, which never wins.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from loader.jit import Pointer, inline, pointer
from loader.kinds.constituents.vectors import angle, rapidity
from loader.kinds.trees.simd import (
    WIDTH,
    Vector,
    absolute,
    broadcast,
    greatest,
    indices,
    load,
    maximum,
    minimum,
    reinterpreted,
    store,
    where,
)

MOST_SLOTS = 4096
NONE = -1

_INDEX = MOST_SLOTS - 1
_TOP = int(np.float64(sys.float_info.max).view(np.int64))
# Searches start from the key of index 0 at a distance that no particles have.
_WORST = float(np.int64(_TOP - (np.float64(1e300).view(np.int64) & ~_INDEX)).view(np.float64))
# Added to the key of distance 0 and index 0, this makes it NaN. The next best key becomes infinity.
_PAST_SELF = 2


class Slots(NamedTuple):
    """A jet's unmerged nodes, one in each slot.

    `hardness` is the algorithm's power of pT, and `gap` the squared distance to the nearest node, `near`.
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
def set_momentum(slots: Slots, i: int, p: Pointer) -> None:
    """Store (px, py, pz, E) in the slot's fields for now. `locate` converts them."""
    slots.gap[i], slots.y[i], slots.phi[i], slots.hardness[i] = p[0], p[1], p[2], p[3]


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
def find_neighbour(slots: Slots, i: int, count: int) -> None:
    y, phi, best, tags = broadcast(slots.y[i]), broadcast(slots.phi[i]), broadcast(_WORST), _first_tags()
    for j in range(0, count, WIDTH):
        best = maximum(best, _pair_keys(_separation(y, phi, slots, j), i, tags))
        tags = tags - broadcast(WIDTH)
    _set_neighbour(slots, i, _bits(greatest(best)) - _PAST_SELF)


@inline
def find_all_neighbours(slots: Slots, count: int) -> None:
    """Find every slot's neighbour, measuring each pair once.

    Meanwhile `near` has each slot's best key among the slots before it, and `gap` among those after it.
    """
    gap, near = slots.gap, slots.near
    for j in range(0, count, WIDTH):
        store(gap, j, broadcast(_WORST))
    for i in range(count):
        y, phi, best, tags = broadcast(slots.y[i]), broadcast(slots.phi[i]), broadcast(_WORST), _first_tags()
        for j in range(0, i + 1, WIDTH):
            keys = _pair_keys(_separation(y, phi, slots, j), i, tags)
            store(gap, j, maximum(load(gap, j), keys))
            best, tags = maximum(best, keys), tags - broadcast(WIDTH)
        near[i] = _bits(greatest(best))
    for i in range(count):
        _set_neighbour(slots, i, max(near[i], _bits(gap[i])) - _PAST_SELF)
    for i in range(count, padded(count)):
        gap[i] = math.inf


@inline
def next_to_merge(slots: Slots, count: int, reach: float) -> int:
    """The slot with the least distance, to its neighbour or to the beam. `reach` is the squared radius."""
    best, tags = broadcast(_WORST), _first_tags()
    for j in range(0, count, WIDTH):
        distance = load(slots.hardness, j) * minimum(load(slots.gap, j), broadcast(reach))
        best, tags = maximum(best, _keys(distance, tags)), tags - broadcast(WIDTH)
    return (_TOP - _bits(greatest(best))) & _INDEX


@inline
def insert(slots: Slots, new: int, located: Slots, count: int, reach: float) -> int:
    """Put the first slot of `located` into the blank slot `new`, and update all neighbours.

    It returns what `next_to_merge` would, which saves a pass.
    """
    y, phi, hardness, gap, near, node = slots
    own_y, own_phi, made = broadcast(located.y[0]), broadcast(located.phi[0]), broadcast(node[new])
    nearest, soonest, tags = broadcast(_WORST), broadcast(_WORST), _first_tags()
    # Zeros that the compiler cannot see. Without them it uses a masked store, which is slow on AMD's AVX2.
    zero = broadcast(node[0] >> 63)
    for j in range(0, count, WIDTH):
        separation, before = _separation(own_y, own_phi, slots, j), load(gap, j)
        after = minimum(separation, before)
        store(near, j, where(separation < before, made, load(near, j)) ^ zero)
        store(gap, j, after)
        nearest = maximum(nearest, _keys(separation, tags ^ broadcast(new)))
        soonest = maximum(soonest, _keys(load(hardness, j) * minimum(after, broadcast(reach)), tags))
        tags = tags - broadcast(WIDTH)
    y[new], phi[new], hardness[new] = located.y[0], located.phi[0], located.hardness[0]
    _set_neighbour(slots, new, _bits(greatest(nearest)))
    own = _TOP - new - (_bits(hardness[new] * min(gap[new], reach)) & ~_INDEX)
    return (_TOP - max(_bits(greatest(soonest)), own)) & _INDEX


@inline
def _bits(number: float) -> int:
    return np.float64(number).view(np.int64)  # type: ignore[return-value]


@inline
def _first_tags() -> Vector:
    """The bits of the keys that the first slots would have at distance 0."""
    return broadcast(_TOP) - indices()


@inline
def _keys(distances: Vector, tags: Vector) -> Vector:
    return reinterpreted(tags - (reinterpreted(distances) & broadcast(~_INDEX)))


@inline
def _pair_keys(separation: Vector, i: int, tags: Vector) -> Vector:
    """The keys of the pairs of slot `i`, shifted so that its pair with itself never wins."""
    return _keys(separation, (tags ^ broadcast(i)) + broadcast(_PAST_SELF))


@inline
def _separation(y: Vector, phi: Vector, slots: Slots, j: int) -> Vector:
    """The squared distance to the slots from `j` on."""
    along, turn = y - load(slots.y, j), absolute(phi - load(slots.phi, j))
    turn = minimum(turn, broadcast(2 * math.pi) - turn)
    return along * along + turn * turn


@inline
def _set_neighbour(slots: Slots, i: int, key: int) -> None:
    """A pair's index is `j ^ i`, or identical particles would all choose one neighbour and cost O(n^3)."""
    slots.gap[i] = np.int64((_TOP - key) & ~_INDEX).view(np.float64)
    slots.near[i] = slots.node[((_TOP - key) & _INDEX) ^ i]
