"""Wide tables and arrays, and the graphs that go with them, as other programs write them."""

import json
import pickle
import re
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import loader
from loader import DataError, GraphSeries
from tests.series.test_files import FOLDER, SIGNAL, write

IDS = [773869, 767541, 717447, 5]
TIMES = pd.date_range("2012-03-04 22:00", periods=60, freq="5min")
VALUES = np.random.default_rng(0).integers(0, 20, (60, 4)) / 4
FRAME = pd.DataFrame(VALUES, TIMES, IDS)
MATRIX = np.float32([[0, 0.5, 0, 0], [0, 0, 0, 2], [1.5, 0, 0, 0], [0, 0, 3, 0]])
EDGES, WEIGHTS = [[0, 1], [1, 3], [2, 0], [3, 2]], [[0.5], [2], [1.5], [3]]
BY_ID = "773869,767541,0.5\n767541,5,2\n717447,773869,1.5\n5,717447,3\n"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def assert_series(series, times=TIMES):
    example = series[0]
    np.testing.assert_array_equal(example["observations"][..., 0].T, np.where(VALUES, VALUES, np.nan))
    if times is None:
        assert example["time_attrs"] is None
    else:
        day = (times.hour * 60 + times.minute) / 1440
        np.testing.assert_allclose(
            example["time_attrs"], np.c_[day, (times.day_of_week + day) / 7], atol=1e-7
        )


def old_hdf5(path):
    """As pandas 0.x stored it: ids as bytes, and nanoseconds under a kind with no unit."""
    FRAME.rename(columns=str).set_axis(TIMES.as_unit("ns")).to_hdf(path, key="df")
    with h5py.File(path, "a") as file:
        file["df/axis1"].attrs["kind"] = np.bytes_("datetime64")


@pytest.mark.parametrize(
    ("name", "save", "times"),
    [
        ("a.h5", old_hdf5, TIMES),
        ("a.h5", lambda path: FRAME.to_hdf(path, key="speed"), TIMES),
        ("a.h5", lambda path: FRAME.to_hdf(path, key="df", format="table"), TIMES),
        ("a.h5", lambda path: FRAME.tz_localize("US/Pacific").to_hdf(path, key="df"), TIMES),
        ("a.h5", lambda path: FRAME.reset_index(drop=True).to_hdf(path, key="df"), None),
        ("a.parquet", lambda path: FRAME.tz_localize("Asia/Tokyo").to_parquet(path, row_group_size=7), TIMES),
        ("a.csv", FRAME.to_csv, TIMES),
        ("a.csv.gz", lambda path: FRAME.where(FRAME > 0).to_csv(path, index_label="When"), TIMES),
        ("a.csv", lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"), TIMES),
        ("a.csv", lambda path: FRAME.to_csv(path, header=False), TIMES),
        ("a.csv", lambda path: FRAME.reset_index(drop=True).to_csv(path, index_label="Step"), None),
        ("a.csv", lambda path: np.savetxt(path, VALUES, delimiter=","), None),
        ("a.npy", lambda path: np.save(path, VALUES), None),
        ("a.npz", lambda path: np.savez_compressed(path, data=VALUES[..., None]), None),
    ],
)
def test_a_wide_file_gives_its_readings_gaps_and_times(tmp_path, name, save, times):
    with warnings.catch_warnings(action="ignore"):
        save(tmp_path / name)
    series = GraphSeries(tmp_path / name, graph=MATRIX, missing=0)
    assert_series(series, times)
    assert series[0]["edges"].tolist() == EDGES and series.locate(0) == (str(tmp_path / name), 0)


@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("time,1.5,2.5\n0,7,8\n", ["1.5", "2.5"], [7, 8]),
        ("7,,9\n1,2,3\n", ["0", "1", "2"], [7, 0, 9]),
        ("7,NA,9\n1,2,3\n", ["0", "1", "2"], [7, 0, 9]),
        ("0,1,2\n7,8,9\n", ["0", "1", "2"], [7, 8, 9]),
    ],
)
def test_a_header_is_told_from_a_first_row_of_readings(tmp_path, content, names, first):
    series = GraphSeries(write(tmp_path, {"a.csv": content}), graph=[], missing=np.nan)
    assert series.node_names == names and series.batch().observations[0].flatten().tolist() == first


