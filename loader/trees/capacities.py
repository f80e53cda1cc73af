"""The recurring shapes of the fixed layout. A batch's shape depends on the sample and that batch alone."""

import math

import numpy as np

from loader.engine.block import Ragged

SAMPLE_SIZE = 4096

_DEVIATIONS = 5
_GROWTH = 1.25
# Added before growing and taken off after, so that narrow levels grow faster than wide ones.
_HEADROOM = 32
_MULTIPLE = 8
# The share of batches that may be deeper than the first depth step.
_DEEPER = 0.25


class Capacities:
    """Slots for each level: the mean count in a batch plus five standard deviations.

    A batch that does not fit goes up a ladder of sizes, in depth and in width, each a quarter above the last.
    """

    def __init__(self, inner: Ragged, batch_size: int) -> None:
        depths = np.diff(inner.offsets)
        levels = np.arange(len(inner.values)) - np.repeat(inner.offsets[:-1], depths)
        nodes = np.where(levels == 0, 1, 2 * np.roll(inner.values, 1))
        counts = (inner.values.astype(np.float64), (nodes - inner.values).astype(np.float64))
        mean = np.array([np.bincount(levels, count) for count in counts]) / len(depths)
        square = np.array([np.bincount(levels, count**2) for count in counts]) / len(depths)
        self._usual = batch_size * mean + _DEVIATIONS * np.sqrt(batch_size * np.maximum(square - mean**2, 0))
        self._depth = max(int(np.quantile(depths, (1 - _DEEPER) ** (1 / batch_size), method="higher")), 2)
        self._batch_size = batch_size
        self._shapes: dict[tuple[int, int], np.ndarray] = {}

    def slots(self, counts: np.ndarray) -> np.ndarray:
        """The (2, L) slots, inner and leaf, of the smallest shape that holds these counts."""
        levels, depth, rung = counts.shape[1], self._depth, 0
        while depth < levels:
            depth = math.ceil(depth * _GROWTH)
        while True:
            slots = self._shapes.get((depth, rung))
            if slots is None:
                slots = self._shapes[depth, rung] = self._shape(depth, rung)
            if not np.count_nonzero(counts > slots[:, :levels]):
                return slots
            rung += 1

    def _shape(self, depth: int, rung: int) -> np.ndarray:
        usual = np.zeros((2, depth))
        known = min(depth, self._usual.shape[1])
        usual[:, :known] = self._usual[:, :known]
        grown = (np.maximum(usual, _MULTIPLE) + _HEADROOM) * _GROWTH**rung - _HEADROOM
        possible = self._batch_size * 2.0 ** np.minimum(np.arange(depth), 32)
        slots = np.minimum(np.ceil(grown / _MULTIPLE) * _MULTIPLE, possible).astype(np.int64)
        slots[0, 0] = self._batch_size  # Room for fillers too.
        slots[0, -1] = 0
        return slots
