"""The plan of an epoch: which slots are read together, and which make each batch. No threads, no I/O.

Every rank, and then every chunk, takes the next slots of each lane in proportion to the lane's length, so
each has the dataset's mix. Chunks are whole batches, so only an epoch's last batch is short. Under a
budget, the plan gives a chunk's number of batches, and their rows are known only once it has been read.

Saved states depend on every choice made here. A change of order needs a new state version that
keeps this order for old states.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np

from loader.fields.block import owner
from loader.order.position import Run, Schedule
from loader.order.random import key, permutation
from loader.order.selection import as_index


class Span(NamedTuple):
    """One block to read: ascending slots of one piece."""

    piece: int
    slots: range | np.ndarray


@dataclass(frozen=True)
class Chunk:
    """Blocks that are held and shuffled together, and the batches that they make.

    Attributes:
        spans: the blocks, by ascending slot. They are joined in that order.
        unfinished: the pieces that a later chunk continues to read.
        batches: the numbers of the batches.
        planned: all of the chunk's batches, including any that were delivered before a resume.
        before: the rank's rows in earlier chunks.
        rng_key: the seed of the shuffle, or `None` to keep the order.
        used: the stretch of the shuffled rows that `batches` hold. Under a budget, all of them.
        picks: the rows of `batches`, once `trimmed` has dropped all others. It overrides the two above.
    """

    spans: list[Span]
    unfinished: frozenset[int]
    batches: range
    planned: range
    before: int
    rng_key: int | None
    used: slice
    picks: np.ndarray | None = None

    @property
    def rows(self) -> int:
        return sum(len(span.slots) for span in self.spans)

    def order(self) -> np.ndarray:
        """The joined rows, batch after batch."""
        if self.picks is not None:
            return self.picks
        rows = np.arange(self.rows) if self.rng_key is None else permutation(self.rows, self.rng_key)
        return rows[self.used]

    def slots(self) -> np.ndarray:
        """The slots of the joined rows."""
        return np.concatenate([np.r_[as_index(span.slots)] for span in self.spans])

    def trimmed(self) -> "Chunk":
        """The same batches, reading only the rows that they hold."""
        order = self.order()
        if not len(order):
            return self
        needed = np.sort(order)
        ends = np.searchsorted(needed, np.cumsum([len(span.slots) for span in self.spans]))
        parts = zip(self.spans, np.split(self.slots()[needed], ends[:-1]), strict=True)
        spans = [Span(span.piece, slots) for span, slots in parts if len(slots)]
        return replace(self, spans=spans, picks=np.searchsorted(needed, order))


class Lane(NamedTuple):
    """Runs of slots in the order they are read: each run's piece, first slot, and offset along the lane."""

    pieces: np.ndarray
    starts: np.ndarray
    steps: np.ndarray

    def spans(self, begin: int, end: int, block_size: int) -> Iterator[Span]:
        """The blocks that hold the lane's slots from offset `begin` to `end`."""
        run = owner(self.steps, begin)
        while begin < end:
            run_end = int(self.steps[run + 1])
            stop = min(end, run_end, begin + block_size)
            shift = int(self.starts[run] - self.steps[run])
            yield Span(int(self.pieces[run]), range(begin + shift, stop + shift))
            run += stop == run_end
            begin = stop


