"""The trainer's loops over the training batches. This is the only place where the position changes."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from loader.order.position import Position
from loader.runtime.device import Transfer
from loader.runtime.feed import Feed
from loader.runtime.lifetime import Lifetime
from loader.runtime.queue import Abandoned

# Called whenever the trainer comes back from a batch, with whether that was the last.
Stepped = Callable[[bool], None]

_ENDED = "this loop was ended by a newer loop, set_epoch or load_state_dict"


class _Progress:
    """How far one loop has come, and where the next starts. Each loop updates only its own record."""

    def __init__(self, start: Position, following: Position) -> None:
        self.start = start
        self.batch = start.batch
        self.following = following


class Loops:
    """Each loop takes the next epoch, and ends any older loop."""

    def __init__(self, feed: Feed, transfer: Transfer, start: Position) -> None:
        self._feed = feed
        self._transfer = transfer
        self._epochs = feed.producer.epochs
        self._changing = threading.Lock()
        self._progress = _Progress(start, start)

    @property
    def reached(self) -> Position:
        """The position after the last batch delivered."""
        progress = self._progress
        if progress.start.batch < progress.batch == self._epochs.length(progress.start):
            return progress.following
        return progress.start._replace(batch=progress.batch)

    @property
    def upcoming(self) -> Position:
        """Where the next loop starts."""
        return self._progress.following

    def move_to(self, position: Position) -> None:
        with self._changing:
            self._progress = _Progress(position, position)

    def loop(
        self, lifetime: Lifetime, before: Callable[[Position], Stepped | None], begun: Callable[[], None]
    ) -> Iterator[Any]:
        """The next epoch. `before` is called at the first `next`, and `begun` when its batch is there."""
        lifetime.check()
        stepped = before(self.upcoming)
        with self._changing:
            start = self.upcoming
            length = self._epochs.length(start)
            if start.batch == length:
                self._progress = _Progress(start.next_epoch(), start.next_epoch())
                return
            progress = self._progress = _Progress(start, start.next_epoch())
            batches = self._feed.take(start)
        transfer, notices = self._transfer, self._feed.producer.notices
        try:
            for number in range(start.batch, length):
                lifetime.check()
                if self._progress is not progress:
                    raise Abandoned
                transfer.pace()
                batch = transfer.receive(batches.get())
                if number == start.batch:
                    begun()
                if notices.pending:
                    notices.warn()
                # Ctrl-C strikes only at calls, and there is none between this line and the yield.
                progress.batch = number + 1
                yield batch
                if stepped is not None:
                    stepped(number + 1 == length)
        except Abandoned:
            lifetime.check()
            raise RuntimeError(_ENDED) from None
        finally:
            # The garbage collector can run this, so it must not block. A held lock means a newer loop.
            if lifetime.usable() and self._changing.acquire(blocking=False):
                try:
                    self._prefetch_next(progress, progress.batch == length)
                finally:
                    self._changing.release()

    def _prefetch_next(self, progress: _Progress, whole: bool) -> None:
        """After a whole epoch, the feed is already at the next. After a `break`, it restarts there."""
        if self._progress is progress and self._epochs.length(progress.following):
            (self._feed.park if whole else self._feed.prepare)(progress.following)
