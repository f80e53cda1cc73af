"""Batches are mixed on every rank, or one warning says why not; and open cursors stay within the budget."""

import warnings
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import Numbers, Streamed, flat


def spread_and_warnings(dataset, classes, steps=60, **options):
    """The root mean square distance of a batch's class shares from equal ones, over the binomial one."""
    with (
        warnings.catch_warnings(record=True) as caught,
        loader.BatchLoader(dataset, drop_last=True, **options) as batches,
    ):
        warnings.simplefilter("always")
        labels = [batch.labels.numpy() for batch in islice(batches, steps)]
    labels = [each.argmax(axis=1) if each.ndim > 1 else each.astype(int) for each in labels]
    shares = np.array([np.bincount(each, minlength=classes) / len(each) for each in labels])
    distance = ((shares - 1 / classes) ** 2).sum(axis=1).mean()
    return np.sqrt(distance * len(labels[0]) / (1 - 1 / classes)), [str(each.message) for each in caught]


@pytest.mark.parametrize("world_size", [1, 4, 64])
@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_a_thousand_class_files_are_mixed(classes, sequential, world_size):
    kind = Numbers([1000] * 1000, 1024, sequential, lambda ids: ids // 1000 % classes)
    kind.chunk_size = 40_000
    spread, said = spread_and_warnings(
        loader.Dataset(kind), classes, rank=world_size // 2, world_size=world_size
    )
    assert (spread < 1.3, said) == (True, [])


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("chunk_size", [5000, 100_000])
def test_one_sorted_segment_is_mixed_on_every_rank_whose_share_fits_a_chunk(chunk_size, rank):
    kind = Streamed([20_000], block_size=1024, label=lambda ids: ids // 2000)
    spread, said = spread_and_warnings(
        loader.Dataset(kind), 10, chunk_size=chunk_size, rank=rank, world_size=4
    )
    assert (spread < 1.3, said) == (True, [])
    assert kind.opened == 1


def test_many_classes_in_one_segment_that_can_seek():
    kind = Numbers([300_000], 1024, label=lambda ids: ids // 1000)
    spread, said = spread_and_warnings(loader.Dataset(kind), 300, chunk_size=20_000, batch_size=512)
    assert (spread < 1.3, said) == (True, [])


@pytest.mark.parametrize("kind", [np.bool_, np.float32])
def test_one_hot_files_on_several_ranks(tmp_path, kind):
    names = [f"is_{c}" for c in range(10)]
    for file in range(20):
        columns = {name: np.full(2000, c == file // 2, kind) for c, name in enumerate(names)}
        pq.write_table(pa.table({"x": np.ones(2000), **columns}), tmp_path / f"{file:02}.parquet")
    table = loader.Table(tmp_path, label=names, classes=False if kind is np.float32 else None)
    for rank in range(4):
        spread, said = spread_and_warnings(table, 10, chunk_size=2000, rank=rank, world_size=4)
        assert (spread < 1.3, said) == (True, [])


def test_a_kind_with_no_cheap_labels_is_mixed_too():
    class Plain(loader.Kind):
        segment_sizes, sequential = [1000] * 100, True

        def read(self, segment, rows):
            return {"labels": np.full(len(rows), segment)}

        def build(self, chunk, request):
            return loader.Batch()

    spread, said = spread_and_warnings(loader.Dataset(Plain()), 100, chunk_size=10_000)
    assert (spread < 1.3, said) == (True, [])


@pytest.mark.parametrize(
    ("sizes", "classes", "cursor_bytes", "world_size"),
    [([100_000], 2, 0, 1), ([100_000], 2, 0, 2), ([20_000] * 50, 50, 2**27, 1)],
)
def test_what_cannot_be_mixed_gives_one_warning_with_cause_and_cure(sizes, classes, cursor_bytes, world_size):
    length = sum(sizes) // classes
    kind = Streamed(sizes, cursor_bytes=cursor_bytes, block_size=1024, label=lambda ids: ids // length)
    spread, (said,) = spread_and_warnings(
        loader.Dataset(kind), classes, 200, chunk_size=5000, rank=0, world_size=world_size
    )
    assert spread > 1.3
    assert ("sorted by class within a file" if len(sizes) == 1 else "only 2 of those can be open") in said
    assert "Raise chunk_size (now 5,000)" in said


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.999, 0.001], [0.02] * 50])
@pytest.mark.parametrize("chunk_size", [512, 8000])
def test_shuffled_files_give_no_warning(shares, chunk_size):
    labels = np.random.default_rng(0).choice(len(shares), 200_000, p=shares)
    dataset = loader.Dataset(Numbers([100_000] * 2, 1024, True, lambda ids: labels[ids]))
    assert spread_and_warnings(dataset, len(shares), None, chunk_size=chunk_size, batch_size=512)[1] == []


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("chunk_size", [1600, 100_000])
@pytest.mark.parametrize("cursors", [1, 3])
def test_no_more_cursors_are_open_than_the_budget_allows(cursors, chunk_size, threads):
    kind = Streamed([1000] * 10, cursor_bytes=2**28 // cursors, block_size=50, label=lambda ids: ids // 1000)
    kind.chunk_size = chunk_size
    with loader.BatchLoader(loader.Dataset(kind), threads=threads) as batches:
        *_, epoch = (list(batches) for _ in range(4))
    assert sorted(flat(epoch)) == list(range(10_000))
    assert len(set(epoch[0].labels.tolist())) == 10
    assert kind.most_open <= cursors


@pytest.mark.parametrize("size", [None, 15_000])
def test_a_cursor_that_fits_goes_through_its_segment_once(size):
    kind = Streamed([1000] * 10, block_size=50, label=lambda ids: ids // 1000)
    view = loader.Dataset(kind).resampled(size) if size else loader.Dataset(kind)
    list(loader.BatchLoader(view, chunk_size=500, threads=0))
    assert kind.opened == 10


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("files", [500, 512, 1024])
def test_a_scaler_sees_files_that_alternate_in_their_shares(files, labelled):
    class Alternating(Numbers):
        chunk_size = 5000

        def read(self, segment, rows):
            return {"features": np.full((len(rows), 1), 100.0 + 800 * (segment % 2))}

    kind = Alternating([100] * files, label=lambda ids: ids // 100 % 2 * labelled)
    center = loader.fit_scaler(loader.Dataset(kind), "zscore").center[0]
    assert center == pytest.approx(500, abs=5 if labelled else 75)
