"""A capture that fails, or a replay that is wrong, leaves one eager step. On a GPU, or else the stand-in."""

import datetime
import re
import warnings
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import loader
from tests.programs import Run

pytestmark = pytest.mark.gpu(standin=True)


def capturing():
    return torch.cuda.is_current_stream_capturing()


def train(make_step, device, wrap):
    """The results, and all that training leaves behind."""
    run = Run(device, wrap)
    run.model[1] = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.3)).to(device)
    run.model[0].bias = None  # Before BatchNorm its gradient is only rounding error.
    optimizer = run.adam(fused=True)
    results = run.epochs(wrap(make_step(run, optimizer)), count=1)
    gradients = [parameter.grad for parameter in run.model.parameters()]
    draws = torch.rand(3), torch.rand(3, device=device)
    return results, run.model.state_dict(), optimizer.state_dict()["state"], gradients, draws


def assert_falls_back(make_step, device, cause):
    expected = train(make_step, device, lambda step: step)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual = train(make_step, device, loader.graphed)
    torch.testing.assert_close(actual, expected)
    (warning,) = (warning for warning in caught if "graphed" in str(warning.message))
    assert re.search(cause, str(warning.message))
    assert warning.filename.endswith("programs.py")


def out_of_memory():
    if capturing():
        raise torch.OutOfMemoryError("out of memory")


def sync():
    torch.cuda.synchronize()


@pytest.mark.parametrize("fail", [out_of_memory, sync])
@pytest.mark.parametrize("place", range(4))
def test_wherever_a_capture_fails_exactly_one_step_is_taken(device, fail, place):
    def make_step(run, optimizer):
        def step(batch):
            parts = [optimizer.zero_grad, lambda: run.backward(batch), optimizer.step]
            parts.insert(place, fail)
            return [result for part in parts if (result := part()) is not None]

        return step

    cause = "out of memory" if fail is out_of_memory else "not permitted when stream is capturing"
    assert_falls_back(make_step, device, f"its capture failed .*{cause}")


def test_a_capture_that_fails_inside_a_grad_scalers_step_is_undone(device):
    def make_step(run, optimizer):
        scaler = torch.GradScaler(device.type, 8.0)
        optimizer.register_step_post_hook(lambda *_: out_of_memory())

        def step(batch):
            optimizer.zero_grad()
            scaler.scale(run.loss(batch)).backward()
            scaler.step(optimizer)
            scaler.update()

        return step

    assert_falls_back(make_step, device, "capture failed")


def test_optimizer_state_and_modes_that_a_failed_capture_set_are_undone(device):
    def make_step(run, optimizer):
        def step(batch):
            loss = run.backward(batch)
            run.model.eval()
            if capturing():
                optimizer.step()
            out_of_memory()
            run.model.train()
            return loss

        return step

    assert_falls_back(make_step, device, "capture failed")


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_sync_inside_a_kernel_of_torchs_transformer(device):
    def make_step(run, _):
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 1).to(device).eval()
        return torch.no_grad()(lambda batch: encoder(batch.features[None], None, ~batch.mask[None]))

    assert_falls_back(make_step, device, "capture failed")


def test_after_a_failed_capture_the_stream_allocator_and_generator_are_as_before(device, request):
    run, stream = Run(device, loader.graphed), torch.cuda.current_stream()
    with pytest.warns(UserWarning, match="capture failed"):
        run.epochs(loader.graphed(lambda batch: (batch.ids + 1, sync())))
    assert torch.cuda.current_stream() == stream
    if device.type == "cuda":
        torch.rand(3, device=device)
        reserved = torch.cuda.memory_reserved()
        torch.empty(2**28, device=device)
        torch.cuda.empty_cache()  # It frees nothing while the allocator is capturing.
        assert torch.cuda.memory_reserved() <= reserved
    else:
        gpu = request.getfixturevalue("standin")
        assert not gpu.allocating and not gpu.generator_captures
    with warnings.catch_warnings(action="error"):
        run.epochs(loader.graphed(run.whole(run.sgd())), count=1)


def test_the_memory_of_every_graph_is_given_up_before_the_eager_step(standin, monkeypatch):
    pools, made, left = [], [], []
    new_pool = torch.cuda.graph_pool_handle
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: pools.append(new_pool()) or pools[-1])

    def observe(tensor):
        if capturing():
            made.append(weakref.ref(tensor.untyped_storage()))
        elif len(made) == 2:
            left.append((len(pools[0].graphs), [storage() for storage in made]))

    hidden = SimpleNamespace(observe=observe)  # Reached through `vars`, which graphed does not follow.

    def step(batch):
        doubled = batch.features * 2
        vars(hidden)["observe"](doubled)
        if len(doubled) == 6:  # The second shape.
            out_of_memory()
        return doubled

    with pytest.warns(UserWarning, match="capture failed"):
        Run(torch.device("cpu"), loader.graphed).epochs(loader.graphed(step), count=1)
    assert left[0] == (0, [None, None])


@pytest.mark.filterwarnings("error:graphed")
def test_a_step_may_name_a_read_only_attribute(device):
    period, batches = datetime.timedelta(days=1000), Run(device, loader.graphed).batches
    step = loader.graphed(lambda batch: batch.ids * period.days)
    assert all(torch.equal(step(batch), batch.ids * 1000) for batch in batches)


