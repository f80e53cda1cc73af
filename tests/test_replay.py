"""The decisions of `graphed`, with a stand-in for the GPU that freezes what a capture would."""

import pytest
import torch

import loader
from loader import replay
from tests.fakes import numbers


class StandIn:
    """Capturing runs nothing. A replay runs on the captured batch and writes into the captured result."""

    def __init__(self):
        self.log = []

    def serves(self, device):
        return True

    def warm_up(self, step, batch):
        self.log.append("warm up")
        return step(batch)

    def capture(self, step, batch):
        self.log.append("capture")
        result = {"sum": torch.zeros(())}

        def run():
            self.log.append("replay")
            result["sum"].copy_(step(batch)["sum"])

        return run, result


def batches(size=4, count=6):
    return list(loader.BatchLoader(numbers(size * count), batch_size=size, layout="fixed"))


def wrapped(optimizer=None):
    steps, gpu = [], StandIn()

    def step(batch):
        steps.append(batch.ids.tolist())
        return {"sum": batch.features[:, 0].sum()}

    return replay._Graphed(step, optimizer, gpu), steps, gpu.log


def test_each_shape_is_warmed_up_captured_and_replayed_with_one_step_a_batch():
    graphed, steps, log = wrapped()
    stream = batches()[:5] + batches(3) + batches()[5:]
    results = [graphed(batch) for batch in stream]
    first_five = ["warm up"] * 3 + ["capture", "replay", "replay"]
    assert log == [*first_five, *first_five, "replay", "replay"]
    assert steps == [batch.ids.tolist() for batch in stream]
    assert [result["sum"] for result in results] == [batch.ids.sum() for batch in stream]


def test_equal_tensor_shapes_with_other_size_tuples_are_another_graph():
    graphed, _, log = wrapped()
    for number, batch in enumerate(batches()):
        batch.inner_sizes = (1, 2) if number < 5 else (2, 1)
        graphed(batch)
    assert log[-2:] == ["replay", "warm up"]


def test_past_the_cap_new_shapes_run_eagerly_and_old_ones_still_replay(monkeypatch):
    monkeypatch.setattr(replay, "MAX_GRAPHS", 1)
    graphed, steps, log = wrapped()
    for batch in batches(count=4) + batches(3) + batches(count=1):
        graphed(batch)
    assert log == ["warm up"] * 3 + ["capture", "replay", "replay"]
    assert len(steps) == 11


def test_on_a_cpu_the_step_is_just_called():
    optimizer = torch.optim.Adam([torch.zeros(1)])
    graphed = loader.graphed(lambda batch: batch, optimizer)
    for batch in batches():
        optimizer.param_groups[0]["lr"] /= 2
        assert graphed(batch) is batch


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match='layout="fixed"'):
        loader.graphed(lambda batch: batch)(next(iter(loader.BatchLoader(numbers(4)))))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_an_optimizer_that_is_not_capturable_is_refused(kind):
    graphed, steps, _ = wrapped(kind([torch.zeros(1)]))
    with pytest.raises(ValueError, match="not capturable"):
        graphed(batches()[0])
    assert not steps


@pytest.mark.parametrize(
    ("rate", "name", "value"),
    [(0.1, "lr", 0.05), (torch.tensor(0.1), "lr", torch.tensor(0.05)), (0.1, "betas", (0.5, 0.9))],
)
def test_a_hyperparameter_that_replay_would_freeze_may_not_change(rate, name, value):
    optimizer = torch.optim.Adam([torch.zeros(1)], lr=rate, capturable=True)
    graphed, steps, _ = wrapped(optimizer)
    graphed(batches()[0])
    optimizer.param_groups[0][name] = value
    with pytest.raises(ValueError, match=f"'{name}' of parameter group 0 has changed"):
        graphed(batches()[0])
    assert len(steps) == 1


def test_a_schedule_on_a_tensor_learning_rate_is_accepted():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=torch.tensor(1.0))
    graphed, steps, _ = wrapped(optimizer)
    graphed(batches()[0])
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for batch in batches():
        graphed(batch)
        optimizer.step()
        schedule.step()
    assert (len(steps), optimizer.param_groups[0]["lr"]) == (7, 0.5**6)


def test_several_ranks_are_refused(monkeypatch):
    batch = batches()[0]
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(ValueError, match="several ranks"):
        wrapped()[0](batch)
