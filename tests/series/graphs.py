"""Graphs to test with, and a slow, plain version of a batch."""

import numpy as np

import loader

ATTRIBUTES = ("node_attrs", "edge_attrs", "time_attrs")


def random_graph(random, nodes, times, edges, dimensions=2, attributes=ATTRIBUTES):
    shapes = {"node_attrs": (nodes, 3), "edge_attrs": (edges, 2), "time_attrs": (times, 4)}
    return {
        "observations": random.normal(5, 3, (nodes, times, dimensions)).astype(np.float32),
        "edges": random.integers(0, nodes, (edges, 2)),
        **{name: random.normal(size=shapes[name]).astype(np.float32) for name in attributes},
    }


def clock(times, nodes=2, **fields):
    """A graph whose every value is its time."""
    observations = np.broadcast_to(np.arange(times, dtype=np.float32)[:, None], (nodes, times, 1))
    return {"observations": observations, "edges": [[0, nodes - 1]], **fields}


def epoch(dataset, **options):
    with loader.BatchLoader(dataset, **{"threads": 0, **options}) as batches:
        return list(batches)


def times_in(dataset):
    """The times that the batches of a dataset of clocks hold, in order, by graph."""
    found = {}
    for batch in epoch(dataset, batch_size=1 if len(dataset) < 8 else 64):
        for row, graph in enumerate(batch.columns["graph"].tolist()):
            found.setdefault(graph, set()).update(batch.observations[:, row, 0, 0].int().tolist())
    return {graph: sorted(times) for graph, times in found.items()}


def slow_batch(windows, steps, size, nodes, edges):
    """The fields for these (graph, start) pairs, then fillers up to `size` rows."""
    first = windows[0][0]
    out = {
        "observations": np.zeros((steps, size, nodes, first["observations"].shape[2]), np.float32),
        **{name: np.zeros((size, edges, 2), np.int64) for name in ("edges", "reverse_edges")},
        "reverse_indices": np.zeros((size, edges), np.int64),
        **{name: np.zeros((size, nodes), bool) for name in ("node_mask", "center_mask")},
        "edge_mask": np.zeros((size, edges), bool),
        **{name: np.zeros(size, np.int64) for name in ("num_nodes", "num_edges")},
    }
    for name, shape in zip(ATTRIBUTES, [(size, nodes), (size, edges), (steps, size)], strict=True):
        out[name] = np.zeros((*shape, first[name].shape[1]), np.float32) if name in first else None
    for b, (graph, start) in enumerate(windows):
        n, e = len(graph["observations"]), len(graph["edges"])
        out["num_nodes"][b], out["num_edges"][b] = n, e
        out["node_mask"][b, :n], out["edge_mask"][b, :e] = True, True
        out["center_mask"][b, :n] = graph.get("center_mask", True)
        out["edges"][b, :e] = graph["edges"]
        for k, (to, source, row) in enumerate(sorted((v, u, i) for i, (u, v) in enumerate(graph["edges"]))):
            out["reverse_edges"][b, k], out["reverse_indices"][b, k] = (to, source), row
        for t in range(steps):
            out["observations"][t, b, :n] = graph["observations"][:, start + t]
            if "time_attrs" in graph:
                out["time_attrs"][t, b] = graph["time_attrs"][start + t]
        for name in graph.keys() & {"node_attrs", "edge_attrs"}:
            out[name][b, : len(graph[name])] = graph[name]
    return out


def assert_fields(batch, expected):
    for name, values in expected.items():
        if values is None:
            assert getattr(batch, name) is None, name
        else:
            np.testing.assert_array_equal(getattr(batch, name).cpu().numpy(), values, name, strict=True)
