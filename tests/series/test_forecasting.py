"""Targets, gaps, the packed layout, folds and scaling for each node."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pyarrow.compute as pc
import pytest
import scipy.sparse
import torch
from sklearn import preprocessing
from sklearn.model_selection import TimeSeriesSplit

import loader
from loader import DataError, GraphSeries
from loader.kind import Request, Settings
from tests.series.graphs import ATTRIBUTES, assert_fields, clock, epoch, random_graph, slow_batch


def slow_forecast(windows, steps, horizon, extent, scaler, missing):
    """`slow_batch`, with the steps after the window as targets, and gaps."""
    out = slow_batch(windows, steps + horizon, *extent)
    values, times = out["observations"], out["time_attrs"]
    seen = out["node_mask"][None, :, :, None] & ~np.isnan(values) & (values != missing)
    scaled = ((values - scaler.center) * (1 / scaler.scale)).astype(np.float32)
    return out | {
        "observations": np.where(seen, scaled, np.float32(0))[:steps],
        "targets": np.where(seen, values, np.float32(0))[steps:] if horizon else None,
        "observed": None if missing is None else seen[:steps],
        "targets_observed": seen[steps:] if horizon and missing is not None else None,
        "time_attrs": None if times is None else times[:steps],
        "targets_time_attrs": times[steps:] if horizon and times is not None else None,
    }


def slow_union(padded):
    nodes, edges = padded["node_mask"], padded["edge_mask"]
    offsets = np.r_[0, padded["num_nodes"].cumsum()]
    out = {name: padded[name] for name in ("time_attrs", "targets_time_attrs", "num_nodes", "num_edges")}
    for names, chosen in [
        (("observations", "targets", "observed", "targets_observed"), np.s_[:, nodes]),
        (("center_mask", "node_attrs"), nodes),
        (("edge_attrs",), edges),
    ]:
        out |= {name: None if padded[name] is None else padded[name][chosen] for name in names}
    shifted = padded["edges"] + offsets[:-1, None, None]
    return out | {"edge_index": shifted[edges].T, "offsets": offsets, "window_index": nodes.nonzero()[0]}


@pytest.mark.parametrize("seed", range(48))
def test_random_forecasting_batches_equal_a_slow_version(seed):
    random = np.random.default_rng(seed)
    high, stride, dimensions, world_size, horizon = random.integers([1, 1, 1, 1, 0], 4).tolist()
    layout, missing = ["padded", "fixed", "packed"][seed % 3], [None, -1.5, np.nan, 0][seed % 4]
    attributes = [name for name in ATTRIBUTES if random.random() < 0.6]
    sizes = random.integers([1, high + horizon, 0], [7, 14, 9], (random.integers(1, 4), 3))
    graphs = [random_graph(random, *size, dimensions, attributes) for size in sizes]
    for values in (graph["observations"] for graph in graphs if missing is not None):
        values[random.random(values.shape) < 0.3] = missing
        values[random.random(values.shape) < 0.1] = np.nan
    windows = [(g, s) for g, size in enumerate(sizes) for s in range(0, size[1] - high - horizon + 1, stride)]
    window = (1, high) if layout != "fixed" and seed % 5 == 0 else high
    dataset = GraphSeries(graphs, window=window, stride=stride, horizon=horizon, missing=missing)
    scaler = loader.Scaler(*random.uniform(1, 3, (2, dimensions)))
    options = {"batch_size": 5, "layout": layout, "scaler": scaler, "world_size": world_size}
    seen = []
    for rank in range(world_size):
        for batch in epoch(pickle.loads(pickle.dumps(dataset)), rank=rank, threads=seed % 7 // 5, **options):
            chosen = [windows[i] for i in batch.ids[batch.mask].tolist()]
            seen += chosen
            if not chosen:
                assert not batch.observations.any() and not batch.num_nodes.any()
                continue
            nodes, _, edges = (sizes if layout == "fixed" else sizes[[g for g, _ in chosen]]).max(axis=0)
            pairs, extent = [(graphs[g], s) for g, s in chosen], (len(batch.ids), nodes, edges)
            expected = slow_forecast(pairs, len(batch.observations), horizon, extent, scaler, missing)
            if "shared_edges" in vars(batch):  # A filler row then has the edges too, under a false mask.
                for name in ("edges", "reverse_edges", "reverse_indices", "edge_attrs"):
                    if expected[name] is not None:
                        expected[name][:] = expected[name][0]
            assert_fields(batch, slow_union(expected) if layout == "packed" else expected)
    assert sorted(seen) == windows


@pytest.mark.parametrize("layout", ["padded", "packed"])
def test_a_batch_does_not_depend_on_its_buffers_and_takes_repeated_rows(layout):
    random = np.random.default_rng(0)
    graphs = [random_graph(random, nodes, 9, nodes) for nodes in (2, 40)]
    kind = GraphSeries(graphs, window=3, horizon=2, missing=0)._selection.kind
    build = kind.builder(Settings(layout, 5, None, 0, True, None))
    chunk, rows = kind.read(0, np.arange(10)), np.array([7, 0, 7, 3, 7])
    clean, dirty = (vars(build(chunk, Request(rows, 4, 0, 0, empty))) for empty in (np.zeros, np.ones))
    np.testing.assert_equal(clean, dirty)


@pytest.mark.slow
def test_a_torch_geometric_layer_takes_the_packed_batch():
    from torch_geometric.data import Batch, Data
    from torch_geometric.nn import GCNConv

    random = np.random.default_rng(0)
    dataset = GraphSeries([random_graph(random, nodes, 6, 7) for nodes in (3, 5)], window=3, horizon=1)
    batch, layer = dataset.batch("packed"), GCNConv(2, 4)
    theirs = Batch.from_data_list(
        [Data(torch.tensor(w["observations"][:, -1]), torch.tensor(w["edges"].T)) for w in dataset]
    )
    assert batch.edge_index.equal(theirs.edge_index)
    assert batch.window_index.equal(theirs.batch) and batch.offsets.equal(theirs.ptr)
    result = layer(batch.observations, batch.edge_index)
    torch.testing.assert_close(result[-1], layer(theirs.x, theirs.edge_index))


def test_one_graph_is_held_once_also_in_the_validation_cache_and_in_compiled_code():
    graph = random_graph(np.random.default_rng(0), 4, 60, 9)
    with loader.BatchLoader(GraphSeries([graph, graph], window=3, horizon=1), 0.5, batch_size=8) as batches:
        found = [next(iter(batches)), *batches.validation, *batches.validation]
    for batch in found:
        for name in ("edges", "reverse_edges", "reverse_indices", "edge_attrs"):
            field = getattr(pickle.loads(pickle.dumps(batch.slice(0, 1))), name)
            assert len(field) == len(batch.ids) and field.untyped_storage().nbytes() == field[0].nbytes
    compiled = torch.compile(lambda batch: batch.edges + 1, backend="eager", fullgraph=True)
    assert compiled(found[0]).tolist() == [(graph["edges"] + 1).tolist()] * 8
    assert not hasattr(found[0], "edge_index")
    assert epoch(GraphSeries(graph, window=3))[0].edges.is_contiguous()


def steps_in(dataset):
    batch = dataset.batch()
    return sorted(set(torch.cat([batch.observations, batch.targets]).int().flatten().tolist()))


@pytest.mark.parametrize("window", [None, 4, (2, 4)])
def test_targets_never_cross_a_cut(window):
    parts = GraphSeries(clock(100), window=window, horizon=3).split(0.6, 0.2, 0.2)
    assert list(map(steps_in, parts)) == [list(range(*ends)) for ends in [(0, 60), (60, 80), (80, 100)]]
    example = parts[1][0]
    assert example["targets"][0, :, 0].tolist() == [example["observations"][0, -1, 0] + i for i in (1, 2, 3)]
    with pytest.raises(DataError, match=r"too short for .* and a horizon of 3"):
        GraphSeries(clock(100), window=window, horizon=3).split(0.97, 0.03)


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("k", [2, 5])
def test_folds_are_scikit_learns_forward_folds(window, k):
    folds = GraphSeries(clock(120), window=window, horizon=2).folds(k)
    expected = [[part.tolist() for part in pair] for pair in TimeSeriesSplit(k).split(range(120))]
    assert [list(map(steps_in, pair)) for pair in folds] == expected


def test_folds_by_graph_keep_graphs_whole():
    folds = GraphSeries([clock(9)] * 6, window=3, horizon=1).folds(3, by="graph")
    held = [set(validation.batch().columns["graph"].tolist()) for _, validation in folds]
    assert sorted(graph for graphs in held for graph in graphs) == list(range(6))
    assert [(len(train), len(validation)) for train, validation in folds] == [(24, 12)] * 3


@pytest.mark.parametrize("layout", ["packed", "fixed"])
def test_a_resampled_series_repeats_windows_and_has_no_further_views(layout):
    drawn = GraphSeries(clock(10, nodes=1), window=3, horizon=2).resampled(18)
    batches = epoch(drawn, batch_size=6, layout=layout, threads=2)
    assert sorted(i for batch in batches for i in batch.ids.tolist()) == sorted([*range(6)] * 3)
    assert all(batch.targets[0].flatten().tolist() == (batch.ids + 3).tolist() for batch in batches)
    for view in (lambda: drawn.split(0.5, 0.5), lambda: drawn.folds(2)):
        with pytest.raises(ValueError, match="no further views"):
            view()


def test_a_state_is_refused_with_another_horizon():
    state = loader.BatchLoader(GraphSeries(clock(20), horizon=2)).state_dict()
    with pytest.raises(ValueError, match="What differs: the data"):
        loader.BatchLoader(GraphSeries(clock(20), horizon=3)).load_state_dict(state)


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        (np.array([1, 2**31 - 1, 3]), 2**31 - 1),
        (np.float32([1, -999.9, 3]).astype(float), -999.9),
        (np.float32([1, -999.9, 3]), -999.9),
        (np.array([1, 1e300, 3]), 1e300),
        (np.array([1, np.inf, 3]), np.inf),
        (np.uint8([1, 255, 3]), 255),
        (np.ma.masked_equal([1, 7, 3], 7), np.nan),
        ([1, None, 3], 0),
    ],
)
def test_every_way_to_mark_a_gap(values, missing):
    observations = [[[v] for v in values]] if isinstance(values, list) else values[None, :, None]
    series = GraphSeries({"observations": observations, "edges": []}, missing=missing)
    batch = series.batch()
    assert batch.observations.flatten().tolist() == [1, 0, 3]
    assert batch.slice(1).observed.flatten().tolist() == [False, True]
    np.testing.assert_array_equal(series[0]["observations"].ravel(), [1, np.nan, 3])


def test_gaps_take_no_memory_of_their_own():
    values = np.random.default_rng(0).integers(0, 9, (20_000, 100)).astype(float)
    tracemalloc.start()
    try:
        GraphSeries(values, graph=[], window=12, horizon=12, missing=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak / (4 * values.size) < 1.4


@pytest.mark.parametrize("layout", ["padded", "packed"])
@pytest.mark.parametrize("per_node", [False, True])
@pytest.mark.parametrize("method", ["zscore", "robust"])
def test_gaps_stay_out_of_the_scaler_which_may_be_for_each_node(method, per_node, layout):
    random = np.random.default_rng(0)
    values = random.normal([[50, 9], [20, 7], [80, 8]], 5, (100, 3, 2)).astype(np.float32)
    values[random.random(values.shape) < 0.2] = 0
    train, late = GraphSeries(values, graph=[], window=4, horizon=2, missing=0).split(0.8, 0.2)
    scaler = loader.fit_scaler(train, method, per_node=per_node)
    rows = np.where(values == 0, np.nan, values).astype(float).reshape(100, -1, 6 if per_node else 2)
    theirs = preprocessing.StandardScaler() if method == "zscore" else preprocessing.RobustScaler()
    scaled = theirs.fit(np.concatenate(rows[:80])).transform(np.concatenate(rows)).reshape(values.shape)
    batch = late.batch(layout, scaler)
    steps = np.arange(4)[:, None] + late.ids
    np.testing.assert_allclose(batch.observations.view(4, -1, 3, 2), np.nan_to_num(scaled)[steps], atol=1e-6)
    restored = scaler.inverse_transform(batch.observations.view(4, -1, 3, 2))
    np.testing.assert_allclose(restored * batch.observed.view_as(restored), values[steps], atol=1e-4)


def test_a_node_without_a_reading_is_scaled_as_all_nodes_are():
    series = GraphSeries([[1, 0, 10], [3, 0, 30]], graph=[], missing=0)
    scaler = loader.fit_scaler(series, "zscore", per_node=True)
    assert scaler.center.tolist() == [[2], [11], [20]]
    np.testing.assert_allclose(scaler.scale.ravel(), [1, np.std([1, 3, 10, 30]), 10])


def test_scaling_each_node_needs_the_same_nodes():
    with pytest.raises(DataError, match="graph 1: its 3 nodes are not the 2"):
        loader.fit_scaler(GraphSeries([clock(5), clock(5, nodes=3)]), per_node=True)
    with pytest.raises(ValueError, match="for each of 2 nodes, but the data has 3"):
        GraphSeries(clock(5, nodes=3)).batch(scaler=loader.fit_scaler(GraphSeries(clock(5)), per_node=True))


@pytest.mark.parametrize("convert", [np.array, torch.tensor, list, scipy.sparse.csc_array])
def test_an_adjacency_matrix_gives_edges_from_row_to_column(convert):
    matrix = convert([[0, 2.0, 3], [0, 0, 0], [4, 0, 5]])
    for series in (
        GraphSeries({"observations": np.ones((3, 5, 1)), "adjacency": matrix}),
        GraphSeries(np.ones((5, 3)), graph=matrix),
    ):
        assert series[0]["edges"].tolist() == [[0, 1], [0, 2], [2, 0], [2, 2]]
        assert series[0]["edge_attrs"].tolist() == [[2], [3], [4], [5]]


def test_unknown_keys_and_time_first_observations_are_pointed_out():
    with pytest.warns(UserWarning, match="ignored: 'mask', 'targets'") as caught:
        GraphSeries([clock(5, mask=1), clock(5, targets=2)])
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="taken as 500 nodes at 4 times, but the edges reach only node 3"):
        GraphSeries({"observations": np.ones((500, 4, 1)), "edges": [[0, 1], [2, 3]]})
    with pytest.raises(DataError, match="fits the second axis"):
        GraphSeries({"observations": np.ones((500, 4, 1)), "adjacency": np.eye(4)})
    with warnings.catch_warnings(action="error"):
        GraphSeries(clock(4, nodes=500))


def test_a_batch_takes_the_shapes_of_another_or_says_what_does_not_fit():
    random = np.random.default_rng(0)
    small, large, larger = (random_graph(random, size, 6, size) for size in (2, 5, 6))
    options = {"window": 3, "horizon": 1}
    like = epoch(GraphSeries([small, large], **options), layout="fixed", batch_size=7)[0]
    batch = GraphSeries([small, larger], **options).where(pc.field("graph") == 0).batch(like=like)
    unscaled = loader.Scaler([0, 0], [1, 1])
    assert_fields(batch, slow_forecast([(small, s) for s in range(3)], 3, 1, (7, 5, 5), unscaled, None))
    assert vars(GraphSeries(small, **options).batch(like=like)).keys() == vars(like).keys()
    for series, message in [
        (GraphSeries(larger, **options), "6 nodes and 6 edges do not fit"),
        (GraphSeries(small, window=2, horizon=1), "steps: 2, against 3"),
        (GraphSeries(small, window=3), "horizon: 0, against 1"),
        (GraphSeries(small, missing=0, **options), "missing="),
        (GraphSeries({**small, "node_attrs": None}, **options), "widths of node_attrs"),
    ]:
        with pytest.raises(DataError, match=message):
            series.batch(like=like)
