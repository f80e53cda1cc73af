"""What a new user tries first."""

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import loader
from loader import Collection, Edges

STEPS = np.arange(12.0).reshape(2, 3, 2)
USED = np.array([[1, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize("role", ["label", "keep"])
def test_a_target_of_each_item_that_is_given_to_the_dataset_is_warned_of(role):
    events = {"hits_x": np.array([[1.0, 2], [4, 3]]), "hits_true": np.array([[7, 8], [9, 6]]), "other": USED}
    with pytest.warns(UserWarning, match=r"'hits_true' stays as stored.*Collection's keep="):
        loader.Table(events, collections={"hits": Collection("x", sort="x")}, **{role: "hits_true"})
    hits = {"hits": Collection("x", sort="x", keep="true")}
    batch = loader.Table(events, collections=hits, **{role: "other"}).batch()
    assert batch.hits.columns["true"].tolist() == [[8, 7], [9, 6]]


def test_valid_at_the_top_level_masks_the_arrays_there_that_have_its_slots():
    arrays = {"steps": STEPS, "valid": USED, "wide": np.ones((2, 4)), "hits_x": np.ones((2, 3))}
    parts = {"steps": Collection("steps"), "wide": Collection("wide"), "hits": Collection("x")}
    batch = loader.Table(arrays, collections=parts).batch("packed")
    assert batch.steps.features.tolist() == STEPS[USED > 0].tolist()
    assert (len(batch.wide.mask), len(batch.hits.mask)) == (8, 6)


def test_a_mask_of_numbers_is_to_be_compared():
    def opened(where):
        return loader.Table({"s": STEPS, "mask": USED}, collections={"steps": Collection("s", where=where)})

    with pytest.raises(loader.DataError, match="> 0"):
        opened(pc.field("mask"))
    assert opened(pc.field("mask") > 0).batch("packed").steps.features.tolist() == STEPS[USED > 0].tolist()


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_column_may_be_a_list_of_matrices(convert):
    table = loader.Table(
        {"s": [convert(STEPS[0]), convert(STEPS[1, :1])]}, collections={"s": Collection("s")}
    )
    assert table.batch("packed").s.features.tolist() == STEPS.reshape(6, 2)[:4].tolist()


def test_a_class_in_a_list_of_one_becomes_the_label_as_the_manual_says():
    graphs = [
        {"x": torch.ones(2, 3), "edge_index": torch.tensor([[0], [1]]), "y": torch.tensor([y])}
        for y in (2, 0)
    ]
    parts = {"nodes": Collection("x"), "edges": Edges("edge_index", between="nodes")}
    define = {"class": pc.list_element(pc.field("y"), 0)}
    assert loader.Table(graphs, collections=parts, define=define, label="class").labels.tolist() == [2, 0]


def test_a_gaps_advice_names_the_collection_since_the_datasets_nan_does_not_reach_it():
    gappy = {"hits_x": [[1.0, None], [3.0]]}
    for read in (loader.Table.batch, loader.fit_scaler):
        with pytest.raises(loader.DataError, match="nan=0, to the Collection"):
            read(loader.Table(gappy, nan=0, collections={"hits": Collection("x")}))
    batch = loader.Table(gappy, collections={"hits": Collection("x", nan=0)}).batch("packed")
    assert batch.hits.features[:, 0].tolist() == [1, 0, 3]


@pytest.mark.parametrize("flags", [["yes"], [[True]]])
def test_a_member_called_valid_must_hold_flags(flags):
    with pytest.raises(loader.DataError, match=r"'hits_valid' .*must"):
        loader.Table({"hits_x": [[1.0]], "hits_valid": [flags]}, collections={"hits": Collection("x")})


def test_a_batch_shows_the_shapes_of_its_collections():
    events = {"met": [1.0, 2.0], "jets_pt": [[3.0, 4.0, 5.0], [6.0]]}
    table = loader.Table(events, columns="met", collections={"jets": loader.Collection("pt")})
    for layout, items in {"padded": "(2, 3, 1)", "packed": "(4, 1)"}.items():
        own, _, theirs = repr(table.batch(layout)).partition(", jets=")
        assert "features=(2, 1)" in own
        assert f"features={items}" in theirs
