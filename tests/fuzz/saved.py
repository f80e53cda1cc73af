"""Damaged scaler files, loader states and recipes."""

import json
from itertools import islice

import numpy as np

import loader
from tests.fakes import Streamed, flat
from tests.fuzz.checks import use
from tests.fuzz.damage import damaged_json, damaged_text, pick
from tests.test_recipe import CASES, HITS, hits, opened


def scaler_files(rng, folder):
    shape, path = pick(rng, (2,), (2, 1)), folder / "scaler.json"
    loader.Scaler(np.reshape([1, 2], shape), np.reshape([3, 4], shape), ["a", "b"]).save(path)
    text = path.read_text()
    path.write_bytes(
        pick(rng, json.dumps(damaged_json(rng, json.loads(text))), damaged_text(rng, text)).encode()
    )
    scaler = loader.Scaler.load(path)
    stored = json.loads(path.read_bytes())
    for name in ("center", "scale"):
        assert getattr(scaler, name).ravel().tolist() == [float(x) for x in np.ravel(stored[name])]
    scaler.transform(np.ones(scaler.center.shape, np.float32))
    scaler.save(path)
    assert loader.Scaler.load(path).names == scaler.names


class _Sized(Streamed):
    def example_sizes(self, block):
        return block["features"][:, 0].astype(np.int64) % 3


def loader_states(rng, folder):
    """A state that is taken gives no example twice. One that is refused leaves the loader as it was."""
    dataset = loader.Dataset(_Sized([9, 14, 7], block_size=4))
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


TARGETS = [scaler_files, loader_states, recipes]
