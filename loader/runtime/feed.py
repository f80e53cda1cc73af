"""Prefetching: the reader thread, which runs a producer ahead of the trainer."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, Protocol

from loader.order.position import Position
from loader.runtime.device import Delivery
from loader.runtime.pool import Executor, Workers, start_thread
from loader.runtime.producer import Producer
from loader.runtime.queue import Abandoned, BatchQueue
from loader.runtime.stats import Stats


class Pass(Protocol):
    """Batches from one position on, for one consumer at a time."""

    def get(self) -> Delivery:
        """Raises `Abandoned` once it is closed."""

    def close(self) -> None: ...


class Feed:
    """Runs one pass at a time, and makes its batches in the caller. Calls must not overlap.

    A pass is either taken by a loop, or parked at the position of its next batch, where a later loop can
    pick it up. One whose loop was interrupted is never parked again, so a parked position is always right.
    """

    def __init__(self, producer: Producer, prefetch: int, stats: Stats) -> None:
        self.threads: list[threading.Thread] = []
        self.producer = producer
        self._prefetch = prefetch
        self._run_size = max(prefetch // 2, 1)
        self._stats = stats
        self._current: Pass | None = None
        self._parked: Position | None = None
        self._closed = False

    def prepare(self, position: Position) -> None:
        """Start on the batches from `position`, unless that is under way. This ends any other pass."""
        if position != self._parked:
            self._drop()
            self._current = self._start(position)
            self._parked = position
            if self._closed:  # Perhaps by another thread, just now.
                self._drop()

    def take(self, position: Position) -> Pass:
        self.prepare(position)
        self._parked, current = None, self._current
        if current is None:
            raise Abandoned
        return current

    def park(self, position: Position) -> None:
        """Give the pass back, with its next batch at `position`."""
        self._parked = position

    def close(self) -> None:
        self._closed = True
        self._drop()
        self.producer.resident.clear()

    def _drop(self) -> None:
        self._parked, current = None, self._current
        if current is not None:
            current.close()
        self._current = None

    def _start(self, position: Position) -> Pass:
        return _InCaller(self.producer, position, self._run_size, self._stats)


class _InCaller:
    def __init__(self, producer: Producer, position: Position, size: int, stats: Stats) -> None:
        self._batches: Iterator[Delivery] = producer.batches(position, size, lambda task: task.result())
        self._stats = stats

    def get(self) -> Delivery:
        began = time.perf_counter()
        delivery = next(self._batches, None)
        self._stats.add("wait_seconds", time.perf_counter() - began)
        if delivery is None:
            raise Abandoned
        self._stats.add("batches_built")
        return delivery

    def close(self) -> None:
        self._batches = iter(())


class _ReaderThread(Feed):
    """The thread starts at first use. It never refers to the public loader, so that can be collected."""

    def __init__(self, producer: Producer, prefetch: int, stats: Stats) -> None:
        super().__init__(producer, prefetch, stats)
        self._requests: SimpleQueue[tuple[Position, BatchQueue] | None] = SimpleQueue()

    def close(self) -> None:
        super().close()
        self._requests.put(None)

    def _start(self, position: Position) -> Pass:
        # Each request is served by one thread, so a second thread, started after Ctrl-C, does no harm.
        if not any(thread.is_alive() for thread in self.threads):
            start_thread("reader", self._serve, self.threads)
        self._current = queue = BatchQueue(self._prefetch, self._stats)
        self._requests.put((position, queue))
        return queue

    def _serve(self) -> None:
        while request := self._requests.get():
            with suppress(Abandoned):
                self._fill(*request)
            del request
        self._requests.put(None)
        self.producer.resident.clear()

    def _fill(self, position: Position, queue: BatchQueue) -> None:
        """Queue batches, a few at a time, for as long as there are any. An error is queued after them."""
        run: list[Any] = []

        def put_run() -> None:
            self._stats.add("batches_built", len(run))
            queue.put(run)

        def wait(task: Future[Any]) -> Any:
            put_run()
            return queue.result(task)

        if queue.closed:
            return
        try:
            with closing(self.producer.batches(position, self._run_size, wait)) as batches:
                # No variable may hold a batch: if this thread freed one, torch would release the GIL.
                while True:
                    run.extend(islice(batches, self._run_size))
                    if not run:
                        return
                    put_run()
        except Abandoned:
            raise
        except BaseException as error:
            put_run()
            queue.put([error])


def feed_for(pool: Executor, producer: Producer, prefetch: int, stats: Stats) -> Feed:
    return (_ReaderThread if isinstance(pool, Workers) else Feed)(producer, prefetch, stats)
