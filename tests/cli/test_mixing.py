import re
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.cli import labels as report
from loader.order import selection

ROWS, BATCH = 12_000, 32
SORTED = np.arange(ROWS) * 3 // ROWS


@pytest.mark.parametrize(
    ("labels", "row_group", "chunk", "poor"),
    [
        (SORTED, ROWS, 1000, True),
        (SORTED, ROWS, ROWS, False),
        (SORTED, 500, 1000, False),
        (np.random.default_rng(0).permutation(SORTED), ROWS, 1000, False),
        (SORTED / 2, ROWS, 1000, True),
        (np.array(["c", "a", "b"])[SORTED], ROWS, 6000, True),
        (np.arange(ROWS) // 40, ROWS, 1000, True),
        (np.arange(ROWS) >= ROWS - 5, ROWS, 1000, False),
        (pa.FixedSizeListArray.from_arrays(2 * np.eye(3)[SORTED].ravel(), 3), ROWS, 1000, True),
    ],
)
def test_the_report_agrees_with_a_real_loader(run, labels, row_group, chunk, poor):
    pq.write_table(pa.table({"a": np.zeros(ROWS), "label": labels}), "t.parquet", row_group_size=row_group)
    output = run(f"inspect t.parquet --batch-size {BATCH} --chunk-size {chunk}")
    table = output.opened()
    with warnings.catch_warnings(record=True, action="always") as caught:
        ids = [
            batch.ids.numpy()
            for batch in loader.BatchLoader(table, batch_size=BATCH, chunk_size=chunk, threads=0)
        ]
    assert [str(warning.message) for warning in caught] == ([output.line("warning")] if poor else [])
    assert output.line("mixing").endswith("(poor)" if poor else "(good)")

    _, classes, counts = np.unique(table.labels, axis=0, return_inverse=True, return_counts=True)
    shares = counts / ROWS
    found = np.array([np.bincount(classes.ravel()[some], minlength=len(counts)) / BATCH for some in ids])
    ratio = np.sqrt(((found - shares) ** 2).sum(axis=1).mean() * BATCH / (shares * (1 - shares)).sum())
    assert float(re.search(r"vary ([\d.]+)", output.line("mixing"))[1]) == pytest.approx(ratio, abs=0.006)


def test_a_regression_target_has_no_classes(run):
    pq.write_table(pa.table({"a": np.zeros(99), "target": np.arange(99) / 7}), "t.parquet")
    output = run("inspect t.parquet")
    assert output.line("classes") == "none: the labels have 99 distinct values"
    assert "mixing" not in output.out


def test_classes_that_appear_late_are_counted(monkeypatch):
    monkeypatch.setattr(report, "_STEP_VALUES", 100)
    labels = np.random.default_rng(0).integers(-np.arange(3000), 1) + 2**60
    classes = report.classes_of(loader.Table(np.zeros((3000, 1)), label=labels)._selection)
    assert (classes.labels[classes.numbers] == labels).all()
    assert classes.counts.tolist() == [(labels == label).sum() for label in classes.labels]


@pytest.mark.parametrize("chunk", [2**16, 2**22])
@pytest.mark.slow
def test_it_holds_a_few_bytes_an_example(monkeypatch, capsys, chunk):
    monkeypatch.setattr(selection, "_STEP", 2**15)  # So that the fixed costs are small beside this table.

    def peak(rows):
        table = loader.Table(np.zeros((rows, 1), np.float32), label=np.arange(rows) * 2 // rows)
        tracemalloc.start()
        try:
            report.report(table._selection, 128, chunk)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2**17)
    assert peak(3 * 2**20) - peak(3 * 2**19) < 3 * (3 * 2**19)
    assert capsys.readouterr().out.count("(good)") == 3
