import gzip
import json
import re

import numpy as np
import pytest

from loader import DataError, GraphSeries
from tests.series.graphs import assert_fields, epoch, slow_batch

FOLDER = {
    "properties.ini": "[DATASET]\nNumNodes = 2\nNumDims = 2\nOther = 5%\n",
    "data.csv": "1.5,2,3\n4,5.5,6\n7,8,9.5\n-1,-2,-3\n",
    "graph.csv": "FROM,TO\n0,1\n1,1\n1,0\n",
    "node-attrs.csv": "node,size\n0,0.5\n1,2\n",
    "edge-attrs.csv": "FROM,TO,length\n0,1,10.5\n1,1,20\n1,0,30\n",
    "time-attrs.csv": "t0,t1,t2\n0.5,1,2\n9,8,7\n",
}
GRAPH = {
    "observations": np.array([[[1.5, 4], [2, 5.5], [3, 6]], [[7, -1], [8, -2], [9.5, -3]]]),
    "edges": np.array([[0, 1], [1, 1], [1, 0]]),
    "node_attrs": np.array([[0.5], [2]]),
    "edge_attrs": np.array([[10.5], [20], [30]]),
    "time_attrs": np.array([[0.5, 9], [1, 8], [2, 7]]),
}
SIGNAL = {"edges": [[0, 1], [1, 1]], "weights": [0.5, 2], "FX": [[1, 2], [3, 4.5], [5, 6]], "node_ids": {}}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text is not None:
            (folder / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return folder


def assert_holds(source, graph):
    (batch,) = epoch(GraphSeries(source))
    assert_fields(batch, slow_batch([(graph, 0)], 3, 1, 2, len(graph["edges"])))


def test_the_public_folder_has_its_listed_values(shared):
    folder = shared / "public" / "graph_series" / "rssm_train"
    (batch,) = epoch(GraphSeries(folder))
    assert batch.observations.shape == (60, 1, 100, 3) and batch.num_edges.tolist() == [684]
    assert batch.observations.double().sum() == pytest.approx(-106.3861, abs=1e-4)
    assert batch.reverse_indices[0, :4].tolist() == [0, 199, 382, 536]
    stored = np.loadtxt(folder / "data.csv", np.float32, delimiter=",")
    np.testing.assert_array_equal(batch.observations.flatten(1).T, stored)


def test_the_public_json_has_its_listed_values(shared):
    path = shared / "public" / "graph_series" / "chickenpox.json"
    (batch,) = epoch(GraphSeries(path))
    assert batch.observations.shape == (521, 1, 20, 1) and batch.edges.shape == (1, 102, 2)
    np.testing.assert_array_equal(
        batch.observations.flatten(1), np.float32(json.loads(path.read_text())["FX"])
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " , ").replace("\n", "\n  "),
        lambda text: "# Exported on Monday\n" + text,
        str.swapcase,
    ],
    ids=["clean", "windows", "blank-lines", "semicolons", "spaces", "title", "case"],
)
def test_a_folder_reads_the_same_however_it_was_saved(tmp_path, change):
    assert_holds(write(tmp_path, {name: change(text) for name, text in FOLDER.items()}), GRAPH)


@pytest.mark.parametrize(
    "files",
    [
        {"time-attrs.csv": "a,b\n0.5,9\n1,8\n2,7\n"},
        {"time-attrs.csv": ",0,1,2\nhour,0.5,1,2\nrain,9,8,7\n"},
        {"graph.csv": ",TO,FROM\n0,1.0,0\n1,1.0,1\n2,0.0,1\n"},
        {"node-attrs.csv": ",0\n1,2\n0,0.5\n"},
        {"edge-attrs.csv": "u,v,length\n0,1,10.5\n1,1,20\n1,0,30\n"},
        {"edge-attrs.csv": ",length,to,from\n0,10.5,1,0\n1,20,1,1\n2,30,0,1\n"},
        {"node-attrs.csv": None, "Node_Attrs.csv.gz": FOLDER["node-attrs.csv"]},
        {"notes.json": "{}", "scores.csv": "a\n1\n"},
    ],
)
def test_other_arrangements_of_the_files_give_the_same_graph(tmp_path, files):
    assert_holds(write(tmp_path, {**FOLDER, **files}), GRAPH)


