"""The public dataset of time series on graphs."""

from typing import Any, Self, cast

import numpy as np

from loader import views
from loader.dataset import Dataset
from loader.errors import whole_number
from loader.series.kind import Windows
from loader.series.sources import read_graphs
from loader.series.splitting import split_in_time
from loader.series.store import Store


class GraphSeries(Dataset):
    """Time series on the nodes of graphs. An example is a time window of one graph.

    Args:
        source: a dict, or a list of dicts, with `observations` (N, T, d) and `edges` (E, 2), and
            optionally `node_attrs` (N, .), `edge_attrs` (E, .), `time_attrs` (T, .), `center_mask` (N,)
            and `label`. Or paths: folders of CSV files, folders of such folders, PyTorch Geometric
            Temporal's JSON files, globs, a list of them, or a mapping from them to a label.
        window: `None` for the whole series, a length, or `(low, high)`. With a range, an example is a
            start at which `high` fits; each training batch draws one length from `low` to `high`
            inclusive, and validation uses `high`.
        stride: the steps from one window's start to the next.

    Ids count the windows of each graph in turn. The per-example columns are `graph` and `start`.
    The data is read when the dataset is opened, and held once, as float32.
    """

    def __init__(self, source: Any, *, window: int | tuple[int, int] | None = None, stride: int = 1) -> None:
        bounds = _bounds(window)
        stride = whole_number("stride", stride, 1)
        if bounds is None and stride != 1:
            raise ValueError("stride needs a window: without one, an example is a whole series")
        super().__init__(Windows(Store(read_graphs(source)), bounds, stride))

    def split(self, *fractions: float, seed: int = 0, by: str | None = None) -> tuple[Self, ...]:
        """Cut each graph's time into one view a fraction, earliest first. `seed` plays no part in that.

        A window that would cross a cut is in no part. With `window=None`, each part holds every graph's
        stretch of time. `by="graph"` deals out whole graphs at random instead.
        """
        views.check_fractions(fractions)
        if by is not None or not len(self):
            return super().split(*fractions, seed=seed, by=by)
        return tuple(map(self._view, split_in_time(self._windows, self._selection, fractions)))

    @property
    def _windows(self) -> Windows:
        return cast(Windows, self._selection.kind)

    def _details(self) -> list[str]:
        kind, store = self._windows, self._windows.store
        if kind.window is None:
            window = f"series of {_counted(kind.lengths, 'step')}"
        else:
            window = f"windows of {_counted(kind.window, 'step')}"
        return [
            window + (f" at stride {kind.stride}" if kind.stride > 1 else ""),
            _counted(len(store.nodes), "graph"),
            _counted(store.nodes, "node"),
            _counted(store.edges, "edge"),
            _counted(store.dimensions, "dimension"),
        ]


def _bounds(window: Any) -> tuple[int, int] | None:
    if window is None:
        return None
    pair = window if isinstance(window, tuple | list) else (window, window)
    if len(pair) != 2:
        raise ValueError(f"window must be None, a length or (low, high), not {window!r}")
    low, high = (whole_number("window", length, 1) for length in pair)
    if low > high:
        raise ValueError(f"window must be (low, high) with low at most high, not {window!r}")
    return low, high


def _counted(counts: Any, noun: str) -> str:
    low, high = int(np.min(counts)), int(np.max(counts))
    number = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{number} {noun}{'' if number == '1' else 's'}"
