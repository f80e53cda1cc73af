"""The transfer's packing and its bounds, on the stand-in. test_gpu.py has what also runs on a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import loader
from loader.runtime.device import STEPS_AHEAD, transfer_to
from tests.fakes import contents, flat, numbers
from tests.kinds import KINDS, cut_loader
from tests.test_gpu import assert_any_pytree_arrives


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_packing_into_one_buffer(every_kind, request, kind):
    expected = contents(cut_loader(every_kind, kind))
    request.getfixturevalue("standin")
    assert contents(list(cut_loader(every_kind, kind))) == expected


def test_any_pytree_arrives_on_the_cpu(device):
    assert_any_pytree_arrives(device)


def test_a_built_batch_may_hold_nested_reversed_and_read_only_arrays(device):
    transfer, values = transfer_to(device), np.arange(4)
    fields = {"a": values[::-1], "b": {"c": np.broadcast_to(values, (2, 4))}, "d": (values, 1), "columns": {}}
    batch = transfer.receive(transfer.send(loader.Batch(**fields), transfer.begin()))
    batch.b["c"][0] = 9
    expected = [[3, 2, 1, 0], [[9] * 4, [0, 1, 2, 3]], [0, 1, 2, 3]]
    assert [tensor.tolist() for tensor in (batch.a, batch.b["c"], batch.d[0])] == expected


def test_a_batch_is_rubbish_until_it_is_received(standin, device):
    """So the other tests would notice a missing wait."""
    transfer = transfer_to(device)
    delivery = transfer.send({"x": np.arange(3)}, None)
    assert delivery.batch["x"].tolist() == [-1] * 3
    assert [transfer.receive(delivery)["x"].tolist() for _ in range(2)] == [[0, 1, 2]] * 2


def test_threads_may_send_at_once(standin, device):
    transfer = transfer_to(device)

    def send(number):
        empty = transfer.begin()
        inside = empty((number * 50,), np.int64)
        inside[:] = number
        return transfer.send(loader.Batch(inside=inside, outside=np.full(3, number), columns={}), empty)

    with ThreadPoolExecutor(4) as pool:
        for number, batch in enumerate(map(transfer.receive, pool.map(send, range(200)))):
            assert torch.cat([batch.inside, batch.outside]).tolist() == [number] * (number * 50 + 3)


def test_dropped_batches_do_not_pile_up_when_the_trainer_never_syncs(standin):
    with loader.BatchLoader(loader.Table(np.ones((800, 1000), np.float32)), batch_size=8) as batches:
        assert sum(1 for _ in batches) == 100
    run = 4  # Workers that helped to build may hold on to the batches of one run for a moment.
    assert 8 * 4000 < standin.peak <= (STEPS_AHEAD + 2 + run) * 8 * 4100


def test_no_stream_is_entered_outside_its_device(standin):
    with loader.BatchLoader(numbers(40), batch_size=4, layout="fixed", threads=2) as batches:
        list(map(loader.graphed(lambda batch: batch.ids + 1), batches))
    assert (standin.captures, standin.stray_contexts) == (1, 0)


def test_pinned_buffers_follow_the_usual_size_of_a_batch(standin, device):
    transfer = transfer_to(device)

    def buffer_for(size):
        empty = transfer.begin()
        values = empty((size,), np.uint8)
        values[:] = 3
        assert transfer.receive(transfer.send(loader.Batch(values=values), empty)).values.sum() == 3 * size
        return len(empty.__self__.buffer)

    usual, outsized = 100_000, 3_000_000
    assert [buffer_for(size) for size in (usual, usual, outsized, usual)][2:] == [2**17] * 2
    assert [buffer_for(outsized) for _ in range(3)][-1] == 2**22
    assert [buffer_for(usual) for _ in range(20)][-1] == 2**17


@pytest.fixture
def moves(monkeypatch):
    """The thread and the type of each move to MPS or XPU, which the meta device stands for."""
    noted, to = [], torch.Tensor.to

    def move(tensor, target, **options):
        if isinstance(target, torch.device) and target.type in ("mps", "xpu"):
            noted.append((threading.current_thread(), tensor.dtype))
            target = "meta"
        elif target == "cpu" and tensor.is_meta:
            return torch.zeros_like(tensor, device="cpu")
        return to(tensor, target, **options)

    monkeypatch.setattr(torch.Tensor, "to", move)
    return noted


@pytest.mark.parametrize(("kind", "widest"), [("mps", torch.float32), ("xpu", torch.float64)])
@pytest.mark.parametrize("transform", [None, lambda batch, _: loader.Batch(labels=batch.labels.numpy())])
def test_other_devices_are_reached_from_the_trainers_thread_in_types_they_have(
    moves, kind, widest, transform
):
    table = loader.Table({"x": np.ones(40), "y": np.linspace(0, 1, 40)}, label="y")
    options = {"batch_size": 4, "threads": 2, "cache_bytes": 300, "transform": transform}
    with loader.BatchLoader(table, table, device=kind, **options) as batches:
        seen = [batch for part in (batches, batches.validation, batches.validation) for batch in part]
        assert batches.stats()["cache_device_bytes"] and batches.stats()["cache_host_bytes"]
    assert [(batch.labels.is_meta, batch.labels.dtype) for batch in seen] == [(True, widest)] * 30
    assert {thread for thread, _ in moves} == {threading.current_thread()}
    assert any(dtype == torch.float64 for _, dtype in moves) == (kind == "xpu")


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
