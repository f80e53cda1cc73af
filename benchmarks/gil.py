"""What a trainer feels of the loader: how much a step of small torch calls slows down, and the GIL's share.

The GIL is sampled by py-spy, if that is on the path or named in PY_SPY.
"""

import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import loader
from benchmarks import particles, tables
from benchmarks.jets import BATCH, jet_files
from benchmarks.measure import ROOT, batch_bytes, drain, finish, report
from loader.cli.slowdown import slowdown

CHUNKS, SAMPLED_SECONDS, RUNS = 5, 6, 9
BATCHES_AT_ONCE = 4
SAMPLED = """
import sys, time
from benchmarks import gil
batches = gil.open_loader(*sys.argv[1:], threads=0)
gil.drain(batches)

def sampled():
    began = time.perf_counter()
    while time.perf_counter() - began < gil.SAMPLED_SECONDS:
        gil.drain(batches)

sampled()
"""


def write_files(folder):
    for label in range(particles.FILES):
        particles.write_like_jetclass(folder / f"{label}.root", label)
    values = np.random.default_rng(0).standard_normal((tables.COLUMNS, tables.ROWS), np.float32)
    columns = {f"x{number}": column for number, column in enumerate(values)}
    table = pa.table(columns | {"label": np.arange(tables.ROWS) * 2 // tables.ROWS})
    pq.write_table(table, folder / "table.parquet", row_group_size=tables.GROUP, use_dictionary=False)
    jets().save(folder / "store")


def jets(copies=5):
    with warnings.catch_warnings(action="ignore"):  # The files repeat on purpose.
        return loader.Jets(jet_files() * copies, features="lund")


def open_loader(work, folder, **options):
    options |= {"layout": "fixed", "device": "cpu"}
    if work == "particles":
        data = loader.Particles(f"{folder}/*.root", features="jetclass", max_particles=particles.SLOTS)
        return loader.BatchLoader(data, batch_size=particles.BATCH, chunk_size=particles.CHUNK, **options)
    if work == "table":
        data = loader.Table(f"{folder}/table.parquet", label="label")
        return loader.BatchLoader(data, batch_size=tables.BATCH, chunk_size=tables.CHUNK, **options)
    if work == "jets in memory":
        return loader.BatchLoader(jets(1), batch_size=BATCH, **options)
    data = loader.Trees(f"{folder}/store") if work == "store" else jets()
    return loader.BatchLoader(data, batch_size=BATCH, chunk_size=len(data) // CHUNKS, **options)


class BareThread:
    """The least that a loader on a thread can do for a batch: one GIL-free copy, and a tensor a field."""

    def __init__(self, batch, count):
        self.source = np.ones(batch_bytes(batch), np.uint8)
        self.fields = sum(isinstance(value, torch.Tensor) for value in vars(batch).values())
        self.count = count

    def fill(self, runs):
        for _ in range(self.count // BATCHES_AT_ONCE):
            runs.put([self.batch() for _ in range(BATCHES_AT_ONCE)])

    def batch(self):
        return [
            torch.from_numpy(array) for array in (self.source.copy(), *map(np.empty, range(1, self.fields)))
        ]

    def __iter__(self):
        runs = queue.Queue(1)
        threading.Thread(target=self.fill, args=(runs,), daemon=True).start()
        for _ in range(self.count // BATCHES_AT_ONCE):
            yield from runs.get()


def gil_share(spy, work, folder):
    """The samples that hold the GIL, over all samples, in two runs of the same length without threads."""
    counts = []
    for only in (["--gil"], ["--idle"]):
        command = [spy, "record", "--format", "raw", "--rate", "250", "--output", folder / "samples", *only]
        command += ["--nonblocking", "--", sys.executable, "-c", SAMPLED, work, folder]
        (folder / "samples").unlink(missing_ok=True)  # A run that fails must not leave an earlier one's.
        subprocess.run(command, cwd=ROOT, capture_output=True, check=False)  # It may outlive its child.
        stacks = (line.rpartition(" ") for line in (folder / "samples").read_text().splitlines())
        counts.append(sum(int(count) for stack, _, count in stacks if ";sampled (" in stack))
    return 100 * counts[0] / counts[1]


def main():
    with tempfile.TemporaryDirectory() as name:
        write_files(folder := Path(name))
        for work, step in {"jets in memory": 1, "jets": 4, "particles": 10, "table": 0.5}.items():
            with open_loader(work, folder) as batches:
                drain(batches)
                ratio = slowdown(batches, step / 1000, RUNS)
                bare = BareThread(next(iter(batches)), round(500 / step))
            report(f"{work}: a step of {step} ms beside the loader, over alone", ratio, "x", at_most=1.15)
            report(
                "  beside a bare thread that only copies and makes tensors",
                slowdown(bare, step / 1000, RUNS),
                "x",
            )
        if spy := os.environ.get("PY_SPY") or shutil.which("py-spy"):
            for work in ("particles", "table", "store", "jets"):
                report(f"{work}: the time that holds the GIL", gil_share(spy, work, folder), "%", at_most=15)


if __name__ == "__main__":
    finish(main)
