"""Damaged scaler files, loader states and recipes."""

import json
from itertools import islice

import numpy as np

import loader
from tests.collections import plain
from tests.fakes import Streamed, flat
from tests.fuzz.checks import use
from tests.fuzz.collections import GRAPHS
from tests.fuzz.damage import damaged_json, damaged_text, pick
from tests.test_recipe import CASES, HITS, hits, opened


def _damaged_scaler(rng, scaler, path):
    scaler.save(path)
    text = path.read_text()
    path.write_bytes(
        pick(rng, json.dumps(damaged_json(rng, json.loads(text))), damaged_text(rng, text)).encode()
    )
    return loader.Scaler.load(path)


def scaler_files(rng, folder):
    shape, path = pick(rng, (2,), (2, 1)), folder / "scaler.json"
    whole = loader.Scaler(np.reshape([1, 2], shape), np.reshape([3, 4], shape), ["a", "b"])
    scaler = _damaged_scaler(rng, whole, path)
    stored = json.loads(path.read_bytes())
    for name in ("center", "scale"):
        assert getattr(scaler, name).ravel().tolist() == [float(x) for x in np.ravel(stored[name])]
    scaler.transform(np.ones(scaler.center.shape, np.float32))
    scaler.save(path)
    assert loader.Scaler.load(path).names == scaler.names


def scalers_of_collections(rng, folder):
    """Version 3. If a loader takes the scaler, it scales each collection by the numbers in the file."""
    rows = {"a": [1.0, 2.0], "t_u": [[1.0, 5.0], [2.0]], "t_v": [[0.0, 4.0], [8.0]], "s_w": [[], [3.0, 7.0]]}
    collections = {"t": loader.Collection(["u", "v"]), "s": loader.Collection("w")}
    table = loader.Table(rows, columns=pick(rng, ["a"], []), collections=collections)
    scaler = _damaged_scaler(rng, loader.fit_scaler(table), folder / "scaler.json")
    stored = json.loads((folder / "scaler.json").read_bytes())
    raw, scaled = table.batch("packed"), table.batch("packed", scaler)
    for name in scaler.collections.keys() & collections.keys():
        part, found = stored["collections"][name], scaler.collections[name]
        if found.names != table.collections[name].feature_names[::-1]:  # Those are matched by name.
            center, scale = (np.array(part[key], float) for key in ("center", "scale"))
            expected = (raw.collections[name].features.numpy() - center) / scale
            np.testing.assert_allclose(scaled.collections[name].features, expected.astype(np.float32), 1e-5)


class _Sized(Streamed):
    def example_sizes(self, block):
        return block["features"][:, 0].astype(np.int64) % 3


def loader_states(rng, folder):
    """A state that is taken gives no example twice. One that is refused leaves the loader as it was.

    Those in which a budget has a part are of version 3.
    """
    dataset = loader.Dataset(_Sized([9, 14, 7], block_size=4))
    if rng.random() < 0.3:
        lists = {"t_x": [[0.5] * (row % 3) for row in range(30)]}
        dataset = loader.Table(lists, collections={"t": loader.Collection("x", max_length=pick(rng, 1, 9))})
    options = {"chunk_size": pick(rng, 8, 99), "threads": 0, "device": "cpu", "rank": 0}
    state = None
    for size, ranks in ((2, 2), (3, 1))[: pick(rng, 1, 2)]:
        filling = {pick(rng, "batch_size", "budget"): size}
        with loader.BatchLoader(dataset, world_size=ranks, **filling, **options) as batches:
            if state:
                batches.load_state_dict(state)
            list(islice(batches, 2))
            state = batches.state_dict()
    filling = {pick(rng, "batch_size", "budget"): pick(rng, 3, 5)}
    with loader.BatchLoader(dataset, world_size=1, **filling, **options) as batches:
        before = batches.state_dict()
        try:
            batches.load_state_dict(damaged_json(rng, state))
        except ValueError:
            assert batches.state_dict() == before
            raise
        json.dumps(batches.state_dict())
        rest = flat(batches)
        assert len(set(rest)) == len(rest)
        assert sorted(flat(batches)) == list(range(30))


def recipes(rng, folder):
    dataset, source, again = opened(pick(rng, *CASES))
    if rng.random() < 0.3:
        loader.Table(HITS, columns="a", label="y", **hits(sort="pt")).save(folder / "hits", overwrite=True)
        dataset, source, again = loader.Table(folder / "hits"), pick(rng, HITS, folder / "hits"), {}
    use(rng, loader.reopen(damaged_json(rng, dataset.recipe), source, **again), ["padded"])


def recipes_of_linked_collections(rng, folder):
    source = pick(rng, GRAPHS, plain.random_events(int(rng.integers(99)), 5))
    if source is GRAPHS:
        nodes = loader.Collection("x", categorical="word", max_length=2)
        edges = loader.Edges("edge_index", between="nodes", columns="cost", sort="cost")
        dataset = loader.Table(GRAPHS, collections={"nodes": nodes, "edges": edges}, links={"roots": "nodes"})
    else:
        options = plain.random_options(int(rng.integers(99)))
        dataset = plain.opened(source, {name: own | {"least": None} for name, own in options.items()})
    if rng.random() < 0.4:
        dataset.save(source := folder / "linked", overwrite=True)
        dataset = pick(rng, dataset, loader.Table(source))
    use(rng, loader.reopen(damaged_json(rng, dataset.recipe), source), ["padded", "packed"])


TARGETS = [scaler_files, scalers_of_collections, loader_states, recipes, recipes_of_linked_collections]
