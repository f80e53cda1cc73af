"""The path to the device and the example's training. They run on a GPU, or else on the stand-in."""

import copy
import io
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import torch
from treenin import TreeNiN, weighted_loss

import loader
from loader.runtime.device import STEPS_AHEAD, CudaTransfer, transfer_to
from tests.fakes import PATIENCE, contents, flat
from tests.launching import example_on_two_ranks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.gpu(standin=True),
]
SLOW = 20_000_000  # GPU cycles, about 10 ms.


def numbered_rows(count=4096, width=512):
    return loader.Table(np.repeat(np.arange(count, dtype=np.float32)[:, None], width, axis=1))


def assert_epochs_are_right(batches, before_use=lambda: None):
    """The results stay on the GPU until the end, so that no read on the host hides a race."""
    for _ in range(2):
        wrong, ids = [], []
        for batch in batches:
            assert all(tensor.device == batches.device for tensor in batch._tensors())
            before_use()
            wrong.append((batch.features != batch.ids[:, None]).sum())
            ids.append(batch.ids.clone())
        assert torch.stack(wrong).sum().item() == 0
        assert torch.cat(ids).sort().values.tolist() == list(range(4096))


@pytest.mark.parametrize("threads", [0, 2])
def test_batches_are_right_while_the_consumers_stream_is_slow(threads):
    with (
        loader.BatchLoader(numbered_rows(), batch_size=64, threads=threads) as batches,
        torch.cuda.stream(torch.cuda.Stream()),
    ):
        assert_epochs_are_right(batches, lambda: torch.cuda._sleep(SLOW))


def test_batches_are_right_while_the_copy_stream_is_slow(monkeypatch):
    send = CudaTransfer.send

    def slow_send(transfer, batch, empty):
        with torch.cuda.stream(transfer.stream):
            torch.cuda._sleep(SLOW)
        return send(transfer, batch, empty)

    monkeypatch.setattr(CudaTransfer, "send", slow_send)
    with loader.BatchLoader(numbered_rows(), batch_size=64) as batches:
        assert_epochs_are_right(batches)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_jets_arrive_as_they_are_on_the_cpu(layout, device, monkeypatch):
    def passes(device):
        with loader.BatchLoader(jets, 0.3, layout=layout, device=device) as batches:
            return [contents(part) for part in (batches, batches.validation, batches.validation)]

    jets = loader.sample_jets(keep="jet_pt").head(300)
    with monkeypatch.context() as patch:
        patch.setattr("loader.runtime.device._GPU", None)
        expected = passes("cpu")
    assert passes(device) == expected


class Pair(NamedTuple):
    first: object
    second: object


def assert_any_pytree_arrives(device):
    values = np.arange(12.0).reshape(3, 4)
    arrays = [values.T, values[::-1, ::2], np.broadcast_to(values, (2, 3, 4)), values[:0], np.array(True)]
    tensors = [torch.arange(6).view(2, 3).T, torch.ones(3).bfloat16(), torch.eye(2).to_sparse()]
    text = np.array(["a", "b"], object)
    sent = {"arrays": arrays, "pair": Pair(values.astype(">i4"), 7), "batch": loader.Batch(x=tensors, y=text)}
    transfer = transfer_to(device)
    got = transfer.receive(transfer.send(sent, None))
    expected = [*(torch.tensor(array.copy()) for array in arrays), torch.tensor(values).int(), *tensors]
    arrived = [*got["arrays"], got["pair"].first, *got["batch"].x]
    torch.testing.assert_close(arrived, [tensor.to(device) for tensor in expected], rtol=0, atol=0)
    assert (got["pair"].second, got["batch"].y.tolist()) == (7, ["a", "b"])
    assert type(sent["arrays"][0]) is np.ndarray
    assert transfer.receive(transfer.send("nothing", None)) == "nothing"


def test_any_pytree_arrives(device):
    assert_any_pytree_arrives(device)


def test_a_batch_that_outgrows_the_buffer_is_whole():
    matrix = np.random.default_rng(0).random((40, 5000), np.float32)
    columns = {"x": matrix, "name": ["a"] * 40, "n": np.arange(40)}
    table = loader.Table(columns, label=np.arange(40), keep=["name", "n"])
    for batch in list(loader.BatchLoader(table, batch_size=10)):
        np.testing.assert_array_equal(batch.features.cpu(), matrix[batch.labels.cpu()])
        assert batch.columns["name"].tolist() == ["a"] * 10
        assert batch.columns["n"].tolist() == batch.ids.tolist()


@pytest.fixture
def jet_batch():
    (batch,) = loader.BatchLoader(loader.sample_jets(keep="jet_pt").head(50), layout="fixed")
    return batch


