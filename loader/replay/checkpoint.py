"""What a step may change, saved so that the step can be undone."""

from collections.abc import Iterable
from typing import Any

import torch

from loader.replay.snapshot import MOST_ITEMS
from loader.replay.tracing import storage_id
from loader.replay.watching import Watch
from loader.runtime.device import is_gpu


class Checkpoint:
    """Python's values, each `.grad` and the random generators; after `save_memory`, the GPU's memory too.

    Attributes:
        memory: by `storage_id`, each saved block of the GPU's memory and its copy on the host.
    """

    def __init__(self, watch: Watch, parameters: list[torch.Tensor]) -> None:
        self.memory: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._watch, self._values = watch, watch.values()
        self._gradients = [(parameter, parameter.grad) for parameter in parameters]
        objects = watch.objects.values()
        generators = [found for found in objects if isinstance(found, torch.Generator)]
        generators += [torch.default_generator, *torch.cuda.default_generators]
        self._random = [(generator, generator.get_state()) for generator in generators]
        # GradScaler sets attributes on an optimizer for the length of a step.
        optimizers = [vars(found) for found in objects if isinstance(found, torch.optim.Optimizer)]
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: list[torch.Tensor] = []
        self._collect([*self._values, *optimizers, *self._gradients])

    def _collect(self, pending: list[Any]) -> None:
        """Copy the dicts and lists among these values, at any depth, and note the tensors."""
        while pending:
            value = pending.pop()
            if isinstance(value, torch.Tensor):
                self._tensors.append(value)
            elif isinstance(value, dict | list | tuple) and id(value) not in self._containers:
                if len(value) > MOST_ITEMS:
                    continue
                self._containers[id(value)] = value, dict(value) if isinstance(value, dict) else list(value)
                pending += _items(value)

    def save_memory(self, traced: list[tuple[torch.UntypedStorage, torch.dtype]], batch: list[Any]) -> None:
        """Save what a trace saw the step use, and what the step names: compiled kernels bypass a trace."""
        found = {storage._cdata: _flat(storage, dtype) for storage, dtype in traced}
        for tensor in (*self._tensors, *batch):
            if (key := storage_id(tensor)) is not None:
                found[key] = _flat(tensor.untyped_storage(), tensor.dtype)
            elif tensor.layout == torch.strided:  # A subclass, which may have no storage of its own.
                found[id(tensor)] = tensor.data
        self.memory = {key: (live, on_host(live)) for key, live in found.items() if is_gpu(live.device)}

    def restore_replaced(self) -> None:
        """Undo changes to containers that the step replaced, as GradScaler does, to free their tensors."""
        for old, new in zip(self._values, self._watch.values(), strict=True):
            if old is not new and id(old) in self._containers:
                _refill(*self._containers[id(old)])

    def restore(self) -> None:
        self._watch.restore(self._values)
        for container, saved in self._containers.values():
            _refill(container, saved)
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        for generator, state in self._random:
            generator.set_state(state)
        for live, saved in self.memory.values():
            if not torch.equal(on_host(live), saved):
                live.copy_(saved)


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True)


def _items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _refill(container: Any, saved: Any) -> None:
    if list(map(id, _items(container))) != list(map(id, _items(saved))):
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(saved)


def _flat(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    """All of a storage as a new tensor. Writing to it leaves the versions that autograd checks alone."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
