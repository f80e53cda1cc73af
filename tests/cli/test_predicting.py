"""The lines after `open` run as they are printed, and score the files that were inspected."""

import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import loader
from tests.factors.graphs import Factor, Graph, Variable
from tests.trees.plain import jet_table, random_particles


def scores(output, model, fit=False):
    dataset = output.opened()
    scaler = loader.fit_scaler(dataset, "zscore") if fit else None
    names = {"loader": loader, "pc": pc, "dataset": dataset, "model": model, "scaler": scaler}
    exec(output.line("recipe"), names)
    names["recipe"] = json.loads(json.dumps(names["recipe"]))
    del names["dataset"]
    exec(output.line("reopen"), names)
    with names["batches"]:
        exec(output.line("predict"), names)
    return pq.read_table("scores.parquet")["score"].to_pylist()


def test_a_table_is_scored_with_its_scaler_and_up_to_its_head(run):
    Path("t.csv").write_text("a,label\n1.0,no\n,yes\n3.0,no\n9.5,no\n")
    output = run("inspect t.csv --nan center --head 3")
    assert scores(output, lambda batch: batch.features[:, 0], fit=True) == [-1, 0, 1]


def test_labelled_files_of_jets_and_their_store(run):
    particles = random_particles(0, 6, 5)
    pq.write_table(jet_table(particles[:2]), "a.parquet")
    pq.write_table(jet_table(particles[2:]), "b.parquet")
    assert scores(run("inspect a.parquet=1 b.parquet=0"), lambda batch: batch.labels) == [1, 1, 0, 0, 0, 0]
    run("convert a.parquet b.parquet --max-particles 3 -o store")
    counts = scores(run("inspect store"), lambda batch: batch.particle_mask.sum(dim=1))
    assert counts == [min(len(jet), 3) for jet in particles]


def test_trees_given_by_parents_get_a_layout_that_they_take(run):
    trees = {"parents": [[-1, 0, 0, 0], [-1, 0]], "content": [[7.0, 1.0, 1.0, 1.0], [9.0, 1.0]]}
    pq.write_table(pa.table(trees), "trees.parquet")
    assert scores(run("inspect trees.parquet"), lambda batch: batch.inner[batch.roots, 0]) == [7, 9]


def test_a_cut_on_items_is_given_again(run):
    with h5py.File("hits.h5", "w") as file:
        file["hits/energy"] = np.arange(12.0).reshape(4, 3)
        file["hits/mask"] = np.arange(3) < np.array([[1], [3], [0], [2]])
    output = run("inspect hits.h5 --collections")
    assert "where=" in output.line("reopen")
    assert scores(output, lambda batch: batch.hits.features.sum(dim=(1, 2))) == [0, 12, 0, 19]


@pytest.mark.parametrize(("options", "edges"), [("", 0), ("--graph roads.csv", 1)])
def test_a_graph_is_given_again(run, options, edges):
    Path("speed.csv").write_text("a,b\n5.5,2\n1.5,9\n8.5,3\n")
    Path("roads.csv").write_text("from,to\na,b\n")
    output = run(f"inspect speed.csv --window 2 {options}")
    found = scores(output, lambda batch: batch.observations[0, :, 0, 0] + batch.num_edges)
    assert found == [5.5 + edges, 1.5 + edges]


def test_skipped_factors_stay_skipped(run):
    Graph([Variable(1, 1), Variable(0, 0)], [Factor([(0, 1), (1, 1)]), Factor([(0, 1)])]).write("coin")
    assert scores(run("inspect coin --skip-factors 0"), lambda batch: batch.degree) == [1, 0]
