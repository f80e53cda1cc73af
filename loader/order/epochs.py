"""From a position to the chunks to read: draw the epoch, remove what was delivered already, and plan it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loader.order import lanes, version1
from loader.order.draw import Draw, Resampling, each_once, resample
from loader.order.plan import Chunk, Plan, Span, lane_key
from loader.order.position import Position, Schedule
from loader.order.random import key
from loader.order.selection import Selection, as_index
from loader.order.survey import NO_SURVEY, Survey, survey_of

# The memory for the open cursors of one pass. It grows with a chunk size above the kind's default.
CURSOR_BYTES = 2**28
# A process is often limited to 256 open files.
MOST_CURSORS = 128


class Rows(NamedTuple):
    """One block: ascending positions of the view, in one segment. If resampled, a position may repeat."""

    piece: int
    segment: int
    positions: range | np.ndarray
    repeats: np.ndarray | None = None


class Reused(NamedTuple):
    """Blocks that are read once and serve every epoch, for as long as `name` stays the same."""

    name: Hashable
    blocks: list[Rows]


class Load(NamedTuple):
    """A chunk of an epoch, with the blocks that its spans stand for.

    Attributes:
        position: where the pass through this epoch began.
        rows: how many rows the largest share of that pass has.
        kept: the examples to keep in memory for later epochs, if they are few. They include `blocks`.
    """

    position: Position
    rows: int
    chunk: Chunk
    blocks: list[Rows]
    kept: Reused | None


def schedule_for(selection: Selection, batch_size: int, chunk_size: int, **options: Any) -> Schedule:
    """The schedule that has as many cursors as the memory budget allows."""
    budget = CURSOR_BYTES * max(chunk_size / selection.kind.chunk_size, 1)
    used = selection.sequential & (np.diff(selection.first_positions) > 0)
    each = np.broadcast_to(selection.kind.cursor_bytes, len(used))[used].max(initial=1)
    return Schedule(batch_size, chunk_size, min(max(int(budget // each), 1), MOST_CURSORS), **options)


@dataclass(frozen=True)
class Epochs:
    """The epochs of a view, on one rank. Each is a function of its position alone."""

    selection: Selection
    resampling: Resampling | None = None
    rank: int = 0

    @property
    def size(self) -> int:
        """The examples in a whole epoch, over all ranks."""
        return len(self.selection) if self.resampling is None else self.resampling.size

    def length(self, position: Position) -> int:
        """The number of the batch after the last one of this position's epoch."""
        return position.schedule.batches(self.rows_at(position))

    def block_size(self, schedule: Schedule) -> int:
        """The most examples in one read, which the order depends on."""
        if schedule.version == 1:
            return int(self.selection.kind.block_size)
        return schedule.block_size or self.selection.block_size

    def needs_survey(self, position: Position) -> bool:
        """Whether the order depends on where the classes lie. One chunk of everything is mixed anyway."""
        return any(
            s.shuffle and s.version > 1 and (s.world_size > 1 or not s.holds(self.size))
            for s in (position.schedule, *(run.schedule for run in position.earlier))
        )

    def survey(self, position: Position) -> Survey:
        return survey_of(self.selection) if self.needs_survey(position) else NO_SURVEY

    def loads(self, position: Position) -> Iterator[Load]:
        """The chunks from this position to the end of its epoch."""
        if position.batch >= self.length(position):
            return
        draw = self._draw(position)
        schedule = position.schedule
        for chunk in self._plan(draw, schedule, position.epoch).chunks(self.rank, position.batch):
            kept = self._kept(position, draw, chunk)
            if chunk.used.start and kept is None:
                chunk = chunk.trimmed()
            blocks = [_rows(draw, span) for span in chunk.spans]
            yield Load(position, schedule.share(self.rows_at(position)), chunk, blocks, kept)

    def interrupted(self, position: Position) -> Iterator[Load]:
        """For each rank, the chunk that has this position's batch."""
        draw, schedule = self._draw(position), position.schedule
        plan, rows = self._plan(draw, schedule, position.epoch), schedule.share(self.rows_at(position))
        for rank in range(schedule.world_size):
            chunk = next(plan.chunks(rank, position.batch))
            yield Load(position, rows, chunk, [_rows(draw, span) for span in chunk.spans], None)

    def rows_at(self, position: Position) -> int:
        """The examples that earlier runs have left of this position's epoch, over all ranks."""
        return self.size - sum(run.rows for run in position.earlier)

    def _draw(self, position: Position) -> Draw:
        schedule = position.schedule
        if self.resampling is None:
            draw = each_once(self.selection)
        else:
            rng_key = key(schedule.seed, "draw", position.epoch)
            draw = resample(self.selection, self.resampling, rng_key, schedule.shuffle)
        for run in position.earlier:
            draw = draw.remainder(self._plan(draw, run.schedule, position.epoch).left_after(run))
        return draw

    def _plan(self, draw: Draw, schedule: Schedule, epoch: int) -> Plan:
        selection, total = self.selection, int(draw.counts.sum())
        sequential = selection.sequential[draw.segments] & (not self._keeps_the_view(schedule))
        pieces = lanes.Pieces(draw, sequential, selection.groups[draw.segments], self.block_size(schedule))
        rng_key = lane_key(schedule, total, epoch)
        if not schedule.shuffle:
            walks = lanes.in_order(draw.counts)
        elif schedule.version == 1:
            walks = version1.shuffled(pieces, schedule, rng_key)
        else:
            walks = lanes.shuffled(pieces, self.survey(Position(schedule)), schedule, rng_key)
        return Plan(walks, total, pieces.block_size, schedule, epoch)

    def _keeps_the_view(self, schedule: Schedule) -> bool:
        """Whether the view is resampled, and small enough to draw its copies from memory."""
        return self.resampling is not None and schedule.holds(len(self.selection))

    def _kept(self, position: Position, draw: Draw, chunk: Chunk) -> Reused | None:
        """What stays in memory: a resampled view that fits one chunk, or else a rank's share that does."""
        schedule = position.schedule
        if self._keeps_the_view(schedule):
            view, size = each_once(self.selection), self.selection.block_size
            spans = lanes.in_order(view.counts)[0].spans(0, len(self.selection), size)
            return Reused("the view", [_rows(view, span) for span in spans])
        if draw.positions is None and schedule.holds(schedule.share(self.size)):
            return Reused(schedule, [_rows(draw, span) for span in chunk.spans])
        return None


def _rows(draw: Draw, span: Span) -> Rows:
    repeats = None if draw.repeats is None else draw.repeats[as_index(span.slots)]
    return Rows(span.piece, int(draw.segments[span.piece]), draw.at(span.slots), repeats)
