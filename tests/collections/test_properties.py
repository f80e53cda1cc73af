"""Every field of every collection equals a plain version, in each format and layout, and with all else."""

import json
import pickle

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import loader
from tests.collections import plain

LAYOUTS = ["padded", "packed", "fixed"]


def check(batches, events, options, layout):
    """Returns the ids that were delivered."""
    seen = []
    for batch in batches:
        ids = batch.ids.tolist()
        assert plain.found(batch) == plain.expected(events, ids, options, layout)
        features, labels = batch
        assert features[:, 0].tolist() == [events[number]["x"] if number >= 0 else 0 for number in ids]
        assert labels.tolist() == [events[number]["y"] if number >= 0 else 0 for number in ids]
        seen += batch.ids[batch.mask].tolist()
    return seen


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", plain.FORMATS)
def test_every_format(tmp_path, form, layout):
    events = plain.random_events(form)
    source = plain.written(events, form, tmp_path)
    for seed in range(4):
        options = plain.random_options(f"{form}{seed}", layout == "fixed")
        sizes = {"batch_size": 1 + 2 * seed, "chunk_size": 9, "threads": seed % 2}
        batches = loader.BatchLoader(plain.opened(source, options), layout=layout, **sizes)
        assert sorted(check(batches, events, options, layout)) == list(range(len(events)))


@pytest.mark.filterwarnings("ignore:The batches are not well mixed")
@pytest.mark.parametrize("seed", range(9))
def test_with_cuts_resampling_ranks_resume_pickling_and_validation(tmp_path, seed):
    events, layout = plain.random_events(seed, 60), LAYOUTS[seed % 3]
    options = plain.random_options(seed, layout == "fixed")
    data = plain.opened(plain.written(events, ["parquet", "hdf5", "root"][seed // 3], tmp_path), options)
    train, validation = data.where(pc.field("x") > 3).split(0.7, 0.3)
    wanted = sorted(train.ids.tolist() * (1 + seed % 2))
    train = train.resampled(2 * len(train)) if seed % 2 else train

    def ranks(size, batch_size):
        shared = {"layout": layout, "batch_size": batch_size, "chunk_size": 10, "world_size": size}
        return [loader.BatchLoader(train, validation, rank=rank, **shared) for rank in range(size)]

    seen = []
    for batches in ranks(3, 4):
        seen += check([next(iter(batches))], events, options, layout)
    state = json.loads(json.dumps(batches.state_dict()))
    validated = []
    for batches in ranks(2, 3):
        batches.load_state_dict(state)
        batches = pickle.loads(pickle.dumps(batches))
        seen += check(batches, events, options, layout)
        for batch in batches.validation:  # The cache hands out copies.
            batch.tracks.features += 1
            batch.tracks.links["vertex"] += 1
        validated += check(batches.validation, events, options, layout)
    assert (sorted(seen), sorted(validated)) == (wanted, validation.ids.tolist())


@pytest.mark.parametrize("seed", range(6))
def test_a_store_gives_the_same_batches_and_so_does_a_store_of_that(tmp_path, seed):
    events, layout = plain.random_events(seed), LAYOUTS[seed % 3]
    options = plain.random_options(seed, layout == "fixed")
    data = plain.opened(plain.written(events, plain.FORMATS[seed + 1], tmp_path), options)
    for folder in ("first", "second"):
        data.save(tmp_path / folder)
        data = loader.Table(tmp_path / folder)
        assert (
            len(check(loader.BatchLoader(data, batch_size=5, layout=layout), events, options, layout)) == 23
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_store_can_be_cut_and_sorted_further(tmp_path, seed):
    events, options = plain.random_events(seed), plain.random_options(seed)
    whole = {name: {"least": None, "sort": None, "max_length": None} for name in options}
    plain.opened(events, whole).save(tmp_path)
    assert check([plain.opened(tmp_path, options, None).batch("packed")], events, options, "packed")


def test_an_example_shows_its_own_items():
    events, options = plain.random_events(1), plain.random_options(1)
    for number, example in enumerate(plain.opened(events, options)):
        expected = plain.expected(events, [number], options, "packed")
        tracks = example["collections"]["tracks"]
        assert tracks["features"].tolist() == expected["tracks.features"]
        assert tracks["columns"]["token"].tolist() == expected["tracks.columns.token"]
        assert example["collections"]["pairs"]["edge_index"].tolist() == expected["pairs.edge_index"]
        assert [example["links"]["leading"]] == expected["links.leading"]


def test_like_pins_every_collections_slots():
    events, options = plain.random_events(2), plain.random_options(2, fixed=True)
    like = next(iter(loader.BatchLoader(plain.opened(events, options), batch_size=6, layout="fixed")))
    batch = plain.opened(events, options).head(4).batch(like=like)
    assert check([batch], events, options, "fixed") == [0, 1, 2, 3]
    assert torch.utils._pytree.tree_structure(batch) == torch.utils._pytree.tree_structure(like)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_collection_is_fitted_and_scaled_on_its_real_items(tmp_path, layout):
    from sklearn.preprocessing import RobustScaler

    events, options = plain.random_events(3, 50), plain.random_options(3, fixed=True)
    data = plain.opened(plain.written(events, "hdf5", tmp_path), options)
    loader.fit_scaler(data).save(tmp_path / "scaler.json")
    scaler = loader.Scaler.load(tmp_path / "scaler.json")
    batch, raw = data.batch(layout, scaler), plain.expected(events, range(50), options, "packed")
    for name, items in batch.collections.items():
        assert scaler.collections[name].names == data.collections[name].feature_names == plain.FEATURES[name]
        expected = RobustScaler().fit_transform(np.array(raw[f"{name}.features"]))
        np.testing.assert_allclose(items.features[items.mask], expected, atol=1e-6)
        assert not items.features[~items.mask].any()
