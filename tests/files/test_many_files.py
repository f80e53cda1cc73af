"""How often the metadata of many files is parsed. The caches are shrunk, so that a few files fill them."""

import shutil

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from loader.files.cursor import whole
from loader.files.file import File
from loader.files.lru import METADATA
from loader.files.parquet import ParquetReader
from loader.files.root import reader as root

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
            tree.extend({name: part[name] for name in data.fields})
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
    monkeypatch.setattr(METADATA, "limit", 0)
    readers = [ParquetReader(File(str(tmp_path / "a.parquet")))]
    METADATA.limit = 100 * METADATA.held
    readers += [ParquetReader(File(str(tmp_path / "a.parquet"))) for _ in range(110)]
    parsed, real = [], pq.ParquetFile

    def counting(*given, **named):
        parsed.append("metadata" not in named)
        return real(*given, **named)

    monkeypatch.setattr(pq, "ParquetFile", counting)
    assert [len(whole(reader)) for reader in readers * 3] == [1] * 333
    assert 0 < sum(parsed) < 111
    assert METADATA.held <= METADATA.limit
