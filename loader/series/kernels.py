"""Copying windows into a padded batch."""

import numpy as np

from loader.engine.jit import copy_run, inline, kernel, prefetch
from loader.series.store import Arrays

_FLOATS_IN_CACHE_LINE = 16


@inline
def _pad(target: np.ndarray, to: int, count: int) -> None:
    padding = target[to : to + count]
    for i in range(len(padding)):
        padding[i] = 0


@kernel
def _gather_bytes(
    source: np.ndarray, firsts: np.ndarray, counts: np.ndarray, target: np.ndarray, most: int
) -> None:
    """Give each of the batch's rows `counts[b]` items from `firsts[b]` on, then zeros up to `most` items."""
    if not len(target):
        return
    room = len(target) // len(counts)
    width = room // most
    for b in range(len(counts)):
        used = counts[b] * width
        copy_run(target, b * room, source, firsts[b] * width, used)
        _pad(target, b * room + used, room - used)


@inline
def _gather(source: np.ndarray, firsts: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    """As bytes, so that one compiled kernel serves every type and shape."""
    flat, target = source.reshape(-1).view(np.uint8), out.reshape(-1).view(np.uint8)
    _gather_bytes(flat, firsts, counts, target, out.shape[1])


@kernel
def _gather_steps(
    source: np.ndarray, firsts: np.ndarray, counts: np.ndarray, scaling: np.ndarray, out: np.ndarray
) -> None:
    """`out[t, b]` is the t-th run of `counts[b]` rows of `source` from `firsts[b]` on, then zeros."""
    if not out.size:
        return
    flat, target = source.reshape(-1), out.reshape(-1)
    steps, size = out.shape[:2]
    room, width = out.size // (steps * size), source.shape[1]
    centers, factors = scaling[0], scaling[1]
    for b in range(size):
        used = counts[b] * width
        for t in range(steps):
            start, to = firsts[b] * width + t * used, (t * size + b) * room
            if b + 1 < size:  # The next window is anywhere in the series, so the processor cannot foresee it.
                ahead = (firsts[b + 1] + t * counts[b + 1]) * width
                for i in range(0, used, _FLOATS_IN_CACHE_LINE):
                    prefetch(flat, ahead + i)
            if len(centers):
                values, scaled = flat[start : start + used], target[to : to + used]
                for i in range(len(values)):
                    scaled[i] = (values[i] - centers[i]) * factors[i]
            else:
                copy_run(target, to, flat, start, used)
            _pad(target, to + used, room - used)


@kernel
def _mark(counts: np.ndarray, mask: np.ndarray) -> None:
    for b in range(len(mask)):
        mask[b, : counts[b]] = True
        mask[b, counts[b] :] = False


@kernel
def fill(
    source: Arrays,
    firsts: np.ndarray,
    graphs: np.ndarray,
    starts: np.ndarray,
    real: int,
    scaling: np.ndarray,
    out: Arrays,
    node_mask: np.ndarray,
    edge_mask: np.ndarray,
    num_nodes: np.ndarray,
    num_edges: np.ndarray,
) -> None:
    """Write every byte of `out` and of the arrays after it. Rows from `real` on are fillers.

    `scaling` is float64 (2, N * d), the centre and the inverse scale repeated for each node, or (2, 0).
    """
    size = len(graphs)
    cell, node, edge, time, present = np.zeros((5, size), np.int64)
    num_nodes[:] = 0
    num_edges[:] = 0
    for b in range(real):
        g = graphs[b]
        node[b], edge[b] = firsts[1, g], firsts[2, g]
        num_nodes[b], num_edges[b] = firsts[1, g + 1] - node[b], firsts[2, g + 1] - edge[b]
        cell[b], time[b] = firsts[0, g] + starts[b] * num_nodes[b], firsts[3, g] + starts[b]
        present[b] = 1
    _gather(source.edges, edge, num_edges, out.edges)
    _gather(source.reverse_edges, edge, num_edges, out.reverse_edges)
    _gather(source.reverse_indices, edge, num_edges, out.reverse_indices)
    _gather(source.edge_attrs, edge, num_edges, out.edge_attrs)
    _gather(source.center_mask, node, num_nodes, out.center_mask)
    _gather(source.node_attrs, node, num_nodes, out.node_attrs)
    _gather_steps(source.time_attrs, time, present, np.zeros((2, 0)), out.time_attrs)
    _gather_steps(source.observations, cell, num_nodes, scaling, out.observations)
    _mark(num_nodes, node_mask)
    _mark(num_edges, edge_mask)
