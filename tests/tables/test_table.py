import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
import uproot
from sklearn.preprocessing import StandardScaler

import loader
from tests.fakes import one_batch
from tests.tables.writers import filetensor_bytes, write

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
MATRIX = np.random.default_rng(0).integers(-3, 4, (21, 6)).astype(np.float32)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
@pytest.mark.parametrize("source", [MATRIX, scipy.sparse.csr_array(MATRIX)])
def test_each_layout_holds_the_rows_and_zeros_for_fillers(source, layout):
    table = loader.Table(source, label=np.arange(21))
    batches = [
        b
        for rank in (0, 1)
        for b in loader.BatchLoader(table, batch_size=4, layout=layout, rank=rank, world_size=2)
    ]
    assert sum(len(batch.ids) for batch in batches) == (24 if layout == "fixed" else 22)
    for batch in batches:
        features, labels = batch.to("cpu")
        assert features.layout == (torch.sparse_csr if layout == "packed" else torch.strided)
        np.testing.assert_array_equal(features.to_dense(), MATRIX[batch.ids] * batch.mask[:, None].numpy())
        assert labels.tolist() == batch.ids.clamp(min=0).tolist()


def test_sparse_data_stays_sparse_and_duplicates_add():
    wide = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([0, 0, 2], [10**9, 10**9, 5])), shape=(3, 2 * 10**9))
    batch = one_batch(loader.Table(wide), layout="packed")
    assert (batch.row_offsets.tolist(), batch.column_indices.tolist(), batch.values.tolist()) == (
        [0, 1, 1, 2],
        [10**9, 5],
        [3, 4],
    )
    with pytest.raises(loader.DataError, match='layout="packed"'):
        one_batch(loader.Table(wide))


def test_arrays_of_more_dimensions_keep_their_shape(tmp_path):
    images = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    np.savez(tmp_path / "a.npz", x=images, y=[[1, 0], [0, 1]])
    pq.write_table(
        pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(images)}), tmp_path / "a.parquet"
    )
    for table in (
        loader.Table(images),
        loader.Table(tmp_path / "a.parquet"),
        loader.Table(tmp_path / "a.npz", label="y"),
    ):
        assert one_batch(table).features.tolist() == images.tolist()
        assert table[1]["features"].shape == (2, 3, 4)
    assert one_batch(table).labels.tolist() == [[1, 0], [0, 1]]
    assert table.feature_names[5] == "x[0][1][1]"


def test_list_columns_are_padded_or_cut_and_padding_stays_zero(tmp_path):
    data = {
        "met": np.array([10.0, 20, 30]),
        "jet_pt": ak.Array([[1.0, 2, 3, 99], [], [5]]),
        "n": np.array([1, 2, 3]),
    }
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"met": "f8", "jet_pt": "var * float64", "n": "i8"}).extend(data)
    for source in (data, tmp_path / "a.root"):
        table = loader.Table(source, max_lengths={"jet_pt": 3})
        assert table.feature_names == ["met", "jet_pt[0]", "jet_pt[1]", "jet_pt[2]", "n"]
        assert one_batch(table).features.tolist() == [[10, 1, 2, 3, 1], [20, 0, 0, 0, 2], [30, 5, 0, 0, 3]]
        scaler = loader.fit_scaler(table, "zscore")
        assert scaler.center.tolist() == [20, 3, 2, 3, 2]
        assert one_batch(table, scaler=scaler).features[:, 1:4].tolist() == [[-1, 0, 0], [0, 0, 0], [1, 0, 0]]
        with pytest.raises(loader.DataError, match=r"'jet_pt' holds lists.*max_lengths"):
            loader.Table(source)


def test_labels_weights_and_kept_columns_stay_exact():
    big = 2**62 + 1
    data = {"x": [1, 2], "a": [big, 3], "b": [True, False], "y": [0.1, 0.2], "w": [2, 3],
            "id": np.array([2**64 - 1, 1], np.uint64), "name": ["é", None]}  # fmt: skip
    batch = one_batch(loader.Table(data, columns="x", label=["a", "b"], weight="w", keep=["id", "name", "y"]))
    assert batch.labels.tolist() == [[big, 1], [3, 0]]
    assert batch.weights.tolist() == [2, 3]
    assert {name: column.tolist() for name, column in batch.columns.items()} == {
        "id": [2**64 - 1, 1],
        "name": ["é", None],
        "y": [0.1, 0.2],
    }
    assert one_batch(loader.Table(data, columns="x", label=["y", "w"])).labels.tolist() == [
        [0.1, 2],
        [0.2, 3],
    ]
    with pytest.raises(loader.DataError, match="row 0: label 'a' would be rounded"):
        one_batch(loader.Table(data, columns="x", label=["a", "y"]))
    with pytest.raises(loader.DataError, match="row 0: the label is too large for int64"):
        one_batch(loader.Table(data, columns="x", label="id"))


