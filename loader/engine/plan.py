"""The epoch plan: which rows are read when, and which make each batch. No threads, no I/O.

The view is cut into lanes that lie side by side across the dataset. Each lane walks its own stretch
in a shuffled order of units: whole segments where they cannot seek, short runs where they can. Every
rank, and then every chunk, takes the next rows of each lane in proportion to the lane's length, so
all are made up as the dataset is. Chunks are whole batches, so only an epoch's last batch is short.

Saved states depend on every choice made here. A change of order needs a new state version that
keeps this order for old states.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from loader.engine.block import offsets_of, owner
from loader.engine.chance import key, permutation

MAX_LANES = 64


class Span(NamedTuple):
    """One block to read: ascending positions of the view, all in one segment."""

    segment: int
    positions: range | np.ndarray


@dataclass(frozen=True)
class Chunk:
    """Blocks that are held and shuffled together, and the batches that they make.

    Attributes:
        spans: the blocks, in the order to read them. They are joined in the order of their positions.
        unfinished: the segments that the next chunk reads on in.
        batches: the numbers of the batches.
        stream: the seed of the shuffle, or `None` to keep the order.
        used: the stretch of the shuffled rows that those batches hold.
        picks: replaces the two above once `trimmed` has dropped the unused rows.
    """

    spans: list[Span]
    unfinished: frozenset[int]
    batches: range
    stream: int | None
    used: slice
    picks: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return sum(len(span.positions) for span in self.spans)

    def first_rows(self) -> list[int]:
        """Where each block starts among the joined rows."""
        ordered = sorted(self.spans, key=lambda span: span.positions[0])
        starts = accumulate((len(span.positions) for span in ordered), initial=0)
        by_position = {span.positions[0]: start for span, start in zip(ordered, starts, strict=False)}
        return [by_position[span.positions[0]] for span in self.spans]

    def order(self) -> np.ndarray:
        """The joined rows, batch after batch."""
        if self.picks is not None:
            return self.picks
        return (np.arange(self.rows) if self.stream is None else permutation(self.rows, self.stream))[
            self.used
        ]

    def trimmed(self) -> "Chunk":
        """The same batches, reading only the rows that they hold."""
        order = self.order()
        if not len(order):
            return self
        needed = np.sort(order)
        spans = []
        for span, start in zip(self.spans, self.first_rows(), strict=True):
            low, high = np.searchsorted(needed, [start, start + len(span.positions)])
            if high > low:
                spans.append(Span(span.segment, needed[low:high] - start + span.positions[0]))
        return replace(self, spans=spans, picks=np.searchsorted(needed, order))


class _Lane(NamedTuple):
    """Units in walking order: each one's segment, first position, and first step of the walk."""

    segments: np.ndarray
    starts: np.ndarray
    steps: np.ndarray

    def spans(self, begin: int, end: int, block_size: int) -> list[Span]:
        spans = []
        unit = owner(self.steps, begin)
        while begin < end:
            unit_end = int(self.steps[unit + 1])
            stop = min(end, unit_end, begin + block_size)
            shift = int(self.starts[unit] - self.steps[unit])
            spans.append(Span(int(self.segments[unit]), range(begin + shift, stop + shift)))
            unit += stop == unit_end
            begin = stop
        return spans


