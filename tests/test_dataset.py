"""Views: splits, cuts, balancing and reweighting."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import loader
from loader.files.parquet import ParquetReader
from tests.fakes import contents, numbers, one_batch
from tests.kinds import KINDS, open_cut

RNG = np.random.default_rng(0)
COUNT = 2200
DATA = pa.table(
    {
        "x": np.arange(COUNT),
        "label": RNG.permutation(np.arange(COUNT) < 200),  # Ten to one.
        "pt": RNG.exponential(30, COUNT),
        "pt_raw": RNG.normal(size=COUNT),
        "event": RNG.integers(0, 700, COUNT),
        "w": RNG.uniform(0.5, 2, COUNT),
    }
)
LABELS, PT, EVENT = (DATA[name].to_numpy() for name in ("label", "pt", "event"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    pq.write_table(DATA[:900], folder / "a.parquet", row_group_size=250)
    pq.write_table(DATA[900:], folder / "b.parquet", row_group_size=400)
    return folder


def rows(source=DATA, **options):
    return loader.Table(source, columns="x", label="label", **options)


@pytest.mark.parametrize("seed", range(20))
def test_parts_are_disjoint_cover_everything_and_keep_class_shares(seed):
    rng = np.random.default_rng(seed)
    count, fractions = int(rng.integers(0, 300)), rng.dirichlet(np.ones(rng.integers(1, 5)))
    parts = numbers(count).split(*fractions, seed=seed)
    assert sorted(np.concatenate([part.ids for part in parts])) == list(range(count))
    for part, fraction in zip(parts, fractions, strict=True):
        assert abs(len(part) - fraction * count) <= 1
        assert np.abs(np.bincount(part.ids % 3, minlength=3) - len(part) / 3).max() < 2.5


def test_a_split_depends_on_ids_labels_and_seed_alone(folder):
    expected = [part.ids.tolist() for part in rows().split(0.6, 0.2, seed=3)]
    assert [len(ids) for ids in expected] == [1320, 440]
    assert [part.ids.tolist() for part in rows(folder).split(0.6, 0.2, seed=3)] == expected
    assert rows().split(0.6, 0.2, seed=4)[0].ids.tolist() != expected[0]


@pytest.mark.parametrize("fractions", [(), (0.7, 0.7), (-0.1, 0.5), (float("nan"),), (60, 40)])
def test_bad_fractions_are_refused(fractions):
    with pytest.raises(ValueError, match="fractions"):
        rows().split(*fractions)


def test_groups_stay_together(folder):
    parts = rows(folder).split(0.5, 0.3, 0.2, by="event")
    assert sorted(np.concatenate([part.ids for part in parts])) == list(range(COUNT))
    for one, other in itertools.combinations(parts, 2):
        assert not set(EVENT[one.ids]) & set(EVENT[other.ids])
    assert [len(part) / COUNT for part in parts] == pytest.approx([0.5, 0.3, 0.2], abs=0.02)


def test_a_cut_reads_only_the_columns_that_it_names(folder, monkeypatch):
    table, read, scan = rows(folder), set(), ParquetReader.scan
    monkeypatch.setattr(ParquetReader, "scan", lambda *a: (read.update(a[2]), scan(*a))[1])
    cut = table.where((pc.field("pt_raw") > 0) & pc.field("event").isin([1, 2, 3, 600]))
    assert read == {"pt_raw", "event"}
    assert (
        cut.ids.tolist()
        == np.flatnonzero((DATA["pt_raw"].to_numpy() > 0) & np.isin(EVENT, [1, 2, 3, 600])).tolist()
    )


def test_cuts_on_labels_from_a_mapping_on_nulls_and_on_nothing(folder):
    mapped = loader.Table({folder / "a.parquet": 3, folder / "b.parquet": 5}, columns="x")
    assert one_batch(mapped).labels.tolist() == [3] * 900 + [5] * 1300
    assert loader.Table(np.ones((3, 2)), label=[4, 5, 4]).where(pc.field("label") == 4).ids.tolist() == [0, 2]
    assert loader.Table({"x": [1, 2, 3], "a": [1, None, 3]}, columns="x").where(
        pc.field("a") > 0
    ).ids.tolist() == [0, 2]
    nothing = rows().where(pc.scalar(False))
    assert len(nothing.balanced().reweighted("pt", 3).split(0.5, by="event")[0].head(1, per_class=True)) == 0
    assert list(loader.BatchLoader(nothing)) == []


def test_a_bad_cut_lists_the_columns():
    with pytest.raises(loader.DataError, match=r"ptt.*x, label, pt, pt_raw"):
        rows().where(pc.field("ptt") > 1)
    with pytest.raises(TypeError, match="expression"):
        rows().where("pt > 1")


def test_balancing_after_a_split_leaks_nothing():
    parts = rows().split(0.8, 0.2)
    for part, size in zip(parts, (160, 40), strict=True):
        balanced = part.balanced(seed=1)
        assert np.bincount(LABELS[balanced.ids]).tolist() == [size, size]
        assert set(balanced.ids) <= set(part.ids)
        assert balanced.ids.tolist() != part.balanced(seed=2).ids.tolist()


def test_head_takes_the_first_overall_or_of_each_class():
    assert rows().head(5).ids.tolist() == list(range(5))
    assert len(rows().head(10**9)) == COUNT
    expected = sorted([*np.flatnonzero(LABELS)[:7], *np.flatnonzero(~LABELS)[:7]])
    assert rows().head(7, per_class=True).ids.tolist() == expected
    with pytest.raises(ValueError, match="class labels"):
        loader.Table(DATA, label="pt").balanced()


@pytest.mark.parametrize("weight", [None, "w"])
def test_reweighting_flattens_each_class_with_empty_bins_and_values_out_of_range(folder, weight):
    edges = [5, 10, 20, 20.0001, 40, 80]
    with pytest.warns(UserWarning, match=f"{((PT < 5) | (PT > 80)).sum()} of 2,200 examples"):
        flattened = rows(folder, weight=weight).reweighted("pt", edges)
    weights, before = one_batch(flattened).weights.numpy(), one_batch(rows(weight=weight)).weights.numpy()
    assert not weights[(PT < 5) | (PT > 80)].any()
    for members in (LABELS, ~LABELS):
        level = np.histogram(PT[members], edges, weights=before[members])[0].sum() / 4
        np.testing.assert_allclose(
            np.histogram(PT[members], edges, weights=weights[members])[0],
            [level, level, 0, level, level],
            1e-4,
        )
    assert flattened[17]["weight"] == pytest.approx(weights[17])


STEPS = {
    "split": lambda view: view.split(0.7)[0],
    "where": lambda view: view.where(pc.field("pt") < 50),
    "balanced": lambda view: view.balanced(),
    "reweighted": lambda view: view.reweighted("pt", 4),
    "head": lambda view: view.head(70, per_class=True),
}


@pytest.mark.parametrize("order", list(itertools.permutations(STEPS))[::11])
def test_views_compose_in_any_order_and_weights_follow_their_examples(folder, order):
    view, weights = rows(folder), np.ones(COUNT, np.float32)
    for step in order:
        smaller = STEPS[step](view)
        assert set(smaller.ids) <= set(view.ids)
        view = smaller
        if step == "reweighted":
            weights[view.ids] = one_batch(view).weights
    batches = list(loader.BatchLoader(view, batch_size=16, chunk_size=40))
    assert sorted(i for batch in batches for i in batch.ids.tolist()) == view.ids.tolist()
    assert len(view) > 20
    assert PT[view.ids].max() < 50
    for batch in batches:
        assert batch.features[:, 0].tolist() == batch.ids.tolist()
        assert batch.weights.tolist() == weights[batch.ids.numpy()].tolist()


def test_locate_index_and_repr(folder):
    view = rows(folder, keep="event").where(pc.field("x") >= 899)
    assert view.locate(view.ids[:2]) == [(str(folder / "a.parquet"), 899), (str(folder / "b.parquet"), 0)]
    assert rows().locate(5) == (None, 5)
    last = view[-1]
    assert (last["id"], last["features"].tolist(), last["label"], last["event"]) == (
        2199,
        [2199],
        LABELS[-1],
        EVENT[-1],
    )
    assert repr(view) == "<Table: 1,301 of 2,200 examples, 2 files, 1 feature>"
    with pytest.raises(IndexError):
        view[1301]
    with pytest.raises(IndexError, match="filler"):
        view.locate([3, -1])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "own"])
def test_views_can_be_sent_to_another_process(every_kind, kind):
    view, layout = open_cut(every_kind, kind)
    sent = pickle.loads(pickle.dumps(view))
    assert contents([one_batch(sent, layout=layout)]) == contents([one_batch(view, layout=layout)])
