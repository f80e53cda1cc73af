"""Streamed epochs from particle files, against FastJet's clustering alone; and the time to a first batch."""

import os
import statistics
import tempfile
from functools import partial
from unittest.mock import patch

import awkward as ak
import fastjet
import llvmlite.binding
import numba

import loader
from benchmarks.jets import BATCH, jet_files
from benchmarks.measure import RELEASE_0_1, ROOT, drain, finish, in_new_process, on_one_core, race, report

COPIES = 10
INSTRUCTIONS = {"avx512f": "AVX-512", "avx2": "AVX2", "neon": "NEON", "sse2": "SSE2"}
ONLY_AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "", "ARROW_USER_SIMD_LEVEL": "AVX2"}
RATES = "from benchmarks.clustering import against_fastjet; print(*against_fastjet())"
FIRST_BATCH = """
import sys, time
began = time.perf_counter()
import torch
middle = time.perf_counter()
import loader
next(iter(loader.BatchLoader(loader.Jets(sys.argv[1:]), device="cpu")))
print(time.perf_counter() - middle, middle - began)
"""


def streamed_epoch(threads):
    """From opening the files on, in ten chunks, with nothing read ahead."""
    jets = loader.Jets(jet_files() * COPIES, radius=0.8)
    with loader.BatchLoader(
        jets, batch_size=BATCH, chunk_size=len(jets) // 10, device="cpu", threads=threads
    ) as batches:
        drain(batches)


def first_batch(runs, checkout=ROOT):
    """The median seconds from `import loader` to the first batch, and those of `import torch` before."""
    times = [map(float, in_new_process(FIRST_BATCH, *jet_files(), checkout=checkout)) for _ in range(runs)]
    return map(statistics.median, zip(*times, strict=True))


def after_fresh_install(checkout):
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        return next(first_batch(1, checkout))


def instructions():
    """The widest vector instructions that numba compiles for."""
    if numba.config.CPU_NAME:
        return "AVX2" if ONLY_AVX2["NUMBA_CPU_NAME"] == numba.config.CPU_NAME else numba.config.CPU_NAME
    features = llvmlite.binding.get_host_cpu_features()
    return next((name for flag, name in INSTRUCTIONS.items() if features.get(flag)), "unknown")


def against_fastjet():
    """Jets a second: FastJet's, and ours on one core and with two threads."""
    table = ak.concatenate([ak.from_parquet(path) for path in jet_files()])
    names = {"px": "part_px", "py": "part_py", "pz": "part_pz", "E": "part_energy"}
    particles = ak.values_astype(ak.zip({name: table[column] for name, column in names.items()}), "float64")
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, 0.8)
    actions = {
        "fastjet": on_one_core(lambda: fastjet.ClusterSequence(particles, definition)),
        "one": on_one_core(partial(streamed_epoch, 0)),
        "two": partial(streamed_epoch, 2),
    }
    return [
        len(table) * (1 if name == "fastjet" else COPIES) / time for name, time in race(actions, 3).items()
    ]


def report_rates(vectors, theirs, one, two):
    report("FastJet's array interface, clustering only, on one core", theirs, "jets/s")
    report(f"{vectors}, one core: read, cluster, features, batches", one, "jets/s")
    report(f"  over FastJet, {vectors}", one / theirs, "x", at_least=3.3 if vectors == "AVX-512" else 3)
    report(f"{vectors}, two threads", two, "jets/s")
    report(f"  over one, {vectors}", two / one, "x", at_least=1.6)


def main():
    report_rates(instructions(), *against_fastjet())
    if instructions() == "AVX-512":
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, ONLY_AVX2, NUMBA_CACHE_DIR=cache):
            report_rates("AVX2", *map(float, in_new_process(RATES)[-3:]))

    ours, torch = first_batch(3)
    report("from `import loader` to the first batch, kernels cached", ours, "s", at_most=2)
    report("`import torch` before that", torch, "s")
    checkouts = [ROOT, RELEASE_0_1] if RELEASE_0_1 else [ROOT]
    rounds = [[after_fresh_install(checkout) for checkout in checkouts] for _ in range(3)]
    fresh = [statistics.median(times) for times in zip(*rounds, strict=True)]
    report("the same after a fresh install", fresh[0], "s")
    if RELEASE_0_1:
        report("  over 0.1.0", fresh[0] / fresh[1], "x", at_most=0.5)


if __name__ == "__main__":
    finish(main)
