"""Two million rows of 28 floats, sorted by label, at batch 1024.

To include ROOT's own loader, set ROOT_PYTHON to a Python that can import ROOT.
"""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import uproot

import loader
from benchmarks.measure import drain, finish, peak_megabytes, race, report

ROWS, COLUMNS, BATCH, GROUP, CHUNK = 2_000_000, 28, 1024, 100_000, 400_000
BINOMIAL = np.sqrt(0.25 / BATCH)

EPOCHS = f"""
import sys, loader
table = loader.Table(sys.argv[1:], label="label")
batches = loader.BatchLoader(table, batch_size={BATCH}, chunk_size={CHUNK}, device="cpu")
for epoch in range(2):
    for batch in batches:
        pass
"""
ROOTS_LOADER = f"""
import sys, time, numpy, ROOT
frame = ROOT.RDataFrame("rows", sys.argv[1])
batches = ROOT.Experimental.ML.RDataLoader(frame, {BATCH}, batches_in_memory={CHUNK // BATCH}, target="label")
for epoch in range(2):
    began = time.perf_counter()
    shares = [labels.mean() for features, labels in batches.as_numpy()]
print(time.perf_counter() - began, numpy.std(shares))
"""


def streamed_epoch(path):
    """From opening the file on, with nothing read ahead."""
    table = loader.Table(path, label="label")
    with loader.BatchLoader(table, batch_size=BATCH, chunk_size=CHUNK, device="cpu") as batches:
        return [batch.labels for batch in batches]


def take_rows(matrix, order):
    for start in range(0, ROWS, BATCH):
        matrix.take(order[start : start + BATCH], axis=0)


def select_rows(features, labels):
    for rows in torch.randperm(ROWS).split(BATCH):
        features.index_select(0, rows), labels.index_select(0, rows)


def main():
    rng = np.random.default_rng(0)
    matrix, labels = (
        rng.standard_normal((ROWS, COLUMNS), np.float32),
        (np.arange(ROWS) >= ROWS // 2).astype(np.int32),
    )
    columns = {f"x{i}": matrix[:, i].copy() for i in range(COLUMNS)} | {"label": labels}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        pq.write_table(pa.table(columns), path, row_group_size=GROUP)
        shares = [batch.numpy().mean() for batch in streamed_epoch(path)[:-1]]
        report(
            "spread of a batch's class share, over the binomial one",
            np.std(shares) / BINOMIAL,
            "x",
            at_most=1.3,
        )

        # A loader works ahead, so it cannot take turns with what it is compared to: each is timed alone.
        times = race({"read": partial(pq.read_table, path)}, 15)
        table = loader.Table(path, label="label")
        with loader.BatchLoader(table, batch_size=BATCH, chunk_size=CHUNK, device="cpu") as batches:
            times |= race({"ours": partial(drain, batches)}, 15)
        report("pyarrow's read_table", ROWS / times["read"], "rows/s")
        report("an epoch streamed from the file", ROWS / times["ours"], "rows/s")
        report("  over read_table", times["ours"] / times["read"], "x", at_most=2)

        with loader.BatchLoader(
            loader.Table(path, label="label"), batch_size=BATCH, chunk_size=ROWS, device="cpu"
        ) as held:
            ours = race({"ours": partial(drain, held)}, 15)["ours"]
        take = race({"take": partial(take_rows, matrix, rng.permutation(ROWS))}, 15)["take"]
        report("numpy's take of random rows, features only", ROWS / take, "rows/s")
        report("later epochs, in one chunk", ROWS / ours, "rows/s")
        report("  over take", ours / take, "x", at_most=1.2)

        selected = race({"": partial(select_rows, torch.from_numpy(matrix), torch.from_numpy(labels))}, 15)[
            ""
        ]
        report("torch's randperm and index_select, with labels", ROWS / selected, "rows/s")
        report("  ours over that, in time", ours / selected, "x")

        small, large = peak_megabytes(EPOCHS, path), peak_megabytes(EPOCHS, *[path] * 10)
        report("peak memory, streamed", small, "MB")
        report("  at ten times the rows", large / small, "x", at_most=1.25)

        if python := os.environ.get("ROOT_PYTHON"):
            with uproot.recreate(Path(folder, "rows.root"), compression=uproot.LZ4(1)) as file:
                file.mktree("rows", {name: values.dtype for name, values in columns.items()})
                for start in range(0, ROWS, GROUP):
                    file["rows"].extend(
                        {name: values[start : start + GROUP] for name, values in columns.items()}
                    )
            output = subprocess.check_output(
                [python, "-c", ROOTS_LOADER, Path(folder, "rows.root")], text=True
            )
            seconds, spread = map(float, output.split()[-2:])
            report("ROOT's RDataLoader, on the same rows as a TTree", ROWS / seconds, "rows/s")
            report("  its spread of the class share, over the binomial one", spread / BINOMIAL, "x")
            seconds = race({"": partial(streamed_epoch, Path(folder, "rows.root"))}, 3)[""]
            report("an epoch streamed from that TTree", ROWS / seconds, "rows/s")


if __name__ == "__main__":
    finish(main)
