import re

import pyarrow.parquet as pq
import pytest

import loader
from loader.cli import main
from tests.fakes import contents, one_batch, run_python
from tests.trees.plain import jet_table, random_particles
from tests.trees.test_tree_files import LINES


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("top", 0), ("qcd", 1)):
        particles = random_particles(seed, 300, 8)
        pq.write_table(jet_table(particles, n=[len(p) for p in particles]), f"{name}.parquet")
    (tmp_path / "old.dat").write_text("\n".join(LINES))
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_convert_saves_what_the_library_would(run):
    status, out, _ = run(
        "convert top.parquet=1 q*.parquet=0 -o store --algorithm ca --radius 1 --features lund --keep n"
    )
    assert (status, out) == (0, "saved 600 trees to store\n")
    jets = loader.Jets(
        {"top.parquet": 1, "qcd.parquet": 0}, algorithm="ca", radius=1, features="lund", keep="n"
    )
    assert contents([one_batch(loader.Trees("store"))]) == contents([one_batch(jets)])
    assert run("convert old.dat=1 -o store --extra charge,muon --overwrite")[0] == 0
    assert loader.Trees("store")[0]["content"].shape[1] == 6
    assert "1: 6 (100.0%)" in run("inspect store")[1]


def test_inspect_reports_counts_sizes_fill_and_mixing_and_draws(run, tmp_path):
    status, out, _ = run("inspect top.parquet=1 qcd.parquet=0 --batch-size 20 --chunk-size 100 --plot a.png")
    sizes = [2 * len(p) - 1 for seed in (0, 1) for p in random_particles(seed, 300, 8)]
    assert status == 0
    assert "0: 300 (50.0%), 1: 300 (50.0%)" in out
    assert f"mean {sum(sizes) / 600:.1f}, from 1 to 15" in out
    assert "(good)" in out
    assert re.search(r"padded \d\d%, fixed \d\d%", out)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_says_when_batches_would_not_mix(run):
    pq.write_table(jet_table(random_particles(0, 400, 2), label=[0] * 200 + [1] * 200), "sorted.parquet")
    assert "poor" in run("inspect sorted.parquet --batch-size 20 --chunk-size 100")[1]


def test_bench_reports_each_epoch(run):
    assert (
        len(re.findall(r"[\d,]+ jets/s to cpu", run("bench top.parquet --epochs 2 --layout fixed")[1])) == 2
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect nothing.root", "nothing.root: no such file"),
        ("inspect top.parquet --keep m", "no column 'm'"),
        ("inspect top.parquet=1 qcd.parquet", "every source or for none"),
        ("inspect top.parquet --batch-size 0", "batch size"),
        ("bench old.dat --algorithm ca", "does not apply"),
        ("bench top.parquet --device cuda", "no GPU"),
        ("convert top.parquet -o .", "other files"),
    ],
)
def test_errors_are_one_line(run, line, message):
    status, _, err = run(line)
    assert status == 1
    assert re.fullmatch(f"level-loader: error: .*{message}.*\n", err)


def test_python_dash_m():
    assert run_python("-m", "loader", "--version") == loader.__version__ + "\n"
