import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.cli.arguments import parse
from tests.factors.graphs import Factor, Graph, Variable
from tests.fakes import contents, one_batch
from tests.trees.plain import jet_table, random_particles


def test_partitioned_tables_open_whole_and_in_part(run):
    table = pa.table({"a": np.arange(12.0), "label": np.arange(12) % 3, "year": np.arange(12) % 2})
    pq.write_to_dataset(table, "hive", ["year", "label"])
    for sources, wanted in [
        ("hive", range(12)),
        ("hive/year=1", range(1, 12, 2)),
        ("hive/year=1/label=1 hive/year=0/label=2", [1, 2, 7, 8]),
        ("hive/*/label=1", range(1, 12, 3)),
    ]:
        batch = one_batch(run(f"inspect {sources}").opened())
        assert sorted(batch.features[:, 0].tolist()) == list(wanted)
        assert batch.labels.tolist() == (batch.features[:, 0] % 3).tolist()
    assert run("inspect hive/year=1=7").opened().labels.tolist() == [7] * 6


def test_partitioned_jets_take_their_labels_from_the_folders_that_are_named(run):
    pq.write_to_dataset(jet_table(random_particles(0, 9, 4), label=[0, 1, 1] * 3), "hive", ["label"])
    run("convert hive/label=1 hive/label=0 -o store")
    assert loader.Trees("store").labels.tolist() == [1] * 6 + [0] * 3
    assert "label='label'" in run("inspect hive").err


def test_a_source_with_a_label_wins_over_a_folder_of_that_name(run):
    for folder, count in (("top", 3), ("top=1", 5)):
        Path(folder).mkdir()
        pq.write_table(jet_table(random_particles(0, count, 4)), f"{folder}/a.parquet")
    assert run("inspect top=1").line("classes") == "1: 3 (100.0%)"
    assert len(run("inspect top=1/").opened()) == 5


def test_jets_are_told_from_tables_by_their_columns_and_by_the_options(run):
    jets = jet_table(random_particles(0, 9, 4), n=range(9))
    pq.write_table(jets, "usual.parquet")
    pq.write_table(jets.rename_columns(list("abcdn")), "own.parquet")
    pq.write_table(pa.table({"other": pa.array([], pa.int8())}), "empty.parquet")
    pq.write_table(pa.table(dict.fromkeys(["px", "py", "pz", "energy", "tree", "content"], (1,))), "flat.pq")
    Path("usual.1").write_bytes(Path("usual.parquet").read_bytes())
    wanted = contents([one_batch(loader.Jets("usual.parquet"))])
    for line in ("usual.1", "empty.parquet usual.parquet", "own.parquet --columns px=a,py=b,pz=c,energy=d"):
        assert contents([one_batch(run(f"inspect {line}").opened())]) == wanted
    for line in ("own.parquet", "flat.pq", "usual.parquet --columns n", "usual.parquet --kind table"):
        assert isinstance(run(f"inspect {line}").opened(), loader.Table)
    assert "no column 'part_px'" in run("inspect own.parquet --algorithm ca", status=1).err


FIRST_OPTIONS = {
    **dict.fromkeys(["label", "weight", "keep", "extra", "columns", "node-label"], "a"),
    **{"features": "lund", "algorithm": "ca", "radius": "1", "head": "1"},
}
BATCHING = {"batch-size": "1", "chunk-size": "1"}


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("convert -o x", {"output": "y", "overwrite": None}),
        ("inspect", {**BATCHING, "plot": "a"}),
        ("bench", {**BATCHING, "layout": "fixed", "threads": "1", "device": "cpu", "epochs": "1"}),
    ],
)
def test_abbreviations_of_the_first_release_still_work(command, own):
    options = {**FIRST_OPTIONS, **own, "help": None}
    start = [*command.split(), "f"]
    for name, value in options.items():
        prefixes = (name[:end] for end in range(1, len(name)))
        unique = [prefix for prefix in prefixes if sum(other.startswith(prefix) for other in options) == 1]
        for prefix in unique if value else ():
            assert parse([*start, f"--{prefix}", value]) == parse([*start, f"--{name}={value}"])
    assert parse([*command.split(), "--", "--k"]).sources == ["--k"]


def traffic():
    readings = np.arange(120.0).reshape(40, 3)
    readings[5:9, 1] = np.nan
    times = pd.date_range("2024-01-01", periods=40, freq="5min", name="time")
    pd.DataFrame(readings, times, ["a", "b", "c"]).to_csv("speed.csv")
    Path("roads.txt").write_text("from,to\na,b\nc,b\n")
    return readings


