"""Labels, chosen ids, folds, weights and resampling."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch

import loader
from loader.order import selection
from tests import recorded
from tests.fakes import Numbers, Weighted, flat, numbers, one_batch
from tests.test_dataset import COUNT, DATA, EVENT, LABELS, PT, rows


def test_labels_follow_the_ids():
    view = rows().split(0.3)[0]
    assert view.labels.dtype == np.int64
    assert view.labels.tolist() == LABELS[view.ids].tolist()
    assert loader.Table(DATA, label=["pt", "w"]).head(0).labels.shape == (0, 2)
    assert loader.Table(np.ones(3)).labels is None
    assert view.classes is None


def test_select_takes_ids_in_any_order_and_keeps_their_weights():
    weighted = rows().reweighted("pt", 3).split(0.5)[0]
    chosen = weighted.ids[[40, 3, 17]]
    for ids in (
        chosen,
        chosen.tolist(),
        torch.from_numpy(chosen),
        set(chosen.tolist()),
        chosen.astype(np.uint16),
    ):
        assert [(e["id"], e["weight"]) for e in weighted.select(ids)] == [
            (weighted[i]["id"], weighted[i]["weight"]) for i in (3, 17, 40)
        ]
    assert len(weighted.select([])) == 0


@pytest.mark.parametrize(
    ("ids", "error", "words"),
    [
        ([0, 0, 2], ValueError, "repeated"),
        ([1, -1], ValueError, "filler"),
        ([3], ValueError, "id 3"),
        ([2**32], ValueError, "id 4294967296"),
        ([True, False, True], TypeError, "mask"),
        ([1.0], TypeError, "integer"),
    ],
)
def test_select_refuses_what_is_no_set_of_this_views_ids(ids, error, words):
    for view in (numbers(3), numbers(9).head(3)):
        with pytest.raises(error, match=words):
            view.select(ids)


def test_locate_takes_ids_as_select_does_and_also_those_outside_the_view():
    view = numbers(4, 5).head(3)
    for ids in ([7], {7}, torch.tensor([7]), np.array([[7]], np.uint8), np.array([7], object)):
        assert view.locate(ids) == [(None, 7)]
    assert view.locate(torch.tensor(7)) == (None, 7)
    with pytest.raises(TypeError, match="for a mask"):
        view.locate(np.array([True, False, True]))
    with pytest.raises(IndexError, match=f"no id {2**64 - 1} among 9 examples"):
        view.locate(np.array([2**64 - 1], np.uint64))


def test_labels_past_int64_and_bins_of_text_are_refused_with_their_cause():
    hashed = numbers(3, label=lambda ids: np.array([1, 2, 2**63], np.uint64)[ids])
    assert hashed.head(2).labels.dtype == np.int64
    with pytest.raises(loader.DataError, match="row 2: the label is too large for int64"):
        _ = hashed.labels
    with pytest.raises(loader.DataError, match="column 'town' holds string, not numbers"):
        loader.Table({"x": [1.0], "town": ["Bonn"]}, columns="x").reweighted("town", 2)


@pytest.mark.parametrize("by", [None, "event"])
def test_folds_validate_each_example_once_and_keep_class_shares(by):
    folds = rows().folds(5, seed=1, by=by)
    assert sorted(np.concatenate([validation.ids for _, validation in folds])) == list(range(COUNT))
    for train, validation in folds:
        assert sorted([*train.ids, *validation.ids]) == list(range(COUNT))
        assert validation.labels.sum() == pytest.approx(40, abs=15 if by else 0)
        assert not by or not set(EVENT[train.ids]) & set(EVENT[validation.ids])
    assert folds[0][1].ids.tolist() != rows().folds(5, seed=2, by=by)[0][1].ids.tolist()


@pytest.mark.parametrize(("k", "by"), [(1, None), (COUNT + 1, None), (3, "label")])
def test_folds_that_would_be_empty_are_refused(k, by):
    with pytest.raises(ValueError, match=r"k must be|would be empty"):
        rows().folds(k, by=by)


def test_reweighting_flattens_a_joint_histogram():
    raw, edges = DATA["pt_raw"].to_numpy(), [0, 10, 30, 60]
    with pytest.warns(UserWarning, match=f"{(PT > 60).sum()} of 2,200 examples have pt outside"):
        weights = one_batch(rows(weight="w").reweighted(["pt", "pt_raw"], [edges, 2])).weights.numpy()
    bins = [edges, np.linspace(raw.min(), raw.max(), 3)]
    for members in (LABELS, ~LABELS):
        before, after = (
            np.histogram2d(PT[members], raw[members], bins, weights=w[members])[0]
            for w in (DATA["w"].to_numpy(), weights)
        )
        np.testing.assert_allclose(after, np.full((3, 2), before.mean()), 1e-4)


def test_the_ways_to_name_columns_and_bins():
    same = [
        rows().reweighted(column="pt", bins=4),
        rows().reweighted(["pt"], 4),
        rows().reweighted(["pt"], [4]),
    ]
    assert len({tuple(one_batch(view).weights.tolist()) for view in same}) == 1
    with pytest.raises(ValueError, match="an entry for each"):
        rows().reweighted(["pt", "w"], [0, 10, 20])
    with pytest.raises(ValueError, match="limit"):
        rows().reweighted(["pt", "w", "x"], 1000)


def test_balancing_by_weight_keeps_every_example_and_the_total():
    before = DATA["w"].to_numpy()
    after = one_batch(rows(weight="w").balanced(by="weight")).weights.numpy()
    np.testing.assert_allclose(np.bincount(LABELS, after), [before.sum() / 2] * 2, 1e-5)
    assert np.ptp((after / before)[LABELS]) < 1e-5
    with pytest.raises(ValueError, match="zero or less"):
        loader.Table(np.ones(2), label=[0, 1], weight=[1, -1]).balanced(by="weight")
    with pytest.raises(ValueError, match="by must be"):
        rows().balanced(by="pt")


def test_views_are_the_same_when_they_are_made_in_small_steps(monkeypatch):
    def made():
        weighted = rows(weight="w").reweighted(["pt", "pt_raw"], 3).balanced(by="weight")
        return [recorded.views(seed) for seed in range(4)], one_batch(weighted).weights.tolist()

    expected = made()
    monkeypatch.setattr(selection, "_STEP", 37)
    assert made() == expected


def test_resampling_draws_each_example_as_often_as_expected_and_in_no_pattern():
    weights = np.array([0.1, 0.9, 0.5, 0.5, 0, 2.25, -0.75, 1, 0.5, 0.5])
    batches = loader.BatchLoader(loader.Dataset(Weighted([4, 6], weights)).resampled(7), threads=0)
    counts = np.array([np.bincount(flat(batches), minlength=10) for _ in range(600)])
    np.testing.assert_allclose(counts.mean(axis=0), np.abs(weights), atol=0.07)
    assert (counts.min(axis=0) == np.floor(np.abs(weights))).all()
    assert (counts.max(axis=0) == np.ceil(np.abs(weights))).all()
    assert abs(np.corrcoef(counts[:, 2], counts[:, 8])[0, 1]) < 0.2


def test_a_resampled_view_that_fits_a_chunk_is_read_once():
    kind = Numbers([50, 50])
    with loader.BatchLoader(loader.Dataset(kind).resampled(1000), chunk_size=200, batch_size=50) as batches:
        assert [Counter(flat(batches)) for _ in range(2)] == [dict.fromkeys(range(100), 10)] * 2
    assert sorted(np.concatenate(kind.reads)) == list(range(100))


def test_the_copies_of_a_small_class_are_spread_over_the_epoch():
    kind = Numbers([500, 100_000], 1024, True, lambda ids: ids < 500)
    view = loader.Dataset(kind).balanced(by="weight").resampled()
    first = next(iter(loader.BatchLoader(view, batch_size=4000, chunk_size=4000)))
    assert first.labels.sum() == pytest.approx(2000, abs=5)
    assert len(set(first.ids[first.labels == 1].tolist())) > 450  # With copies side by side it would be 20.


def test_validation_is_set_aside_before_resampling_and_keeps_its_weights():
    batches = loader.BatchLoader(rows(weight="w").resampled(5000), 0.25, batch_size=100)
    held_out, drawn = flat(batches.validation), flat(batches)
    assert (len(held_out), len(set(held_out)), len(drawn), len(batches)) == (550, 550, 5000, 50)
    assert not set(held_out) & set(drawn)
    np.testing.assert_allclose(
        next(iter(batches.validation)).weights, DATA["w"].to_numpy()[held_out[:100]], 1e-6
    )
    assert len(flat(loader.BatchLoader(rows().resampled(), 0.25))) == 1650


@pytest.mark.parametrize(
    "view",
    [
        "split(0.5)",
        "folds(2)",
        "head(1)",
        "select([1])",
        "balanced()",
        "reweighted('pt', 2)",
        "resampled()",
        "where(yes)",
    ],
)
def test_a_resampled_dataset_has_no_further_views(view):
    with pytest.raises(ValueError, match=r"Call resampled\(\) last"):
        eval(f"data.{view}", {"data": rows().resampled(), "yes": pa.compute.scalar(True)})


def test_there_must_be_something_to_draw():
    with pytest.raises(ValueError, match="not 0"):
        loader.Table(np.ones(2), weight=[0, 0]).resampled()
    with pytest.raises(ValueError, match="at most"):
        numbers(2).resampled(2**31)
    assert list(loader.BatchLoader(numbers(0).resampled())) == []


def test_a_small_dataset_as_one_batch():
    view = rows(weight="w").head(5)
    batch = view.batch(scaler=loader.Scaler([1], [2]))
    assert batch.features[:, 0].tolist() == [-0.5, 0, 0.5, 1, 1.5]
    like = rows().head(8).batch("fixed")
    assert view.batch(like=like).ids.tolist() == [0, 1, 2, 3, 4, -1, -1, -1]
    for call, words in [
        (lambda: rows().batch(like=like), "do not fit"),
        (lambda: view.batch(like=batch), "fixed"),
        (lambda: view.batch("wide"), "layouts"),
        (lambda: view.head(0).batch(), "no examples"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_validation_data_that_numbers_classes_or_categories_differently_is_refused():
    def table(labels, towns, **options):
        columns = {"x": [1.0, 2.0], "y": labels, "town": towns}
        return loader.Table(columns, label="y", **{"categorical": ["town"], **options})

    train = table(["no", "yes"], ["a", "b"])
    with pytest.raises(ValueError, match="numbers the classes differently"):
        loader.BatchLoader(train, table(["yes", "yes"], ["a", "b"]))
    with pytest.raises(ValueError, match="values of 'town' differently"):
        loader.BatchLoader(train, table(["no", "yes"], ["b", "c"]))
    same = table(["yes", "yes"], ["b", "c"], classes=train.classes, categorical=train.vocabulary)
    (batch,) = loader.BatchLoader(train, same).validation
    assert (batch.labels.tolist(), batch.categories.tolist()) == ([1, 1], [[2], [0]])


def test_a_resampled_example_has_the_sign_of_its_weight():
    (batch,) = loader.BatchLoader(loader.Dataset(Weighted([3], [2, -3, 0])).resampled(5), shuffle=False)
    assert (batch.ids.tolist(), batch.weights.tolist()) == ([0, 0, 1, 1, 1], [1, 1, -1, -1, -1])
