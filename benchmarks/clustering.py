"""A first epoch from particle files, against FastJet's clustering alone; and the time to a first batch."""

import statistics
from functools import partial

import awkward as ak
import fastjet

import loader
from benchmarks.jets import BATCH, jet_files
from benchmarks.measure import drain, in_new_process, race, report

FIRST_BATCH = """
import sys, time
began = time.perf_counter()
import torch
middle = time.perf_counter()
import loader
next(iter(loader.BatchLoader(loader.Jets(sys.argv[1:]), device="cpu")))
print(time.perf_counter() - middle, middle - began)
"""


def first_epoch(threads):
    with loader.BatchLoader(
        loader.Jets(jet_files()), batch_size=BATCH, device="cpu", threads=threads
    ) as batches:
        drain(batches)


def main():
    table = ak.concatenate([ak.from_parquet(path) for path in jet_files()])
    names = {"px": "part_px", "py": "part_py", "pz": "part_pz", "E": "part_energy"}
    particles = ak.values_astype(ak.zip({name: table[column] for name, column in names.items()}), "float64")
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, 0.8)
    actions = {"fastjet": lambda: fastjet.ClusterSequence(particles, definition)}
    times = race(actions | {"threads": partial(first_epoch, None), "alone": partial(first_epoch, 0)}, 5)
    report("FastJet's array interface, clustering only", len(table) / times["fastjet"], "jets/s")
    report("a first epoch: read, cluster, features, batches", len(table) / times["threads"], "jets/s")
    report("  over FastJet", times["fastjet"] / times["threads"], "x", at_least=3)
    report("the same on one core", len(table) / times["alone"], "jets/s")
    report("  over FastJet", times["fastjet"] / times["alone"], "x")

    runs = [map(float, in_new_process(FIRST_BATCH, *jet_files())) for _ in range(3)]
    ours, torch = map(statistics.median, zip(*runs, strict=True))
    report("from `import loader` to the first batch, kernels cached", ours, "s", at_most=2)
    report("`import torch` before that", torch, "s")


if __name__ == "__main__":
    main()
