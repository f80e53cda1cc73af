"""Putting a chunk's blocks end to end."""

import math
import threading
import weakref
from functools import partial

import numpy as np

from loader.fields.block import FEATURES, Block, join


class Recycler:
    """A pool of buffers for chunks. Allocators return such sizes to the system, and page faults are slow.

    A buffer comes back only when the last array that points into it has gone, so nothing in use is
    ever overwritten.
    """

    def __init__(self) -> None:
        self._spare: dict[str, np.ndarray] = {}

    def empty(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < 2**20 or dtype.hasobject:
            return np.empty(shape, dtype)
        buffer = self._spare.pop(name, None)
        if buffer is None or len(buffer) < size:
            buffer = np.empty(size + size // 8, np.uint8)
        lent = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lent, _give_back, weakref.ref(self), name, buffer)
        return lent.view(dtype).reshape(shape)


def _give_back(reference: "weakref.ref[Recycler]", name: str, buffer: np.ndarray) -> None:
    if recycler := reference():
        recycler._spare[name] = buffer


class Assembly:
    """One chunk of `rows` examples, whose blocks arrive in any order, from any thread."""

    def __init__(self, rows: int, memory: Recycler) -> None:
        self._rows = rows
        self._memory = memory
        self._lock = threading.Lock()
        self._blocks: dict[int, Block] = {}
        self._joined: Block = {}

    def add(self, first_row: int, block: Block) -> None:
        """A matrix of features is copied now, while it is in the cache, and the rest in `finish`."""
        if isinstance(block.get(FEATURES), np.ndarray):
            features = block.pop(FEATURES)
            with self._lock:
                if FEATURES not in self._joined:
                    shape = (self._rows, *features.shape[1:])
                    self._joined[FEATURES] = self._memory.empty(FEATURES, shape, features.dtype)
            place = self._joined[FEATURES][first_row : first_row + len(features)]
            if (place.shape, place.dtype) != (features.shape, features.dtype):
                raise ValueError("the features of all blocks must have one type and one shape a row")
            place[...] = features
        self._blocks[first_row] = block

    def finish(self) -> Block:
        """The blocks are emptied on the way, which keeps the peak memory down."""
        blocks = [block for _, block in sorted(self._blocks.items())]
        joined, self._joined = self._joined, {}
        for name in list(blocks[0]):
            parts = [block.pop(name) for block in blocks]
            joined[name] = join(name, parts, partial(self._concatenate, name))
        return joined

    def _concatenate(self, name: str, parts: list[np.ndarray]) -> np.ndarray:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        dtype = np.result_type(*{part.dtype for part in parts})
        return np.concatenate(parts, out=self._memory.empty(name, shape, dtype))
