import pickle
import struct

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import loader
from tests.fakes import one_batch
from tests.tables.writers import NAMED, columns_of, filetensor_bytes, write

RNG = np.random.default_rng(0)
MATRIX = (RNG.normal(size=(90, 5)) * (RNG.random((90, 5)) < 0.6)).astype(np.float32)
FRAME = pd.DataFrame(
    {
        "x": MATRIX[:, 0],
        "count": np.arange(90, dtype=np.int32),
        "flag": MATRIX[:, 1] > 0,
        "label": np.arange(90) % 4,
        "a": MATRIX[:, 2],
        "event": np.arange(90) + 2**62,
    }
)
FEATURES = FRAME[["x", "count", "flag", "a"]].to_numpy(np.float32)


def assert_delivers(table, expected):
    """Whole in one chunk, in the order that any source of this size has, and also streamed in many."""
    order = next(iter(loader.BatchLoader(loader.Table(MATRIX), batch_size=90))).ids
    (whole,) = loader.BatchLoader(table, batch_size=90)
    assert whole.ids.tolist() == order.tolist()
    streamed = list(loader.BatchLoader(table.split(0.6)[0], batch_size=7, chunk_size=20))
    assert sum(len(batch.ids) for batch in streamed) == 54
    for batch in [whole, *streamed]:
        np.testing.assert_array_equal(batch.features.numpy(), expected[batch.ids], strict=True)
        if batch.labels is not None:
            assert batch.labels.tolist() == (batch.ids % 4).tolist()
            assert batch.columns["event"].tolist() == (batch.ids + 2**62).tolist()


@pytest.mark.parametrize("name", NAMED)
def test_the_same_table_in_every_format_gives_the_same_batches(tmp_path, name):
    NAMED[name](tmp_path / name, FRAME)
    table = loader.Table(tmp_path, label="label", keep="event")
    assert table.feature_names == ["x", "count", "flag", "a"]
    assert table.locate(70) == (str(tmp_path / name), 70)
    assert_delivers(table, FEATURES)


@pytest.mark.parametrize(
    "source",
    [FRAME, FRAME.iloc[::-1].iloc[::-1], pa.table(FRAME), columns_of(FRAME), FRAME.to_records(index=False)],
)
def test_tables_in_memory(source):
    assert_delivers(loader.Table(source, label="label", keep="event"), FEATURES)


MATRICES = {
    "a.npy": lambda path: np.save(path, MATRIX),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(MATRIX.astype(">f8"))),
    "a.ft": lambda path: write(path, filetensor_bytes(MATRIX)),
    "a.ft.gz": lambda path: write(path, filetensor_bytes(MATRIX.astype(np.float64))),
    "csr.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(MATRIX)),
    "coo.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_array(MATRIX)),
    "sparse.npy.gz": lambda path: write(path, pickle.dumps(scipy.sparse.csr_matrix(MATRIX), 2)),
    "sparse.pkl": lambda path: write(path, pickle.dumps(scipy.sparse.csr_array(MATRIX), 0)),
}


@pytest.mark.parametrize("name", MATRICES)
def test_the_same_matrix_in_every_format_gives_the_same_batches(tmp_path, name):
    MATRICES[name](tmp_path / name)
    assert_delivers(loader.Table(tmp_path / name), MATRIX)


@pytest.mark.parametrize(
    "source", [MATRIX, np.asfortranarray(MATRIX), torch.tensor(MATRIX), scipy.sparse.csc_matrix(MATRIX)]
)
def test_matrices_in_memory(source):
    assert_delivers(loader.Table(source), MATRIX)


@pytest.mark.parametrize("name", [name for name in [*NAMED, *MATRICES] if not name.lower().endswith("sv")])
def test_a_file_cut_short_is_refused_by_name(tmp_path, name):
    NAMED[name](tmp_path / name, FRAME.drop(columns="event")) if name in NAMED else MATRICES[name](
        tmp_path / name
    )
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(loader.DataError, match=name):
        one_batch(loader.Table(tmp_path / name))


def test_the_public_files_give_their_listed_values(shared):
    def read(name):
        return one_batch(loader.Table(shared / "public" / name)).features

    assert read("filetensor/2.mat").shape == (3, 32, 32)
    assert read("filetensor/2.mat")[0, 0, 0] == np.float32(1.0376546)
    for name, shape, total in [
        ("filetensor/mnist_classes.mat", (10, 2), 525),
        ("filetensor/table_6_16_connect_60.mat", (60, 2), 645),
        ("sparse_pickle/ind.cora.x", (140, 1433), 2647),
    ]:
        assert (read(name).shape, read(name).sum()) == (shape, total)


