"""Cutting a view of windows in time. Each graph is cut on its own."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from loader.errors import DataError, warn
from loader.kinds.series.kind import Windows
from loader.order.selection import Selection
from loader.views.splitting import cut_points


def split_in_time(kind: Windows, selection: Selection, fractions: Sequence[float]) -> list[Selection]:
    """A selection for each fraction, earliest first. `selection` must not be empty."""
    graphs, starts = kind.find(selection.ids(range(len(selection))))
    if kind.window is None:
        parts, spans = [], kind.lengths
        for low, high in pairwise(_cuts(spans, fractions)):
            part = selection.subset((high - low > kind.horizon)[graphs])
            part.kind = kind.stretches(low, high)
            parts.append(part)
    else:
        ticks, spans = _steps_in_view(kind, graphs, starts)
        parts = [
            selection.subset((ticks >= low[graphs]) & (ticks + kind.lengths[graphs] <= high[graphs]))
            for low, high in pairwise(_cuts(spans, fractions))
        ]
    for part, fraction in zip(parts, fractions, strict=True):
        lost = np.setdiff1d(graphs, kind.find(part.ids(range(len(part))))[0])
        if fraction > 0 and len(lost):
            need = "one step" if kind.window is None else f"a window of {kind.window[1]} steps"
            need += f" and a horizon of {kind.horizon}" if kind.horizon else ""
            need += f" at stride {kind.stride}" if kind.stride > 1 else ""
            cause = (
                f"{kind.store.origins[lost[0]]}: the fraction {fraction:g} of {spans[lost[0]]} steps "
                f"is too short for {need}"
            )
            if not len(part):
                raise DataError(f"{cause}; {_advice(kind, spans, len(fractions))}")
            warn(f"{cause}. That part leaves out {len(lost):,} of the graphs.")
    return parts


def _advice(kind: Windows, spans: np.ndarray, parts: int) -> str:
    """What the user can do about an empty part, given graphs of these lengths."""
    ways = []
    if spans.max() >= parts * (1 + kind.horizon):
        ways.append("use a larger fraction" + ("" if kind.window is None else " or a shorter window"))
    elif kind.horizon and spans.max() >= 2 * parts:
        ways.append("use a shorter horizon")
    if np.count_nonzero(spans) > 1:
        ways.append('deal out whole graphs, as in split(0.8, 0.2, by="graph")')
    return ", or ".join(ways) or "the series is too short to split"


def _cuts(spans: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """(parts + 1, graphs): where each part of each graph starts, and where the last one ends."""
    distinct, which = np.unique(spans, return_inverse=True)
    return np.array([cut_points(span, fractions) for span in distinct.tolist()])[which].T


def _steps_in_view(kind: Windows, graphs: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each window's start, and each graph's length, counting only the steps that belong to the view.

    Steps covered only by windows that the view has dropped do not count. Steps that the stride skips
    do, so that a whole series is cut at the same step for every stride.
    """
    length, times = kind.lengths[graphs], kind.store.times[graphs]
    last = np.append(graphs[1:] != graphs[:-1], True)
    to_next = np.minimum(np.diff(starts, append=0), np.maximum(length, kind.stride))
    to_end = np.where(starts + kind.stride + length > times, times - starts, length)
    owned = np.where(last, to_end, to_next)
    spans = np.zeros_like(kind.lengths)
    np.add.at(spans, graphs, owned)
    return np.cumsum(owned) - owned - (np.cumsum(spans) - spans)[graphs], spans
