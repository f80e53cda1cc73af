"""The GPU path's packing and order of calls, with stand-ins for streams. test_gpu.py has the real thing."""

import contextlib
import threading

import numpy as np
import pytest
import torch

import loader
from loader import batch_loader
from loader.engine.device import CudaTransfer
from tests.fakes import contents, flat, numbers
from tests.kinds import KINDS, cut_loader


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Call it to send batches through `CudaTransfer`, to the CPU. It returns the calls, by thread."""
    calls = []

    def note(what):
        calls.append((what, threading.current_thread() is threading.main_thread()))

    class Recorder:
        def __init__(self, *_, **__):
            pass

        def __getattr__(self, name):
            return lambda *_: note(name)

    def start():
        for name in ("Stream", "Event", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, Recorder)
        monkeypatch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: note("set_device"))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: note("record_stream"))
        monkeypatch.setattr(
            CudaTransfer, "_pinned", lambda _, size: note("pin") or torch.full((size,), 77, dtype=torch.uint8)
        )
        monkeypatch.setattr(batch_loader, "transfer_to", CudaTransfer)
        return calls

    return start


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_packing_into_one_buffer(every_kind, pretend_gpu, kind):
    expected = contents(cut_loader(every_kind, kind))
    pretend_gpu()
    assert contents(list(cut_loader(every_kind, kind))) == expected


def test_a_batch_that_outgrows_the_buffer_is_whole_and_its_labels_do_not_hold_its_features(pretend_gpu):
    pretend_gpu()
    matrix = np.random.default_rng(0).random((40, 5000), np.float32)
    table = loader.Table(
        {"x": matrix, "name": ["a"] * 40, "n": np.arange(40)}, label=np.arange(40), keep=["name", "n"]
    )
    for batch in list(loader.BatchLoader(table, batch_size=10)):
        np.testing.assert_array_equal(batch.features, matrix[batch.labels])
        assert (batch.columns["name"].tolist(), batch.columns["n"].tolist()) == (
            ["a"] * 10,
            batch.ids.tolist(),
        )
        assert batch.labels.untyped_storage().nbytes() < 2000


def test_the_reader_copies_and_the_trainer_waits_and_records(pretend_gpu):
    calls = pretend_gpu()
    with loader.BatchLoader(numbers(100), batch_size=4) as batches:
        list(batches)
    reader, trainer = ([what for what, main in calls if main == side] for side in (False, True))
    assert reader[:2] == ["pin", "record"]
    assert "synchronize" in reader
    assert trainer == ["wait_event", "record_stream", "record_stream"] * 25


def test_validation_goes_to_the_device_then_the_host_then_is_rebuilt():
    size = 4 * 29
    batches = loader.BatchLoader(numbers(4), numbers(40), batch_size=4, cache_bytes=2 * size)
    batches._cache._host_room = 3 * size  # The CPU has no second tier of its own.
    with pytest.warns(UserWarning, match="holds 5 of 10"):
        for _ in range(3):
            held = list(batches.validation)
            assert flat(held) == list(range(40))
            for batch in held:
                batch.ids.zero_()
    assert [batches.stats()[f"cache_{tier}_bytes"] for tier in ("device", "host")] == [2 * size, 3 * size]
