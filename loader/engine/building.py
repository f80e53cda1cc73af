"""From a chunk in memory to its batches."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.engine.batch import Batch
from loader.engine.block import IDS, KEPT, LABELS, LAST, WEIGHTS, Block, is_header
from loader.engine.chance import key
from loader.engine.device import Delivery, Transfer
from loader.engine.epochs import Load
from loader.engine.kind import Build, Request, Settings
from loader.engine.pool import Executor

Transform = Callable[[Any, np.random.Generator], Any]

_RESERVED = frozenset(Batch.__annotations__)
# A batch that is quicker than this is built sooner than another thread wakes up.
_SECONDS_WORTH_SHARING = 150e-6


class Ready(NamedTuple):
    """A chunk that can be cut into batches.

    Attributes:
        order: its rows, batch after batch.
        header, columns: the entries that the engine puts into batches.
        first_id: if the chunk's ids have no gaps or repeats, the first. They then need no gathering.
    """

    load: Load
    data: Block
    order: np.ndarray
    header: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    first_id: int | None


def ready(load: Load, data: Block, order: np.ndarray) -> Ready:
    if LAST in data and data[LAST].any():
        batch = np.arange(len(order)) // load.position.schedule.batch_size
        order = order[np.argsort(2 * batch + data[LAST][order], kind="stable")]
    header = {name: values for name, values in data.items() if is_header(name)}
    columns = {name.removeprefix(KEPT): header.pop(name) for name in list(header) if name.startswith(KEPT)}
    ids = data[IDS]
    if load.blocks[0].repeats is None and ids[-1] - ids[0] == len(ids) - 1:
        return Ready(load, data, order, header, columns, int(ids[0]))
    return Ready(load, data, order, {**header, IDS: ids}, columns, None)


class Builder:
    """Makes the batches of one view. Each depends on its chunk and number alone, so any thread may."""

    def __init__(
        self, build: Build, settings: Settings, transfer: Transfer, transform: Transform | None, rank: int
    ) -> None:
        self._build = build
        self._layout = settings.layout
        self._size = settings.batch_size
        self._transfer = transfer
        self._transform = transform
        self._rank = rank
        self._host = transfer if transform is None else Transfer(torch.device("cpu"))
        self._slow = True

    def runs(self, chunk: Ready, size: int, pool: Executor) -> Iterator[list[Delivery]]:
        """The chunk's batches, `size` at a time. What was built before a fault is given before it."""
        numbers = chunk.load.chunk.batches
        for start in range(0, len(numbers), size):
            run: list[Delivery] = []
            quickest = np.inf
            try:
                each = pool.map if self._slow else map
                for delivery, seconds in each(lambda n: self._timed(chunk, n), numbers[start : start + size]):
                    run.append(delivery)
                    quickest = min(quickest, seconds)
            except Exception:
                yield run
                raise
            self._slow = quickest > _SECONDS_WORTH_SHARING
            yield run

    def _timed(self, chunk: Ready, number: int) -> tuple[Delivery, float]:
        began = time.perf_counter()
        return self._batch(chunk, number), time.perf_counter() - began

    def _batch(self, chunk: Ready, number: int) -> Delivery:
        load, size = chunk.load, self._size
        start = (number - load.chunk.batches.start) * size
        rows = chunk.order[start : start + size]
        real = len(rows)
        header, columns = _header(chunk, rows), {n: v.take(rows, 0) for n, v in chunk.columns.items()}
        if real < size:
            if self._layout != "fixed":
                size = min(size, load.rows - number * size)
            rows = np.append(rows, np.full(size - real, rows[0] if real else 0))
            header, columns = _filled(header, size), _filled(columns, size)
            header[IDS][real:] = -1
        position = load.position
        for run in position.earlier:
            number += run.batches
        empty = self._host.begin()
        batch = self._build(chunk.data, Request(rows, real, position.epoch, number, empty))
        if not isinstance(batch, Batch) or not _RESERVED.isdisjoint(vars(batch)):
            raise TypeError(
                f"build must return a loader.Batch, with no field named any of {sorted(_RESERVED)}"
            )
        vars(batch).update({LABELS: None}, **header, columns=columns, layout=self._layout)
        delivery = self._host.send(batch, empty)
        if self._transform is None:
            return delivery
        stream = key(position.schedule.seed, "transform", position.epoch, self._rank, number)
        changed = self._transform(delivery.batch, np.random.default_rng(stream))
        return self._transfer.send(delivery.batch if changed is None else changed, None)


def _header(chunk: Ready, rows: np.ndarray) -> dict[str, np.ndarray]:
    """New arrays, so that a batch that is kept does not hold on to its chunk."""
    header = {name: values.take(rows, 0) for name, values in chunk.header.items()}
    if chunk.first_id is not None:
        header[IDS] = rows + chunk.first_id
    if WEIGHTS not in header:
        header[WEIGHTS] = _ones(len(rows), np.float32)
    header["mask"] = _ones(len(rows), np.bool_)
    return header


def _ones(count: int, dtype: type) -> np.ndarray:
    """Several times as quick as `np.ones`."""
    ones: np.ndarray = np.empty(count, dtype)
    ones.fill(1)
    return ones


def _filled(fields: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """Each array with zeros, or `None` for objects, up to `size` rows."""
    filled = {}
    for name, values in fields.items():
        make = np.empty if values.dtype == object else np.zeros
        filled[name] = make((size, *values.shape[1:]), values.dtype)
        filled[name][: len(values)] = values
    return filled
