"""The batch of a graph series."""

import copy
from typing import Any, Self

import torch

from loader.fields.batch import Batch

# The prefix of a field that is stored as one row, because it is the same for every window.
SHARED = "shared_"


class SeriesBatch(Batch):
    """B windows of T steps, padded with zeros to N nodes and E edges. Node numbers are not offset.

    The packed layout is the disjoint union of the windows' graphs: one axis of all n nodes stands for
    (B, N), and one of all e edges for (B, E).

    Attributes:
        observations: float32 (T, B, N, d), 0 in a gap.
        targets: float32 (H, B, N, d), the steps after the window, unscaled and 0 in a gap; or `None`.
            With `targets=`, those nodes stand for the N, in the order given.
        observed, targets_observed: bool, of those shapes, false in gaps and padding; or `None`.
        center_mask: bool (B, N), the nodes that the graph marks as central.
        node_attrs, edge_attrs: float32 (B, N, .) and (B, E, .), or `None`.
        time_attrs, targets_time_attrs: float32 (T, B, .) and (H, B, .), or `None`.
        num_nodes, num_edges: int64 (B,); 0 in a filler row.
        columns: "graph" and "start", int64 (B,), each window's graph and first time.
        edges: not packed; int64 (B, E, 2), as given.
        reverse_edges: not packed; int64 (B, E, 2), the edges with their columns swapped, then sorted.
        reverse_indices: not packed; int64 (B, E), the row in `edges` of each reverse edge.
        node_mask, edge_mask: not packed; bool (B, N) and (B, E), the real nodes and edges.
        edge_index: packed only; int64 (2, e), from and to, as rows of the n nodes.
        offsets, window_index: packed only; int64 (B + 1,) and (n,), each window's first node, and
            each node's window.
    """

    observations: torch.Tensor
    targets: torch.Tensor | None = None
    observed: torch.Tensor | None = None
    targets_observed: torch.Tensor | None = None
    center_mask: torch.Tensor
    node_attrs: torch.Tensor | None
    edge_attrs: torch.Tensor | None
    time_attrs: torch.Tensor | None
    targets_time_attrs: torch.Tensor | None = None
    num_nodes: torch.Tensor
    num_edges: torch.Tensor
    edges: torch.Tensor
    reverse_edges: torch.Tensor
    reverse_indices: torch.Tensor
    node_mask: torch.Tensor
    edge_mask: torch.Tensor
    edge_index: torch.Tensor
    offsets: torch.Tensor
    window_index: torch.Tensor

    def __getattr__(self, name: str) -> Any:
        """Shared edges are moved and cached as one row, and become B rows only here, without a copy."""
        if name.startswith((SHARED, "_")) or not hasattr(self, SHARED + name):
            raise AttributeError(f"this SeriesBatch has no field {name!r}")
        row = getattr(self, SHARED + name)
        return row.expand(len(self.num_edges), *row.shape[1:])

    def slice(self, start: int | None, stop: int | None = None) -> Self:
        """The steps `[start:stop]` of `observations`, `observed` and `time_attrs`, without a copy."""
        part = copy.copy(self)
        part.observations = self.observations[start:stop]
        if self.observed is not None:
            part.observed = self.observed[start:stop]
        if self.time_attrs is not None:
            part.time_attrs = self.time_attrs[start:stop]
        return part
