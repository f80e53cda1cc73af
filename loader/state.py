"""The saved position of a loader, and the checks that it belongs to this loader."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from loader.columns.kind import ColumnKind
from loader.kind import has_sizes
from loader.order import version1
from loader.order.budget import Budget
from loader.order.epochs import MOST_CURSORS, Epochs
from loader.order.fingerprint import data_digest, probe
from loader.order.position import ORDER_VERSION, Position, Run, Schedule
from loader.runtime import sizing

_MEANINGS = {
    "data": "the data (its files, their order or contents, or a table's number of features)",
    "members": "the data (the tree or key that is read from its files)",
    "selection": "the selection (cuts or splits)",
    "resampled": "the resampling (its size or weights)",
    "sizes": "the examples' sizes (cuts on items, max_length, max_particles or how trees are made)",
}
# The fields of a schedule that every state has. "block_size" is written only if kept columns lowered it.
_REQUIRED = [field for field in fields(Schedule) if field.name not in ("block_size", "budget")]
# The version of a state that involves a budget. Its order is that of ORDER_VERSION.
_BUDGET_VERSION = 3


class States:
    """Writes and reads the states of one loader. `own_chunk_size` is whether the user chose it.

    The default sizes of chunks and reads depend on the release and on the kept columns. So a state records
    its own, and a loader that resumes from it keeps those.
    """

    def __init__(self, epochs: Epochs, schedule: Schedule, own_chunk_size: bool) -> None:
        self._epochs = epochs
        self._schedule = schedule
        self._fixed = ["seed", "shuffle", *["chunk_size"] * own_chunk_size, "drop_last"]

    def write(self, position: Position) -> dict[str, Any]:
        state = {"epoch": position.epoch, "batch": position.batch, **self._fields(position.schedule)}
        state |= self._identity(position.schedule)
        if position.schedule.version == 1:
            return state
        if self._members is not None:
            state["members"] = self._members
        if position.schedule.budget is not None:
            state["sizes"] = self._sizes
        if position.schedule.budget or any(run.schedule.budget for run in position.earlier):
            state["version"] = _BUDGET_VERSION
        return state | {"earlier": self._earlier(position), "classes": self._classes(position)}

    def read(self, state: Mapping[str, Any]) -> Position:
        """The position in a state. It raises unless the state is for the same examples in the same order."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError("this is not a loader state: it should be the result of state_dict()")
        if state["version"] not in (1, ORDER_VERSION, _BUDGET_VERSION):
            raise ValueError(
                f"the state has format version {state['version']!r}, and this level-loader reads versions "
                f"up to {_BUDGET_VERSION}. Upgrade level-loader."
            )
        position = self._position(state)
        mine, saved = self._schedule, position.schedule
        expected = {
            "resampled": self._resampled,
            **self._identity(saved),
            **{name: getattr(mine, name) for name in self._fixed},
        }
        if "members" in state and self._members is not None:
            expected["members"] = self._members
        if saved.budget is not None and position.batch:
            expected["sizes"] = self._sizes
        differences = [
            _MEANINGS.get(name) or f"{name} (saved {state.get(name)!r}, now {value!r})"
            for name, value in expected.items()
            if state.get(name) != value
        ]
        if not differences and state.get("classes") != self._classes(position):
            differences = ["the labels"]
        if differences:
            raise ValueError(f"the state was saved by another loader. What differs: {'; '.join(differences)}")
        self._check_range(position)
        if _batching(saved) == _batching(mine):
            return position
        by_size = saved.budget is not None and position.batch
        return position.handed_to(mine, sizing.delivered(self._epochs, position) if by_size else ())

    def sharing(self, position: Position) -> dict[str, Any]:
        """The settings that all ranks must agree on from this position on, by their names in messages.

        A setting that has no effect, such as the seed of a loader that does not shuffle, is `None`.
        """
        schedule, epochs = position.schedule, self._epochs
        random = schedule.shuffle or epochs.resampling is not None
        streamed = schedule.shuffle and not schedule.holds(schedule.share(epochs.size))
        epoch_matters = streamed or epochs.resampling is not None or bool(position.earlier)
        return {
            "files, their order or contents": self._contents,
            "tree or key": self._members,
            "number of examples": len(epochs.selection),
            "cuts or splits": self._selection,
            "resampling": self._resampled,
            "places of the classes": self._classes(position),
            "seed": schedule.seed if random else None,
            "shuffle": schedule.shuffle,
            "batch_size": None if schedule.budget else schedule.batch_size,
            "budget, or the examples' sizes": schedule.budget and [*schedule.budget, epochs.length(position)],
            "drop_last": schedule.drop_last,
            "chunk_size": min(schedule.chunk_size, epochs.size) if schedule.shuffle else None,
            "examples in a read": min(epochs.block_size(schedule), epochs.size) if schedule.shuffle else None,
            "open files": schedule.cursors if streamed and epochs.selection.sequential.any() else None,
            "state version": schedule.version if schedule.shuffle else None,
            "epoch": position.epoch if epoch_matters else None,
            "batch": position.batch,
            "earlier runs": self._earlier(position),
        }

    def _earlier(self, position: Position) -> list[dict[str, Any]]:
        return [
            {"batch": batch, **self._fields(schedule), **({"delivered": list(rows)} if rows else {})}
            for schedule, batch, rows in position.earlier
        ]

    def _fields(self, schedule: Schedule) -> dict[str, Any]:
        found = {field.name: getattr(schedule, field.name) for field in _REQUIRED}
        if schedule.version == 1:
            del found["cursors"]
        if (size := self._epochs.block_size(schedule)) != self._epochs.selection.kind.block_size:
            found["block_size"] = size
        if schedule.budget is not None:
            found["budget"] = schedule.budget._asdict()
        return found

    def _position(self, state: Mapping[str, Any]) -> Position:
        selection = self._epochs.selection
        # Release 0.2.0 wrote no "block_size", but its "data" digest shows whether it used this view's.
        unstated = selection.block_size
        if "block_size" in state or state.get("data") != self._data(unstated):
            unstated = selection.kind.block_size

        def schedule(saved: Mapping[str, Any]) -> Schedule:
            size = saved.get("block_size", unstated)
            if type(size) is not int or size < 1:
                raise TypeError(f"block_size is {size!r}")
            return replace(_schedule(saved), block_size=None if size == selection.block_size else size)

        def run(saved: Mapping[str, Any]) -> Run:
            delivered = tuple(map(_count, saved.get("delivered", ())))
            found = Run(schedule(saved), _count(saved["batch"]), delivered)
            if len(found.delivered) != (found.schedule.world_size if found.schedule.budget else 0):
                raise TypeError(f"delivered is {found.delivered!r}")
            return found

        try:
            earlier = tuple(map(run, state.get("earlier", ())))
            return Position(schedule(state), _count(state["epoch"]), _count(state["batch"]), earlier)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"the state is damaged: {type(error).__name__}: {error}") from None

    def _check_range(self, position: Position) -> None:
        runs = [*position.earlier, Run(position.schedule, position.batch)]
        for number, (schedule, batch, delivered) in enumerate(runs):
            start = Position(schedule, earlier=position.earlier[:number])
            length, rows = self._epochs.length(start), self._epochs.rows_at(start)
            if delivered and (sum(delivered) >= rows or max(delivered) > schedule.share(rows)):
                raise ValueError(
                    f"the state is damaged: its ranks have delivered {list(delivered)} of {rows}"
                )
            if batch >= max(length, 1):
                raise ValueError(f"the state is damaged: it is at batch {batch} of {length}")

    def _classes(self, position: Position) -> str | None:
        return self._epochs.survey(position).digest() if self._epochs.needs_survey(position) else None

    def _identity(self, schedule: Schedule) -> dict[str, Any]:
        """The entries of a state that identify the data and the view."""
        selection = self._epochs.selection
        view = {"selection": self._selection, "examples": len(selection)}
        if schedule.version == 1:
            return {"data": data_digest(selection, self._fingerprint), **view}
        return {"data": self._data(self._epochs.block_size(schedule)), **view, "resampled": self._resampled}

    def _data(self, block_size: int) -> str:
        return data_digest(self._epochs.selection, f"{block_size} {self._fingerprint or self._probe}")

    @cached_property
    def _contents(self) -> str:
        """Like `_data`, but without the size of reads, which `sharing` reports separately."""
        selection = self._epochs.selection
        layout = selection.first_ids.tolist(), selection.sequential.tolist(), selection.groups.tolist()
        return _digest(f"{layout} {self._fingerprint or self._probe}".encode())

    @cached_property
    def _fingerprint(self) -> str:
        return self._epochs.selection.kind.fingerprint()

    @cached_property
    def _probe(self) -> str:
        return probe(self._epochs.selection.kind)

    @cached_property
    def _selection(self) -> str:
        return self._epochs.selection.digest()

    @cached_property
    def _members(self) -> str | None:
        kind = self._epochs.selection.kind
        members = kind.members() if isinstance(kind, ColumnKind) else []
        return _digest(repr(members).encode()) if any(members) else None

    @cached_property
    def _sizes(self) -> str | None:
        kind = self._epochs.selection.kind
        rules = kind.size_rules() if isinstance(kind, ColumnKind) else ""
        return sizing.digest(self._epochs, rules) if has_sizes(kind) else None

    @cached_property
    def _resampled(self) -> str | None:
        if self._epochs.resampling is None:
            return None
        size, chances = self._epochs.resampling
        return f"{size} by {_digest(chances.data)}"


def _batching(schedule: Schedule) -> tuple[Any, ...]:
    """What decides the number of batches. If a state differs in it, the rest of its epoch is replanned."""
    by_size = schedule.budget and (schedule.budget, schedule.chunk_size)
    return schedule.batch_size, schedule.world_size, by_size


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _schedule(saved: Mapping[str, Any]) -> Schedule:
    if saved["version"] == 1:
        saved = {**saved, "cursors": version1.CURSORS}
    if saved["version"] == _BUDGET_VERSION:
        saved = {**saved, "version": ORDER_VERSION}
    budget = Budget(**saved["budget"]) if "budget" in saved else None
    if budget is not None and not budget.is_valid():
        raise TypeError(f"budget is {saved['budget']!r}")
    for field in _REQUIRED:
        value = saved[field.name]
        if type(value) is not field.type or (field.type is int and field.name != "seed" and value < 1):
            raise TypeError(f"{field.name} is {value!r}")
    if saved["cursors"] > MOST_CURSORS:
        raise TypeError(f"cursors is {saved['cursors']!r}")
    return Schedule(**{field.name: saved[field.name] for field in _REQUIRED}, budget=budget)


def _count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise TypeError(f"{value!r} is no count of epochs or batches")
    return value
