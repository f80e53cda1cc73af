"""What a dataset tells the engine about its memory."""

import gc
import itertools

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from loader.files import parquet
from loader.files.cursor import Cursor
from loader.files.lru import LruCache


def kind_of(dataset):
    return dataset._selection.kind


@pytest.mark.parametrize(("columns", "rows", "used"), [(2, 900_000, 2), (300, 2000, 300), (300, 2000, 3)])
def test_cursor_bytes_is_near_what_an_open_parquet_cursor_holds(tmp_path, columns, rows, used):
    random = np.random.default_rng(0)
    pq.write_table(pa.table({f"c{i}": random.random(rows) for i in range(columns)}), tmp_path / "a.parquet")
    kind = kind_of(loader.Table(tmp_path, columns=[f"c{i}" for i in range(used)]))
    gc.collect()
    before = pa.total_allocated_bytes()
    cursor = kind.cursor(0)
    cursor(np.arange(5))
    held = pa.total_allocated_bytes() - before
    assert held <= kind.cursor_bytes[0] <= 3 * held
    assert held < 1.2 * rows * used * 8


@pytest.mark.parametrize(
    ("column", "role", "size"),
    [
        (np.ones((9, 768), "f4"), "keep", 3072),
        (["x" * 1000] * 9, "keep", 1057),
        (np.ones((9, 500)), "label", 4000),
    ],
)
def test_kept_columns_and_wide_labels_count_in_chunks_and_reads(column, role, size):
    data = {"x": np.ones(9), "other": column}
    plain, kind = kind_of(loader.Table(data, columns="x")), kind_of(loader.Table(data, **{role: "other"}))
    assert (plain.chunk_size, plain.read_size) == (2**28 // 20, 2**23 // 20)
    assert kind.chunk_size * size == pytest.approx(2**28, rel=0.03)
    assert kind.read_size * size == pytest.approx(2**23, rel=0.03)
    assert kind.block_size == plain.block_size


def test_cached_values_are_bounded_in_bytes_and_go_with_their_owner():
    class Owner:
        pass

    cache, owner, made = LruCache(25), Owner(), []
    for key in "abacab":
        assert cache.get(owner, key, lambda key=key: (made.append(key) or key.upper(), 10)) == key.upper()
    assert (made, cache.held) == (list("abcb"), 20)
    del owner
    assert cache.held == 0


@pytest.mark.slow
def test_a_huge_row_group_is_read_in_a_few_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_BYTES", 2**20)
    monkeypatch.setattr(parquet, "_WINDOW_BYTES", 2**20)
    matrix = np.random.default_rng(0).random((9001, 200), np.float32)
    columns = {f"c{i}": matrix[:, i] for i in range(200)}
    lists = pa.array([[row] * (row % 3) for row in range(9001)])
    columns |= {"list": lists, "record": pa.StructArray.from_arrays([matrix[:, 0]], ["x"])}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    reader = kind_of(loader.Table(tmp_path, columns="c0")).readers[0]
    names = [*list(columns)[:-1], "record.x"]
    passes, window = [], reader._window
    monkeypatch.setattr(reader, "_window", lambda *given: passes.append(given) or window(*given))
    for rows in (np.arange(9001), np.arange(4321, 9001, 7)):
        gc.collect()
        before, cursor, held = pa.total_allocated_bytes(), Cursor(reader, 0, names, 400), 0
        for some in np.array_split(rows, 30):
            table = cursor.take(some)
            held = max(held, pa.total_allocated_bytes() - before)
            np.testing.assert_array_equal(np.column_stack(table.columns[:200]), matrix[some])
            assert table["list"].to_pylist() == lists.take(some).to_pylist()
            assert table["record.x"].equals(table["c0"])
        assert held <= reader.cursor_bytes(0, names, 400) < 0.6 * matrix.nbytes
        assert 2 <= len(passes) <= 8
        del table, passes[:]


def test_steps_are_cut_exactly_from_batches_of_any_length():
    table = pa.table({"x": range(100)})
    edges = [0, 3, 4, 31, 50, 60, 100]
    for rows in (range(10, 50, 10), range(70, 140, 14)):
        scan = ((start, table[start:stop]) for start, stop in itertools.pairwise(edges))
        found = [step["x"].to_pylist() for step in parquet._cut(scan, rows)]
        assert found == [list(range(100)[start : start + rows.step]) for start in rows if start < 100]


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_equal_files_share_their_schema(tmp_path, suffix):
    for name, column in zip("abc", ["x", "x", "X"], strict=True):
        getattr(pd.DataFrame({column: [1.0]}), f"to_{suffix}")(tmp_path / f"{name}.{suffix}")
    a, b, c = (reader.schema for reader in kind_of(loader.Table(tmp_path)).readers)
    assert a is b
    assert (b.names, c.names) == (["x"], ["X"])


@pytest.mark.parametrize(("options", "features"), [({}, 5), ({"keep": "index"}, 4), ({"columns": "pt"}, 2)])
def test_block_size_counts_the_default_features_of_release_0_1(tmp_path, options, features):
    """Its saved states are checked against this size. Then, `index` and `nJet` were features."""
    with uproot.recreate(tmp_path / "a.root") as file:
        types = {"index": "i8", "x": "f4", "pt": "var * float32"}
        tree = file.mktree("t", types, counter_name=lambda name: "nJet")
        tree.extend({"index": np.arange(2), "x": np.ones(2, "f4"), "pt": ak.Array([[1.0], []])})
    table = loader.Table(tmp_path, max_lengths={"pt": 2}, **options)
    assert not {"index", "nJet"} & set(table.feature_names)
    assert kind_of(table).block_size == 2**23 // (16 + 4 * features)