class _Share(NamedTuple):
    """Where a rank stands in each lane, and how many slots it has left there."""

    at: list[int]
    left: list[int]

    def after(self, taken: list[int]) -> "_Share":
        return _Share(
            [at + more for at, more in zip(self.at, taken, strict=True)],
            [left - more for left, more in zip(self.left, taken, strict=True)],
        )

    def next(self, count: int) -> list[int]:
        """How many of the next `count` slots each lane gives."""
        total = max(sum(self.left), 1)
        marks = [reached * count // total for reached in accumulate(self.left, initial=0)]
        return [high - low for low, high in pairwise(marks)]


def lane_key(schedule: Schedule, total: int, epoch: int) -> int:
    """The seed of an epoch's lanes. A share that fits one chunk never changes, so it can be cached."""
    return key(schedule.seed, "blocks", 0 if schedule.holds(schedule.share(total)) else epoch)


@dataclass(frozen=True)
class Plan:
    """One epoch of `total` slots, which the `lanes` hold between them, for all ranks."""

    lanes: list[Lane]
    total: int
    block_size: int
    schedule: Schedule
    epoch: int

    def chunks(self, rank: int, first_batch: int = 0) -> Iterator[Chunk]:
        """A rank's chunks, from `first_batch` on."""
        turn = (rank + self._rotation) % self.schedule.world_size
        return self._chunks(rank, next(islice(self._shares(), turn, None)), first_batch)

    def left_after(self, run: Run) -> np.ndarray:
        """A mask of the slots that no rank has delivered in a run."""
        left = np.ones(self.total, bool)
        for turn, share in enumerate(self._shares()):
            rank = (turn - self._rotation) % self.schedule.world_size
            for chunk in self._chunks(rank, share, 0):
                if chunk.batches.stop > run.batches:
                    left[chunk.slots()[chunk.order()[: run.rows_of(rank) - chunk.before]]] = False
                    break
                for span in chunk.spans:
                    left[as_index(span.slots)] = False
        return left

    @property
    def _rotation(self) -> int:
        """Rank r takes share r + `_rotation`, modulo the number of ranks."""
        return lane_key(self.schedule, self.total, self.epoch) if self.schedule.shuffle else 0

    def _shares(self) -> Iterator[_Share]:
        """The ranks take their shares in turn."""
        everyone = _Share([0] * len(self.lanes), [int(lane.steps[-1]) for lane in self.lanes])
        size, larger = divmod(self.total, self.schedule.world_size)
        for turn in range(self.schedule.world_size):
            taken = everyone.next(size + (turn < larger))
            yield _Share(everyone.at, taken)
            everyone = everyone.after(taken)

    def _chunks(self, rank: int, share: _Share, first_batch: int) -> Iterator[Chunk]:
        schedule, size = self.schedule, self.schedule.batch_size
        bounds = self._by_rows(sum(share.left)) if schedule.budget is None else self._by_size(sum(share.left))
        for number, ((low, first), (high, stop)) in enumerate(pairwise(bounds)):
            begins, share = share.at, share.after(share.next(high - low))
            batches = range(max(first, first_batch), stop)
            if not batches:
                continue
            walks = zip(self.lanes, begins, share.at, strict=True)
            spans = [span for lane, begin, end in walks for span in lane.spans(begin, end, self.block_size)]
            stands = zip(self.lanes, *share, strict=True)
            used = slice(batches.start * size - low, min(stop * size, high) - low)
            yield Chunk(
                sorted(spans, key=lambda span: span.slots[0]) or [self._any_slot()],
                frozenset(int(lane.pieces[owner(lane.steps, at)]) for lane, at, left in stands if left),
                batches,
                range(first, stop),
                low,
                key(schedule.seed, "rows", self.epoch, rank, number) if schedule.shuffle else None,
                used if schedule.budget is None else slice(0, high - low),
            )

    def _any_slot(self) -> Span:
        """A slot to copy the filler row from, for a rank that has no example of its own."""
        return next(
            Span(int(piece), range(1)) for lane in self.lanes for piece in lane.pieces[lane.starts == 0]
        )

    def _by_rows(self, rows: int) -> list[tuple[int, int]]:
        """Cut a rank's rows into chunks of whole batches, about equal. The last has the remainder too.

        Gives the first row and the first batch of each chunk, and then the ends.
        """
        schedule, size = self.schedule, self.schedule.batch_size
        full = rows // size
        room = max(schedule.chunk_size // size, 1) * size
        count = 1 if schedule.holds(schedule.share(self.total)) else max(min(-(-rows // room), full), 1)
        firsts = (-(-full * i // count) for i in range(count))
        return [*((batch * size, batch) for batch in firsts), (rows, schedule.batches(self.total))]

    def _by_size(self, rows: int) -> list[tuple[int, int]]:
        """The same under a budget. Every rank plans for the largest share, so all have equal batches."""
        schedule = self.schedule
        assert schedule.budget is not None
        share, count = schedule.share(self.total), schedule.chunks(self.total)
        marks = [share * i // count for i in range(count + 1)]
        batches = (schedule.budget.batches(high - low) for low, high in pairwise(marks))
        return list(zip([*marks[:-1], rows], accumulate(batches, initial=0), strict=True))
