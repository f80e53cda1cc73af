"""The bounded queue between the reader thread and the trainer. One condition guards all of it."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any

from loader.runtime.stats import Stats


class Abandoned(Exception):
    """Tells either end that the queue has been closed."""


class BatchQueue:
    """Holds the batches of one pass. Each pass has a queue of its own, so none can get another's batches."""

    def __init__(self, capacity: int, stats: Stats) -> None:
        self.closed = False
        self._capacity = capacity
        self._stats = stats
        self._changed = threading.Condition()
        self._items: deque[Any] = deque()

    # The trainer's side.

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._items.clear()
            self._changed.notify_all()

    def get(self) -> Any:
        """The next batch. An error that came in its place is raised."""
        with self._changed:
            if not self._items:
                began = time.perf_counter()
                self._changed.wait_for(lambda: self._items or self.closed)
                self._stats.add("wait_seconds", time.perf_counter() - began)
            if self.closed:
                raise Abandoned
            # The reader sleeps from full to half full: each waking takes the GIL from the trainer.
            if len(self._items) == self._capacity // 2 + 1:
                self._changed.notify_all()
            if isinstance(self._items[0], BaseException):
                raise self._items.popleft()
            return self._items.popleft()

    # The reader's side.

    def put(self, items: list[Any]) -> None:
        """Move `items` into the queue, waiting for room."""
        with self._changed:
            while items:
                self._changed.wait_for(lambda: len(self._items) < self._capacity or self.closed)
                if self.closed:
                    raise Abandoned
                room = self._capacity - len(self._items)
                self._items.extend(items[:room])
                del items[:room]
                self._stats.peak("queue_peak", len(self._items))
                self._changed.notify_all()

    def result(self, future: Future[Any]) -> Any:
        """Wait for a task of the pool, or for the queue to be closed."""
        future.add_done_callback(self._wake)
        with self._changed:
            self._changed.wait_for(lambda: future.done() or self.closed)
            if self.closed:
                raise Abandoned
        return future.result()

    def _wake(self, _: Future[Any]) -> None:
        with self._changed:
            self._changed.notify_all()