def test_an_error_of_the_step_itself_is_still_raised(device):
    hidden = SimpleNamespace(divisors=iter([1, 1, 1]))
    step = loader.graphed(lambda batch: batch.ids + 1 // next(vars(hidden)["divisors"], 0))
    with pytest.raises(ZeroDivisionError):
        list(map(step, Run(device, loader.graphed).batches[::3]))


def after_each_replay(monkeypatch, action):
    kind = getattr(torch.cuda.CUDAGraph, "func", torch.cuda.CUDAGraph)
    replay = kind.replay
    monkeypatch.setattr(kind, "replay", lambda graph: (replay(graph), torch.no_grad()(action)()))


FAULTS = {
    "weights": lambda run, optimizer: run.model[2].weight.add_(0.01),
    "state": lambda run, optimizer: run.model[1][0].running_mean.mul_(1.5),
    "state, of the optimizer": lambda run, optimizer: optimizer.state[run.model[2].bias]["step"].add_(1),
    "weights, by one NaN": lambda run, optimizer: run.model[0].weight[0, 0].fill_(torch.nan),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_replay_that_leaves_another_state_is_undone(device, monkeypatch, fault):
    if device.type == "cuda":
        pytest.skip("one wrong tensor of the state is sure to be found only where kernels are deterministic")
    latest = []

    def make_step(run, optimizer):
        latest[:] = run, optimizer
        return run.whole(optimizer)

    after_each_replay(monkeypatch, lambda: FAULTS[fault](*latest))
    assert_falls_back(make_step, device, f"differs from the eager step in the {fault.partition(',')[0]}")


@pytest.mark.parametrize("part", ["result", "gradients"])
def test_a_replay_that_computes_something_else_is_undone(device, part):
    def make_step(run, optimizer):
        right, wrong = torch.ones(2, device=device), torch.ones(2, device=device)
        wrong[int(part == "gradients")] = 1.05

        def step(batch):
            factors = wrong if capturing() else right
            optimizer.zero_grad()
            loss = run.loss(batch)
            (loss * factors[1]).backward()
            optimizer.step()
            return loss.detach() * factors[0]

        return step

    assert_falls_back(make_step, device, f"differs from the eager step in the {part}")


def test_memory_that_is_written_outside_torchs_operations_is_checked_and_restored(standin):
    """As compiled kernels write it. The stand-in's graphs leave such work out, so the replay differs."""
    count = torch.zeros(1)
    hidden = SimpleNamespace(array=count.numpy())

    def step(batch):
        vars(hidden)["array"] += not capturing()
        return batch.ids + len(count)

    with pytest.warns(UserWarning, match="differs from the eager step in the state"):
        Run(count.device, loader.graphed).epochs(loader.graphed(step), count=1)
    assert count.item() == 24


def test_running_out_of_memory_beside_the_graph_in_its_check_is_undone(device, graph_log):
    def make_step(run, optimizer):
        def fail_once(*_):
            if graph_log[-1:] == ["replay"]:
                graph_log.clear()
                raise torch.OutOfMemoryError("out of memory")

        optimizer.register_step_post_hook(fail_once)
        return run.whole(optimizer)

    assert_falls_back(make_step, device, "out of memory")


@pytest.mark.filterwarnings("error:graphed")
@pytest.mark.parametrize("rounding", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(3))
def test_sums_in_another_order_under_adam_raise_no_alarm(device, graph_log, rounding, seed):
    """The replay sums its rows backwards. The bias before BatchNorm gets a gradient of rounding error."""
    run = Run(device, loader.graphed)
    torch.manual_seed(seed)
    run.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)).to(device)
    optimizer, forwards = run.adam(eps=1e-12), torch.arange(8, device=device)
    backwards = forwards.flip(0)

    def step(batch):
        order = backwards if capturing() else forwards
        with torch.autocast(device.type, torch.bfloat16, rounding == torch.bfloat16):
            loss = (run.model(batch.features[order])[:, 0] - batch.labels[order]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=bool(seed))
        return loss.detach()

    list(map(loader.graphed(step), run.batches[::3]))
    assert graph_log.count("replay") == 5


@pytest.mark.filterwarnings("error:graphed")
def test_half_precision_is_allowed_a_larger_difference(device, graph_log):
    right, rough = (torch.full((1,), value, dtype=torch.bfloat16, device=device) for value in (1, 1.03))
    step = loader.graphed(lambda batch: batch.features.bfloat16() * (rough if capturing() else right))
    list(map(step, Run(device, loader.graphed).batches[::3]))
    assert graph_log.count("replay") == 5


@pytest.mark.filterwarnings("error:graphed")
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_values_that_are_not_finite_in_both_steps_raise_no_alarm(device, graph_log, value):
    run = Run(device, loader.graphed)
    run.batches[9].features[0] = value
    losses = list(map(loader.graphed(run.whole(run.adam())), run.batches[::3]))
    assert [loss.isfinite().item() for loss in losses[2:4]] == [True, False]
    assert graph_log.count("replay") == 5