@pytest.mark.parametrize(
    ("content", "csv"),
    [
        ("1949-01,1112,0\n1949-02,3,4\n", None),
        ("23:55,1112,0\n23:56,3,4\n", None),
        ("1112,?\n3,4\n", {"nulls": "?"}),
        ("1'112,0\n3,4\n", {"thousands": "'"}),
    ],
)
def test_a_first_row_with_a_month_a_time_of_day_or_a_stated_mark_is_no_header(tmp_path, content, csv):
    series = GraphSeries(write(tmp_path, {"a.csv": content}), time=[], csv=csv, missing=np.nan)
    assert series.batch().observations.flatten(1).tolist() == [[1112, 0], [3, 4]]


def test_the_readings_and_the_graph_may_be_two_keys_of_one_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["speed"], file["roads"] = VALUES, MATRIX
    series = GraphSeries(f"{tmp_path}/a.h5:speed", graph=f"{tmp_path}/a.h5:roads", missing=0)
    assert_series(series, None)
    assert series[0]["edges"].tolist() == EDGES


def test_a_graph_that_is_a_dict_needs_no_edges():
    example = GraphSeries(VALUES, graph={"node_attrs": [5, 6, 7, 8]})[0]
    assert example["node_attrs"].tolist() == [[5], [6], [7], [8]] and not len(example["edges"])


def test_a_stated_dialect_settles_what_is_in_doubt(tmp_path):
    write(tmp_path, {"a.csv": "7,8\n1,2\n", "b.txt": "7 -\n1 2\n"})
    assert GraphSeries(tmp_path / "a.csv", csv={"header": True}).node_names == ["7", "8"]
    stated = {"header": False, "delimiter": " ", "nulls": "-"}
    series = GraphSeries(tmp_path / "b.txt", csv=stated, missing=np.nan)
    np.testing.assert_array_equal(series[0]["observations"][..., 0], [[7, 1], [np.nan, 2]])


def test_frames_and_files_that_can_only_be_wide_need_no_graph(tmp_path):
    FRAME.to_hdf(tmp_path / "a.h5", key="df")
    (FRAME + 1).to_hdf(tmp_path / "a.h5", key="other")
    for source in (FRAME, f"{tmp_path}/a.h5:df"):
        series = GraphSeries(source, missing=0)
        assert_series(series)
        assert series.node_names == list(map(str, IDS)) and not len(series[0]["edges"])


def dcrnn(path, order=(2, 0, 3, 1)):
    ids = [str([*IDS, 999][i]) for i in order]
    matrix = np.pad(MATRIX, (0, 1), constant_values=9)[np.ix_(order, order)]
    path.write_bytes(pickle.dumps([ids, {name: row for row, name in enumerate(ids)}, matrix], 2))


def text(content):
    return lambda path: path.write_text(content)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("g.pkl", dcrnn),
        ("g.pkl", lambda path: path.write_bytes(pickle.dumps(MATRIX))),
        ("g.csv", text("from,to,cost\n" + BY_ID)),
        ("g.csv", text(BY_ID)),
        ("g.csv", text("\ufeffu;v;w\r\n\r\n" + BY_ID.replace(",", ";").replace(".", ","))),
        ("g.csv", text("cost,TO,FROM\n0.5,1,0\n2,3,1\n1.5,0,2\n3,2,3\n")),
        ("g.csv", text("0,1,0.5\n1,3,2\n2,0,1.5\n3.0,2,3\n")),
        ("g.csv", lambda path: np.savetxt(path, MATRIX, "%g", ",")),
        ("g.csv", pd.DataFrame(MATRIX).to_csv),
        ("g.csv", pd.DataFrame(MATRIX, IDS, IDS).iloc[::-1, [1, 0, 3, 2]].to_csv),
        ("g.csv", lambda path: pd.DataFrame(MATRIX, IDS, IDS).iloc[::-1].to_csv(path, index_label="id")),
        ("g.csv", lambda path: pd.DataFrame(MATRIX, IDS, IDS).iloc[::-1, ::-1].to_csv(path, index=False)),
        ("g.npy", lambda path: np.save(path, MATRIX)),
        ("g.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(MATRIX))),
    ],
)
def test_a_graph_file_is_matched_to_the_nodes(tmp_path, name, save):
    save(tmp_path / name)
    example = GraphSeries(FRAME, graph=tmp_path / name)[0]
    assert (example["edges"].tolist(), example["edge_attrs"].tolist()) == (EDGES, WEIGHTS)


@pytest.mark.parametrize(
    ("name", "save", "lost"),
    [
        ("g.pkl", lambda path: dcrnn(path, (2, 4, 0, 3, 1)), "9 of 13"),
        ("g.csv", text("from,to,cost\n999,5,7\n" + BY_ID), "1 of 5"),
        ("g.csv", text("x,y,7\n5,999,7\n" + BY_ID), "2 of 6"),
    ],
)
def test_edges_of_unknown_ids_are_left_out_and_counted(tmp_path, name, save, lost):
    save(tmp_path / name)
    with pytest.warns(UserWarning, match=f"{lost} edges are left out.*'999'"):
        example = GraphSeries(FRAME, graph=tmp_path / name)[0]
    assert (example["edges"].tolist(), example["edge_attrs"].tolist()) == (EDGES, WEIGHTS)


