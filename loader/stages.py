"""A loader's keywords, checked, and the stages that they make for one view."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import torch

from loader.dataset import Dataset
from loader.errors import accepts, flag, warn, whole_number
from loader.fields.capacities import Shape
from loader.kind import Build, Settings, declares_layouts
from loader.order.budget import MAX_BUDGET
from loader.order.epochs import Epochs, schedule_for
from loader.order.position import Schedule
from loader.runtime import sizing
from loader.runtime.building import Builder, Transform
from loader.runtime.device import transfer_to
from loader.runtime.feed import Feed, feed_for
from loader.runtime.notices import Notices
from loader.runtime.passes import sample
from loader.runtime.pool import executor
from loader.runtime.producer import Producer
from loader.runtime.source import Source
from loader.runtime.stats import Stats

DEFAULT_BATCH_SIZE = 128
# The most rows that the fixed layout fills a batch up to.
MAX_FIXED_ROWS = 2**24


@dataclass(frozen=True)
class Options:
    """The keywords of `BatchLoader`. Exactly one of `batch_size` and `budget` is `None`."""

    batch_size: int | None
    layout: str
    scaler: Any
    device: Any
    shuffle: bool
    seed: int
    drop_last: bool
    chunk_size: int | None
    prefetch: int
    threads: int | None
    cache_bytes: int | None
    rank: int | None
    world_size: int | None
    transform: Transform | None
    budget: int | None

    def checked(self) -> Self:
        if self.transform is not None and not accepts(self.transform, 2):
            raise TypeError(
                f"transform must be a function of a batch and a generator, not {self.transform!r}"
            )
        batch_size, budget = _optional("batch_size", self.batch_size, 1), _optional("budget", self.budget, 1)
        if budget and batch_size:
            raise ValueError("budget takes the place of batch_size; give only one of them")
        if budget and budget > MAX_BUDGET:
            raise ValueError(f"budget is {budget:,}, past the limit of {MAX_BUDGET:,}")
        if budget and flag("drop_last", self.drop_last):
            raise ValueError(
                "under a budget no batch is short, so there is none to drop; leave out drop_last"
            )
        if self.layout == "fixed" and (batch_size or 0) > MAX_FIXED_ROWS:
            raise ValueError(
                f'layout="fixed" fills every batch up to batch_size, which is {batch_size:,} and past the '
                f"limit of {MAX_FIXED_ROWS:,}"
            )
        return replace(
            self,
            batch_size=None if budget else batch_size or DEFAULT_BATCH_SIZE,
            budget=budget,
            shuffle=flag("shuffle", self.shuffle),
            seed=whole_number("seed", self.seed),
            drop_last=flag("drop_last", self.drop_last),
            chunk_size=_optional("chunk_size", self.chunk_size, 1),
            prefetch=whole_number("prefetch", self.prefetch, 1),
            threads=_optional("threads", self.threads, 0),
            cache_bytes=_optional("cache_bytes", self.cache_bytes, 0),
        )


def _optional(name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole_number(name, value, least)


class Planned(NamedTuple):
    """A view with its order. `shape` is that of its batches, for the fixed layout under a budget."""

    dataset: Dataset
    training: bool
    epochs: Epochs
    schedule: Schedule
    shape: Shape | None


class Stages:
    """What the feeds of one loader share. Only training is shuffled, resampled, augmented or transformed."""

    def __init__(self, options: Options, device: torch.device, rank: int, world_size: int) -> None:
        self.options, self.rank, self.world_size = options, rank, world_size
        self.stats = Stats()
        self.notices = Notices()
        self.pool = executor(options.threads)
        self.transfer = transfer_to(device)

    def plan(self, dataset: Dataset, training: bool, shape: Shape | None = None) -> Planned:
        """`shape` is another view's, to be shared."""
        options, selection, kind = self.options, dataset._selection, dataset._selection.kind
        dataset._check_layout(options.layout)
        if training and options.layout == "fixed" and not declares_layouts(kind):
            warn(
                f'{type(kind).__name__} does not say that it has fixed shapes, so layout="fixed" only fills '
                'up the rows. If its other sizes recur too, set layouts = ("padded", "fixed") in it.'
            )
        epochs = Epochs(selection, dataset._resampling if training else None, self.rank)
        schedule = schedule_for(
            selection,
            options.batch_size or 1,
            options.chunk_size or whole_number("chunk_size", kind.chunk_size, 1),
            shuffle=training and options.shuffle,
            seed=options.seed,
            drop_last=training and options.drop_last,
            world_size=self.world_size,
        )
        if options.budget is None:
            return Planned(dataset, training, epochs, schedule, None)
        if not dataset._has_sizes():
            name = type(kind if type(dataset) is Dataset else dataset).__name__
            raise ValueError(
                "budget counts particles, nodes or the items of collections, and the examples of this "
                f"{name} have no such sizes. Use batch_size. A kind of your own can define example_sizes."
            )
        schedule, own = sizing.under_budget(epochs, schedule, options.budget)
        shape = shape if shape is not None and shape.items.keys() == own.items.keys() else own
        return Planned(dataset, training, epochs, schedule, shape if options.layout == "fixed" else None)

    def feed(
        self,
        planned: Planned,
        reading: Callable[[Source], Source] = lambda source: source,
        building: Callable[[Build], Build] = lambda build: build,
    ) -> Feed:
        """`reading` and `building` may change how blocks are read and batches built."""
        options, (dataset, training, epochs, schedule, shape) = self.options, planned
        scaler = dataset._matched(options.scaler)
        settings = Settings(
            options.layout,
            schedule.batch_size,
            scaler,
            options.seed,
            training,
            partial(sample, epochs.selection, options.seed),
            capacities=shape.items if shape else None,
        )
        builder = Builder(
            building(epochs.selection.kind.builder(settings)),
            settings,
            self.transfer,
            options.transform if training else None,
            self.rank,
            shape.rows if shape else 0,
        )
        source = reading(dataset._source(scaler, training))._replace(sized=options.budget is not None)
        producer = Producer(epochs, source, builder, self.pool, self.stats, self.notices, endless=training)
        return feed_for(self.pool, producer, options.prefetch, self.stats)
