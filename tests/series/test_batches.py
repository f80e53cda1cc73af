import copy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import loader
from loader import DataError, GraphSeries
from tests.series.graphs import ATTRIBUTES, assert_fields, clock, epoch, random_graph, slow_batch


def test_three_graphs_equal_the_reference_batch():
    stored = np.load(Path(__file__).parents[1] / "fixtures" / "references" / "three_graphs.npz")
    graphs = [{name[4:]: stored[name] for name in stored if name.startswith(f"in{g}_")} for g in range(3)]
    expected = {name[4:]: stored[name] for name in stored if name.startswith("out_")}
    (batch,) = epoch(GraphSeries(graphs), shuffle=False)
    assert len(expected) == 10
    assert_fields(batch, {name: v.astype(bool) if "mask" in name else v for name, v in expected.items()})


def test_reverse_edges_are_swapped_and_sorted():
    (batch,) = epoch(GraphSeries(clock(3, nodes=3, edges=[[0, 1], [0, 2], [1, 0], [2, 1]])))
    assert batch.reverse_edges.tolist() == [[[0, 1], [1, 0], [1, 2], [2, 0]]]
    assert batch.reverse_indices.tolist() == [[2, 0, 3, 1]]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_the_batches_of_a_slow_version(seed):
    random = np.random.default_rng(seed)
    high, stride, dimensions, world_size = random.integers(1, [6, 4, 4, 4]).tolist()
    attributes = [name for name in ATTRIBUTES if random.random() < 0.6]
    sizes = random.integers([1, high, 0], [7, 14, 9], (random.integers(1, 5), 3))
    graphs = [random_graph(random, *size, dimensions, attributes) for size in sizes]
    graphs[0]["center_mask"] = random.random(sizes[0, 0]) < 0.5
    windows = [(g, s) for g, size in enumerate(sizes) for s in range(0, size[1] - high + 1, stride)]
    layout = ["padded", "fixed"][seed % 2]
    dataset = GraphSeries(graphs, window=(1, high) if seed % 4 == 0 else high, stride=stride)
    options = {"batch_size": 5, "layout": layout, "chunk_size": 10 if seed % 3 else None, "seed": seed}
    seen = []
    for rank in range(world_size):
        for batch in epoch(dataset, rank=rank, world_size=world_size, threads=seed % 5 // 3, **options):
            ids = batch.ids[batch.mask].tolist()
            seen += ids
            if not ids:
                assert not batch.node_mask.any() and not batch.observations.any()
                continue
            chosen = [windows[i] for i in ids]
            nodes, _, edges = (sizes if layout == "fixed" else sizes[[g for g, _ in chosen]]).max(axis=0)
            steps = len(batch.observations) if seed % 4 == 0 else high
            size = 5 if layout == "fixed" else len(batch.ids)
            assert_fields(batch, slow_batch([(graphs[g], s) for g, s in chosen], steps, size, nodes, edges))
            places = torch.stack([batch.columns["graph"], batch.columns["start"]], dim=1)
            assert list(map(tuple, places[batch.mask].tolist())) == chosen
    assert sorted(seen) == list(range(len(windows)))


@pytest.mark.gpu
def test_batches_on_a_gpu_equal_those_on_the_cpu():
    random = np.random.default_rng(0)
    graphs = [random_graph(random, 5, 40, edges, attributes=["edge_attrs"]) for edges in (0, 7)]
    dataset = GraphSeries(graphs, window=4)
    there, here = (epoch(dataset, batch_size=8, shuffle=False, device=d, threads=2) for d in ("cuda", "cpu"))
    for batch, expected in zip(there, here, strict=True):
        assert batch.observations.is_cuda
        assert_fields(batch, {name: v.numpy() for name, v in vars(expected).items() if torch.is_tensor(v)})


@pytest.mark.parametrize("edges", [[], None, np.zeros((0, 2))])
def test_a_graph_with_no_edges_works_alone_and_beside_one_with_edge_attributes(edges):
    bare = clock(4, edges=edges)
    (alone,) = epoch(GraphSeries(bare))
    assert alone.edges.shape == alone.reverse_edges.shape == (1, 0, 2)
    (both,) = epoch(GraphSeries([bare, clock(4, edge_attrs=[7.0])]), shuffle=False)
    assert both.edge_mask.tolist() == [[False], [True]]
    assert both.edge_attrs.tolist() == [[[0]], [[7]]]


def lengths(batches):
    return [len(batch.observations) for batch in batches]


def test_random_lengths_span_the_range_change_with_the_epoch_and_spare_validation():
    with loader.BatchLoader(GraphSeries(clock(300), window=(3, 6)), 0.2, batch_size=4) as batches:
        first, second = lengths(batches), lengths(batches)
        assert set(first) == {3, 4, 5, 6} and first != second
        assert set(lengths(batches.validation)) == {6}


def test_random_lengths_follow_the_seed_on_every_rank_and_after_a_resume():
    dataset = GraphSeries(clock(200), window=(2, 9))
    options = {"batch_size": 4, "world_size": 2, "threads": 0}
    expected = lengths(epoch(dataset, rank=0, **options))
    assert lengths(epoch(dataset, rank=0, seed=1, **options)) != expected
    with loader.BatchLoader(dataset, rank=1, **options) as batches:
        begun = lengths(batch for _, batch in zip(range(5), batches, strict=False))
        state = batches.state_dict()
    with loader.BatchLoader(dataset, rank=1, **options) as batches:
        batches.load_state_dict(state)
        assert begun + lengths(batches) == expected


def test_slice_cuts_the_fields_in_time_and_leaves_the_batch_whole():
    (batch,) = epoch(GraphSeries(clock(6, time_attrs=np.arange(6) * 10)))
    part = batch.slice(2, 5)
    assert part.observations[:, 0, 0, 0].tolist() == [2, 3, 4]
    assert part.time_attrs[:, 0, 0].tolist() == [20, 30, 40]
    assert part.edges is batch.edges and len(batch.observations) == len(batch.time_attrs) == 6
    assert epoch(GraphSeries(clock(6)))[0].slice(1, 2).time_attrs is None


def test_labels_go_to_every_window_of_their_graph():
    graphs = [clock(4, label=2**60 + 1), clock(3, label=True)]
    (batch,) = epoch(GraphSeries(graphs, window=3), shuffle=False, layout="fixed", batch_size=4)
    assert batch.labels.tolist() == [2**60 + 1, 2**60 + 1, 1, 0]
    (batch,) = epoch(GraphSeries(clock(4, label=[0.5, 2])))
    assert batch.labels.tolist() == [[0.5, 2]] and batch.labels.dtype == torch.float32


def test_an_example_is_a_copy_of_its_window():
    graph = random_graph(np.random.default_rng(0), 3, 10, 4, attributes=["time_attrs"])
    original = copy.deepcopy(graph)
    dataset = GraphSeries([graph, graph], window=4, stride=3)
    graph["observations"][:] = dataset[4]["observations"][:] = 0
    example = dataset[4]
    assert (example["id"], example["graph"], example["start"], example["node_attrs"]) == (4, 1, 3, None)
    np.testing.assert_array_equal(example["observations"], original["observations"][:, 3:7])
    np.testing.assert_array_equal(example["time_attrs"], original["time_attrs"][3:7])
    assert dataset.locate(4) == (None, 4)
    assert "6 examples, windows of 4 steps at stride 3, 2 graphs, 3 nodes, 4 edges" in repr(dataset)


def test_overlapping_windows_take_no_memory_of_their_own():
    graph = random_graph(np.random.default_rng(0), 100, 5000, 10, attributes=[])
    epoch(GraphSeries(clock(3)))
    tracemalloc.start()
    try:
        with loader.BatchLoader(GraphSeries(graph, window=50), batch_size=4, threads=0) as batches:
            next(iter(batches))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak / graph["observations"].nbytes < 1.3


def test_unequal_lengths_are_refused_in_one_batch_but_not_apart():
    dataset = GraphSeries([clock(5), clock(7)])
    assert lengths(epoch(dataset, batch_size=1, shuffle=False)) == [5, 7]
    with pytest.raises(DataError, match=r"graph 0: the series has 5 steps, but 7 in .*graph 1"):
        epoch(dataset)
    with pytest.raises(DataError, match=r"fixed.*unequal lengths"):
        loader.BatchLoader(dataset, batch_size=1, layout="fixed")


def test_a_range_of_lengths_is_refused_at_once_in_the_fixed_layout():
    with pytest.raises(ValueError, match="one window length"):
        loader.BatchLoader(GraphSeries(clock(9), window=(2, 3)), layout="fixed")


def test_absurd_padding_is_refused_and_the_large_graph_named():
    graphs = [clock(1000, nodes=1)] * 400 + [clock(1000, nodes=2000)]
    with pytest.raises(DataError, match=r"graph 400: padding 401 windows to 2,000 nodes.*batch_size"):
        epoch(GraphSeries(graphs), batch_size=401)


def test_edge_weights_under_another_key_are_not_dropped_in_silence():
    with pytest.raises(loader.DataError, match="as 'edge_attrs'"):
        loader.GraphSeries({"observations": np.ones((2, 3, 1)), "edges": [[0, 1]], "edge_weight": [0.5]})
