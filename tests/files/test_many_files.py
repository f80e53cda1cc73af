"""How often the metadata of many files is parsed. The caches are shrunk, so that a few files fill them."""

import shutil
from collections import Counter

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from loader.files.cursor import Cursor, whole
from loader.files.file import File
from loader.files.lru import METADATA, PassCache
from loader.files.parquet import ParquetReader
from loader.files.root import reader as root
from loader.files.root import rntuple

FILES, ROWS = 6, 40
FEATURES = [f"x{i}" for i in range(8)]


@pytest.fixture
def parses(tmp_path, monkeypatch):
    """Writes ROOT files, and lists the openings of them. No whole tree is kept beside the latest."""
    data = {name: np.arange(ROWS, dtype="f4") + i for i, name in enumerate(FEATURES)}
    data |= {"y": np.arange(ROWS) % 2, "cut": np.arange(ROWS), "name": list(map(str, range(ROWS)))}
    data = ak.Array({**data, "hits": [[1.0] * (row % 3) for row in range(ROWS)]})
    with uproot.recreate(tmp_path / "0.root") as file:
        tree = file.mktree("t", {name: data[name].type.content for name in data.fields})
        for part in (data[:15], data[15:]):
            tree.extend({name: ak.to_packed(part[name]) for name in data.fields})
    for number in range(1, FILES):
        shutil.copy(tmp_path / "0.root", tmp_path / f"{number}.root")
    found, real = [], uproot.open
    monkeypatch.setattr(uproot, "open", lambda *given, **named: found.append(1) or real(*given, **named))
    monkeypatch.setattr(root._WHOLE_TREES, "limit", 0)
    return found


def first_features(table):
    with loader.BatchLoader(table, batch_size=8, chunk_size=32, threads=0) as batches:
        return sorted(value for batch in batches for value in batch.features[batch.mask, 0].tolist())


def test_a_tree_is_parsed_once_for_a_cut_a_split_and_an_epoch(tmp_path, monkeypatch, parses):
    monkeypatch.setattr(METADATA, "limit", 0)
    table = loader.Table(tmp_path, columns=[*FEATURES, "hits"], label="y", max_lengths={"hits": 2})
    parts = table.where(pc.field("cut") >= 10).split(0.5, 0.5)
    assert sorted(first_features(parts[0]) + first_features(parts[1])) == sorted([*range(10, ROWS)] * FILES)
    assert len(parses) == FILES


def test_the_branches_in_use_outlast_the_index_of_all(tmp_path, monkeypatch, parses):
    monkeypatch.setattr(root._INDEXES, "limit", 0)
    table = loader.Table(tmp_path, columns=FEATURES, label="y", keep="name")
    assert first_features(table) == sorted([*range(ROWS)] * FILES)
    assert len(parses) == FILES


def test_what_no_cache_holds_is_parsed_again(tmp_path, monkeypatch, parses):
    for cache in (METADATA, root._INDEXES):
        monkeypatch.setattr(cache, "limit", 0)
    table = loader.Table(tmp_path, columns=FEATURES, label="y", keep="name")
    assert first_features(table) == sorted([*range(ROWS)] * FILES)
    assert len(parses) > FILES


def test_most_footers_stay_parsed_when_a_few_do_not_fit(tmp_path, monkeypatch):
    pq.write_table(pa.table({name: [1.0] for name in FEATURES}), tmp_path / "a.parquet")
    readers = [ParquetReader(File(str(tmp_path / "a.parquet")))]
    monkeypatch.setattr(
        "loader.files.footer.METADATA", cache := PassCache(100 * readers[0]._footer._parsed_bytes)
    )
    readers += [ParquetReader(File(str(tmp_path / "a.parquet"))) for _ in range(110)]
    parsed, real = [], pq.ParquetFile

    def counting(*given, **named):
        parsed.append("metadata" not in named)
        return real(*given, **named)

    monkeypatch.setattr(pq, "ParquetFile", counting)
    assert [len(whole(reader)) for reader in readers * 3] == [1] * 333
    assert 0 < sum(parsed) < 111
    assert cache.held <= cache.limit


@pytest.fixture
def footers(monkeypatch):
    """Lists the number of row groups in each footer that is parsed. None is kept beside the latest."""
    found, real = [], pq.ParquetFile

    def counting(*given, **named):
        parquet = real(*given, **named)
        if "metadata" not in named:
            found.append(parquet.num_row_groups)
        return parquet

    monkeypatch.setattr(pq, "ParquetFile", counting)
    monkeypatch.setattr(METADATA, "limit", 0)
    return found


