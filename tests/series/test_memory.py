import re

import numpy as np
import pytest
import torch

from loader import DataError, GraphSeries
from tests.series.graphs import assert_fields, clock, epoch, random_graph, slow_batch


def spoiled(value, dtype=float):
    observations = np.ones((2, 5, 1), dtype)
    observations[1, 3, 0] = value
    return {"observations": observations}


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, torch.from_numpy, lambda array: array.astype(">f8")],
    ids=["lists", "fortran", "tensors", "big-endian"],
)
def test_any_form_of_array_gives_the_same_batch(convert):
    graph = random_graph(np.random.default_rng(0), 4, 5, 6)
    (batch,) = epoch(GraphSeries({name: convert(values) for name, values in graph.items()}))
    assert_fields(batch, slow_batch([(graph, 0)], 5, 1, 4, 6))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"edges": [[0, 1], [1, 2]]}, "edges[1, 1] is 2 but must be one of the node numbers 0 to 1"),
        ({"edges": [[-1, 0]]}, "edges[0, 0] is -1"),
        ({"edges": [[0, 0.5]]}, "edges[0, 1] is 0.5"),
        ({"edges": [[0, np.nan]]}, "edges[0, 1] is nan"),
        ({"edges": [[0, 1, 1], [1, 0, 1]]}, "(2, 3); transpose it"),
        ({"edges": [[0, 1], [1]]}, "edges[1] has the shape (1,), but row 0 has (2,)"),
        (spoiled(np.nan), "observations[1, 3, 0] is missing"),
        (spoiled(np.inf, np.float16), "observations[1, 3, 0] is infinite"),
        (spoiled(-1e39), "observations[1, 3, 0] is infinite, or too large"),
        (spoiled(2**24 + 1, int), "observations[1, 3, 0] is an integer that float32 would round"),
        ({"observations": np.ma.masked_equal(spoiled(9)["observations"], 9)}, "[1, 3, 0] is missing"),
        ({"observations": np.ones((2, 5))}, "(nodes, times, dimensions), each at least 1, not (2, 5)"),
        ({"observations": np.ones((2, 0, 1))}, "not (2, 0, 1)"),
        ({"observations": np.ones((2, 5, 3))}, "the last axis of observations is 3, but 1 in"),
        ({"node_attrs": np.ones((3, 1))}, "node_attrs must have one row for each of 2 nodes"),
        ({"node_attrs": [1, "x"]}, "node_attrs[1] is 'x', not a number"),
        ({"edge_attrs": np.ones((2, 1))}, "edge_attrs must have one row for each of 1 edges"),
        ({"time_attrs": np.ones((1, 5))}, "time_attrs must have one row for each of 5 times"),
        ({"time_attrs": np.ones((5, 2))}, "the width of time_attrs is 2, but absent in"),
        ({"center_mask": [True]}, "center_mask must have one entry for each of 2 nodes"),
        ({"center_mask": [0, 2]}, "center_mask[1] is neither true nor false"),
        ({"label": "top"}, "label is 'top', not a number"),
        ({"label": 1}, "the shape of the label is (), but absent in"),
        ({"edge_attr": [1.0]}, "unknown key 'edge_attr'. Did you mean 'edge_attrs'?"),
    ],
)
def test_a_bad_graph_is_refused_with_its_place_and_cause(fields, message):
    with pytest.raises(DataError, match=f"^data in memory, graph 1: .*{re.escape(message)}"):
        GraphSeries([clock(5), clock(5, **fields)])


def test_a_source_that_holds_no_graph_is_refused():
    with pytest.raises(DataError, match="no key 'edges'"):
        GraphSeries({"observations": np.ones((1, 1, 1))})
    with pytest.raises(DataError, match="no graph"):
        GraphSeries([])
    with pytest.raises(TypeError, match="only dicts with"):
        GraphSeries([clock(3), np.ones((2, 3, 1))])


@pytest.mark.parametrize("window", [6, (2, 6)])
def test_a_window_longer_than_a_series_is_refused(window):
    with pytest.raises(
        DataError, match="graph 1: a window of 6 steps is longer than the series, which has 5"
    ):
        GraphSeries([clock(9), clock(5)], window=window)


@pytest.mark.parametrize(
    "options",
    [{"window": w} for w in (0, 2.0, (3, 2), (0, 2), (1, 2, 3))]
    + [{"stride": 2}, {"window": 2, "stride": 0}],
)
def test_senseless_windows_and_strides_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"^{list(options)[-1]} "):
        GraphSeries(clock(9), **options)
