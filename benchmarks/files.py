"""Reading TreeNiN's .dat files, and streaming a saved store."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import loader
from benchmarks.jets import BATCH, jet_files, plain_trees
from benchmarks.measure import drain, finish, race, report
from loader.runtime.passes import scan


def write_dat(path):
    with path.open("w") as file:
        for tree in plain_trees(loader.Jets(jet_files(), features="momentum").split(0.25)[0]):
            content = [float(f"{value:.7g}") for value in tree["content"].ravel()]
            members = [tree["tree"].ravel().tolist(), content, 172.5, 600.25, *[[0] * len(tree["tree"])] * 3]
            print(json.dumps([[member] for member in members]), file=file)


def line_by_line(path):
    with path.open() as file:
        events = map(json.loads, file)
        return [(np.array(e[0][0]).reshape(-1, 2), np.array(e[1][0]).reshape(-1, 4)) for e in events]


def read_blocks(path):
    drain(scan(loader.Trees(path)._selection, threads=0))


def first_epoch(path):
    drain(loader.BatchLoader(loader.Trees(path), device="cpu", threads=0))


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trees.dat")
        write_dat(path)
        actions = {"json": line_by_line, "read": read_blocks, "epoch": first_epoch}
        times = race({name: partial(action, path) for name, action in actions.items()}, 11)
        count = len(loader.Trees(path))
        report(".dat: json.loads and numpy, parsing only", count / times["json"], "jets/s")
        report(".dat: open, parse, check and order by level, on one core", count / times["read"], "jets/s")
        report("  over json.loads", times["json"] / times["read"], "x", at_least=2)
        report("  with the batches built too", times["json"] / times["epoch"], "x")

        loader.Jets(jet_files() * 10).save(Path(folder, "store"))
        store = loader.Trees(Path(folder, "store"))
        rates = {}
        for name, chunk_size in {"in memory": len(store), "streamed": len(store) // 10}.items():
            with loader.BatchLoader(store, batch_size=BATCH, chunk_size=chunk_size, device="cpu") as batches:
                rates[name] = len(store) / race({name: partial(drain, batches)})[name]
            report(f"a store of {len(store):,} trees, {name}", rates[name], "jets/s")
        report(
            "  streamed in ten chunks, over in memory",
            100 * rates["streamed"] / rates["in memory"],
            "%",
            at_least=80,
        )


if __name__ == "__main__":
    finish(main)
