"""The transfer's packing and its bounds, on the stand-in. test_gpu.py has what also runs on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import loader
from loader.engine.device import STEPS_AHEAD, transfer_to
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
