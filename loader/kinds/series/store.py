"""All graphs of a dataset, end to end in a few arrays, so that one kernel call builds a batch."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError
from loader.fields.block import offsets_of
from loader.kinds.series.graph import Graph
from loader.scaling import position_of

ATTRIBUTES = ("node_attrs", "edge_attrs", "time_attrs")
# The rows of `Store.firsts`.
CELLS, NODES, EDGES, TIMES = range(4)
_ONE_SCALER = "so one scaler cannot be for each node; scale each dimension instead"


class Arrays(NamedTuple):
    """The fields of all graphs, in C order. An attribute that is absent has width 0."""

    observations: np.ndarray
    edges: np.ndarray
    reverse_edges: np.ndarray
    reverse_indices: np.ndarray
    center_mask: np.ndarray
    node_attrs: np.ndarray
    edge_attrs: np.ndarray
    time_attrs: np.ndarray


class Targets(NamedTuple):
    """The `nodes` that are forecast, with `Store.arrays` and `Store.firsts` for a series of only those."""

    nodes: list[int]
    arrays: Arrays
    firsts: np.ndarray


class Store:
    """A copy of the graphs, never changed. A series is kept as (T, N, d), so a window is one run of rows.

    Attributes:
        arrays: the rows of every graph in turn. A row of `observations` is one node at one time.
        nodes, edges, times: int64 (graphs,), the sizes.
        firsts: int64 (4, graphs + 1), each graph's first observation row, node, edge and time.
        labels: (graphs, ...), or `None`.
        missing: the value that marked a gap, or `None`. In `arrays` a gap is NaN.
    """

    def __init__(self, graphs: Sequence[Graph], missing: float | None = None) -> None:
        self.missing = missing
        self.node_names = [graph.readings.names for graph in graphs]
        self.time_columns = [graph.readings.time for graph in graphs]
        self.origins = [graph.origin for graph in graphs]
        self.files = [graph.file for graph in graphs]
        self.times, self.nodes = np.array([graph.readings.shape[:2] for graph in graphs]).T.copy()
        self.edges = np.array([len(graph.edges) for graph in graphs])
        counts = (self.nodes * self.times, self.nodes, self.edges, self.times)
        self.firsts = np.stack([offsets_of(count) for count in counts])
        self.dimensions = _same(
            graphs, [g.readings.shape[2] for g in graphs], "the last axis of observations"
        )
        self.labels = _labels(graphs)
        reverse = [np.lexsort(graph.edges.T) for graph in graphs]
        self.arrays = Arrays(
            np.empty((self.firsts[CELLS, -1], self.dimensions), np.float32),
            _joined([graph.edges for graph in graphs]),
            _joined([graph.edges[order, ::-1] for graph, order in zip(graphs, reverse, strict=True)]),
            _joined(reverse),
            _joined([graph.center_mask for graph in graphs]),
            *(_attributes(graphs, name, count) for name, count in zip(ATTRIBUTES, counts[1:], strict=True)),
        )
        self.absent = [name for name in ATTRIBUTES if not getattr(self.arrays, name).shape[1]]
        for number, graph in enumerate(graphs):
            graph.readings.write(self.series(number), missing)

    def series(self, graph: int) -> np.ndarray:
        """A graph's observations, as a (T, N, d) view."""
        rows = self.arrays.observations[slice(*self.firsts[CELLS, graph : graph + 2])]
        return rows.reshape(self.times[graph], self.nodes[graph], self.dimensions)

    def window(self, graph: int, start: int, stop: int) -> dict[str, Any]:
        """Views of a stretch of one graph, in the form that `GraphSeries` takes."""
        _, nodes, edges, times = (slice(*bounds) for bounds in self.firsts[:, graph : graph + 2])
        return {
            "observations": self.series(graph)[start:stop].transpose(1, 0, 2),
            "edges": self.arrays.edges[edges],
            "center_mask": self.arrays.center_mask[nodes],
            "node_attrs": self.arrays.node_attrs[nodes],
            "edge_attrs": self.arrays.edge_attrs[edges],
            "time_attrs": self.arrays.time_attrs[times][start:stop],
            **dict.fromkeys(self.absent),
        }

    def targets(self, wanted: Sequence[str]) -> Targets:
        """A copy of the readings of these nodes, given by name or, if they have none, by number."""
        count, names = self.common_nodes("so targets= cannot pick from both; open them apart")
        known = names or list(map(str, range(count)))
        advice = "A target must be among the nodes, which columns= chooses." if names else ""
        nodes = [position_of(name, known, self.origins[0], advice) for name in wanted]
        steps = self.arrays.observations.reshape(-1, count, self.dimensions)
        firsts = self.firsts.copy()
        firsts[[CELLS, NODES]] = firsts[[CELLS, NODES]] // count * len(nodes)
        observations = steps.take(nodes, axis=1).reshape(-1, self.dimensions)
        return Targets(nodes, self.arrays._replace(observations=observations), firsts)

    def common_nodes(self, consequence: str = _ONE_SCALER) -> tuple[int, list[str] | None]:
        """The nodes' number and names, which all graphs must share. `consequence` ends the error."""
        for origin, count, names in zip(self.origins, self.nodes, self.node_names, strict=True):
            if (count, names) != (self.nodes[0], self.node_names[0]):
                raise DataError(
                    f"{origin}: its {count:,} nodes are not the {self.nodes[0]:,} of {self.origins[0]}, "
                    + consequence
                )
        return int(self.nodes[0]), self.node_names[0]

    @cached_property
    def one_graph(self) -> bool:
        """Whether all graphs have the same edges, with the same attributes."""
        return not np.ptp(self.edges) and all(
            (rows == rows[0]).all()
            for array in (self.arrays.edges, self.arrays.edge_attrs)
            for rows in [array.reshape(len(self.edges), -1)]
        )

    @cached_property
    def checksums(self) -> list[int]:
        """A CRC-32 of each array."""
        labels = [] if self.labels is None else [self.labels]
        return [zlib.crc32(array.reshape(-1).data) for array in (*self.arrays, self.firsts, *labels)]


def _joined(parts: Sequence[np.ndarray], dtype: Any = None) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate(parts, dtype=dtype))


def _same(graphs: Sequence[Graph], values: Sequence[Any], what: str) -> Any:
    """The value that all graphs must share. `None` stands for a field that is absent."""
    for graph, value in zip(graphs, values, strict=True):
        if value != values[0]:
            here, there = ("absent" if one is None else one for one in (value, values[0]))
            raise DataError(
                f"{graph.origin}: {what} is {here}, but {there} in {graphs[0].origin}; all graphs must agree"
            )
    return values[0]


def _attributes(graphs: Sequence[Graph], name: str, counts: np.ndarray) -> np.ndarray:
    """One attribute of all graphs. The width of a graph with no edges is ignored, unless all have none."""
    filled = [graph for graph, count in zip(graphs, counts, strict=True) if count] or graphs[:1]
    parts = [getattr(graph, name) for graph in filled]
    if _same(filled, [None if part is None else part.shape[1] for part in parts], f"the width of {name}"):
        return _joined(parts, np.float32)
    return np.zeros((counts.sum(), 0), np.float32)


def _labels(graphs: Sequence[Graph]) -> np.ndarray | None:
    _same(graphs, [None if g.label is None else g.label.shape for g in graphs], "the shape of the label")
    labels = [graph.label for graph in graphs if graph.label is not None]
    if not labels:
        return None
    stacked = np.stack(labels)
    return stacked.astype(np.float32) if stacked.dtype.kind == "f" else stacked
