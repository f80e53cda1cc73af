"""Batches that are filled by size."""

import json
import pickle
from itertools import combinations, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from torch.utils import _pytree as pytree

import loader
from loader.order.budget import cut
from tests.collections import plain
from tests.fakes import Numbers, Weighted, contents, flat, ids_of, numbers
from tests.kinds import open_cut

pytestmark = pytest.mark.filterwarnings("error:.*past budget")
SAMPLE = loader.sample_jets().locate(0)[0]


class Sized(Weighted):
    def __init__(self, sizes, weights=None, **options):
        weights = np.ones(len(sizes)) if weights is None else weights
        super().__init__([len(sizes)], weights, **{"block_size": 1024, **options})
        self.sizes = np.asarray(sizes)

    def example_sizes(self, block):
        return self.sizes[block["features"][:, 0].astype(int)]

    def build(self, chunk, request):
        assert chunk.keys() == {"features", "labels", "weights", "ids"}
        return super().build(chunk, request)


def sized(sizes, **options):
    return loader.Dataset(Sized(sizes, **options))


def totals(batches, sizes):
    return [int(np.asarray(sizes)[ids].sum()) for ids in ids_of(batches)]


def log_normal(count):
    return np.random.default_rng(0).lognormal(4.5, 1, count).astype(int).clip(1, 4096)


def jet_sizes(count):
    return np.random.default_rng(0).choice(loader.Particles(SAMPLE).batch("packed").offsets.diff(), count)


def test_cuts_stay_within_the_limit_if_any_do_and_else_run_over_the_least():
    def excess(sizes, bounds):
        return max([10, *(sizes[low:high].sum() for low, high in pairwise(bounds) if high - low > 1)])

    for seed in range(300):
        rng = np.random.default_rng(seed)
        sizes, count = rng.integers(0, rng.choice([4, 9, 14]), rng.integers(0, 10)), int(rng.integers(1, 7))
        bounds = cut(sizes, count, 10)
        assert (bounds[0], bounds[-1], len(bounds)) == (0, len(sizes), count + 1)
        assert np.diff(bounds).min() >= (len(sizes) >= count)
        every = ([0, *cuts, len(sizes)] for cuts in combinations(range(1, len(sizes)), count - 1))
        assert excess(sizes, bounds) == min((excess(sizes, other) for other in every), default=10), seed


@pytest.mark.parametrize(("make", "least"), [(jet_sizes, 0.92), (log_normal, 0.85)])
def test_batches_are_full_and_even_and_never_over(make, least):
    sizes = make(100_000)
    batches = loader.BatchLoader(sized(sizes), budget=8192, chunk_size=20_000)
    for _ in range(2):
        found = totals(batches, sizes)
        assert (len(found), sum(found)) == (len(batches), sizes.sum())
        assert max(found) <= 8192
        assert np.mean(found) >= least * 8192
    assert batches.batch_size is None
    assert "of up to 8,192 items" in repr(batches)


def test_equal_sizes_fill_the_budget_exactly():
    assert totals(loader.BatchLoader(sized([5] * 300), budget=50, chunk_size=100), [5] * 300) == [50] * 30


@pytest.mark.parametrize("ranks", [1, 4, 64])
def test_ranks_have_equally_many_batches_and_each_example_once(ranks):
    sizes = log_normal(20_003)
    data = sized(sizes)
    loaders = [
        loader.BatchLoader(data, budget=8192, chunk_size=3000, rank=rank, world_size=ranks, threads=0)
        for rank in range(ranks)
    ]
    found = [list(batches) for batches in loaders]
    assert {*map(len, found), *map(len, loaders)} == {len(found[0])}
    assert sorted(i for batches in found for i in flat(batches)) == list(range(len(sizes)))
    assert max(max(totals(batches, sizes)) for batches in found) <= 8192


