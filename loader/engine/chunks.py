"""From a planned chunk to arrays in memory, on the pool."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loader.engine.block import KEPT, LABELS, LAST, WEIGHTS, Block, Ragged
from loader.engine.joining import Assembly, Recycler
from loader.engine.kind import Cursor, Scaling
from loader.engine.plan import Chunk, Plan, Span
from loader.engine.pool import Pool, default_threads, join_threads
from loader.engine.selection import Selection, as_index
from loader.engine.stats import Stats
from loader.errors import DataError

IDS = "ids"


class Shuffled(NamedTuple):
    """A chunk ready to be cut into batches. `header` and `columns` are already in `order`."""

    data: Block
    order: np.ndarray
    header: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]


class _Turns:
    """Lets the blocks of one segment through its cursor in the order in which they were submitted."""

    def __init__(self, start: Callable[[], Cursor]) -> None:
        self._start = start
        self._cursor: Cursor | None = None
        self._error: BaseException | None = None
        self._latest: threading.Event | None = None

    def queue_up(self) -> tuple[Cursor, threading.Event]:
        """A cursor for one call, which waits its turn; and the event that ends the turn."""
        before, self._latest = self._latest, threading.Event()
        return partial(self._fetch, before, self._latest), self._latest

    def _fetch(
        self, before: threading.Event | None, done: threading.Event, rows: np.ndarray
    ) -> Callable[[], Block]:
        if before is not None:
            before.wait()
        try:
            if self._error is not None:
                raise self._error
            self._cursor = self._cursor or self._start()
            return self._cursor(rows)
        except BaseException as error:
            self._error, self._cursor = error, None
            raise
        finally:
            done.set()


class ChunkReader:
    """Reads the chunks of one run through a plan, one after another. It owns their cursors."""

    def __init__(self, selection: Selection, pool: Pool, stats: Stats, scaler: Scaling | None = None) -> None:
        self._selection = selection
        self._kind = selection.kind
        self._sequential = _per_segment(selection, self._kind.sequential)
        self._pool = pool
        self._stats = stats
        self._scaler = scaler
        self._open: dict[int, _Turns] = {}
        self._memory = Recycler()
        self._cancelled = False

    def submit(self, chunk: Chunk) -> Future[Block]:
        """Start reading. The future gives the blocks joined, with "ids" among the entries."""
        first_rows = chunk.first_rows()
        assembly = Assembly(chunk.rows, self._memory)
        reads = {}
        final = {span.segment: span for span in chunk.spans}
        for span, first_row in zip(chunk.spans, first_rows, strict=True):
            turns = self._open.pop(span.segment, None) or _Turns(partial(self._kind.cursor, span.segment))
            goes_on = span is not final[span.segment] or span.segment in chunk.unfinished
            if goes_on and self._sequential[span.segment]:
                self._open[span.segment] = turns
            cursor, done = turns.queue_up()
            reads[first_row] = self._pool.submit(
                partial(self._read, span, cursor, partial(assembly.add, first_row))
            )
            reads[first_row].add_done_callback(partial(_set, done))  # Also if it never gets to its turn.
        self._open = {segment: turns for segment, turns in self._open.items() if segment in chunk.unfinished}
        return self._pool.submit(partial(self._finish, reads, assembly))

    def cancel(self) -> None:
        """Skip the reads that have not started. Nothing raises: a traceback would keep files open."""
        self._cancelled = True
        self._open = {}

    def _read(self, span: Span, cursor: Cursor, deliver: Callable[[Block], None]) -> None:
        if self._cancelled:
            return
        ids = self._selection.ids(span.positions)
        try:
            block = dict(cursor(ids - self._selection.first_ids[span.segment])())
        except Exception as error:
            if not isinstance(error, DataError):
                error.add_note(f"It arose in level-loader, reading the ids from {ids[0]} to {ids[-1]}.")
            raise
        for name, entry in block.items():
            if not isinstance(entry, np.ndarray | Ragged):
                raise TypeError(
                    f"read must give numpy arrays or Ragged, but {name!r} is a {type(entry).__name__}"
                )
            count = len(entry.offsets) - 1 if isinstance(entry, Ragged) else len(entry)
            if count != len(ids):
                raise ValueError(f"{type(self._kind).__name__} read {count} rows of {name!r}, not {len(ids)}")
        if self._scaler is not None:
            block = self._kind.scale(block, self._scaler)
        if self._selection.weights is not None:
            block[WEIGHTS] = block.get(WEIGHTS, 1) * self._selection.weights[as_index(span.positions)]
        deliver({**block, IDS: ids})
        self._stats.add("blocks_read")

    def _finish(self, reads: dict[int, Future[None]], assembly: Assembly) -> Block:
        try:
            for first_row in sorted(reads):  # So that of several faults the same one is always raised.
                reads[first_row].result()
        except BaseException:
            self.cancel()
            raise
        return {} if self._cancelled else assembly.finish()


def _set(event: threading.Event, _: Future[Any]) -> None:
    event.set()


def shuffled(loaded: Future[Block], drawn: Future[np.ndarray], batch_size: int) -> Shuffled:
    """Put the per-example fields of a chunk's batches in the order that was drawn for it."""
    data, order = loaded.result(), drawn.result()
    if not data:  # Cancelled.
        return Shuffled(data, order, {}, {})
    if LAST in data and data[LAST].any():
        order = order[np.argsort(np.arange(len(order)) // batch_size * 2 + data[LAST][order], kind="stable")]
    ids = data[IDS]  # They ascend, so without gaps they need no costly gathering.
    header = {IDS: order + ids[0] if ids[-1] - ids[0] == len(ids) - 1 else ids.take(order)}
    header |= {name: values.take(order, axis=0) for name, values in data.items() if is_header(name)}
    if LABELS in header and header[LABELS].dtype.kind in "biu":
        header[LABELS] = header[LABELS].astype(np.int64, copy=False)
    weights = header.get(WEIGHTS)
    header[WEIGHTS] = np.ones(len(order), np.float32) if weights is None else weights.astype(np.float32)
    header["mask"] = np.ones(len(order), bool)
    columns = {name.removeprefix(KEPT): header.pop(name) for name in list(header) if name.startswith(KEPT)}
    return Shuffled(data, order, header, columns)


def is_header(name: str) -> bool:
    """Whether the engine, rather than the kind, puts this entry of a block into batches."""
    return name in (LABELS, WEIGHTS) or name.startswith(KEPT)


def _per_segment(selection: Selection, value: Any) -> np.ndarray:
    return np.broadcast_to(value, len(selection.first_ids) - 1)


def plan_for(selection: Selection, **options: Any) -> Plan:
    """The plan of a selection; `options` are the fields of `Plan` that the data does not decide."""
    kind = selection.kind
    groups = _per_segment(selection, 0 if kind.groups is None else kind.groups)
    counts = np.diff(selection.first_positions)
    return Plan(counts, _per_segment(selection, kind.sequential), groups, kind.block_size, **options)


def scan(selection: Selection, threads: int | None = None) -> Generator[Block, None, None]:
    """Every example by ascending id, a few blocks at a time, read ahead on threads of its own."""
    pool = Pool(default_threads() if threads is None else threads)
    size = 4 * selection.kind.block_size
    reader = ChunkReader(selection, pool, Stats())
    ahead = None
    try:
        pool.start()
        for chunk in plan_for(selection, batch_size=1, chunk_size=size, shuffle=False).chunks(0):
            current, ahead = ahead, reader.submit(chunk)
            if current is not None:
                yield current.result()
        if ahead is not None:
            yield ahead.result()
    finally:
        pool.close()
        join_threads(pool.threads)


def sample(selection: Selection, seed: int, count: int) -> Block:
    """Up to `count` examples from across the view: the first chunk of a shuffled plan, so few reads."""
    if not len(selection):
        return {}
    plan = plan_for(selection, batch_size=1, chunk_size=count, seed=seed)
    return ChunkReader(selection, Pool(0), Stats()).submit(next(plan.chunks(0))).result()