@pytest.mark.parametrize(("label", "times"), [(None, 1), ("y", 2)])
def test_a_whole_footer_is_parsed_only_while_the_dataset_is_opened(tmp_path, footers, label, times):
    """The second time is for the label's statistics."""
    data = pa.table({"x": np.arange(ROWS, dtype="f4"), "y": np.arange(ROWS) % 2, "cut": np.arange(ROWS)})
    for number in range(FILES):
        pq.write_table(data, tmp_path / f"{number}.parquet", row_group_size=ROWS // 4)
    table = loader.Table(tmp_path, columns="x", label=label)
    assert footers.count(4) == times * FILES
    footers.clear()
    parts = table.where(pc.field("cut") >= 10).split(0.5, 0.5)
    assert sorted(first_features(parts[0]) + first_features(parts[1])) == sorted([*range(10, ROWS)] * FILES)
    assert set(footers) == {1}


def test_a_footer_that_fits_the_cache_again_is_kept_again(tmp_path, footers):
    pq.write_table(pa.table({"x": range(ROWS)}), tmp_path / "a.parquet", row_group_size=ROWS // 4)
    reader = ParquetReader(File(str(tmp_path / "a.parquet")))
    METADATA.limit = 2**20
    assert whole(reader) == whole(reader) == pq.read_table(tmp_path / "a.parquet")
    assert footers == [4, 4]


def write_with_polars(table, path):
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, row_group_size=10)


@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: pq.write_table(table, path, row_group_size=2, write_page_index=True),
        lambda table, path: pq.write_table(table, path, 30, sorting_columns=[pq.SortingColumn(0)]),
        write_with_polars,
    ],
)
def test_row_groups_cut_out_of_a_footer_equal_those_of_the_whole(tmp_path, footers, write):
    columns = {f"x{i}": np.arange(ROWS) * 10**i for i in range(16)}
    columns |= {"text": ["é" * 9 * row for row in range(ROWS)], "flag": np.arange(ROWS) % 3 == 0}
    columns["jets"] = [[{"pt": row / 2, "n": row}] * (row % 3) for row in range(ROWS)]
    write(pa.table(columns), tmp_path / "a.parquet")
    reader = ParquetReader(File(str(tmp_path / "a.parquet")))
    footers.clear()
    assert whole(reader, list(columns)).to_pydict() == pa.table(columns).to_pydict()
    assert footers == [1] * len(reader.segments) != [1]
    assert whole(reader, ["jets.n"])[0].to_pylist() == [[row] * (row % 3) for row in range(ROWS)]


def test_a_footer_that_cannot_be_cut_is_parsed_whole(tmp_path, footers):
    pq.write_table(pa.table({"x": range(ROWS)}), tmp_path / "a.parquet", row_group_size=ROWS // 2)
    data = (tmp_path / "a.parquet").read_bytes()
    size = int.from_bytes(data[-8:-4], "little")
    assert data[-8 - size] == 0x15  # The first field's header, to be rewritten in Thrift's long form.
    footer = b"\x05\x02" + data[-7 - size : -8]
    (tmp_path / "a.parquet").write_bytes(
        data[: -8 - size] + footer + (size + 1).to_bytes(4, "little") + b"PAR1"
    )
    assert whole(ParquetReader(File(str(tmp_path / "a.parquet"))))["x"].to_pylist() == list(range(ROWS))
    assert set(footers) == {2}


@pytest.fixture
def descriptions(monkeypatch):
    """Counts uproot's parses of each part of an RNTuple. No whole tree is kept beside the latest."""
    counts = Counter()
    for name in ("HeaderReader", "FooterReader", "ClusterSummaryReader", "ColumnPageListFrameReader"):
        reader = getattr(uproot.models.RNTuple, name)

        def counting(*given, name=name, real=reader.read):
            counts[name] += 1
            return real(*given)

        monkeypatch.setattr(reader, "read", counting)
    monkeypatch.setattr(root._WHOLE_TREES, "limit", 0)
    monkeypatch.setattr(METADATA, "limit", 0)
    return counts


def write_rntuples(folder):
    """Each file has two clusters, and values of its own."""
    for number in range(FILES):
        rows = np.arange(ROWS) + number * ROWS
        data = ak.Array({**dict.fromkeys(FEATURES, rows.astype("f4")), "y": rows % 2, "cut": rows % ROWS})
        with uproot.recreate(folder / f"{number}.root") as file:
            file.mkrntuple("t", data[: 10 + number]).extend(data[10 + number :])


def test_an_rntuple_is_parsed_once_for_a_cut_a_split_and_an_epoch(tmp_path, descriptions):
    write_rntuples(tmp_path)
    descriptions.clear()
    parts = loader.Table(tmp_path, columns="x0", label="y").where(pc.field("cut") >= 10).split(0.5, 0.5)
    expected = [row for row in range(FILES * ROWS) if row % ROWS >= 10]
    assert sorted(first_features(parts[0]) + first_features(parts[1])) == expected
    assert descriptions["HeaderReader"] == descriptions["FooterReader"] == FILES
    assert descriptions["ClusterSummaryReader"] == 2 * FILES


def test_only_the_pages_that_are_read_of_an_rntuple_are_parsed(tmp_path, descriptions):
    write_rntuples(tmp_path)
    reader = root.RootReader(File(str(tmp_path / "3.root")))
    rntuple._pages.cache_clear()
    descriptions.clear()
    assert Cursor(reader, 1, ["x5"], 8).take(np.array([0]))["x5"].to_pylist() == [3 * ROWS + 13]
    assert descriptions == {"ColumnPageListFrameReader": 1}


def test_rntuples_with_the_same_fields_have_their_types_found_once(tmp_path, monkeypatch):
    for name, kind in zip("abc", ["f4", "f4", "f8"], strict=True):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file.mkrntuple("t", ak.Array({"once": np.ones(ord(name), kind)}))
    found, real = [], rntuple._types
    monkeypatch.setattr(rntuple, "_types", lambda tree: found.append(tree.num_entries) or real(tree))
    readers = [root.RootReader(File(str(tmp_path / f"{name}.root"))) for name in "abc"]
    assert [reader.schema.types for reader in readers] == [[pa.float32()], [pa.float32()], [pa.float64()]]
    assert found == [ord("a"), ord("c")]
