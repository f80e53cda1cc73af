"""What a dataset tells the engine about its memory."""

import gc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.files.recent import Recent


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


def test_recent_values_are_bounded_in_bytes_and_go_with_their_owner():
    class Owner:
        pass

    recent, owner, made = Recent(25), Owner(), []
    for key in "abacab":
        assert recent.get(owner, key, lambda key=key: (made.append(key) or key.upper(), 10)) == key.upper()
    assert (made, recent.held) == (list("abcb"), 20)
    del owner
    assert recent.held == 0