@dataclass(frozen=True)
class Plan:
    """One rank's epochs. `counts`, `sequential` and `groups` have one entry a segment."""

    counts: np.ndarray
    sequential: np.ndarray
    groups: np.ndarray
    block_size: int
    batch_size: int
    chunk_size: int
    shuffle: bool = True
    seed: int = 0
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        if self.drop_last:
            return self._total // self.world_size // self.batch_size
        return -(-self.rows_per_rank // self.batch_size)

    @cached_property
    def _total(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def rows_per_rank(self) -> int:
        """The largest share. A rank with one row fewer ends on a filler."""
        return -(-self._total // self.world_size)

    @property
    def resident(self) -> bool:
        """Whether a rank's share is one chunk. It then has the same blocks in every epoch."""
        return self.rows_per_rank <= max(self.chunk_size, self.batch_size)

    def chunks(self, epoch: int, first_batch: int = 0) -> Iterator[Chunk]:
        """The chunks of an epoch, from `first_batch` on."""
        if first_batch >= len(self):
            return
        stream = key(self.seed, "blocks", 0 if self.resident else epoch)
        lanes = self._lanes(stream)
        turn = (self.rank + stream) % self.world_size if self.shuffle else self.rank
        at, left = self._share([int(lane.steps[-1]) for lane in lanes], turn)
        bounds = self._chunk_bounds(sum(left))
        for number, (low, high) in enumerate(pairwise(bounds)):
            taken = _in_proportion(high - low, left)
            begins, at, left = at, _plus(at, taken), _plus(left, taken, -1)
            first = low // self.batch_size
            stop = len(self) if high == bounds[-1] else high // self.batch_size
            if stop <= max(first, first_batch):
                continue
            walks = [lane.spans(a, b, self.block_size) for lane, a, b in zip(lanes, begins, at, strict=True)]
            # Lanes take turns, so that the threads seldom queue for one cursor.
            spans = [span for row in zip_longest(*walks) for span in row if span is not None]
            unfinished = frozenset(
                int(lane.segments[owner(lane.steps, step)])
                for lane, step, more in zip(lanes, at, left, strict=True)
                if more
            )
            batches = range(max(first, first_batch), stop)
            chunk = Chunk(
                spans or [self._any_row()],
                unfinished,
                batches,
                key(self.seed, "rows", epoch, self.rank, number) if self.shuffle else None,
                slice(batches.start * self.batch_size - low, min(stop * self.batch_size, high) - low),
            )
            yield chunk.trimmed() if first_batch > first and not self.resident else chunk

    def _any_row(self) -> Span:
        """A row for a rank that has none of its own to shape its filler on."""
        return Span(int(np.flatnonzero(self.counts)[0]), range(1))

    def _share(self, lengths: list[int], turn: int) -> tuple[list[int], list[int]]:
        """Where the rank whose turn it is starts in each lane, and how many rows it takes there."""
        at = taken = [0] * len(lengths)
        size, larger = divmod(self._total, self.world_size)
        for earlier in range(turn + 1):
            at = _plus(at, taken)
            taken = _in_proportion(size + (earlier < larger), _plus(lengths, at, -1))
        return at, taken

    def _chunk_bounds(self, rows: int) -> list[int]:
        """Cut a rank's rows into chunks of whole batches, about equal. The last has the remainder too."""
        full = rows // self.batch_size
        room = max(self.chunk_size // self.batch_size, 1) * self.batch_size
        count = 1 if self.resident else max(min(-(-rows // room), full), 1)
        return [-(-full * i // count) * self.batch_size for i in range(count)] + [rows]

    def _lane_count(self) -> int:
        if self.sequential.any():
            # Each lane then holds a cursor, which costs about a block of memory. Groups already keep
            # the classes apart, so they need fewer lanes.
            held = min(self.block_size, int(self.counts.max()))
            count = max(self.chunk_size // held, 4 if self.groups.any() else 8)
        else:
            count = max(self.chunk_size // min(self.block_size, 1024), 16)
        return 1 << (min(count, MAX_LANES).bit_length() - 1)

    def _lanes(self, stream: int) -> list[_Lane]:
        firsts = offsets_of(self.counts)
        if not self.shuffle:
            segments = np.flatnonzero(self.counts)
            return [_Lane(segments, firsts[segments], offsets_of(self.counts[segments]))]
        count = self._lane_count()
        run = max(min(self.block_size, min(self.chunk_size, self.rows_per_rank) // count), 1)
        if self.resident and self.world_size == 1:
            run = self.block_size
        unit_sizes = np.where(self.sequential, np.maximum(self.counts, 1), run)
        units = -(-self.counts // unit_sizes)
        segments = np.repeat(np.arange(len(units)), units)
        within = (np.arange(len(segments)) - offsets_of(units)[segments]) * unit_sizes[segments]
        sizes = np.minimum(unit_sizes[segments], self.counts[segments] - within)
        starts = firsts[segments] + within
        if self.world_size > 1:  # Ranks overlap where they meet in a lane, so lanes must stay long.
            count = min(count, max(len(segments) // (2 * self.world_size), 4))
        lanes: list[_Lane] = []
        for members in self._side_by_side(self.groups[segments], sizes, count):
            walk = members[permutation(len(members), key(stream, len(lanes)))]
            lanes.append(_Lane(segments[walk], starts[walk], offsets_of(sizes[walk])))
        return lanes

    def _side_by_side(self, groups: np.ndarray, sizes: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Share the units among about `count` lanes of similar length, none of which spans two groups."""
        by_group = np.argsort(groups, kind="stable")
        cuts = np.flatnonzero(np.diff(groups[by_group])) + 1
        for members in np.split(by_group, cuts if len(cuts) < MAX_LANES else []):
            ends = np.cumsum(sizes[members])
            lanes = max(round(count * int(ends[-1]) / self._total), 1)
            lane_of = (2 * ends - sizes[members]) * lanes // (2 * ends[-1])
            yield from np.split(members, np.flatnonzero(np.diff(lane_of)) + 1)


def _in_proportion(count: int, lengths: list[int]) -> list[int]:
    """Take `count` rows from lanes in proportion to their lengths."""
    total = max(sum(lengths), 1)
    marks = [reached * count // total for reached in accumulate(lengths, initial=0)]
    return [high - low for low, high in pairwise(marks)]


def _plus(left: list[int], right: list[int], sign: int = 1) -> list[int]:
    return [a + sign * b for a, b in zip(left, right, strict=True)]
