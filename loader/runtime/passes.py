"""Reading a view without a loader: all of it, a sample of it, or as one batch."""

from collections.abc import Callable, Generator
from functools import partial

import torch

from loader.fields.batch import Batch
from loader.fields.block import Block
from loader.fields.fillers import emptied
from loader.fields.items import WithCollections
from loader.fields.scaling import Scaling
from loader.kind import Cursor, Settings
from loader.order.epochs import Epochs, Load, schedule_for
from loader.order.position import Position, Schedule
from loader.order.selection import Selection
from loader.runtime.building import Builder, ready
from loader.runtime.device import Transfer
from loader.runtime.pool import Executor, executor, join_threads
from loader.runtime.reading import ChunkReader
from loader.runtime.source import Source
from loader.runtime.stats import Stats


def scan(
    selection: Selection, threads: int | None = None, start: Callable[[int], Cursor] | None = None
) -> Generator[Block, None, None]:
    """Every example by ascending id, a few blocks at a time, read ahead on threads of its own.

    `start` takes the place of `Kind.cursor`.
    """
    pool = executor(threads)
    schedule = schedule_for(selection, 1, 4 * selection.block_size, shuffle=False)
    reader = ChunkReader(Source(selection, start), schedule.cursors, pool, Stats())
    ahead = None
    try:
        for load in Epochs(selection).loads(Position(schedule)):
            current, ahead = ahead, reader.submit(load)
            if current is not None:
                yield current.result()
        if ahead is not None:
            yield ahead.result()
    finally:
        reader.cancel()
        pool.close()
        join_threads(pool.threads)


def sample(selection: Selection, seed: int, count: int, sized: bool = False) -> Block:
    """Up to `count` examples from across the view: the first chunk of a shuffled epoch, so few reads."""
    if not len(selection):
        return {}
    load = next(Epochs(selection).loads(Position(schedule_for(selection, 1, count, seed=seed))))
    return read_now(Source(selection, sized=sized), load)


def single_batch(source: Source, layout: str, scaler: Scaling | None, like: Batch | None) -> Batch:
    """A whole view as one batch on the CPU, in the shape of `like` if that is given."""
    selection = source.selection
    size = len(selection) if like is None else len(like.ids)
    if not len(selection):
        if isinstance(like, WithCollections):
            return emptied(like)
        raise ValueError("a dataset with no examples makes no batch")
    if len(selection) > size:
        raise ValueError(
            f"{len(selection):,} examples do not fit the {size:,} rows of the batch given as like="
        )
    (load,) = Epochs(selection).loads(Position(Schedule(size, size, shuffle=False)))
    drawn = partial(sample, selection, 0)
    settings = Settings(layout, size, scaler, 0, False, drawn, like)
    builder = Builder(selection.kind.builder(settings), settings, Transfer(torch.device("cpu")), None, 0)
    data = read_now(source, load)
    (delivery,) = builder.batches(ready(load, data, load.chunk.order()), 1, Executor())
    return delivery.batch


def read_now(source: Source, load: Load) -> Block:
    return ChunkReader(source, load.position.schedule.cursors, Executor(), Stats()).submit(load).result()
