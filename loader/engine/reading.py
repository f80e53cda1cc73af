"""From a planned chunk to arrays in memory: decode, keep, augment and finish each block, on the pool."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from loader.engine.block import IDS, LABELS, WEIGHTS, Block, Ragged, take
from loader.engine.chance import key, streams
from loader.engine.cursors import Cursors
from loader.engine.epochs import Kept, Load, Rows
from loader.engine.joining import Assembly, Recycler
from loader.engine.kind import Cursor, Scaling
from loader.engine.pool import Executor, when_asked
from loader.engine.selection import Selection, as_index
from loader.engine.stats import Stats
from loader.errors import DataError


class Reads(Protocol):
    """What the engine needs in order to read. A `Kind` is one."""

    def cursor(self, segment: int) -> Cursor: ...

    def scale(self, block: Block, scaler: Scaling) -> Block: ...


class Augmentation(Protocol):
    """Reads examples in a raw form, and changes them anew each time that they are delivered."""

    def cursor(self, segment: int) -> Cursor:
        """As `Kind.cursor`, but its blocks stop before the first thing that a change bears on."""

    def finish(self, block: Block, streams: np.ndarray) -> Block:
        """The block as its kind would read it, after changes drawn from each row's int64 stream.

        The block also has "ids". Its arrays must not be changed.
        """


class Source(NamedTuple):
    """A view, and what is done to its examples as they are read."""

    selection: Selection
    scaler: Scaling | None = None
    augmentation: Augmentation | None = None

    @property
    def reads(self) -> Reads:
        return self.selection.kind

    def cursor(self, segment: int) -> Cursor:
        return (self.augmentation or self.reads).cursor(segment)

    def decode(self, rows: Rows, cursor: Cursor) -> Block:
        """All that is the same in every epoch. An example that is repeated is read once."""
        selection, positions, copies = self.selection, rows.positions, None
        if rows.repeats is not None:
            positions, copies = np.unique(positions, return_inverse=True)
        ids = selection.ids(positions)
        try:
            block = dict(cursor(ids - selection.first_ids[rows.segment])())
        except Exception as error:
            if not isinstance(error, DataError):
                error.add_note(f"It arose in level-loader, reading the ids from {ids[0]} to {ids[-1]}.")
            raise
        _check(block, len(ids), type(selection.kind).__name__)
        if self.augmentation is None:
            block = self._scaled(block)
        if selection.weights is not None:
            block[WEIGHTS] = block.get(WEIGHTS, 1) * selection.weights[as_index(positions)]
        if WEIGHTS in block:
            block[WEIGHTS] = block[WEIGHTS].astype(np.float32, copy=False)
        if LABELS in block and block[LABELS].dtype.kind in "biu":
            block[LABELS] = block[LABELS].astype(np.int64, copy=False)
        block[IDS] = ids
        return block if copies is None or len(copies) == len(ids) else take(block, copies)

    def finish(self, block: Block, rows: Rows, stream: int) -> Block:
        """All that depends on the epoch."""
        if rows.repeats is not None and WEIGHTS in block:  # Their size has become the number of copies.
            block = {**block, WEIGHTS: np.sign(block[WEIGHTS])}
        if self.augmentation is None:
            return block
        own = streams(stream, block[IDS], 0 if rows.repeats is None else rows.repeats)
        return {**self._scaled(self.augmentation.finish(block, own)), IDS: block[IDS]}

    def _scaled(self, block: Block) -> Block:
        return block if self.scaler is None else self.reads.scale(block, self.scaler)


def _check(block: Block, count: int, kind: str) -> None:
    for name, entry in block.items():
        if not isinstance(entry, np.ndarray | Ragged):
            raise TypeError(
                f"read must give numpy arrays or Ragged, but {name!r} is a {type(entry).__name__}"
            )
        found = len(entry.offsets) - 1 if isinstance(entry, Ragged) else len(entry)
        if found != count:
            raise ValueError(f"{kind} read {found} rows of {name!r}, not {count}")


Finish = Callable[[Block, Rows], Block]


class Residence:
    """The examples that stay in memory between epochs. They go on loading through a `break`."""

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
    """Reads the chunks of one pass, one after another."""

    def __init__(
        self, source: Source, pool: Executor, stats: Stats, residence: Residence | None = None
    ) -> None:
        self._source = source
        self._pool = pool
        self._stats = stats
        self._residence = residence
        self._memory = Recycler()
        self._epoch: int | None = None
        self._cancelled = False
        self._start_over(0)

    def submit(self, load: Load) -> Future[Block]:
        """Start reading. The future gives the blocks joined, with "ids" among the entries.

        Whoever asks for it does the joining, so no worker waits for another to do that.
        """
        source, position = self._source, load.position
        finish = partial(source.finish, stream=key(position.schedule.seed, "augment", position.epoch))
        if self._epoch is None:
            self._start_over(position.schedule.cursors)
        elif position.epoch != self._epoch:
            self._cursors.rewind()
            self._tails.clear()
        self._epoch = position.epoch
        if load.kept is None or self._residence is None:
            return self._read(load.blocks, load.chunk.unfinished, finish)
        held = self._residence.get(load.kept.name, partial(self._keep, load.kept, position.schedule.cursors))
        if source.augmentation is None and load.blocks[0].repeats is None:
            return held
        assembly = Assembly(load.chunk.rows, self._memory)
        tasks = [
            self._start(partial(self._recall, held, rows), rows, finish, partial(assembly.add, first))
            for first, rows in _placed(load.blocks)
        ]
        return when_asked(partial(self._join, tasks, assembly))

    def cancel(self) -> None:
        """Skip the reads that have not started. Nothing raises: a traceback would keep files open."""
        self._cancelled = True
        self._start_over(0)

    def _start_over(self, cursors: int) -> None:
        self._cursors = Cursors(self._source.cursor, cursors)
        # By piece: the last position that was read, and a block that will hold its example.
        self._tails: dict[int, tuple[int, Future[Block]]] = {}

    def _keep(self, kept: Kept, cursors: int) -> Future[Block]:
        reader = ChunkReader(self._source, self._pool, self._stats)
        reader._start_over(cursors)
        return reader._read(kept.blocks, frozenset(), lambda block, _: block)

    def _read(self, blocks: Sequence[Rows], unfinished: frozenset[int], finish: Finish) -> Future[Block]:
        source, sequential = self._source, self._source.selection.sequential
        assembly = Assembly(sum(len(rows.positions) for rows in blocks), self._memory)
        tasks: list[Future[Block]] = []

        def start(first: int, rows: Rows, fetch: Callable[[], Block]) -> Future[Block]:
            tasks.append(self._start(fetch, rows, finish, partial(assembly.add, first)))
            return tasks[-1]

        streamed = [(first, rows) for first, rows in _placed(blocks) if sequential[rows.segment]]
        streamed, echoes = _echoes(streamed, {piece: tail[0] for piece, tail in self._tails.items()})
        tails = {(piece, last): task for piece, (last, task) in self._tails.items()}
        for first, rows, turn in self._cursors.book(streamed, unfinished):
            task = tails[rows.piece, int(rows.positions[-1])] = start(
                first, rows, partial(self._decode, rows, turn)
            )
            task.add_done_callback(lambda _, done=turn.done: done.set())  # type: ignore[misc]
        for first, rows in echoes:
            start(first, rows, partial(self._recall, tails[rows.piece, int(rows.positions[0])], rows))
        for first, rows in _placed(blocks):
            if not sequential[rows.segment]:
                start(first, rows, partial(self._decode, rows, partial(_once, source, rows.segment)))
        self._tails = {piece: (last, task) for (piece, last), task in tails.items() if piece in unfinished}
        return when_asked(partial(self._join, tasks, assembly))

    def _start(
        self, fetch: Callable[[], Block], rows: Rows, finish: Finish, deliver: Callable[[Block], None]
    ) -> Future[Block]:
        """The future gives the block's last example if the next block may need it again."""

        def task() -> Block:
            block = {} if self._cancelled else fetch()
            if self._cancelled:
                return {}
            tail = {} if rows.repeats is None else take(block, np.array([len(rows.positions) - 1]))
            deliver(finish(block, rows))
            return tail

        return self._pool.submit(task)

    def _decode(self, rows: Rows, cursor: Cursor) -> Block:
        block = self._source.decode(rows, cursor)
        self._stats.add("blocks_read")
        return block

    def _recall(self, held: Future[Block], rows: Rows) -> Block:
        """These rows of examples that have been decoded already."""
        block = held.result()
        if self._cancelled:
            return {}
        return take(block, np.searchsorted(block[IDS], self._source.selection.ids(rows.positions)))

    def _join(self, tasks: list[Future[Block]], assembly: Assembly) -> Block:
        for task in tasks:  # In a fixed order, so that of several faults the same one is always raised.
            task.result()
        return {} if self._cancelled else assembly.finish()


def _once(source: Source, segment: int, rows: np.ndarray) -> Callable[[], Block]:
    return source.cursor(segment)(rows)


def _placed(blocks: Sequence[Rows]) -> Iterator[tuple[int, Rows]]:
    """Each block, with its first row in the chunk."""
    first = 0
    for rows in blocks:
        yield first, rows
        first += len(rows.positions)


def _echoes(
    blocks: list[tuple[int, Rows]], reached: dict[int, int]
) -> tuple[list[tuple[int, Rows]], list[tuple[int, Rows]]]:
    """Set apart further copies of the example that a piece's last block ended on: cursors cannot go back."""
    fresh, echoes = [], []
    for first, rows in blocks:
        piece, segment, positions, repeats = rows
        if repeats is not None and reached.get(piece) == positions[0]:
            count = int(np.searchsorted(positions, positions[0], "right"))
            echoes.append((first, Rows(piece, segment, positions[:count], repeats[:count])))
            first, rows = first + count, Rows(piece, segment, positions[count:], repeats[count:])
        if len(rows.positions):
            fresh.append((first, rows))
        reached[piece] = int(positions[-1])
    return fresh, echoes
