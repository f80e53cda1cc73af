"""Replaying a whole training or evaluation step as a CUDA graph."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
import torch.distributed
from torch.utils._pytree import tree_map_only

from loader.engine.batch import Batch

Step = Callable[[Any], Any]

WARM_UP_STEPS = 3
MAX_GRAPHS = 16


def graphed(step: Step, optimizer: torch.optim.Optimizer | None = None) -> Step:
    """Wrap `step(batch)` so that on a GPU it is replayed as one CUDA graph. On a CPU it is just called.

    The first 3 batches of each shape run eagerly, the next is captured, and the rest replay; past 16
    shapes, new ones run eagerly. Every batch causes exactly one step, and tensors in the result are copies.

    Replay repeats GPU work only, so Python values in `step` are frozen at capture and it may not read
    tensors on the host. Pass the `optimizer` that `step` uses, so that it can be checked.

    Raises:
        ValueError: for another layout than "fixed"; and on a GPU for an optimizer that is not capturable,
            a hyperparameter that has changed without being a tensor there, or several ranks.
    """
    return _Graphed(step, optimizer, _Cuda())


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[torch.Tensor]
    result: Any


class _Cuda:
    """Everything that needs a GPU, so that the decisions can be tested without one."""

    def __init__(self) -> None:
        self._stream: torch.cuda.Stream | None = None

    def serves(self, device: torch.device) -> bool:
        return device.type == "cuda"

    def warm_up(self, step: Step, batch: Batch) -> Any:
        """Run on the stream of the capture, so that what is set up lazily is set up for that stream."""
        current, side = torch.cuda.current_stream(batch.ids.device), self._side(batch)
        side.wait_stream(current)
        try:
            with torch.cuda.stream(side):
                return step(batch)
        finally:
            current.wait_stream(side)

    def capture(self, step: Step, batch: Batch) -> tuple[Callable[[], None], Any]:
        """Record the step without running it. In the default mode, the loader's copies would break that."""
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.device(batch.ids.device),
            torch.cuda.graph(graph, stream=self._side(batch), capture_error_mode="thread_local"),
        ):
            result = step(batch)
        return graph.replay, result

    def _side(self, batch: Batch) -> torch.cuda.Stream:
        if self._stream is None:
            self._stream = torch.cuda.Stream(batch.ids.device)
        return self._stream


class _Graphed:
    def __init__(self, step: Step, optimizer: torch.optim.Optimizer | None, backend: _Cuda) -> None:
        self._step = step
        self._optimizer = optimizer
        self._backend = backend
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: Counter[Hashable] = Counter()
        self._frozen: dict[str, Any] | None = None

    def __call__(self, batch: Batch) -> Any:
        layout = getattr(batch, "layout", None)
        if layout != "fixed":
            raise ValueError(f'graphed needs batches of recurring shapes: use layout="fixed", not {layout!r}')
        if not self._backend.serves(batch.ids.device):
            return self._step(batch)
        self._refuse_what_replay_would_get_wrong(batch.ids.device)
        tensors = batch._tensors()
        shape = (
            *((tensor.shape, tensor.dtype) for tensor in tensors),
            *(v for v in vars(batch).values() if type(v) in (int, tuple)),
        )
        graph = self._graphs.get(shape)
        if graph is None:
            if len(self._graphs) == MAX_GRAPHS:
                return _copied(self._step(batch))
            self._seen[shape] += 1
            if self._seen[shape] <= WARM_UP_STEPS:
                return _copied(self._backend.warm_up(self._step, batch))
            graph = self._graphs[shape] = self._capture(batch)
        for static, tensor in zip(graph.inputs, tensors, strict=True):
            static.copy_(tensor)
        graph.replay()
        return _copied(graph.result)

    def _capture(self, batch: Batch) -> _Graph:
        static = batch._map(torch.clone)
        # Text columns stay on the host, where they would be frozen. Without them, using one is an error.
        static.columns = {name: v for name, v in static.columns.items() if isinstance(v, torch.Tensor)}
        inputs = static._tensors()
        replay, result = self._backend.capture(self._step, static)
        # Detached, so that this step's autograd graph does not live on into the next capture.
        return _Graph(replay, inputs, tree_map_only(torch.Tensor, torch.Tensor.detach, result))

    def _refuse_what_replay_would_get_wrong(self, device: torch.device) -> None:
        if (
            torch.distributed.is_available()
            and torch.distributed.is_initialized()
            and torch.distributed.get_world_size() > 1
        ):
            raise ValueError("graphed is not tested with several ranks; call the step directly")
        if self._optimizer is None:
            return
        now: dict[str, Any] = {}
        for number, group in enumerate(self._optimizer.param_groups):
            if not group.get("capturable", isinstance(self._optimizer, torch.optim.SGD)):
                raise ValueError("the optimizer is not capturable: make it with capturable=True, or use SGD")
            now |= {
                f"{name!r} of parameter group {number}": _as_frozen(v, device)
                for name, v in group.items()
                if name in self._optimizer.defaults
            }
        self._frozen = self._frozen or now
        for name, value in now.items():
            if value != self._frozen.get(name):
                raise ValueError(
                    f"the optimizer's {name} has changed, but a replay would keep the old value. "
                    "For a learning rate schedule, make the optimizer with "
                    "lr=torch.tensor(..., device=device), and change that tensor in place."
                )


def _as_frozen(value: Any, device: torch.device) -> Any:
    """What a graph keeps of a hyperparameter: the address of a tensor on its device, or else the value."""
    if isinstance(value, tuple | list):
        return [_as_frozen(item, device) for item in value]
    if isinstance(value, torch.Tensor):
        return value.data_ptr() if value.device == device else value.tolist()
    return value


def _copied(result: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), result)
