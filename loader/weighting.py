"""Factors for a view's weights, which even out its classes or flatten its histograms."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from loader import per_example, views
from loader.engine.selection import Selection


def balancing(classes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Factors that give every class the same total, and keep the total of all."""
    totals = views.totals(classes, weights)
    if (totals <= 0).any():
        raise ValueError("the weights of a class sum to zero or less, so it cannot be balanced by weight")
    return views.looked_up((totals.sum() / max(len(totals), 1) / totals).astype(np.float32), classes)


def flattening(selection: Selection, names: Sequence[str], bins: Sequence[Any]) -> np.ndarray:
    """Factors that flatten the joint histogram of these columns in each class. Outside it they are 0."""
    edges = [_edges(selection, name, each) for name, each in zip(names, bins, strict=True)]
    cells, weights = per_example.targets(selection, weights=True)
    cells = np.zeros(len(selection), np.int32) if cells is None else cells
    classes = int(cells.max()) + 1
    count = views.count_cells(classes, edges)
    outside = 0
    for stretch, values in per_example.columns(selection, names, finite=True):
        cells[stretch] = views.cells_of(cells[stretch], values, edges, count)
        outside += int(np.count_nonzero(cells[stretch] == count))
    if outside:
        ranges = " or ".join(
            f"{name} outside [{e[0]:g}, {e[-1]:g}]" for name, e in zip(names, edges, strict=True)
        )
        warnings.warn(
            f"{outside:,} of {len(selection):,} examples have {ranges} and get weight 0. "
            "Cut them with where(), or widen the bins.",
            stacklevel=3,
        )
    totals = views.totals(cells, weights, count + 1)[:count].astype(np.float64)
    del weights
    return views.looked_up(
        np.append(views.flattening(totals.reshape(classes, -1)), 0).astype(np.float32), cells
    )


def _edges(selection: Selection, name: str, bins: Any) -> np.ndarray:
    parts = (values for _, (values,) in per_example.columns(selection, [name], finite=True))
    if isinstance(bins, Integral):
        values = np.array([(part.min(), part.max()) for part in parts])
    else:  # One of numpy's rules, by name, needs all values. Edges need none.
        values = np.concatenate(list(parts)) if isinstance(bins, str) else np.zeros(0)
    edges = np.histogram_bin_edges(values, bins)
    if len(edges) < 2:
        raise ValueError(f"bins must be a number or at least two edges, not {bins!r}")
    return edges
