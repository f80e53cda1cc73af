"""Arguments that are wrong in a natural way, or past a limit, get a message of ours that names them."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import torch

import loader

COLUMNS = {"x": np.arange(8.0), "y": np.arange(8) % 2, "group": np.arange(8) // 2}
TREE = {"parents": [-1, 0], "content": [1, 2], "a": [0, 1]}


@pytest.fixture(scope="module")
def table():
    return loader.Table(COLUMNS, label="y")


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("by takes", lambda table: table.folds(2, by=COLUMNS["group"])),
        ("by takes", lambda table: table.split(0.5, by=["x", "group"])),
        ("by must", lambda table: table.balanced(by=pd.Series(COLUMNS["y"]))),
        ("split takes", lambda table: table.split("80%", "20%")),
        ("columns takes", lambda table: table.reweighted(pc.field("x"), 2)),
        ("columns takes", lambda table: table.reweighted(COLUMNS["x"], 2)),
        ("bins must", lambda table: table.reweighted("x", 2.5)),
        ("bins must", lambda table: table.reweighted("x", 0)),
        ("edges that ascend", lambda table: table.reweighted("x", [3, 1])),
        ("index is one integer", lambda table: table[:2]),
        ("index is one integer", lambda table: table["x"]),
        ("method must", lambda table: loader.fit_scaler(table, ["zscore"])),
        ("transform must", lambda table: loader.BatchLoader(table, transform=lambda batch: batch)),
        ("keep takes", lambda _: loader.Table(COLUMNS, keep=True)),
        ("columns takes", lambda _: loader.Table(COLUMNS, columns=0)),
        ("categorical takes", lambda _: loader.Table(COLUMNS, categorical=True)),
        ("nan must", lambda _: loader.Table(COLUMNS, nan=pd.DataFrame(COLUMNS).median())),
        ("node_label takes", lambda _: loader.Trees([TREE], node_label=["a", "content"])),
        ("radius must", lambda _: loader.sample_jets(radius="0.8")),
        ("algorithm must", lambda _: loader.sample_jets(algorithm=["kt"])),
        ("instance of a Kind", lambda _: loader.Dataset([1, 2, 3])),
    ],
)
def test_a_wrong_argument_is_named(table, message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call(table)


@pytest.mark.parametrize("array", [np.ones(8, bool), pd.Series(COLUMNS["y"]), torch.ones(8)])
def test_an_array_given_for_a_flag_is_named(table, tmp_path, array):
    jets = loader.Particles({name: [[1.0]] for name in ("pt", "eta", "phi", "mass")})
    for call, names in [
        (partial(loader.BatchLoader, table), ["shuffle", "drop_last"]),
        (partial(loader.fit_scaler, table), ["per_node", "jet_features"]),
        (partial(table.head, 1), ["per_class"]),
        (partial(table.save, tmp_path), ["overwrite", "progress"]),
        (partial(loader.utlc, tmp_path, "ule"), ["sparse", "normalize"]),
        (jets.augmented, ["rotate", "reflect"]),
    ]:
        for name in names:
            with pytest.raises(TypeError, match=f"{name} must be True or False"):
                call(**{name: array})


def test_none_and_an_index_of_names_serve_as_lists():
    collections = {"t": loader.Collection(None, categorical=pd.Index(["a", "b"]))}
    table = loader.Table({"t_a": [["u"]], "t_b": [["v"]]}, keep=None, collections=collections)
    assert table.batch().t.categories.tolist() == [[[1, 1]]]


def refused_in_little_memory(call, advice):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"past the limit.*{advice}"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("columns", "bins"), [("x", "fd"), ("x", 10**12), ("x", range(10**12)), (["x", "z"], 10**7)]
)
def test_too_many_bins_are_refused_before_their_edges_are_made(columns, bins):
    values = np.r_[np.linspace(0, 1, 100), 1e12]
    table = loader.Table({"x": values, "z": values})
    refused_in_little_memory(lambda: table.reweighted(columns, bins), "smaller number in bins=")
    assert len(table.reweighted(columns, 10)) == 101


@pytest.mark.parametrize("rule", ["fd", "auto", "sturges"])
def test_a_rule_gives_the_bins_that_numpy_does(rule):
    values = np.random.default_rng(0).exponential(size=300)
    weights = loader.Table({"x": values}).reweighted("x", rule).batch().weights.numpy()
    totals, _ = np.histogram(values, np.histogram_bin_edges(values, rule), weights=weights)
    assert totals[totals > 0] == pytest.approx(300 / np.count_nonzero(totals), rel=1e-5)


@pytest.mark.parametrize("use", [loader.BatchLoader, loader.Table.batch])
def test_max_lengths_past_the_limit_of_a_batch_are_refused_before_a_row_is_read(use):
    lists = {"hits": [[1.0]] * 100}
    table = loader.Table(lists, max_lengths={"hits": 10**7})
    refused_in_little_memory(lambda: use(table), "shorter max_lengths, or a smaller batch_size")
    with loader.BatchLoader(table.head(1), batch_size=1, threads=0) as batches:
        assert next(iter(batches)).features.shape == (1, 10**7)
    assert loader.Table(lists, max_lengths={"hits": 10}).batch().features.shape == (100, 10)
