"""From a chunk in memory to its batches."""

from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from loader.fields.batch import HEADER, Batch, Request
from loader.fields.block import IDS, KEPT, LABELS, LAST, SIZES, WEIGHTS, Block
from loader.fields.capacities import grown
from loader.fields.gathering import gather, gather_into
from loader.kind import Build, Settings
from loader.order.budget import cut
from loader.order.epochs import Load
from loader.order.random import key
from loader.runtime.device import Delivery, Transfer
from loader.runtime.pool import Executor

Transform = Callable[[Any, np.random.Generator], Any]

_RESERVED = frozenset(Batch.__annotations__)
# Quicker batches gain less from a second thread than waking it and handing the GIL back and forth costs.
_SECONDS_WORTH_SHARING = 1e-3
# Past about this size, rows in a random order miss the processor's cache.
_CACHED_BYTES = 2**20


class Ready(NamedTuple):
    """A chunk that can be cut into batches.

    Attributes:
        order: its rows, batch after batch.
        bounds: where each of its batches starts in `order`, and where the last ends.
        ordered: the ids, and labels and weights of one number each, already in `order`.
        wide, columns: other labels, and the kept columns. They stay in place, being too large to copy.
    """

    load: Load
    data: Block
    order: np.ndarray
    bounds: Sequence[int]
    ordered: dict[str, np.ndarray]
    wide: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]


def bounds_of(load: Load, data: Block, order: np.ndarray) -> list[int]:
    """Where each of the load's batches starts in `order`, and where the last ends."""
    schedule, chunk = load.position.schedule, load.chunk
    if schedule.budget is None:
        return [*range(0, len(chunk.batches) * schedule.batch_size, schedule.batch_size), len(order)]
    bounds = cut(data[SIZES][order], len(chunk.planned), schedule.budget.limit)
    return list(bounds[chunk.batches.start - chunk.planned.start :].tolist())


def ready(load: Load, data: Block, order: np.ndarray) -> Ready:
    bounds = bounds_of(load, data, order)
    data = {name: entry for name, entry in data.items() if name != SIZES}
    if LAST in data and data[LAST].any():
        batch = np.searchsorted(bounds[:-1], np.arange(len(order)), "right")
        order = order[np.argsort(2 * batch + data[LAST][order], kind="stable")]
    ids = data[IDS]
    gapless = load.blocks[0].repeats is None and ids[-1] - ids[0] == len(ids) - 1
    targets = {name: data[name] for name in (LABELS, WEIGHTS) if name in data}
    ordered = {
        name: _in_order(values, order)
        for name, values in targets.items()
        if values.ndim == 1 and values.dtype.kind in "iuf"
    }
    ordered[IDS] = order + ids[0] if gapless else _in_order(ids, order)
    wide = {name: values for name, values in targets.items() if name not in ordered}
    columns = {name.removeprefix(KEPT): values for name, values in data.items() if name.startswith(KEPT)}
    return Ready(load, data, order, bounds, ordered, wide, columns)


def _in_order(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    if values.nbytes < _CACHED_BYTES or values.itemsize not in (4, 8) or not values.flags.carray:
        return values.take(order)
    out, word = np.empty(len(order), values.dtype), f"i{values.itemsize}"
    gather_into(values.view(word), order, len(order), out.view(word))
    return out


class Builder:
    """Makes the batches of one view. Each depends on its chunk and number alone, so any thread may.

    `capacity` is the usual number of rows of the fixed layout under a budget.
    """

    def __init__(
        self,
        build: Build,
        settings: Settings,
        transfer: Transfer,
        transform: Transform | None,
        rank: int,
        capacity: int = 0,
    ) -> None:
        self._build = build
        self._layout = settings.layout
        self._capacity = capacity
        self._transfer = transfer
        self._transform = transform
        self._rank = rank
        self._host = transfer if transform is None else Transfer(torch.device("cpu"))
        self._slow = True

    def batches(self, chunk: Ready, size: int, pool: Executor) -> Iterator[Delivery]:
        """The chunk's batches in order. While they are slow to build, the pool builds `size` at a time."""
        numbers, seconds = chunk.load.chunk.batches, list[float]()
        make = self._maker(chunk, seconds)
        for start in range(0, len(numbers), size):
            pool.pace(start / len(numbers))
            yield from (pool.map if self._slow else map)(make, numbers[start : start + size])
            self._slow = min(seconds) > _SECONDS_WORTH_SHARING
            seconds.clear()

    def _rows(self, load: Load, number: int, real: int) -> int:
        """The rows of a batch, with its fillers."""
        schedule = load.position.schedule
        if schedule.budget is not None:
            return grown(self._capacity, real + 1) if self._capacity else max(real, 1)
        if self._layout == "fixed":
            return schedule.batch_size
        return min(schedule.batch_size, load.rows - number * schedule.batch_size)

    def _maker(self, chunk: Ready, seconds: list[float]) -> Callable[[int], Delivery]:
        """A function from a batch's number to the batch, which appends the time that it took to `seconds`.

        It runs for every batch, so whatever can be looked up beforehand is. Every field is a new array,
        so that a batch that is kept does not hold on to its chunk.
        """
        load, data, order, bounds, ordered, wide, kept = chunk
        layout, build, host = self._layout, self._build, self._host
        first, epoch = load.chunk.batches.start, load.position.epoch
        before = sum(run.batches for run in load.position.earlier)
        ones = {"mask": np.ones(np.diff(bounds).max(), bool)}
        if WEIGHTS not in data:
            ones[WEIGHTS] = ones["mask"].astype(np.float32)

        def make(number: int) -> Delivery:
            began = perf_counter()
            stretch = slice(bounds[number - first], bounds[number - first + 1])
            rows = order[stretch]
            real = len(rows)
            header: dict[str, Any] = {}
            # numpy's own copy would give up the GIL, and winning it back takes far longer than copying.
            for name, values in ordered.items():
                header[name] = np.frombuffer(bytearray(values[stretch]), values.dtype)
            for name, values in ones.items():
                header[name] = np.frombuffer(bytearray(values[:real]), values.dtype)
            if fillers := self._rows(load, number, real) - real:
                rows = np.append(rows, np.full(fillers, rows[0] if real else 0))
                header = {name: np.pad(values, (0, fillers)) for name, values in header.items()}
                header[IDS][real:] = -1
            for name, values in wide.items():
                header[name] = gather(values, rows, real)
            columns = {name: gather(values, rows, real) for name, values in kept.items()} if kept else {}
            empty = host.begin()
            batch = build(data, Request(rows, real, epoch, before + number, empty))
            if not isinstance(batch, Batch) or not _RESERVED.isdisjoint(fields := batch.__dict__):
                raise TypeError(
                    f"build must return a loader.Batch, with no field named any of {sorted(_RESERVED)}"
                )
            fields[LABELS], fields["columns"], fields["layout"] = None, columns, layout
            fields |= header
            if per_item := fields.pop(HEADER, None):
                fields |= per_item | {"columns": columns | per_item.get("columns", {})}
            delivery = host.send(batch, empty)
            if self._transform is not None:
                rng_key = key(load.position.schedule.seed, "transform", epoch, self._rank, before + number)
                changed = self._transform(delivery.batch, np.random.default_rng(rng_key))
                delivery = self._transfer.send(delivery.batch if changed is None else changed, None)
            seconds.append(perf_counter() - began)
            return delivery

        return make
