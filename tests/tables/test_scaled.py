"""What a scaler does to a table: names, gaps, padding and columns that float32 would blur."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.preprocessing import MaxAbsScaler, RobustScaler, StandardScaler

import loader
from tests.fakes import one_batch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
SCALERS = {"zscore": StandardScaler, "robust": RobustScaler, "maxabs": MaxAbsScaler}


def streamed(table, **options):
    """The features by ascending id, from shuffled chunks."""
    batches = list(loader.BatchLoader(table, batch_size=16, chunk_size=48, **options))
    ids = np.concatenate([batch.ids[batch.mask] for batch in batches])
    return np.concatenate([batch.features.to_dense()[batch.mask] for batch in batches])[ids.argsort()]


def both(table, folder):
    table.save(folder / "store")
    return table, loader.Table(folder / "store")


@pytest.mark.parametrize("lists", [False, True])
def test_a_scaler_of_a_and_b_is_right_on_b_and_a(lists, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(99), "b": rng.normal(5000, 900, 99)})
    expected = StandardScaler().fit_transform(frame)[:, ::-1]
    lengths = {"a": 1} if lists else {}
    frame["a"] = frame[["a"]].to_numpy().tolist() if lists else frame["a"]
    loader.fit_scaler(loader.Table(frame, max_lengths=lengths), "zscore").save(tmp_path / "scaler.json")
    frame[["b", "a"]].to_parquet(tmp_path / "later.parquet")
    later = loader.Table(tmp_path / "later.parquet", max_lengths=lengths)
    with pytest.warns(UserWarning, match="in another order"):
        found = streamed(later, scaler=loader.Scaler.load(tmp_path / "scaler.json"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_arrays_without_names_give_a_scaler_without_names():
    for source in (np.eye(2), np.ones((2, 1)), scipy.sparse.eye_array(2)):
        assert loader.fit_scaler(loader.Table(source), "maxabs").names is None


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
@pytest.mark.parametrize(("nan", "method"), [("center", "zscore"), ("center", "robust"), (-99, "zscore")])
def test_gaps_stay_out_of_the_fit_and_are_then_filled(nan, method, layout, tmp_path):
    rng = np.random.default_rng(1)
    matrix = np.where(rng.random((100, 3)) < 0.3, np.nan, rng.integers(10, 50, (100, 3)))
    whole = pa.array(matrix[:, 1], from_pandas=True).cast(pa.int64())
    table = loader.Table({"a": matrix[:, 0], "b": whole, "c": matrix[:, 2].astype("f4")}, nan=nan)
    theirs = SCALERS[method]().fit(matrix)
    expected = np.nan_to_num(theirs.transform(matrix if nan == "center" else np.nan_to_num(matrix, nan=nan)))
    for found in both(table, tmp_path):
        scaler = loader.fit_scaler(found, method)
        np.testing.assert_allclose(scaler.scale, theirs.scale_)
        np.testing.assert_allclose(streamed(found, scaler=scaler, layout=layout), expected, atol=1e-6)
        if nan != "center":
            np.testing.assert_array_equal(streamed(found, layout=layout), np.nan_to_num(matrix, nan=nan))
            assert [row["features"].tolist() for row in found.head(9)] == np.nan_to_num(
                matrix[:9], nan=nan
            ).tolist()


@pytest.mark.parametrize(("nan", "filled"), [("center", 0), (8, 2)])
def test_gaps_of_a_sparse_matrix(nan, filled):
    table = loader.Table(scipy.sparse.csr_array([[4.0], [np.nan], [0]]), nan=nan)
    scaler = loader.fit_scaler(table, "maxabs")
    for layout in ("padded", "packed"):
        assert streamed(table, scaler=scaler, layout=layout).tolist() == [[1], [filled], [0]]


def test_the_centre_needs_a_scaler_and_a_scaler_needs_features():
    with pytest.raises(ValueError, match="needs scaler="):
        loader.BatchLoader(loader.Table({"a": [1.0]}, nan="center"))
    with pytest.raises(ValueError, match="only categories"):
        loader.fit_scaler(loader.Table({"a": [1.0]}, categorical="a"))


def test_lengths_tell_padding_from_values_and_the_pad_value_is_never_scaled(tmp_path):
    data = {"pt": [[1.0, None, 9], None, [3, 5], [-7]], "xy": [[[0, 2]], [[2, 4]], [], []]}
    data["xy"] = pa.array(data["xy"], pa.list_(pa.list_(pa.int8(), 2)))
    table = loader.Table(data, max_lengths={"pt": 2, "xy": 1}, pad_value=-7, nan=11)
    for found in both(table, tmp_path):
        scaler = loader.fit_scaler(found, "zscore")
        assert scaler.center.tolist() == [-1, 5, 1, 3]
        plain, scaled = one_batch(found), one_batch(found, scaler=loader.Scaler(scaler.center, [2] * 4))
        assert plain.features.tolist() == [[1, 11, 0, 2], [-7, -7, 2, 4], [3, 5, -7, -7], [-7] * 4]
        assert scaled.features.tolist() == [
            [1, 3, -0.5, -0.5],
            [-7, -7, 0.5, 0.5],
            [2, 0, -7, -7],
            [-3, -7, -7, -7],
        ]
        for batch in (plain, scaled):
            assert {k: v.tolist() for k, v in batch.lengths.items()} == {
                "pt": [2, 0, 2, 1],
                "xy": [1, 1, 0, 0],
            }
        assert found[2]["lengths"] == {"pt": 2, "xy": 0}
    bare = one_batch(loader.Table(np.eye(2)))
    assert (bare.lengths, bare.categories) == ({}, None)
    with pytest.raises(ValueError, match="pad_value must be a finite number"):
        loader.Table(data, pad_value=np.nan)


@pytest.mark.parametrize("method", ["zscore", "robust"])
@pytest.mark.parametrize("form", ["floats", "integers", "matrix", "lists"])
def test_timestamps_are_scaled_before_they_are_rounded(form, method, tmp_path):
    rng = np.random.default_rng(2)
    matrix = np.stack([rng.random(100), 1.7e9 + rng.permutation(100), 47.1 + 1e-7 * rng.random(100)], 1)
    matrix[5, 1] = np.nan
    frame = pd.DataFrame(matrix, columns=["x", "time", "latitude"])
    if form == "integers":
        frame["time"] = frame["time"].astype("Int64")
    if form == "lists":
        frame["time"] = [[time] if time == time else [] for time in frame["time"]]
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=30)
    source = matrix if form == "matrix" else tmp_path / "a.parquet"
    table = loader.Table(source, nan="center", max_lengths={"time": 1} if form == "lists" else None)
    for found in both(table, tmp_path):
        train = found.split(0.8)[0]
        expected = np.nan_to_num(SCALERS[method]().fit(matrix[train.ids]).transform(matrix))
        scaled = streamed(found, scaler=loader.fit_scaler(train, method))
        np.testing.assert_allclose(scaled, expected, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_timestamps_that_are_nearly_all_gaps_are_still_fitted_in_float64():
    times = np.full(3000, np.nan)
    times[[1, 2]] = 1.7e9 + 1, 1.7e9 + 3
    scaler = loader.fit_scaler(loader.Table({"time": times}, nan="center"), "zscore")
    assert (scaler.center.tolist(), scaler.scale.tolist()) == ([1.7e9 + 2], [1])


def test_large_integers_need_a_scaler_even_from_a_store(tmp_path):
    for found in both(loader.Table({"x": [1.0, 2], "time": [0, 2**24 + 1]}), tmp_path):
        with pytest.raises(loader.DataError, match=r"row 1: column 'time' has an integer.*or use a scaler"):
            one_batch(found)
    with pytest.raises(loader.DataError, match="row 1: column 'id' has an integer"):
        loader.fit_scaler(loader.Table({"id": [0, 2**53 + 1]}))
