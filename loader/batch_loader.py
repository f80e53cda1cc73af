"""The public loader: its arguments, its epochs and its lifetime."""

import os
import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from numbers import Real
from types import TracebackType
from typing import Any, Self

import torch
import torch.distributed

from loader import state
from loader.dataset import Dataset
from loader.engine import chunks
from loader.engine.cache import DEFAULT_CACHE_BYTES, ValidationCache
from loader.engine.device import Transfer, resolve, transfer_to
from loader.engine.feed import Feed
from loader.engine.kind import Settings
from loader.engine.plan import Plan
from loader.engine.pool import Pool, default_threads, join_threads
from loader.engine.producer import Producer
from loader.engine.queue import Position
from loader.engine.stats import Stats
from loader.errors import whole_number
from loader.scaling import scaler_for


class _Lifetime:
    """Shared by a loader and its validation. The threads stop when it is closed or collected, or at exit."""

    def __init__(self, pool: Pool) -> None:
        self.feeds: list[Feed] = []
        self._process = os.getpid()
        self.close = weakref.finalize(self, _stop, self._process, pool, self.feeds)

    @property
    def usable(self) -> bool:
        return os.getpid() == self._process and self.close.alive

    def check(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("this loader was made before a fork; make a new one in the child process")
        if not self.close.alive:
            raise RuntimeError("the loader is closed")


def _stop(process: int, pool: Pool, feeds: list[Feed]) -> None:
    if os.getpid() == process:  # A forked child has neither the threads nor usable locks.
        for feed in feeds:
            feed.close()
        pool.close()
        join_threads([*pool.threads, *(thread for feed in feeds for thread in feed.threads)])


class _Validation:
    """The validation batches: sized, by ascending id, and the same in every pass."""

    def __init__(self, cache: ValidationCache, lifetime: _Lifetime) -> None:
        self._cache = cache
        self._lifetime = lifetime

    def __len__(self) -> int:
        return self._cache.length

    def __iter__(self) -> Iterator[Any]:
        self._lifetime.check()
        self._cache.prepare()
        for number in range(len(self)):
            self._lifetime.check()
            yield self._cache.get(number)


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
        threads: workers that read and decode, up to 4 by default. 0 runs everything in the caller.
        cache_bytes: device memory for validation batches, 2 GiB by default.
        rank, world_size: this process's share; by default those of `torch.distributed`.

    Attributes:
        validation: sized and iterable again and again, like the loader itself.
        device: the `torch.device` of the batches.
        batch_size: as given.
    """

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
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.device = resolve(device)
        seed = whole_number("seed", seed)
        prefetch = whole_number("prefetch", prefetch, 1)
        self._default_ranks = world_size is None
        rank, world_size = _ranks(rank, world_size)
        cache_bytes = (
            DEFAULT_CACHE_BYTES if cache_bytes is None else whole_number("cache_bytes", cache_bytes, 0)
        )
        pool = Pool(default_threads() if threads is None else whole_number("threads", threads, 0))
        train, validation = _parts(train, validation, seed)
        _check_feature_order(train, validation)
        self._stats = Stats()
        self._lifetime = _Lifetime(pool)

        def start(dataset: Dataset, training: bool) -> tuple[Plan, Transfer, Feed]:
            selection, kind = dataset._selection, dataset._selection.kind
            if layout not in kind.layouts:
                raise ValueError(f"{type(dataset).__name__} has the layouts {kind.layouts}, not {layout!r}")
            plan = chunks.plan_for(
                selection,
                batch_size=self.batch_size,
                chunk_size=whole_number(
                    "chunk_size", kind.chunk_size if chunk_size is None else chunk_size, 1
                ),
                shuffle=bool(shuffle) and training,
                seed=seed,
                drop_last=bool(drop_last) and training,
                rank=rank,
                world_size=world_size,
            )
            sample = partial(chunks.sample, selection, seed)
            scaling = scaler_for(scaler, dataset._column_names())
            settings = Settings(layout, self.batch_size, scaling, seed, training, sample)
            transfer = transfer_to(self.device)
            feed = Feed(Producer(selection, plan, settings, pool, transfer, self._stats), prefetch)
            self._lifetime.feeds.append(feed)
            return plan, transfer, feed

        self._selection = train._selection
        self._plan, self._transfer, self._feed = start(train, training=True)
        _, transfer, feed = start(validation, training=False)
        self._cache = ValidationCache(feed, transfer, self._stats, cache_bytes)
        self.validation = _Validation(self._cache, self._lifetime)
        self._next: Position = (0, 0)  # Where the next loop starts.
        self._reached: Position = (0, 0)  # What follows the last batch delivered.
        self._loop: object = None  # The loop that may take batches.

    def __len__(self) -> int:
        """The batches in a whole epoch, the same on every rank."""
        return self._feed.length

    def __iter__(self) -> Iterator[Any]:
        self._lifetime.check()
        if self._default_ranks and self._plan.world_size == 1 and _ranks(None, None)[1] > 1:
            raise RuntimeError(
                "this loader was made before torch.distributed was initialised, so every rank would see "
                "every example. Make it afterwards (in Lightning: in train_dataloader), or pass world_size=1."
            )
        epoch, first = self._reached = self._next
        self._next = (epoch + 1, 0)
        self._loop = loop = object()
        length = len(self)
        try:
            for number in range(first, length):
                self._lifetime.check()
                if self._loop is not loop:
                    raise RuntimeError("this loop was ended by a newer loop, set_epoch or load_state_dict")
                self._transfer.pace()
                batch = self._transfer.receive(self._feed.get(epoch, number))
                self._reached = (epoch, number + 1) if number + 1 < length else (epoch + 1, 0)
                if number == first:
                    self._cache.prepare()
                yield batch
        finally:
            if self._loop is loop and self._lifetime.usable:
                self._feed.seek(self._next)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop take this epoch. If a loaded state stands in it, the position is kept."""
        epoch = whole_number("epoch", epoch, 0)
        self._move_to(self._next if epoch == self._next[0] else (epoch, 0))

    @property
    def sampler(self) -> Self:
        """The loader itself, for trainers that call `loader.sampler.set_epoch`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered, as plain JSON data, the same on every rank."""
        return state.write(self._reached, self._identity)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position. Raises `ValueError` for another loader's."""
        self._move_to(state.read(state_dict, self._identity, len(self)))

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

    def __reduce__(self) -> Any:
        raise TypeError("a BatchLoader cannot be pickled: save its state_dict(), or make one in each process")

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return state.identity(self._selection, self._plan)

    def _move_to(self, position: Position) -> None:
        self._next = self._reached = position
        self._loop = None


def _parts(train: Dataset, validation: Any, seed: int) -> tuple[Dataset, Dataset]:
    if not isinstance(train, Dataset):
        raise TypeError(f"train must be a dataset, such as loader.Jets(...), not {type(train).__name__}")
    if validation is None:
        return train, train.head(0)
    if isinstance(validation, Dataset):
        return train, validation
    if not isinstance(validation, Real) or not 0 <= float(validation) < 1:
        raise ValueError(f"validation must be a dataset or a fraction below 1, not {validation!r}")
    rest, part = train.split(1 - float(validation), float(validation), seed=seed)
    return rest, part


def _check_feature_order(train: Dataset, validation: Dataset) -> None:
    """Features go by position, so the same names in another order would be a silent mix-up."""
    names, theirs = train._column_names(), validation._column_names()
    if names != theirs and sorted(names) == sorted(theirs):
        raise ValueError("the validation data has the features in another order; set the order with columns=")


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        world_size = torch.distributed.get_world_size() if distributed else 1
    world_size = whole_number("world_size", world_size, 1)
    if rank is None and world_size > 1 and not distributed:
        raise ValueError("give rank along with world_size, or initialise torch.distributed first")
    if rank is None:
        rank = torch.distributed.get_rank() if world_size > 1 else 0
    if whole_number("rank", rank, 0) >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), not {rank}")
    return int(rank), world_size
