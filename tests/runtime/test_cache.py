import warnings

import numpy as np
import pytest

import loader
from tests.fakes import Numbers, flat, numbers

BATCH_BYTES = 4 * (8 + 8 + 8 + 4 + 1)  # Features, id, label, weight and mask of four rows.


def validating(kind, **options):
    return loader.BatchLoader(numbers(8), loader.Dataset(kind), batch_size=4, chunk_size=12, **options)


@pytest.mark.parametrize("threads", [0, 2])
def test_validation_is_built_once(threads):
    kind = Numbers([30, 10])
    with validating(kind, threads=threads) as batches:
        for _ in range(3):
            list(batches)
            assert flat(batches.validation) == list(range(40))
        assert batches.stats()["cache_device_bytes"] == 10 * BATCH_BYTES
    assert sorted(np.concatenate(kind.reads)) == list(range(40))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_first_validation_pass_broken_off(threads):
    kind = Numbers([40])
    with validating(kind, threads=threads) as batches:
        for stop in (2, 0, 5):
            for step, _ in enumerate(batches.validation):
                if step == stop:
                    break
        assert flat(batches.validation) == flat(batches.validation) == list(range(40))
        assert batches.stats()["batches_built"] == 10


def test_a_validation_batch_changed_in_place():
    batches = validating(Numbers([10]))
    for _ in range(3):
        seen = []
        for batch in batches.validation:
            seen += zip(batch.ids.tolist(), batch.features[:, 0].tolist(), batch.labels.tolist(), strict=True)
            batch.features.add_(100)
            batch.ids.zero_()
            batch.labels = None
        assert seen == [(i, i, i % 3) for i in range(10)]


@pytest.mark.parametrize("held", [0, 3])
def test_past_its_bound_the_cache_rebuilds_with_one_warning(held):
    batches = validating(Numbers([40]), cache_bytes=held * BATCH_BYTES + 10)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            assert flat(batches.validation) == list(range(40))
    assert [f"holds {held} of 10" in str(warning.message) for warning in caught] == [True]
    assert batches.stats()["cache_device_bytes"] == held * BATCH_BYTES
    assert batches.stats()["batches_built"] == 10 + 2 * (10 - held)


def test_two_passes_at_once_are_both_whole():
    batches = validating(Numbers([40]))
    pairs = list(zip(batches.validation, batches.validation, strict=True))
    assert flat(a for a, _ in pairs) == flat(b for _, b in pairs) == list(range(40))


def test_a_fraction_is_set_aside_from_training():
    batches = loader.BatchLoader(numbers(100), 0.25)
    held_out = flat(batches.validation)
    assert len(held_out) == 25
    assert sorted(held_out + flat(batches)) == list(range(100))


def test_text_counts_against_the_bound():
    table = loader.Table({"x": np.ones(40), "text": [f"{i:01000}" for i in range(40)]}, keep="text")
    batches = loader.BatchLoader(table, table, batch_size=4, cache_bytes=13_000)
    with pytest.warns(UserWarning, match="holds 3 of 10"):
        list(batches.validation)
    assert 12_000 < batches.stats()["cache_device_bytes"] <= 13_000
