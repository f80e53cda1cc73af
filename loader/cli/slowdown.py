"""How much a loader slows a training step down, by waits and by its use of the GIL and the cores."""

import statistics
import time
from collections.abc import Callable, Iterable
from itertools import repeat

import torch

_RUN_SECONDS = 0.5
_CALIBRATION_CALLS, _CALIBRATIONS = 1000, 15
_PAUSE_SECONDS, _MOST_PAUSES = 0.05, 200


def make_step(seconds: float) -> Callable[[], None]:
    """A step of about this length. As on a GPU, each small torch call releases and retakes the GIL."""
    tensor = torch.zeros(16)

    def run(calls: int) -> None:
        for _ in range(calls):
            tensor.neg_()

    times = [_seconds_a_step(lambda: run(_CALIBRATION_CALLS), [None], 0) for _ in range(_CALIBRATIONS)]
    calls = max(round(_CALIBRATION_CALLS * seconds / statistics.median(times)), 1)
    return lambda: run(calls)


def slowdown(batches: Iterable[object], seconds: float, runs: int = 5) -> float:
    """A step's time with taking its batch, over its time alone: a ratio of medians over alternating runs.

    A run beside the loader takes whole epochs, since reading comes in bursts. The loader must be warmed up.
    """
    _wait_until_idle()
    step = make_step(seconds)
    alone, beside = [], []
    for _ in range(runs):
        _wait_until_idle()
        alone.append(_seconds_a_step(step, repeat(None, 1 + int(_RUN_SECONDS / seconds)), 0))
        beside.append(_seconds_a_step(step, batches, _RUN_SECONDS))
    return statistics.median(beside) / statistics.median(alone)


def _seconds_a_step(step: Callable[[], None], batches: Iterable[object], least: float) -> float:
    """The mean over one loop, or as many as fill `least` seconds."""
    steps, began = 0, time.perf_counter()
    while True:
        for _ in batches:
            step()
            steps += 1
        if not steps:
            raise ValueError("the loader has no batches")
        if (passed := time.perf_counter() - began) >= least:
            return passed / steps


def _wait_until_idle() -> None:
    """A loader reads ahead after its loop ends, which would slow the step that is meant to run alone."""
    for _ in range(_MOST_PAUSES):
        before = time.process_time()
        time.sleep(_PAUSE_SECONDS)
        if time.process_time() - before < _PAUSE_SECONDS / 20:
            return
