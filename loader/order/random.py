"""Counter-based randomness: a number is a hash of a key and a position, so no generator has a state.

numpy's generators are not used, since their streams may change, and splits and saved states must not.
"""

import hashlib
from typing import Any

import numpy as np

from loader.jit import inline, kernel, pointer, prefetch

_TILE = 4096
_AHEAD = 48


def key(*parts: int | str) -> int:
    """Hash a seed and the names and numbers of its use into 63 bits."""
    text = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


@inline
def _split_mix(rng_key: Any, position: Any) -> Any:
    """Output number `position` of SplitMix64, seeded with this key. Both are uint64, or arrays of it."""
    x = rng_key + (position + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def below(bound: int, rng_key: int, position: int) -> int:
    """Random number `position` of a key, as an integer in [0, bound)."""
    x = _split_mix(np.uint64(rng_key), np.uint64(position))
    return min(int(np.int64(x >> np.uint64(11)) * 2.0**-53 * bound), bound - 1)


@kernel
def _shuffle_into(out: np.ndarray, rng_key: int) -> None:
    """The inside-out Fisher-Yates shuffle. A tile's draws are made first, so that swaps can prefetch."""
    order, count = pointer(out, 0), len(out)
    for first in range(0, count, _TILE):
        end = min(first + _TILE, count)
        for i in range(first, end):
            order[i] = below(i + 1, rng_key, i)
        for i in range(first, end):
            prefetch(order, order[min(i + _AHEAD, end - 1)])
            j = order[i]
            order[i] = order[j]
            order[j] = i


def permutation(count: int, rng_key: int) -> np.ndarray:
    """The numbers below `count`, in a uniformly random order."""
    order = np.empty(count, np.int64)
    _shuffle_into(order, rng_key)
    return order


def example_keys(rng_key: int, ids: np.ndarray, repeats: np.ndarray | int) -> np.ndarray:
    """A key of its own, as a non-negative int64, for each id and repeat."""
    x = np.full(len(ids), rng_key, np.uint64)
    for part in (ids, repeats):
        x = _split_mix(x, np.asarray(part).astype(np.uint64).reshape(-1))
    return (x >> np.uint64(1)).astype(np.int64)


def spread(total: int, count: int, rng_key: int) -> np.ndarray:
    """A stratified sample: up to `count` ascending numbers below `total`, one from each equal interval."""
    count = min(count, total)
    whole, rest = divmod(total, max(count, 1))
    marks = np.arange(count + 1)
    marks = marks * whole + marks * rest // max(count, 1)
    return marks[:-1] + example_keys(rng_key, marks[:-1], 0) % np.diff(marks)


def apportion(class_sizes: np.ndarray, part_sizes: np.ndarray, rng_key: int) -> np.ndarray:
    """Controlled rounding: a (classes, parts) table with these sums, as proportional as integers allow."""
    quota = np.zeros((len(class_sizes), len(part_sizes)), np.int64)
    _apportion(class_sizes, part_sizes.copy(), int(part_sizes.sum()), rng_key, quota)
    return quota


@inline
def _scaled(a: int, b: int, offset: int, total: int) -> int:
    """`(a * b + offset) // total`, even past 64 bits: a float estimate, corrected in wrapping integers."""
    guess = int(float(a) * float(b) / total)
    error = np.uint64(a) * np.uint64(b) + np.uint64(offset) - np.uint64(guess) * np.uint64(total)
    return guess + int(np.int64(error) // total)


@kernel
def _apportion(
    class_sizes: np.ndarray, room: np.ndarray, total: int, rng_key: int, quota: np.ndarray
) -> None:
    """Systematic sampling: each class in turn is spread over the room that the parts have left."""
    for c in range(len(class_sizes)):
        if total == 0:
            break
        offset = below(total, rng_key, c)
        reached = given = 0
        for p in range(len(room)):
            reached += room[p]
            quota[c, p] = _scaled(reached, class_sizes[c], offset, total) - given
            given += quota[c, p]
            room[p] -= quota[c, p]
        total -= class_sizes[c]


def deal(classes: np.ndarray, quota: np.ndarray, rng_key: int) -> np.ndarray:
    """Give each example a random part, so that class c has exactly `quota[c, p]` examples in part p."""
    parts = np.empty(len(classes), np.uint16)
    _deal(classes, quota.copy(), quota.sum(axis=1), rng_key, parts)
    return parts


@kernel
def _deal(classes: np.ndarray, room: np.ndarray, left: np.ndarray, rng_key: int, parts: np.ndarray) -> None:
    """Each example draws one of the places that are left for its class, without replacement."""
    for i in range(len(classes)):
        c = classes[i]
        draw = below(left[c], rng_key, i)
        p = 0
        while draw >= room[c, p]:
            draw -= room[c, p]
            p += 1
        parts[i] = p
        room[c, p] -= 1
        left[c] -= 1
