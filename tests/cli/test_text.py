"""Text from a file stays text: in the terminal, in the printed call and in pictures."""

import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from loader.cli import main
from tests.cli.conftest import Output
from tests.fakes import one_batch

ODD = [
    "\x1b]0;title\x07\x1b[2J",
    "a\nopen      b\r",
    "\x9b31m\u202e\u2028\x08",
    "'); raise SystemExit #\"\\",
    "$\\frac{$ {0} %s",
    "_中[1]*",
]


def plain(text):
    return all(line.isprintable() for line in text.split("\n"))


def write(path, name):
    columns = {
        name: [1.0, 2.0, None] * 8,
        f"{name} text": [name, "b"] * 12,
        f"{name} list": [[1], []] * 12,
        f"{name} id": np.arange(24) + 2**40,
        "label": [name, "other"] * 12,
    }
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("name", ODD)
def test_odd_names_are_escaped_and_the_call_opens_the_same_data(run, name):
    write(path := f"{name}.parquet", name)
    output = run("inspect", path)
    table = output.opened()
    assert table.feature_names == [name, f"{name} list[0]"]
    assert table.classes == sorted([name, "other"])
    assert table.vocabulary == {f"{name} text": sorted([name.strip(), "b"])}
    assert table.locate(3) == (path, 3)
    assert one_batch(table).columns[f"{name} id"][1] == 2**40 + 1
    others = [
        run("convert", path, "-o", name),
        run("bench --epochs 1", name),
        run("inspect --label absent", path, status=1),
        run("inspect", path, path),
    ]
    assert all(plain(one.out + one.err) for one in [output, *others])


def test_a_file_name_that_looks_like_an_option_is_escaped_in_the_complaint(capsys):
    with pytest.raises(SystemExit):
        main(["inspect", "a", "--\x1b[2J"])
    assert "--\\x1b[2J" in capsys.readouterr().err


def test_the_call_survives_a_terminal_that_has_ascii_alone(run, monkeypatch):
    write("é.parquet", "中")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert main(["inspect", "é.parquet"]) == 0
    stream.seek(0)
    table = Output(0, stream.read(), "").opened()
    assert table[0]["中 id"] == 2**40


@pytest.mark.parametrize("line", ["inspect", "bench --epochs 1", "convert -o store"])
@pytest.mark.parametrize("on_terminal", [False, True])
def test_progress_bars_show_only_on_a_terminal(run, monkeypatch, line, on_terminal):
    Path("t.csv").write_text("a,label\n1.5,0\n2.5,1\n")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    assert ("%|" in run(line, "t.csv").err) == on_terminal


def texts_in(path):
    return {"".join(node.itertext()) for node in ElementTree.parse(path).iterfind(".//{*}text")}


def test_pictures_show_names_as_they_are(run, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "svg.fonttype", "none")
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    names = ["$\\frac{$", "_$x^2$", "a\x1b<b>中"]
    shown = {"$\\frac{$", "_$x^2$", "a\\x1b<b>\\u4e2d"}
    pq.write_table(pa.table(dict.fromkeys(names, np.arange(30.0))), "nodes.parquet")
    pq.write_table(pa.table({"a": np.arange(30.0), "label": names * 10}), "classes.parquet")
    for line in ("nodes.parquet", "nodes.parquet --window 2", "classes.parquet"):
        assert not run(f"inspect {line} --plot a.svg").err
        assert shown <= texts_in("a.svg")
    assert Path("a.svg").read_text().count("_$x^2$</text>") == 2  # A bar, and the legend.
