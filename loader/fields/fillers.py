"""A fixed batch with no examples."""

from functools import partial
from typing import Any

import numpy as np
import torch

from loader.fields.batch import Batch, map_leaves

_MINUS_ONE = ("ids", "positions", "links")
_OWNERS = ("example_index", "jet_index")
# How a tree's slots are joined. Any wiring of the right shape serves when all slots are padding.
_WIRING = ("roots", "children", "parents", "edges")


def emptied(like: Batch) -> Batch:
    """A batch on the CPU in the shape of `like`, of filler rows alone."""
    fields: dict[str, Any] = {}
    for name, value in vars(like).items():
        if name == "collections":
            fields[name] = {key: emptied(items) for key, items in value.items()}
        elif name in _WIRING:
            fields[name] = value.to("cpu", copy=True)
        elif name in _OWNERS:
            fields[name] = _filled(len(vars(like)["offsets"]) - 2, value)
        else:
            fields[name] = map_leaves(partial(_filled, -1 if name in _MINUS_ONE else 0), value)
    if "offsets" in fields:
        fields["offsets"][-1] = len(fields["features"])
    return type(like)(**fields)


def _filled(fill: int, leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return np.full_like(leaf, None) if leaf.dtype == object else np.zeros_like(leaf)
    return torch.full_like(leaf, fill, device="cpu") if isinstance(leaf, torch.Tensor) else leaf
