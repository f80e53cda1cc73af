"""From a planned chunk to arrays in memory: which blocks are read when, on the pool, and which are kept."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from loader.fields.block import IDS, Block, take
from loader.kind import Cursor
from loader.order.epochs import Load, Reused, Rows
from loader.order.random import key
from loader.runtime.buffers import Recycler
from loader.runtime.cursors import Cursors
from loader.runtime.joining import Assembly
from loader.runtime.pool import Executor, when_asked
from loader.runtime.source import Source
from loader.runtime.stats import Stats

Finish = Callable[[Block, Rows], Block]


class Resident:
    """The examples that stay in memory between epochs. Their read is not cancelled by a `break`."""

    def __init__(self) -> None:
        self._held: tuple[Hashable, Future[Block]] | None = None

    def get(self, name: Hashable, read: Callable[[], Future[Block]]) -> Future[Block]:
        held = self._held
        if held is None or held[0] != name or (held[1].done() and held[1].exception()):
            held = self._held = name, read()
        return held[1]

    def clear(self) -> None:
        self._held = None


class ChunkReader:
    """Reads the chunks of one pass, one after another, with so many `cursors` open at most."""

    def __init__(
        self, source: Source, cursors: int, pool: Executor, stats: Stats, resident: Resident | None = None
    ) -> None:
        self._source = source
        self._pool = pool
        self._stats = stats
        self._resident = resident
        self._memory = Recycler(1)
        self._epoch: int | None = None
        self._cancelled = False
        self._cursors = Cursors(source.cursor, cursors)

    def submit(self, load: Load) -> Future[Block]:
        """Start reading. The future gives the blocks joined, with "ids" among the entries.

        The blocks are joined by the thread that asks for the result, so that no worker sits idle for it.
        """
        source, position = self._source, load.position
        finish = partial(source.finish, rng_key=key(position.schedule.seed, "augment", position.epoch))
        if position.epoch != self._epoch:
            self._cursors.rewind()
        self._epoch = position.epoch
        if load.kept is None or self._resident is None:
            return self._read(load.blocks, load.chunk.unfinished, finish)
        held = self._resident.get(load.kept.name, partial(self._keep, load.kept, position.schedule.cursors))
        if source.augment is None and load.blocks[0].repeats is None:
            return held
        assembly = Assembly(load.chunk.rows, self._memory)
        tasks = [
            self._start(partial(self._from_resident, held, rows), rows, finish, partial(assembly.add, first))
            for first, rows in _placed(load.blocks)
        ]
        return when_asked(partial(self._join, tasks, assembly))

    def cancel(self) -> None:
        """Skip the reads that have not started. None raises, since a traceback would keep files open."""
        self._cancelled = True
        self._cursors = Cursors(self._source.cursor, 0)

    def _keep(self, kept: Reused, cursors: int) -> Future[Block]:
        reader = ChunkReader(self._source, cursors, self._pool, self._stats)
        return reader._read(kept.blocks, frozenset(), lambda block, _: block)

    def _read(self, blocks: Sequence[Rows], unfinished: frozenset[int], finish: Finish) -> Future[Block]:
        source, sequential = self._source, self._source.selection.sequential
        assembly = Assembly(sum(len(rows.positions) for rows in blocks), self._memory)
        placed, tasks = list(_placed(blocks)), []

        def start(first: int, rows: Rows, cursor: Cursor) -> Future[None]:
            return self._start(
                partial(self._decode, rows, cursor), rows, finish, partial(assembly.add, first)
            )

        in_order = [(first, rows) for first, rows in placed if sequential[rows.segment]]
        for first, rows, read in self._cursors.book(in_order, unfinished):
            tasks.append(start(first, rows, read))
            tasks[-1].add_done_callback(lambda _, done=read.done: done.set())  # type: ignore[misc]
        for first, rows in placed:
            if not sequential[rows.segment]:
                tasks.append(start(first, rows, partial(_with_new_cursor, source, rows.segment)))
        return when_asked(partial(self._join, tasks, assembly))

    def _start(
        self, fetch: Callable[[], Block], rows: Rows, finish: Finish, deliver: Callable[[Block], None]
    ) -> Future[None]:
        def task() -> None:
            block = {} if self._cancelled else fetch()
            if not self._cancelled:
                deliver(finish(block, rows))

        return self._pool.submit(task)

    def _decode(self, rows: Rows, cursor: Cursor) -> Block:
        block = self._source.decode(rows, cursor)
        self._stats.add("blocks_read")
        return block

    def _from_resident(self, held: Future[Block], rows: Rows) -> Block:
        """These rows, copied out of the examples that stay in memory."""
        block = held.result()
        if self._cancelled:
            return {}
        return take(block, np.searchsorted(block[IDS], self._source.selection.ids(rows.positions)))

    def _join(self, tasks: list[Future[None]], assembly: Assembly) -> Block:
        for task in tasks:  # In a fixed order, so that of several faults the same one is always raised.
            task.result()
        return {} if self._cancelled else assembly.finish()


def _with_new_cursor(source: Source, segment: int, rows: np.ndarray) -> Callable[[], Block]:
    return source.cursor(segment)(rows)


def _placed(blocks: Sequence[Rows]) -> Iterator[tuple[int, Rows]]:
    """Each block, with its first row in the chunk."""
    first = 0
    for rows in blocks:
        yield first, rows
        first += len(rows.positions)