@pytest.mark.parametrize("value", [2**24 + 1, -(2**24) - 1, 2**53 + 1, 2**63 - 1])
def test_an_integer_that_float32_cannot_hold_is_refused(value):
    column = np.array([2**24, 2**40, value])
    assert one_batch(loader.Table({"event": column[:2]})).features[:, 0].tolist() == [2**24, 2**40]
    for table in (
        loader.Table({"event": column}),
        loader.Table({"event": [None, 1, value]}, nan=0),
        loader.Table({"event": [[1], [], [1, value]]}, max_lengths={"event": 2}),
        loader.Table(column[:, None]),
        loader.Table(scipy.sparse.csr_array(column[:, None])),
    ):
        with pytest.raises(loader.DataError, match=r"row 2: .*float32 cannot hold exactly"):
            one_batch(table)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([1.0, None], "row 1: column 'b' has a null"),
        ([1.0, np.nan], "row 1: feature 'b' is NaN; pass nan="),
        ([1.0, np.inf], "row 1: feature 'b' is infinite"),
        ([1.0, 1e300], "row 1: feature 'b' is infinite, or too large for float32"),
        (["u", "v"], "column 'b' holds text"),
        (np.array([1, 2], "datetime64[s]"), "column 'b' holds timestamp"),
    ],
)
def test_a_bad_feature_is_named(column, cause):
    with pytest.raises(loader.DataError, match=cause):
        one_batch(loader.Table({"a": [0, 0], "b": column}))


def test_nan_is_allowed_or_filled_on_request_without_touching_the_source():
    values = np.array([1, np.nan, 3], np.float32)
    data = {"a": values, "b": [None, 5, 7]}
    assert one_batch(loader.Table(data, nan=-1)).features.tolist() == [[1, -1], [-1, 5], [3, 7]]
    assert one_batch(loader.Table(scipy.sparse.csr_array(values[:, None]), nan=9)).features.tolist() == [
        [1],
        [9],
        [3],
    ]
    allowed = loader.Table(data, nan="allow")
    np.testing.assert_array_equal(one_batch(allowed).features, [[1, np.nan], [np.nan, 5], [3, 7]])
    assert loader.fit_scaler(allowed, "zscore").center.tolist() == [2, 6]
    assert np.isnan(values[1])


def test_a_missing_list_of_fixed_size_is_a_gap_in_every_slot():
    pairs = pa.array([[0, 0], [1, 2], None, [3, None]], pa.list_(pa.int32(), 2))[1:]
    assert loader.Table({"xy": pairs}, nan=-1).batch().features.tolist() == [[1, 2], [-1, -1], [3, -1]]


def test_gaps_hide_neither_an_infinity_nor_a_rounded_integer():
    for value, cause in [(-np.inf, "feature 'b' is infinite"), (-(2**24) - 1, "column 'b' has an integer")]:
        with pytest.raises(loader.DataError, match=f"row 1: {cause}"):
            loader.Table({"a": [np.nan, np.nan], "b": [0, value]}, nan="allow").batch()


def test_columns_of_every_type_are_read_from_slices_and_uneven_chunks():
    numbers = np.random.default_rng(0).integers(0, 100, (11, 50))
    codes = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    columns = {
        code: pa.chunked_array([pa.array(row.astype(code))[3 : 5 + k], pa.array(row.astype(code))[5 + k :]])
        for k, (code, row) in enumerate(zip(codes, numbers, strict=True))
    }
    assert loader.Table(pa.table(columns)).batch().features.tolist() == numbers.T[3:].tolist()


@pytest.mark.parametrize("role", ["label", "weight"])
def test_a_masked_label_or_weight_is_refused(role):
    with pytest.raises(loader.DataError, match=f"the {role} array has masked values"):
        loader.Table({"x": [1.0, 2.0]}, **{role: np.ma.masked_equal([1, -999], -999)})


def test_a_table_sorted_by_label_gives_mixed_batches(tmp_path):
    table = pa.table({"x": np.zeros(200_000, np.float32), "label": np.arange(200_000) < 70_000})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=10_000)
    for source in (tmp_path, table):
        batches = loader.BatchLoader(
            loader.Table(source, label="label"), batch_size=512, chunk_size=40_000, drop_last=True
        )
        assert np.std([batch.labels.numpy().mean() for batch in batches]) < 1.3 * np.sqrt(0.35 * 0.65 / 512)


def write_utlc(root, name, sparse):
    rng = np.random.default_rng(1)
    parts = {
        part: rng.integers(0, top, (12, 5)).astype(np.int16)
        for part, top in (("train", 9), ("valid", 50), ("test", 99))
    }
    for part, values in parts.items():
        if sparse:
            write(root / "sparse" / f"{name}_{part}.npy.gz", pickle.dumps(scipy.sparse.csr_matrix(values), 2))
        else:
            write(
                root / "filetensor" / f"{name}_{part}.ft{'.gz' * (part == 'test')}", filetensor_bytes(values)
            )
    return parts


