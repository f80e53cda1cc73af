"""What earlier releases stored must open, whole, for ever. Never regenerate these fixtures: add new ones."""

import json

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import loader
from tests import recorded
from tests.fakes import ROOT, contents, ids_of

FIXTURES = ROOT / "tests" / "fixtures"

# The loaders that the saved states belong to. Between them they take each path through the plan.
LOADERS = {
    "streamed files": lambda: loader.BatchLoader(
        loader.sample_jets().where(pc.field("jet_mass") > 60).balanced(1).split(0.04, seed=2)[0],
        batch_size=8, chunk_size=24, seed=3,
    ),
    "seeking, on a rank": lambda: loader.BatchLoader(
        loader.Table(np.arange(150.0)), 0.2, batch_size=4, chunk_size=16, rank=1, world_size=3
    ),
    "one chunk": lambda: loader.BatchLoader(loader.Table(np.arange(30.0)), batch_size=4, drop_last=True),
    "series": lambda: loader.BatchLoader(
        loader.GraphSeries({"observations": np.ones((2, 40, 1)), "edges": [[0, 1]]}, window=3), batch_size=8
    ),
}  # fmt: skip


def budgeted(**sizes):
    particles = loader.Particles(loader.sample_jets().locate(0)[0], max_particles=60).head(60, per_class=True)
    return loader.BatchLoader(particles, chunk_size=50, seed=4, **sizes)


def test_states_under_a_budget_of_version_3():
    """The second was saved after the first had gone on with another budget, on two ranks."""
    for saved in json.loads((FIXTURES / "states_v3.json").read_text()):
        same, other = budgeted(**saved["options"]), budgeted(batch_size=200)
        for batches in (same, other):
            batches.load_state_dict(saved["state"])
        assert [ids_of(same), ids_of(same)] == [saved["rest"], saved["next"]]
        assert sorted(*ids_of(other)) == saved["left"]


def test_saved_trees_of_version_1():
    first, second = loader.Trees(FIXTURES / "trees_v1")
    assert {name: np.asarray(value).tolist() for name, value in first.items()} == {
        "tree": [[-1, -1], [3, 2], [-1, -1], [0, 4], [-1, -1]],
        "content": [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]],
        "root_id": 1,
        "node_labels": [5, 6, 7, 8, 9],
        "event": 2**60 + 1,
        "sample": "=top",
        "id": 0,
        "label": 1,
        "weight": 0.5,
    }
    assert (second["content"].tolist(), second["label"], second["weight"]) == ([[0.5, -0.25]], 0, 2)


def test_saved_collections_of_version_2():
    batch = loader.Table(FIXTURES / "collections_v2").batch("packed")
    assert (batch.features.tolist(), batch.links["best"].tolist()) == ([[0.5], [1.5]], [1, -1])
    assert (batch.hits.features.tolist(), batch.hits.positions.tolist()) == ([[3], [1], [4]], [2, 0, 0])
    assert (batch.hits.categories.tolist(), batch.hits.links["next"].tolist()) == (
        [[2], [1], [1]],
        [1, -1, -1],
    )
    assert batch.hits.columns["id"].tolist() == [2**60 + 2, 2**60, 7]
    assert batch.pairs.edge_index.tolist() == [[1], [0]]


def test_saved_particles_of_version_2():
    batch = loader.Particles(FIXTURES / "particles_v2").batch()
    assert (batch.vectors[..., 0].tolist(), batch.positions.tolist()) == ([[3, 1]], [[2, 0]])
    assert (batch.labels.tolist(), batch.columns["part_id"].tolist()) == ([[6, 4]], [[2**60 + 2, 2**60]])


def test_a_scaler_of_version_1():
    scaler = loader.Scaler.load(FIXTURES / "scaler_v1.json")
    assert (scaler.center.tolist(), scaler.scale.tolist()) == ([1.5, -2], [0.1, 4])


def test_a_scaler_of_version_3():
    scaler = loader.Scaler.load(FIXTURES / "scaler_v3.json")
    part = scaler.collections["jet_features"]
    assert (scaler.center.tolist(), scaler.scale.tolist(), scaler.names) == ([1.5], [2], ["log_pt"])
    assert (part.center.tolist(), part.scale.tolist(), part.names) == ([600, 90], [25, 0.5], ["pt", "mass"])


@pytest.mark.parametrize("weights_only", [True, False])
def test_batches_that_torch_saved_under_earlier_module_names_load(weights_only):
    saved = torch.load(FIXTURES / "batches_0.2.0.pt", weights_only=weights_only)
    made = recorded.small_batches()
    assert list(map(type, saved)) == [*map(type, made), type(saved[-1])]
    assert saved[3].longest == made[3].longest == 2  # It was no field then, and is worked out now.
    assert contents(saved[:-1]) == contents(made)
    assert (type(saved[-1]).__name__, saved[-1].ids.tolist()) == ("FactorBatch", [0, 1])


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_of_version_1_is_followed_by_the_batches_that_followed_it_then(name):
    saved = json.loads((FIXTURES / "states_v1.json").read_text())[name]
    with LOADERS[name]() as batches:
        batches.load_state_dict(saved["state"])
        assert ids_of(batches) == saved["rest"]


@pytest.mark.filterwarnings("ignore:The batches are not well mixed")
@pytest.mark.parametrize(
    ("fixture", "make"),
    [("orders_v1.json", recorded.random_loader), ("orders_v2.json", recorded.resumed_loader)],
)
@pytest.mark.slow
def test_recorded_states_go_on_in_the_recorded_order_into_the_next_epoch(fixture, make):
    for seed, saved in enumerate(json.loads((FIXTURES / fixture).read_text())):
        with make(seed) as batches:
            batches.load_state_dict(saved["state"])
            assert batches.state_dict() == saved["state"]
            assert recorded.two_loops(batches) == saved["then"], seed


def test_a_seed_gives_the_recorded_views():
    assert [recorded.views(seed) for seed in range(8)] == json.loads((FIXTURES / "views_v1.json").read_text())
