"""Frames in pandas' HDF5 formats, against what pandas reads back."""

import datetime
import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import loader
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.hdf5.reader import Hdf5Reader

DAYS = pd.date_range("2020-01-01", periods=3)
TIMES = pd.DataFrame(
    {
        "x": [1.0, 2.0, 3.0],
        "day": DAYS.insert(1, pd.NaT)[:3],
        "fine": DAYS.as_unit("ns") + pd.Timedelta(1, "ns"),
        "paris": DAYS.tz_localize("Europe/Paris"),
        "utc": DAYS.tz_localize("UTC"),
        "west": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
        "since": DAYS - DAYS[1],
    },
    index=DAYS,
)
FORMS = [{}, {"format": "table"}, {"format": "table", "data_columns": True}]


def assert_reads_as_pandas_does(path):
    reader = pickle.loads(pickle.dumps(Hdf5Reader(File(str(path)))))
    found, expected = whole(reader), pa.Table.from_pandas(pd.read_hdf(path), preserve_index=False)
    assert found.to_pydict() == expected.to_pydict()
    return found.schema.types, expected.schema.types


@pytest.mark.parametrize("form", FORMS)
def test_dates_and_durations(tmp_path, form):
    TIMES.to_hdf(tmp_path / "a.h5", key="df", **form)
    found, expected = assert_reads_as_pandas_does(tmp_path / "a.h5")
    assert found == expected
    table = loader.Table(tmp_path, columns="x", keep="day").where(pc.field("paris") > TIMES.paris.iloc[0])
    np.testing.assert_array_equal(table.batch().columns["day"], TIMES.day[1:])


@pytest.mark.parametrize("form", [*FORMS[1:], {"format": "table", "nan_rep": "?"}])
def test_missing_text_and_categories(tmp_path, form):
    frame = pd.DataFrame({"x": 1.0, "kind": ["top", None, "qcd"], "name": ["nan", "é", ""]})
    frame = frame.assign(code=pd.Categorical([7, None, 9]), group=pd.Categorical(["b", "a", None]))
    frame.to_hdf(tmp_path / "a.h5", key="df", **form)
    assert_reads_as_pandas_does(tmp_path / "a.h5")
    assert loader.Table(tmp_path, columns="x", label="kind").classes == ["qcd", "top"]


@pytest.mark.parametrize("columns", [["x"], ["x", "y"]])
def test_a_frame_without_rows_gives_no_example(tmp_path, columns):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]})[columns]
    frame[:0].to_hdf(tmp_path / "a.h5", key="df")
    frame.to_hdf(tmp_path / "b.h5", key="df")
    assert loader.Table(tmp_path).batch().features.tolist() == frame.to_numpy().tolist()


def test_a_pickled_time_zone_is_never_run(tmp_path):
    TIMES[["x", "paris"]].to_hdf(tmp_path / "a.h5", key="df")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        (block,) = (node for node in file["df"].values() if "tz" in node.attrs)
        block.attrs["tz"] = np.bytes_(f"cos\nmkdir\n(V{tmp_path}/made\ntR.".encode())
    assert len(loader.Table(tmp_path, columns="x")) == 3
    with pytest.raises(loader.DataError, match="'paris' has a time zone that pandas has pickled"):
        loader.Table(tmp_path, keep="paris")
    assert not (tmp_path / "made").exists()


def test_notes_that_cannot_be_unpickled_refuse_only_the_dates(tmp_path):
    TIMES[["x", "paris"]].to_hdf(tmp_path / "a.h5", key="df", format="table")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["df"].attrs["info"] = np.bytes_(b"(dp0\ns.")
    assert len(loader.Table(tmp_path, columns="x")) == 3
    with pytest.raises(loader.DataError, match="'paris' cannot be read"):
        loader.Table(tmp_path, keep="paris")


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize(("names", "encoding"), [([0, "y", 1.5], "utf-8"), (["é", "b", "c"], "latin-1")])
def test_column_names_of_mixed_types_or_in_another_encoding(tmp_path, form, names, encoding):
    frame = pd.DataFrame([[1.0, 2, 3.0], [4.0, 5, 6.0]], columns=names)
    frame.to_hdf(tmp_path / "a.h5", key="df", encoding=encoding, **form)
    table = loader.Table(tmp_path)
    assert table.feature_names == list(map(str, names))
    assert table.batch().features.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_text_in_another_encoding(tmp_path):
    pd.DataFrame({"name": ["é", "ß"]}).to_hdf(tmp_path / "a.h5", key="df", format="table", encoding="latin-1")
    assert_reads_as_pandas_does(tmp_path / "a.h5")


def test_a_repeated_name_refuses_only_its_columns(tmp_path):
    pd.DataFrame([[1.0, 2.0, 3.0]], columns=list("aab")).to_hdf(tmp_path / "a.h5", key="df", format="table")
    assert loader.Table(tmp_path, columns="b").batch().features.tolist() == [[3]]
    with pytest.raises(loader.DataError, match="'a' is the name of several columns"):
        loader.Table(tmp_path)


def test_booleans_of_one_bit_as_pytables_writes_them_from_version_3_12(tmp_path):
    one_bit = h5py.h5t.decode(bytes.fromhex("0300140000000100000000000100"))
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 9)
    record.insert(b"x", 0, h5py.h5t.IEEE_F64LE)
    record.insert(b"flag", 8, one_bit)
    rows = np.array([(1.5, 1), (2.5, 0)], [("x", "<f8"), ("flag", "u1")])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, kind, values in [(b"rows", record, rows), (b"flags", one_bit, np.eye(2, dtype="u1"))]:
            dataset = h5py.h5d.create(file.id, name, kind, h5py.h5s.create_simple(values.shape))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, values, kind)
    batch = loader.Table(tmp_path / "a.h5", columns=["x", "flag", "flags"]).batch()
    assert batch.features.tolist() == [[1.5, 1, 1, 0], [2.5, 0, 0, 1]]

    pd.DataFrame({"x": [1.0], "text": ["nan"]}).to_hdf(tmp_path / "b.h5", key="t", format="table")
    with h5py.File(tmp_path / "b.h5", "r+") as file:
        if "data_col_nan_rep" not in file["t"].attrs:  # Newer pandas sets it by itself.
            flag = h5py.h5a.create(
                file["t"].id, b"data_col_nan_rep", one_bit, h5py.h5s.create(h5py.h5s.SCALAR)
            )
            flag.write(np.ones((), "u1"), one_bit)
    assert loader.Table(tmp_path / "b.h5", keep="text").batch().columns["text"].tolist() == ["nan"]
