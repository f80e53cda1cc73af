"""Damaged wide tables, graph files and dicts of graph series."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import loader
from tests.fuzz.checks import use
from tests.fuzz.damage import damaged_bytes, damaged_json, damaged_table, damaged_text, odd_floats, pick, some

NODES = ["a", "b", "17", "d"]
READINGS = np.arange(24.0).reshape(6, 4) % 7
TIMES = np.datetime64("2024-03-01T08:00:00") + np.arange(6) * 300
WIDE = pa.table({"time": TIMES, **dict(zip(NODES, READINGS.T, strict=True))})
EDGES = [[0, 1], [1, 2], [3, 0]]
MATRIX = np.roll(np.eye(4), 1, axis=1)
FORMULAS = (pc.field("a") / pc.field("b"), pc.field("time"), lambda a: a[1:], lambda a: np.c_[a, a], 2.5)
GRAPH_TEXTS = (
    "from,to,cost\na,b,1.5\nb,17,2\nd,a,3\n",
    "0,1\n1,2\n3,0\n",
    "0,1,0,0\n0,0,1,0\n0,0,0,2.5\n1,0,0,0\n",
    ",a,b,17,d\na,0,1,0,0\nb,0,0,1,0\n17,0,0,0,2.5\nd,1,0,0,0\n",
)


def use_series(rng, source, **options):
    options |= some(rng, window=[1, 3], stride=[2], horizon=[1], missing=[0, np.nan])
    if "window" not in options:
        options.pop("stride", None)
    series = loader.GraphSeries(source, **options)
    for batch in use(rng, series):
        edges = batch.edge_index if batch.layout == "packed" else batch.edges
        assert ((edges >= 0) & (edges < batch.observations.shape[-2])).all()
        if "targets" in options and batch.layout != "packed":
            assert batch.targets.shape[2] == np.size(options["targets"])
    loader.fit_scaler(series, pick(rng, "robust", "zscore", "maxabs"), per_node=pick(rng, False, True))


def wide_tables(rng, folder):
    how = rng.random()
    if how < 0.5:
        text = WIDE.to_pandas().to_csv(index=pick(rng, False, True), header=pick(rng, True, True, False))
        source = folder / "wide.csv"
        source.write_bytes(damaged_text(rng, text).encode())
    elif how < 0.85:
        source = damaged_table(rng, WIDE)
    else:
        source = odd_floats(rng, READINGS).reshape(pick(rng, (6, 4), (3, 4, 2), (24,), (1, 24), (6, 4, 1, 1)))
    chosen = some(rng, columns=[NODES[::-1], ["a", "time"]], time=["time", "a", ["time", "b"], []])
    if rng.random() < 0.3:
        chosen |= {"horizon": 1, "targets": pick(rng, "a", ["d", "17"], ["a", "a"], [], [3, 0], -1, "time")}
    if rng.random() < 0.3:
        chosen["define"] = {pick(rng, "new", "a", "time"): pick(rng, *FORMULAS)}
    use_series(rng, source, graph=pick(rng, None, None, EDGES, MATRIX), **chosen)


def graph_files(rng, folder):
    path = folder / pick(rng, "graph.csv", "graph.csv", "graph.pkl", "graph.npy")
    if path.suffix == ".csv":
        path.write_bytes(damaged_text(rng, pick(rng, *GRAPH_TEXTS)).encode())
    elif path.suffix == ".npy":
        np.save(path, odd_floats(rng, pick(rng, MATRIX, EDGES, MATRIX[:3], MATRIX[0], MATRIX[:0], [MATRIX])))
    else:
        found = [
            NODES,
            {name: row for row, name in enumerate(NODES)},
            pick(rng, MATRIX.tolist(), [MATRIX[0].tolist()] * 4),
        ]
        whole = pickle.dumps([*found[:2], MATRIX], 2)
        path.write_bytes(pick(rng, pickle.dumps(damaged_json(rng, found), 2), damaged_bytes(rng, whole)))
    use_series(rng, pick(rng, WIDE, WIDE, READINGS), graph=path)


def graphs_in_memory(rng, folder):
    named = [[NODES[end] for end in edge] for edge in EDGES]
    fields = {"edges": EDGES, "edge_attrs": [1, 2, 3], "node_attrs": [[1]] * 4, "center_mask": [1, 0, 1, 1]}
    if rng.random() < 0.3:
        graph = damaged_table(rng, pa.table({"from": ["a", "b"], "to": ["d", "17"], "cost": [1.0, 2.0]}))
    else:
        graph = damaged_json(
            rng, pick(rng, EDGES, named, MATRIX.tolist(), fields, {"adjacency": MATRIX.tolist()})
        )
    use_series(rng, WIDE, graph=[graph] if isinstance(graph, str) else graph)


def series_json(rng, folder):
    content = {"edges": EDGES, "FX": READINGS.tolist(), "weights": [1, 2, 3]}
    (folder / "series.json").write_text(json.dumps(damaged_json(rng, content)))
    use_series(rng, folder / "series.json")


TARGETS = [wide_tables, graph_files, graphs_in_memory, series_json]
