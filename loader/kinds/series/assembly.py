"""How a batch of windows is put together, in each layout."""

from typing import Any, cast

import numpy as np

from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.gathering import Empty
from loader.fields.limits import MAX_BATCH_BYTES, check_batch_bytes
from loader.kind import Settings
from loader.kinds.series import kernels
from loader.kinds.series.batch import SHARED, SeriesBatch
from loader.kinds.series.store import ATTRIBUTES, Store, Targets
from loader.scaling import Scaler, matched_with_warning

Fields = dict[str, Any]

_UNSCALED = np.zeros((2, 0))
_FIRST_GRAPH = np.zeros(1, np.int64)
_SHAREABLE = ("edges", "reverse_edges", "reverse_indices", "edge_attrs")
_NODES_REORDERED = (
    "The scaler has the nodes in another order, and is matched by name. To undo it, use "
    "scaler.matched(series.node_names).inverse_transform. A model that was trained with this scaler "
    "needs its order: open the series with columns=scaler.names."
)


class Assembler:
    """Makes batches from a store, and scales the observations as it copies them. It is thread-safe."""

    def __init__(
        self, store: Store, horizon: int, forecast: Targets | None, settings: Settings, may_share: bool
    ) -> None:
        layout, scaler, like = settings.layout, settings.scaler, settings.like
        self._store = store
        self._horizon = horizon
        self._forecast = forecast
        self._packed = layout == "packed"
        self._shares = may_share and store.one_graph
        self._scaling = _UNSCALED if scaler is None else _scaling(store, cast(Scaler, scaler))
        self._absent = dict.fromkeys(store.absent)
        self._node_width, self._edge_width, self._time_width = (
            getattr(store.arrays, name).shape[1] for name in ATTRIBUTES
        )
        self._extent: tuple[int, int] | None = None  # N and E, if they are the same in every batch.
        self._like_steps: int | None = None
        if like is not None:
            self._take_shapes(like)
        elif layout == "fixed" or not (np.ptp(store.nodes) or np.ptp(store.edges)):
            self._extent = int(store.nodes.max()), int(store.edges.max())

    def __call__(self, graphs: np.ndarray, starts: np.ndarray, steps: int, request: Request) -> SeriesBatch:
        empty, size = request.empty, len(graphs)
        real, starts = graphs[: request.real], starts[: request.real]
        if self._packed:
            fields = self._union(real, size, empty)
            offsets, nodes = fields["offsets"], fields["center_mask"].shape
        else:
            fields = self._padded(graphs, real, steps, empty)
            nodes = fields["center_mask"].shape
            offsets = np.arange(0, (size + 1) * nodes[1], nodes[1])
        past = self._steps(self._store, real, starts, steps, self._scaling, offsets, nodes, empty)
        fields["observations"], fields["time_attrs"] = past.values, past.time_attrs
        if past.observed.shape[0]:
            fields["observed"] = past.observed
        if self._horizon:
            if self._forecast:
                each = len(self._forecast.nodes)
                offsets = each * np.arange(size + 1).clip(max=len(real) if self._packed else size)
                nodes = (offsets[-1],) if self._packed else (size, each)
            source = self._forecast or self._store
            future = self._steps(
                source, real, starts + steps, self._horizon, _UNSCALED, offsets, nodes, empty
            )
            fields["targets"] = future.values
            if future.observed.shape[0]:
                fields["targets_observed"] = future.observed
            if self._time_width:
                fields["targets_time_attrs"] = future.time_attrs
        return SeriesBatch(**fields | self._absent)

    def _steps(
        self,
        source: Store | Targets,
        graphs: np.ndarray,
        starts: np.ndarray,
        count: int,
        scaling: np.ndarray,
        offsets: np.ndarray,
        nodes: tuple[int, ...],
        empty: Empty,
    ) -> kernels.Steps:
        """`count` steps of each window. `nodes` is (B, N) or (n,), and `offsets` cuts it into windows."""
        shape = (count, *nodes, self._store.dimensions)
        out = kernels.Steps(
            empty(shape, np.float32),
            np.empty((0, *shape[1:]), bool) if self._store.missing is None else empty(shape, bool),
            empty((count, len(offsets) - 1, self._time_width), np.float32),
        )
        kernels.fill_steps(source.arrays, source.firsts, graphs, starts, offsets, scaling, out)
        return out

    def _union(self, graphs: np.ndarray, size: int, empty: Empty) -> Fields:
        """The packed fields that do not depend on time."""
        store = self._store
        nodes, edges = int(store.nodes[graphs].sum()), int(store.edges[graphs].sum())
        out = kernels.Union(
            center_mask=empty((nodes,), bool),
            node_attrs=empty((nodes, self._node_width), np.float32),
            window_index=empty((nodes,), np.int64),
            edge_index=empty((2, edges), np.int64),
            edge_attrs=empty((edges, self._edge_width), np.float32),
            offsets=empty((size + 1,), np.int64),
            num_nodes=empty((size,), np.int64),
            num_edges=empty((size,), np.int64),
        )
        kernels.join_graphs(store.arrays, store.firsts, graphs, out)
        return out._asdict()

    def _padded(self, graphs: np.ndarray, real: np.ndarray, steps: int, empty: Empty) -> Fields:
        """The padded fields that do not depend on time. `real` is `graphs` without the filler rows."""
        store, size = self._store, len(graphs)
        nodes, edges = self._extent or (int(store.nodes[graphs].max()), int(store.edges[graphs].max()))
        if self._like_steps is not None:
            self._check_fit(real, steps, nodes, edges)
        self._check_padding(graphs, steps, nodes, edges)
        rows = 1 if self._shares else size
        out = kernels.Padded(
            center_mask=empty((size, nodes), bool),
            node_attrs=empty((size, nodes, self._node_width), np.float32),
            node_mask=empty((size, nodes), bool),
            edge_mask=empty((size, edges), bool),
            num_nodes=empty((size,), np.int64),
            num_edges=empty((size,), np.int64),
            edges=empty((rows, edges, 2), np.int64),
            reverse_edges=empty((rows, edges, 2), np.int64),
            reverse_indices=empty((rows, edges), np.int64),
            edge_attrs=empty((rows, edges, self._edge_width), np.float32),
        )
        kernels.pad(store.arrays, store.firsts, real, _FIRST_GRAPH if self._shares else real, out)
        fields = out._asdict()
        if self._shares:
            fields |= {SHARED + name: fields.pop(name) for name in _SHAREABLE if name not in self._absent}
        return fields

    def _check_padding(self, graphs: np.ndarray, steps: int, nodes: int, edges: int) -> None:
        store = self._store
        value_bytes = 4 if store.missing is None else 5
        node_bytes = value_bytes * (steps + self._horizon) * store.dimensions + 4 * self._node_width + 2
        edge_bytes = 1 if self._shares else 4 * self._edge_width + 5 * 8 + 1
        total = len(graphs) * (nodes * node_bytes + edges * edge_bytes)
        if total > MAX_BATCH_BYTES:  # The limit is on the padding alone, which is slower to count.
            used = store.nodes * node_bytes + store.edges * edge_bytes
            largest = int((used * ((store.nodes <= nodes) & (store.edges <= edges))).argmax())
            check_batch_bytes(
                total - int(used[graphs].sum()),
                lambda: (
                    f"{store.origins[largest]}: padding {len(graphs)} windows to {nodes:,} nodes "
                    f"and {edges:,} edges"
                ),
                'Use layout="packed", or a smaller batch_size.',
            )

    def _take_shapes(self, like: Batch) -> None:
        if not isinstance(like, SeriesBatch) or like.layout == "packed":
            raise ValueError("like must be a batch of a GraphSeries, in the fixed layout")
        store = self._store
        attributes = (like.node_attrs, like.edge_attrs, like.time_attrs)
        widths = [0 if values is None else values.shape[-1] for values in attributes]
        room = like.node_mask.shape[1]
        forecast = len(self._forecast.nodes) if self._forecast else room
        own_widths = [self._node_width, self._edge_width, self._time_width]
        for what, theirs, ours in [
            ("number of dimensions", like.observations.shape[-1], store.dimensions),
            ("horizon", 0 if like.targets is None else len(like.targets), self._horizon),
            ("number of targets=", room if like.targets is None else like.targets.shape[2], forecast),
            ("use of missing=", like.observed is not None, store.missing is not None),
            (f"widths of {', '.join(ATTRIBUTES)}", widths, own_widths),
        ]:
            if theirs != ours:
                raise DataError(f"the data does not fit like= in its {what}: {ours}, against {theirs}")
        self._shares = SHARED + "edges" in vars(like)
        if self._shares and not store.one_graph:
            raise DataError("the data does not fit like=, whose windows share one graph: its graphs differ")
        self._extent = room, like.edge_mask.shape[1]
        self._like_steps = len(like.observations)

    def _check_fit(self, graphs: np.ndarray, steps: int, nodes: int, edges: int) -> None:
        store = self._store
        if steps != self._like_steps:
            raise DataError(f"the data does not fit like= in its steps: {steps}, against {self._like_steps}")
        for graph in graphs[(store.nodes[graphs] > nodes) | (store.edges[graphs] > edges)][:1]:
            raise DataError(
                f"{store.origins[graph]}: {store.nodes[graph]:,} nodes and {store.edges[graph]:,} edges "
                f"do not fit like=, which has room for {nodes:,} and {edges:,}"
            )


def _scaling(store: Store, scaler: Scaler) -> np.ndarray:
    """float64 (2, N * d): the centre and the inverse scale of each value in a step."""
    if scaler.scale.shape[-1] != store.dimensions:
        raise ValueError(
            f"the scaler has {scaler.scale.shape[-1]} features, but an observation has {store.dimensions}"
        )
    if scaler.scale.ndim == 1:
        return np.tile([scaler.center, 1 / scaler.scale], int(store.nodes.max()))
    nodes, names = store.common_nodes()
    if len(scaler.scale) != nodes:
        raise ValueError(f"the scaler is for each of {len(scaler.scale):,} nodes, but the data has {nodes:,}")
    matched = matched_with_warning(scaler, names or [], _NODES_REORDERED)
    return np.stack([matched.center.ravel(), 1 / matched.scale.ravel()])
