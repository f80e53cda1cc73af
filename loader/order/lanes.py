"""Cutting an epoch into lanes, which is what mixes the batches.

It is a stratified block shuffle. A lane is a stratum: a stretch of the dataset that holds one class, if the
classes lie apart. It is read as runs of rows in a shuffled order: whole pieces where they cannot seek, and
short runs where they can. Every chunk takes its share of every lane.
As with the plan, saved states depend on every choice made here.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loader.fields.block import offsets_of
from loader.order.draw import Draw
from loader.order.plan import Lane
from loader.order.position import Schedule
from loader.order.random import key, permutation
from loader.order.survey import MIXED, Survey

# The most lanes, unless there are more classes than this.
_USUAL_LANES = 64
# A lane without a cursor of its own has to decode its piece from the start for every chunk. These limit how
# many chunks a piece is then spread over: normally, and when it takes more lanes to mix the classes.
_USUAL_VISITS = 2
_MOST_VISITS = 8


class Pieces(NamedTuple):
    """A draw, and for each of its pieces whether it must be read front to back, and its group."""

    draw: Draw
    sequential: np.ndarray
    groups: np.ndarray
    block_size: int


class Runs(NamedTuple):
    """What lanes are made of: each run's piece, first slot and length."""

    pieces: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def cut(cls, counts: np.ndarray, whole: np.ndarray, length: int) -> "Runs":
        """Runs of `length` slots, but one for each piece that is to stay `whole`."""
        lengths = np.where(whole, np.maximum(counts, 1), length)
        each = -(-counts // lengths)
        pieces = np.repeat(np.arange(len(each)), each)
        within = (np.arange(len(pieces)) - offsets_of(each)[pieces]) * lengths[pieces]
        sizes = np.minimum(lengths[pieces], counts[pieces] - within)
        return cls(pieces, offsets_of(counts)[pieces] + within, sizes)

    def side_by_side(self, members: np.ndarray, count: int) -> list[np.ndarray]:
        """Share these runs among up to `count` lanes of similar length."""
        ends = np.cumsum(self.sizes[members])
        lane_of = (2 * ends - self.sizes[members]) * count // (2 * ends[-1])
        return np.split(members, np.flatnonzero(np.diff(lane_of)) + 1)

    def walks(self, lanes: Iterable[np.ndarray], rng_key: int) -> list[Lane]:
        """Lanes that take their runs in a random order."""
        orders = (runs[permutation(len(runs), key(rng_key, lane))] for lane, runs in enumerate(lanes))
        return [Lane(self.pieces[o], self.starts[o], offsets_of(self.sizes[o])) for o in orders]


def in_order(counts: np.ndarray) -> list[Lane]:
    """One lane through everything."""
    pieces = np.flatnonzero(counts)
    return [Lane(pieces, offsets_of(counts)[pieces], offsets_of(counts[pieces]))]


def shuffled(pieces: Pieces, survey: Survey, schedule: Schedule, rng_key: int) -> list[Lane]:
    """The lanes of a shuffled epoch."""
    draw, block_size = pieces.draw, pieces.block_size
    share = schedule.share(int(draw.counts.sum()))
    if schedule.holds(share) and schedule.world_size == 1:
        return in_order(draw.counts)
    # A share of one chunk is read in one sweep, so it can take rows from all over a piece that cannot seek.
    whole = pieces.sequential & (draw.counts > 0) & (not schedule.holds(share))
    # Twice as many lanes as a batch has rows are enough to mix any number of classes.
    most = min(max(2 * schedule.batch_size, 256), 2048)
    usual = _USUAL_LANES
    if whole.any():
        sizes = draw.counts[whole].astype(np.float64)
        per_chunk = schedule.chunk_size * sizes.sum() / (sizes**2).sum()
        most = min(most, max(schedule.cursors, int(_MOST_VISITS * per_chunk)))
        usual = max(schedule.chunk_size // min(block_size, int(sizes.max())), 4 if survey.classes > 1 else 8)
        usual = min(usual, _USUAL_LANES, max(schedule.cursors, int(_USUAL_VISITS * per_chunk)))
        # Ranks overlap where they meet in a lane, so lanes must stay long.
        if schedule.world_size > 1:
            usual = min(usual, max(len(sizes) // (2 * schedule.world_size), 4))
    elif not schedule.holds(share):
        usual = min(max(schedule.chunk_size // min(block_size, 1024), 16), _USUAL_LANES)
    usual = 1 << (usual.bit_length() - 1)  # Round down to a power of two.
    count = max(usual, min(survey.classes, most))
    runs = Runs.cut(draw.counts, whole, max(min(block_size, min(schedule.chunk_size, share) // count), 1))
    classes = survey.class_of(draw.at(runs.starts), draw.at(runs.starts + runs.sizes - 1))
    hints = np.unique(pieces.groups, return_inverse=True)[1][runs.pieces]
    groups = np.where(classes == MIXED, MIXED - hints, classes)
    return runs.walks(_by_group(runs, groups, count, most), rng_key)


def _by_group(runs: Runs, groups: np.ndarray, count: int, most: int) -> Iterator[np.ndarray]:
    """The runs of each lane. Every group gets a lane, and larger groups the rest of `count`.

    If there are more than `most` groups, neighbouring ones share a lane.
    """
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    if len(members) > most:
        yield from runs.side_by_side(order, most)
        return
    spare, total = max(count - len(members), 0), int(runs.sizes.sum())
    for group in members:
        yield from runs.side_by_side(group, 1 + spare * int(runs.sizes[group].sum()) // total)
