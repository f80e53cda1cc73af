"""What a step asks of torch: its operations, the memory that they touch, and what cannot be captured."""

import gc
import itertools
import traceback
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from loader.ranks import in_group
from loader.runtime.device import is_gpu

SEVERAL_RANKS = (
    "graphed cannot replay an exchange between ranks, since one rank may be capturing a new shape while "
    "another replays. Leave out DistributedDataParallel, end the step with backward(), and then all-reduce "
    "the gradients and call optimizer.step() outside it."
)
FUSE = "Make the optimizer with fused=True."

# The ways in which an operation makes the host wait for the GPU, each with its cure.
_READS = "reads a tensor on the host", "Return the tensor and read it outside the step, or use torch.where."
_SIZES = "makes a tensor whose size depends on the data", "Multiply by a mask, or use torch.where."
_UPLOADS = "copies from the host", "Make that tensor once, outside the step, or use torch.full."
_SYNCS = dict.fromkeys(("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"), _READS)
_SYNCS |= dict.fromkeys(("nonzero", "masked_select", "bincount", "_unique", "_unique2"), _SIZES)
_SYNCS |= dict.fromkeys(("unique_dim", "unique_consecutive"), _SIZES)
# torch's files whose waits a fused optimizer avoids.
_FUSABLE = ("sgd.py", "grad_scaler.py")
# Whether autograd copies a gradient or takes it over is no part of the step.
_UNCOUNTED = frozenset(("detach", "clone", "copy_", "new_empty_strided"))
_host_draws = itertools.count()


def storage_id(tensor: torch.Tensor) -> int | None:
    """A key that views of the same memory share. `None` for sparse tensors and subclasses."""
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if plain else None


class Trace(TorchDispatchMode):
    """Follows one step, and raises at an operation that would break a capture.

    Attributes:
        operations: how often each operation ran with each set of Python arguments.
        used: the memory that the step used but did not make, by `storage_id`.
        held: the same, each with its type, kept from being freed until this list is cleared.
        parameters: the tensors in that memory that gather gradients, by `id`.
        half_precision: whether any operation gave floats of fewer than 32 bits.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[tuple[str, str]] = Counter()
        self.used: dict[int, StorageWeakRef] = {}
        self.parameters: WeakValueDictionary[int, torch.Tensor] = WeakValueDictionary()
        self.held: list[tuple[torch.UntypedStorage, torch.dtype]] = []
        self.half_precision = False
        self._made: dict[int, tuple[StorageWeakRef, str]] = {}
        self._host_outputs: dict[int | None, torch.Tensor] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """A compiled model stays compiled."""
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        name, leaves = func.__name__.partition(".")[0], tree_leaves((args, kwargs))
        if "c10d" in func.namespace and in_group()[1] > 1:
            raise ValueError(SEVERAL_RANKS)
        if sync := _sync(name, args, kwargs):
            raise RuntimeError(_refusal(name, *sync))
        for tensor in _on_gpu(leaves):
            if (key := storage_id(tensor)) is not None and key not in self._made:
                if key not in self.used:
                    self.used[key] = StorageWeakRef(tensor.untyped_storage())
                    self.held.append((tensor.untyped_storage(), tensor.dtype))
                if tensor.requires_grad and tensor.is_leaf and not tensor._is_view():
                    self.parameters[id(tensor)] = tensor
        result = func(*args, **kwargs)
        results = tree_leaves(result)
        if outputs := _on_gpu(results):
            # Attention hands its seed to the backward pass on the host, but in a capture on the GPU.
            self._host_outputs |= {storage_id(tensor): tensor for tensor in filter(_is_host_scalar, results)}
        for tensor in outputs:
            self.half_precision |= tensor.is_floating_point() and tensor.itemsize < 4
            if (key := storage_id(tensor)) is not None and key not in self._made and key not in self.used:
                self._made[key] = StorageWeakRef(tensor.untyped_storage()), name
        if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()) and not outputs:
            self.operations[name, f"on the host, draw {next(_host_draws)}"] += 1  # Unique, so traces differ.
        elif name not in _UNCOUNTED:
            self.operations[name, ", ".join(filter(None, map(self._frozen, leaves)))] += 1
        return result

    def _frozen(self, value: Any) -> str:
        """An argument as text, if a graph would hold it as a constant. Otherwise empty."""
        if _is_host_scalar(value):
            return "" if storage_id(value) in self._host_outputs else repr(value.item())
        return repr(value) if isinstance(value, int | float | complex | str | torch.dtype) else ""

    def survivor(self, expected: Iterable[torch.Tensor]) -> str | None:
        """The operation that made a tensor which has outlived the step, other than the expected ones."""
        others = self._made.keys() - set(map(storage_id, expected))
        if all(self._made[key][0].expired() for key in others):
            return None
        gc.collect()
        return next((self._made[key][1] for key in others if not self._made[key][0].expired()), None)


def _on_gpu(values: Iterable[Any]) -> list[torch.Tensor]:
    return [value for value in values if isinstance(value, torch.Tensor) and is_gpu(value.device)]


def _is_host_scalar(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor) and value.is_cpu and not is_gpu(value.device) and value.numel() == 1
    )


def _sync(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[str, str] | None:
    """Why this operation makes the host wait for the GPU, and the cure, if it does."""
    if not args or not isinstance(args[0], torch.Tensor):
        return None
    on_gpu = is_gpu(args[0].device)
    # A result on the host is copied straight after the replay, so even a `non_blocking` one has to wait.
    if name == "_to_copy" and (on_gpu or not kwargs.get("non_blocking")):
        return _crossing(args[0].device, kwargs.get("device") or args[0].device)
    if name == "copy_" and isinstance(args[1], torch.Tensor) and not any(args[2:]) and args[1].ndim:
        return _crossing(args[1].device, args[0].device)
    if not on_gpu:
        return None
    if name == "lift_fresh" and args[0].numel():  # What `torch.tensor` ends with.
        return _UPLOADS
    if name == "index" and any(index.dtype == torch.bool for index in _on_gpu(args[1])):
        return _SIZES
    if name == "repeat_interleave" and len(args) == 1 and kwargs.get("output_size") is None:
        return _SIZES[0], "Pass output_size."
    return _SYNCS.get(name)


def _crossing(source: torch.device, target: torch.device) -> tuple[str, str] | None:
    if is_gpu(source) == is_gpu(target) or "cpu" not in (source.type, target.type):
        return None
    return _READS if is_gpu(source) else _UPLOADS


def _refusal(operation: str, fault: str, cure: str) -> str:
    frames = [frame for frame in traceback.extract_stack() if frame.filename != __file__]
    ours = [frame for frame in frames if not Path(frame.filename).is_relative_to(torch.__path__[0])]
    if any(Path(frame.filename).name in _FUSABLE for frame in frames if frame not in ours):
        cure = FUSE
    place = f" at {ours[-1].filename}:{ours[-1].lineno}, `{ours[-1].line}`" if ours else ""
    return f"graphed cannot capture this step: it {fault} ({operation}){place}. {cure}"