@pytest.mark.parametrize(("text", "edges"), [(None, [[0, 0], [1, 1]]), ("FROM,TO\n", [])])
def test_no_edge_file_means_self_loops_and_an_empty_one_no_edges(tmp_path, text, edges):
    write(tmp_path, {"graph.csv": text, **{name: FOLDER[name] for name in ("properties.ini", "data.csv")}})
    assert_holds(tmp_path, {"observations": GRAPH["observations"], "edges": np.reshape(edges, (-1, 2))})


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "data.csv",
            "-1,-2,-3\n",
            "",
            ": expected 4 rows (NumNodes 2 times NumDims 2, and no header), found 3",
        ),
        ("data.csv", "1.5", "0,1,2\n1.5", "found 5"),
        ("data.csv", "1.5", "a,b,c\n1.5", "(line 1 has 'a'), but its cells must be numbers, with no header"),
        ("data.csv", "1.5,2,3", "1.5,2", "line 1: expected 3 cells, found 2"),
        ("data.csv", "7,8", "\n7,", "line 4: column '1' has a null"),
        ("data.csv", "7,8", "7,nan", "line 3: column '1' is missing"),
        ("data.csv", "7,8", "7,1e50", "line 3: column '1' is infinite, or too large"),
        ("graph.csv", "1,1", "1,2", "line 3: column 'TO' is 2 but must be one of the node numbers 0 to 1"),
        ("graph.csv", "FROM,TO\n", "", "line 1: expected column names"),
        ("graph.csv", "FROM", "SOURCE", "no column 'FROM'"),
        ("node-attrs.csv", "node,size\n", "", "expected 2 rows (one a node, below a header), found 1"),
        ("node-attrs.csv", "1,2", "0,2", "line 3: the first column lists node 0 a second time"),
        ("edge-attrs.csv", "1,1,20", "0,0,20", "line 3: the edge is [0, 0], but must repeat [1, 1]"),
        ("edge-attrs.csv", "1,1,20\n", "", "expected 3 rows"),
        ("time-attrs.csv", "t0,t1,t2\n0.5,1,2\n", "3,1,2\n", "add a header row"),
        ("time-attrs.csv", "t1,t2", "t10,t2", "their names are out of order"),
        ("time-attrs.csv", "9,8,7\n", "9,8,7\n1,1,1\n", "either could be the times"),
        ("time-attrs.csv", FOLDER["time-attrs.csv"], "a,b\n1,2\n", "for each of 3 times; found 1 rows of 2"),
        (
            "properties.ini",
            "NumNodes = 2",
            "NumNodes = 0",
            "NumNodes must be a whole number above 0, not '0'",
        ),
        ("properties.ini", "NumDims", "Dims", "no key 'NumDims'"),
        ("properties.ini", "Other", "NumDims", "[line 4]"),
        ("properties.ini", "DATASET", "DATA", "no section 'DATASET'"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, name, old, new, message):
    write(tmp_path, {**FOLDER, name: FOLDER[name].replace(old, new)})
    with pytest.raises(DataError, match=f"{re.escape(str(tmp_path / name))}.*{re.escape(message)}"):
        GraphSeries(tmp_path)


def test_folders_globs_lists_and_mappings_give_their_graphs_in_order(tmp_path):
    b, a = (str(write(tmp_path / name, FOLDER)) for name in "ba")

    def places(source):
        dataset = GraphSeries(source, window=2)
        return dataset.locate(dataset.ids)

    assert places(tmp_path) == places(tmp_path / "*") == [(a, 0), (a, 1), (b, 0), (b, 1)]
    with pytest.warns(UserWarning, match="more than once"):
        assert [file for file, _ in places([b, a, b])[::2]] == [b, a, b]
    assert epoch(GraphSeries({b: 1, a: 0}), shuffle=False)[0].labels.tolist() == [1, 0]


def test_paths_that_are_no_whole_graph_are_refused(tmp_path):
    write(tmp_path / "half", {"data.csv": "1\n"})
    write(tmp_path / "other", {"table.csv": "a\n1\n", "settings.ini": "[a]\n"})
    write(tmp_path / "twice", {**FOLDER, "data.csv.gz": "1\n"})
    for path, message in {
        "half": "half: found no properties.ini",
        "other": "other: found no JSON file",
        "other/settings.ini": "settings.ini: a graph is a JSON file, or a folder",
        "twice": "is also the folder's data.csv",
        "absent": "absent: no such file",
    }.items():
        with pytest.raises(DataError, match=message):
            GraphSeries(tmp_path / path)


@pytest.mark.parametrize("change", [str, str.swapcase, lambda text: "\ufeff" + text.replace("FX", "X")])
def test_json_gives_a_series_with_its_weights(tmp_path, change):
    write(tmp_path, {"signal.json": change(json.dumps(SIGNAL))})
    graph = {"observations": np.array(SIGNAL["FX"]).T[..., None], "edge_attrs": np.array([[0.5], [2]])}
    assert_holds(tmp_path / "signal.json", {**graph, "edges": np.array(SIGNAL["edges"])})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.5", "null", "FX[1][1] is None, not a number"),
        ("4.5", "NaN", "line 1 column"),
        ("3, 4.5", "3", "FX[1] has the shape (1,), but row 0 has (2,)"),
        ("[1, 1]", "[1, 7]", "edges[1, 1] is 7"),
        ("[0.5, 2]", "[0.5]", "one row for each of 2 edges"),
        ("FX", "Y", "no key 'FX'"),
        ("edges", "links", "no key 'edges'"),
        ("node_ids", "X", 'both "FX" and "X"'),
    ],
)
def test_bad_json_is_refused_with_its_place_and_cause(tmp_path, old, new, message):
    write(tmp_path, {"signal.json": json.dumps(SIGNAL).replace(old, new)})
    with pytest.raises(DataError, match=rf"signal\.json: .*{re.escape(message)}"):
        GraphSeries(tmp_path)
