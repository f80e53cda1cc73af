"""Warnings about collections that open, but may not be what was meant, and the cures that they give."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import loader
from loader import Collection

USED = np.array([[True, True, False], [True, False, False]])


def write(path, mask):
    with h5py.File(path, "w") as file:
        file["jets/pt"], file[f"jets/{mask}"] = np.where(USED, 5.0, 0), USED
    return path


def test_a_formula_that_a_member_hides_is_named():
    events, jets = {"Jet_pt": [[1.0, 2.0], [3.0]]}, {"Jet": Collection("pt")}
    with pytest.warns(UserWarning, match="not from define..pt... Give the formula the name 'Jet_pt'"):
        loader.Table(events, define={"pt": lambda Jet_pt: 2 * Jet_pt}, collections=jets)
    doubled = loader.Table(events, define={"Jet_pt": lambda Jet_pt: 2 * Jet_pt}, collections=jets)
    assert doubled.batch("packed").Jet.features[:, 0].tolist() == [2, 4, 6]


def test_a_formula_for_each_example_may_have_a_members_name():
    events, first = {"Jet_pt": [[1.0, 2.0], [3.0]]}, {"pt": lambda Jet_pt: Jet_pt[:, 0]}
    table = loader.Table(events, columns="pt", define=first, collections={"Jet": Collection("pt")})
    assert table.batch().features.tolist() == [[1], [3]]


def test_a_mask_that_nothing_uses_is_named(tmp_path):
    path = write(tmp_path / "a.h5", "MASK")
    with pytest.warns(UserWarning, match="Every slot of the collection 'jets' .* mask 'MASK'"):
        loader.Table(path, collections={"jets": Collection("pt")})
    cut = loader.Table(path, collections={"jets": Collection("pt", where=pc.field("MASK"))})
    assert cut.batch().jets.mask.sum() == USED.sum()
    kept = loader.Table(path, collections={"jets": Collection("pt", keep="MASK")})
    assert kept.batch().jets.columns["MASK"].tolist() == USED.tolist()


def test_so_is_the_mask_of_the_columns_that_a_formula_takes(tmp_path):
    path, define = write(tmp_path / "a.h5", "valid"), {"twice": lambda pt: 2 * pt}
    with pytest.warns(UserWarning, match="the mask 'valid'"):
        loader.Table(path, define=define, collections={"others": Collection("twice")})
    others = {"others": Collection("twice", where=pc.field("jets/valid"))}
    assert loader.Table(path, define=define, collections=others).batch().others.mask.sum() == USED.sum()


@pytest.mark.parametrize("as_table", [False, True])
def test_new_data_without_any_item_gets_the_recipes_width(as_table):
    def graphs(*counts):
        rows = [{"x": np.ones(3), "ends": np.zeros((2, n), int), "attr": np.ones((n, 2))} for n in counts]
        if not as_table:
            return rows
        lists = {name: [row[name].tolist() for row in rows] for name in rows[0]}
        return pa.table(lists | {"attr": pa.array(lists["attr"], pa.list_(pa.list_(pa.float64())))})

    collections = {"nodes": Collection("x"), "edges": loader.Edges("ends", between="nodes", columns="attr")}
    train = loader.Table(graphs(3, 0), collections=collections)
    batch = loader.reopen(train.recipe, graphs(0)).batch("packed", loader.fit_scaler(train))
    assert batch.edges.features.shape == (0, 2)


def test_outputs_for_pairs_of_items_or_a_misspelt_collection_are_doubted():
    table = loader.Table({"pt": [[1.0] * 6, [3.0]]}, collections={"tracks": Collection("pt", sort="pt")})
    batches = loader.BatchLoader(table)
    with pytest.warns(UserWarning, match="each pair of items"):
        loader.predict(lambda b: {"tracks.gap": b.tracks.features - b.tracks.features.mT}, batches)
    with pytest.warns(UserWarning, match="Did you mean 'tracks'"):
        loader.predict(lambda b: {"track.pt": b.tracks.features}, batches)
    assert loader.predict(lambda b: {"score.top": b.ids}, batches)["score.top"].to_pylist() == [0, 1]


def test_text_tags_of_items_train_as_categories_and_may_be_left_out_later():
    texts = {"tokens": [[1, 2], [3]], "tags": [["O", "PER"], ["O"]]}
    with pytest.raises(loader.DataError, match="if it is text, in its categorical="):
        loader.Table(texts, label="tags", collections={"text": Collection(keep="tokens")})
    train = loader.Table(texts, collections={"text": Collection(keep="tokens", categorical="tags")})
    assert train.batch("packed").text.categories[:, 0].tolist() == [1, 2, 1]
    new = loader.reopen(train.recipe, {"tokens": [[2]]}, collections={"text": Collection(keep="tokens")})
    assert new.batch().text.columns["tokens"].tolist() == [[2]]
