"""The values that decide the order of examples, and a place in that order."""

from dataclasses import dataclass
from typing import NamedTuple

from loader.order.budget import Budget

ORDER_VERSION = 2


@dataclass(frozen=True)
class Schedule:
    """How a view is cut into batches. It is the same on every rank.

    Attributes:
        cursors: how many segments that cannot seek may be open at once.
        version: the version of the order, as saved states record it.
        block_size: the most examples in one read, if a saved state's differs from the view's.
        budget: set if batches are filled by size. `batch_size` is then the rows of a typical one.
    """

    batch_size: int
    chunk_size: int
    cursors: int = 1
    shuffle: bool = True
    seed: int = 0
    drop_last: bool = False
    world_size: int = 1
    version: int = ORDER_VERSION
    block_size: int | None = None
    budget: Budget | None = None

    def share(self, total: int) -> int:
        """The most rows that one rank gets. A rank with one row fewer ends on a filler."""
        return -(-total // self.world_size)

    def batches(self, total: int) -> int:
        """The batches that each rank gets."""
        if self.budget is not None:
            count = self.chunks(total)
            rows, larger = divmod(self.share(total), count)
            return larger * self.budget.batches(rows + 1) + (count - larger) * self.budget.batches(rows)
        if self.drop_last:
            return total // self.world_size // self.batch_size
        return -(-self.share(total) // self.batch_size)

    def chunks(self, total: int) -> int:
        """Under a budget, the chunks that each rank has."""
        return max(-(-self.share(total) // max(self.chunk_size, self.batch_size)), 1)

    def holds(self, rows: int) -> bool:
        """Whether so many rows fit one chunk."""
        return rows <= max(self.chunk_size, self.batch_size)


class Run(NamedTuple):
    """The batches of an epoch that were delivered before a resume with another schedule.

    Attributes:
        delivered: under a budget, the rows that those batches held on each rank.
    """

    schedule: Schedule
    batches: int
    delivered: tuple[int, ...] = ()

    def rows_of(self, rank: int) -> int:
        """The rows that a rank delivered. Without a budget, all batches before an epoch's last are full."""
        return self.delivered[rank] if self.delivered else self.batches * self.schedule.batch_size

    @property
    def rows(self) -> int:
        return sum(self.delivered) if self.delivered else self.rows_of(0) * self.schedule.world_size


class Position(NamedTuple):
    """A batch of an epoch. `batch` counts within what the `earlier` runs have left of that epoch."""

    schedule: Schedule
    epoch: int = 0
    batch: int = 0
    earlier: tuple[Run, ...] = ()

    def next_epoch(self) -> "Position":
        return Position(self.schedule, self.epoch + 1)

    def handed_to(self, schedule: Schedule, delivered: tuple[int, ...] = ()) -> "Position":
        """The same place, for a loader with another schedule. `delivered` is as in `Run`."""
        run = (Run(self.schedule, self.batch, delivered),) if self.batch else ()
        return Position(schedule, self.epoch, 0, self.earlier + run)
