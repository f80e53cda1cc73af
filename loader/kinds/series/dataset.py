"""The public dataset of time series on graphs."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, Self, cast

import numpy as np

from loader.columns.formulas import parse
from loader.columns.names import name_list
from loader.dataset import Dataset
from loader.errors import whole_number
from loader.fields.block import Block
from loader.files.csv.options import CsvOptions
from loader.kinds.series.kind import Windows
from loader.kinds.series.sources import read_graphs
from loader.kinds.series.splitting import split_in_time
from loader.kinds.series.store import ATTRIBUTES, Store
from loader.kinds.series.wide import Options
from loader.recipe import Code, Numbering, Recipe
from loader.views.splitting import check_fractions

Names = str | int | Iterable[str | int]


class GraphSeries(Dataset):
    """Time series, alone or on the nodes of graphs. An example is a time window of one series or graph.

    Ids count the windows of each graph in turn. The per-example columns are `graph` and `start`.
    The data is read when the dataset is opened, and held once, as float32.

    Args:
        source: a wide table (time by node) or an array (T, N, d), in memory or in files. Or a dict, or a
            list of dicts, with `observations` (N, T, d) and `edges` (E, 2) or `adjacency` (N, N), and
            optionally `node_attrs` (N, .), `edge_attrs` (E, .), `time_attrs` (T, .), `center_mask` (N,)
            and `label`. Or folders of CSV files, folders of such folders, or PyTorch Geometric Temporal's
            JSON files. Paths may be globs, a list, or a mapping from paths to a label.
        window: `None` for the whole series, a length, or `(low, high)`. With a range, an example is a
            start at which `high` fits; each training batch draws one length from `low` to `high`
            inclusive, and validation uses `high`.
        stride: the steps from one window's start to the next.
        horizon: how many steps after each window to deliver, unscaled, as `batch.targets`.
        targets: the nodes that `batch.targets` holds, by name or, if they have none, by number.
        missing: the value that marks a gap, such as 0 or NaN. NaN and nulls are then gaps too.
        columns: a wide table's nodes, in this order. Or the one array to read from a file of several.
        time: a wide table's column of times, or a date and a time of day, or `[]` for none.
        define: further columns of a wide table, as for `Table`.
        graph: for a wide table or an array, its edge list or adjacency matrix, in memory or in a file;
            or a dict with the keys of a source but `observations`. Without it there are no edges.
        csv: how a wide table's CSV files are written, as for `Table`.
    """

    _time_first = True

    def __init__(
        self,
        source: Any,
        *,
        window: int | tuple[int, int] | None = None,
        stride: int = 1,
        horizon: int | None = None,
        targets: Names | None = None,
        missing: float | str | None = None,
        columns: Names | None = None,
        time: Names | None = None,
        define: Mapping[str, Any] | None = None,
        graph: Any = None,
        csv: Mapping[str, Any] | None = None,
    ) -> None:
        bounds = _bounds(window)
        stride = whole_number("stride", stride, 1)
        if bounds is None and stride != 1:
            raise ValueError("stride needs a window: without one, an example is a whole series")
        ahead = 0 if horizon is None else whole_number("horizon", horizon, 0)
        wanted = _names(targets, "targets")
        if wanted and not ahead:
            raise ValueError("targets= needs horizon=, the number of steps to forecast")
        times = _names(time, "time")
        if times and len(times) > 2:
            raise ValueError(
                f"time takes one column, or a date and a time of day; join {times} into one with define="
            )
        options = Options(graph, csv, _names(columns, "columns"), times, parse(define), _marker(missing))
        store = Store(read_graphs(source, options), options.missing)
        # Shared edges are an expanded view. Programs for release 0.1.0, which lacked these options, may
        # write to their edges, so they get copies.
        may_share = bool(ahead) or missing is not None or graph is not None
        forecast = store.targets(wanted) if wanted else None
        super().__init__(Windows(store, bounds, stride, ahead, forecast, may_share))
        self._given = {
            "targets": wanted,
            "columns": options.columns,
            "csv": None if csv is None else CsvOptions.of(csv).as_given(),
            "define": {name: Code(formula.text) for name, formula in options.define.items()} or None,
            "graph": None if graph is None or (isinstance(graph, list) and not graph) else Code(),
        }

    @property
    def node_names(self) -> list[str] | None:
        """The columns of a wide table, in the order of the nodes. `None` unless all graphs have the same."""
        first, *others = self._windows.store.node_names
        return list(first) if first and all(names == first for names in others) else None

    def split(self, *fractions: float, seed: int = 0, by: str | None = None) -> tuple[Self, ...]:
        """Split each graph in time: one view for each fraction, earliest first.

        A window that would cross a cut, or whose targets would, is in no part. With `window=None`, each
        part holds its stretch of every graph. `by="graph"` assigns whole graphs at random instead, and only
        then does `seed` matter.
        """
        selection = self._choosable()
        check_fractions(fractions)
        if by is not None or not len(self):
            return super().split(*fractions, seed=seed, by=by)
        return tuple(map(self._view, split_in_time(self._windows, selection, fractions)))

    def folds(self, k: int, seed: int = 0, by: str | None = None) -> list[tuple[Self, Self]]:
        """k `(train, validation)` pairs for forward-chaining cross-validation.

        Each graph's time is cut into k + 1 equal stretches. Pair i trains on the first i + 1 and
        validates on the next. `by="graph"` assigns whole graphs at random instead, by `seed`.
        """
        selection = self._choosable()
        if by is not None or not len(self):
            return super().folds(k, seed=seed, by=by)
        share = 1 / (whole_number("k", k, 2) + 1)
        pairs = (split_in_time(self._windows, selection, (past, share)) for past in accumulate([share] * k))
        return [(self._view(train), self._view(validation)) for train, validation in pairs]

    @property
    def _windows(self) -> Windows:
        return cast(Windows, self._selection.kind)

    def _recipe(self) -> Recipe:
        kind, missing = self._windows, self._windows.store.missing
        first, *others = kind.store.time_columns
        options = {
            "window": kind.window and (kind.window[0] if len(set(kind.window)) == 1 else list(kind.window)),
            "stride": kind.stride,
            "horizon": kind.horizon or None,
            "missing": missing if missing is None or math.isfinite(missing) else str(missing),
            **self._given,
            "columns": self.node_names or self._given["columns"],
            "time": first if all(names == first for names in others) else None,
        }
        return self._recipe_of("GraphSeries", options, {})

    def _numberings(self) -> list[Numbering]:
        store = self._windows.store
        sizes = [
            f"{getattr(store.arrays, name).shape[1]} in {name}" for name in ("observations", *ATTRIBUTES)
        ]
        return [
            *super()._numberings(),
            Numbering("nodes", "columns", self.node_names or (), names=True),
            Numbering("widths", "columns", sizes, names=True),
        ]

    def _rows_by_node(self, blocks: Iterable[Block]) -> tuple[np.ndarray, list[str] | None]:
        nodes, names = self._windows.store.common_nodes()
        rows = self._windows.scaler_rows(blocks)
        return rows.reshape(-1, nodes, rows.shape[-1]), names

    def _details(self) -> list[str]:
        kind, store = self._windows, self._windows.store
        if kind.window is None:
            window = f"series of {_counted(np.maximum(kind.lengths - kind.horizon, 0), 'step')}"
        else:
            window = f"windows of {_counted(kind.window, 'step')}"
        return [
            window + (f" at stride {kind.stride}" if kind.stride > 1 else ""),
            *([f"a horizon of {kind.horizon}"] if kind.horizon else []),
            *([_counted(len(kind.forecast.nodes), "target")] if kind.forecast else []),
            _counted(len(store.nodes), "graph"),
            _counted(store.nodes, "node"),
            _counted(store.edges, "edge"),
            _counted(store.dimensions, "dimension"),
        ]


def _bounds(window: Any) -> tuple[int, int] | None:
    """`window=` as the least and the greatest length."""
    if window is None:
        return None
    pair = window if isinstance(window, tuple | list) else (window, window)
    if len(pair) != 2:
        raise ValueError(f"window must be None, a length or (low, high), not {window!r}")
    low, high = (whole_number("window", length, 1) for length in pair)
    if low > high:
        raise ValueError(f"window must be (low, high) with low at most high, not {window!r}")
    return low, high


def _names(given: Any, keyword: str) -> list[str] | None:
    """One name or several, as a list of text. Integers name numbered columns, or nodes without names."""
    if given is None:
        return None
    if isinstance(given, set | frozenset | Mapping):
        raise TypeError(f"{keyword} takes a list of names, in order, not a {type(given).__name__}")
    listed = [given] if isinstance(given, str) or not np.iterable(given) else given
    names = name_list([str(n) if isinstance(n, str | Integral) else n for n in listed], keyword)
    if not names and keyword != "time":
        raise ValueError(f"{keyword} must name at least one node")
    return names


def _marker(missing: Any) -> float | None:
    """`missing=` as a float. A recipe stores NaN and infinity as text, since JSON has no such numbers."""
    named = isinstance(missing, str) and missing in ("nan", "inf", "-inf")
    if missing is not None and not named and (isinstance(missing, bool) or not isinstance(missing, Real)):
        raise TypeError(f'missing must be the number that marks a gap, or float("nan"), not {missing!r}')
    return None if missing is None else float(missing)


def _counted(counts: Any, noun: str) -> str:
    low, high = int(np.min(counts)), int(np.max(counts))
    number = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"{number} {noun}{'' if number == '1' else 's'}"
