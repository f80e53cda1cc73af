"""Timing, memory and reporting for the benchmarks. Every target is a ratio measured in one run."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
RELEASE_0_1 = os.environ.get("RELEASE_0_1")
MISSED = []


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def race(actions, rounds=7):
    """The median seconds of each named action. They take turns, after one round of warming up."""
    times = [[seconds(action) for action in actions.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(actions, map(statistics.median, zip(*times, strict=True)), strict=True))


def on_one_core(action):
    """The action, with the calling thread and any that it starts held to one core. Linux only."""

    def pinned():
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            action()
        finally:
            os.sched_setaffinity(0, cores)

    return pinned


def drain(batches):
    for _ in batches:
        pass


def batch_bytes(batch):
    return sum(value.nbytes for value in vars(batch).values() if hasattr(value, "nbytes"))


def plain_copy(sizes, source_bytes):
    """An action that copies so many bytes for each batch, walking through a source as large as the data."""
    source = np.random.default_rng(0).integers(0, 255, max(source_bytes, 2 * max(sizes)), np.uint8)
    starts = np.cumsum([0, *sizes[:-1]]) % (len(source) - max(sizes))

    def copy():
        for start, size in zip(starts.tolist(), sizes, strict=True):
            source[start : start + size].copy()

    return copy


def in_new_process(source, *arguments, checkout=ROOT):
    """Run Python source with a checkout's loader, and return the words that it prints."""
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.run(command, cwd=checkout, check=True, text=True, stdout=subprocess.PIPE).stdout.split()


def peak_megabytes(source, *arguments):
    """The peak resident memory of a new process that runs `source`. Linux only."""
    ending = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(in_new_process(source + ending, *arguments)[-1]) / 1024


def report(name, value, unit="", at_most=None, at_least=None):
    """Print a figure, and whether it meets its target."""
    verdict = ""
    if at_most is not None or at_least is not None:
        met = value <= at_most if at_least is None else value >= at_least
        target = f"at most {at_most:,}" if at_least is None else f"at least {at_least:,}"
        verdict = f"{target}: {'met' if met else 'MISSED'}"
        if not met:
            MISSED.append(name)
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
    print(f"{name:<68}{shown:>12} {unit:<10}{verdict}", flush=True)


def finish(main):
    """Run a benchmark as a script, which ends with status 1 if a target was missed."""
    main()
    sys.exit(bool(MISSED))
