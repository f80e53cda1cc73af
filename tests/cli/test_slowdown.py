"""`bench --step`. A clock that counts torch calls takes the machine's load out of the ratios."""

import re
import threading
from types import SimpleNamespace

import pytest
import torch

from loader.cli import slowdown

CALL_SECONDS = 1e-4


@pytest.fixture
def clock(monkeypatch):
    """Time passes with each torch call, and where a test adds to `now`."""
    clock = SimpleNamespace(now=0.0, process_time=lambda: 0.0, sleep=lambda seconds: None)
    clock.perf_counter = lambda: clock.now

    def call(tensor):
        clock.now += CALL_SECONDS

    monkeypatch.setattr(slowdown, "time", clock)
    monkeypatch.setattr(torch.Tensor, "neg_", call)
    return clock


class Waiting:
    """Ten batches an epoch. All the wait of an epoch comes before its last batch."""

    def __init__(self, clock, waits):
        self.clock, self.waits = clock, iter(waits)

    def __iter__(self):
        yield from range(9)
        self.clock.now += next(self.waits)
        yield 9


def test_a_step_has_the_length_that_was_asked_for(clock):
    step = slowdown.make_step(0.004)
    began = clock.now
    step()
    assert clock.now - began == pytest.approx(0.004)


def test_the_ratio_counts_whole_epochs_and_passes_over_one_slow_run(clock):
    assert slowdown.slowdown(Waiting(clock, [0.25, 9, 0.25]), 0.1, runs=3) == pytest.approx(1.25)
    assert slowdown.slowdown(range(3), 0.01) == pytest.approx(1)
    with pytest.raises(ValueError, match="no batches"):
        slowdown.slowdown([], 0.01)


def test_a_loader_that_never_waits_but_holds_the_gil_slows_the_step(monkeypatch):
    class Busy:
        def __iter__(self):
            done = threading.Event()
            thread = threading.Thread(target=lambda: all(not done.is_set() for _ in range(10**8)))
            thread.start()
            yield from range(2)
            done.set()
            thread.join(10)

    monkeypatch.setattr(slowdown, "_RUN_SECONDS", 0.05)
    assert slowdown.slowdown(Busy(), 0.0005, runs=3) > 1.5


def test_bench_reports_the_slowdown_of_a_step(run, clock, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1.5,2\n0.5,7\n3.5,1\n")
    assert re.search(r"step of 50 ms takes 1\.00 times", run("bench t.csv --epochs 1 --step 50").out)
    assert "step" not in run("bench t.csv --epochs 1").out
    for length in ("0", "-1", "nan", "inf", "1e9"):
        assert "--step takes" in run(f"bench t.csv --step={length}", status=1).err
    assert "windows/s" in run("bench t.csv --window 1 --st 2 --epochs 1").out