def test_a_wide_table_is_a_series_once_an_option_says_so(run):
    readings = traffic()
    assert "--window or --graph" in run("inspect speed.csv").out
    output = run("inspect speed.csv --window 4,6 --horizon 2 --stride 2 --graph roads.txt --plot")
    assert output.column("0") == ["4 (3.3%)", "1 (0.8%)", f"mean {np.nanmean(readings):.6g}, from 0 to 119"]
    assert output.line("edges") == "mean 0.7, from 0 to 2 into a node"
    series = output.opened()
    assert len(series) == 17
    np.testing.assert_array_equal(series[1]["observations"][:, :, 0].T, readings[2:8])
    assert series[0]["edges"].tolist() == [[0, 1], [2, 1]]
    assert Path("series.png").exists()
    assert "windows/s" in run("bench speed.csv --window 4 --missing 0 --layout packed --epochs 1").out


def test_a_series_takes_its_nodes_times_and_targets_and_needs_no_graph(run):
    readings = traffic()
    output = run("inspect speed.csv --columns c,a --time time --targets a --window 4 --horizon 2")
    assert "graph" not in output.line("open")
    window = output.opened()[1]
    np.testing.assert_array_equal(window["observations"][:, :, 0].T, readings[1:5, [2, 0]])
    np.testing.assert_array_equal(window["targets"][:, :, 0].T, readings[5:7, [0]])
    assert run("inspect speed.csv --columns c,a").line("open").startswith("loader.Table(")
    assert run("inspect speed.csv --time time").opened().node_names == ["a", "b", "c"]
    assert run("inspect speed.csv --time=").opened().batch().time_attrs is None

    np.save("speed.npy", readings[10:])
    window = run("inspect speed.npy --window 4 --horizon 1 --targets 2").opened()[0]
    assert window["targets"].tolist() == [[[readings[14, 2]]]]


@pytest.mark.parametrize(
    ("name", "source"), [("data.csv", "runs"), ("graph.csv", "runs/graph.csv"), ("a.log", "runs/a.log")]
)
def test_a_wide_table_opens_whatever_it_is_called(run, name, source):
    traffic()
    Path("runs").mkdir()
    Path("speed.csv").rename(f"runs/{name}")
    assert run(f"inspect {source} --window 4").opened().node_names == ["a", "b", "c"]


def test_series_folders_and_json_need_no_option(run):
    Path("one").mkdir()
    Path("one/properties.ini").write_text("[DATASET]\nNumNodes = 2\nNumDims = 1\n")
    Path("one/data.csv").write_text("1,2,3\n4,5,6\n")
    Path("two.json").write_text('{"edges": [[0, 1]], "X": [[1, 4], [2, 5], [3, 6]]}')
    for source in ("one", "one=1", "two.json"):
        assert run(f"inspect {source}").opened()[0]["observations"].tolist() == [
            [[1], [2], [3]],
            [[4], [5], [6]],
        ]


def test_a_factor_graph(run):
    factors = [Factor([(0, 1), (1, 1)]), Factor([(0, 1)], function=4), Factor([(0, 1), (1, 1), (2, 1)])]
    Graph([Variable(1, 1), Variable(1, 0), Variable(0, 0), Variable(0, 0)], factors).write("coin")
    np.savez("coin/notes.npz", a=[1], b=[1, 2])
    output = run("inspect coin --plot")
    assert output.line("variables") == "query: 2 (50.0%), evidence: 2 (50.0%), observation: 0 (0.0%)"
    assert output.line("degree") == "mean 1.5, from 0 to 3 factors a variable"
    assert output.line("functions") == "2: 2 (66.7%), 4: 1 (33.3%)"
    assert output.line("fill").startswith("padded 50%")
    assert Path("factors.png").exists()
    assert one_batch(run("inspect coin/graph.meta --skip-factors 2").opened()).degree.tolist() == [2, 1, 0, 0]
    assert "variables/s" in run("bench coin --epochs 1").out
    assert "not converted" in run("convert coin -o store", status=1).err
    assert "--label does not apply to a factor graph" in run("inspect coin --label a", status=1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect hive/label=1", "hive/label: no such file"),
        ("inspect speed.csv --window 4 --keep a", "does not apply"),
        ("inspect speed.csv --window 99", "longer than the series"),
        ("inspect speed.csv --window 1,2,3", "window must be"),
        ("inspect speed.csv --nan maybe", "nan must be"),
        ("inspect speed.csv --head -1", "--head must be at least 0"),
        ("inspect speed.csv --head 0", "no rows"),
        ("inspect speed.csv --label d", "no column 'd'"),
        ("inspect speed.csv --csv header=perhaps", "True or False"),
        ("inspect speed.csv --kind factors", "graph.meta"),
        ("inspect speed.csv --plot a.xyz", "not supported"),
        ("convert speed.csv --window 4 -o store", "not converted"),
    ],
)
def test_errors_are_one_line(run, line, message):
    traffic()
    assert re.fullmatch(f"level-loader: error: .*{message}.*\n", run(line, status=1).err)


def test_only_a_plot_needs_matplotlib(run, monkeypatch):
    traffic()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run("inspect speed.csv")
    assert "[plot]" in run("inspect speed.csv --plot", status=1).err
