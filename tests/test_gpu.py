"""What only a GPU can show: pytest -m gpu"""

import copy

import numpy as np
import pytest
import torch
from treenin import TreeNiN, weighted_loss

import loader
from tests.fakes import contents, flat, wait_until

pytestmark = pytest.mark.gpu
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
    with loader.BatchLoader(numbered_rows(), batch_size=64) as batches:
        transfer, send = batches._transfer, batches._transfer.send

        def slow_send(batch):
            with torch.cuda.stream(transfer.stream):
                torch.cuda._sleep(SLOW)
            return send(batch)

        monkeypatch.setattr(transfer, "send", slow_send)
        assert_epochs_are_right(batches)


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_jets_arrive_as_they_are_on_the_cpu(layout):
    jets = loader.sample_jets(keep="jet_pt").head(300)
    on_gpu, on_cpu = (
        loader.BatchLoader(jets, 0.3, layout=layout, device=device) for device in ("cuda", "cpu")
    )
    assert contents(on_gpu) == contents(on_cpu)
    assert contents(on_gpu.validation) == contents(on_gpu.validation) == contents(on_cpu.validation)


def train(model, wrap):
    """200 steps, with a decaying rate, while the loader is copying. A new shape arrives in mid-epoch."""
    rate = torch.tensor(0.002, device="cuda")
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

    step, jets, losses = wrap(step, optimizer), loader.sample_jets(features="lund"), []
    options = {"layout": "fixed", "scaler": loader.fit_scaler(jets)}
    with (
        loader.BatchLoader(jets, batch_size=16, **options) as usual,
        loader.BatchLoader(jets, batch_size=24, **options) as other,
    ):
        loops = iter(usual), iter(other)
        for number in range(200):
            losses.append(step(next(loops[number > 90 and number % 3 == 0])))
            schedule.step()
    return step, torch.stack(losses)


def test_the_graphed_models_weights_match_the_eager_ones():
    torch.manual_seed(0)
    eager = TreeNiN().double().cuda()
    graphed, initial = copy.deepcopy(eager), copy.deepcopy(eager)
    _, eager_losses = train(eager, lambda step, _: step)
    step, graphed_losses = train(graphed, loader.graphed)
    assert len(step._graphs) >= 2
    assert (eager.merge.weight - initial.merge.weight).abs().max() > 0.01
    torch.testing.assert_close(graphed_losses, eager_losses, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-5, atol=1e-5)


def test_capture_works_while_another_loader_is_copying():
    with loader.BatchLoader(numbered_rows(), batch_size=64, layout="fixed") as batches:
        other = loader.BatchLoader(numbered_rows(), batch_size=1, prefetch=4096)

        def step(batch):
            if torch.cuda.is_current_stream_capturing():
                other._feed.seek((0, 0))  # Starts its threads, which pin and copy during the capture.
                wait_until(lambda: other.stats()["batches_built"] > 100)
            return batch.features[:, 0].double().sum()

        assert sum(map(loader.graphed(step), batches)).item() == sum(range(4096))
        assert sorted(flat(other)) == list(range(4096))
        other.close()


def test_device_memory_is_flat_over_twenty_epochs():
    used = []
    with loader.BatchLoader(loader.sample_jets(), 0.2, layout="fixed") as batches:
        for _ in range(20):
            for batch in (batch for part in (batches, batches.validation) for batch in part):
                batch.inner.sum().item()
            used.append(torch.cuda.memory_reserved())
    assert used[-1] <= used[4] + 2**25


def test_the_validation_cache_keeps_to_its_bytes():
    before, limit = torch.cuda.memory_allocated(), 2**21
    with loader.BatchLoader(numbered_rows(1), numbered_rows(), batch_size=64, cache_bytes=limit) as batches:
        for _ in range(2):
            assert flat(batches.validation) == list(range(4096))
        assert batches.stats()["batches_built"] == 64
        assert limit // 2 < batches.stats()["cache_device_bytes"] <= limit
        assert torch.cuda.memory_allocated() - before <= limit + 2**19