@pytest.mark.parametrize(
    ("name", "sparse", "normalised"),
    [
        ("ule", False, lambda x, train: x / 255),
        ("ule", True, lambda x, train: x / 255),
        ("avicenna", False, lambda x, train: (x - train.mean()) / train.std()),
        ("sylvester", False, lambda x, train: (x - train.mean()) / train.std()),
        ("harry", False, lambda x, train: x / 0.69336046033925791),
        ("harry", True, lambda x, train: x / 0.69336046033925791),
        ("rita", False, lambda x, train: x / train.max()),
        ("terry", True, lambda x, train: x / 300),
    ],
)
def test_utlc_sets_are_normalised_by_their_training_part(tmp_path, name, sparse, normalised):
    parts = write_utlc(tmp_path, name, sparse)
    found, raw = loader.utlc(tmp_path, name, sparse), loader.utlc(tmp_path, name, sparse, normalize=False)
    assert found.transfer is None
    for part, values in parts.items():
        np.testing.assert_allclose(
            one_batch(getattr(found, part)).features, normalised(values, parts["train"]), 1e-6
        )
        np.testing.assert_array_equal(one_batch(getattr(raw, part)).features, values)


def test_utlc_labels_and_refusals(tmp_path):
    write_utlc(tmp_path, "ule", False)
    labels = np.eye(12, 3, dtype=np.uint8)
    write(tmp_path / "filetensor" / "ule_transfer.ft", filetensor_bytes(labels))
    write(tmp_path / "filetensor" / "ule_validl.tf", filetensor_bytes(labels[::-1]))
    found = loader.utlc(tmp_path, "ule")
    assert found.transfer.tolist() == labels.tolist()
    assert one_batch(found.valid).labels.tolist() == labels[::-1].tolist()
    with pytest.raises(ValueError, match="dense UTLC sets are"):
        loader.utlc(tmp_path, "terry")
    with pytest.raises(loader.DataError, match=r"rita_train\.ft: no such file"):
        loader.utlc(tmp_path, "rita")


def test_the_same_features_in_another_order_are_refused():
    frame = pd.DataFrame({"a": [0.0, 2], "b": [100.0, 300]})
    table, swapped = loader.Table(frame), frame[["b", "a"]]
    with pytest.raises(ValueError, match="the scaler has the features in another order"):
        loader.BatchLoader(table, scaler=StandardScaler().fit(swapped))
    with pytest.raises(ValueError, match="the validation data has the features in another order"):
        loader.BatchLoader(table, loader.Table(swapped))
    assert one_batch(table, scaler=StandardScaler().fit(frame)).features.tolist() == [[-1, -1], [1, 1]]


def test_a_label_column_left_among_the_features_gets_a_warning():
    with pytest.warns(UserWarning, match="'label' is among the features"):
        loader.Table({"x": [1, 2], "label": [0, 1]}, label=[0, 1])


def test_identifiers_too_long_for_any_integer_are_kept_as_text(tmp_path):
    ids = [str(10**21 + 12), str(10**21 + 13)]
    (tmp_path / "a.csv").write_text(f"x,id\n1e30,{ids[0]}\n2,{ids[1]}\n")
    assert one_batch(loader.Table(tmp_path, keep="id")).columns["id"].tolist() == ids


def test_an_arrow_table_that_awkward_made_opens():
    table = ak.to_arrow_table(ak.Array({"x": [1.0, 2]}))
    assert loader.Table(table).batch().features.tolist() == [[1], [2]]


def test_columns_given_as_a_set_are_warned_of():
    with pytest.warns(UserWarning, match="columns is a set"):
        loader.Table({"x": [1.0], "y": [2.0]}, columns={"x", "y"})


def test_a_cut_that_fails_on_a_value_names_it():
    table = loader.Table({"x": [1.0, 2], "text": ["1", "many"]}, columns=["x"])
    with pytest.raises(loader.DataError, match=r"cannot cut on .*'many'"):
        table.where(pc.field("text").cast("float64") > 0)


def test_an_error_counts_rows_from_the_start_of_their_file(tmp_path):
    for name, last in (("a", 1.0), ("b", np.nan)):
        pq.write_table(pa.table({"x": [1.0] * 7 + [last]}), tmp_path / f"{name}.parquet", row_group_size=3)
    with pytest.raises(loader.DataError, match=r"b\.parquet.* row 7\b"):
        loader.Table(tmp_path).batch()


@pytest.mark.parametrize("weight", [np.nan, np.inf, 1e300])
def test_a_weight_that_is_not_finite_in_float32_is_refused(weight):
    with pytest.raises(loader.DataError, match=r"row 1.*the weight"):
        loader.Table({"x": [1.0, 2.0], "w": [1, weight]}, weight="w").batch()
