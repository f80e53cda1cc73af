"""Loading a factor graph against a plain read and byte swap of its files, and the speed of its batches."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import loader
from benchmarks.measure import drain, finish, race, report

VARIABLES = 1_000_000
FACTORS_A_VARIABLE = 5
WEIGHTS = 10_000
CARDINALITY = 4


def write_graph(folder, variables, categorical):
    """Factors of arity 1 to 3 in random order, with members from all over the graph: the worst for caches.

    The variables are Boolean, or categorical with unsorted domains.
    """
    rng = np.random.default_rng(0)
    folder.mkdir()
    size = CARDINALITY if categorical else 2

    def raw(ids):
        positions = rng.integers(0, size, len(ids))
        return ids + 7 * positions if categorical else positions

    ids = np.arange(variables)
    np.rec.fromarrays([np.arange(WEIGHTS), *np.zeros((2, WEIGHTS))], ">i8,u1,>f8").tofile(
        folder / "graph.weights"
    )
    columns = np.broadcast_arrays(ids, ids % 2, raw(ids), int(categorical), size)
    np.rec.fromarrays(columns, ">i8,u1,>i8,>i2,>i8").tofile(folder / "graph.variables")
    if categorical:
        values = ids[:, None] + 7 * rng.permuted(np.tile(np.arange(size), (variables, 1)), axis=1)
        np.column_stack([ids, np.full(variables, size), values]).astype(">i8").tofile(
            folder / "graph.domains"
        )

    arities = rng.integers(1, 4, variables * FACTORS_A_VARIABLE)
    widest = np.zeros(len(arities), [("head", ">i2,>i8"), ("edges", ">i8", (3, 2)), ("tail", ">i8,>f8")])
    widest["head"]["f0"], widest["head"]["f1"] = 12 if categorical else 2, arities
    for place in range(3):
        members = rng.integers(0, variables, len(arities))
        widest["edges"][:, place] = np.column_stack([members, raw(members)])
    widest["tail"]["f0"], widest["tail"]["f1"] = rng.integers(0, WEIGHTS, len(arities)), 1.0
    byte = np.arange(widest.itemsize)
    used = (byte < 10 + 16 * np.arange(4)[:, None]) | (byte >= widest.itemsize - 16)
    widest.view(np.uint8).reshape(len(arities), -1)[used[arities]].tofile(folder / "graph.factors")
    (folder / "graph.meta").write_text(f"{WEIGHTS},{variables},{len(arities)},{arities.sum()}\n")
    return folder


def read_and_swap(folder):
    for path in folder.iterdir():
        np.fromfile(path, np.int64).byteswap(inplace=True)


def measure(scratch, name, categorical):
    full = write_graph(scratch / "full", VARIABLES, categorical)
    half = write_graph(scratch / "half", VARIABLES // 2, categorical)
    times = race(
        {
            "plain": partial(read_and_swap, full),
            "full": partial(loader.FactorGraph, full),
            "half": partial(loader.FactorGraph, half),
        },
        rounds=5,
    )
    report(f"{name} graph: loading 1M variables and 5M factors", times["full"], "s")
    report("  over a plain read and byte swap", times["full"] / times["plain"], "x", at_most=10)
    report("  over loading half as many (linear is 2)", times["full"] / times["half"], "x", at_most=2.5)

    part = loader.FactorGraph(full).split(0.1)[0]
    for layout in ("padded", "packed"):
        with loader.BatchLoader(part, batch_size=1024, layout=layout, device="cpu", threads=0) as batches:
            taken = race({layout: partial(drain, batches)}, rounds=3)[layout]
        report(f"  {layout} batches of 1,024, one thread", len(part) / taken, "vars/s")


def main():
    for name, categorical in (("Boolean", False), ("Categorical", True)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), name, categorical)


if __name__ == "__main__":
    finish(main)
