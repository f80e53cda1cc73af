import warnings
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pytest
from sklearn import preprocessing

import loader
from loader import DataError, GraphSeries
from tests.series.graphs import clock, epoch, random_graph, times_in


def span(start, stop):
    return list(range(start, stop))


@pytest.mark.parametrize("window", [None, 1, 7])
def test_each_graph_is_cut_in_time_earliest_first(window):
    parts = GraphSeries([clock(100), clock(50)], window=window).split(0.6, 0.2, 0.2)
    assert [times_in(part) for part in parts] == [
        {0: span(0, 60), 1: span(0, 30)},
        {0: span(60, 80), 1: span(30, 40)},
        {0: span(80, 100), 1: span(40, 50)},
    ]


@pytest.mark.parametrize("seed", range(30))
def test_a_part_has_exactly_the_windows_that_fit_between_its_cuts(seed):
    random = np.random.default_rng(seed)
    window, stride = random.integers(1, 9, 2).tolist()
    times = random.integers(80, 150, 3).tolist()
    first, second = random.uniform(0.2, 0.4, 2)
    dataset = GraphSeries([clock(t) for t in times], window=window, stride=stride)
    windows = [(t, s) for t in times for s in range(0, t - window + 1, stride)]
    shares = pairwise([0, first, first + second, 1])
    for part, (low, high) in zip(dataset.split(first, second, 1 - first - second), shares, strict=True):
        fitting = [i for i, (t, s) in enumerate(windows) if round(low * t) <= s <= round(high * t) - window]
        assert part.ids.tolist() == fitting


@pytest.mark.parametrize("seed", range(20))
def test_parts_of_any_view_share_no_time(seed):
    random = np.random.default_rng(seed)
    window, stride = random.integers(1, 6, 2).tolist()
    dataset = GraphSeries([clock(400), clock(300)], window=window, stride=stride)
    view = dataset.where(pc.field("start").isin(random.choice(400, 150)))
    early, late = view.split(0.7, 0.3)
    assert set(early.ids) | set(late.ids) <= set(view.ids)
    assert len(early) + len(late) >= len(view) - 2 * (window - 1)
    before, after = times_in(early), times_in(late)
    assert all(before[graph][-1] < after[graph][0] for graph in (0, 1))


@pytest.mark.parametrize("window", [None, 5, (2, 5)])
def test_no_validation_time_is_in_a_training_window(window):
    train, _ = GraphSeries(clock(125), window=window).split(0.8, 0.2)
    with loader.BatchLoader(train, 0.2, batch_size=4) as batches:
        assert max(batch.observations.max() for batch in batches) < 80
        held = {t for batch in batches.validation for t in batch.observations.flatten().tolist()}
    assert sorted(held) == span(80, 100)


@pytest.mark.parametrize("window", [None, 4])
def test_a_later_part_of_chosen_graphs_splits_again(window):
    late = GraphSeries([clock(30), clock(100)], window=window).split(0.6, 0.4)[1]
    parts = late.where(pc.field("graph") == 1).split(0.25, 0.5)
    assert [times_in(part) for part in parts] == [{1: span(60, 70)}, {1: span(70, 90)}]
    assert parts[1][0]["start"] == parts[1][0]["observations"][0, 0, 0] == 70


def test_fractions_are_shares_of_the_time_that_a_view_has_left():
    dataset = GraphSeries(clock(1000), window=5)
    assert times_in(dataset.head(46).split(0.8, 0.2)[1]) == {0: span(40, 50)}
    ends = dataset.where((pc.field("start") <= 75) | (pc.field("start") >= 980))
    assert times_in(ends.split(0.7, 0.3)[1]) == {0: span(70, 80) + span(980, 1000)}


def test_splitting_by_graph_keeps_graphs_whole_and_class_shares():
    dataset = GraphSeries([clock(10, label=g % 2) for g in range(8)], window=3)
    parts = dataset.split(0.75, 0.25, by="graph")
    seen, unseen = map(times_in, parts)
    assert sorted([*seen, *unseen]) == span(0, 8) and sorted(g % 2 for g in unseen) == [0, 1]
    assert list(map(len, parts)) == [48, 16]


