"""The reader thread, and the trainer's end of its queue."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

from loader.engine.device import Delivery
from loader.engine.pool import start_thread
from loader.engine.producer import Producer
from loader.engine.queue import Abandoned, BatchQueue, Position


class Feed:
    """Gives the batch at any position, and has the following ones ready.

    The threads start at first use. They never refer to the public loader, so it can be collected.
    """

    def __init__(self, producer: Producer, prefetch: int) -> None:
        self.threads: list[threading.Thread] = []
        self.length = len(producer.plan)
        self._producer = producer
        self._burst = max(prefetch // 2, 1)
        self._queue = BatchQueue(prefetch, producer.stats)
        self._inline: Iterator[list[Delivery]] = iter(())
        self._head: Position | None = None
        self._closed = False

    def seek(self, position: Position) -> None:
        """Start making batches from `position`, unless that is under way."""
        if position == self._head or self._closed or not self.length:
            return
        self._head = None
        if not self._producer.pool.size:
            self._inline = self._producer.bursts(position, 1, Future.result)
        else:
            self._queue.restart(position)
            if not self.threads:
                self._producer.pool.start()
                self.threads.append(start_thread("reader", self._serve))
        self._head = position

    def get(self, epoch: int, number: int) -> Delivery:
        """The batch at this position, or the error that came in its place."""
        self.seek((epoch, number))
        self._head = None  # If we are interrupted, the queue's head is unknown, and the next call seeks.
        item = self._queue.get() if self._producer.pool.size else self._make_here()
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item
        self._head = (epoch, number + 1) if number + 1 < self.length else (epoch + 1, 0)
        return item

    def close(self) -> None:
        self._closed = True
        self._queue.close()
        self._inline = iter(())
        self._producer.release()

    def _make_here(self) -> Delivery:
        began = time.perf_counter()
        burst = next(self._inline) or next(self._inline)  # An empty burst is followed by its error.
        self._producer.stats.add("wait_seconds", time.perf_counter() - began)
        return burst[0]

    def _serve(self) -> None:
        run = 0
        while order := self._queue.next_run(run):
            run, start = order
            with suppress(Abandoned):
                self._queue.put(run, self._produce(run, start))
        self._producer.release()

    def _produce(self, run: int, start: Position) -> list[BaseException]:
        """Fill the queue until the run ends, and return the error that ended it, if any."""
        try:
            with closing(
                self._producer.bursts(start, self._burst, partial(self._queue.result, run))
            ) as bursts:
                for burst in bursts:
                    self._queue.put(run, burst)
        except Abandoned:
            raise
        except BaseException as error:
            return [error]
        return []
