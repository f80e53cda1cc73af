"""Graph series: dicts, CSV folders, JSON, and wide tables with their graphs."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from tests.compare.inputs import formats

STEPS = 60
NODES = ["717", "804", "12", "355", "90"]


def random_graph(rng, nodes, steps, attributes):
    edges = rng.integers(0, nodes, (nodes + 2, 2))
    graph = {"observations": rng.normal(3, 2, (nodes, steps, 2)), "edges": edges}
    if attributes:
        sizes = {"node_attrs": (nodes, 2), "edge_attrs": (len(edges), 1), "time_attrs": (steps, 3)}
        graph |= {name: rng.normal(size=size) for name, size in sizes.items()}
        graph |= {"center_mask": np.arange(nodes) % 2 == 0, "label": nodes % 2}
    return graph


def write(folder):
    rng = np.random.default_rng(0)
    formats.dump(folder / "one.memory", random_graph(rng, 4, STEPS, False))
    formats.dump(folder / "equal.memory", [random_graph(rng, nodes, 40, True) for nodes in (3, 6, 4, 5)])
    formats.dump(folder / "unequal.memory", [random_graph(rng, n, 35 + 5 * n, False) for n in (3, 2, 5)])
    np.savez(folder / "graph.npz", **random_graph(rng, 4, STEPS, False))
    for number, options in enumerate([{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}]):
        _write_folder(folder / "folders" / str(number), random_graph(rng, 3 + number, 40, True), options)
    temporal = {"edges": [[0, 1], [2, 1], [1, 0]], "weights": [1, 0.5, 2]}
    (folder / "temporal.json").write_text(json.dumps(temporal | {"FX": rng.random((STEPS, 3)).tolist()}))
    _write_wide(folder / "wide", rng)
    _write_graphs(folder / "graphs", rng)


def _write_folder(folder, graph, options):
    folder.mkdir(parents=True)
    nodes, steps, width = graph["observations"].shape
    (folder / "properties.ini").write_text(f"[DATASET]\nNumNodes = {nodes}\nNumDims = {width}\n")
    rows = graph["observations"].transpose(0, 2, 1).reshape(-1, steps)
    pd.DataFrame(rows).to_csv(folder / "data.csv", header=False, index=False, **options)
    edges = pd.DataFrame(graph["edges"], columns=["FROM", "TO"])
    by_node = pd.DataFrame(graph["node_attrs"], columns=["size", "height"]).rename_axis("node").reset_index()
    tables = {
        "graph.csv": edges,
        "edge-attrs.csv": edges.assign(length=graph["edge_attrs"][:, 0]),
        "node-attrs.csv": by_node[::-1],
        "time-attrs.csv": pd.DataFrame(graph["time_attrs"], columns=["sun", "rain", "wind"]),
    }
    for name, frame in tables.items():
        frame.to_csv(folder / name, index=False, **options)


def _write_wide(folder, rng):
    folder.mkdir()
    readings = rng.uniform(20, 70, (STEPS, len(NODES))).round(3)
    readings[rng.random(readings.shape) < 0.1] = 0
    times = pd.date_range("2024-03-30 20:00", periods=STEPS, freq="30min", name="time")
    frame = pd.DataFrame(readings, times, NODES)
    gappy = frame.mask(rng.random(frame.shape) < 0.1)
    zoned = frame.tz_localize("UTC").tz_convert("Europe/Oslo")
    for name, table in {"dated": frame, "gappy": gappy, "zoned": zoned}.items():
        table.to_csv(folder / f"{name}.csv")
        table.to_parquet(folder / f"{name}.parquet", row_group_size=25)
        table.to_hdf(folder / f"{name}.h5", key="df")
        formats.dump(folder / f"{name}.memory", table)
    frame.to_csv(folder / "dated.csv.gz")
    frame.to_csv(folder / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_csv(folder / "headless.csv", header=False, index=False)
    frame.drop(times[20:24]).to_csv(folder / "irregular.csv")
    frame.to_hdf(folder / "table.h5", key="df", format="table")
    frame[NODES[::-1]].to_parquet(folder / "reordered.parquet")
    frame.reset_index().to_feather(folder / "dated.feather")
    formats.dump(folder / "arrow.memory", pa.Table.from_pandas(frame.reset_index()))
    counted = frame.astype(int).reset_index(drop=True).rename_axis("step").reset_index()
    counted.to_csv(folder / "counted.csv", index=False)
    formats.ttree(folder / "counted.root", pa.Table.from_pandas(counted))

    cube = np.stack([readings, readings[::-1] / 7], axis=2)
    np.save(folder / "array.npy", readings)
    np.savez(folder / "array.npz", data=cube, other=np.arange(3))
    with h5py.File(folder / "array.h5", "w") as file:
        file.create_dataset("speeds", data=cube.astype(np.float32), compression="gzip")
    formats.dump(folder / "array.memory", cube)
    formats.dump(folder / "masked.memory", np.ma.masked_greater(readings, 65))


def _write_graphs(folder, rng):
    folder.mkdir()
    matrix = (rng.random((5, 5)) * (rng.random((5, 5)) < 0.5)).round(3)
    ids = NODES[2:] + NODES[:2]
    rows, columns = matrix.nonzero()
    numbered = pd.DataFrame({"source": rows, "target": columns, "cost": matrix[rows, columns]})
    named = pd.DataFrame({"from": np.take(ids, rows), "to": np.take(ids, columns), "cost": numbered["cost"]})
    named.loc[len(named)] = ["999", "12", 1.0]
    numbered.to_csv(folder / "numbered.csv", index=False)
    numbered.to_csv(folder / "numbered_headless.csv", index=False, header=False)
    numbered.to_parquet(folder / "numbered.parquet")
    named.assign(road="E6").to_csv(folder / "named.csv", index=False)
    named.to_parquet(folder / "named.parquet")
    formats.dump(folder / "named.memory", named)
    pd.DataFrame(matrix, ids, ids).to_csv(folder / "named_matrix.csv")
    formats.dump(folder / "named_matrix.memory", pd.DataFrame(matrix, ids, ids))
    formats.dump(folder / "named.pkl", [ids, {name: row for row, name in enumerate(ids)}, matrix])
    np.savetxt(folder / "matrix.csv", matrix, delimiter=",")
    np.save(folder / "matrix.npy", matrix)
    scipy.sparse.save_npz(folder / "sparse.npz", scipy.sparse.csr_matrix(matrix))
    formats.dump(folder / "sparse.memory", scipy.sparse.coo_matrix(matrix))
    formats.dump(folder / "dict.memory", {"adjacency": matrix, "node_attrs": np.arange(5.0)})
