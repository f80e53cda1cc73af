"""Putting a chunk's blocks end to end."""

import threading
from functools import partial

import numpy as np

from loader.fields.block import FEATURES, Block, join
from loader.runtime.buffers import Recycler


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
                    self._joined[FEATURES] = self._memory.empty(shape, features.dtype, FEATURES)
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
        return np.concatenate(parts, out=self._memory.empty(shape, dtype, name))
