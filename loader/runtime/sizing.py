"""What a budget needs to know of the examples' sizes before their chunks are read."""

import hashlib
from dataclasses import replace

import numpy as np

from loader.fields.block import IDS, SIZES, Block, offsets_of, take
from loader.fields.capacities import Shape
from loader.order.budget import Budget
from loader.order.epochs import Epochs, schedule_for
from loader.order.position import Position, Schedule
from loader.order.random import key, spread
from loader.order.selection import Selection
from loader.runtime.building import bounds_of
from loader.runtime.passes import read_now, sample
from loader.runtime.source import Source

_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2**10, 2**14
_PROBED = 256
# An unshuffled view is planned for the largest examples, judged by at least this share of a sample.
_SHORTEST_STRETCH = 1 / 8


def under_budget(epochs: Epochs, schedule: Schedule, limit: int) -> tuple[Schedule, Shape]:
    """The schedule that fills batches up to `limit`, and their fixed shape. Both are equal on all ranks."""
    selection = epochs.selection
    count = max(schedule.chunk_size, min(selection.kind.chunk_size, _SMALLEST_SAMPLE))
    block = sample(_thinned(selection, count), 0, min(count, _LARGEST_SAMPLE), sized=True)
    if not block:
        return replace(schedule, budget=Budget(limit, 1.0, 0.0, 0)), Shape(1, {})
    found = len(block[IDS])
    sampled = found if found < len(selection) else 0
    if epochs.resampling is not None:
        block, effective = _as_drawn(block, epochs.resampling.chances[selection.positions(block[IDS])])
        sampled = effective if sampled else 0
    sizes = block[SIZES]
    if not schedule.shuffle:
        share = min(schedule.share(epochs.size), schedule.chunk_size) / epochs.size
        sizes = _heaviest(sizes, round(len(sizes) * max(share, _SHORTEST_STRETCH if sampled else 0)))
    budget = Budget.of(limit, sizes, sampled, schedule.shuffle)
    typical = round(min(1 / budget.rate, epochs.size)) if budget.rate else schedule.chunk_size
    schedule = replace(schedule, batch_size=max(typical, 1), budget=budget)
    most_rows = min(schedule.share(epochs.size), max(schedule.chunk_size, typical))
    return schedule, Shape.of(block, block[SIZES], limit, most_rows)


def _thinned(selection: Selection, count: int) -> Selection:
    """A sample from all over a shuffled chunk of `count` examples.

    A smaller chunk would have only the first rows of a segment that cannot seek, which may be the shortest.
    """
    if min(count, len(selection)) <= _LARGEST_SAMPLE:
        return selection
    load = next(Epochs(selection).loads(Position(schedule_for(selection, 1, count))))
    positions = np.sort(np.concatenate([rows.positions for rows in load.blocks]))
    return selection.subset(positions[spread(len(positions), _LARGEST_SAMPLE, key("sizes"))])


def _as_drawn(block: Block, chances: np.ndarray) -> tuple[Block, int]:
    """A sample with its examples as often as resampling draws them, and its effective size (Kish's)."""
    weights = chances.astype(np.float64) if chances.any() else np.ones(len(chances))
    reached, squares = weights.cumsum(), (weights * weights).cumsum()
    rows = reached.searchsorted((np.arange(len(weights)) + 0.5) * (reached[-1] / len(weights)))
    return take(block, rows), max(round(reached[-1] * reached[-1] / squares[-1]), 1)


def _heaviest(sizes: np.ndarray, length: int) -> np.ndarray:
    """The stretch of this length with the largest total."""
    totals, length = offsets_of(sizes), max(length, 1)
    start = (totals[length:] - totals[:-length]).argmax()
    return sizes[start : start + length]


def delivered(epochs: Epochs, position: Position) -> tuple[int, ...]:
    """The rows that each rank has had before a position under a budget. It reads their interrupted chunks."""
    source = Source(epochs.selection, resampled=epochs.resampling is not None, sized=True)
    counts = []
    for load in epochs.interrupted(position):
        within = load.chunk.batches != load.chunk.planned
        rows = bounds_of(load, read_now(source, load), load.chunk.order())[0] if within else 0
        counts.append(load.chunk.before + rows)
    return tuple(counts)


def digest(epochs: Epochs, rules: str) -> str:
    """A hash of the options that decide the sizes, and of the first examples' sizes."""
    first = sample(epochs.selection.head(_PROBED), 0, _PROBED, sized=True)
    return hashlib.sha256(f"{rules} {list(map(int, first.get(SIZES, ())))}".encode()).hexdigest()[:16]
