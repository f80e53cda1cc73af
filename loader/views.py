"""The arithmetic of splitting, balancing and reweighting, on plain arrays."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from loader.engine.chance import apportion, deal, key


def check_fractions(fractions: Sequence[float]) -> None:
    if any(np.ndim(fraction) for fraction in fractions):
        raise TypeError("split takes each fraction as an argument of its own, as in split(0.8, 0.2)")
    if not 0 < len(fractions) < 2**16 or not all(f >= 0 for f in fractions) or sum(fractions) > 1 + 1e-6:
        raise ValueError(f"split takes fractions that are not negative and sum to 1 at most, not {fractions}")


def cut_points(total: int, fractions: Sequence[float]) -> list[int]:
    """Where each part starts and the last one ends. That is `total` if the fractions sum to 1."""
    check_fractions(fractions)
    reached = accumulate(fractions, initial=0.0)
    return [total if share > 1 - 1e-6 else math.floor(share * total + 0.5) for share in reached]


def class_numbers(labels: np.ndarray) -> np.ndarray:
    """Number the distinct labels from 0, in ascending order."""
    if labels.ndim > 1:
        return np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1).astype(np.int32)
    return np.searchsorted(np.unique(labels), labels).astype(np.int32)


def parts_of(classes: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """Each example's part. Those that the fractions leave over get the part `len(fractions)`."""
    sizes = np.diff([*cut_points(len(classes), fractions), len(classes)])
    return deal(classes, apportion(np.bincount(classes), sizes, key(seed, "quota")), key(seed, "split"))


def parts_by_group(
    groups: np.ndarray, classes: np.ndarray, fractions: Sequence[float], seed: int
) -> np.ndarray:
    """As `parts_of`, for whole groups. Each part gets its share of the groups of each class and size."""
    _, first, member_of, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    strata = class_numbers(classes[first].astype(np.int64) * 256 + (4 * np.log2(sizes)).astype(np.int64))
    return parts_of(strata, fractions, seed)[member_of]


def at_random(classes: np.ndarray, count: int, stream: int) -> np.ndarray:
    """A mask of `count` random examples of each class."""
    sizes = np.bincount(classes)
    return deal(classes, np.stack([np.full_like(sizes, count), sizes - count], axis=1), stream) == 0


def first_of_each(classes: np.ndarray, count: int) -> np.ndarray:
    """A mask of the first `count` examples of each class."""
    order = np.argsort(classes, kind="stable")
    sizes = np.bincount(classes)
    chosen = np.empty(len(classes), bool)
    chosen[order] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes) < count
    return chosen


def flattening(values: np.ndarray, edges: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Factors that give all filled bins of a class the same weight, and keep the class's total.

    Values outside the edges get 0. As in `np.histogram`, the last bin includes its upper edge.
    """
    bins = len(edges) - 1
    inside = (values >= edges[0]) & (values <= edges[-1])
    cells = classes.astype(np.int64) * bins + np.clip(
        np.searchsorted(edges, values, "right") - 1, 0, bins - 1
    )
    totals = np.bincount(cells, weights * inside, (int(classes.max()) + 1) * bins).reshape(-1, bins)
    if (totals < 0).any():
        raise ValueError("a bin's weights sum to less than zero, so it cannot be flattened; use wider bins")
    level = totals.sum(axis=1, keepdims=True) / np.maximum((totals > 0).sum(axis=1, keepdims=True), 1)
    factors = np.divide(level, totals, out=np.zeros_like(totals), where=totals > 0)
    return factors.reshape(-1)[cells] * inside