@pytest.mark.parametrize(
    "ends",
    [("from_node", "to_node"), ("FromNodeId", "ToNodeId"), ("src_idx", "dst_idx"), ("Origin", "Destination")],
)
def test_the_ends_of_edges_are_found_by_name_in_any_place(ends):
    starts, stops = np.transpose(EDGES)
    graph = pd.DataFrame({"km": np.ravel(WEIGHTS), ends[1]: stops, "lanes": 2, ends[0]: starts})
    example = GraphSeries(VALUES, graph=graph)[0]
    assert (example["edges"].tolist(), example["edge_attrs"][:, :1].tolist()) == (EDGES, WEIGHTS)


def test_other_names_and_an_id_among_the_attributes_get_a_warning():
    graph = pd.DataFrame(EDGES, columns=["here", "there"])
    with pytest.warns(UserWarning, match="from 'here' to 'there'. Call those columns from and to"):
        assert GraphSeries(VALUES, graph=graph)[0]["edges"].tolist() == EDGES
    graph.columns = ["from", "to"]
    assert GraphSeries(VALUES, graph=graph)[0]["edges"].tolist() == EDGES
    with pytest.warns(UserWarning, match="look like ids.*'edge_id'"):
        assert GraphSeries(VALUES, graph=graph.reset_index(names="edge_id"))[0]["edges"].tolist() == EDGES


def test_a_matrix_may_have_ids_that_are_words_for_ends():
    ids = ["origin", "destination", "c", "d"]
    series = GraphSeries(FRAME.set_axis(ids, axis=1), graph=pd.DataFrame(MATRIX, ids, ids))
    assert series[0]["edges"].tolist() == EDGES


@pytest.mark.parametrize("others", [{}, {"price": [1.5, 2.5]}])
@pytest.mark.parametrize("second", [7, None])
def test_integers_that_float32_rounds_get_a_warning_beside_any_column(others, second):
    frame = pd.DataFrame({"volume": pd.array([2**24 + 1, second], "Int64"), **others})
    with pytest.warns(UserWarning, match="float32 rounds some integers in 'volume'"):
        series = GraphSeries(frame, missing=np.nan)
    np.testing.assert_array_equal(series[0]["observations"][0, :, 0], [2**24, second or np.nan])
    GraphSeries(frame.astype(float), missing=np.nan)
    assert np.isnan(GraphSeries(frame, missing=2**24 + 1)[0]["observations"][0, 0, 0])


def test_ids_may_be_text_and_graphs_may_be_in_memory(tmp_path):
    frame, pairs = FRAME.set_axis(list("abcd"), axis=1), np.array(list("abcd"))[EDGES].tolist()
    (tmp_path / "g.csv").write_text("".join(f"{a},{b}\n" for a, b in pairs))
    (tmp_path / "w.csv").write_text("".join(f"{a},{b},1\n" for a, b in pairs))
    for graph in (
        tmp_path / "g.csv",
        tmp_path / "w.csv",
        pairs,
        EDGES,
        {"edges": EDGES, "center_mask": [1, 0, 0, 1]},
        pd.DataFrame(pairs, columns=["source", "target"]),
        pd.DataFrame(MATRIX, list("abcd"), list("abcd")).iloc[::-1],
    ):
        assert GraphSeries(frame, graph=graph)[0]["edges"].tolist() == EDGES


@pytest.mark.parametrize("header", ["from,to,cost,road,built\n", ""])
def test_names_and_dates_in_an_edge_list_are_left_out(tmp_path, header):
    roads = ["Main St", "101", "", '"Elm, north"']
    lines = (f"{edge},{road},2001-02-03\n" for edge, road in zip(BY_ID.split(), roads, strict=True))
    write(tmp_path, {"g.csv": header + "".join(lines)})
    with pytest.warns(UserWarning, match="Left out: 'road', 'built'" if header else "Left out: '3', '4'"):
        example = GraphSeries(FRAME, graph=tmp_path / "g.csv")[0]
    assert (example["edges"].tolist(), example["edge_attrs"].tolist()) == (EDGES, WEIGHTS)


