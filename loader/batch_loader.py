"""The public loader: its arguments, its epochs and its lifetime."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import torch

from loader import ranks
from loader.dataset import Dataset
from loader.errors import accepts, warn, whole_number
from loader.kind import Settings, declares_layouts
from loader.order.epochs import Epochs, schedule_for
from loader.order.position import Position, Schedule
from loader.rank_check import LoopCheck
from loader.runtime.building import Builder, Transform
from loader.runtime.cache import DEFAULT_CACHE_BYTES, ValidationCache
from loader.runtime.device import resolve, transfer_to
from loader.runtime.feed import Feed, feed_for
from loader.runtime.lifetime import Lifetime
from loader.runtime.loops import Loops, Stepped
from loader.runtime.passes import sample
from loader.runtime.pool import executor
from loader.runtime.producer import Producer
from loader.runtime.stats import Stats
from loader.state import States


@dataclass(frozen=True)
class _Options:
    """A loader's keywords, as they were given."""

    batch_size: int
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


class _Validation:
    """The validation batches: sized, by ascending id, and the same in every pass."""

    def __init__(
        self, cache: ValidationCache, lifetime: Lifetime, check_ranks: Callable[[], Stepped | None]
    ) -> None:
        self._cache = cache
        self._lifetime = lifetime
        self._check_ranks = check_ranks

    def __len__(self) -> int:
        return self._cache.length

    def __iter__(self) -> Iterator[Any]:
        self._lifetime.check()
        self._cache.prepare()
        stepped = self._check_ranks() if len(self) else None
        for number in range(len(self)):
            self._lifetime.check()
            yield self._cache.get(number)
            if stepped is not None:
                stepped(number + 1 == len(self))


