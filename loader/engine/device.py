"""From a batch of numpy arrays to tensors on the device."""

import math
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.engine.batch import map_leaves
from loader.engine.block import allocate

Empty = Callable[[tuple[int, ...], Any], np.ndarray]

# How many batches the trainer's Python may take before the GPU has finished with the first of them.
STEPS_AHEAD = 4

_GPU = "cuda"
_ALIGNMENT = 256
_COPIES_IN_FLIGHT = 8
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_TORCH_TYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
                 "float16", "float32", "float64", "complex64", "complex128")
}  # fmt: skip


class Delivery(NamedTuple):
    """A batch on its way. On a GPU, `buffers` are its tensors, and are filled once `event` has passed.

    It is not `whole` if it has what cannot cross as bytes, such as a sparse tensor. `receive` moves that.
    """

    batch: Any
    event: Any = None
    buffers: tuple[torch.Tensor, ...] = ()
    whole: bool = True


def resolve(device: torch.device | str | int | None) -> torch.device:
    """The device, with an index if it is a GPU: other threads have another current device."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise RuntimeError(f"device {str(device)!r} was asked for, but torch finds no GPU")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def is_gpu(device: torch.device) -> bool:
    return device.type == _GPU


def transfer_to(device: torch.device) -> "Transfer":
    return CudaTransfer(device) if is_gpu(device) else Transfer(device)


def _numbers(value: Any) -> np.ndarray | None:
    """The value as an array of a type that torch has, if it is such an array."""
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype in _TORCH_TYPES:
        return value
    native = None if value.dtype.isnative else value.dtype.newbyteorder()
    return value.astype(native) if native in _TORCH_TYPES else None


def _as_tensor(value: Any) -> Any:
    array = _numbers(value)
    if array is None:
        return value
    shareable = array.flags.writeable and all(
        step >= 0 and not step % array.itemsize for step in array.strides
    )
    return torch.from_numpy(array if shareable else array.copy())


def _convert_fields(holder: dict[str, Any]) -> None:
    """`_as_tensor` in place, and faster, for the fields of a batch that was just built."""
    for name, value in holder.items():
        if type(value) is np.ndarray and value.dtype in _TORCH_TYPES and value.flags.carray:
            holder[name] = torch.from_numpy(value)
        elif type(value) is dict:
            _convert_fields(value)
        elif value is not None and type(value) is not str and not _is_sizes(value):
            holder[name] = map_leaves(_as_tensor, value)


def _is_sizes(value: Any) -> bool:
    return type(value) is tuple and (not value or type(value[0]) is type(value[-1]) is int)


class Transfer:
    """For the CPU, where the arrays become the tensors, and for any other device without streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._moves = device.type != "cpu"

    def begin(self) -> Empty:
        """Start a batch, and return its allocator."""
        return allocate

    def pace(self) -> None:
        """Called in the trainer's thread before it asks for a batch. It may wait for the device."""

    def send(self, batch: Any, empty: Any) -> Delivery:
        """Takes a built batch and its allocator, or any pytree and `None`.

        Like `begin`, it may run on several threads at once.
        """
        if empty is None:
            batch = map_leaves(_as_tensor, batch)
        else:
            _convert_fields(vars(batch))
        return Delivery(map_leaves(self._moved, batch) if self._moves else batch)

    def receive(self, delivery: Delivery) -> Any:
        """Called in the trainer's thread, which may use the result at once."""
        return delivery.batch

    def _moved(self, value: Any) -> Any:
        return value.to(self.device) if _can_move(value) else value


def _can_move(value: Any) -> bool:
    return callable(getattr(value, "to", None))