@pytest.mark.parametrize(("window", "need"), [(12, "a window of 12 steps"), (None, "one step")])
def test_a_part_too_short_for_a_window_is_refused_unless_its_fraction_is_zero(window, need):
    dataset = GraphSeries(clock(40), window=window)
    with pytest.raises(DataError, match=rf"fraction 0\.01 of 40 steps is too short for {need}"):
        dataset.split(0.99, 0.01)
    with warnings.catch_warnings(action="error"):
        assert list(map(len, dataset.split(1, 0))) == [len(dataset), 0]
        assert list(map(len, dataset.head(0).split(0.5, 0.5))) == [0, 0]


def test_a_graph_that_a_part_leaves_out_is_named():
    with pytest.warns(UserWarning, match=r"graph 1: .*too short.*leaves out 1 of the graphs"):
        _, late = GraphSeries([clock(100), clock(20)], window=10).split(0.8, 0.2)
    assert times_in(late) == {0: span(80, 100)}


def test_a_series_shorter_than_the_horizon_counts_as_no_steps_in_its_part():
    with pytest.warns(UserWarning, match="leaves out 1 of the graphs"):
        _, late = GraphSeries([clock(100), clock(10)], horizon=3).split(0.8, 0.2)
    assert "series of 0 to 17 steps" in repr(late)


def test_a_state_resumes_only_on_the_same_stretch_of_the_same_data():
    early, late = GraphSeries(clock(10)).split(0.5, 0.5)
    state = loader.BatchLoader(early).state_dict()
    loader.BatchLoader(GraphSeries(clock(10)).split(0.5)[0]).load_state_dict(state)
    changed = clock(10, observations=clock(10)["observations"] + 1)
    for other in (late, GraphSeries(changed).split(0.5)[0]):
        with pytest.raises(ValueError, match="What differs: the data"):
            loader.BatchLoader(other).load_state_dict(state)


@pytest.mark.parametrize("method", ["zscore", "robust"])
@pytest.mark.parametrize(
    ("window", "stride", "covered"),
    [(None, 1, span(0, 20)), (6, 1, span(0, 20)), ((1, 6), 4, span(0, 18)), (2, 9, [0, 1, 9, 10, 18, 19])],
)
def test_the_scaler_counts_each_covered_training_time_once(method, window, stride, covered):
    random = np.random.default_rng(0)
    graphs = [random_graph(random, nodes, 40, 3) for nodes in (2, 5)]
    train, _ = GraphSeries(graphs, window=window, stride=stride).split(0.5, 0.5)
    rows = np.concatenate([graph["observations"][:, covered].reshape(-1, 2) for graph in graphs], dtype=float)
    fitter = preprocessing.StandardScaler() if method == "zscore" else preprocessing.RobustScaler()
    scaled = loader.fit_scaler(train, method).transform(rows)
    np.testing.assert_allclose(scaled, fitter.fit_transform(rows), atol=1e-12)


def test_scaling_is_applied_once_spares_padding_and_attributes_and_inverts():
    random = np.random.default_rng(1)
    graphs = [random_graph(random, nodes, 50, 3) for nodes in (2, 5)]
    for graph in graphs:
        graph["observations"][..., 1] = 7
    train, validation = GraphSeries(graphs, window=4).split(0.8, 0.2)
    scaler = loader.fit_scaler(train, "zscore")
    assert (scaler.center[1], scaler.scale[1]) == (7, 1)
    options = {"batch_size": 16, "layout": "fixed", "shuffle": False}
    with loader.BatchLoader(train, validation, scaler=scaler, **options) as batches:
        scaled = [batch for _ in range(2) for batch in (*batches, *batches.validation)]
    for batch, raw in zip(scaled, 2 * (epoch(train, **options) + epoch(validation, **options)), strict=True):
        values, expected = batch.observations[:, batch.node_mask], raw.observations[:, raw.node_mask]
        np.testing.assert_allclose(values, (expected.numpy() - scaler.center) / scaler.scale, rtol=1e-6)
        np.testing.assert_allclose(scaler.inverse_transform(values), expected, atol=1e-5)
        assert not batch.observations[:, ~batch.node_mask].any() and batch.time_attrs.equal(raw.time_attrs)
    assert all((graph["observations"][..., 1] == 7).all() for graph in graphs)


def test_a_scaler_of_another_width_is_refused():
    with pytest.raises(ValueError, match="the scaler has 2 features, but an observation has 1"):
        loader.BatchLoader(GraphSeries(clock(5)), scaler=loader.Scaler([0, 0], [1, 1]))
