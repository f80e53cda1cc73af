"""Collections on one core, shuffled and streamed: flavour tagging from HDF5, and small graphs from Parquet.

Nothing is read ahead (`threads=0`), so each loader can take turns with its peer.
"""

import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import loader
from benchmarks.measure import drain, finish, on_one_core, peak_megabytes, race, report

JETS, SLOTS, JET_BATCH, JET_CHUNK = 200_000, 40, 4_000, 50_000
GRAPHS, GRAPH_BATCH, GRAPH_CHUNK = 40_000, 128, 10_000

JET_FEATURES, LABEL = ["pt_btagJes", "eta_btagJes"], "flavour_label"
SINGLES = ["d0", "z0SinTheta", "dphi", "deta", "qOverP", "d0Significance", "z0SinThetaSignificance"]
HALVES = ["phiUncertainty", "thetaUncertainty", "qOverPUncertainty"]
HITS = [f"hits{i}" for i in range(11)]
FEATURES, TARGETS = [*SINGLES, *HALVES, *HITS], ["ftagTruthOriginLabel", "ftagTruthVertexIndex"]
UNUSED = [("chiSquared", "f4"), ("radiusOfFirstHit", "f2"), ("leptonID", "i1"), ("ftagTruthBarcode", "i4")]
TRACK = np.dtype(
    [(name, "f4") for name in SINGLES]
    + [(name, "f2") for name in HALVES]
    + [(name, "u1") for name in HITS]
    + [(name, "i4") for name in TARGETS]
    + [("valid", "?"), *UNUSED]
)
JET = np.dtype([*((name, "f4") for name in [*JET_FEATURES, "mass"]), (LABEL, "i4"), ("eventNumber", "i8")])

EPOCHS = f"""
import sys, loader
tracks = loader.Collection({FEATURES}, keep={TARGETS}, max_length={SLOTS})
jets = loader.Table(sys.argv[1:], columns={JET_FEATURES}, label={LABEL!r}, collections={{"tracks": tracks}})
sizes = dict(batch_size={JET_BATCH}, chunk_size={JET_CHUNK})
batches = loader.BatchLoader(jets, layout="fixed", device="cpu", **sizes)
for epoch in range(2):
    for batch in batches:
        pass
"""


def random_jets(rng):
    """About 11 real tracks a jet. The unused slots hold NaN, 0 and -1, as ATLAS writes them."""
    jets, tracks = np.zeros(JETS, JET), np.zeros((JETS, SLOTS), TRACK)
    for name in JET.names:
        jets[name] = rng.uniform(0, 3, JETS)
    valid = np.arange(SLOTS) < rng.negative_binomial(8, 8 / 19, JETS)[:, None]
    for name in TRACK.names:
        kind, real = TRACK[name].kind, np.count_nonzero(valid)
        tracks[name] = {"f": np.nan, "i": -1}.get(kind, 0)
        tracks[name][valid] = rng.standard_normal(real) if kind == "f" else rng.poisson(1.5, real)
    tracks["valid"] = valid
    return {"jets": jets, "tracks": tracks}


def write_jets(path, arrays, compression):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            chunks = (100, *array.shape[1:]) if compression else None
            file.create_dataset(name, data=array, chunks=chunks, compression=compression)


def h5py_batches(path):
    """Slices in stored order, much as ATLAS's salt reads them."""
    with h5py.File(path) as file:
        stored = file["jets"], file["tracks"]
        jets, tracks = (np.empty((JET_BATCH, *array.shape[1:]), array.dtype) for array in stored)
        for start in range(0, JETS, JET_BATCH):
            for array, buffer in zip(stored, (jets, tracks), strict=True):
                array.read_direct(buffer, np.s_[start : start + JET_BATCH])
            features = structured_to_unstructured(tracks[FEATURES], np.float32)
            mask = tracks["valid"].copy()
            features[~mask] = 0
            arrays = [structured_to_unstructured(jets[JET_FEATURES], copy=True), jets[LABEL].astype(np.int64)]
            arrays += [features, mask, *(tracks[name].copy() for name in TARGETS)]
            yield [torch.from_numpy(array) for array in arrays]


