"""Warnings about labels and weights."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import loader

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 5000
FRAME = pd.DataFrame({"x": np.arange(ROWS) / 7, "zero": 0, "target": np.arange(ROWS) // 4500})


@pytest.mark.parametrize("role", ["label", "weight"])
@pytest.mark.parametrize(
    "given", [FRAME["target"], FRAME["target"] == 0, FRAME["target"].to_numpy(), pa.array(FRAME["target"])]
)
def test_a_label_or_weight_that_is_still_a_feature(role, given):
    with pytest.warns(UserWarning, match=f"The {role} is among the features too, as 'target'\\. ") as caught:
        loader.Table(FRAME, **{role: given})
    assert [warning.filename for warning in caught] == [__file__]
    assert loader.Table(FRAME, columns=["x", "target"], **{role: given}).feature_names == ["x", "target"]
    assert loader.Table(FRAME[["x", "zero"]], **{role: given}).feature_names == ["x", "zero"]


def test_a_label_that_is_a_column_of_the_matrix_or_a_frame_of_columns():
    matrix = FRAME.to_numpy()
    with pytest.warns(UserWarning, match=r"as 'features\[2\]'\. "):
        loader.Table(matrix, label=matrix[:, 2])
    with pytest.warns(UserWarning, match="as 'x', 'target'"):
        loader.Table(FRAME, label=FRAME[["x", "target"]])
    assert len(loader.Table(matrix, label=np.append(matrix[:-1, 2], 0), weight=np.zeros(ROWS))) == ROWS


def test_float_one_hot_labels_warn_and_classes_cure_it():
    rng = np.random.default_rng(0)
    top = rng.random(4000) < 0.5
    data = {"pt": rng.beta(1 + top, 2 - top), "qcd": (~top).astype("f4"), "top": top}
    for label in (["qcd", "top"], np.eye(2)[top * 1]):
        with pytest.warns(UserWarning, match="look one-hot.*classes=True"):
            loader.Table(data, columns="pt", label=label)
    batch = loader.Table(data, label=["qcd", "top"], classes=True).reweighted("pt", 4).batch()
    for chosen in (top, ~top):
        edges = np.histogram_bin_edges(data["pt"], 4)
        totals, _ = np.histogram(data["pt"][chosen], edges, weights=batch.weights.numpy()[chosen])
        np.testing.assert_allclose(totals, chosen.sum() / 4, 1e-3)
    assert loader.Table(data, label=["qcd", "top"], classes=False).labels.shape == (4000, 2)
    assert loader.Table(data, label=["pt", "top"]).labels.shape == (4000, 2)


def test_a_constant_that_is_nearly_a_role_and_a_tuple_of_constants(tmp_path):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    for name, role in [("weights", "weight"), ("Weight", "weight"), ("lable", "label")]:
        with pytest.warns(UserWarning, match=f"{name!r} is not used.*called {role!r}"):
            loader.Table({path: {name: 1}})
    assert loader.Table({path: {"weights": 2, "height": 1}}, weight="weights")[0]["weight"] == 2
    with pytest.warns(UserWarning, match="write a dict for each"):
        loader.Table({path: (1, 0.1)})


def test_a_time_among_the_features_points_to_define():
    with pytest.raises(loader.DataError, match=r"holds timestamp.*make numbers of it in define="):
        loader.Table({"when": np.array([1], "datetime64[s]")})


@pytest.mark.parametrize("name", ["Unnamed: 0", "level_0", "index", "...1", "X", "_c0", "row_nr", "id"])
@pytest.mark.parametrize("form", ["memory", "csv", "parquet"])
def test_an_index_among_the_default_features_stays_with_a_warning(tmp_path, name, form):
    source = pd.DataFrame({"x": [0.3, 0.9, 0.8], name: [1, 2, 5]})
    if form != "memory":
        getattr(source, f"to_{form}")(source := tmp_path / f"a.{form}", index=False)
    with pytest.warns(UserWarning, match=f"seem to be an index.*'{name}'.*keep=.*columns="):
        assert loader.Table(source).feature_names == ["x", name]
    assert loader.Table(source, keep=name).feature_names == ["x"]
    assert loader.Table(source, columns=["x", name]).feature_names == ["x", name]


def test_an_index_of_any_name_is_told_by_its_counting_but_other_columns_are_not(tmp_path):
    FRAME.rename_axis("customer").to_csv(tmp_path / "a.csv")
    with pytest.warns(UserWarning, match="seem to be an index.*: 'customer'\\. "):
        loader.Table(tmp_path)
    assert loader.Table({"index": [1.3, 1.5, 1.6], "X": [3, 1, 2], "id": [1, 1, 2]}).feature_names
