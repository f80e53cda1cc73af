"""From a batch of numpy arrays to tensors on the device."""

import math
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.fields import lengths
from loader.fields.batch import Batch, is_constant, map_leaves
from loader.fields.gathering import Empty
from loader.fields.items import Items
from loader.runtime.buffers import Recycler

# How many batches the trainer's Python may take before the GPU has finished with the first of them.
STEPS_AHEAD = 4

_GPU = "cuda"
_ALIGNMENT = 256
_COPIES_IN_FLIGHT = 8
_SMALLEST_BUFFER = 1 << 16
_SIZES_REMEMBERED = 16
_SPARE_BUFFERS, _LARGEST_SPARE = 16, 1 << 23
_NARROWED_FOR_MPS = {torch.float64: torch.float32, torch.complex128: torch.complex64}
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
        elif isinstance(value, Items):
            _convert_fields(vars(value))
        elif value is not None and type(value) is not str and not _is_sizes(value):
            holder[name] = map_leaves(_as_tensor, value)


def _is_sizes(value: Any) -> bool:
    return type(value) is tuple and (not value or type(value[0]) is type(value[-1]) is int)


class Transfer:
    """For the CPU, where the arrays become the tensors, and for devices such as MPS and XPU.

    A batch is moved to those only when it is received, since MPS aborts if two threads use it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._moves = device.type != "cpu"
        self._memory = Recycler(_SPARE_BUFFERS, _LARGEST_SPARE)

    def begin(self) -> Empty:
        """Start a batch, and return its allocator."""
        return self._memory.empty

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
        return Delivery(batch)

    def receive(self, delivery: Delivery) -> Any:
        """Called in the trainer's thread, which may use the result at once."""
        return self._all_moved(delivery.batch) if self._moves else delivery.batch

    def _all_moved(self, batch: Any) -> Any:
        moved = map_leaves(self._moved, batch)
        lengths.carry(_item_masks(batch), _item_masks(moved))
        return moved

    def _moved(self, value: Any) -> Any:
        if self.device.type == "mps" and isinstance(value, torch.Tensor) and value.dtype in _NARROWED_FOR_MPS:
            value = value.to(_NARROWED_FOR_MPS[value.dtype])
        return value.to(self.device) if _can_move(value) else value


def _item_masks(batch: Any) -> dict[str, Any]:
    """`transform` may return anything in a batch's place."""
    return batch._item_masks() if isinstance(batch, Batch) else {}


def _can_move(value: Any) -> bool:
    return callable(getattr(value, "to", None))


class _Staging:
    """One host buffer, handed out from the front. What does not fit gets ordinary memory."""

    def __init__(self, buffer: torch.Tensor) -> None:
        self.buffer = buffer
        self.used = 0
        self._bytes = buffer.numpy()
        self._offsets: dict[int, int] = {}
        self._arrays: list[np.ndarray] = []  # Holding them keeps their ids unique.

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if self.used + math.prod(shape) * np.dtype(dtype).itemsize > len(self._bytes):
            return np.empty(shape, dtype)
        array = np.ndarray(shape, dtype, self._bytes, self.used)
        self._offsets[id(array)] = self.used
        self._arrays.append(array)
        self.used += _aligned(array.nbytes)
        return array

    def place(self, arrays: list[np.ndarray]) -> list[int] | None:
        """Each array's offset, or `None` if they do not fit. Those made elsewhere are copied in."""
        offsets = []
        for array in arrays:
            if (offset := self._offsets.get(id(array))) is None:
                offset = self.used
                self.used += _aligned(array.nbytes)
                if self.used > len(self._bytes):
                    return None
                np.ndarray(array.shape, array.dtype, self._bytes, offset)[...] = array
            offsets.append(offset)
        return offsets


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Contents:
    """The arrays of a batch that cross in the buffer.

    Attributes:
        places: for each array, the dict or list and the key that its tensor goes to, and the tensor's type.
        whole: whether there is nothing else to move.
    """

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.places: list[tuple[Any, Any, torch.dtype]] = []
        self.whole = True
        self._trees: list[tuple[dict[str, Any], str, list[Any]]] = []

    def add_fields(self, holder: dict[str, Any]) -> None:
        """The quick way, for a batch that was just built: its arrays are replaced in place."""
        for name, value in holder.items():
            if type(value) is np.ndarray and (dtype := _TORCH_TYPES.get(value.dtype)):
                self.arrays.append(value)
                self.places.append((holder, name, dtype))
            elif type(value) is dict:
                self.add_fields(value)
            elif isinstance(value, Items):
                self.add_fields(vars(value))
            elif not is_constant(value):
                self.add_tree(holder, name)

    def add_tree(self, holder: dict[str, Any], name: str) -> None:
        """For any pytree. `rebuild_trees` replaces it with a new one."""
        leaves: list[Any] = []
        map_leaves(leaves.append, holder[name])
        self._trees.append((holder, name, leaves))
        for place, leaf in enumerate(leaves):
            if (array := _numbers(leaf)) is not None:
                self.arrays.append(array)
                self.places.append((leaves, place, _TORCH_TYPES[array.dtype]))
            elif _is_plain(leaf):
                # As integers of its width, since numpy lacks some of torch's types.
                self.arrays.append(leaf.view(_BY_WIDTH.get(leaf.itemsize, leaf.dtype)).numpy())
                self.places.append((leaves, place, leaf.dtype))
            elif _can_move(leaf):
                self.whole = False

    def rebuild_trees(self) -> None:
        for holder, name, leaves in self._trees:
            holder[name] = _with_leaves(holder[name], iter(leaves))


