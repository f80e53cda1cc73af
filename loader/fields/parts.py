"""`by_size`: a padded batch, run as a few parts of like size that each have less padding."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.utils import _pytree as pytree

from loader.errors import warn, whole_number
from loader.fields import lengths as mask_lengths
from loader.fields.batch import UNSIGNED, Batch, map_leaves
from loader.fields.items import PARTICLES, WithCollections, is_packed
from loader.jit import kernel


def by_size(function: Callable[[Any], Any], batch: Any, groups: int = 4) -> Any:
    """`function(batch)`, computed on up to `groups` parts of a padded batch, which saves most of its padding.

    A part has the examples of like size, and is trimmed to their longest on every axis of items. The cuts
    between parts leave the fewest slots. On real items, values and gradients are those of `function(batch)`,
    if `function` is deterministic, ignores padding and does not mix rows. Batch norm in training mode does
    mix them. No tensor is read from the device.

    Args:
        function: returns a tensor with a row an example, or a tuple or dict of those. A dict's entry that is
            named after a collection, such as "tracks.origin" or "particles.score", is (rows, slots, ...).
        batch: a padded or fixed batch with particles or collections.

    Returns:
        The same structure for the whole batch, in its order. Per-item results are padded back with 0.
    """
    groups = whole_number("groups", groups, 1)
    masks = _checked_masks(batch)
    _warn_of_module(getattr(function, "__self__", function))
    lengths = np.stack([_lengths(mask) for mask in masks.values()], axis=1)
    parts = split_by_size(lengths, groups)
    order = np.concatenate(parts)
    there, back = torch.from_numpy(np.stack([order, order.argsort()])).to(batch.ids.device, non_blocking=True)
    results = []
    for rows, index in zip(parts, there.split(list(map(len, parts))), strict=True):
        slots = dict(zip(masks, lengths[rows].max(axis=0, initial=1).tolist(), strict=True))
        results.append(function(_part(batch, rows, index, slots)))
    join = partial(_joined, parts, {name: mask.shape[1] for name, mask in masks.items()}, back)
    return pytree.tree_map_with_path(join, *results)


def split_by_size(lengths: np.ndarray, groups: int) -> list[np.ndarray]:
    """The rows of each part, smallest first, for `lengths` of shape (rows, axes).

    Rows are sorted by their total, and cut only where their lengths change.
    """
    order = np.lexsort((*lengths.T, lengths.sum(axis=1)))
    ordered = np.maximum(lengths[order], 1).astype(np.int64)
    firsts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)])
    edges, groups = np.append(firsts, len(order)), min(groups, len(firsts))
    costs = np.full((groups + 1, len(edges)), np.iinfo(np.int64).max // 2)
    starts = np.zeros_like(costs)
    _cheapest_cuts(ordered[firsts], edges, np.empty(lengths.shape[1], np.int64), costs, starts)
    cuts = [len(firsts)]
    for count in range(int(costs[:, -1].argmin()), 0, -1):
        cuts.append(starts[count, cuts[-1]])
    return [order[low:high] for low, high in pairwise(edges[cuts[::-1]])]


@kernel
def _cheapest_cuts(
    lengths: np.ndarray, edges: np.ndarray, longest: np.ndarray, costs: np.ndarray, starts: np.ndarray
) -> None:
    """Dynamic programming over runs of equal rows. Run i has `lengths[i]`, and starts at row `edges[i]`.

    `costs[k, end]` becomes the fewest slots that the runs before `end` take in k parts, and `starts[k, end]`
    the first run of the last of those parts.
    """
    costs[0, 0] = 0
    for end in range(1, len(edges)):
        longest[:] = 0
        for start in range(end - 1, -1, -1):
            width = 0
            for axis in range(len(longest)):
                longest[axis] = max(longest[axis], lengths[start, axis])
                width += longest[axis]
            for count in range(1, len(costs)):
                cost = costs[count - 1, start] + width * (edges[end] - edges[start])
                if cost < costs[count, end]:
                    costs[count, end], starts[count, end] = cost, start


def _checked_masks(batch: Any) -> dict[str, torch.Tensor]:
    if not isinstance(batch, Batch):
        raise TypeError(f"by_size takes a function and then a loader's batch, not {type(batch).__name__}")
    if is_packed(batch):
        raise ValueError('a packed batch has no padding for by_size to save; use layout="padded"')
    if not (masks := batch._item_masks()):
        name = type(batch).__name__
        raise ValueError(f"by_size takes batches of Particles, or of a Table with collections, not a {name}")
    return masks


def _warn_of_module(module: Any) -> None:
    if isinstance(module, DistributedDataParallel) and module.will_sync_module_buffers():
        warn(
            "DistributedDataParallel sends its buffers on every call, and by_size may make more calls on "
            "one rank than on another, which would hang. Call by_size inside the wrapped module's forward."
        )
    if isinstance(module, torch.nn.Module) and any(
        isinstance(layer, _BatchNorm) and layer.training for layer in module.modules()
    ):
        warn(
            "The model has batch norm, which by_size shows examples of like size together. That changes the "
            "results, and costs accuracy. Use layer norm, or budget= in place of by_size."
        )


def _lengths(mask: torch.Tensor) -> np.ndarray:
    """Only a mask that the user has made or changed on the device has to be read from there."""
    found = mask_lengths.known(mask)
    return _lengths(mask.cpu()) if found is None else found


def _part(batch: WithCollections, rows: np.ndarray, index: torch.Tensor, slots: Mapping[str, int]) -> Batch:
    """These rows, which `index` has on the device, with so many slots on each axis."""
    total = len(batch.ids)

    def taken(length: int | None, dimension: int, value: Any) -> Any:
        def take(leaf: Any) -> Any:
            if getattr(leaf, "shape", ())[:1] != (total,):
                return leaf
            leaf = leaf if length is None else leaf[(slice(None),) * dimension + (slice(length),)]
            return leaf[rows] if isinstance(leaf, np.ndarray) else _select_rows(leaf, index)

        return map_leaves(take, value)

    def own(path: str, value: Any) -> Any:
        return taken(slots[PARTICLES] if path in batch._per_particle else None, 1, value)

    def items(name: str, collection: Batch) -> Batch:
        fields = vars(collection).items()
        return type(collection)(
            **{field: taken(slots[name], 1 + (field == "edge_index"), value) for field, value in fields}
        )

    fields = {}
    for name, value in vars(batch).items():
        if name == "collections":
            fields[name] = {key: items(key, collection) for key, collection in value.items()}
        elif name == "columns":
            fields[name] = {key: own(f"columns.{key}", column) for key, column in value.items()}
        else:
            fields[name] = own(name, value)
    return type(batch)(**fields)


def _joined(
    parts: list[np.ndarray], slots: Mapping[str, int], back: torch.Tensor, path: Any, *results: Any
) -> torch.Tensor | None:
    """One leaf of the parts' results, for the whole batch. `slots` has the batch's own on each axis."""
    if all(result is None for result in results):
        return None
    name = f"the result{pytree.keystr(path)}"
    for rows, result in zip(parts, results, strict=True):
        if not isinstance(result, torch.Tensor) or result.shape[:1] != (len(rows),):
            found = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
            raise ValueError(
                f"by_size needs tensors with a row an example, but for {len(rows)} rows {name} is {found}. "
                "Take the mean of a loss afterwards."
            )
    axis, dot, _ = str(getattr(path[-1], "key", "") if path else "").partition(".")
    cure = f'Return a per-item result in a dict, under a name such as "{next(iter(slots))}.score".'
    if dot and axis in slots and results[0].ndim > 1:
        results = tuple(_padded(result, slots[axis]) for result in results)
        cure = "Only its first axis of items is padded back; pad or reduce the others in the function."
    if len(shapes := {tuple(result.shape[1:]) for result in results}) > 1:
        raise ValueError(f"{name} has rows of the shapes {sorted(shapes)} in the parts of by_size. {cure}")
    return _select_rows(torch.cat(results), back.to(results[0].device))


def _select_rows(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    if tensor.dtype in UNSIGNED:
        return tensor.view(UNSIGNED[tensor.dtype]).index_select(0, index).view(tensor.dtype)
    return tensor.index_select(0, index)


def _padded(result: torch.Tensor, slots: int) -> torch.Tensor:
    return torch.nn.functional.pad(result, (0, 0) * (result.ndim - 2) + (0, slots - result.shape[1]))