def test_classes_stay_mixed_though_they_differ_in_size_and_lie_apart():
    sizes = np.r_[np.full(30_000, 20), np.full(30_000, 80)]
    data = sized(sizes, label=lambda ids: ids // 30_000)
    batches = loader.BatchLoader(data, data, budget=4096, chunk_size=20_000)
    deviations = [(b.labels.sum() - len(b.ids) / 2) / (len(b.ids) / 4) ** 0.5 for b in batches]
    assert 0.7 < np.std(deviations) < 1.3
    assert ids_of(batches) != ids_of(batches)
    assert flat(batches.validation) == list(range(60_000))
    assert max(totals(batches.validation, sizes)) <= 4096


def test_resampling_that_favours_large_examples_is_planned_for():
    sizes = np.random.default_rng(0).integers(1, 200, 30_000)
    data = sized(sizes, weights=sizes**2.0).resampled()
    found = totals(loader.BatchLoader(data, budget=4096), sizes)
    assert 0.9 * 4096 < np.mean(found) < max(found) <= 4096


def test_an_example_past_the_budget_comes_alone_with_one_warning():
    sizes = np.where(np.arange(200) % 50 == 7, 500, 9)
    batches = loader.BatchLoader(sized(sizes), sized(sizes), budget=100)
    with pytest.warns(UserWarning, match="has a size of 500, past budget=100") as caught:
        found = [*ids_of(batches), *ids_of(batches), *ids_of(batches.validation)]
    assert [warning.filename.endswith("fakes.py") for warning in caught] == [True]
    assert sorted(ids for ids in found if sizes[ids].sum() > 100) == sorted([[7], [57], [107], [157]] * 3)


def test_a_chunk_that_a_sample_did_not_foresee_runs_over_with_one_warning():
    kind = Sized([10] * 3000)
    batches = loader.BatchLoader(loader.Dataset(kind), budget=100, chunk_size=500)
    kind.sizes *= 2
    with pytest.warns(UserWarning, match="batches reach a size of 200, past budget=100") as caught:
        assert sorted(flat(batches)) == list(range(3000))
    assert len(caught) == 1


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_file_that_is_sorted_by_size_and_cannot_seek_stays_within_the_budget(shuffle):
    sizes = np.sort(log_normal(60_000))
    batches = loader.BatchLoader(
        sized(sizes, sequential=True), budget=50_000, chunk_size=60_000, shuffle=shuffle
    )
    assert max(totals(batches, sizes)) <= 50_000


def test_examples_without_items_and_ranks_without_examples():
    assert ids_of(loader.BatchLoader(sized([0] * 9), budget=5, shuffle=False)) == [list(range(9))]
    loaders = [loader.BatchLoader(sized([3, 3]), budget=5, rank=rank, world_size=3) for rank in range(3)]
    assert sorted(batch.ids.tolist() for (batch,) in loaders) == [[-1], [0], [1]]
    assert list(loader.BatchLoader(sized([3]).head(0), budget=5)) == []


def test_what_a_budget_cannot_go_with_is_refused():
    assert len(list(loader.BatchLoader(sized([3, 4]), budget=2**40))) == 1
    with pytest.raises(ValueError, match="past the limit"):
        loader.BatchLoader(sized([3]), budget=2**63)
    with pytest.raises(ValueError, match="give only one"):
        loader.BatchLoader(sized([1]), budget=9, batch_size=128)
    with pytest.raises(ValueError, match="leave out drop_last"):
        loader.BatchLoader(sized([1]), budget=9, drop_last=True)
    for data, name in ((numbers(5), "Numbers"), (loader.Table(np.eye(2)), "Table")):
        with pytest.raises(ValueError, match=f"this {name} have no such sizes"):
            loader.BatchLoader(data, budget=9)
    for sizes in ([1.5, 2], [-1, 2], [[1], [2]]):
        with pytest.raises(ValueError, match=r"Sized\.example_sizes must give 2 integers"):
            loader.BatchLoader(sized(sizes), budget=9)


def test_example_sizes_is_called_only_under_a_budget():
    class Other(Numbers):
        example_sizes = "a name that this kind had before"

    batches = loader.BatchLoader(loader.Dataset(Other([5])))
    assert (len(flat(batches)), batches.state_dict()["version"]) == (5, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: loader.Particles(SAMPLE, max_particles=40),
        loader.sample_jets,
        lambda: loader.sample_jets(soft_drop=(0.1, 0)),
    ],
)
def test_sizes_are_counted_before_augmentation(make):
    data = make().head(300)
    as_stored = list(loader.BatchLoader(data, budget=1500, layout="packed"))
    held = [len(b.features) if hasattr(b, "features") else len(b.inner) + len(b.leaves) for b in as_stored]
    assert 1200 < max(held) <= 1500
    assert ids_of(loader.BatchLoader(data.augmented(drop=0.5), budget=1500)) == ids_of(as_stored)


@pytest.mark.parametrize("kind", ["jets", "particles", "general", "collections"])
def test_all_layouts_hold_the_same_examples_and_fixed_ones_recur(every_kind, kind):
    view, _ = open_cut(every_kind, kind)
    layouts = view._selection.kind.layouts
    loaders = {layout: loader.BatchLoader(view, view, budget=40, layout=layout) for layout in layouts}
    found = {layout: [*batches, *batches.validation] for layout, batches in loaders.items()}
    assert all(ids_of(batches) == ids_of(found["fixed"]) for batches in found.values())
    assert all(batch.mask.all() for batch in found["packed"])
    assert not any(batch.mask[-1] for batch in found["fixed"])
    shapes = {str([leaf.shape for leaf in pytree.tree_leaves(batch)]) for batch in found["fixed"]}
    assert len(shapes) <= (4 if kind in ("jets", "general") else 1)


