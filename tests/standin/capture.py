"""Capture as CUDA does it: operations are recorded once, with the memory that they work on.

A capture changes nothing, a replay runs no Python of the step, and a graph keeps no tensor alive. Memory
that has been freed, or not yet written, holds rubbish.
"""

import weakref
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.standin.streams import RUBBISH

aten = torch.ops.aten
# Their CUDA kernels read a value on the host, which no tag says.
_SYNC_INSIDE = (aten._nested_tensor_from_mask_left_aligned.default, aten._linalg_check_errors.default)


def host_read(name):
    """On the CPU, `tolist` and its like reach no operation that a mode could see. These do."""
    method = getattr(torch.Tensor, name)

    def read(tensor, *arguments, **options):
        if _get_current_dispatch_mode() and tensor.numel():
            aten._local_scalar_dense(tensor.flatten()[0])
        return method(tensor, *arguments, **options)

    # Under torch's file name, so that an error names the caller's line, as it does on a GPU.
    read.__code__ = read.__code__.replace(co_filename=torch._tensor.__file__)
    return read


def _syncs(operation, arguments, options):
    if operation is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    if operation is aten.lift_fresh.default:  # The end of `torch.tensor`, which copies from the host.
        return True
    if operation in _SYNC_INSIDE:
        return True
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return not tags.isdisjoint(operation.tags) and options.get("output_size") is None


class Pool:
    def __init__(self):
        self.graphs = weakref.WeakSet()
        self.used = False


class _Memory:
    def __init__(self, storage, made):
        self.storage, self.size, self.made = weakref.ref(storage), storage.nbytes(), made
        self.before = None if made else storage.clone()
        self.spare = None

    def now(self):
        if (storage := self.storage()) is not None:
            return storage
        if self.spare is None:
            self.spare = torch.UntypedStorage(self.size).fill_(RUBBISH)
        return self.spare


class _Place(NamedTuple):
    memory: _Memory
    dtype: torch.dtype
    layout: tuple

    def tensor(self):
        return torch.empty(0, dtype=self.dtype).set_(self.memory.now(), *self.layout)


class _Recorder(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.operations, self.memory = gpu, [], []
        self._known = weakref.WeakKeyDictionary()

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if operation.namespace == "profiler":
            return operation(*arguments, **options)
        if _syncs(operation, arguments, options):
            self.gpu.refuse_in_capture(operation)
        leaves, structure = tree_flatten((arguments, options))
        inputs = [self._place(leaf, made=False) for leaf in leaves]
        result = operation(*arguments, **options)
        known = len(self.memory)
        outputs = [self._place(leaf, made=True) for leaf in tree_leaves(result)]
        new = self.memory[known:]
        outputs = [place if isinstance(place, _Place) and place.memory in new else None for place in outputs]
        if new or (operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags):
            self.operations.append((operation, inputs, structure, outputs))
        return result

    def _place(self, value, made):
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if storage not in self._known:
            self._known[storage] = _Memory(storage, made)
            self.memory.append(self._known[storage])
        return _Place(
            self._known[storage], value.dtype, (value.storage_offset(), value.shape, value.stride())
        )


class Graph:
    """For `torch.cuda.CUDAGraph`."""

    def __init__(self, gpu):
        self.gpu, self.broken, self._recorder = gpu, False, None

    def capture_begin(self, pool=None, capture_error_mode="global", **_):
        assert capture_error_mode == "thread_local", "the loader's threads would break this capture"
        assert self.gpu.current is not self.gpu.streams[0], "the default stream cannot be captured"
        assert self.gpu.current not in self.gpu.workspaces, "another graph's end would free this workspace"
        self._pool = pool or Pool()
        assert self._pool.graphs or not self._pool.used, "this pool went with its last graph"
        assert self._pool not in self.gpu.allocating, "already recording to this pool"
        self._pool.used = self.gpu.generator_captures = True
        self._pool.graphs.add(self)
        self.gpu.allocating.add(self._pool)
        self.gpu.current.capture = self
        self._random = torch.get_rng_state()
        self._recorder = _Recorder(self.gpu).__enter__()

    def capture_end(self):
        self._recorder.__exit__(None, None, None)
        self.gpu.current.capture = None
        torch.set_rng_state(self._random)
        for memory in self._recorder.memory:
            if not memory.made and memory.storage() is not None:
                memory.storage().copy_(memory.before)
            memory.before = None
        self._spoil()
        if self.broken:  # As in torch, the allocator and the generator stay in capture mode.
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        self.gpu.end_allocating(self._pool)
        self.gpu.generator_captures = False
        self.gpu.captures += 1

    def replay(self):
        self.gpu.replays += 1
        for graph in self._pool.graphs:  # They may have been given the same memory.
            graph._spoil()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operation, inputs, structure, outputs in self._recorder.operations:
                leaves = [value.tensor() if isinstance(value, _Place) else value for value in inputs]
                arguments, options = tree_unflatten(leaves, structure)
                for place, value in zip(outputs, tree_leaves(operation(*arguments, **options)), strict=True):
                    if place:
                        aten.copy_(place.tensor(), value)

    def reset(self):
        if self._recorder:
            self._pool.graphs.discard(self)
            self._recorder = None

    def pool(self):
        return self._pool

    def _spoil(self):
        for memory in self._recorder.memory:
            if memory.made and memory.storage() is not None:
                memory.storage().fill_(RUBBISH)

    def __del__(self):
        if self._recorder and self.gpu.current.capture:
            self.gpu.current.capture.broken = True