class _Staging:
    """One host buffer, handed out from the front. What does not fit gets ordinary memory."""

    def __init__(self, buffer: torch.Tensor) -> None:
        self.buffer = buffer
        self.used = 0
        self._bytes = buffer.numpy()
        self._placed: dict[int, tuple[np.ndarray, int]] = {}

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = _aligned(math.prod(shape) * np.dtype(dtype).itemsize)
        if self.used + size > len(self._bytes):
            return np.empty(shape, dtype)
        array = np.ndarray(shape, dtype, self._bytes, self.used)
        self._placed[id(array)] = (array, self.used)
        self.used += size
        return array

    def missing_bytes(self, arrays: list[np.ndarray]) -> int:
        return sum(_aligned(array.nbytes) for array in arrays if id(array) not in self._placed)

    def offset(self, array: np.ndarray) -> int:
        """Where the array lies in the buffer. It is copied in if it was made elsewhere."""
        if id(array) in self._placed:
            return self._placed[id(array)][1]
        offset = self.used
        np.ndarray(array.shape, array.dtype, self._bytes, offset)[...] = array
        self.used += _aligned(array.nbytes)
        return offset


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Cargo:
    """The leaves of a batch in order, and which of them cross in the buffer."""

    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self.places: list[tuple[int, torch.dtype]] = []
        self.whole = True

    def add(self, leaf: Any) -> None:
        if (array := _numbers(leaf)) is not None:
            self._stow(array, _TORCH_TYPES[array.dtype])
        elif type(leaf) is torch.Tensor and leaf.is_cpu and leaf.layout == torch.strided and _is_plain(leaf):
            # As integers of its width, since numpy lacks some of torch's types.
            self._stow(leaf.view(_BY_WIDTH.get(leaf.itemsize, leaf.dtype)).numpy(), leaf.dtype)
        elif _can_move(leaf):
            self.whole = False
        self.leaves.append(leaf)

    def _stow(self, array: np.ndarray, dtype: torch.dtype) -> None:
        self.arrays.append(array)
        self.places.append((len(self.leaves), dtype))


def _is_plain(tensor: torch.Tensor) -> bool:
    return not (tensor.requires_grad or tensor.is_conj() or tensor.is_neg() or tensor.is_nested)


class CudaTransfer(Transfer):
    """Builds each batch in one pinned buffer, copies it once on a side stream, and there cuts it up.

    Each field gets memory of its own, so that it can be kept or saved without the others. Pinned buffers
    come from torch's caching host allocator, which hands one out again only after its last copy.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # Streams of high priority come from another pool than those that graphs are captured on.
        self.stream = torch.cuda.Stream(device, priority=-1)
        self._capacity = 1 << 16
        self._copies: deque[Any] = deque()
        self._steps: deque[Any] = deque()

    def begin(self) -> Empty:
        return _Staging(self._pinned(self._capacity)).empty

    def pace(self) -> None:
        """A dropped batch's memory is free only once the GPU has got that far, so stay close to it."""
        if len(self._steps) < STEPS_AHEAD:
            event = torch.cuda.Event(blocking=True)
        else:
            event = self._steps.popleft()
            event.synchronize()
        event.record(torch.cuda.current_stream(self.device))
        self._steps.append(event)

    def send(self, batch: Any, empty: Any) -> Delivery:
        cargo = _Cargo()
        map_leaves(cargo.add, batch)
        staging = self._with_room_for(empty and empty.__self__, cargo.arrays)
        offsets = [staging.offset(array) for array in cargo.arrays]
        with torch.cuda.stream(self.stream):
            crossed = torch.empty(staging.used, dtype=torch.uint8, device=self.device)
            crossed.copy_(staging.buffer[: staging.used], non_blocking=True)
            typed = {dtype: crossed.view(dtype) for dtype in {dtype for _, dtype in cargo.places}}
            for array, offset, (place, dtype) in zip(cargo.arrays, offsets, cargo.places, strict=True):
                shape, start = array.shape, offset // array.itemsize
                cargo.leaves[place] = torch.as_strided_copy(typed[dtype], shape, _strides(shape), start)
            event = torch.cuda.Event()
            event.record(self.stream)
        self._copies.append(event)
        if len(self._copies) > _COPIES_IN_FLIGHT:  # Bounds pinned memory when copies lag.
            self._copies.popleft().synchronize()
        leaves, tensors = iter(cargo.leaves), tuple(cargo.leaves[place] for place, _ in cargo.places)
        return Delivery(map_leaves(lambda _: next(leaves), batch), event, tensors, cargo.whole)

    def receive(self, delivery: Delivery) -> Any:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(delivery.event)
        for tensor in delivery.buffers:
            tensor.record_stream(consumer)
        return delivery.batch if delivery.whole else map_leaves(self._moved, delivery.batch)

    def _pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def _with_room_for(self, staging: _Staging | None, arrays: list[np.ndarray]) -> _Staging:
        if staging and staging.used + staging.missing_bytes(arrays) <= len(staging.buffer):
            return staging
        needed = max(sum(_aligned(array.nbytes) for array in arrays), _ALIGNMENT)
        self._capacity = max(self._capacity, 1 << needed.bit_length())
        return _Staging(self._pinned(needed))


@lru_cache(256)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
