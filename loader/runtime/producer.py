"""The stages put together: follow the epochs, keep one chunk loading, and have batches built in order."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from loader.fields.block import IDS, LABELS, SIZES, Block, offsets_of
from loader.order.epochs import Epochs, Load
from loader.order.position import Position
from loader.runtime.building import Builder, Ready, ready
from loader.runtime.device import Delivery
from loader.runtime.mixing_check import MixingCheck
from loader.runtime.notices import Notices
from loader.runtime.pool import Executor
from loader.runtime.reading import ChunkReader, Resident
from loader.runtime.source import Source
from loader.runtime.stats import Stats


class Producer:
    """Makes the batches of one view from any position. If it is `endless`, it runs on into later epochs."""

    def __init__(
        self,
        epochs: Epochs,
        source: Source,
        builder: Builder,
        pool: Executor,
        stats: Stats,
        notices: Notices,
        endless: bool,
    ) -> None:
        self.epochs = epochs
        self.resident = Resident()
        self.notices = notices
        self._mixing = MixingCheck(epochs, notices)
        self._source = source
        self._builder = builder
        self._pool = pool
        self._stats = stats
        self._endless = endless

    def batches(
        self, start: Position, size: int, wait: Callable[[Future[Any]], Any]
    ) -> Generator[Delivery, None, None]:
        """Batches from `start` on, of which `size` may be built at once. `wait` gives a future's result."""
        reader = ChunkReader(self._source, start.schedule.cursors, self._pool, self._stats, self.resident)
        chunks = (self._submit(reader, load) for load in self._loads(start))
        try:
            ahead = next(chunks, None)
            while ahead is not None:
                # The previous chunk has been freed, so the next may start loading: two are held at most.
                current, ahead = ahead, next(chunks, None)
                if not current.done():
                    self._pool.pace(1)
                chunk = wait(current)
                yield from self._builder.batches(chunk, size, self._pool)
                del chunk, current
        finally:
            reader.cancel()

    def _loads(self, position: Position) -> Iterator[Load]:
        yield from self.epochs.loads(position)
        while self._endless and self.epochs.length(position := position.next_epoch()):
            yield from self.epochs.loads(position)

    def _submit(self, reader: ChunkReader, load: Load) -> Future[Ready | None]:
        order = self._pool.submit(load.chunk.order)
        return self._pool.submit(partial(self._ready, load, reader.submit(load), order))

    def _ready(self, load: Load, read: Future[Block], drawn: Future[np.ndarray]) -> Ready | None:
        data, order = read.result(), drawn.result()
        if not data:  # Cancelled.
            return None
        if LABELS in data:
            self._mixing.check(load.position, data[LABELS], order)
        chunk = ready(load, data, order)
        if (budget := load.position.schedule.budget) is not None:
            self._check_budget(chunk, data[SIZES], budget.limit)
        return chunk

    def _check_budget(self, chunk: Ready, sizes: np.ndarray, limit: int) -> None:
        totals = np.diff(offsets_of(sizes[chunk.order])[chunk.bounds])
        if sizes.max() > limit:
            self.notices.add(
                "large example",
                f"The example with the id {chunk.data[IDS][sizes.argmax()]} has a size of {sizes.max():,}, "
                f"past budget={limit:,}. Any such example comes in a batch of its own.",
            )
        if largest := totals[(totals > limit) & (np.diff(chunk.bounds) > 1)].max(initial=0):
            self.notices.add(
                "large chunk",
                f"Some examples are larger than a sample promised, so batches reach a size of {largest:,}, "
                f"past budget={limit:,}. If that is too much, lower the budget, or raise chunk_size (now "
                f"{chunk.load.position.schedule.chunk_size:,}) to even the sizes out.",
            )
