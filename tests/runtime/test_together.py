"""Seeded random mixtures of views, resampling, ranks and resumes, against plain counting."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow.compute as pc
import pytest

import loader
from tests.fakes import Streamed, Weighted, contents, flat
from tests.kinds import KINDS, open_cut

pytestmark = pytest.mark.filterwarnings("ignore:The batches are not well mixed", "ignore:.*past budget")


class WithSizes:
    def example_sizes(self, block):
        return block["features"][:, 0].astype(int) ** 2 % 23


class SizedStream(WithSizes, Streamed):
    pass


class SizedRows(WithSizes, Weighted):
    pass


def random_view(rng):
    sizes = [*rng.integers(0, rng.choice([5, 60, 1500]), rng.integers(0, 8)).tolist(), 60]
    total, run = sum(sizes), int(rng.integers(1, 21))
    weights = rng.exponential(1, total) ** rng.integers(0, 4) * rng.choice([1, 1, 1, 1, 0, -0.1], total)
    options = {"block_size": int(rng.integers(3, 200)), "label": lambda ids: ids // run % 3}
    if rng.random() < 0.6:
        kind = SizedStream(sizes, weights, cursor_bytes=int(rng.choice([0, 2**27, 2**29])), **options)
    else:
        kind = SizedRows(sizes, weights, **options)
    view = loader.Dataset(kind)
    steps = [
        lambda: view.where(pc.field("number").isin(rng.choice(total, 2 * total).tolist())),
        lambda: view.select(rng.permutation(view.ids)[: len(view) * 9 // 10]),
        lambda: view.folds(4, seed=int(rng.integers(9)))[int(rng.integers(4))][0],
    ]
    for step in rng.permutation(3)[: rng.integers(4)]:
        view = steps[step]()
    return view, kind.weights


def in_stages(rng, make, epoch, stages, largest_batch=40, budgets=None):
    """The batches of one epoch, with other ranks and another batch size after each interruption.

    With `budgets`, a range, most stages have one of those in place of a batch size.
    """
    state, delivered = None, []
    for stage in range(stages):
        size, ranks = int(rng.integers(1, largest_batch)), int(rng.choice([1, 1, 2, 3, 5]))
        budget = int(rng.choice(budgets)) if budgets and rng.random() < 0.75 else None
        sizes = {"budget": budget} if budget else {"batch_size": size}
        loaders = [make(**sizes, rank=rank, world_size=ranks) for rank in range(ranks)]
        stop = None if stage == stages - 1 else int(rng.integers(0, len(loaders[0]) // 2 + 1))
        steps, states = set(), []
        for batches in loaders:
            with batches:
                batches.load_state_dict(state) if state else batches.set_epoch(epoch)
                taken = list(islice(batches, stop))
                assert budget or all(len(batch.ids) == size and batch.mask.all() for batch in taken[:-1])
                delivered += taken
                steps.add(len(taken))
                states.append(json.dumps(batches.state_dict()))
        assert len(steps) == len(set(states)) == 1
        state = json.loads(states[0])
        if state["epoch"] > epoch:
            break
    assert (state["epoch"], state["batch"], state["earlier"]) == (epoch + 1, 0, [])
    return delivered


@pytest.mark.parametrize("by_size", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_an_epoch_has_exactly_its_examples_however_often_ranks_and_batch_size_change(seed, by_size):
    rng = np.random.default_rng(seed)
    view, weights = random_view(rng)
    size = int(rng.choice([len(view) // 3 + 1, len(view), 4 * len(view)])) if seed % 2 else None
    options = {
        "chunk_size": int(rng.choice([len(view) // 8 + 1, len(view) // 2, 2 * len(view)])),
        "shuffle": bool(rng.random() < 0.85),
        "seed": seed,
        "layout": str(rng.choice(["padded", "fixed"])),
    }
    train = view.resampled(size) if size else view

    def make(**sizes):
        return loader.BatchLoader(train, threads=int(rng.integers(3)), **options, **sizes)

    batches = in_stages(
        rng, make, 2, 4, largest_batch=max(len(view) // 8, 9), budgets=by_size and range(9, 2 * len(view))
    )
    counts = Counter(flat(batches))
    for batch in batches:
        ids = batch.ids[batch.mask].numpy()
        assert batch.features[batch.mask, 0].tolist() == ids.tolist()
        assert batch.weights[batch.mask].tolist() == (np.sign(weights) if size else weights)[ids].tolist()
    if not size:
        assert counts == Counter(view.ids.tolist())
        return
    expected = np.abs(weights[view.ids]) * size / np.abs(weights[view.ids]).sum(dtype=float)
    found = np.array([counts[i] for i in view.ids.tolist()])
    assert found.sum() == counts.total() == size
    assert ((found >= np.floor(expected - 1e-4)) & (found <= np.ceil(expected + 1e-4))).all()
    with make(batch_size=50) as whole:
        whole.set_epoch(2)
        undisturbed = list(whole)
        assert len(undisturbed) == len(whole) == -(-size // 50)
    assert Counter(flat(undisturbed)) == counts


def stamp(batch, rng):
    batch.stamp = rng.random(len(batch.ids))


@pytest.mark.parametrize("resampled", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_folds_resamples_transforms_resumes_and_pickles(every_kind, kind, resampled):
    view, layout = open_cut(every_kind, kind)
    part = view.select(view.ids[5:]).folds(3)[-1][0]
    train = part.resampled(3 * len(part)) if resampled else part
    options = {"layout": layout, "chunk_size": 30, "transform": stamp}
    budgets = range(9, 40) if view._has_sizes() else None

    def make(**sizes):
        return loader.BatchLoader(train, **options, **sizes)

    batches = in_stages(np.random.default_rng(len(kind)), make, 0, 3, 9, budgets)
    counts = Counter(flat(batches))
    assert counts.total() == len(part) * (3 if resampled else 1)
    assert set(counts) <= set(part.ids.tolist()) if resampled else sorted(counts) == part.ids.tolist()
    if part.labels is not None:
        labels = dict(zip(part.ids.tolist(), part.labels.tolist(), strict=True))
        assert [x for b in batches for x in b.labels[b.mask].tolist()] == [labels[i] for i in flat(batches)]
    with make(**{"budget": 20} if budgets else {"batch_size": 7}) as first:
        loop = iter(first)
        next(loop)
        with pickle.loads(pickle.dumps(first)) as second:
            assert contents(second) == contents(loop)
            assert contents(second) == contents(first)


def test_a_state_of_version_1_goes_on_with_other_ranks():
    from tests.test_compatibility import FIXTURES

    saved = json.loads((FIXTURES / "states_v1.json").read_text())["series"]
    graph = {"observations": np.ones((2, 40, 1)), "edges": [[0, 1]]}
    rest = []
    for rank in range(3):
        with loader.BatchLoader(
            loader.GraphSeries(graph, window=3), batch_size=2, rank=rank, world_size=3
        ) as new:
            new.load_state_dict(saved["state"])
            new.load_state_dict(json.loads(json.dumps(new.state_dict())))
            rest += flat(new)
    assert sorted(rest) == sorted(i for ids in saved["rest"] for i in ids)


def test_dropping_the_last_batch_of_a_remainder_that_has_no_other():
    view = loader.Dataset(Weighted([25], np.ones(25)))
    old = loader.BatchLoader(view, batch_size=4, drop_last=True)
    list(islice(old, 5))
    new = loader.BatchLoader(view, batch_size=10, drop_last=True)
    new.load_state_dict(old.state_dict())
    assert [len(list(new)) for _ in range(2)] == [0, 2]
