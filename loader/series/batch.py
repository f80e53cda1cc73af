"""The batch of a graph series, and how it is put together."""

import copy
from typing import Self

import numpy as np
import torch

from loader.engine.batch import Batch
from loader.engine.kind import Request, Scaling
from loader.engine.padding import MAX_BATCH_BYTES
from loader.errors import DataError
from loader.series.kernels import fill
from loader.series.store import Arrays, Store


class SeriesBatch(Batch):
    """B windows of T steps, padded with zeros to N nodes and E edges. Node numbers are not offset.

    Attributes:
        observations: float32 (T, B, N, d).
        edges: int64 (B, E, 2), as given.
        reverse_edges: int64 (B, E, 2), the edges with their columns swapped, then sorted.
        reverse_indices: int64 (B, E), the row in `edges` of each reverse edge.
        node_mask, center_mask: bool (B, N), the real nodes, and those that the graph marks as central.
        edge_mask: bool (B, E), the real edges.
        node_attrs, edge_attrs, time_attrs: float32 (B, N, .), (B, E, .) and (T, B, .), or `None`.
        num_nodes, num_edges: int64 (B,); 0 in a filler row.
        columns: "graph" and "start", int64 (B,), each window's graph and first time.
    """

    observations: torch.Tensor
    edges: torch.Tensor
    reverse_edges: torch.Tensor
    reverse_indices: torch.Tensor
    node_mask: torch.Tensor
    center_mask: torch.Tensor
    edge_mask: torch.Tensor
    node_attrs: torch.Tensor | None
    edge_attrs: torch.Tensor | None
    time_attrs: torch.Tensor | None
    num_nodes: torch.Tensor
    num_edges: torch.Tensor

    def slice(self, start: int | None, stop: int | None = None) -> Self:
        """The steps `[start:stop]` of `observations` and `time_attrs`, sharing this batch's memory."""
        part = copy.copy(self)
        part.observations = self.observations[start:stop]
        if self.time_attrs is not None:
            part.time_attrs = self.time_attrs[start:stop]
        return part


class Assembler:
    """Makes batches from a store, and scales the observations as it copies them."""

    def __init__(self, store: Store, scaler: Scaling | None = None, fixed: bool = False) -> None:
        self._store = store
        self._largest = int(store.nodes.max()), int(store.edges.max())
        self._one_shape = fixed or not (np.ptp(store.nodes) or np.ptp(store.edges))
        self._scaling = np.zeros((2, 0))
        if scaler is not None:
            if len(scaler.scale) != store.dimensions:
                raise ValueError(
                    f"the scaler has {len(scaler.scale)} features, but an observation has {store.dimensions}"
                )
            self._scaling = np.tile([scaler.center, 1 / scaler.scale], self._largest[0])

    def __call__(self, graphs: np.ndarray, starts: np.ndarray, steps: int, request: Request) -> SeriesBatch:
        store, empty, size = self._store, request.empty, len(graphs)
        nodes, edges = self._largest
        if not self._one_shape:
            nodes, edges = int(store.nodes[graphs].max()), int(store.edges[graphs].max())
        self._check_padding(graphs, steps, nodes, edges)
        source = store.arrays
        out = Arrays(
            empty((steps, size, nodes, store.dimensions), np.float32),
            empty((size, edges, 2), np.int64),
            empty((size, edges, 2), np.int64),
            empty((size, edges), np.int64),
            empty((size, nodes), bool),
            empty((size, nodes, source.node_attrs.shape[1]), np.float32),
            empty((size, edges, source.edge_attrs.shape[1]), np.float32),
            empty((steps, size, source.time_attrs.shape[1]), np.float32),
        )
        extents = {
            "node_mask": empty((size, nodes), bool),
            "edge_mask": empty((size, edges), bool),
            "num_nodes": empty((size,), np.int64),
            "num_edges": empty((size,), np.int64),
        }
        fill(source, store.firsts, graphs, starts, request.real, self._scaling, out, *extents.values())
        return SeriesBatch(**{**out._asdict(), **extents, **dict.fromkeys(store.absent)})

    def _check_padding(self, graphs: np.ndarray, steps: int, nodes: int, edges: int) -> None:
        store = self._store
        node_bytes = 4 * (steps * store.dimensions + store.arrays.node_attrs.shape[1]) + 2
        edge_bytes = 4 * store.arrays.edge_attrs.shape[1] + 5 * 8 + 1
        total = len(graphs) * (nodes * node_bytes + edges * edge_bytes)
        if total <= MAX_BATCH_BYTES:
            return
        used = store.nodes * node_bytes + store.edges * edge_bytes
        padding = total - int(used[graphs].sum())
        if padding > MAX_BATCH_BYTES:
            within = (store.nodes <= nodes) & (store.edges <= edges)
            raise DataError(
                f"{store.origins[int((used * within).argmax())]}: padding {len(graphs)} windows to {nodes:,} "
                f"nodes and {edges:,} edges would take {padding / 2**30:.1f} GiB; lower batch_size, or load "
                "the large graphs as a dataset of their own"
            )
