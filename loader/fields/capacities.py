"""The one packed shape of fixed batches under a budget, and the larger ones for batches that overflow it."""

import math
from typing import NamedTuple, Self

import numpy as np

from loader.fields.block import Block, Ragged

_DEVIATIONS = 5
_GROWTH = 1.25
_MULTIPLE = 8


class Shape(NamedTuple):
    """The rows of a batch, and the items of each ragged entry of a block. Each leaves room for a filler."""

    rows: int
    items: dict[str, int]

    @classmethod
    def of(cls, sample: Block, sizes: np.ndarray, limit: int, most_rows: int) -> Self:
        """The mean plus five standard deviations, in a batch of the `sample`'s examples that is full."""
        mean_size = sizes.mean()
        rows = min(limit / mean_size, most_rows) if mean_size else most_rows

        def usual(counts: np.ndarray) -> float:
            # The total size is given, so only what a count does not share with the size varies.
            given = sizes * (counts.mean() / mean_size) if rows < most_rows else 0
            return float(rows * counts.mean() + _DEVIATIONS * math.sqrt(rows * np.var(counts - given)))

        items = {}
        for name, entry in sample.items():
            if isinstance(entry, Ragged):
                counts = np.diff(entry.offsets)
                items[name] = _with_filler(min(usual(counts), limit if (counts <= sizes).all() else math.inf))
        return cls(_with_filler(min(usual(np.ones(len(sizes))), most_rows)), items)


def grown(capacity: int, needed: int) -> int:
    """The capacity, grown in steps of a quarter until it is enough, so that few shapes occur."""
    while capacity < needed:
        capacity = _with_filler(capacity * _GROWTH)
    return capacity


def _with_filler(count: float) -> int:
    return (round(count) // _MULTIPLE + 1) * _MULTIPLE
