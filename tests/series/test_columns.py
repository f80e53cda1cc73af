"""Forecasting from a plain table: choosing its nodes, time and targets, and opening another alike."""

import json

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import torch

import loader
from loader import DataError, GraphSeries, reopen
from tests.series.graphs import epoch

HOURS = pd.date_range("2024-03-04", periods=30, freq="h")
VALUES = np.random.default_rng(0).integers(1, 99, (30, 3)) / 4 + [0, 100, 1000]
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"]).assign(when=HOURS)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def readings(series):
    """(T, N) of the first window."""
    return series[0]["observations"][..., 0].T


def test_tables_and_arrays_need_no_graph(tmp_path):
    (tmp_path / "one").mkdir()
    for name in ("data.csv", "one/load.csv"):
        FRAME.to_csv(tmp_path / name, index=False)
    paths = [tmp_path / name for name in ("data.csv", "one", "one/*.csv")]
    for source in (*paths, VALUES, VALUES.tolist(), torch.tensor(VALUES)):
        series = GraphSeries(source)
        np.testing.assert_array_equal(readings(series), VALUES)
        assert series.batch().edges.shape == (1, 0, 2)


def test_columns_pick_and_order_the_nodes_and_the_graph_follows():
    frame = FRAME.assign(remark="fine", step=7.0)
    series = GraphSeries(frame, columns=["c", "step", "a"], graph=[["a", "c"]])
    assert series.node_names == ["c", "step", "a"] and series[0]["edges"].tolist() == [[2, 0]]
    np.testing.assert_array_equal(readings(series), frame[["c", "step", "a"]])
    numbered = GraphSeries(pd.DataFrame(VALUES, columns=[7, 8, 9]), columns=[9, 7])
    np.testing.assert_array_equal(readings(numbered), VALUES[:, [2, 0]])


def test_defined_columns_are_nodes_after_the_stored_ones_or_the_time():
    frame = FRAME.assign(when=HOURS.strftime("%d.%m.%Y %H"))
    define = {"sum": lambda a, b: a + b, "when": pc.strptime(pc.field("when"), "%d.%m.%Y %H", "s")}
    series = GraphSeries(frame, define=define)
    assert series.node_names == ["a", "b", "c", "sum"]
    np.testing.assert_array_equal(readings(series)[:, 3], VALUES[:, 0] + VALUES[:, 1])
    np.testing.assert_allclose(series[0]["time_attrs"][:, 0], HOURS.hour / 24, atol=1e-7)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_targets_are_those_nodes_alone_in_the_order_given(tmp_path, layout):
    values = np.stack([VALUES, VALUES[::-1]])
    values[:, ::4, 2] = 0
    for number, table in enumerate(values):
        pd.DataFrame(table, HOURS, list("abc")).iloc[:, :: 1 - 2 * number].to_csv(tmp_path / f"{number}.csv")
    series = GraphSeries(tmp_path, window=5, horizon=2, targets=["c", "a"], missing=0)
    scaler, seen = loader.fit_scaler(series, per_node=True), 0
    for batch in epoch(series, batch_size=13, layout=layout, scaler=scaler):
        graphs, starts = (batch.columns[name][batch.mask].numpy() for name in ("graph", "start"))
        expected = values[graphs, starts + np.array([[5], [6]])][..., [2, 0]]
        found, observed = (field.reshape(2, -1, 2) for field in (batch.targets, batch.targets_observed))
        np.testing.assert_array_equal(found[:, : len(graphs)], expected)
        assert observed.equal(found != 0) and not found[:, len(graphs) :].any()
        assert batch.observations.shape[-2] * 2 == batch.targets.shape[-2] * 3
        seen += len(graphs)
    assert seen == 2 * 24
    np.testing.assert_array_equal(
        series[1]["targets"][..., 0].T, np.where(values, values, np.nan)[0, 6:8, ::-2]
    )


