"""Peak memory against the stated budget, over widths and numbers of files; and that of making views."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import finish, peak_megabytes, report

# Two default chunks of a table, and the open files.
BUDGET_MEGABYTES = 3 * 256
# Columns, files, and rows in a file. Each dataset is three chunks or more, in pyarrow's default row groups.
SHAPES = [
    (2, 1, 36_000_000),
    (2, 1000, 40_000),
    (100, 16, 200_000),
    (100, 1000, 3000),
    (2000, 1, 100_000),
    (2000, 32, 20_000),
    (2000, 1000, 200),
]
VIEW_ROWS = 10**8

THREE_CHUNKS = """
import itertools, sys, warnings, loader
warnings.simplefilter("ignore")
table = loader.Table(sys.argv[1], label="label")
with loader.BatchLoader(table, batch_size=1024, device="cpu") as batches:
    for batch in itertools.islice(batches, 3 * 2**28 // (4 * len(table.feature_names) + 16) // 1024):
        pass
"""
VIEW = """
import sys, numpy as np, pyarrow as pa, pyarrow.compute as pc, loader

class Formulas(loader.Kind):
    '''Every value follows from the row's number, so the data itself takes no memory.'''
    segment_sizes = [int(sys.argv[1])]
    schema = pa.schema({"pt": pa.float64(), "eta": pa.float64(), "event": pa.int64()})
    def targets(self, segment, rows):
        return {"labels": rows % 10 // 3, "weights": (rows % 7 + 1).astype(np.float32)}
    def columns(self, segment, rows, names):
        made = {"pt": lambda: rows % 1000 / 1, "eta": lambda: rows % 37 / 1, "event": lambda: rows // 4}
        return pa.table({name: made[name]() for name in names})

data = loader.Dataset(Formulas())
"""
VIEWS = [
    "split(0.8, 0.2)",
    "split(0.8, 0.2, by='event')",
    "where(pc.field('pt') > 10)",
    "head(10**7, per_class=True)",
    "balanced()",
    "balanced(by='weight')",
    "reweighted(['pt', 'eta'], 10)",
    "resampled()",
]


def write(folder, columns, files, rows):
    """One file of random floats, under as many names as there are to be files."""
    rng = np.random.default_rng(0)
    table = pa.table({f"x{i}": rng.random(rows, np.float32) for i in range(columns)})
    pq.write_table(table.append_column("label", [rng.integers(2, size=rows)]), Path(folder, "0.parquet"))
    for number in range(1, files):
        os.link(Path(folder, "0.parquet"), Path(folder, f"{number}.parquet"))


def peak_of(*shape):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, *shape)
        return peak_megabytes(THREE_CHUNKS, folder)


def main():
    libraries = min(peak_of(2, 1, 10) for _ in range(2))  # The first run may compile.
    report("the libraries", libraries, "MB")
    for columns, files, rows in SHAPES:
        used = peak_of(columns, files, rows) - libraries
        report(
            f"{columns:,} columns in {files:,} files, over the budget",
            used / BUDGET_MEGABYTES,
            "x",
            at_most=2,
        )
    everything = VIEW + "".join(f"data.{view}\n" for view in VIEWS)
    libraries = min(peak_megabytes(everything, 100) for _ in range(2))
    for view in VIEWS:
        used = peak_megabytes(f"{VIEW}data.{view}", VIEW_ROWS) - libraries
        report(f"{view} on 10^8 rows", used * 2**20 / VIEW_ROWS, "B a row", at_most=16)


if __name__ == "__main__":
    finish(main)
