"""A thousand ROOT files with JetClass's 41 branches: the way to the first batch, over opening them.

The files are small, and copies of ten. Another number of files may be given as an argument.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.compute as pc

import loader
from benchmarks.measure import finish, report
from benchmarks.particles import BATCH, FLAGS, LABELS, SLOTS, write_tree

FILES, JETS, BASKET, ROUNDS = 1000, 200, 50, 3
LISTS = ["px", "py", "pz", "energy", "deta", "dphi", "d0val", "d0err", "dzval", "dzerr", "charge", *FLAGS]
SCALARS = [
    *(f"jet_{name}" for name in ("pt", "eta", "phi", "energy", "nparticles", "sdmass")),
    *(f"jet_tau{number}" for number in range(1, 5)),
    *(f"aux_genpart_{name}" for name in ("eta", "phi", "pid", "pt")),
    "aux_truth_match",
]


def write_small(path, label):
    """One counter serves all the lists, so that the tree has just one branch more than JetClass's."""
    rng = np.random.default_rng(label)
    counts = rng.integers(5, 30, JETS)
    flat = {name: rng.uniform(0.1, 1, counts.sum()).astype(np.float32) for name in LISTS}
    flat["energy"] += 2
    branches = {"part": ak.unflatten(ak.zip(flat), counts)}
    branches |= {name: rng.uniform(500, 1000, JETS).astype(np.float32) for name in SCALARS}
    branches |= {name: np.full(JETS, number == label, np.int32) for number, name in enumerate(LABELS)}
    write_tree(path, branches, JETS, BASKET)


def stages(paths):
    """The seconds from the start until the files are open, and until the first batch is there."""
    began = time.perf_counter()
    particles = loader.Particles(paths, features="jetclass", max_particles=SLOTS)
    opened = time.perf_counter() - began
    train, _ = particles.where(pc.field("jet_sdmass") > 550).split(0.8, 0.2)
    with loader.BatchLoader(train, batch_size=BATCH, chunk_size=20 * BATCH, device="cpu") as batches:
        next(iter(batches))
        return opened, time.perf_counter() - began


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else FILES
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{number}.root")) for number in range(count)]
        for number, path in enumerate(paths):
            if number < len(LABELS):
                write_small(path, number)
            else:
                shutil.copy(paths[number % len(LABELS)], path)
        stages(paths[:20])
        opened, first = map(statistics.median, zip(*(stages(paths) for _ in range(ROUNDS)), strict=True))
        report(f"opening {count:,} files", opened, "s")
        report("opening, a cut, a split and the first batch", first, "s")
        report("  over opening", first / opened, "x", at_most=1.5)


if __name__ == "__main__":
    finish(main)
