"""From a batch of numpy arrays to tensors on the device."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.engine.batch import Batch
from loader.engine.block import allocate

Empty = Callable[[tuple[int, ...], Any], np.ndarray]

_ALIGNMENT = 256
_COPIES_IN_FLIGHT = 8
_HEADER = ("ids", "labels", "weights", "mask")
_TORCH_TYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
                 "float16", "float32", "float64", "complex64", "complex128")
}  # fmt: skip


class Delivery(NamedTuple):
    """A batch on its way. On a GPU, `buffers` hold its tensors once `event` has passed."""

    batch: Batch
    event: Any = None
    buffers: tuple[torch.Tensor, ...] = ()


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


def transfer_to(device: torch.device) -> "Transfer":
    return CudaTransfer(device) if device.type == "cuda" else Transfer(device)


def _arrays(holder: dict[str, Any]) -> list[tuple[dict[str, Any], str, np.ndarray]]:
    return [
        (holder, name, value)
        for name, value in holder.items()
        if type(value) is np.ndarray and value.dtype in _TORCH_TYPES
    ]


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

    def send(self, batch: Batch, empty: Any) -> Delivery:
        """Takes a built batch and its allocator. Like `begin`, it may run on several threads at once."""
        for holder in (vars(batch), batch.columns):
            for name, value in holder.items():
                if type(value) is np.ndarray and value.dtype in _TORCH_TYPES:
                    holder[name] = torch.from_numpy(value)
        return Delivery(batch.to(self.device) if self._moves else batch)

    def receive(self, delivery: Delivery) -> Batch:
        """Called in the trainer's thread, which may use the result at once."""
        return delivery.batch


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
        self.empty(array.shape, array.dtype)[...] = array
        return offset


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class CudaTransfer(Transfer):
    """Builds each batch in one pinned buffer, and copies it once, on a side stream.

    Pinned buffers come from torch's caching host allocator, which hands a buffer out again only after
    the event of its last copy.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # Streams of high priority come from another pool than those that graphs are captured on.
        self.stream = torch.cuda.Stream(device, priority=-1)
        self._capacity = 1 << 16
        self._in_flight: deque[Any] = deque()

    def begin(self) -> Empty:
        if len(self._in_flight) == _COPIES_IN_FLIGHT:  # Bounds pinned memory when copies lag.
            self._in_flight.popleft().synchronize()
        return _Staging(self._pinned(self._capacity)).empty

    def send(self, batch: Batch, empty: Any) -> Delivery:
        fields = _arrays(vars(batch))
        body = [field for field in fields if field[1] not in _HEADER]
        header = [field for field in fields if field[1] in _HEADER] + _arrays(batch.columns)
        staging = self._with_room_for(empty.__self__, [array for _, _, array in body + header])
        body_offsets = [staging.offset(array) for _, _, array in body]
        boundary = staging.used
        header_offsets = [staging.offset(array) - boundary for _, _, array in header]
        with torch.cuda.stream(self.stream):
            whole = torch.empty(staging.used, dtype=torch.uint8, device=self.device)
            whole.copy_(staging.buffer[: staging.used], non_blocking=True)
            # Users collect ids and labels. In a buffer of their own, those do not hold on to the rest.
            small = whole[boundary:].clone()
            event = torch.cuda.Event()
            event.record(self.stream)
        self._in_flight.append(event)
        _point_into(whole, body, body_offsets)
        _point_into(small, header, header_offsets)
        return Delivery(batch, event, (whole, small))

    def receive(self, delivery: Delivery) -> Batch:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(delivery.event)
        for buffer in delivery.buffers:
            buffer.record_stream(consumer)
        return delivery.batch

    def _pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def _with_room_for(self, staging: _Staging, arrays: list[np.ndarray]) -> _Staging:
        needed = staging.used + staging.missing_bytes(arrays)
        if needed <= len(staging.buffer):
            return staging
        self._capacity = 1 << needed.bit_length()
        return _Staging(self._pinned(self._capacity))


def _point_into(
    buffer: torch.Tensor, fields: list[tuple[dict[str, Any], str, np.ndarray]], offsets: list[int]
) -> None:
    """Replace each array by a tensor over its bytes in `buffer`."""
    storage = buffer.untyped_storage()
    for (holder, name, array), offset in zip(fields, offsets, strict=True):
        # Not a view: views share a version counter, so changing one field would upset autograd on another.
        tensor = buffer.new_empty(0, dtype=_TORCH_TYPES[array.dtype])
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
        holder[name] = tensor.set_(storage, offset // array.itemsize, array.shape, strides)
