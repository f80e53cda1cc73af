"""The saved position of a loader, and the checks that it belongs to this loader."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from loader.engine.plan import Plan
from loader.engine.queue import Position
from loader.engine.selection import Selection

_VERSION = 1
_MEANINGS = {
    "data": "the data (its files, their order or contents)",
    "selection": "the selection (cuts or splits)",
}


def identity(selection: Selection, plan: Plan) -> dict[str, Any]:
    """Everything that decides the order of examples, but the rank."""
    data = hashlib.sha256(selection.kind.fingerprint().encode())
    for part in (selection.first_ids, plan.sequential, plan.groups, plan.block_size):
        data.update(np.asarray(part, "<i8").tobytes())
    options = ("seed", "shuffle", "batch_size", "chunk_size", "drop_last", "world_size")
    return {
        "data": data.hexdigest()[:16],
        "selection": selection.digest(),
        "examples": len(selection),
        **{name: getattr(plan, name) for name in options},
    }


def write(position: Position, mine: dict[str, Any]) -> dict[str, Any]:
    return {"version": _VERSION, "epoch": position[0], "batch": position[1], **mine}


def read(state: Mapping[str, Any], mine: dict[str, Any], length: int) -> Position:
    """The position in a state, if the state is for the loader with this identity and length."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("this is not a loader state: it should be the result of state_dict()")
    if state["version"] != _VERSION:
        raise ValueError(
            f"the state has format version {state['version']!r}, and this level-loader reads version "
            f"{_VERSION}. Upgrade level-loader."
        )
    differences = [
        _MEANINGS.get(name) or f"{name} (saved {state.get(name)!r}, now {value!r})"
        for name, value in mine.items()
        if state.get(name) != value
    ]
    if differences:
        raise ValueError(f"the state was saved by another loader. What differs: {'; '.join(differences)}")
    epoch, batch = state.get("epoch"), state.get("batch")
    if type(epoch) is not int or type(batch) is not int or epoch < 0 or not 0 <= batch < max(length, 1):
        raise ValueError(f"the state is damaged: it is at epoch {epoch!r}, batch {batch!r} of {length}")
    return epoch, batch
