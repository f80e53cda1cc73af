"""Which pair of a jet merges next.

The closest pair is always some particle and its geometric nearest neighbour, so each particle tracks just
that, which makes a jet O(n^2). A particle whose neighbour has merged keeps its old distance as a lower
bound, and looks again only if that bound would win.

Searches for a minimum work on integers, which lets them vectorise without fastmath: a non-negative float
orders as its bits do, and the lowest 12 bits are given over to the index. Distances within 1e-12 of each
other therefore count as ties.
"""

import math
from typing import NamedTuple

import numpy as np

from loader.jit import Pointer, inline, pointer
from loader.kinds.constituents.vectors import angle, rapidity

MOST_SLOTS = 4096
NONE = -1

_INDEX = MOST_SLOTS - 1
_FAR = np.iinfo(np.int64).max


class Slots(NamedTuple):
    """A jet's unmerged nodes. `gap` is the squared distance to the node `near`.

    Loops run on to the `padded` count, over slots that are `blank`.
    """

    y: Pointer
    phi: Pointer
    hardness: Pointer
    gap: Pointer
    near: Pointer
    node: Pointer


@inline
def padded(count: int) -> int:
    return (count + 7) & ~7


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
    """Lend the slot to a momentum, until `locate`."""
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
    """Use up the node in slot `gone`, and move the last slot there."""
    y, phi, hardness, gap, near, node = slots
    slot_of[node[last]] = gone
    slot_of[node[gone]] = NONE
    y[gone], phi[gone], hardness[gone] = y[last], phi[last], hardness[last]
    gap[gone], near[gone], node[gone] = gap[last], near[last], node[last]
    blank(slots, last)


@inline
def look(slots: Slots, only: int, count: int) -> None:
    """Find the neighbour of one slot or, if that is `NONE`, of all."""
    y, phi = slots.y, slots.phi
    for i in range(max(only, 0), count if only == NONE else only + 1):
        best, own_y, own_phi = ~np.uint64(0), y[i], phi[i]
        for j in range(padded(count)):  # Only the slot itself is tagged 0, which wraps round to the largest.
            best = min(best, np.uint64(_tagged(_separation(own_y, own_phi, y[j], phi[j]), j ^ i) - 1))
        _set_neighbour(slots, i, np.int64(best) + 1)


@inline
def soonest(slots: Slots, count: int, reach: float) -> int:
    """The slot with the least distance, to its neighbour or to the beam."""
    best = _FAR
    for j in range(padded(count)):
        best = min(best, _distance(slots.hardness[j], slots.gap[j], reach, j))
    return best & _INDEX


@inline
def announce(slots: Slots, new: int, located: Slots, count: int, reach: float) -> int:
    """Put the first slot of `located` into the blank slot `new`, and update all neighbours.

    It returns what `soonest` would, which saves a pass.
    """
    y, phi, hardness, gap, near, node = slots
    own_y, own_phi, made = located.y[0], located.phi[0], node[new]
    best = first = _FAR
    for j in range(padded(count)):
        separation = _separation(own_y, own_phi, y[j], phi[j])
        closer = separation < gap[j]
        near[j] = made if closer else near[j]
        least = gap[j] = separation if closer else gap[j]
        best = min(best, _tagged(separation, j ^ new))
        first = min(first, _distance(hardness[j], least, reach, j))
    y[new], phi[new], hardness[new] = own_y, own_phi, located.hardness[0]
    _set_neighbour(slots, new, best)
    return min(first, _distance(hardness[new], gap[new], reach, new)) & _INDEX


@inline
def _tagged(value: float, index: int) -> np.int64:
    return (np.float64(value).view(np.int64) & ~_INDEX) | index


@inline
def _separation(y: float, phi: float, other_y: float, other_phi: float) -> float:
    turn = abs(phi - other_phi)
    turn = turn if turn < 2 * math.pi - turn else 2 * math.pi - turn
    return (y - other_y) * (y - other_y) + turn * turn


@inline
def _distance(hardness: float, gap: float, reach: float, slot: int) -> np.int64:
    return _tagged(hardness * (gap if gap < reach else reach), slot)


@inline
def _set_neighbour(slots: Slots, i: int, best: int) -> None:
    """Ties go by `j ^ i`, or identical particles would all choose the same neighbour and cost O(n^3)."""
    slots.gap[i] = np.int64(best & ~_INDEX).view(np.float64)
    slots.near[i] = slots.node[(best & _INDEX) ^ i]
