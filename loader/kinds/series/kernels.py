"""Copying windows into a batch. Each kernel writes every byte of its `out`.

`firsts` is the store's. `graphs` and `starts` are those of the real windows; further rows are fillers.
"""

from typing import NamedTuple

import numpy as np

from loader.jit import copy_run, fill, inline, kernel, prefetch
from loader.kinds.series.store import CELLS, EDGES, NODES, TIMES, Arrays

_CACHE_LINE = 64
_FLOATS_AHEAD = 2048
_MOST_RUNS_AHEAD = 24


class Steps(NamedTuple):
    """The fields that run over time. `observed` is empty where there are no gaps."""

    values: np.ndarray
    observed: np.ndarray
    time_attrs: np.ndarray


class PaddedNodes(NamedTuple):
    center_mask: np.ndarray
    node_attrs: np.ndarray
    node_mask: np.ndarray
    edge_mask: np.ndarray
    num_nodes: np.ndarray
    num_edges: np.ndarray


class PaddedEdges(NamedTuple):
    edges: np.ndarray
    reverse_edges: np.ndarray
    reverse_indices: np.ndarray
    edge_attrs: np.ndarray


class Union(NamedTuple):
    center_mask: np.ndarray
    node_attrs: np.ndarray
    window_index: np.ndarray
    edge_index: np.ndarray
    edge_attrs: np.ndarray
    offsets: np.ndarray
    num_nodes: np.ndarray
    num_edges: np.ndarray


@kernel
def _pad_bytes(
    source: np.ndarray, firsts: np.ndarray, graphs: np.ndarray, target: np.ndarray, shape: tuple[int, int]
) -> None:
    """Give each row of a (rows, items) target its graph's items, then zeros."""
    if not len(target):
        return
    room = len(target) // shape[0]
    width = room // shape[1]
    for b, g in enumerate(graphs):
        used = (firsts[g + 1] - firsts[g]) * width
        copy_run(target, b * room, source, firsts[g] * width, used)
        fill(target, b * room + used, (b + 1) * room, 0)
    fill(target, len(graphs) * room, len(target), 0)


@inline
def _pad(source: np.ndarray, firsts: np.ndarray, graphs: np.ndarray, out: np.ndarray) -> None:
    """As bytes, so that one compiled kernel serves every type and shape."""
    flat, target = source.reshape(-1).view(np.uint8), out.reshape(-1).view(np.uint8)
    _pad_bytes(flat, firsts, graphs, target, out.shape[:2])


@inline
def _count(firsts: np.ndarray, graphs: np.ndarray, counts: np.ndarray) -> None:
    for b in range(len(counts)):
        counts[b] = firsts[graphs[b] + 1] - firsts[graphs[b]] if b < len(graphs) else 0


@inline
def _mark(counts: np.ndarray, mask: np.ndarray) -> None:
    for b in range(len(mask)):
        fill(mask[b], 0, counts[b], 1)
        fill(mask[b], counts[b], mask.shape[1], 0)


@kernel
def pad_nodes(source: Arrays, firsts: np.ndarray, graphs: np.ndarray, out: PaddedNodes) -> None:
    _pad(source.center_mask, firsts[NODES], graphs, out.center_mask)
    _pad(source.node_attrs, firsts[NODES], graphs, out.node_attrs)
    _count(firsts[NODES], graphs, out.num_nodes)
    _count(firsts[EDGES], graphs, out.num_edges)
    _mark(out.num_nodes, out.node_mask)
    _mark(out.num_edges, out.edge_mask)


@kernel
def pad_edges(source: Arrays, firsts: np.ndarray, graphs: np.ndarray, out: PaddedEdges) -> None:
    _pad(source.edges, firsts[EDGES], graphs, out.edges)
    _pad(source.reverse_edges, firsts[EDGES], graphs, out.reverse_edges)
    _pad(source.reverse_indices, firsts[EDGES], graphs, out.reverse_indices)
    _pad(source.edge_attrs, firsts[EDGES], graphs, out.edge_attrs)