def check_fixed(batch, events, options):
    """It is the packed batch, and then filler items that the last row owns."""
    expected, found = plain.expected(events, batch.ids.tolist(), options, "packed"), plain.found(batch)
    nodes = expected["tracks.offsets"][-1]
    for name, items in batch.collections.items():
        real, total = expected[f"{name}.offsets"][-1], len(items.mask)
        fillers, width = total - real, items.features.shape[1]
        assert fillers > 0
        expected[f"{name}.offsets"][-1] = expected[f"{name}.longest"] = total
        fills = {"features": [0] * width, "mask": False, "example_index": len(batch.ids) - 1}
        fills |= {"categories": [0], "columns.token": 0, "positions": -1}
        for path, fill in (fills | {f"links.{column}": -1 for column in items.links}).items():
            expected.get(f"{name}.{path}", []).extend([fill] * fillers)
        if name == "pairs":
            expected["pairs.edge_index"] = [ends + [nodes] * fillers for ends in expected["pairs.edge_index"]]
    assert found == expected


@pytest.mark.gpu(standin=True)
@pytest.mark.parametrize("seed", range(5))
def test_fixed_collections_equal_a_plain_version(seed):
    events, options = plain.random_events(seed, 90), plain.random_options(seed, fixed=False)
    data = plain.opened(events, options)
    with loader.BatchLoader(data, data, budget=60, layout="fixed") as batches:
        for batch in [*batches, *batches.validation, *batches.validation]:
            check_fixed(batch, events, options)
    for count in (2, 0):
        check_fixed(data.head(count).batch(like=batch), events, options)
    with pytest.raises(ValueError, match="do not fit"):
        data.head(len(batch.ids)).batch(like=batch)


def test_a_batch_that_overflows_the_fixed_shape_takes_a_larger_one():
    def rows(first, second):
        lists = {"a_x": [[1.0] * first] * 40, "b_x": [[2.0] * second] * 40}
        return loader.Table(pa.table(lists), collections={name: loader.Collection("x") for name in "ab"})

    batches = loader.BatchLoader(rows(9, 1), rows(1, 4), budget=100, layout="fixed")
    shapes = [
        {(len(b.ids), len(b.a.mask), len(b.b.mask)) for b in part} for part in (batches, batches.validation)
    ]
    assert shapes == [{(16, 96, 16)}, {(24, 96, 88)}]
    assert [batch.b.features.sum() for batch in batches.validation] == [160, 160]


def test_fixed_particles_have_a_mask_and_can_be_exported():
    class Pooled(torch.nn.Module):
        def forward(self, batch):
            values = batch.vectors[:, 3] * batch.particle_mask
            return values.new_zeros(len(batch.ids)).index_add(0, batch.jet_index, values)

    data = loader.Particles(SAMPLE).head(200)
    energies = data.batch().vectors[..., 3].sum(1)
    first, *others = loader.BatchLoader(data, budget=1024, layout="fixed")
    program = torch.export.export(Pooled(), (first,)).module()
    for batch in [*others, data.head(3).batch(like=first)]:
        assert (len(batch.features), batch.longest, batch.cu_seqlens[-1]) == (1032, 1032, 1032)
        torch.testing.assert_close(program(batch), energies[batch.ids] * batch.mask)


def test_a_resumed_or_pickled_loader_goes_on_with_the_same_batches():
    def make():
        return loader.BatchLoader(sized(log_normal(900)), budget=5000, chunk_size=300)

    reference = make()
    expected = contents([*reference, *reference])
    for stop in (0, 1, 9, len(reference) - 1, len(reference)):
        first, second = make(), make()
        list(islice(first, stop))
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        for batches in (second, pickle.loads(pickle.dumps(first))):
            assert contents([*batches, *batches])[: len(expected) - stop] == expected[stop:]


def test_a_state_is_refused_when_the_sizes_have_changed():
    def tracks(least):
        lists = pa.table({"tracks_pt": [[1.0, 2, 3]] * 299 + [[0.0, 2]]})
        return loader.Table(
            lists, collections={"tracks": loader.Collection("pt", where=pc.field("pt") > least)}
        )

    pairs = [
        (tracks(-1), tracks(0.5)),
        (loader.Particles(SAMPLE), loader.Particles(SAMPLE, max_particles=150)),
        (sized([1] * 99), sized([2] * 99)),
        (sized([1] * 99), loader.Dataset(Weighted([99], np.ones(99), block_size=1024))),
    ]
    for before, after in pairs:
        old, new = loader.BatchLoader(before, budget=len(before) // 9), loader.BatchLoader(after)
        new.load_state_dict(old.state_dict())
        next(iter(old))
        with pytest.raises(ValueError, match="What differs: the examples' sizes"):
            new.load_state_dict(old.state_dict())


@pytest.mark.parametrize(
    "damage",
    [{"delivered": []}, {"delivered": [99]}, {"budget": {"limit": 9}}, {"budget": None}, {"delivered": [-1]}],
)
def test_a_damaged_state_is_refused(damage):
    old, new = loader.BatchLoader(sized([1] * 99), budget=9), loader.BatchLoader(sized([1] * 99))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    state = new.state_dict()
    assert (state["version"], state["earlier"][0]["delivered"]) == (3, [9])
    state["earlier"][0] |= damage
    with pytest.raises(ValueError, match="damaged"):
        new.load_state_dict(state)
