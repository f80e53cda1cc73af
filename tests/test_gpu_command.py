from unittest import mock

import pytest
import torch

from benchmarks import gpu, measure
from tests.gpu import Jobs

pytestmark = pytest.mark.slow
HANG = ["-c", "import signal; signal.pause()"]


def test_a_job_that_fails_or_hangs_is_marked_and_does_not_hide_the_others(tmp_path):
    jobs = Jobs(tmp_path, on_gpu=False)
    assert jobs.run("fails", ["-c", "print('so far'); 1 / 0"]) == ("so far\n", False)
    assert not jobs.run("hangs", HANG, limit=0.1)[1]
    assert jobs.run("works", ["-c", "print(1)"]) == ("1\n", True)
    assert [row.endswith("FAILED") for row in jobs.rows] == [True, True, False]
    assert "out of time" in jobs.rows[1]
    assert jobs.failed


def test_an_eager_step_and_a_slow_benchmark_are_shown_but_do_not_fail(tmp_path):
    jobs, warning = Jobs(tmp_path, on_gpu=False), "graphed runs this step eagerly, since it is odd."
    jobs.run("eager", ["-c", f"import warnings; warnings.warn({warning!r})"])
    jobs.run("slow", HANG, limit=0.1, must_finish=False)
    assert jobs.rows[1].strip() == warning
    assert "out of time" in jobs.rows[2]
    assert not jobs.failed


@pytest.mark.parametrize(("kind", "verdict"), [("cuda", "500,000: MISSED"), ("cpu", "500,000 on a GPU")])
def test_a_missed_rate_is_printed_beside_its_target_and_is_no_failure(monkeypatch, capsys, kind, verdict):
    monkeypatch.setattr("sys.argv", ["gpu.py", "--device", "cpu"])
    monkeypatch.setattr(measure, "MISSED", [])
    with mock.patch.multiple(
        gpu.Parts,
        __init__=lambda parts, *_: setattr(parts, "device", torch.device(kind)),
        names=("loading",),
        batches=lambda *_, **__: None,
        delivered=lambda *_: 1234,
    ):
        gpu.main()
    assert f"1,234 jets/s    at least {verdict}" in capsys.readouterr().out
