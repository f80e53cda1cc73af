"""A tiny kind whose every value can be told from the id, and helpers for looking at loaders."""

import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pyarrow as pa

import loader

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 60


def by_threes(ids):
    return ids % 3


class Numbers(loader.Kind):
    """Example i has the features (i, -i) and the label `label(i)`. `before_read` runs before each read."""

    layouts = ("padded", "fixed")
    schema = pa.schema({"number": pa.int64()})

    def __init__(self, sizes, block_size=10, sequential=False, label=by_threes, before_read=None):
        self.segment_sizes = sizes
        self.block_size = block_size
        self.sequential = sequential
        self.label = label
        self.before_read = before_read
        self.reads = []
        self.firsts = np.cumsum([0, *sizes])

    def read(self, segment, rows):
        ids = rows + self.firsts[segment]
        if self.before_read:
            self.before_read(ids)
        self.reads.append(ids)
        return {"features": np.stack([ids, -ids], axis=1).astype(np.float32), "labels": self.label(ids)}

    def build(self, chunk, request):
        return loader.Batch(features=chunk["features"][request.rows])

    def targets(self, segment, rows):
        return {"labels": self.label(rows + self.firsts[segment])}

    def columns(self, segment, rows, names):
        return pa.table({"number": rows + self.firsts[segment]}).select(names)


class Weighted(Numbers):
    """With a weight for each example, which is zero or negative for some."""

    def __init__(self, sizes, weights, **options):
        super().__init__(sizes, **options)
        self.weights = np.asarray(weights, np.float32)

    def read(self, segment, rows):
        return super().read(segment, rows) | self.targets(segment, rows)

    def targets(self, segment, rows):
        return super().targets(segment, rows) | {"weights": self.weights[rows + self.firsts[segment]]}


class Streamed(Weighted):
    """Its cursors refuse to go back, and `most_open` is how many there have been at once."""

    def __init__(self, sizes, weights=None, cursor_bytes=0, **options):
        super().__init__(
            sizes, np.ones(sum(sizes)) if weights is None else weights, sequential=True, **options
        )
        self.cursor_bytes = cursor_bytes
        self.open, self.most_open, self.opened = weakref.WeakSet(), 0, 0

    def cursor(self, segment):
        reached = [0]

        def fetch(rows):
            assert rows[0] >= reached[0]
            assert (np.diff(rows) > 0).all()
            reached[0] = rows[-1] + 1
            block = self.read(segment, rows)
            return lambda: block

        self.open.add(fetch)
        self.most_open, self.opened = max(self.most_open, len(self.open)), self.opened + 1
        return fetch


def numbers(*sizes, **options):
    return loader.Dataset(Numbers(sizes, **options))


def ids_of(batches):
    """The real ids of each batch, as lists."""
    return [batch.ids[batch.mask].tolist() for batch in batches]


def flat(batches):
    return [number for ids in ids_of(batches) for number in ids]


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("level-loader")}


def wait_until(condition):
    """For states that no event announces, such as a counter of the loader's."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        threading.Event().wait(0.001)


def python(*arguments, env=None, **options):
    """Start a Python process that can import the checkout and sees no GPU."""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
    environment = {**os.environ, "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def run_python(*arguments, **options):
    """Run a Python process to its successful end, and return what it printed."""
    with python(*arguments, **options) as process:
        try:
            out, err = process.communicate(timeout=200)
        finally:
            process.kill()
    assert process.returncode == 0, out + err
    return out


def run_script(source, *arguments, **options):
    return run_python("-c", textwrap.dedent(source), *arguments, **options)


def contents(batches):
    """Every field of every batch as plain data, for comparing whole runs."""

    def plain(value):
        if isinstance(value, loader.Batch):
            return plain(vars(value))
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        return (str(value.dtype), tuple(value.shape), value.tolist()) if hasattr(value, "tolist") else value

    return [plain(vars(batch)) for batch in batches]


def one_batch(dataset, **options):
    """A whole small dataset, in order."""
    (batch,) = loader.BatchLoader(dataset, batch_size=len(dataset), shuffle=False, threads=0, **options)
    return batch