def _with_leaves(tree: Any, leaves: Iterator[Any]) -> Any:
    return map_leaves(lambda _: next(leaves), tree)


def _is_plain(value: Any) -> bool:
    """Whether it is a tensor on the host that its bytes describe."""
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    return not (value.requires_grad or value.is_conj() or value.is_neg() or value.is_nested)


class CudaTransfer(Transfer):
    """Builds each batch in one pinned buffer, copies it once on a side stream, and there cuts it up.

    Each field gets memory of its own, so that it can be kept or saved without the others. Pinned buffers
    come from torch's caching host allocator, which hands one out again only after its last copy.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        # Streams of high priority come from another pool than those that graphs are captured on.
        self.stream = torch.cuda.Stream(device, priority=-1)
        self._capacity = _SMALLEST_BUFFER
        self._sizes = deque([0], _SIZES_REMEMBERED)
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
        contents, root, masks = _Contents(), {"batch": batch}, _item_masks(batch)
        if empty is None:
            contents.add_tree(root, "batch")
        else:
            contents.add_fields(vars(batch))
        staging, offsets = self._staged(empty and empty.__self__, contents.arrays)
        # The device comes first. A new thread is on GPU 0, and leaving the stream would make a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            crossed = torch.empty(staging.used, dtype=torch.uint8, device=self.device)
            crossed.copy_(staging.buffer[: staging.used], non_blocking=True)
            tensors = _cut_up(crossed, contents, offsets)
            event = torch.cuda.Event()
            event.record(self.stream)
            self._copies.append(event)
            if len(self._copies) > _COPIES_IN_FLIGHT:  # Bounds pinned memory when copies lag.
                self._copies.popleft().synchronize()
        contents.rebuild_trees()
        lengths.carry(masks, _item_masks(root["batch"]))
        return Delivery(root["batch"], event, tensors, contents.whole)

    def receive(self, delivery: Delivery) -> Any:
        consumer = torch.cuda.current_stream(self.device)
        consumer.wait_event(delivery.event)
        for tensor in delivery.buffers:
            tensor.record_stream(consumer)
        return delivery.batch if delivery.whole else self._all_moved(delivery.batch)

    def _pinned(self, size: int) -> torch.Tensor:
        with torch.cuda.device(self.device):
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def _staged(self, staging: _Staging | None, arrays: list[np.ndarray]) -> tuple[_Staging, list[int]]:
        """A pinned buffer that holds the arrays, and their offsets. It is `staging` if they fit there."""
        while staging is None or (offsets := staging.place(arrays)) is None:
            needed = sum(_aligned(array.nbytes) for array in arrays)
            staging = _Staging(self._pinned(max(needed, _ALIGNMENT)))
        # New buffers fit the second largest of the last batches, so that one outsized batch enlarges none.
        self._sizes.append(staging.used)
        self._capacity = max(1 << (sorted(self._sizes)[-2] - 1).bit_length(), _SMALLEST_BUFFER)
        return staging, offsets


def _cut_up(crossed: torch.Tensor, contents: _Contents, offsets: list[int]) -> tuple[torch.Tensor, ...]:
    """Copy each array out of the bytes on the device, and put its tensor in its place."""
    typed = {torch.uint8: crossed}
    tensors = []
    for array, offset, (holder, key, dtype) in zip(contents.arrays, offsets, contents.places, strict=True):
        if dtype not in typed:
            typed[dtype] = crossed.view(dtype)
        shape = array.shape
        holder[key] = torch.as_strided_copy(typed[dtype], shape, _strides(shape), offset // array.itemsize)
        tensors.append(holder[key])
    return tuple(tensors)


@lru_cache(256)
def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
