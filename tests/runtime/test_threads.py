"""Loops in several threads, interrupts, building on several threads, and transforms."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import torch

import loader
from tests.fakes import PATIENCE, Numbers, contents, flat, numbers


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_an_older_loop_that_waits_in_another_thread_takes_nothing_from_a_newer(threads):
    waiting, release = threading.Event(), threading.Event()

    def before_read(ids):
        if ids[0] == 40 and not waiting.is_set():
            waiting.set()
            assert release.wait(PATIENCE)

    options = {"batch_size": 4, "chunk_size": 40, "shuffle": False, "threads": threads}
    with (
        loader.BatchLoader(numbers(120, before_read=before_read), **options) as batches,
        ThreadPoolExecutor() as other,
    ):
        older = iter(batches)
        for _ in range(10):
            next(older)
        stalled = other.submit(list, older)
        assert waiting.wait(PATIENCE)
        newer = other.submit(list, batches)
        if threads:
            assert "newer loop" in str(stalled.exception(PATIENCE))
        else:
            newer.result(PATIENCE)
        release.set()
        assert flat(newer.result(PATIENCE)) == list(range(120))
        assert "newer loop" in str(stalled.exception(PATIENCE))
        assert flat(batches) == list(range(120))


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("cache_bytes", [0, 2000, None])
@pytest.mark.filterwarnings("ignore:The validation cache")
def test_loops_that_race_are_whole_or_refused(cache_bytes, threads):
    def loop(batches):
        try:
            return sorted(flat(batches))
        except RuntimeError as error:
            return "newer loop" in str(error)

    options = {"batch_size": 4, "chunk_size": 40, "threads": threads, "cache_bytes": cache_bytes}
    with (
        loader.BatchLoader(numbers(120), numbers(120), **options) as batches,
        ThreadPoolExecutor(4) as others,
    ):
        whole = list(range(120))
        for _ in range(5):
            training, validating = others.map(loop, [batches] * 2), others.map(loop, [batches.validation] * 2)
            assert all(result in (True, whole) for result in training)
            assert list(validating) == [whole] * 2
            assert loop(batches) == whole


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("reader", [1, 2])
def test_ctrl_c_while_a_reader_thread_starts_loses_nothing(monkeypatch, reader, started):
    start, readers = threading.Thread.start, []

    def interrupted(thread):
        hit = thread.name.endswith("reader") and not readers.append(thread) and len(readers) == reader
        if started or not hit:
            start(thread)
        if hit:
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with loader.BatchLoader(numbers(200), numbers(200), batch_size=4) as batches:
        with pytest.raises(KeyboardInterrupt):
            next(iter(batches))
        assert (batches.state_dict()["epoch"], batches.state_dict()["batch"]) == (0, 0)
        assert flat(batches.validation) == sorted(flat(batches)) == list(range(200))


def test_slow_batches_are_built_on_several_threads_and_come_in_order():
    builders, shared = set(), threading.Event()

    class Slow(Numbers):
        def build(self, chunk, request):
            builders.add(threading.current_thread())
            if len(builders) > 1:
                shared.set()
            shared.wait(0.05)
            return super().build(chunk, request)

    with loader.BatchLoader(loader.Dataset(Slow([400])), batch_size=4, threads=3) as batches:
        assert contents(batches) == contents(loader.BatchLoader(numbers(400), batch_size=4, threads=0))
    assert shared.is_set()


def test_a_kept_batch_holds_only_its_own_bytes():
    table = loader.Table(
        {"x": np.ones(5000), "e": np.ones((5000, 3)), "t": ["a"] * 5000},
        label=np.arange(5000),
        weight=np.ones(5000),
        keep=["e", "t"],
    )
    seen = {}

    class Spy(loader.runtime.device.Transfer):
        def send(self, batch, empty):
            seen.update(vars(batch) | batch.columns)
            return super().send(batch, empty)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("loader.stages.transfer_to", Spy)
        next(iter(loader.BatchLoader(table, threads=0)))
    arrays = {name: value for name, value in seen.items() if isinstance(value, np.ndarray)}
    assert sorted(arrays) == ["e", "features", "ids", "labels", "mask", "t", "weights"]
    for value in arrays.values():
        owner = value if value.base is None else getattr(value.base, "obj", value.base)
        assert getattr(owner, "nbytes", None) == value.nbytes or len(owner) == value.nbytes


def noisy(batch, rng):
    assert isinstance(batch.features, torch.Tensor)
    batch.features += torch.from_numpy(rng.random(batch.features.shape, np.float32))


def test_a_transform_depends_on_seed_epoch_rank_and_number_and_spares_validation():
    def noise(**options):
        with loader.BatchLoader(
            numbers(40), numbers(8), batch_size=4, shuffle=False, transform=noisy, **options
        ) as batches:
            assert all((batch.features[:, 0] == batch.ids).all() for batch in batches.validation)
            return [round(float((b.features[:, 0] - b.ids).sum()), 4) for _ in range(2) for b in batches]

    first = noise(threads=0)
    assert first == noise(threads=3, prefetch=20)
    others = noise(seed=1) + noise(rank=1, world_size=2)
    assert len(set(first + others)) == 50


def test_a_transform_may_replace_the_batch_and_its_error_comes_in_its_place():
    def pair(batch, rng):
        if 12 in batch.ids:
            raise KeyError("twelve")
        return {"x": batch.features, "id": batch.ids}

    loop = iter(loader.BatchLoader(numbers(40), batch_size=4, shuffle=False, transform=pair))
    assert [next(loop)["id"][0] for _ in range(3)] == [0, 4, 8]
    with pytest.raises(KeyError, match="twelve"):
        next(loop)
    with pytest.raises(TypeError, match="transform"):
        loader.BatchLoader(numbers(4), transform="flip")


def test_batch_numbers_and_a_transforms_noise_go_on_after_resuming_with_another_batch_size():
    class Numbered(Numbers):
        def build(self, chunk, request):
            return loader.Batch(number=request.number)

    def make(batch_size):
        return loader.BatchLoader(
            loader.Dataset(Numbered([40])),
            batch_size=batch_size,
            transform=lambda batch, rng: (batch.number, rng.random()),
        )

    with make(4) as whole, make(4) as before, make(7) as after:
        seen = list(islice(before, 3))
        after.load_state_dict(before.state_dict())
        seen += after
        assert [number for number, _ in seen] == list(range(3 + 4))
        assert seen == list(whole)[:7]