@inline
def _copy_rows(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    width = source.shape[1]
    copy_run(target, to * width, source, start * width, count * width)


@kernel
def join_graphs(source: Arrays, firsts: np.ndarray, graphs: np.ndarray, out: Union) -> None:
    _count(firsts[NODES], graphs, out.num_nodes)
    _count(firsts[EDGES], graphs, out.num_edges)
    node = edge = 0
    for b, g in enumerate(graphs):
        nodes, edges = out.num_nodes[b], out.num_edges[b]
        out.offsets[b] = node
        fill(out.window_index, node, node + nodes, b)
        copy_run(out.center_mask, node, source.center_mask, firsts[NODES, g], nodes)
        _copy_rows(out.node_attrs, node, source.node_attrs, firsts[NODES, g], nodes)
        _copy_rows(out.edge_attrs, edge, source.edge_attrs, firsts[EDGES, g], edges)
        pairs = source.edges.reshape(-1)[2 * firsts[EDGES, g] :]
        senders, receivers = out.edge_index[0, edge:], out.edge_index[1, edge:]
        for i in range(edges):
            senders[i], receivers[i] = pairs[2 * i] + node, pairs[2 * i + 1] + node
        node, edge = node + nodes, edge + edges
    fill(out.offsets, len(graphs), len(out.offsets), node)


@inline
def _fetch(source: np.ndarray, start: int, count: int) -> None:
    """With a constant step the compiler would unroll this loop, and that makes a batch a third slower."""
    at, line = start, _CACHE_LINE // source.strides[0]
    while at < start + count:
        prefetch(source, at)
        at += line


@kernel
def fill_steps(
    source: Arrays,
    firsts: np.ndarray,
    graphs: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    scaling: np.ndarray,
    out: Steps,
) -> None:
    """In each step, window b has the nodes from `offsets[b]` up to `offsets[b + 1]`, padding included.

    `scaling` is float64 (2, N * d), the centre and the inverse scale for each node, or (2, 0).
    """
    flat, target, observed = source.observations.reshape(-1), out.values.reshape(-1), out.observed.reshape(-1)
    steps, size, width = len(out.values), len(offsets) - 1, source.observations.shape[1]
    centers, factors = scaling[0], scaling[1]
    begins, counts = np.zeros((2, size), np.int64)
    for b, g in enumerate(graphs):
        counts[b] = (firsts[NODES, g + 1] - firsts[NODES, g]) * width
        begins[b] = firsts[CELLS, g] * width + starts[b] * counts[b]
    # Windows are anywhere in the series, so the processor cannot foresee them. (later, other) runs ahead.
    later, other = divmod(min(_FLOATS_AHEAD // max(counts[0], 1) + 1, _MOST_RUNS_AHEAD), size)
    for t in range(steps):
        for b in range(size):
            _fetch(flat, begins[other] + later * counts[other], min(counts[other], _FLOATS_AHEAD))
            later, other = (later, other + 1) if other + 1 < size else (later + 1, 0)
            used, room = counts[b], (offsets[b + 1] - offsets[b]) * width
            start, to = begins[b] + t * used, (t * offsets[size] + offsets[b]) * width
            if len(centers):
                for i in range(used):
                    target[np.uintp(to + i)] = (flat[np.uintp(start + i)] - centers[i]) * factors[i]
            else:
                copy_run(target, to, flat, start, used)
            fill(target, to + used, to + room, 0)
            if len(observed):
                for i in range(used):
                    at = np.uintp(to + i)
                    seen = target[at] == target[at]
                    observed[at], target[at] = seen, target[at] if seen else np.float32(0)
                fill(observed, to + used, to + room, 0)
    if out.time_attrs.size:
        for t in range(steps):
            for b in range(size):
                for i in range(source.time_attrs.shape[1]):
                    real = b < len(graphs)
                    row = firsts[TIMES, graphs[b]] + starts[b] + t if real else 0
                    out.time_attrs[t, b, i] = source.time_attrs[row, i] if real else 0
