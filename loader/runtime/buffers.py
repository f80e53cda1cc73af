"""Memory for chunks and batches that is used again, once nothing points into it."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from loader.fields.block import LARGE_BYTES, allocate


class Recycler:
    """Allocators return large arrays to the system, and the page faults of the next one are slow.

    Arrow's keeps them, but gives up the GIL three times for each. A buffer comes back here only when the last
    array that points into it has gone, so nothing in use is ever overwritten.

    Args:
        most: how many spare buffers to keep under each name.
        largest: the most bytes of an array that is recycled.
    """

    def __init__(self, most: int, largest: float = math.inf) -> None:
        self._most, self._largest = most, largest
        self._spare: dict[Any, deque[np.ndarray]] = {}

    def empty(self, shape: tuple[int, ...], dtype: Any, name: Any = None) -> np.ndarray:
        """Like `np.empty`. With a `name`, the array takes the place of any other of that name."""
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if not LARGE_BYTES <= size <= self._largest or dtype.hasobject:
            return allocate(shape, dtype)
        spare = self._spare.setdefault(name, deque(maxlen=self._most))
        buffer = _taken(spare, size, math.inf if name else size + size // 4)
        buffer = np.empty(size + size // 8, np.uint8) if buffer is None else buffer
        lent = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lent, _give_back, weakref.ref(spare), buffer)
        return np.ndarray(shape, dtype, lent)


def _taken(spare: deque[np.ndarray], least: int, most: float) -> np.ndarray | None:
    """A spare buffer of such a size. Other threads may be taking some too."""
    with suppress(IndexError):
        for _ in range(len(spare)):
            buffer = spare.popleft()
            if least <= len(buffer) <= most:
                return buffer
            if spare.maxlen != 1:
                spare.append(buffer)
    return None


def _give_back(reference: "weakref.ref[deque[np.ndarray]]", buffer: np.ndarray) -> None:
    if (spare := reference()) is not None:
        spare.append(buffer)
