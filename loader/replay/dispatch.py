"""For each batch: whether to run the step, capture it or replay it."""

import gc
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from loader.errors import layout_name, warn
from loader.fields.batch import Batch, is_constant, map_leaves
from loader.ranks import in_group
from loader.replay.capturing import Capturer
from loader.replay.checkpoint import Checkpoint
from loader.replay.graph import Graph, Inputs, Step, call, copied, is_input
from loader.replay.tracing import FUSE, SEVERAL_RANKS, Trace
from loader.replay.watching import Watch
from loader.runtime.device import is_gpu

WARM_UP_STEPS = 3
MAX_GRAPHS = 16
# The cases remembered for one shape: training and evaluation, say, each with a flag on and off.
_MAX_CASES = 4
# The shapes remembered, captured or not.
_MAX_SHAPES = 256
# After so many steps in a row that change Python values, the step is no longer taken to be setting up.
_MAX_SETUP_STEPS = 8
# After so many warm-ups and captures in a row without a replay, the step runs eagerly.
_MAX_UNREPLAYED = 128
_IN_A_TENSOR = "Keep what changes in a tensor on the GPU and change that in place, or move it out of the step"

# A step's result, and why it must run eagerly from now on, if it must.
Outcome = tuple[Any, str | None]


def graphed(step: Step, optimizer: torch.optim.Optimizer | None = None) -> Step:
    """Wrap `step(batch)` so that on a GPU it is replayed as one CUDA graph. On a CPU it is just called.

    The first 3 batches of each shape run eagerly, the next is captured, and the rest replay; past 16
    shapes, new ones run eagerly. Every batch causes exactly one step, and tensors in the result are copies.

    Replay repeats GPU work only. When a Python value that the step names has changed, it is captured anew.
    A step that changes such values itself runs eagerly, with a warning. So does one whose capture fails, or
    whose first replay differs from the eager step.

    Args:
        step: a function of one batch, such as a whole training step.
        optimizer: the one that `step` uses, so that it is checked before the first step.

    Returns:
        A function to call in the place of `step`.

    Raises:
        ValueError: when that function gets another layout than `"fixed"`; and on a GPU for an optimizer that
            cannot be captured, or a step that talks to other ranks.
        RuntimeError: on a GPU, for a step that makes the host wait, as `.item()` does.
    """
    return _Graphed(step, optimizer)


@dataclass
class _Case:
    """One shape of batch, with one set of Python values.

    What a step does depends on which parameters already have a `.grad`. So `traces` and `graphs` are keyed by
    `present`, which has a byte for each parameter.
    """

    capturer: Capturer
    settings: dict[str, Any]
    watch: Watch
    parameters: dict[int, torch.Tensor]
    steps: int = 0
    traces: dict[bytes, Counter[tuple[str, str]]] = field(default_factory=dict)
    graphs: dict[bytes, Graph] = field(default_factory=dict)


