"""Kept columns lose no digit."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch

import loader

pytestmark = pytest.mark.filterwarnings("error")
GAPPY = {"x": [1.0, 2.0, 3.0], "id": [2**53 + 1, None, -5], "ok": [True, False, None]}
WRITERS = {
    "csv": pa.csv.write_csv,
    "parquet": lambda table, path: pa.parquet.write_table(table, path, row_group_size=1),
    "feather": lambda table, path: pa.feather.write_feather(table, path, chunksize=1),
}


def kept(table):
    return {name: column.tolist() for name, column in table.batch().columns.items()}


def test_ids_keep_their_zeros_in_every_file_and_in_a_store(tmp_path):
    (tmp_path / "a.csv").write_text("id,n,x\n12345,0,1\n")
    (tmp_path / "b.csv").write_text("id,n,x\n 00123,10,2\n")
    table = loader.Table(tmp_path / "*.csv", keep=["id", "n"])
    table.save(tmp_path / "store")
    for found in (table, loader.Table(tmp_path / "store")):
        assert kept(found) == {"id": ["12345", "00123"], "n": [0, 10]}
    assert table.where(pc.field("id") == "00123").ids.tolist() == [1]


@pytest.mark.parametrize("role", [{"columns": "month"}, {"define": {"y": pc.field("month") + 1}}])
def test_zeros_that_another_role_would_lose_are_settled_by_a_type(tmp_path, role):
    (tmp_path / "a.csv").write_text("month,x\n01,1\n")
    with pytest.warns(UserWarning, match="'month' loses its leading zeros.*'types'"):
        assert kept(loader.Table(tmp_path, keep="month", **role)) == {"month": [1]}
    assert kept(loader.Table(tmp_path, keep="month", **role, csv={"types": {"month": "integer"}}))
    assert kept(loader.Table(tmp_path, keep="month", csv={"types": {"month": "text"}})) == {"month": ["01"]}


@pytest.mark.parametrize("form", [*WRITERS, "memory"])
def test_integers_with_gaps_stay_exact_and_are_tensors_once_the_gaps_are_cut(tmp_path, form):
    source = GAPPY
    if form in WRITERS:
        WRITERS[form](pa.table(GAPPY), source := tmp_path / f"a.{form}")
    table = loader.Table(source, keep=["id", "ok"])
    table.save(tmp_path / "store")
    for found in (table, loader.Table(tmp_path / "store")):
        assert kept(found) == {"id": GAPPY["id"], "ok": GAPPY["ok"]}
        assert [found[i]["ok"] for i in range(3)] == GAPPY["ok"]
        batches = loader.BatchLoader(found, batch_size=1, shuffle=False)
        assert [batch.columns["id"].dtype for batch in batches] == [object] * 3
        ids = found.where(pc.field("id").is_valid()).batch().columns["id"]
        assert (ids.dtype, ids.tolist()) == (torch.int64, [2**53 + 1, -5])


def test_integers_that_one_file_lacks_altogether(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n,1\n")
    (tmp_path / "b.csv").write_text(f"id,x\n{2**53 + 1},2\n")
    assert kept(loader.Table(tmp_path, keep="id")) == {"id": [None, 2**53 + 1]}


def test_a_gap_that_cannot_be_foreseen_has_two_cures(tmp_path):
    pa.parquet.write_table(pa.table(GAPPY), tmp_path / "a.parquet", write_statistics=False)
    table = loader.Table(tmp_path, columns="x", keep="id")
    with pytest.raises(loader.DataError, match=r"row 1: .*is_valid\(\).*coalesce.*scalar\(-1\)"):
        table.batch()
    assert kept(table.where(pc.field("id").is_valid())) == {"id": [2**53 + 1, -5]}
    define = {"id": pc.coalesce(pc.field("id"), pc.scalar(-1))}
    assert kept(loader.Table(tmp_path, columns="x", keep="id", define=define)) == {"id": [2**53 + 1, -1, -5]}
