"""`graphed` equals the eager step, or says why not. These run on a GPU, or else on the stand-in."""

import gc
import re
import warnings
from unittest import mock

import pytest
import torch

import loader
from loader.replay import dispatch
from loader.replay.tracing import Trace
from tests.fakes import numbers
from tests.programs import EAGER, REPLAYED, Run

pytestmark = pytest.mark.gpu(standin=True)


@pytest.fixture
def run(device):
    return Run(device, loader.graphed)


def outcome(program, device, wrap):
    run = Run(device, wrap)
    results = program(run)
    return results, run.model.state_dict(), [parameter.grad for parameter in run.model.parameters()]


def assert_equals_eager(program, device):
    expected = outcome(program, device, lambda step, optimizer=None: step)
    torch.testing.assert_close(outcome(program, device, loader.graphed), expected)


@pytest.mark.parametrize("program", REPLAYED)
def test_replays_equal_the_eager_steps(device, graph_log, program):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "graphed")
        assert_equals_eager(program, device)
    assert graph_log.count("replay") >= graph_log.count("capture_end") + 10


@pytest.mark.parametrize("program", EAGER)
def test_what_cannot_be_replayed_runs_eagerly_with_one_warning(device, program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_equals_eager(program, device)
    (warning,) = (warning for warning in caught if "graphed" in str(warning.message))
    assert re.search(EAGER[program], str(warning.message))
    assert warning.filename.endswith("programs.py")


def test_each_shape_is_warmed_up_three_times_then_captured_and_replayed(run, graph_log):
    step, events = loader.graphed(run.whole(run.adam())), []
    for batch in run.batches[:15]:
        step(batch)
        events.append("".join(name[0] for name in graph_log))
        graph_log.clear()
    assert events[2::3] == ["", "", "", "cr", "r"]
    assert [event for number, event in enumerate(events) if number % 3 != 2] == ["", "", "", "cr", *"r" * 6]


def test_equal_tensor_shapes_with_other_size_tuples_are_another_graph(run):
    step = loader.graphed(lambda batch: batch.ids.split(batch.sizes)[0])
    for number, batch in enumerate(run.batches[::3]):
        batch.sizes = (2, 6) if number < 6 else (6, 2)
        assert len(step(batch)) == batch.sizes[0]


def test_past_the_cap_new_shapes_run_eagerly_and_old_ones_still_replay(run, graph_log, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_GRAPHS", 1)
    step = loader.graphed(lambda batch: batch.ids + 1)
    assert all(torch.equal(step(batch), batch.ids + 1) for batch in run.batches)
    assert graph_log == ["capture_end", *["replay"] * 13]


def test_the_graphs_of_a_step_share_one_pool(run, monkeypatch):
    pools, new_pool = [], torch.cuda.graph_pool_handle
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: pools.append(0) or new_pool())
    run.epochs(loader.graphed(run.backward), count=1)
    assert len(pools) == 1


def test_a_compiled_model_is_compiled_once_for_a_shape_and_replayed(run, graph_log):
    graphs = []
    model = torch.compile(run.model, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False)
    step = loader.graphed(torch.no_grad()(lambda batch: model(batch.features)))
    for batch in run.batches:
        torch.testing.assert_close(step(batch), run.model(batch.features))
    assert (len(graphs), graph_log.count("replay")) == (2, 18)


SYNCS = {
    "reads a tensor": [
        lambda batch: batch.ids.sum().item(),
        lambda batch: 1 if batch.mask.all() else 0,
        lambda batch: batch.ids.tolist(),
        lambda batch: batch.ids.cpu(),
    ],
    "size depends on the data": [
        lambda batch: batch.features[batch.mask],
        lambda batch: batch.ids.unique(),
        lambda batch: batch.ids.repeat_interleave(batch.ids),
    ],
    "copies from the host": [lambda batch: torch.tensor([1.0], device=batch.ids.device)],
}


@pytest.mark.parametrize(("fault", "step"), [(fault, step) for fault in SYNCS for step in SYNCS[fault]])
def test_a_host_sync_is_named_with_its_line_before_any_capture(run, graph_log, fault, step):
    with pytest.raises(RuntimeError, match=rf"{fault}.*test_replay.py:{step.__code__.co_firstlineno}, `"):
        run.epochs(loader.graphed(step))
    assert not graph_log


@mock.patch("loader.runtime.device._GPU", "meta")
def test_a_copy_to_the_host_is_refused_even_if_it_does_not_block():
    with pytest.raises(RuntimeError, match="reads a tensor on the host"), Trace():
        torch.ones(3, device="meta").to("cpu", non_blocking=True)


@mock.patch("loader.runtime.device._GPU", "meta")
def test_a_seed_that_an_operation_leaves_on_the_host_does_not_make_steps_differ():
    @torch.library.custom_op("tests::attend", mutates_args=())
    def attend(values: torch.Tensor, seed: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def operations(seed, scale):
        attend.register_fake(lambda values, _: (values.clone(), torch.tensor(seed)))
        with Trace() as trace:
            values, left = attend(torch.ones(3, device="meta"), torch.tensor(scale))
            attend(values, left.detach())
        return trace.operations

    assert operations(seed=1, scale=1) == operations(seed=2, scale=1) != operations(seed=2, scale=2)


@mock.patch("loader.runtime.device._GPU", "meta")
def test_a_draw_on_the_host_makes_any_two_traces_differ():
    def operations(trace):
        with trace:
            torch.rand(2)
        return trace.operations.copy()

    trace = Trace()
    first = operations(trace)
    trace.__init__()  # A new trace at the address of an old one.
    assert operations(trace) != first


def test_torchs_advice_against_capturable_is_kept_from_the_user(run, monkeypatch):
    optimizer = run.adam()
    whole = run.whole(optimizer)

    def step(batch):
        if not torch.cuda.is_current_stream_capturing():
            warnings.warn("of the user's own", stacklevel=1)
        return whole(batch)

    if run.device.type == "cpu":  # torch gives the advice only where it finds an accelerator.
        stream = mock.Mock(is_capturing=torch.cuda.is_current_stream_capturing)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(torch.accelerator, "current_stream", lambda: stream)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.epochs(loader.graphed(step, optimizer), count=1)
    assert {str(warning.message) for warning in caught} == {"of the user's own"}


def test_a_text_column_cannot_be_used_in_the_step(run):
    with pytest.raises(RuntimeError, match="text column"):
        run.epochs(loader.graphed(lambda batch: batch.ids * len(batch.columns["name"][0])))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
def test_an_optimizer_that_is_not_capturable_is_refused_before_a_step(run, kind):
    with pytest.raises(ValueError, match="not capturable"):
        loader.graphed(pytest.fail, kind(run.model.parameters()))(run.batches[0])


@pytest.mark.parametrize("passed", [True, False])
def test_sgd_with_a_tensor_rate_is_told_to_fuse(run, passed):
    optimizer = run.sgd(torch.tensor(0.1, device=run.device))
    with pytest.raises(ValueError if passed else RuntimeError, match="fused=True"):
        run.epochs(loader.graphed(run.whole(optimizer), optimizer if passed else None))


def test_a_grad_scaler_is_told_to_fuse(run):
    optimizer, scaler = run.adam(), torch.GradScaler(run.device.type)

    def step(batch):
        scaler.scale(run.loss(batch)).backward()
        scaler.step(optimizer)
        scaler.update()

    with pytest.raises(RuntimeError, match="fused=True"):
        run.epochs(loader.graphed(step, optimizer))


def test_an_old_graph_is_not_collected_during_a_capture(run):
    def step(batch):
        if torch.cuda.is_current_stream_capturing():
            gc.collect()
        return batch.ids + 1

    gc.disable()
    try:
        cycle = [loader.graphed(lambda batch: batch.ids + 1)]
        run.epochs(cycle[0], count=1)
        cycle.append(cycle)
        del cycle
        assert torch.equal(run.epochs(loader.graphed(step), count=1)[-1], run.batches[-1].ids + 1)
        assert not gc.isenabled()
    finally:
        gc.enable()


@mock.patch("loader.runtime.device._GPU", "cuda")
def test_on_a_cpu_the_step_is_just_called_whatever_it_does():
    optimizer, seen = torch.optim.Adagrad([torch.zeros(1)]), []
    step = loader.graphed(lambda batch: seen.append(batch.ids.tolist()) or batch, optimizer)
    for batch in loader.BatchLoader(numbers(40), batch_size=4, layout="fixed", device="cpu"):
        optimizer.param_groups[0]["lr"] /= 2
        assert step(batch) is batch
    assert len(seen) == 10


def test_other_layouts_are_refused():
    with pytest.raises(ValueError, match='layout="fixed"'):
        loader.graphed(lambda batch: batch)(next(iter(loader.BatchLoader(numbers(4)))))