class _Graphed:
    def __init__(self, step: Step, optimizer: torch.optim.Optimizer | None) -> None:
        self._step = step
        self._optimizer = optimizer
        self._capturers: dict[torch.device, Capturer] = {}
        self._shapes: dict[Hashable, list[_Case]] = {}
        self._unreplayed = self._changing = 0  # Steps in a row without a replay, and that changed values.
        self._last_change = "the shape of the batch"
        self._eager = False

    def __call__(self, batch: Batch) -> Any:
        layout = getattr(batch, "layout", None)
        if layout != "fixed":
            raise ValueError(
                f'graphed needs batches of recurring shapes: use layout="fixed", not {layout_name(layout)}'
            )
        device = batch.ids.device
        if not is_gpu(device):
            return self._step(batch)
        if device not in self._capturers:
            _check_capturable(self._optimizer)
            self._capturers[device] = Capturer(device)
        self._capturers[device].wait_for_last_step()
        leaves, shape, settings = _describe(batch)
        eager = self._eager or any(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in leaves)
        case = None if eager else self._case(device, shape, settings)
        if case is None:
            return copied(call(self._step, batch))
        present = bytes([parameter.grad is not None for parameter in case.parameters.values()])
        if present in case.graphs:
            self._unreplayed = self._changing = 0
            return case.graphs[present].replay(leaves)
        if case.steps >= WARM_UP_STEPS and present in case.traces:
            with torch.cuda.device(device):
                result, reason = self._capture_or_run(case, present, batch, leaves)
        else:
            result, reason = self._warm_up(case, present, batch, leaves)
        self._unreplayed += 1
        if self._unreplayed == _MAX_UNREPLAYED:
            reason = reason or f"{self._last_change} keeps changing. {_IN_A_TENSOR}"
        if reason:
            self._eager = True
            self._shapes.clear()
            warn(f"graphed runs this step eagerly, since {reason}.")
        return result

    def _case(self, device: torch.device, shape: Hashable, settings: dict[str, Any]) -> _Case | None:
        """The case that matches Python's values now, or a new one. `None` for a shape past `MAX_GRAPHS`."""
        cases = self._shapes.get(shape, [])
        for place, case in enumerate(cases):
            if case.settings == settings and not case.watch.changed():
                case.graphs = {present: graph for present, graph in case.graphs.items() if not graph.stale}
                cases.insert(0, cases.pop(place))
                return case if case.graphs or self._has_room(shape) else None
        if not self._has_room(shape):
            return None
        if cases:
            differing = (name for name, value in settings.items() if cases[0].settings.get(name) != value)
            self._last_change = f"`{next(differing, None) or cases[0].watch.changed()}`"
        elif len(self._shapes) == _MAX_SHAPES:
            del self._shapes[next(other for other in self._shapes if not self._is_captured(other))]
        watch = Watch(self._step, self._optimizer)
        if in_group()[1] > 1 and any(isinstance(o, DistributedDataParallel) for o in watch.objects.values()):
            raise ValueError(SEVERAL_RANKS)
        case = _Case(self._capturers[device], settings, watch, dict(watch.parameters))
        self._shapes[shape] = [case, *cases[: _MAX_CASES - 1]]
        return case

    def _is_captured(self, shape: Hashable) -> bool:
        return any(case.graphs for case in self._shapes.get(shape, ()))

    def _has_room(self, shape: Hashable) -> bool:
        return self._is_captured(shape) or sum(map(self._is_captured, self._shapes)) < MAX_GRAPHS

    def _warm_up(self, case: _Case, present: bytes, batch: Batch, leaves: list[Any]) -> Outcome:
        """Take the step eagerly, and trace it for comparison with its capture."""
        trace = Trace()
        if case.steps:
            inputs = Inputs(leaves)
            traced = case.capturer.run_eagerly(lambda: inputs.trace(self._step, batch, trace))
            result = inputs.finish(leaves, traced)
            case.traces[present] = trace.operations
        else:  # The first step may compile, tune and set up whatever it likes.
            result = self._run(case, batch)
        case.steps += 1
        changed = case.watch.changed()
        self._changing = self._changing + 1 if changed else 0
        if changed:
            if case.steps >= WARM_UP_STEPS or self._changing == _MAX_SETUP_STEPS:
                return result, _changes(changed)
            case.watch = Watch(self._step, self._optimizer)
            case.traces.clear()
        found = case.watch.parameters | dict(trace.parameters)
        if not found.keys() <= case.parameters.keys():
            case.parameters |= found
            case.traces.clear()
            case.graphs.clear()
        return result, None

    def _run(self, case: _Case, batch: Batch) -> Any:
        return copied(case.capturer.run_eagerly(lambda: call(self._step, batch)))

    def _capture_or_run(self, case: _Case, present: bytes, batch: Batch, leaves: list[Any]) -> Outcome:
        """If the capture or its check fails, undo it, free every graph, and take the step eagerly."""
        start = Checkpoint(case.watch, list(case.parameters.values()))
        try:
            result, reason = self._capture(case, present, batch, leaves, start)
        except BaseException as error:
            start.restore()
            if not isinstance(error, Exception):
                raise
            failure = _first_cause(error)
        else:
            del start  # It keeps alive what the step has replaced.
            if not reason:
                case.graphs[present].release()
            return result, reason
        # Outside the except clause, no traceback holds tensors of the graphs' pool, so it can be freed.
        del start
        case.graphs.clear()
        self._shapes.clear()
        gc.collect()
        torch.cuda.empty_cache()
        return self._run(case, batch), f"its capture failed ({failure})"

    def _capture(
        self, case: _Case, present: bytes, batch: Batch, leaves: list[Any], start: Checkpoint
    ) -> Outcome:
        graph = Graph(case.capturer, self._step, batch, leaves, list(case.parameters.values()))
        if reason := _obstacle(graph, case.watch, case.traces.pop(present), start):
            # The step's Python has had effects that must not happen twice, so a replay completes this step.
            return graph.replay(leaves), reason
        result, differing = graph.check(leaves, lambda: self._run(case, batch), start)
        if differing:
            return result, f"its first replay differs from the eager step in the {differing}"
        case.graphs[present] = graph
        return result, None


