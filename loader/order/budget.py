"""Batches of a bounded total size, planned without a pass over the sizes.

A sample says how many batches any number of examples needs, with a margin. So the plan can fix each chunk's
batches beforehand. Once a chunk is read, its shuffled rows are cut into that many.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from loader.fields.block import offsets_of
from loader.jit import kernel
from loader.order.random import key, permutation

# The margin, in standard deviations.
DEVIATIONS = 5
# Sums of sizes up to this one stay within int64.
MAX_BUDGET = 2**40
_SIMULATED_ROWS = 2**17
# With fewer simulated batches, their variance says too little.
_FEWEST_BATCHES = 30
# Far above any that a simulation gives, and low enough that a plan cannot overflow.
_MAX_VARIANCE = 2**63


class Budget(NamedTuple):
    """The most that a batch may hold, and how quickly examples fill such batches.

    Attributes:
        rate: the batches that one example takes up on average.
        variance: what one example adds to the variance of the number of batches.
        sampled: how many examples those were estimated from; 0 if from all.
    """

    limit: int
    rate: float
    variance: float
    sampled: int

    @classmethod
    def of(cls, limit: int, sizes: np.ndarray, sampled: int, shuffle: bool = True) -> Self:
        """Simulate filling batches from examples of these sizes, again and again.

        All sums are of integers, so that every machine plans alike.
        """
        rounds = -(-_SIMULATED_ROWS // len(sizes))
        stream = np.tile(np.minimum(sizes, limit + 1).astype(np.int64), rounds)
        stream = stream[permutation(len(stream), key("budget"))] if shuffle else stream
        starts = np.empty(len(stream), np.int64)
        starts = starts[: _fill_backwards(stream, limit, starts)]
        # The batch that was filled last, at the front, counts for as much as it holds.
        counts = -np.diff(starts, prepend=len(stream))[:-1]
        rest = min(int(stream[: len(stream) - counts.sum()].sum()) / limit, 1)
        rate, variance = (len(counts) + rest) / len(stream), _variance(np.minimum(sizes, limit)) / limit**2
        if len(counts) >= _FEWEST_BATCHES:  # The central limit theorem for renewal processes.
            rate = len(counts) / int(counts.sum())
            variance = max(variance, _variance(counts) * rate * rate * rate)
        return cls(limit, rate, variance, sampled)

    def is_valid(self) -> bool:
        """Whether these numbers, from a saved state, can be planned with."""
        whole = (
            type(self.limit) is type(self.sampled) is int
            and 0 < self.limit <= MAX_BUDGET
            and self.sampled >= 0
        )
        return whole and 0 <= self.rate <= 1 and 0 <= self.variance <= _MAX_VARIANCE

    def batches(self, rows: int) -> int:
        """How many batches to plan for a chunk of so many rows."""
        variance = self.variance * rows * (1 + (rows / self.sampled if self.sampled else 0))
        needed = round(rows * self.rate + DEVIATIONS * math.sqrt(variance), 6)
        return min(max(math.ceil(needed), 1), rows)


def _variance(values: np.ndarray) -> float:
    numbers = values.tolist()
    return (len(numbers) * sum(x * x for x in numbers) - sum(numbers) ** 2) / len(numbers) ** 2


def cut(sizes: np.ndarray, count: int, limit: int) -> np.ndarray:
    """The `count + 1` bounds of batches of consecutive rows, whose sizes are about equal and within `limit`.

    A row that is larger comes alone. If the rows do not fit, the limit is raised as little as will do.
    A batch is empty only if there are fewer rows than batches.
    """
    sizes, starts = sizes.astype(np.int64), np.empty(len(sizes), np.int64)
    if _fill_backwards(sizes, limit, starts) > count:
        too_low, limit = limit, int(sizes.sum())
        while limit - too_low > 1:
            middle = (too_low + limit) // 2
            fits = _fill_backwards(sizes, middle, starts) <= count
            too_low, limit = (too_low, middle) if fits else (middle, limit)
    needed = _fill_backwards(sizes, limit, starts)
    earliest = np.zeros(count + 1, np.int64)
    earliest[count - needed : count], earliest[count] = starts[:needed][::-1], len(sizes)
    bounds = np.zeros(count + 1, np.int64)
    _cut_evenly(offsets_of(np.minimum(sizes, limit + 1)), limit, earliest, bounds)
    return bounds


@kernel
def _fill_backwards(sizes: np.ndarray, limit: int, starts: np.ndarray) -> int:
    """Next fit from the last row, which takes the fewest batches. Gives their number, and their `starts`."""
    count = held = 0
    for row in range(len(sizes) - 1, -1, -1):
        if count == 0 or held + sizes[row] > limit:
            count, held = count + 1, 0
        held += sizes[row]
        starts[count - 1] = row
    return count


@kernel
def _cut_evenly(totals: np.ndarray, limit: int, earliest: np.ndarray, bounds: np.ndarray) -> None:
    """Give each batch an equal share of what is left. `totals` are the cumulative sizes.

    Batch k starts no sooner than `earliest[k]`, from where the remaining rows fit the remaining batches.
    """
    rows, count = len(totals) - 1, len(bounds) - 1
    for batch in range(count):
        start, later = bounds[batch], count - batch - 1
        share = (totals[rows] - totals[start]) / (later + 1)
        end = min(max(start + 1, earliest[batch + 1]), rows)
        while (
            end < rows - later
            and totals[end + 1] - totals[start] <= limit
            and (totals[end] + totals[end + 1]) / 2 - totals[start] <= share
        ):
            end += 1
        bounds[batch + 1] = end
