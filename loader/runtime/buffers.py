"""Memory for chunks and batches that is used again, once nothing points into it."""

import math
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from loader.fields.block import LARGE_BYTES, allocate


class Recycler:
    """A pool of large buffers, which saves the page faults of fresh memory.

    Arrow's allocator has one too, but gives up the GIL three times for each array. A buffer comes back here
    only when the last array that points into it has gone, so nothing in use is ever overwritten.

    Args:
        most: how many spare buffers to keep under each name.
        largest: the most bytes of an array that is recycled.
    """

    def __init__(self, most: int, largest: float = math.inf) -> None:
        self._largest = largest
        self._spare: dict[Any, deque[np.ndarray]] = defaultdict(partial(deque, maxlen=most))

    def empty(self, shape: tuple[int, ...], dtype: Any, name: Any = None) -> np.ndarray:
        """Like `np.empty`.

        A batch's arrays have no `name`, and share spare buffers that are up to a quarter too large. An entry
        of a chunk passes its name, and takes that entry's last buffer whenever it is large enough.
        """
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < LARGE_BYTES:
            return np.empty(shape, dtype)
        if size > self._largest or dtype.hasobject:
            return allocate(shape, dtype)
        spare = self._spare[name]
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
            if spare.maxlen != 1:  # A lone buffer is dropped, to make room for the one that replaces it.
                spare.append(buffer)
    return None


def _give_back(reference: "weakref.ref[deque[np.ndarray]]", buffer: np.ndarray) -> None:
    if (spare := reference()) is not None:
        spare.append(buffer)