@pytest.mark.parametrize(
    ("source", "targets", "nodes"),
    [
        (FRAME, "c", [2]),
        (FRAME, ["C", "b"], [2, 1]),
        (VALUES, [1], [1]),
        (VALUES, 2, [2]),
        (VALUES, [2, 0, 1], [2, 0, 1]),
    ],
)
def test_a_scaler_for_each_node_is_matched_to_the_targets(source, targets, nodes):
    series = GraphSeries(source, window=4, horizon=6, targets=targets)
    scaler = loader.fit_scaler(series, "zscore", per_node=True).matched(targets)
    scaled = ((VALUES - VALUES.mean(0)) / VALUES.std(0))[4:10, nodes, None]
    np.testing.assert_allclose(scaler.inverse_transform(scaled), series.batch().targets[:, 0], 1e-5)


def test_like_and_a_state_tell_other_targets():
    one, other, both = (GraphSeries(FRAME, window=4, horizon=1, targets=t) for t in ("a", "b", ["a", "b"]))
    with pytest.raises(DataError, match="number of targets=: 2, against 1"):
        both.batch(like=one.batch("fixed"))
    assert other.batch(like=one.batch("fixed")).targets.shape == (1, 26, 1, 1)
    with loader.BatchLoader(one) as first, loader.BatchLoader(other) as second, pytest.raises(ValueError):
        second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["a", "A"]}, "one column twice"),
        ({"columns": []}, "at least one node"),
        ({"columns": {"a", "b"}}, "in order, not a set"),
        ({"columns": 1.5}, "distinct column names"),
        ({"columns": ["a", "when"]}, "'when' holds timestamp"),
        ({"time": "then"}, "no column 'then'. Did you mean 'when'"),
    ],
)
def test_names_that_cannot_serve_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GraphSeries(FRAME, **options)


def settled(series):
    return json.loads(json.dumps(series.recipe, sort_keys=True, allow_nan=False))


def test_what_was_settled_opens_a_shuffled_file_alike(tmp_path):
    frame = FRAME.assign(checked=HOURS[::-1])
    files = {"train": frame, "shuffled": frame.assign(d=1.5).iloc[:, ::-1], "short": frame.drop(columns="b")}
    for name, table in files.items():
        table.to_csv(tmp_path / f"{name}.csv", sep="|", index=False)
    options = {"window": (2, 4), "stride": 2, "horizon": 3, "targets": "b", "missing": np.nan}
    csv, graph = {"delimiter": "|", "nulls": ("?",)}, [["c", "a"]]
    train = GraphSeries(tmp_path / "train.csv", graph=graph, csv=csv, **options)
    recipe = settled(train.split(0.5, 0.5)[0])
    other = reopen(recipe, tmp_path / "shuffled.csv", graph=graph)
    assert other.node_names == ["a", "b", "c"] and other.recipe == recipe
    for name in ("observations", "observed", "targets", "time_attrs", "edges"):
        assert getattr(other.batch(), name).equal(getattr(train.batch(), name))
    with pytest.raises(DataError, match=r"short\.csv: no column 'b'"):
        reopen(recipe, tmp_path / "short.csv", graph=graph)


def test_a_frame_with_its_time_in_the_index_settles_any_format(tmp_path):
    frame = FRAME.set_index("when")
    frame.iloc[:, ::-1].to_hdf(tmp_path / "a.h5", key="df")
    frame.iloc[:, ::-1].to_csv(tmp_path / "a.csv", index_label="stamp")
    train = GraphSeries(frame)
    for name in ("a.h5", "a.csv"):
        batch = reopen(settled(train), tmp_path / name).batch()
        assert batch.observations.equal(train.batch().observations)
        assert batch.time_attrs.equal(train.batch().time_attrs)


def test_nodes_without_names_and_formulas_are_settled_too():
    for source in (VALUES, {"observations": VALUES.T[..., None], "edges": []}):
        recipe = settled(GraphSeries(source, window=3, horizon=1, targets=2))
        assert reopen(recipe, source)[0]["targets"].tolist() == [[[VALUES[3, 2]]]]
    define = {"twice": pc.field("a") * 2}
    recipe = settled(GraphSeries(FRAME, define=define))
    assert reopen(recipe, FRAME.iloc[:, ::-1], define=define).node_names == ["a", "b", "c", "twice"]
    with pytest.raises(ValueError, match="again in define=: 'twice'"):
        reopen(recipe, FRAME)
