"""The recurring shapes of the fixed layout. A batch's shape depends on the sample and that batch alone."""

import math

import numpy as np

from loader.fields.block import Block
from loader.jit import brief_kernel
from loader.kinds.trees.forest import INNER, LEAVES, leaf_counts

SAMPLE_SIZE = 4096

_DEVIATIONS = 5
_GROWTH = 1.25
# Added before growing and taken off after, so that narrow levels grow faster than wide ones.
_HEADROOM = 32
_MULTIPLE = 8
# The share of batches that may be deeper than the smallest shape.
_DEEPER = 0.25


class Capacities:
    """Slots for each level: the mean count in a batch plus five standard deviations.

    For a batch that does not fit, the depth and the widths grow in steps of a quarter until it does.
    """

    def __init__(self, sample: Block, batch_size: int) -> None:
        inner, level_offsets = sample[INNER]
        depths = np.diff(level_offsets)
        levels = np.arange(len(inner)) - np.repeat(level_offsets[:-1], depths)
        self._general = LEAVES in sample
        leaves = leaf_counts(sample)
        counts = np.array([inner, leaves], float)
        if self._general:  # A third row counts the children beyond each parent's first.
            counts = np.vstack([counts, np.where(inner > 0, np.roll(inner + leaves, -1) - inner, 0)])
        mean = np.array([np.bincount(levels, count) for count in counts]) / len(depths)
        square = np.array([np.bincount(levels, count**2) for count in counts]) / len(depths)
        self._usual = batch_size * mean + _DEVIATIONS * np.sqrt(batch_size * np.maximum(square - mean**2, 0))
        self._depth = max(int(np.quantile(depths, (1 - _DEEPER) ** (1 / batch_size), method="higher")), 2)
        self._batch_size = batch_size
        self._shapes: dict[tuple[int, int, int], np.ndarray] = {}

    def slots(self, counts: np.ndarray, rows: int | None = None) -> np.ndarray:
        """The (2, L) slots, inner and leaf, of the smallest shape for these counts and `rows` roots."""
        levels, depth, step, rows = counts.shape[1], self._depth, 0, rows or self._batch_size
        while depth < levels:
            depth = math.ceil(depth * _GROWTH)
        while True:
            slots = self._shapes.get((rows, depth, step))
            if slots is None:
                slots = self._shapes[rows, depth, step] = self._shape(rows, depth, step)
            if first_overflow(counts, slots, self._general) < 0:
                return slots
            step += 1

    def _shape(self, rows: int, depth: int, step: int) -> np.ndarray:
        usual = np.zeros((len(self._usual), depth))
        known = min(depth, self._usual.shape[1])
        usual[:, :known] = self._usual[:, :known]
        grown = (np.maximum(usual, _MULTIPLE) + _HEADROOM) * _GROWTH**step - _HEADROOM
        possible = np.full(depth, np.inf) if self._general else 2.0 ** np.minimum(np.arange(depth), 32)
        possible[0] = 1
        wanted = np.ceil(grown / _MULTIPLE) * _MULTIPLE
        slots = np.minimum(wanted[:2], rows * possible).astype(np.int64)
        slots[0, 0] = rows + self._general  # Room for fillers too.
        slots[0, -1] = 0
        if self._general:
            slots[1, 1:] = np.maximum(slots[1, 1:], slots[0, :-1] + wanted[2, :-1] - slots[0, 1:])
        return slots


@brief_kernel
def first_overflow(counts: np.ndarray, slots: np.ndarray, general: bool) -> int:
    """The first level that has too few slots, or -1. There must be slots for as many levels as are counted.

    For general trees, each level but the last needs an unused inner slot, as a parent for the padding in the
    next level. That level in turn needs an unused slot for each of those, as its child.
    """
    idle = 0
    for level in range(slots.shape[1]):
        inner, leaves = slots[0, level], slots[1, level]
        if level < counts.shape[1]:
            inner, leaves = inner - counts[0, level], leaves - counts[1, level]
        if min(inner, leaves) < 0:
            return level
        if general and (inner + leaves < idle or (inner == 0 and level < slots.shape[1] - 1)):
            return level
        idle = inner
    return -1
