"""One small dataset of every kind, in files, for the tests that run over all of them."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse

import loader
from tests.factors.graphs import write_random_graph
from tests.fakes import Numbers
from tests.trees.plain import MOMENTA, jet_table, random_general_trees, random_particles

COUNT = 400
# A cut on `passes` removes 70%, including the whole of the second row group.
PASSES = np.isin(np.arange(COUNT), np.random.default_rng(0).choice(np.r_[:50, 100:COUNT], 120, replace=False))
KINDS = (
    "jets",
    "particles",
    "events",
    "store",
    "general",
    "table",
    "categories",
    "collections",
    "sparse",
    "series",
    "factors",
    "own",
)
INDEXED = {"jets": "Jet", "particles": "Cand", "index": "JetCand"}


def event_table(jets, **columns):
    """The jets in events of none to three, with an index collection. `columns` become the jets' own."""
    bounds = np.r_[0, np.resize([2, 0, 1, 3], len(jets)).cumsum(), len(jets)].clip(max=len(jets))
    rows = []
    for start, stop in pairwise(bounds[: bounds.argmax() + 1]):
        momenta = np.concatenate([np.zeros((0, 4)), *jets[start:stop]])[::-1]
        owners = [number for number, jet in enumerate(jets[start:stop]) for _ in jet]
        rows.append(
            {f"Cand_{name[5:]}": momenta[:, k] for k, name in enumerate(MOMENTA)}
            | {"JetCand_jetIdx": owners, "JetCand_pFCandsIdx": np.arange(len(owners))[::-1].tolist()}
            | {f"Jet_{name}": values[start:stop] for name, values in columns.items()}
        )
    return pa.Table.from_pylist(rows)


def write_all(folder):
    columns = {"label": np.arange(COUNT) // 200, "passes": PASSES}
    pq.write_table(
        jet_table(random_particles(0, COUNT, 6), **columns), folder / "jets.parquet", row_group_size=50
    )
    events = event_table(random_particles(1, COUNT, 4), **columns)
    pq.write_table(events, folder / "events.parquet", row_group_size=34)
    trees = random_general_trees(0, COUNT, 5, width=1)
    lists = {name: [tree[name].ravel() for tree in trees] for name in ("parents", "content")}
    pq.write_table(pa.table(lists | columns), folder / "general.parquet", row_group_size=50)
    loader.Jets(folder / "jets.parquet", keep="passes").save(folder / "store")
    pq.write_table(pa.table({"x": np.arange(COUNT), **columns}), folder / "table.parquet", row_group_size=50)
    towns, visits = ["b", None, "a", "c"] * (COUNT // 4), [[0.5] * (i % 4) for i in range(COUNT)]
    rows = pa.table({"x": np.arange(COUNT) % 7, "town": towns, "visits": visits, **columns})
    pq.write_table(rows, folder / "categories.parquet", row_group_size=50)
    scipy.sparse.save_npz(
        folder / "sparse.npz", scipy.sparse.random_array((COUNT, 9), density=0.3, random_state=0)
    )
    (folder / "factors").mkdir()
    write_random_graph(folder / "factors", 0, variables=COUNT)


def open_cut(folder, kind):
    """A view that keeps about 30% of a dataset, and the layout to use for it."""
    folder, passes, kept = Path(folder), pc.field("passes"), np.flatnonzero(PASSES)
    match kind:
        case "jets":
            return loader.Jets(folder / "jets.parquet").where(passes), "fixed"
        case "particles":
            particles = loader.Particles(folder / "jets.parquet", max_particles=4)
            return particles.augmented(rotate=True, drop=0.2).where(passes), "fixed"
        case "events":
            particles = loader.Particles(folder / "events.parquet", label="Jet_label", **INDEXED)
            return particles.where(pc.field("Jet_passes")), "packed"
        case "general":
            return loader.Trees(folder / "general.parquet").where(passes), "fixed"
        case "store":
            return loader.Trees(folder / "store").where(passes), "padded"
        case "table":
            return loader.Table(folder / "table.parquet", label="label").where(passes).reweighted(
                "x", 5
            ), "fixed"
        case "categories":
            options = {"categorical": ["town", "x"], "label": "label", "max_lengths": {"visits": 2}}
            return loader.Table(folder / "categories.parquet", **options).where(passes), "fixed"
        case "collections":
            visits = loader.Collection("visits", max_length=2)
            options = {"columns": "x", "label": "label", "collections": {"visits": visits}}
            return loader.Table(folder / "categories.parquet", **options).where(passes), "packed"
        case "sparse":
            return loader.Table(folder / "sparse.npz", label=PASSES).where(pc.field("label") == 1), "packed"
        case "series":
            graph = {"observations": np.arange(2.0 * COUNT + 8).reshape(2, -1, 1), "edges": [[0, 1]]}
            return loader.GraphSeries(graph, window=(2, 5)).where(pc.field("start").isin(kept)), "padded"
        case "factors":
            return loader.FactorGraph(folder / "factors").where(pc.field("degree") > 0).split(0.3)[
                0
            ], "packed"
    return loader.Dataset(Numbers([50] * 8, sequential=True)).where(pc.field("number").isin(kept)), "padded"


def cut_loader(folder, kind, **options):
    view, layout = open_cut(folder, kind)
    return loader.BatchLoader(
        view, **{"batch_size": 7, "chunk_size": 30, "seed": 5, "layout": layout, **options}
    )
