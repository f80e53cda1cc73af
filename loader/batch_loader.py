"""The public loader: its arguments, its epochs and its lifetime."""

from collections.abc import Iterator, Mapping
from numbers import Real
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import torch

from loader import ranks
from loader.dataset import Dataset
from loader.errors import warn, whole_number
from loader.order.position import Position
from loader.rank_check import LoopCheck
from loader.runtime.building import Transform
from loader.runtime.cache import DEFAULT_CACHE_BYTES, ValidationCache
from loader.runtime.device import resolve
from loader.runtime.lifetime import Lifetime
from loader.runtime.loops import Loops, Stepped
from loader.stages import Options, Planned, Stages
from loader.state import States


class _Validation:
    """The validation batches: sized, by ascending id, and the same in every pass."""

    def __init__(self, stages: Stages, planned: Planned, cache: ValidationCache, lifetime: Lifetime) -> None:
        self._stages, self._planned = stages, planned
        self._cache = cache
        self._lifetime = lifetime
        self._states = States(planned.epochs, planned.schedule, stages.options.chunk_size is not None)

    def __len__(self) -> int:
        return self._cache.length

    def __iter__(self) -> Iterator[Any]:
        self._lifetime.check()
        self._cache.prepare()
        start, notices = Position(self._planned.schedule), self._stages.notices
        stepped = _check_loop(self._states, start, self._stages.rank) if len(self) else None
        for number in range(len(self)):
            self._lifetime.check()
            batch = self._cache.get(number)
            notices.warn()
            yield batch
            if stepped is not None:
                stepped(number + 1 == len(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} validation batches of {self._planned.dataset!r}>"


class BatchLoader:
    """Batches for training, made in the background. Each loop over it takes the next epoch.

    Args:
        train: the dataset.
        validation: a dataset, or the fraction of `train` to set aside. Its batches are `.validation`,
            which is empty without one.
        batch_size: rows in a batch, on each rank. It is 128 unless there is a `budget`.
        budget: in place of `batch_size`, fill each batch up to so many particles, nodes and items of
            collections. With it, "fixed" is one packed shape.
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
        batch_size: as given, or `None` under a budget.
        batch_sampler: `None`. Lightning expects it of whatever has a `sampler`.
    """

    batch_sampler = None

    def __init__(
        self,
        train: Dataset,
        validation: Dataset | float | None = None,
        *,
        batch_size: int | None = None,
        budget: int | None = None,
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
        options = Options(
            batch_size=batch_size,
            budget=budget,
            layout=layout,
            scaler=scaler,
            device=device,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            chunk_size=chunk_size,
            prefetch=prefetch,
            threads=threads,
            cache_bytes=cache_bytes,
            rank=rank,
            world_size=world_size,
            transform=transform,
        ).checked()
        self.batch_size = options.batch_size
        self.device = resolve(device)
        self._datasets = train, validation = _parts(train, validation, options.seed)
        train._check_validation(validation)
        self._stages = stages = Stages(options, self.device, *ranks.resolve(rank, world_size))

        self._planned = planned = stages.plan(train, training=True)
        feed = stages.feed(planned)
        self._loops = Loops(feed, stages.transfer, Position(planned.schedule))
        self._states = States(planned.epochs, planned.schedule, chunk_size is not None)

        planned = stages.plan(validation, training=False, shape=planned.shape)
        validating = stages.feed(planned)
        room = DEFAULT_CACHE_BYTES if options.cache_bytes is None else options.cache_bytes
        self._cache = ValidationCache(validating, planned.schedule, stages.transfer, stages.stats, room)
        self._lifetime = Lifetime(stages.pool, [feed, validating])
        self.validation = _Validation(stages, planned, self._cache, self._lifetime)

    def __len__(self) -> int:
        """The batches in a whole epoch, the same on every rank."""
        return self._planned.epochs.length(Position(self._planned.schedule))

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

        The batch size, the budget and the number of ranks may have changed. The next loop then has
        exactly the examples of that epoch that were not delivered yet.
        """
        self._loops.move_to(self._states.read(state_dict))

    def stats(self) -> dict[str, float]:
        """Totals so far, for training and validation together.

        `blocks_read` and `batches_built` include work done ahead. `queue_peak` is the most batches
        that waited in a queue, and `wait_seconds` how long loops waited for one. `cache_device_bytes`
        and `cache_host_bytes` are the size of the validation cache.
        """
        return self._stages.stats.snapshot()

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
        size = self.batch_size or f"up to {self._stages.options.budget:,} items"
        return (
            f"<BatchLoader: {len(self):,} training and {len(self.validation):,} validation batches "
            f"of {size} on {self.device}>"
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
        return {"datasets": self._datasets, "options": vars(self._stages.options), "state": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        BatchLoader.__init__(self, *saved["datasets"], **saved["options"])
        self.load_state_dict(saved["state"])

    def _check_ranks(self, start: Position) -> Stepped | None:
        if self._stages.options.world_size is None and self._stages.world_size == 1 < ranks.in_group()[1]:
            raise RuntimeError(
                "this loader was made before torch.distributed was initialised, so every rank would see "
                "every example. Make it afterwards (in Lightning: in setup), or pass world_size=1."
            )
        return _check_loop(self._states, start, self._stages.rank)


def _check_loop(states: States, start: Position, rank: int) -> Stepped | None:
    """Start comparing a loop with the other ranks', if it is shared among those of the process group."""
    world_size = start.schedule.world_size
    if world_size == 1 or ranks.in_group() != (rank, world_size):
        return None
    return LoopCheck(states, states.sharing(start)).step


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
