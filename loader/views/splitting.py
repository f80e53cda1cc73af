"""Stratified splits and samples, on plain arrays that have an entry for each example.

The arrays may have 100 million entries. So an operation that would copy one as int64 works in `steps`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from loader.order.random import apportion, deal, key
from loader.order.selection import steps


def check_fractions(fractions: Sequence[float]) -> None:
    if any(np.ndim(fraction) for fraction in fractions):
        raise TypeError("split takes each fraction as an argument of its own, as in split(0.8, 0.2)")
    usable = all(hasattr(fraction, "__float__") and fraction >= 0 for fraction in fractions)
    if not 0 < len(fractions) < 2**16 or not usable or sum(fractions) > 1 + 1e-6:
        raise ValueError(f"split takes fractions that are not negative and sum to 1 at most, not {fractions}")


def cut_points(total: int, fractions: Sequence[float]) -> list[int]:
    """Where each part starts and the last one ends. That is `total` if the fractions sum to 1."""
    reached = accumulate(fractions, initial=0.0)
    return [total if share > 1 - 1e-6 else math.floor(share * total + 0.5) for share in reached]


def numbered(parts: Iterable[np.ndarray], count: int) -> np.ndarray:
    """The inverse that `np.unique` would give for these parts joined, as int32. They have `count` rows."""
    numbers, found, first = np.empty(count, np.int32), [], 0
    for part in parts:
        distinct = _distinct(part)
        numbers[first : first + len(part)] = _places(distinct, part)
        found.append((slice(first, first + len(part)), distinct))
        first += len(part)
    if len(found) > 1:
        everything = _distinct(np.concatenate([distinct for _, distinct in found]), in_place=True)
        for stretch, distinct in found:
            numbers[stretch] = _places(everything, distinct)[numbers[stretch]]
    return numbers


def _distinct(values: np.ndarray, in_place: bool = False) -> np.ndarray:
    if values.ndim > 1 or values.dtype.kind not in "iu":
        return np.unique(values, axis=0 if values.ndim > 1 else None)
    values = values if in_place else values.copy()
    values.sort()
    return values[np.r_[True, values[1:] != values[:-1]]]


def _places(distinct: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.ndim == 1:
        return np.searchsorted(distinct, values)
    _, places = np.unique(np.concatenate([distinct, values]), axis=0, return_inverse=True)
    return places.reshape(-1)[len(distinct) :]


def totals(numbers: np.ndarray, weights: np.ndarray | None = None, length: int = 0) -> np.ndarray:
    """`np.bincount`, in steps, so that the numbers are never copied whole as int64."""
    length = max(int(numbers.max()) + 1 if len(numbers) else 0, length)
    found = np.zeros(length, np.int64 if weights is None else np.float64)
    for step in steps(len(numbers)):
        np.add.at(found, numbers[step], 1 if weights is None else weights[step].astype(np.float64))
    return found


def looked_up(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`table[numbers]`, in steps, for the same reason."""
    found = np.empty(len(numbers), table.dtype)
    for step in steps(len(numbers)):
        found[step] = table[numbers[step]]
    return found


def parts_of(classes: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """A stratified split: each example's part. Any that are left over get the part `len(fractions)`."""
    sizes = np.diff([*cut_points(len(classes), fractions), len(classes)])
    return deal(classes, apportion(totals(classes), sizes, key(seed, "quota")), key(seed, "split"))


def parts_by_group(
    groups: np.ndarray, classes: Callable[[], np.ndarray], fractions: Sequence[float], seed: int
) -> np.ndarray:
    """As `parts_of`, but examples with the same number in `groups` stay together.

    Groups are stratified by their first member's class, and by their size in bins of a quarter octave.
    `classes` is a function, so that its large result can be freed early.
    """
    count = int(groups.max()) + 1
    first_classes = _of_first_member(groups, classes(), count)
    sizes = totals(groups)
    strata = (
        first_classes[step].astype(np.int64) * 256 + (4 * np.log2(sizes[step])).astype(np.int64)
        for step in steps(count)
    )
    return looked_up(parts_of(numbered(strata, count), fractions, seed), groups)


def _of_first_member(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    found = np.empty(count, values.dtype)
    for step in reversed(list(steps(len(groups)))):
        members, first = np.unique(groups[step], return_index=True)
        found[members] = values[step][first]
    return found


def at_random(classes: np.ndarray, count: int, rng_key: int) -> np.ndarray:
    """A mask of `count` random examples of each class."""
    sizes = totals(classes)
    return deal(classes, np.stack([np.full_like(sizes, count), sizes - count], axis=1), rng_key) == 0


def first_of_each(classes: np.ndarray, count: int) -> np.ndarray:
    """A mask of the first `count` examples of each class."""
    chosen, seen = np.empty(len(classes), bool), np.zeros(int(classes.max(initial=-1)) + 1, np.int64)
    for step in steps(len(classes)):
        sizes = np.bincount(classes[step], minlength=len(seen))
        places = np.arange(sizes.sum()) + np.repeat(seen - (np.cumsum(sizes) - sizes), sizes)
        chosen[step][np.argsort(classes[step], kind="stable")] = places < count
        seen += sizes
    return chosen