def _obstacle(graph: Graph, watch: Watch, earlier: Counter[tuple[str, str]], start: Checkpoint) -> str | None:
    """Why a step that has just been captured cannot be replayed for later batches, if it cannot."""
    if changed := watch.changed():
        return _changes(changed)
    if differing := (graph.operations - earlier) or (earlier - graph.operations):
        name, arguments = next(iter(differing))
        return f"it does not do the same each time: see {name}({arguments}). {_IN_A_TENSOR}"
    start.restore_replaced()
    return graph.obstacle()


def _first_cause(error: BaseException) -> str:
    """Ending a broken capture raises an error of its own, which says less than the one that broke it."""
    cause = error.__context__ if "previous error" in str(error) and error.__context__ else error
    return f"{type(cause).__name__}: {cause}".splitlines()[0]


def _changes(name: str) -> str:
    cure = "Make the optimizer with capturable=True" if name.endswith(".state") else _IN_A_TENSOR
    return f"it changes `{name}`, which a replay would not. {cure}"


def _describe(batch: Batch) -> tuple[list[Any], Hashable, dict[str, Any]]:
    """A batch's leaves; a key for its shape; and the settings, which are its constants and torch's modes."""
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return (*leaf.shape, str(leaf.dtype)) if is_input(leaf) else "on the host"

    device = batch.ids.device
    shape: list[Any] = [type(batch), device]
    settings: dict[str, Any] = {
        "the gradient mode": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "autocast": torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type),
        "the precision": torch.backends.cuda.matmul.fp32_precision,
        "the deterministic mode": torch.are_deterministic_algorithms_enabled(),
    }
    for name, value in vars(batch).items():
        if isinstance(value, torch.Tensor):
            shape.append((name, note(value)))
        elif type(value) is tuple and is_constant(value):
            shape.append((name, value))
        elif is_constant(value):
            settings[f"batch.{name}"] = repr(value)
        else:
            shape.append((name, repr(map_leaves(note, value))))
    return leaves, tuple(shape), settings


def _check_capturable(optimizer: torch.optim.Optimizer | None) -> None:
    is_sgd = isinstance(optimizer, torch.optim.SGD)
    for group in optimizer.param_groups if optimizer else ():
        if not group.get("capturable", is_sgd):
            raise ValueError(
                "the optimizer is not capturable: make it with capturable=True, or use SGD. Or else call "
                "optimizer.step() after the graphed step, and do not pass it to graphed"
            )
        if is_sgd and is_input(group["lr"]) and not group.get("fused"):
            raise ValueError(
                f"SGD reads a tensor learning rate on the host, which cannot be captured. {FUSE}"
            )
