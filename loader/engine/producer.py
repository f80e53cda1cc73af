"""The work of the reader thread: follow the plan, keep one chunk loading, and build batches in order."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from loader.engine.batch import Batch
from loader.engine.block import LABELS, Block
from loader.engine.chunks import IDS, ChunkReader, Shuffled, shuffled
from loader.engine.device import Delivery, Transfer
from loader.engine.kind import Request, Settings
from loader.engine.plan import Chunk, Plan
from loader.engine.pool import Pool
from loader.engine.queue import Position
from loader.engine.selection import Selection
from loader.engine.stats import Stats

_RESERVED = frozenset(Batch.__annotations__)


class Producer:
    """Makes the batches of one view.

    The pool reads, decodes and shuffles. Batches are built right here: that is little more than a
    copy, it would cost as much again to hand over, and it must never queue behind a slow read.
    """

    def __init__(
        self,
        selection: Selection,
        plan: Plan,
        settings: Settings,
        pool: Pool,
        transfer: Transfer,
        stats: Stats,
    ) -> None:
        self.plan = plan
        self.pool = pool
        self.transfer = transfer
        self.stats = stats
        self.endless = settings.training
        self._layout = settings.layout
        self._build = selection.kind.builder(settings)
        self._new_reader = partial(ChunkReader, selection, pool, stats, settings.scaler)
        self._resident: Future[Block] | None = None

    def bursts(
        self, start: Position, size: int, wait: Callable[[Future[Any]], Any]
    ) -> Generator[list[Delivery], None, None]:
        """Batches from `start` on, up to `size` at a time. Training runs on into the next epochs."""
        reader = self._new_reader()
        chunks = self._chunks(*start)
        ahead = None
        try:
            while upcoming := ahead or self._load(reader, chunks):
                epoch, chunk, future = upcoming
                ready = wait(future)
                ahead = self._load(reader, chunks) if self.pool.size else None
                yield from self._cut(ready, epoch, chunk.batches, size)
                del ready, future, upcoming
        finally:
            reader.cancel()
            held = self._resident
            if held is not None and held.done() and (held.cancelled() or held.exception()):
                self._resident = None

    def release(self) -> None:
        """Let go of the chunk that is kept between epochs."""
        self._resident = None

    def _chunks(self, first_epoch: int, first_batch: int) -> Iterator[tuple[int, Chunk]]:
        for epoch in count(first_epoch) if self.endless else [first_epoch]:
            for chunk in self.plan.chunks(epoch, first_batch if epoch == first_epoch else 0):
                yield epoch, chunk

    def _load(
        self, reader: ChunkReader, chunks: Iterator[tuple[int, Chunk]]
    ) -> tuple[int, Chunk, Future[Shuffled]] | None:
        for epoch, chunk in chunks:
            order = self.pool.submit(chunk.order)
            if self.plan.resident:  # Its own reader, so that it goes on loading through a break.
                loaded = self._resident = self._resident or self._new_reader().submit(chunk)
            else:
                loaded = reader.submit(chunk)
            return epoch, chunk, self.pool.submit(partial(shuffled, loaded, order, self.plan.batch_size))
        return None

    def _cut(self, ready: Shuffled, epoch: int, batches: range, size: int) -> Iterator[list[Delivery]]:
        burst: list[Delivery] = []
        for number in batches:
            try:
                burst.append(
                    self._batch(ready, epoch, number, (number - batches.start) * self.plan.batch_size)
                )
            except Exception:
                yield burst  # What was built before the fault is delivered before it.
                raise
            if len(burst) == size or number == batches[-1]:
                self.stats.add("batches_built", len(burst))
                yield burst
                burst = []

    def _batch(self, ready: Shuffled, epoch: int, number: int, start: int) -> Delivery:
        size = self.plan.batch_size
        stretch = slice(start, start + size)
        rows = ready.order[stretch]
        header: dict[str, Any] = {name: values[stretch] for name, values in ready.header.items()}
        columns = {name: values[stretch] for name, values in ready.columns.items()} if ready.columns else {}
        real = len(rows)
        if real < size:
            if self._layout != "fixed":
                size = min(size, self.plan.rows_per_rank - number * size)
            rows = np.append(rows, np.full(size - real, rows[0] if real else 0))
            header = {name: _filled(values, size) for name, values in header.items()}
            header[IDS][real:] = -1
            columns = {name: _filled(values, size) for name, values in columns.items()}
        empty = self.transfer.begin()
        batch = self._build(ready.data, Request(rows, real, epoch, number, empty))
        if not isinstance(batch, Batch) or not _RESERVED.isdisjoint(vars(batch)):
            raise TypeError(
                f"build must return a loader.Batch, with no field named any of {sorted(_RESERVED)}"
            )
        header.setdefault(LABELS, None)
        vars(batch).update(header, columns=columns, layout=self._layout)
        return self.transfer.send(batch, empty)


def _filled(values: np.ndarray, size: int) -> np.ndarray:
    filled = (np.empty if values.dtype == object else np.zeros)((size, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    return filled
