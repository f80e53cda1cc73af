"""The sample that a scaler is fitted on comes from few row groups, and favours no class or place in them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.runtime.sampling import sample_blocks

GROUPS, ROWS, SIZE = 100, 1000, 1200
CLASSES = np.repeat([0, 1, 2, 3], [61, 30, 7, 2])


@pytest.fixture(params=["by class", "alternating"])
def table(tmp_path, request):
    """Each row group has one class, and is sorted by "rising"."""
    random = np.random.default_rng(0)
    classes = CLASSES if request.param == "by class" else np.arange(GROUPS) % 5
    columns = {
        "rising": np.sort(random.normal(size=(GROUPS, ROWS))).ravel(),
        "of_class": random.normal(3 * classes.repeat(ROWS)),
        "y": classes.repeat(ROWS),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=ROWS)
    table = loader.Table(tmp_path / "a.parquet", label="y")
    table._selection.kind.chunk_size = SIZE
    return table


def sampled_ids(table):
    return np.concatenate([block["ids"] for block in sample_blocks(table._selection, SIZE)])


def test_a_small_sample_comes_from_a_quarter_of_the_row_groups_at_most(table):
    ids = sampled_ids(table)
    assert len(np.unique(ids)) == SIZE
    assert 16 <= len(np.unique(ids // ROWS)) <= GROUPS / 4


def test_each_class_and_each_part_of_a_row_group_has_its_share(table):
    ids, labels = sampled_ids(table), np.asarray(table.labels)
    np.testing.assert_allclose(np.bincount(labels[ids]), np.bincount(labels) * SIZE / len(table), atol=1)
    np.testing.assert_allclose(np.bincount(ids % ROWS // 100), SIZE / 10, rtol=0.1)


def test_the_scaler_of_sorted_files_is_that_of_all_their_rows(table):
    rows, scaler = table.batch().features.numpy(), loader.fit_scaler(table, "zscore")
    np.testing.assert_allclose(scaler.center, rows.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(scaler.scale, rows.std(axis=0), rtol=0.04)
