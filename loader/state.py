"""The saved position of a loader, and the checks that it belongs to this loader."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cached_property
from typing import Any

from loader.engine import version1
from loader.engine.epochs import MOST_CURSORS, Epochs
from loader.engine.fingerprint import data_digest, probe
from loader.engine.options import ORDER_VERSION, Position, Run, Schedule

_MEANINGS = {
    "data": "the data (its files, their order or contents)",
    "selection": "the selection (cuts or splits)",
    "resampled": "the resampling (its size or weights)",
}
# A state goes on under another batch size or number of ranks, but not under others of these.
_FIXED = ("seed", "shuffle", "chunk_size", "drop_last")


class States:
    """Writes and reads the states of one loader. `own_chunk_size` is whether the user chose it."""

    def __init__(self, epochs: Epochs, schedule: Schedule, own_chunk_size: bool) -> None:
        self._epochs = epochs
        self._schedule = schedule
        self._own_chunk_size = own_chunk_size

    def write(self, position: Position) -> dict[str, Any]:
        state = {"epoch": position.epoch, "batch": position.batch, **_fields(position.schedule)}
        if position.schedule.version == 1:
            return state | self._identity_1
        earlier = [{"batch": run.batches, **_fields(run.schedule)} for run in position.earlier]
        return state | self._identity | {"earlier": earlier, "classes": self._classes(position)}

    def read(self, state: Mapping[str, Any]) -> Position:
        """The position in a state, if that is for the same examples in the same order."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError("this is not a loader state: it should be the result of state_dict()")
        if state["version"] not in (1, ORDER_VERSION):
            raise ValueError(
                f"the state has format version {state['version']!r}, and this level-loader reads versions "
                f"up to {ORDER_VERSION}. Upgrade level-loader."
            )
        position = _position(state)
        mine, saved = self._schedule, position.schedule
        identity = self._identity_1 if saved.version == 1 else self._identity
        expected = {
            "resampled": self._resampled,
            **identity,
            **{name: getattr(mine, name) for name in _FIXED},
        }
        if saved.version == 1 and not self._own_chunk_size:  # The default was another then.
            del expected["chunk_size"]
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
        if (saved.batch_size, saved.world_size) == (mine.batch_size, mine.world_size):
            return position
        return position.handed_to(mine)

    def _check_range(self, position: Position) -> None:
        runs = [*position.earlier, Run(position.schedule, position.batch)]
        for number, (schedule, batch) in enumerate(runs):
            length = self._epochs.length(Position(schedule, earlier=position.earlier[:number]))
            if batch >= max(length, 1):
                raise ValueError(f"the state is damaged: it is at batch {batch} of {length}")

    def _classes(self, position: Position) -> str | None:
        return self._epochs.survey(position).digest() if self._epochs.needs_survey(position) else None

    @cached_property
    def _view(self) -> dict[str, Any]:
        return {"selection": self._epochs.selection.digest(), "examples": len(self._epochs.selection)}

    @cached_property
    def _identity_1(self) -> dict[str, Any]:
        selection = self._epochs.selection
        return {"data": data_digest(selection, selection.kind.fingerprint()), **self._view}

    @cached_property
    def _identity(self) -> dict[str, Any]:
        selection = self._epochs.selection
        data = data_digest(
            selection, f"{selection.block_size} {selection.kind.fingerprint() or probe(selection.kind)}"
        )
        return {"data": data, **self._view, "resampled": self._resampled}

    @cached_property
    def _resampled(self) -> str | None:
        if self._epochs.resampling is None:
            return None
        size, chances = self._epochs.resampling
        return f"{size} by {hashlib.sha256(chances.data).hexdigest()[:16]}"


def _fields(schedule: Schedule) -> dict[str, Any]:
    return {
        name: value for name, value in asdict(schedule).items() if name != "cursors" or schedule.version > 1
    }


def _position(state: Mapping[str, Any]) -> Position:
    try:
        earlier = tuple(Run(_schedule(run), _count(run["batch"])) for run in state.get("earlier", ()))
        return Position(_schedule(state), _count(state["epoch"]), _count(state["batch"]), earlier)
    except (KeyError, TypeError) as error:
        raise ValueError(f"the state is damaged: {type(error).__name__}: {error}") from None


def _schedule(saved: Mapping[str, Any]) -> Schedule:
    if saved["version"] == 1:
        saved = {**saved, "cursors": version1.CURSORS}
    for field in fields(Schedule):
        value = saved[field.name]
        if type(value) is not field.type or (field.type is int and field.name != "seed" and value < 1):
            raise TypeError(f"{field.name} is {value!r}")
    if saved["cursors"] > MOST_CURSORS:
        raise TypeError(f"cursors is {saved['cursors']!r}")
    return Schedule(**{field.name: saved[field.name] for field in fields(Schedule)})


def _count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise TypeError(f"{value!r} is no count of epochs or batches")
    return value
