"""The report on sizes and padding, against what loaders then deliver."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from tests.trees.plain import jet_table, random_particles

RNG = np.random.default_rng(0)
LOG_NORMAL = RNG.lognormal(3, 1.2, 2048).astype(int)


def write_lists(**lengths):
    columns = {name: [[0.5] * n for n in found] for name, found in lengths.items()}
    pq.write_table(pa.table(columns), "a.parquet")


def percent(text, pattern):
    return pytest.approx(int(re.search(pattern.replace("%", r"(\d+)%"), text)[1]) / 100, abs=0.02)


def test_sizes_and_fills_are_those_of_a_loaders_batches(run):
    tracks, flows = LOG_NORMAL.clip(max=200), RNG.integers(0, 30, 2048)
    write_lists(tracks=LOG_NORMAL, flows=flows)
    output = run("inspect a.parquet --collections tracks=200,flows=40 --batch-size 64 --budget 3000")
    sizes, data = np.sort(tracks + flows), output.opened()
    assert output.line("sizes").startswith(
        f"median {sizes[1023]}, 99% up to {sizes[2027]}, largest {sizes[-1]}"
    )

    slots = []

    def count(batch):
        slots.append(batch.tracks.mask.numel() + batch.flows.mask.numel())
        return batch.ids

    for choice in ("padded", "fixed", "by_size"):
        slots.clear()
        with loader.BatchLoader(data, batch_size=64, layout=choice.replace("by_size", "padded")) as batches:
            for batch in batches:
                loader.by_size(count, batch) if choice == "by_size" else count(batch)
        assert sizes.sum() / sum(slots) == percent(output.line("fill"), f"{choice} %")
    with loader.BatchLoader(data, budget=3000) as batches:
        assert sizes.sum() / (3000 * len(batches)) == percent(output.line("budget"), "% full")


@pytest.mark.parametrize(
    ("lengths", "options", "suggested"),
    [
        (RNG.integers(18, 21, 512), "=hits=20", 'layout="fixed"'),
        (RNG.integers(18, 21, 512), "=hits=99", 'layout="padded"'),
        (RNG.integers(18, 21, 512), "", 'layout="padded"'),
        (RNG.integers(1, 100, 512), "", "loader.by_size"),
        (LOG_NORMAL, "", 'layout="packed", budget=8192'),
    ],
)
def test_the_simplest_choice_that_is_well_filled_is_suggested_and_runs(run, lengths, options, suggested):
    write_lists(hits=lengths)
    output = run(f"inspect a.parquet --collections{options}")
    assert output.line("suggest").startswith(suggested)
    keywords = eval("dict({})".format(re.search(r'layout="\w+"(, budget=\d+)?', output.line("suggest"))[0]))
    with loader.BatchLoader(output.opened(), **keywords) as batches:
        assert sum(batch.hits.mask.sum() for batch in batches) == lengths.sum()


@pytest.mark.parametrize("kind", ["jets", "particles"])
def test_a_budget_counts_nodes_or_particles_and_bench_takes_it(run, kind):
    pq.write_table(jet_table(random_particles(0, 600, 20)), "a.parquet")
    output = run(f"inspect a.parquet --kind {kind} --budget 200")
    with loader.BatchLoader(output.opened(), budget=200) as batches:
        assert f"with {600 / len(batches):.0f} examples a batch" in output.line("budget")
    assert "jets/s" in run(f"bench a.parquet --kind {kind} --budget 200 --layout fixed --epochs 1").out
    assert "only one of them" in run("bench a.parquet --budget 200 --batch-size 9", status=1).err
    assert "the budget must be at least 1" in run("inspect a.parquet --budget 0", status=1).err
    assert "too large" in run(f"inspect a.parquet --budget {10**20}", status=1).err
