"""Each message that names a keyword is provoked, and then its advice is followed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse
import torch
from sklearn.preprocessing import StandardScaler

import loader
from loader import DataError, GraphSeries
from tests.series.graphs import clock, epoch
from tests.series.test_files import FOLDER, write

HOURS = pd.date_range("2024-03-04", periods=6, freq="h")
LOAD = [3.0, 1, 4, 1, 5, 9]
FRAME = pd.DataFrame({"a": LOAD, "b": LOAD[::-1]})

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def stamped(**columns):
    return pd.DataFrame({**columns, "a": LOAD})


STRPTIME = "define={'date': pc.strptime(pc.field('date'), '%d/%m/%Y', 's')}"
DAYS = pd.date_range("2024-03-04", periods=6).strftime("%d/%m/%Y")
CUBE = np.ones((9, 2, 1))


@pytest.mark.parametrize(
    ("source", "options", "advice", "cure"),
    [
        (stamped(Year=range(6)), {}, "time='Year'", {"time": "Year"}),
        (stamped(Year=range(6)), {}, "nodes with columns=", {"columns": ["a"]}),
        (stamped(shop=list("uvwxyz")), {}, "nodes with columns=", {"columns": ["a"]}),
        (
            stamped(date=DAYS),
            {},
            STRPTIME,
            {"define": {"date": pc.strptime(pc.field("date"), "%d/%m/%Y", "s")}},
        ),
        (
            stamped(time=1_600_000_000 + np.arange(6)),
            {},
            "define={'time': pc.field('time').cast(pa.timestamp('s'))}",
            {"define": {"time": pc.field("time").cast(pa.timestamp("s"))}},
        ),
        (
            stamped(time=HOURS - HOURS[0]),
            {},
            "Make dates of them with define=",
            {"define": {"time": lambda time: np.datetime64("2024-03-04") + time}},
        ),
        (stamped(date=HOURS[::-1]), {}, "pass time=[]", {"time": []}),
        (stamped(step=[0, 1, 2] * 2), {}, "pass time=[]", {"time": []}),
        (
            stamped(y=2024, m=3, d=range(1, 7)),
            {"time": ["y", "m", "d"], "columns": "a"},
            "into one with define=",
            {"time": "t", "define": {"t": lambda y, m, d: pd.to_datetime({"year": y, "month": m, "day": d})}},
        ),
        (FRAME, {"targets": "a"}, "needs horizon=", {"horizon": 1}),
        (FRAME, {"targets": "b", "horizon": 1, "columns": "a"}, "columns= chooses", {"columns": ["a", "b"]}),
        (FRAME, {"stride": 2}, "stride needs a window", {"window": 2}),
        (FRAME, {"missing": "none"}, 'float("nan")', {"missing": float("nan")}),
        (FRAME.mask(FRAME > 8), {}, 'missing=float("nan")', {"missing": float("nan")}),
        (np.array([[1, np.nan]]), {}, 'missing=float("nan")', {"missing": float("nan")}),
        (stamped(tags=[[1]] * 6), {}, "with columns=", {"columns": "a"}),
        ([FRAME, FRAME], {}, "np.stack(tables)", {"source": np.stack([FRAME, FRAME])}),
        (CUBE, {"columns": "a"}, "columns=None", {"columns": None}),
        (clock(4), {"graph": [], "time": "t"}, "leave them out", {"graph": None, "time": None}),
        (CUBE, {"graph": [[0, 1], [1, 1]]}, 'graph={"edges"', {"graph": {"edges": [[0, 1], [1, 1]]}}),
        (CUBE, {"graph": [[0, 1], [1, 1]]}, 'graph={"adjacency"', {"graph": {"adjacency": [[0, 1], [1, 1]]}}),
        (
            FRAME.set_axis([1, 2], axis=1),
            {"graph": [[0, 1]]},
            'graph={"edges"',
            {"graph": {"edges": [[0, 1]]}},
        ),
        (
            {"observations": CUBE, "adjacency": np.eye(2)},
            {},
            "as the source itself, with graph=",
            {"source": CUBE, "graph": np.eye(2)},
        ),
        (clock(4, mask=1), {}, "from horizon=", {"source": clock(4), "horizon": 1, "missing": 0}),
    ],
)
def test_the_keyword_that_a_message_names_opens_the_data_without_a_word(source, options, advice, cure):
    with pytest.raises((ValueError, TypeError, UserWarning)) as caught:
        GraphSeries(source, **options)
    assert advice in str(caught.value)
    assert GraphSeries(**{"source": source, **options, **cure}).batch().observations.numel()


def test_a_time_in_text_of_another_name_is_named_and_then_converted():
    frame = stamped(ds=DAYS)
    with pytest.raises(DataError, match="pass time='ds'"):
        GraphSeries(frame)
    with pytest.warns(UserWarning, match=r"define=\{'ds': pc.strptime"):
        GraphSeries(frame, time="ds")
    series = GraphSeries(frame, time="ds", define={"ds": pc.strptime(pc.field("ds"), "%d/%m/%Y", "s")})
    np.testing.assert_allclose(series[0]["time_attrs"][:, 1], np.arange(6) / 7, atol=1e-7)


@pytest.mark.parametrize(("name", "clock_times"), [("Time", HOURS.time), ("hour", HOURS.hour)])
def test_a_date_is_joined_with_its_time_of_day(tmp_path, name, clock_times):
    stamped(Date=HOURS.date, **{name: clock_times}).to_csv(tmp_path / "a.csv", index=False)
    for source in (tmp_path / "a.csv", pd.read_csv(tmp_path / "a.csv")):
        with pytest.raises((DataError, UserWarning), match=rf"pass time=\['Date', '{name}'\]"):
            GraphSeries(source)
        series = GraphSeries(source, time=["Date", name])
        assert series.node_names == ["a"]
        np.testing.assert_allclose(series[0]["time_attrs"][:, 0], np.arange(6) / 24, atol=1e-7)


@pytest.mark.parametrize("length", [9, 4])
def test_one_of_several_arrays_is_named_with_columns(tmp_path, length):
    np.savez(tmp_path / "a.npz", flow=np.zeros((length, 2)), speed=CUBE)
    with pytest.raises(DataError, match="columns="):
        GraphSeries(tmp_path / "a.npz")
    np.testing.assert_array_equal(
        GraphSeries(tmp_path / "a.npz", columns="speed").batch().observations[:, 0], CUBE
    )


@pytest.mark.parametrize("more", [{}, {"x_offsets": np.arange(3)[:, None]}])
@pytest.mark.parametrize("columns", [None, ["x"]])
def test_windows_that_are_already_cut_open_as_a_table(tmp_path, more, columns):
    windows = np.arange(5 * 3 * 4 * 2.0).reshape(5, 3, 4, 2)
    np.savez(tmp_path / "a.npz", x=windows, y=-windows, **more)
    with pytest.raises(DataError, match=r'loader\.Table\(source, columns=\["x"\], label="y"\)'):
        GraphSeries(tmp_path / "a.npz", columns=columns)
    batch = loader.Table(tmp_path / "a.npz", columns=["x"], label="y").batch()
    np.testing.assert_array_equal(batch.features.reshape(windows.shape), windows)
    np.testing.assert_array_equal(batch.labels, -windows)


def test_a_table_called_data_is_told_from_a_graphs_folder(tmp_path):
    write(tmp_path / "table", {"data.csv": "7,8\n1,2\n"})
    write(tmp_path / "graph", FOLDER)
    for path in ("table", "graph/data.csv"):
        with pytest.raises(DataError, match=r"name their files and pass graph=\[\]"):
            GraphSeries(tmp_path / path)
    with pytest.raises(DataError, match=r'csv=\{"header": True\} or csv=\{"header": False\}'):
        GraphSeries(tmp_path / "table/data.csv", graph=[])
    for header, steps in [(True, 1), (False, 2)]:
        series = GraphSeries(tmp_path / "table/data.csv", graph=[], csv={"header": header})
        assert len(series.batch().observations) == steps


def test_graphs_of_one_step_are_split_whole():
    series = GraphSeries([clock(1) for _ in range(10)])
    for cut in (lambda: series.split(0.8, 0.2), lambda: series.folds(2)):
        with pytest.raises(DataError, match=r'; deal out whole graphs, as in split\(0.8, 0.2, by="graph"\)$'):
            cut()
    assert list(map(len, series.split(0.8, 0.2, by="graph"))) == [8, 2]


@pytest.mark.parametrize(
    ("options", "advice", "cure"),
    [
        ({"window": 4}, "a shorter window$", {"window": 2}),
        ({"horizon": 5}, "a shorter horizon$", {"horizon": 1}),
    ],
)
def test_one_series_is_split_with_shorter_windows(options, advice, cure):
    with pytest.raises(DataError, match=advice):
        GraphSeries(clock(10), **options).split(0.8, 0.2)
    assert all(GraphSeries(clock(10), **cure).split(0.8, 0.2))


def test_series_of_unequal_lengths_take_a_window_or_batches_of_one():
    graphs = [clock(3), clock(4)]
    with pytest.raises(DataError, match="give a window, or use batch_size=1"):
        epoch(GraphSeries(graphs))
    assert len(epoch(GraphSeries(graphs), batch_size=1)) == 2
    with pytest.raises(DataError, match=r'layout="fixed" cannot.*give a window'):
        epoch(GraphSeries(graphs), layout="fixed")
    with pytest.raises(ValueError, match='layout="fixed" needs one window length'):
        epoch(GraphSeries(graphs, window=(1, 2)), layout="fixed")
    assert epoch(GraphSeries(graphs, window=2), layout="fixed")[0].mask.sum() == 5


def test_too_much_padding_is_avoided_by_packing_or_smaller_batches():
    series = GraphSeries([clock(1, nodes=10**5), *[clock(1)] * 4000])
    with pytest.raises(DataError, match='Use layout="packed", or a smaller batch_size'):
        series.batch()
    assert series.batch("packed").observations.shape == (1, 108_000, 1)
    assert len(epoch(series, batch_size=50)) == 81


def test_graphs_of_other_nodes_are_opened_apart_for_targets():
    graphs = [clock(4), clock(4, nodes=3)]
    with pytest.raises(DataError, match="targets= cannot pick from both; open them apart"):
        GraphSeries(graphs, horizon=1, targets=1)
    assert [GraphSeries(graph, horizon=1, targets=1)[0]["targets"].item() for graph in graphs] == [3, 3]


def test_a_scaler_for_each_node_warns_of_an_axis_that_may_be_time():
    scaler = loader.Scaler([[10], [20]], [[1], [1]], ["a", "b"])
    for shape in [(4, 6, 1), (6, 1)]:
        with pytest.warns(UserWarning, match=r"unflatten\(-2, \(-1, 2\)\).*scaler\.matched\(targets\)"):
            packed = scaler.inverse_transform(torch.zeros(shape))
        assert scaler.inverse_transform(torch.zeros(shape).unflatten(-2, (-1, 2))).view(shape).equal(packed)
        assert (scaler.matched(["b"]).inverse_transform(torch.zeros(shape)) == 20).all()
    with pytest.raises(ValueError, match=r"scaler\.matched\(targets\)"):
        scaler.inverse_transform(torch.zeros(4, 5, 1))
    with pytest.raises(DataError, match="the scaler: no node 'c'"):
        scaler.matched(["c"])


def test_a_scalers_names_put_nodes_and_features_in_its_order():
    swapped, scaler = FRAME[["b", "a"]], loader.fit_scaler(GraphSeries(FRAME), per_node=True)
    with pytest.warns(UserWarning, match=r"columns=scaler\.names"):
        GraphSeries(swapped).batch(scaler=scaler)
    expected = GraphSeries(FRAME).batch(scaler=scaler).observations
    assert GraphSeries(swapped, columns=scaler.names).batch(scaler=scaler).observations.equal(expected)
    for scaler in (loader.fit_scaler(loader.Table(FRAME), "zscore"), StandardScaler().fit(FRAME)):
        with pytest.raises((ValueError, UserWarning), match="columns="):
            loader.Table(swapped).batch(scaler=scaler)
        found = loader.Table(swapped, columns=["a", "b"]).batch(scaler=scaler).features
        np.testing.assert_allclose(found, StandardScaler().fit_transform(FRAME), atol=1e-6)


def test_a_scaler_without_names_goes_by_position_and_maxabs_keeps_data_sparse():
    scaler = loader.Scaler([1, 2], [1, 1], ["x", "y"])
    with pytest.warns(UserWarning, match=r"scaler\.names = None"):
        scaler.transform(FRAME)
    scaler.names = None
    np.testing.assert_array_equal(scaler.transform(FRAME), FRAME - [1, 2])
    matrix = scipy.sparse.csr_array(FRAME.to_numpy())
    with pytest.raises(ValueError, match='method="maxabs"'):
        scaler.transform(matrix)
    assert loader.fit_scaler(loader.Table(matrix), method="maxabs").transform(matrix).max() == 1