def test_attributes_in_a_folder_may_have_names_too(tmp_path):
    named = {
        "node-attrs.csv": "node,town,size\n0,Ely,0.5\n1,Rye,2\n",
        "edge-attrs.csv": "a,b,road\n0,1,A\n1,1,B\n1,0,C\n",
    }
    with pytest.warns(UserWarning, match="Left out: '(town|road)'"):
        example = GraphSeries(write(tmp_path, FOLDER | named))[0]
    assert (example["node_attrs"].tolist(), example["edge_attrs"]) == ([[0.5], [2]], None)


def test_a_pems_archive_keeps_its_dimensions(tmp_path):
    data = np.random.default_rng(0).random((50, 4, 3))
    np.savez(tmp_path / "pems.npz", data=data, mean=data.mean(0), time=np.arange(7))
    (tmp_path / "distance.csv").write_text("from,to,cost\n0,1,0.5\n1,3,2\n2,0,1.5\n3,2,3\n")
    batch = GraphSeries(tmp_path, graph=tmp_path / "distance.csv", horizon=2).batch()
    np.testing.assert_array_equal(batch.targets[:, 0], np.float32(data[-2:]))
    assert batch.edges.tolist() == [EDGES] and batch.edge_attrs.tolist() == [WEIGHTS]


def test_nodes_in_another_order_are_matched_between_files_and_to_a_scaler(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv")
    FRAME.iloc[:, [1, 2, 3, 0]].to_csv(tmp_path / "b.csv")
    both = GraphSeries({tmp_path / "a.csv": 0, tmp_path / "b.csv": 1}, graph=[])
    batch, scaler = both.batch(), loader.fit_scaler(both, "zscore", per_node=True)
    assert batch.observations[:, 0].equal(batch.observations[:, 1]) and batch.labels.tolist() == [0, 1]
    other = GraphSeries(tmp_path / "b.csv", graph=[])
    with pytest.warns(UserWarning, match=r"another order.*scaler\.matched"):
        scaled = other.batch(scaler=scaler).observations
    np.testing.assert_allclose(scaled.mean(0), 0, atol=1e-6)
    restored = scaler.matched(other.node_names).inverse_transform(scaled)
    np.testing.assert_allclose(restored[:, 0, :, 0], VALUES[:, [1, 2, 3, 0]], atol=1e-6)


def test_nodes_in_another_letter_case_match_a_scaler_without_a_warning():
    frame = FRAME.set_axis(list("abcd"), axis=1)
    scaler = loader.fit_scaler(GraphSeries(frame), "zscore", per_node=True)
    scaled = GraphSeries(frame.rename(columns=str.upper)).batch(scaler=scaler).observations
    np.testing.assert_allclose(scaled.flatten(1), (VALUES - VALUES.mean(0)) / VALUES.std(0), atol=1e-6)


def test_folders_and_json_take_gaps_too(tmp_path):
    write(tmp_path / "a", {**FOLDER, "data.csv": FOLDER["data.csv"].replace("7,8", "7,")})
    assert (~GraphSeries(tmp_path / "a", missing=-3).batch().observed).nonzero().tolist() == [
        [1, 0, 1, 0],
        [2, 0, 1, 1],
    ]
    write(tmp_path / "b", {"s.json": json.dumps(SIGNAL | {"FX": [[1, None], [np.nan, 2]]})})
    observed = GraphSeries(tmp_path / "b", missing=np.nan).batch().observed
    assert observed.flatten().tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("series", "graph", "message"),
    [
        ("a,b\n1,2\n3,\n", "a,b\n", "s.csv, line 3: column 'b' has a null (a missing value); pass missing="),
        ("a,b\n1,2\n3,inf\n", "a,b\n", "s.csv, line 3: column 'b' is infinite"),
        ("a,b\n1,2\n3,x\n", "a,b\n", "column 'b' holds text (line 3 has 'x')"),
        ("a,b\n", "a,b\n", "must have the shape (times, nodes)"),
        ("7,8\n1,2\n", "0,1\n", "may be the nodes' names or their readings"),
        ("time,a\n2020-01-02,1\n2020-01-01,2\n", "a,a\n", "s.csv, line 3: the time 2020-01-01 is not after"),
        ("time,a\n2020-01-02,1\n,2\n", "a,a\n", "s.csv, line 3: the time is missing"),
        ("a,b\n1,2\n", "from,to\nx,y\n", "g.csv: no id in it, such as 'x', is a node"),
        ("a,b\n1,2\n", "from,to\na,b\nb,\n", "g.csv, line 3: column 'to' is empty"),
        ("1.5,2\n", "0,1,n/a\n1,0,2\n", "g.csv, line 1: column '2' has a null"),
        ("1.5,2\n", "from,to,km\n0,1,2\n1,0,?\n", "(line 3 has '?'), but its cells must be numbers; correct"),
        ("1.5,2\n", "from,to\n0,1\n0,2\n", "g.csv, line 3: column 'to' is 2 but must be one of the node"),
        (",1,2,3\n0,1,1,1\n", "from,to\n0,1\n1,2\n", "all could be their positions"),
        ("1.5,2,3\n", "0,1,0\n1,0,1\n0,1,0\n", "could be an edge list or a matrix"),
        ("1.5,2,3\n", "0,1,0,0\n" * 4, "must have the shape (3, 3), for 3 nodes, not (4, 4)"),
        ("a,c\n1,2\n", ",a,b\na,0,1\nb,1,0\n", "it lacks 1 of the nodes in"),
    ],
)
def test_a_bad_table_or_graph_is_refused_with_its_place_and_cause(tmp_path, series, graph, message):
    write(tmp_path, {"s.csv": series, "g.csv": graph})
    with pytest.raises(DataError, match=re.escape(message)):
        GraphSeries(tmp_path / "s.csv", graph=tmp_path / "g.csv")