class BatchLoader:
    """Batches for training, made in the background. Each loop over it takes the next epoch.

    Args:
        train: the dataset.
        validation: a dataset, or the fraction of `train` to set aside. Its batches are `.validation`,
            which is empty without one.
        batch_size: rows in a batch, on each rank.
        layout: "padded", "packed" or "fixed"; each kind says what they hold.
        scaler: a `Scaler`, or a fitted scikit-learn scaler.
        device: where batches arrive. By default the current GPU if there is one, else the CPU.
        shuffle: if false, examples come by ascending id.
        seed: with the epoch, decides the order.
        drop_last: leave out a short last training batch.
        chunk_size: examples shuffled together. Memory follows it; the default depends on the data alone.
        prefetch: the most batches that wait in the queue.
        threads: workers that read, decode and build, up to 4 by default. 0 runs everything in the caller.
        cache_bytes: device memory for validation batches, 2 GiB by default.
        rank, world_size: this process's share; by default those of `torch.distributed`.
        transform: `function(batch, rng)`, which changes each training batch on the host, in the background,
            or returns another in its place. `rng` is a numpy `Generator` from the seed, epoch, rank and
            batch number.

    Attributes:
        validation: sized and iterable again and again, like the loader itself.
        device: the `torch.device` of the batches.
        batch_size: as given.
        batch_sampler: `None`. Lightning expects it of whatever has a `sampler`.
    """

    batch_sampler = None

    def __init__(
        self,
        train: Dataset,
        validation: Dataset | float | None = None,
        *,
        batch_size: int = 128,
        layout: str = "padded",
        scaler: Any = None,
        device: torch.device | str | int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        chunk_size: int | None = None,
        prefetch: int = 8,
        threads: int | None = None,
        cache_bytes: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Transform | None = None,
    ) -> None:
        if transform is not None and not accepts(transform, 2):
            raise TypeError(f"transform must be a function of a batch and a generator, not {transform!r}")
        self._options = options = _Options(
            whole_number("batch_size", batch_size, 1),
            layout,
            scaler,
            device,
            bool(shuffle),
            whole_number("seed", seed),
            bool(drop_last),
            _optional("chunk_size", chunk_size, 1),
            whole_number("prefetch", prefetch, 1),
            _optional("threads", threads, 0),
            _optional("cache_bytes", cache_bytes, 0),
            rank,
            world_size,
            transform,
        )
        self.batch_size = options.batch_size
        self.device = resolve(device)
        self._rank, self._world_size = ranks.resolve(rank, world_size)
        self._datasets = train, validation = _parts(train, validation, options.seed)
        train._check_validation(validation)
        self._stats = Stats()
        self._pool = executor(options.threads)
        self._transfer = transfer_to(self.device)

        self._schedule, feed = self._feed(train, options, training=True)
        self._epochs = feed.producer.epochs
        self._loops = Loops(feed, self._transfer, Position(self._schedule))
        self._states = States(self._epochs, self._schedule, chunk_size is not None)

        plain = replace(options, shuffle=False, drop_last=False, transform=None)
        schedule, validating = self._feed(validation, plain, training=False)
        room = DEFAULT_CACHE_BYTES if options.cache_bytes is None else options.cache_bytes
        self._cache = ValidationCache(validating, schedule, self._transfer, self._stats, room)
        self._lifetime = Lifetime(self._pool, [feed, validating])
        states = States(validating.producer.epochs, schedule, chunk_size is not None)
        check_ranks = partial(_check_loop, states, Position(schedule), self._rank)
        self.validation = _Validation(self._cache, self._lifetime, check_ranks)

    def __len__(self) -> int:
        """The batches in a whole epoch, the same on every rank."""
        return self._epochs.length(Position(self._schedule))

    def __iter__(self) -> Iterator[Any]:
        return self._loops.loop(self._lifetime, self._check_ranks, self._cache.prepare)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop take this epoch.

        If a loaded state stands in it, the position is kept. One in the middle of another epoch is
        discarded, with a warning.
        """
        epoch = whole_number("epoch", epoch, 0)
        upcoming = self._loops.upcoming
        if epoch != upcoming.epoch and (upcoming.batch or upcoming.earlier):
            warn(
                f"set_epoch({epoch}) discards the position that was loaded, in the middle of epoch "
                f"{upcoming.epoch}, so the rest of that epoch is skipped. To go on with it, start from "
                f"set_epoch({upcoming.epoch}). In Lightning, resume from a checkpoint that ModelCheckpoint "
                "saved during training."
            )
        self._loops.move_to(upcoming if epoch == upcoming.epoch else Position(upcoming.schedule, epoch))

    @property
    def sampler(self) -> Self:
        """The loader itself, for trainers that call `loader.sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered, as plain JSON data, the same on every rank."""
        return self._states.write(self._loops.reached)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position. Raises `ValueError` for another loader's.

        The batch size and the number of ranks may have changed. The next loop then has exactly the
        examples of that epoch that were not delivered yet.
        """
        self._loops.move_to(self._states.read(state_dict))

    def stats(self) -> dict[str, float]:
        """Totals so far, for training and validation together.

        `blocks_read` and `batches_built` include work done ahead. `queue_peak` is the most batches
        that waited in a queue, and `wait_seconds` how long loops waited for one. `cache_device_bytes`
        and `cache_host_bytes` are the size of the validation cache.
        """
        return self._stats.snapshot()

    def close(self) -> None:
        """Stop the threads and free the batches held. Batches already delivered stay valid."""
        self._lifetime.close()
        self._cache.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<BatchLoader: {len(self):,} training and {len(self.validation):,} validation batches "
            f"of {self.batch_size} on {self.device}>"
        )

    if not TYPE_CHECKING:  # Type checkers would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            message = f"{type(self).__name__!r} object has no attribute {name!r}"
            if name == "dataset":
                message += (
                    ". It is no torch DataLoader, so tools that rebuild one cannot take it. In place of "
                    "accelerate's skip_first_batches, call accelerator.register_for_checkpointing(batches): "
                    "load_state then restores the position, and the next loop goes on from there."
                )
            raise AttributeError(message, name=name, obj=self)

    def __getstate__(self) -> dict[str, Any]:
        return {"datasets": self._datasets, "options": vars(self._options), "state": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        BatchLoader.__init__(self, *saved["datasets"], **saved["options"])
        self.load_state_dict(saved["state"])

    def _feed(self, dataset: Dataset, options: _Options, training: bool) -> tuple[Schedule, Feed]:
        """The stages that make one view's batches. Validation is neither resampled nor augmented."""
        selection, kind = dataset._selection, dataset._selection.kind
        dataset._check_layout(options.layout)
        if training and options.layout == "fixed" and not declares_layouts(kind):
            warnings.warn(
                f'{type(kind).__name__} does not say that it has fixed shapes, so layout="fixed" only fills '
                'up the rows. If its other sizes recur too, set layouts = ("padded", "fixed") in it.',
                stacklevel=3,
            )
        schedule = schedule_for(
            selection,
            options.batch_size,
            options.chunk_size or whole_number("chunk_size", kind.chunk_size, 1),
            shuffle=options.shuffle,
            seed=options.seed,
            drop_last=options.drop_last,
            world_size=self._world_size,
        )
        scaler = dataset._matched(options.scaler)
        drawn = partial(sample, selection, options.seed)
        settings = Settings(options.layout, options.batch_size, scaler, options.seed, training, drawn)
        producer = Producer(
            Epochs(selection, dataset._resampling if training else None, self._rank),
            dataset._source(scaler, training),
            Builder(kind.builder(settings), settings, self._transfer, options.transform, self._rank),
            self._pool,
            self._stats,
            endless=training,
        )
        return schedule, feed_for(self._pool, producer, options.prefetch, self._stats)

    def _check_ranks(self, start: Position) -> Stepped | None:
        if self._options.world_size is None and self._world_size == 1 < ranks.in_group()[1]:
            raise RuntimeError(
                "this loader was made before torch.distributed was initialised, so every rank would see "
                "every example. Make it afterwards (in Lightning: in setup), or pass world_size=1."
            )
        return _check_loop(self._states, start, self._rank)


def _check_loop(states: States, start: Position, rank: int) -> Stepped | None:
    """Start comparing a loop with the other ranks', if it is shared among those of the process group."""
    world_size = start.schedule.world_size
    if world_size == 1 or ranks.in_group() != (rank, world_size):
        return None
    return LoopCheck(states, states.sharing(start)).step


def _optional(name: str, value: Any, least: int) -> int | None:
    return None if value is None else whole_number(name, value, least)


def _parts(train: Dataset, validation: Any, seed: int) -> tuple[Dataset, Dataset]:
    if not isinstance(train, Dataset):
        raise TypeError(f"train must be a dataset, such as loader.Jets(...), not {type(train).__name__}")
    if validation is None:
        return train, train._view(train._selection.head(0))
    if isinstance(validation, Dataset):
        return train, validation
    if not isinstance(validation, Real) or not 0 <= float(validation) < 1:
        raise ValueError(f"validation must be a dataset or a fraction below 1, not {validation!r}")
    return train._set_aside(float(validation), seed)