@pytest.mark.parametrize("name", ["a.ft", "a.ft.gz"])
@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ((0x1E3D4C51, 3, 2**31 - 1, 2**31 - 1, 2**31 - 1), "header promises"),
        ((0x1E3D4C51, 2, 5, 6, 1), "header promises 140 bytes"),
        ((0x1E3D4C51, 2, -5, 5, 1), "impossible shape"),
        ((0x1E3D4C51, 2**30, 5, 5, 1), "impossible rank"),
        ((0x1E3D4C52, 2, 5, 5, 1), "packed"),
        ((0x4C54414D, 2, 5, 5, 1), "not a filetensor"),
    ],
)
def test_a_bad_filetensor_header_is_refused_when_opened(tmp_path, name, header, cause):
    write(tmp_path / name, struct.pack("<5i", *header) + bytes(100))
    with pytest.raises(loader.DataError, match=f"{name}: .*{cause}"):
        loader.Table(tmp_path / name)


def test_python_objects_in_files_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(loader.DataError, match="Python objects"):
        loader.Table(tmp_path / "a.npy")
    FRAME.assign(kind=["a", "b"] * 45).to_hdf(tmp_path / "a.h5", key="df")
    with pytest.raises(loader.DataError, match="'kind' holds text or objects that pandas has pickled"):
        loader.Table(tmp_path / "a.h5", label="kind")
    FRAME.to_hdf(tmp_path / "a.h5", key="df", format="table")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["df"].attrs["non_index_axes"] = np.bytes_(b"cbuiltins\nprint\n(tR.")
    with pytest.raises(loader.DataError, match=r"asks for builtins\.print"):
        loader.Table(tmp_path / "a.h5")


def test_a_sparse_index_out_of_range_is_refused(tmp_path):
    matrix = scipy.sparse.csr_matrix(MATRIX)
    matrix.indices[3] = 5
    write(tmp_path / "a.pkl", pickle.dumps(matrix))
    with pytest.raises(loader.DataError, match=r"a\.pkl: .*ind"):
        loader.Table(tmp_path / "a.pkl")


def test_an_hdf5_file_with_several_tables_needs_one_chosen(tmp_path):
    for key, rows in (("train", 60), ("test", 30)):
        FRAME[:rows].to_hdf(tmp_path / "a.h5", key=key)
    with pytest.raises(loader.DataError, match="choose one of test, train"):
        loader.Table(tmp_path / "a.h5")
    assert len(loader.Table(f"{tmp_path}/a.h5:test")) == 30


def test_columns_are_matched_by_name_across_files(tmp_path):
    FRAME[:40].to_parquet(tmp_path / "a.parquet")
    FRAME[40:].iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "b.csv", index=False)
    assert_delivers(loader.Table(tmp_path, label="label", keep="event"), FEATURES)
    FRAME.drop(columns="flag").to_parquet(tmp_path / "c.parquet")
    with pytest.raises(loader.DataError, match=r"c\.parquet: its columns disagree.*only one has flag"):
        loader.Table(tmp_path)


def test_a_missing_value_in_a_csv_of_one_column_is_not_a_blank_line(tmp_path):
    (tmp_path / "a.csv").write_text(pd.DataFrame({"x": [1, np.nan, 3]}).to_csv(index=False) + "\n \n")
    assert one_batch(loader.Table(tmp_path, nan=0)).features.tolist() == [[1], [0], [3]]
    with pytest.raises(loader.DataError, match=r"line 3: column 'x' has a null.*pass nan="):
        one_batch(loader.Table(tmp_path))


@pytest.mark.parametrize("pointers", [[0, 2**30, 0, 0], [0, 2**30, 2, -1], [0, 2**31 - 1, -5, 3]])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_pointers_that_do_not_ascend_are_refused(tmp_path, form, pointers):
    matrix = scipy.sparse.eye_array(3, format=form)
    matrix.indptr[:] = pointers
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    for source in (matrix, tmp_path / "a.npz"):
        with pytest.raises(loader.DataError, match="pointers do not ascend"):
            loader.Table(source)


@pytest.mark.parametrize("part", ["_shape", "indptr", "indices", "data"])
def test_a_sparse_pickle_that_lacks_a_part_is_refused(tmp_path, part):
    matrix = scipy.sparse.csr_matrix(MATRIX)
    write(tmp_path / "a.pkl", pickle.dumps(matrix).replace(part.encode(), part.upper().encode()))
    with pytest.raises(loader.DataError, match=f"a.pkl: .*the sparse matrix has no {part.lstrip('_')}"):
        loader.Table(tmp_path / "a.pkl")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_array_of_many_megabytes_is_read_whole(tmp_path, protocol):
    rows = np.random.default_rng(0).random((70_001, 64), np.float32)
    write(tmp_path / "a.pkl", pickle.dumps(rows, protocol))
    table = loader.Table(tmp_path / "a.pkl")
    (batch,) = loader.BatchLoader(table, batch_size=len(rows), shuffle=False, device="cpu")
    np.testing.assert_array_equal(batch.features, rows)
