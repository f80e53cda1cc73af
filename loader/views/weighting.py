"""Factors for a view's weights, which even out its classes or flatten its histograms."""

import math
from collections.abc import Iterator, Sequence, Sized
from numbers import Integral
from typing import Any

import numpy as np

from loader.errors import warn
from loader.order.selection import Selection
from loader.views import per_example, splitting

_MOST_CELLS = 2**27
# numpy's rules that can ask for any number of bins, given a single outlier.
_UNBOUNDED_RULES = ("fd", "auto") if np.lib.NumpyVersion(np.__version__) < "2.3.0" else ("fd",)


def balancing(classes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Factors that give every class the same total, and keep the total of all."""
    totals = splitting.totals(classes, weights)
    if (totals <= 0).any():
        raise ValueError("the weights of a class sum to zero or less, so it cannot be balanced by weight")
    return splitting.looked_up((totals.sum() / max(len(totals), 1) / totals).astype(np.float32), classes)


def flattening(selection: Selection, names: Sequence[str], bins: Sequence[Any]) -> np.ndarray:
    """Factors that flatten the joint histogram of these columns in each class. Outside it they are 0."""
    bins = [_number_or_edges(selection, name, each) for name, each in zip(names, bins, strict=True)]
    cells, weights = per_example.targets(selection, weights=True)
    cells = np.zeros(len(selection), np.int32) if cells is None else cells
    classes = int(cells.max()) + 1
    count = classes * math.prod(each if isinstance(each, int) else len(each) - 1 for each in bins)
    if count > _MOST_CELLS:
        raise ValueError(
            f"the classes have {count:,} bins together, past the limit of {_MOST_CELLS:,}. "
            "Give a smaller number in bins=, or the edges."
        )
    edges = [_edges(selection, name, each) for name, each in zip(names, bins, strict=True)]
    outside = 0
    for stretch, values in per_example.columns(selection, names, finite=True):
        cells[stretch] = _cells_of(cells[stretch], values, edges, count)
        outside += int(np.count_nonzero(cells[stretch] == count))
    if outside:
        ranges = " or ".join(
            f"{name} outside [{e[0]:g}, {e[-1]:g}]" for name, e in zip(names, edges, strict=True)
        )
        warn(
            f"{outside:,} of {len(selection):,} examples have {ranges} and get weight 0. "
            "Cut them with where(), or widen the bins."
        )
    totals = splitting.totals(cells, weights, count + 1)[:count].astype(np.float64)
    del weights
    factors = np.append(_levelling(totals.reshape(classes, -1)), 0)
    return splitting.looked_up(factors.astype(np.float32), cells)


def _cells_of(
    classes: np.ndarray, values: Sequence[np.ndarray], edges: Sequence[np.ndarray], outside: int
) -> np.ndarray:
    """Each example's class and bins as one number. As in `np.histogram`, the last bin is closed."""
    cells, inside = classes.astype(np.int64), np.ones(len(classes), bool)
    for column, bounds in zip(values, edges, strict=True):
        inside &= (column >= bounds[0]) & (column <= bounds[-1])
        cells = cells * (len(bounds) - 1) + np.searchsorted(bounds[1:-1], column, "right")
    return np.where(inside, cells, outside)


def _levelling(totals: np.ndarray) -> np.ndarray:
    """Factors that give all filled bins of a class, a row of `totals`, the same weight, and keep its sum."""
    if (totals < 0).any():
        raise ValueError("a bin's weights sum to less than zero, so it cannot be flattened; use wider bins")
    level = totals.sum(axis=1, keepdims=True) / np.maximum((totals > 0).sum(axis=1, keepdims=True), 1)
    return np.divide(level, totals, out=np.zeros_like(totals), where=totals > 0)


def _number_or_edges(selection: Selection, name: str, bins: Any) -> Any:
    """One column's `bins`, checked, and with one of numpy's rules turned into its number of bins."""
    if isinstance(bins, str):
        values = np.concatenate(list(_parts(selection, name)))
        if bins in _UNBOUNDED_RULES:  # The Freedman-Diaconis rule, as numpy has it.
            width = 2 * np.subtract(*np.percentile(values, [75, 25])) * len(values) ** (-1 / 3)
            if width and (count := np.ptp(values) / width) > _MOST_CELLS:
                return math.ceil(min(count, 2**63))
        return len(np.histogram_bin_edges(values, bins)) - 1
    if isinstance(bins, Integral) and int(bins) > 0:
        return int(bins)
    if isinstance(bins, Sized) and getattr(bins, "ndim", 1) == 1 and len(bins) > 1:
        return bins
    raise ValueError(f"bins must be a number from 1 up, or at least two edges, not {bins!r}")


def _edges(selection: Selection, name: str, bins: Any) -> np.ndarray:
    """The given edges, checked, or those of so many equal bins over the column's range."""
    ends = [(part.min(), part.max()) for part in _parts(selection, name)] if isinstance(bins, int) else []
    try:
        return np.histogram_bin_edges(np.array(ends), bins if ends else np.asarray(bins, float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the bins of {name!r} must be a number, or edges that ascend: {error}") from None


def _parts(selection: Selection, name: str) -> Iterator[np.ndarray]:
    return (values for _, (values,) in per_example.columns(selection, [name], finite=True))
