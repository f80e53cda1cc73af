"""The bounded queue between the reader thread and the trainer. One condition guards all of it."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from typing import Any

from loader.engine.stats import Stats

Position = tuple[int, int]  # An epoch, and a batch's number in it.


class Abandoned(Exception):
    """Tells the reader that nobody wants its run any more."""


class BatchQueue:
    """Holds batches of the current run. A restart begins a new run, so no stale batch can get in."""

    def __init__(self, capacity: int, stats: Stats) -> None:
        self._capacity = capacity
        self._stats = stats
        self._changed = threading.Condition()
        self._items: deque[Any] = deque()
        self._run = 0
        self._start: Position = (0, 0)
        self._closed = False

    # The trainer's side.

    def restart(self, start: Position) -> None:
        with self._changed:
            self._run += 1
            self._start = start
            self._items.clear()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self.restart(self._start)

    def get(self) -> Any:
        with self._changed:
            if not self._items:
                began = time.perf_counter()
                self._changed.wait_for(lambda: self._items or self._closed)
                self._stats.add("wait_seconds", time.perf_counter() - began)
            if self._closed:
                raise RuntimeError("the loader is closed")
            item = self._items.popleft()
            # The reader sleeps from full to half full: each waking takes the GIL from the trainer.
            if len(self._items) == self._capacity // 2:
                self._changed.notify_all()
            return item

    # The reader's side.

    def next_run(self, finished: int) -> tuple[int, Position] | None:
        """Wait for a run after `finished`, and return its number and start. `None` once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._run != finished or self._closed)
            return None if self._closed else (self._run, self._start)

    def put(self, run: int, items: list[Any]) -> None:
        """Move `items` into the queue, waiting for room."""
        with self._changed:
            while items:
                self._changed.wait_for(lambda: len(self._items) < self._capacity or self._run != run)
                if self._run != run:
                    raise Abandoned
                room = self._capacity - len(self._items)
                self._items.extend(items[:room])
                del items[:room]
                self._stats.peak("queue_peak", len(self._items))
                self._changed.notify_all()

    def result(self, run: int, future: Future[Any]) -> Any:
        """Wait for a task of the pool, or for the run to be abandoned."""
        future.add_done_callback(self._wake)
        with self._changed:
            self._changed.wait_for(lambda: future.done() or self._run != run)
            if self._run != run:
                raise Abandoned
        return future.result()

    def _wake(self, _: Future[Any]) -> None:
        with self._changed:
            self._changed.notify_all()
