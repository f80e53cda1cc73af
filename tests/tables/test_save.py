"""`Table.save`, and the store that it writes."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse

import loader
from tests.fakes import ROOT, one_batch

RNG = np.random.default_rng(0)


@pytest.fixture
def table(tmp_path):
    for name in "ab":
        frame = pd.DataFrame(
            {
                "x": np.where(RNG.random(50) < 0.1, np.nan, RNG.normal(size=50)),
                "pt": [RNG.random(n).tolist() for n in RNG.integers(0, 5, 50)],
                "kind": RNG.choice(["s", "b", "t"], 50),
                "event": RNG.integers(2**60, 2**61, 50),
                "note": RNG.choice(["=1", None], 50),
            }
        )
        frame.to_parquet(tmp_path / f"{name}.parquet", row_group_size=20)
    return loader.Table(
        {tmp_path / "a.parquet": {"weight": 2}, tmp_path / "b.parquet": {"weight": 0.5}},
        label="kind",
        keep=["event", "note"],
        max_lengths={"pt": 3},
        nan="allow",
        define={"twice": lambda x: 2 * x},
    )


def test_a_saved_view_gives_the_same_batches_and_remembers_its_origin(table, tmp_path):
    view = table.split(0.7)[0].where(pc.field("kind") != "b")
    view.save(tmp_path / "store")
    saved = loader.Table(tmp_path / "store")
    assert saved.feature_names == table.feature_names == ["x", "pt[0]", "pt[1]", "pt[2]", "twice"]
    assert saved.classes == ["b", "s", "t"]
    assert saved.locate(saved.ids) == view.locate(view.ids)
    assert not saved._selection.kind.sequential.any()
    scaler = loader.fit_scaler(view)
    np.testing.assert_array_equal(loader.fit_scaler(saved).center, scaler.center)
    before, after = one_batch(view, scaler=scaler), one_batch(saved, scaler=scaler)
    for name in ("features", "labels", "weights"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name), strict=True)
    assert {k: v.tolist() for k, v in after.columns.items()} == {
        k: v.tolist() for k, v in before.columns.items()
    }


def test_a_store_of_a_store_still_knows_the_first_files(table, tmp_path):
    table.save(tmp_path / "one")
    half = loader.Table(tmp_path / "one").split(0.5)[0]
    half.save(tmp_path / "two")
    again = loader.Table([tmp_path / "two", tmp_path / "one"])
    assert again.locate(again.ids) == table.locate([*half.ids, *table.ids])


def test_a_store_takes_other_columns_and_another_order_of_classes(table, tmp_path):
    table.save(tmp_path / "store")
    saved = loader.Table(tmp_path / "store", columns="pt", classes=["t", "s", "b"])
    assert one_batch(saved).labels.tolist() == (2 - one_batch(table).labels).tolist()
    assert one_batch(saved).features.tolist() == one_batch(table).features[:, 1:4].tolist()


@pytest.mark.parametrize(
    "data", [RNG.random((9, 2, 3)), scipy.sparse.random(9, 40, 0.2, "csr", random_state=0)]
)
def test_arrays_keep_their_shape_and_sparse_rows_stay_sparse(data, tmp_path):
    table = loader.Table(data, label=RNG.random((9, 2)))
    table.save(tmp_path)
    saved = loader.Table(tmp_path)
    assert repr(saved).endswith(repr(table).rpartition(",")[2])
    assert saved.locate(4) == (None, 4)
    for name in ("features", "labels"):
        np.testing.assert_array_equal(
            getattr(one_batch(saved), name), getattr(one_batch(table), name), strict=True
        )


def test_a_store_is_replaced_only_on_request_and_only_whole(tmp_path):
    loader.Table({"x": [1.0]}).save(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        loader.Table({"x": [2.0]}).save(tmp_path)
    with pytest.raises(loader.DataError, match="NaN"):
        loader.Table({"x": [np.nan]}).save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["table.arrow"]
    assert one_batch(loader.Table(tmp_path)).features.tolist() == [[1]]
    loader.Table({"x": [2.0]}).save(tmp_path, overwrite=True)
    assert one_batch(loader.Table(tmp_path)).features.tolist() == [[2]]


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 2}, "Upgrade"), ({"examples": 5}, "saved with 5")]
)
def test_a_later_or_incomplete_store_is_refused(tmp_path, change, message):
    stored = pa.ipc.open_file(ROOT / "tests/fixtures/table_v1/table.arrow").read_all()
    ((key, text),) = stored.schema.metadata.items()
    stored = stored.replace_schema_metadata({key: json.dumps({**json.loads(text), **change})})
    with pa.ipc.new_file(tmp_path / "table.arrow", stored.schema) as writer:
        writer.write(stored)
    with pytest.raises(loader.DataError, match=message):
        loader.Table(tmp_path)


def test_a_saved_table_of_version_1():
    """Never regenerate this fixture: add a new one."""
    table = loader.Table(ROOT / "tests/fixtures/table_v1")
    batch = one_batch(table)
    assert table.feature_names == ["x", "pt[0]", "pt[1]"]
    assert batch.features.tolist() == [[-1, 5, 0], [2.5, 6, 7]]
    assert (batch.labels.tolist(), table.classes) == ([1, 0], ["b", "s"])
    assert (batch.weights.tolist(), batch.columns["event"].tolist()) == ([0.5, 2], [2**60 + 1, 3])
    assert table.locate([0, 1]) == [("events.parquet", 1), ("events.parquet", 2)]


def test_a_kept_time_keeps_its_zone(tmp_path):
    times = pa.array([0, 1, None], pa.timestamp("s", "Asia/Tokyo"))
    loader.Table({"x": [1.0, 2.0, 3.0], "time": times}, keep="time").save(tmp_path / "store")
    assert loader.Table(tmp_path / "store").where(pc.field("time") == times[1]).ids.tolist() == [1]


def test_overwrite_does_not_save_among_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="holds other files"):
        loader.Table({"x": [1.0]}).save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_several_stores_keep_the_columns_that_all_have(tmp_path):
    data = {"x": [1.0], "event": [7], "run": [8]}
    loader.Table(data, columns="x", keep=["event", "run"]).save(tmp_path / "a")
    loader.Table(data, columns="x", keep="event").save(tmp_path / "b")
    columns = loader.Table([tmp_path / "a", tmp_path / "b"]).batch().columns
    assert {name: values.tolist() for name, values in columns.items()} == {"event": [7, 7]}


def test_stores_with_and_without_weights_are_not_mixed(tmp_path):
    loader.Table({"x": [1.0]}).save(tmp_path / "a")
    loader.Table({"x": [1.0]}, weight=[2.0]).save(tmp_path / "b")
    with pytest.raises(loader.DataError, match="disagree on having weights"):
        loader.Table([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize("column", [3, -1])
def test_a_sparse_store_with_a_column_number_just_out_of_range_is_refused(tmp_path, column):
    loader.Table(scipy.sparse.csr_array(np.eye(3))).save(tmp_path)
    stored = pa.ipc.open_file((tmp_path / "table.arrow").read_bytes()).read_all()
    place = stored.schema.get_field_index("indices")
    field = stored.field(place)
    with pa.ipc.new_file(tmp_path / "table.arrow", stored.schema) as writer:
        writer.write(stored.set_column(place, field, pa.array([[0], [column], [2]], field.type)))
    with pytest.raises(loader.DataError, match=r"row 1.*out of range"):
        loader.Table(tmp_path).batch()