def test_a_dateutil_zone_in_an_hdf5_index_gives_local_times(tmp_path):
    FRAME.tz_localize("dateutil/Asia/Tokyo").to_hdf(tmp_path / "a.h5", key="df")
    assert_series(GraphSeries(tmp_path / "a.h5", missing=0), TIMES)


def test_doubtful_times_and_ids_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"row 7: the time goes from .*22:30.* to .*22:40.*\(1 such"):
        GraphSeries(FRAME.drop(TIMES[7]))
    with pytest.warns(UserWarning, match="the times are not dates"):
        assert_series(GraphSeries(FRAME.set_axis(TIMES.strftime("%d/%m/%Y %H:%M")), missing=0), None)
    with pytest.warns(UserWarning, match="row 2: 'timestamp' goes from 1700000300 to 1700000000"):
        GraphSeries(pd.DataFrame({"timestamp": 1_700_000_000 + np.uint32([0, 300, 0]), "a": 1.0}))
    FRAME.tz_localize("Asia/Tokyo").to_hdf(tmp_path / "a.h5", key="df", format="table")
    with pytest.warns(UserWarning, match="time of day is in UTC"):
        assert_series(GraphSeries(tmp_path / "a.h5", missing=0), TIMES - pd.Timedelta(hours=9))
    with pytest.warns(UserWarning, match="no edge names 2 of the nodes"):
        GraphSeries(FRAME, graph=[[773869, 5], [76754, 5]])


def test_a_graph_pickle_runs_no_code_and_a_source_with_edges_takes_no_graph(tmp_path):
    (tmp_path / "g.pkl").write_bytes(pickle.dumps([print]))
    with pytest.raises(DataError, match=r"builtins\.print, which is refused"):
        GraphSeries(FRAME, graph=tmp_path / "g.pkl")
    for source in ({"observations": VALUES[..., None], "edges": []}, write(tmp_path / "a", FOLDER)):
        with pytest.raises(ValueError, match="hold their own edges"):
            GraphSeries(source, graph=[])


@pytest.mark.parametrize("form", [list, lambda edges: np.array(edges, object)])
def test_an_edge_list_may_mix_ids_that_are_numbers_and_text(form):
    series = GraphSeries(FRAME.set_axis(["a", 7, 8, "b"], axis=1), graph=form([[7, 8], ["a", 7], [8, "b"]]))
    assert series[0]["edges"].tolist() == [[1, 2], [0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([["a", "b"], ["b"]], "graph[1] is ['b'], but an edge is a pair of ids"),
        ([["a", None]], "graph[0] is ['a', None]"),
        ([[0, [1]]], "graph[0][1] has the shape (1,)"),
        (pd.DataFrame({"from": [["a"]], "to": ["b"]}), "column 'from' must hold one value a row"),
        (pd.DataFrame({"from": ["a"], "to": ["b"], "cost": [[1.0]]}), "column 'cost' must hold one value"),
    ],
)
def test_an_edge_list_of_another_shape_is_refused(graph, message):
    with pytest.raises(DataError, match=re.escape(message)):
        GraphSeries(FRAME.set_axis(list("abcd"), axis=1), graph=graph)


def test_a_matrix_whose_header_repeats_a_name_is_refused(tmp_path):
    write(tmp_path, {"g.csv": "0,x,0,0\n0,0,1,0\n0,0,0,2\n1,0,0,0\n"})
    with pytest.raises(DataError, match=r"g\.csv: .*'0'"):
        GraphSeries(FRAME, graph=tmp_path / "g.csv")
