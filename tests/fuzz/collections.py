"""Damaged collections: lists, links and edges in tables, in files of events, and in stores."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import loader
from tests.collections.plain import described, flat_columns, random_events, random_options
from tests.fuzz.checks import never_refused, use
from tests.fuzz.damage import damaged_store, damaged_table, pick, some
from tests.trees.plain import jet_table, random_particles

GRAPHS = pa.table(
    {
        "x": [[[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]], [], [[3.5, 4.0], [4.5, 5.0]]],
        "word": [["a", "b", "a"], [], ["c", "a"]],
        "edge_index": [[[0, 1, 2], [1, 2, 0]], [[], []], [[1], [0]]],
        "cost": [[1.0, 3.0, 2.0], [], [4.0]],
        "roots": pa.array([[2, 0], [-1, -1], [1, -1]], pa.list_(pa.int64(), 2)),
    }
)
EVENTS = pa.table(
    {
        "Jet_pt": [[9.0, 8.0], [], [7.0]],
        **{f"Cand_{name}": [[1.0, 2.0, 3.0], [], [4.0]] for name in ("pt", "eta", "phi")},
        "JetCand_jetIdx": [[0, 1, 1], [], [0]],
        "JetCand_pFCandsIdx": [[2, 0, 1], [], [0]],
        "SV_mass": [[1.0, 2.0, 3.0], [4.0], [5.0]],
        "SV_parent": [[-1, 0, 0], [-1], [0]],
        "JetSVs_jetIdx": [[0, 0, 1], [], [0]],
        "JetSVs_sVIdx": [[0, 2, 1], [], [0]],
    }
)


def check_links(batches, targets):
    """Each link is -1, or leads to a real item of its own example. `targets` has each link's collection."""
    for batch in batches:
        for holder in (batch, *batch.collections.values()):
            links = {name: (found, holder.mask) for name, found in holder.links.items()}
            if (ends := getattr(holder, "edge_index", None)) is not None:
                links["edge_index"] = (ends.transpose(-1, -2), holder.mask)
            for name, (found, real) in links.items():
                target = batch.collections[targets[name]]
                examples = getattr(holder, "example_index", real.nonzero()[:, 0])
                for example, places in zip(examples.tolist(), found[real], strict=True):
                    assert (places >= (0 if name == "edge_index" else -1)).all()
                    places = places[places >= 0]
                    if hasattr(target, "example_index"):
                        assert (target.example_index[places] == example).all()
                    else:
                        assert target.mask[example, places].all()


def damaged(rng, folder, kind, rows, **options):
    """Damaged rows, opened by these keywords or by the recipe of the whole rows; or a damaged store."""
    how = rng.random()
    if how < 0.4:
        return kind(damaged_table(rng, rows), **options)
    whole = kind(rows, **options)
    if how < 0.6:
        collections = options.get("collections", {})
        cuts = {name: loader.Collection(where=found._where) for name, found in collections.items()}
        return loader.reopen(whole.recipe, damaged_table(rng, rows), collections=cuts)
    store = damaged_store(rng, whole, folder)
    return (loader.Trees if kind is loader.Jets else kind)(store)


def linked_collections(rng, folder):
    seed = int(rng.integers(99))
    rows = pa.table(flat_columns(random_events(seed, 5)))
    options = {"collections": described(random_options(seed, True)), "links": {"leading": "tracks"}}
    table = damaged(rng, folder, loader.Table, rows, columns="x", **options)
    targets = dict.fromkeys(["leading", "best", "one", "other", "edge_index"], "tracks")
    check_links(use(rng, table), targets | {"vertex": "vertices"})


def graphs(rng, folder):
    nodes = some(rng, categorical=["word"], keep=["word"], nan=[0], where=[pc.field("word") != "b"])
    edges = some(rng, columns=["cost"], sort=["cost"], nan=[0])
    parts = {
        "nodes": loader.Collection("x", max_length=pick(rng, 2, 5), **nodes),
        "edges": loader.Edges("edge_index", between="nodes", max_length=pick(rng, 1, 5), **edges),
    }
    table = damaged(rng, folder, loader.Table, GRAPHS, collections=parts, links={"roots": "nodes"})
    check_links(use(rng, table), {"roots": "nodes", "edge_index": "nodes"})


def indexed_collections(rng, folder):
    options = some(rng, sort=["mass"], where=[pc.field("mass") > 1], max_length=[1])
    vertices = loader.Collection("mass", index="JetSVs", links={"parent": "SV"}, **options)
    names = {"jets": "Jet", "particles": "Cand", "index": "JetCand"}
    kind = pick(rng, loader.Particles, loader.Jets)
    jets = damaged(rng, folder, kind, EVENTS, **names, collections={"SV": vertices})
    check_links(use(rng, jets, ("padded", "packed")), {"parent": "SV"})


def per_particle_columns(rng, folder):
    """A kept column follows its particles. Here it starts as a copy of their px."""
    jets = random_particles(rng.integers(2**31), 4, 5)
    rows = jet_table(jets, part_copy=[jet[:, 0] for jet in jets])
    options = some(rng, max_particles=[2]) | {"keep": "part_copy"}

    def batches_of(particles):
        return use(rng, pick(rng, particles, particles.augmented(drop=0.5)), ("padded", "packed"))

    if rng.random() < 0.8:
        batches_of(damaged(rng, folder, loader.Particles, rows, **options))
        return
    with never_refused():
        for batch in batches_of(loader.Particles(rows, **options)):
            np.testing.assert_allclose(batch.columns["part_copy"], batch.vectors[..., 0], 1e-6)


TARGETS = [linked_collections, graphs, indexed_collections, per_particle_columns]
