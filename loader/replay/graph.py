"""One captured step, as a function from a batch and gradients to a result and gradients."""

import enum
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from loader.fields.batch import UNSIGNED, Batch, map_leaves
from loader.replay.capturing import Capturer
from loader.replay.checking import HALF_PRECISION_TOLERANCE, TOLERANCE, check_replay
from loader.replay.checkpoint import Checkpoint
from loader.replay.tracing import Trace, storage_id
from loader.runtime.device import is_gpu

Step = Callable[[Any], Any]


def is_input(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and is_gpu(leaf.device)


def call(step: Step, batch: Batch) -> Any:
    """The step's result, detached. Autocast's copies of the weights must not outlive a step, or enter one."""
    torch.clear_autocast_cache()
    try:
        return map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, torch.Tensor) else leaf, step(batch))
    finally:
        torch.clear_autocast_cache()


def copied(result: Any) -> Any:
    return map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, result)


class _OnHost:
    """Stands for a part of the batch that is not on the GPU. A step may return it, but not look at it."""

    def __init__(self, place: int) -> None:
        self.place = place

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            "graphed cannot capture this step: it uses a part of the batch that is on the host, such as a "
            "text column. Use that outside the step, or make it a tensor on the batch's device."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __getitem__ = __iter__ = __len__ = __array__ = __bool__ = __float__ = __index__ = _refuse
    __eq__ = __ne__ = _refuse


_RETURNABLE = (torch.Tensor, _OnHost, np.generic, enum.Enum, torch.dtype, torch.Size)


class Inputs:
    """A copy of a batch for a step to work on, which later batches of its shape can be written into."""

    def __init__(self, leaves: list[Any]) -> None:
        with torch.inference_mode(False):  # Tensors made in that mode have no version.
            self._copies = [leaf.clone() if is_input(leaf) else _OnHost(i) for i, leaf in enumerate(leaves)]
        self._places = [i for i, leaf in enumerate(leaves) if is_input(leaf)]
        self._versions = [self._copies[i]._version for i in self._places]
        self._written: list[int] = []

    def trace(self, step: Step, batch: Batch, trace: Trace) -> Any:
        copies = (copy.detach() if is_input(copy) else copy for copy in self._copies)
        batch = map_leaves(lambda _: next(copies), batch)
        with trace:
            result = call(step, batch)
        versions = zip(self._places, self._versions, strict=True)
        self._written = [i for i, version in versions if self._copies[i]._version != version]
        return result

    def fill(self, leaves: list[Any]) -> None:
        _copy([self._copies[i] for i in self._places], [leaves[i] for i in self._places])

    def finish(self, leaves: list[Any], result: Any) -> Any:
        """Copy the step's in-place changes back to the batch, and return a copy of the result."""
        _copy([leaves[i] for i in self._written], [self._copies[i] for i in self._written])
        return map_leaves(lambda leaf: leaves[leaf.place] if type(leaf) is _OnHost else leaf, copied(result))


class Graph:
    """Captures a step as a CUDA graph, and replays it.

    A graph cannot assign to `.grad`, so `replay` repeats what the step did to each: add to, set or clear it.

    Attributes:
        operations: those of the trace of the capture.
    """

    def __init__(
        self, capturer: Capturer, step: Step, batch: Batch, leaves: list[Any], parameters: list[torch.Tensor]
    ) -> None:
        self._inputs, trace = Inputs(leaves), Trace()
        before = [parameter.grad for parameter in parameters]
        self._graph, self._result = capturer.capture(lambda: self._inputs.trace(step, batch, trace))
        changes = [(p, old, p.grad) for p, old in zip(parameters, before, strict=True)]
        for parameter, gradient, _ in changes:
            parameter.grad = gradient
        self._parameters = parameters
        self._sparse = any(new is not None and new.layout != torch.strided for *_, new in changes)
        self._read = [(p, old) for p, old, _ in changes if old is not None and storage_id(old) in trace.used]
        self._cleared = [p for p, old, new in changes if old is not None and new is None]
        self._set = [(p, new) for p, old, new in changes if new is not None and new is not old]
        self._memory: list[int] = []  # Handles of the trace's weak references to storages.
        self._trace = trace
        self.operations = trace.operations

    def check(self, leaves: list[Any], eager: Callable[[], Any], start: Checkpoint) -> tuple[Any, str | None]:
        """Take the step eagerly. Returns its result, and where a replay from `start` differs, if at all."""
        start.restore()
        start.save_memory(self._trace.held, list(filter(is_input, leaves)))
        tolerance = HALF_PRECISION_TOLERANCE if self._trace.half_precision else TOLERANCE
        return check_replay(lambda: self.replay(leaves), eager, start, self._parameters, tolerance)

    def release(self) -> None:
        """Stop keeping alive the memory that the step used. From now on, freeing it makes the graph stale."""
        self._trace.held.clear()
        self._memory = [memory.cdata for memory in self._trace.used.values() if not memory.expired()]

    @property
    def stale(self) -> bool:
        """Whether memory that the graph uses has been freed."""
        return any(map(torch.UntypedStorage._expired, self._memory))

    def replay(self, leaves: list[Any]) -> Any:
        self._inputs.fill(leaves)
        # The graph uses the `.grad` tensors of the capture. Newer ones are swapped in, and out again after.
        moved = [(old, p.grad) for p, old in self._read if p.grad is not old]
        borrowed, current = [old for old, _ in moved], [now for _, now in moved]
        saved = _clones(borrowed)
        _copy(borrowed, current)
        self._graph.replay()
        result = self._inputs.finish(leaves, self._result)
        for (parameter, _), gradient in zip(self._set, _clones([new for _, new in self._set]), strict=True):
            parameter.grad = gradient
        for parameter in self._cleared:
            parameter.grad = None
        _copy(current, borrowed)
        _copy(borrowed, saved)
        return result

    def obstacle(self) -> str | None:
        """Why later replays would be wrong, if they would."""
        results: list[Any] = []
        map_leaves(results.append, self._result)
        for leaf in results:
            if not isinstance(leaf, _RETURNABLE):
                return (
                    f"its result holds a {type(leaf).__name__}, which cannot be copied. Return tensors, in "
                    "tuples, lists, dicts, dataclasses or batches"
                )
        if self._sparse:
            return "it makes sparse gradients. Use dense ones"
        expected = [leaf for leaf in results if isinstance(leaf, torch.Tensor)]
        if operation := self._trace.survivor(expected + [gradient for _, gradient in self._set]):
            return (
                f"it keeps a tensor that it made ({operation}). Return that tensor, or copy it into one "
                "that exists, as in total.add_(loss)"
            )
        return None


def _copy(targets: list[Any], sources: list[Any]) -> None:
    """Copy many tensors with one kernel launch for each type."""
    groups: dict[torch.dtype, tuple[list[Any], list[Any]]] = {}
    for target, source in zip(targets, sources, strict=True):
        group = groups.setdefault(target.dtype, ([], []))
        group[0].append(target)
        group[1].append(source)
    for dtype, group in groups.items():
        if dtype in UNSIGNED:  # `_foreach_copy_` may have no CUDA kernel for it.
            for target, source in zip(*group, strict=True):
                target.copy_(source)
        else:
            torch._foreach_copy_(*group)


def _clones(gradients: list[torch.Tensor]) -> list[torch.Tensor]:
    """Multiplying by 1 clones them all in one call."""
    return list(torch._foreach_mul(gradients, 1)) if gradients else []
