"""`classes=`, text labels, and shards whose labels differ harmlessly."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sklearn.preprocessing import LabelEncoder

import loader
from tests.fakes import one_batch
from tests.tables.writers import NAMED

X = [1.0, 2.0, 3.0]


def labelled(dataset):
    labels = one_batch(dataset).labels
    assert labels.dtype == torch.int64
    return labels.tolist(), dataset.classes


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow", "stream.arrow", "table.h5", "a.csv"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_text_labels_are_numbered_over_all_files_as_scikit_learn_does(tmp_path, name, dtype):
    kinds = np.random.default_rng(0).choice(["top", "W", "qcd", "é"], 60)
    kinds[:30] = np.where(kinds[:30] == "W", "top", kinds[:30])
    for part in (0, 30):
        frame = pd.DataFrame({"kind": pd.Series(kinds[part : part + 30], dtype=dtype), "x": 1.0})
        NAMED[name](tmp_path / f"{part}{name}", frame)
    encoder = LabelEncoder().fit(kinds)
    assert labelled(loader.Table(tmp_path, label="kind")) == (
        encoder.transform(kinds).tolist(),
        list(encoder.classes_),
    )


@pytest.mark.parametrize(
    ("column", "classes", "expected"),
    [
        (["s", "b", "s"], ["s", "x", "b"], ([0, 2, 0], ["s", "x", "b"])),
        ([1.0, -1.0, 1.0], True, ([1, 0, 1], [-1, 1])),
        ([5, 0, 4], [5, 4, 0], ([0, 2, 1], [5, 4, 0])),
        (np.float32([0.1, 0.5, 0.1]), [0.5, 0.1], ([1, 0, 1], [0.5, 0.1])),
        ([1, 0, 1], ["qcd", "top"], ([1, 0, 1], ["qcd", "top"])),
        (np.eye(3)[[2, 0, 1]], True, ([2, 0, 1], [0, 1, 2])),
        (np.array([[7.0], [3.0], [7.0]]), True, ([1, 0, 1], [3, 7])),
        (np.array(["s", "b", "s"]), None, ([1, 0, 1], ["b", "s"])),
    ],
)
def test_labels_of_any_form_become_classes(column, classes, expected):
    assert labelled(loader.Table({"x": X, "y": column}, label="y", classes=classes)) == expected
    assert labelled(loader.Table({"x": X}, label=np.asarray(column), classes=classes)) == expected


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (True, ([0, 1, 1], ["a", "b"])),
        (["b", "a"], ([1, 0, 0], ["b", "a"])),
        (["A", "B"], ([0, 1, 1], ["A", "B"])),
    ],
)
def test_one_hot_columns_of_mixed_types_give_their_names(classes, expected):
    data = {"x": X, "a": [1.0, 0.0, 0.0], "b": [False, True, True]}
    assert labelled(loader.Table(data, label=["a", "b"], classes=classes)) == expected


def test_a_stranger_or_a_gap_is_refused_unless_a_cut_removes_it():
    table = loader.Table({"x": X, "y": ["s", "odd", None]}, label="y", classes=["b", "s"])
    with pytest.raises(
        loader.DataError, match=r"row 1: the label 'odd' is not among the classes \('b', 's'\)"
    ):
        one_batch(table)
    assert labelled(table.where(pc.field("y").isin(["b", "s"])))[0] == [1]
    table = loader.Table({"x": X, "y": ["s", "b", None]}, label="y")
    with pytest.raises(loader.DataError, match="row 2: the label is missing"):
        one_batch(table)
    assert labelled(table.where(pc.field("y").is_valid())) == ([1, 0], ["b", "s"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "y", "classes": True}, "the label 0.5 is no class"),
        ({"classes": True}, "needs labels"),
        ({"label": "y", "classes": ["a", "a"]}, "distinct names"),
        ({"label": "text", "classes": [1, 2]}, "the labels are text"),
        ({"label": ["x", "y"], "classes": ["a", "b", "c"]}, "an entry for each of x, y"),
    ],
)
def test_classes_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        loader.Table({"x": X, "y": [0, 0.5, 1], "text": list("abc")}, columns="x", **options)


def test_a_label_that_is_not_there_is_no_class_and_is_named_by_its_row():
    jets = {name: [[1.0]] * 3 for name in ("px", "py", "pz")} | {"energy": [[9.0]] * 3}
    found = loader.Jets(jets | {"label": [7, np.nan, 5]}, classes=True)
    assert labelled(found.where(~pc.field("label").is_nan())) == ([1, 0], [5, 7])
    with pytest.raises(loader.DataError, match="row 2: column 'label' is not a class number"):
        loader.Jets(jets | {"label": [7, np.nan, 0.5]}, classes=True)


def test_too_many_classes_are_refused():
    with pytest.raises(loader.DataError, match="more than 100,000 classes"):
        loader.Table(np.ones(200_000), label=np.arange(200_000), classes=True)


def test_a_stray_word_among_numbers_does_not_make_classes(tmp_path):
    (tmp_path / "a.csv").write_text("x,price\n1,10\n2,20.5\n3,oops\n")
    with pytest.raises(loader.DataError, match=r"line 4 has 'oops'.*classes=True"):
        loader.Table(tmp_path, label="price")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "ttree.root", "plain.h5"])
def test_labels_that_are_whole_in_one_shard_are_floats_in_all(tmp_path, name):
    NAMED[name](tmp_path / f"0{name}", pd.DataFrame({"x": X[:2], "y": [10, 20]}))
    NAMED[name](tmp_path / f"1{name}", pd.DataFrame({"x": X[2:], "y": [12.5]}))
    table = loader.Table(tmp_path, label="y")
    assert one_batch(table).labels.tolist() == [10, 20, 12.5]
    assert one_batch(table.head(1)).labels.dtype == torch.float64


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.arrow"])
def test_a_column_with_no_values_in_one_shard_has_the_type_of_the_others(tmp_path, name):
    NAMED[name](tmp_path / f"0{name}", pd.DataFrame({"x": [1.0], "n": [None], "note": [None]}))
    NAMED[name](tmp_path / f"1{name}", pd.DataFrame({"x": [2.0], "n": [7], "note": ["hi"]}))
    table = loader.Table(tmp_path, keep="note", nan=0)
    batch = one_batch(table)
    assert (batch.features.tolist(), list(batch.columns["note"])) == ([[1, 0], [2, 7]], [None, "hi"])
    assert table.where(pc.field("note") == "hi").ids.tolist() == [1]


def test_lists_that_are_all_empty_in_one_shard(tmp_path):
    for name, lists in {"a": [[]], "b": [[1.5, 2.5]]}.items():
        pa.parquet.write_table(pa.table({"pt": lists}), tmp_path / f"{name}.parquet")
    assert one_batch(loader.Table(tmp_path, max_lengths={"pt": 1})).features.tolist() == [[0], [1.5]]


@pytest.mark.parametrize("spelling", ["Top", " top", "top."])
def test_two_spellings_of_one_name_are_pointed_out(spelling):
    with pytest.warns(UserWarning, match="are two classes"):
        loader.Table({"x": X, "y": ["top", spelling, "qcd"]}, label="y")


@pytest.mark.parametrize(
    ("column", "classes", "expected"),
    [
        ([1, 2, 3], ["1", "2", "3", "4+"], [0, 1, 2]),
        ([1.0, 2.0, 10.0], ["1", "10", "2"], [0, 2, 1]),
        (["2", "1", "2"], [1, 2], [1, 0, 1]),
        ([True, False, True], ["true", "false", "unknown"], [0, 1, 0]),
        ([True, False, True], ["no", "yes"], [1, 0, 1]),
        ([1, 0, 1], ["true", "fake"], [1, 0, 1]),
    ],
)
@pytest.mark.parametrize("form", ["memory", "a.csv", "a.parquet", "store"])
def test_a_class_is_found_by_its_name_from_any_source(tmp_path, column, classes, expected, form):
    source, options = {"x": X, "y": column}, {"label": "y"}
    if form == "store":
        loader.Table(source, label="y", classes=True).save(tmp_path)
        options = {}
    elif form != "memory":
        NAMED[form](tmp_path / form, pd.DataFrame(source))
    table = loader.Table(source if form == "memory" else tmp_path, **options, classes=classes)
    assert labelled(table) == (expected, classes)


def test_words_still_name_the_numbers_of_a_csv_file_with_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,1\n2,NA\n3,0\n")
    table = loader.Table(tmp_path, label="y", classes=["qcd", "top"])
    assert labelled(table.where(pc.field("y").is_valid()))[0] == [1, 0]


def test_folders_and_files_of_either_type_share_their_classes(tmp_path):
    for rooms, y in [(1, 2), (3, "4+")]:
        (tmp_path / f"rooms={rooms}").mkdir()
        pd.DataFrame({"x": [1.0], "y": [y]}).to_parquet(tmp_path / f"rooms={rooms}" / "a.parquet")
    assert labelled(loader.Table(tmp_path, columns="x", label="rooms", classes=["1", "2", "3"]))[0] == [0, 2]
    assert labelled(loader.Table(tmp_path, columns="x", label="y", classes=True)) == ([0, 1], ["2", "4+"])


def test_stores_with_other_classes_are_matched_by_name(tmp_path):
    for name, labels in {"one": "aba", "two": "cbb"}.items():
        loader.Table({"x": X, "y": list(labels)}, label="y").save(tmp_path / name)
    with pytest.raises(loader.DataError, match=r"disagree on the classes.*pass classes=True"):
        loader.Table(tmp_path)
    assert labelled(loader.Table(tmp_path, classes=True)) == ([0, 1, 0, 2, 1, 1], ["a", "b", "c"])
    with pytest.raises(loader.DataError, match=r"row 0: the label 'c' is not among.*add it to classes="):
        loader.Table(tmp_path / "two", classes=["a", "b"]).batch()
    assert labelled(loader.Table(tmp_path / "two", classes=["a", "b", "c"]))[0] == [2, 1, 1]
