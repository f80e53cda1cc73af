"""An epoch over categorical columns, against one over as many numeric columns, at batch 1024."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader
from benchmarks.measure import drain, finish, race, report

ROWS, BATCH, GROUP, CHUNK = 1_000_000, 1024, 100_000, 250_000
DISTINCT = [2, 3, 5, 10, 20, 50, 100, 300, 1000, 10_000]
NAMES = [f"c{i}" for i in range(len(DISTINCT))]


def epoch(path, chunk_size, **options):
    """A loader works ahead, so each is timed alone."""
    table = loader.Table(path, **options)
    with loader.BatchLoader(table, batch_size=BATCH, chunk_size=chunk_size, device="cpu") as batches:
        return race({"": partial(drain, batches)}, 9)[""]


def main():
    rng = np.random.default_rng(0)
    codes = [rng.integers(count, size=ROWS) for count in DISTINCT]
    words = pa.array([f"category {number}" for number in range(max(DISTINCT))])
    forms = {
        "floats": [rng.standard_normal(ROWS, np.float32) for _ in NAMES],
        "integers": codes,
        "text": [words.take(column) for column in codes],
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = {form: Path(folder, f"{form}.parquet") for form in forms}
        for form, columns in forms.items():
            pq.write_table(pa.table(columns, NAMES), paths[form], row_group_size=GROUP)
        for how, chunk_size in (("streamed", CHUNK), ("in one chunk", ROWS)):
            numeric = epoch(paths["floats"], chunk_size)
            report(f"{len(NAMES)} float32 columns, {how}", ROWS / numeric, "rows/s")
            for form in ("integers", "text"):
                seconds = epoch(paths[form], chunk_size, categorical=NAMES)
                report(f"  as many categories of {form}, over that", seconds / numeric, "x", at_most=1.5)
        opening = partial(loader.Table, paths["text"], categorical=NAMES)
        times = race({"ours": opening, "read": partial(pq.read_table, paths["text"])}, 3)
        report("finding the vocabulary of the text, over read_table", times["ours"] / times["read"], "x")


if __name__ == "__main__":
    finish(main)
