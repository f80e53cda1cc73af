"""`predict` with a trivial function against a plain epoch of the same loader, and its memory."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader
from benchmarks.jets import jet_files
from benchmarks.measure import drain, finish, peak_megabytes, race, report

ROWS, COLUMNS = 1_000_000, 28
PREDICT = """
import sys, loader
table = loader.Table(sys.argv[2:], keep="event")
batches = loader.BatchLoader(table, batch_size=1024, chunk_size=200_000, device="cpu")
loader.predict(lambda batch: {"score": batch.features[:, 0]}, batches, sys.argv[1])
"""


def write_table(path):
    values = np.random.default_rng(0).random((COLUMNS, ROWS), np.float32)
    columns = {f"x{number}": column for number, column in enumerate(values)} | {"event": np.arange(ROWS)}
    pq.write_table(pa.table(columns), path, row_group_size=100_000, use_dictionary=False)


def compare(name, data, function, folder, **options):
    """Each action starts a loader and reads the files once, as scoring new files does."""

    def epoch():
        with loader.BatchLoader(data, shuffle=False, device="cpu", **options) as batches:
            drain(batches)

    def predict(to):
        loader.predict(function, loader.BatchLoader(data, device="cpu", **options), to)

    targets = {"Arrow": None, "Parquet": folder / "scores.parquet", "ROOT": folder / "scores.root"}
    times = race({"epoch": epoch} | {form: partial(predict, to) for form, to in targets.items()}, 5)
    report(f"{name}: a plain epoch", len(data) / times["epoch"], "rows/s")
    for form in targets:
        report(f"  predict to {form}, divided by it", times[form] / times["epoch"], "x", at_most=2)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(path := folder / "table.parquet")
        table, particles = loader.Table(path, keep="event"), loader.Particles(jet_files() * 5)
        compare("a table", table, lambda batch: {"score": batch.features[:, 0]}, folder, batch_size=1024)
        compare("trees", loader.Jets(jet_files()), lambda batch: {"score": batch.weights}, folder)
        compare("particles", particles, lambda batch: {"score": batch.weights}, folder)
        compare("each particle", particles, lambda batch: {"particles.score": batch.points[..., 0]}, folder)
        for to in ("scores.parquet", "scores.root"):
            small, large = (peak_megabytes(PREDICT, folder / to, *[path] * copies) for copies in (1, 10))
            report(f"the peak memory for {to}", small, "MB")
            report("  at ten times the rows", large / small, "x", at_most=1.25)


if __name__ == "__main__":
    finish(main)