def test_a_batch_can_be_saved(jet_batch):
    torch.save(jet_batch, saved := io.BytesIO())
    assert contents([torch.load(io.BytesIO(saved.getvalue()))]) == contents([jet_batch])


def test_a_field_holds_only_its_own_bytes(jet_batch):
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in jet_batch._tensors())


def train(model, wrap, device):
    """With a decaying rate, while the loader is copying. A new shape arrives in mid-epoch."""
    steps = 200 if device.type == "cuda" else 16
    rate = torch.tensor(0.002, device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, capturable=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.98)

    def step(batch):
        optimizer.zero_grad()
        # In float64, since the order of the backward pass's atomic sums differs from run to run.
        batch = batch._map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
        loss = weighted_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step, jets, losses = wrap(step, optimizer), loader.sample_jets(features="lund").head(24 * steps), []
    options = {"layout": "fixed", "scaler": loader.fit_scaler(jets)}
    with (
        loader.BatchLoader(jets, batch_size=16, **options) as usual,
        loader.BatchLoader(jets, batch_size=24, **options) as other,
    ):
        loops = iter(usual), iter(other)
        for number in range(steps):
            losses.append(step(next(loops[number > steps // 4 and number % 2 == 0])))
            schedule.step()
    return torch.stack(losses)


@pytest.mark.filterwarnings("error:graphed")
def test_the_graphed_models_weights_match_the_eager_ones(device, graph_log):
    torch.manual_seed(0)
    eager = TreeNiN().double().to(device)
    graphed, initial = copy.deepcopy(eager), copy.deepcopy(eager)
    eager_losses = train(eager, lambda step, _: step, device)
    graphed_losses = train(graphed, loader.graphed, device)
    assert graph_log.count("replay") > graph_log.count("capture_end") >= 2
    assert (
        max((a - b).abs().max() for a, b in zip(eager.parameters(), initial.parameters(), strict=True)) > 0.01
    )
    torch.testing.assert_close(graphed_losses, eager_losses, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


def test_capture_works_while_another_loader_is_copying(graph_log):
    rows = numbered_rows(512, 4)
    with (
        loader.BatchLoader(rows, batch_size=64, layout="fixed") as batches,
        loader.BatchLoader(rows, batch_size=1) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        copied = []

        def step(batch):
            if torch.cuda.is_current_stream_capturing():
                copied.extend(pool.submit(list, other).result(PATIENCE))
            return batch.features[:, 0].double().sum()

        with pytest.warns(UserWarning, match="graphed runs this step eagerly"):
            assert sum(map(loader.graphed(step), batches)).item() == sum(range(512))
        assert graph_log == ["capture_end", "replay"]
        assert sorted(flat(copied)) == list(range(512))


@pytest.mark.gpu
def test_device_memory_is_bounded_and_no_wait_is_counted_when_the_trainer_never_syncs():
    size, prefetch = 2**22, 4
    with loader.BatchLoader(numbered_rows(4096, 2**14), batch_size=64, prefetch=prefetch) as batches:
        next(iter(batches))
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        reserved, waited = torch.cuda.memory_reserved(), batches.stats()["wait_seconds"]
        for _ in range(3):
            for _ in batches:
                torch.cuda._sleep(2 * SLOW)
        assert torch.cuda.memory_reserved() - reserved <= 4 * (prefetch + STEPS_AHEAD) * size  # Of 192.
        assert batches.stats()["wait_seconds"] - waited < 1  # Of about 4.


@pytest.mark.gpu
def test_device_memory_is_flat_over_twenty_epochs():
    used = []
    with loader.BatchLoader(loader.sample_jets(), 0.2, layout="fixed") as batches:
        for _ in range(20):
            for batch in (batch for part in (batches, batches.validation) for batch in part):
                batch.inner.sum()
            used.append(torch.cuda.memory_reserved())
    assert used[-1] <= used[4] + 2**25


@pytest.mark.gpu
def test_the_validation_cache_keeps_to_its_bytes():
    before, limit = torch.cuda.memory_allocated(), 2**21
    with loader.BatchLoader(numbered_rows(1), numbered_rows(), batch_size=64, cache_bytes=limit) as batches:
        for _ in range(2):
            assert flat(batches.validation) == list(range(4096))
        assert limit // 2 < batches.stats()["cache_device_bytes"] <= limit
        assert torch.cuda.memory_allocated() - before <= limit + 2**19


@pytest.mark.gpu
@pytest.mark.parametrize("options", [(), ("--graphed",)])
def test_two_ranks_share_one_gpu(options):
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    _, accuracy, count, _ = example_on_two_ranks(*options, gpus=first)
    assert accuracy > 0.7
    assert count == 800
