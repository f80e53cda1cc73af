"""The comparison with earlier releases reports each sort of change. These tests need no git history."""

import shutil

import pytest

from tests.compare import releases, toolkit, two_ways
from tests.compare.corrections import correction_for
from tests.compare.differences import Difference, changed_warnings, differences
from tests.compare.programs import FAMILIES, PUBLIC_FAMILIES, programs_of
from tests.compare.programs.writer import Program
from tests.compare.report import Report
from tests.compare.running import ROOT, Job, run_jobs
from tests.compare.worker import run_steps

STEPS = (
    "data = loader.Table({'x': values, 'name': names}, label=labels, keep='name', nan=nan)",
    "epochs(loader.BatchLoader(data, batch_size=2, shuffle=False, threads=0))",
)
USUAL = {"values": [1.0, 2.0, float("nan")], "names": list("abc"), "labels": [0, 1, 1], "nan": "allow"}
PROGRAM = Program("tables", 0, STEPS)


def run(**changes):
    return run_steps(STEPS, vars(toolkit) | USUAL | changes, {})


def report_of(old, new):
    nothing = run_steps((), {}, {})
    report = Report()
    old_runs = {releases.NEWEST: {"steps": old, "own": nothing}}
    report.add(PROGRAM, old_runs, {"steps": new, "own": nothing, releases.NEWEST: nothing})
    return report


def test_equal_runs_pass():
    assert run().batches() == 2
    assert not report_of(run(), run()).failed()


@pytest.mark.parametrize(
    ("change", "aspect", "shown"),
    [
        ({"values": [1.0, 2.0000002, float("nan")]}, "values", "[0].features: 1 of 2 values differ"),
        ({"values": [2.0, 1.0, float("nan")]}, "values", "[0].features: 2 of 2 values differ"),
        ({"nan": 0}, "values", "[1].features: 1 of 1 values differ"),
        ({"names": list("abd")}, "values", ".columns['name'] was ['c'], and is now ['d']"),
        ({"labels": [0.0, 1.0, 1.0]}, "dtype", ".labels had the dtype int64, and now has float64"),
        ({"labels": [[0, 0], [1, 1], [1, 1]]}, "shape", ".labels had the shape (2,), and now has (2, 2)"),
        ({"nan": None}, "raises", "now raises DataError"),
        ({"labels": "absent"}, "raises", "now raises"),
    ],
    ids=["value", "order", "gap", "text", "dtype", "shape", "error in the loop", "error on opening"],
)
def test_a_change_is_reported_and_fails(change, aspect, shown, capsys):
    old, new = run(), run(**change)
    assert next(differences(old, new)).aspect == aspect
    report = report_of(old, new)
    report.show()
    assert report.failed()
    assert shown in capsys.readouterr().out


def test_a_field_that_comes_or_goes_is_reported():
    step = ["loader.Batch(**fields)"]
    small, large = (run_steps(step, vars(toolkit) | {"fields": f}, {}) for f in ({}, {"extra": 1}))
    assert (".extra", "added") in [(found.path, found.aspect) for found in differences(small, large)]
    assert (".extra", "missing") in [(found.path, found.aspect) for found in differences(large, small)]


def test_what_the_release_refused_is_no_difference():
    assert not list(differences(run(nan=None), run()))


def test_a_changed_warning_is_listed_and_does_not_fail():
    step = ["import warnings", "warnings.warn(text)"]
    old, new = (run_steps(step, {"text": text}, {}) for text in ("this", "that"))
    assert list(changed_warnings(old, new)) == [
        "now warns: UserWarning: that",
        "no longer warns: UserWarning: this",
    ]
    assert not report_of(old, new).failed()


def test_a_family_that_the_release_never_ran_fails():
    report = Report()
    refused = {name: run(nan=None) for name in ("steps", "own", releases.NEWEST)}
    for _ in range(2):
        report.add(PROGRAM, {releases.NEWEST: refused}, refused)
    assert report.idle_families() == ["tables"]
    assert report.failed()


@pytest.mark.parametrize("release", releases.RELEASES)
def test_no_correction_explains_other_values_in_a_resumed_epoch(release):
    for family in FAMILIES.keys() - PUBLIC_FAMILIES:
        for program in programs_of(family, None):
            for step in (step for step in program.reading if step.startswith("resume(")):
                changed = Difference(step, "['rest'][0].ids", "values", "1", "2")
                assert not correction_for(release, program, changed)


def test_the_working_tree_takes_the_new_ways():
    assert two_ways.IS_NEW


@pytest.mark.slow
def test_a_worker_runs_the_tree_that_it_is_given_and_a_crash_is_reported(tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(ROOT / "loader", tree / "loader", ignore=shutil.ignore_patterns("*.nb?", "*.parquet"))
    with open(tree / "loader" / "__init__.py", "a") as file:
        file.write("\n__version__ = 'copy'\n")
    programs = [("loader.__version__",), ("import os", "os._exit(7)")]
    jobs = [Job(Program("own", n, steps), tmp_path / str(n)) for n, steps in enumerate(programs)]
    run_jobs(jobs, tree, tmp_path, processes=1)
    ran, crashed = (job.runs()["steps"] for job in jobs)
    assert list(ran.results.values()) == [{"": "'copy'"}]
    assert "now raises exit status 7" in str(next(differences(ran, crashed)))


def test_a_missing_commit_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(releases.RELEASES, "0.1.0", "0" * 40)
    with pytest.raises(SystemExit, match="git fetch --unshallow"):
        releases.Cache(tmp_path, None).tree("0.1.0")
