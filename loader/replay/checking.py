"""Comparing a graph's first replay with the eager step, with allowance for nondeterministic kernels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from loader.fields.batch import map_leaves
from loader.replay.checkpoint import Checkpoint, on_host
from loader.replay.tracing import storage_id

# The error allowed, relative to a result or a gradient, or to the step's change in any other tensor.
TOLERANCE = 0.01
HALF_PRECISION_TOLERANCE = 0.1
# Adam turns a gradient that is only rounding error into a full update of either sign. So where there is
# rounding error, the weights are compared all together and loosely, and so is the other state.
_NOISY_STATE_TOLERANCE = 0.5


class _Gap(NamedTuple):
    """Two L1 norms for one tensor: of the replay's error, and of what the eager step made or changed."""

    error: float
    scale: float


def check_replay(
    replay: Callable[[], Any],
    eager: Callable[[], Any],
    start: Checkpoint,
    parameters: list[torch.Tensor],
    tolerance: float,
) -> tuple[Any, str | None]:
    """Replay, go back to `start`, and take the eager step. Returns its result, and what differed, if any."""
    results = _tensors_on_host(replay())
    gradients = _tensors_on_host([parameter.grad for parameter in parameters])
    memory = {key: on_host(live) for key, (live, _) in start.memory.items()}
    start.restore()
    result = eager()
    outputs = {
        "result": _gaps(results, _tensors_on_host(result)),
        "gradients": _gaps(gradients, _tensors_on_host([parameter.grad for parameter in parameters])),
    }
    state: dict[str, list[_Gap]] = {"weights": [], "state": []}
    weights = set(map(storage_id, parameters))
    for key, (live, before) in start.memory.items():
        gap = _gap(memory.pop(key), on_host(live), before)
        if gap.scale or key in weights:  # What only the replay changes is the graph's own memory.
            state["weights" if key in weights else "state"].append(gap)
    return result, _difference(outputs, state, tolerance)


def _difference(outputs: dict[str, list[_Gap]], state: dict[str, list[_Gap]], tolerance: float) -> str | None:
    """The first group of tensors whose error is too large. Small errors anywhere count as rounding."""
    differing, noisy = [], False
    for name, gaps in (outputs | state).items():
        # A tensor that should be zero is all rounding error, so it is measured against the largest.
        floor = tolerance * max((gap.scale for gap in gaps), default=0)
        close = [gap.error <= tolerance * max(gap.scale, floor) for gap in gaps]
        noisy |= any(gap.error and is_close for gap, is_close in zip(gaps, close, strict=True))
        if not all(close):
            differing.append(name)
    for name in differing:
        if name in outputs or not noisy:
            return name
        error, scale = map(sum, zip(*state[name], strict=True))
        if error > _NOISY_STATE_TOLERANCE * scale:
            return name
    return None


def _tensors_on_host(value: Any) -> list[torch.Tensor]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return [on_host(leaf).to_dense() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _gaps(replayed: list[torch.Tensor], eager: list[torch.Tensor]) -> list[_Gap]:
    if [tensor.shape for tensor in replayed] != [tensor.shape for tensor in eager]:
        return [_Gap(math.inf, 0)]
    return [_gap(one, other, torch.zeros(())) for one, other in zip(replayed, eager, strict=True)]


def _gap(replayed: torch.Tensor, eager: torch.Tensor, before: torch.Tensor) -> _Gap:
    """NaNs and infinities are left out, unless only one of the two steps has any."""
    wide = torch.complex128 if eager.is_complex() else torch.float64
    replayed, eager, before = replayed.to(wide), eager.to(wide), before.to(wide)
    alike = replayed.isfinite().all() == eager.isfinite().all()
    return _Gap(_norm(replayed - eager) if alike else math.inf, _norm(eager - before))


def _norm(values: torch.Tensor) -> float:
    return values.abs().nan_to_num(0, 0).sum().item()