def jet_batches(path):
    tracks = loader.Collection(FEATURES, keep=TARGETS, max_length=SLOTS)
    jets = loader.Table(path, columns=JET_FEATURES, label=LABEL, collections={"tracks": tracks})
    return loader.BatchLoader(
        jets, batch_size=JET_BATCH, chunk_size=JET_CHUNK, layout="fixed", device="cpu", threads=0
    )


def random_graphs(rng):
    """Shaped like ogbg-molhiv: about 25 nodes of 9 features, and 54 edges of 3."""
    for nodes in rng.integers(10, 41, GRAPHS):
        edges = 2 * nodes + 4
        yield {
            "x": rng.standard_normal((nodes, 9), np.float32),
            "edge_index": rng.integers(0, nodes, (2, edges)),
            "edge_attr": rng.standard_normal((edges, 3), np.float32),
            "y": rng.integers(0, 2, 1),
        }


def lists_of(arrays):
    """Matrices as a column of lists of lists."""
    rows = np.cumsum([0, *(len(array) for array in arrays)])
    widths = np.repeat([array.shape[1] for array in arrays], np.diff(rows))
    flat = np.concatenate([array.ravel() for array in arrays])
    return pa.ListArray.from_arrays(rows, pa.ListArray.from_arrays(np.append(0, widths.cumsum()), flat))


def write_graphs(path, graphs):
    columns = {name: lists_of([graph[name] for graph in graphs]) for name in ("x", "edge_index", "edge_attr")}
    labels = np.concatenate([graph["y"] for graph in graphs])
    pq.write_table(pa.table({**columns, "y": labels}), path, row_group_size=GRAPH_CHUNK // 4)


def graph_batches(path, chunk_size):
    edges = loader.Edges("edge_index", between="nodes", columns="edge_attr")
    graphs = loader.Table(path, label="y", collections={"nodes": loader.Collection("x"), "edges": edges})
    return loader.BatchLoader(
        graphs, batch_size=GRAPH_BATCH, chunk_size=chunk_size, layout="packed", device="cpu", threads=0
    )


def flavour_tagging(folder):
    arrays = random_jets(np.random.default_rng(0))
    for title, compression in {"uncompressed": None, "LZF": "lzf"}.items():
        path = Path(folder, f"{title}.h5")
        write_jets(path, arrays, compression)
        with jet_batches(path) as batches:
            actions = {"ours": partial(drain, batches), "peer": lambda path=path: drain(h5py_batches(path))}
            times = race({name: on_one_core(action) for name, action in actions.items()}, 5)
        report(f"flavour tagging, {title}: h5py's slices, unshuffled", JETS / times["peer"], "jets/s")
        report("  level-loader, shuffled and streamed", JETS / times["ours"], "jets/s")
        report("  over h5py", times["peer"] / times["ours"], "x", at_least=1)
    path = Path(folder, "uncompressed.h5")
    small, large = peak_megabytes(EPOCHS, path), peak_megabytes(EPOCHS, *[path] * 10)
    report("peak memory, streamed", small, "MB")
    report("  at ten times the jets", large / small, "x", at_most=1.25)


def small_graphs(folder):
    graphs, path = list(random_graphs(np.random.default_rng(0))), Path(folder, "graphs.parquet")
    write_graphs(path, graphs)
    held = [Data(**{name: torch.from_numpy(array) for name, array in graph.items()}) for graph in graphs]
    with graph_batches(path, GRAPH_CHUNK) as streamed, graph_batches(path, GRAPHS) as whole:
        loaders = {"streamed": streamed, "whole": whole, "peer": DataLoader(held, GRAPH_BATCH, shuffle=True)}
        times = race({name: on_one_core(partial(drain, batches)) for name, batches in loaders.items()}, 3)
    report("small graphs from torch_geometric's DataLoader, in memory", GRAPHS / times["peer"], "graphs/s")
    report("  level-loader, shuffled and streamed", GRAPHS / times["streamed"], "graphs/s")
    report("  over torch_geometric", times["peer"] / times["streamed"], "x", at_least=20)
    report("  level-loader, in memory too", GRAPHS / times["whole"], "graphs/s")
    report("  over torch_geometric", times["peer"] / times["whole"], "x", at_least=20)


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        flavour_tagging(folder)
        small_graphs(folder)


if __name__ == "__main__":
    finish(main)
