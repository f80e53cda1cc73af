"""Running a recursive function over a batch of trees, a level at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from loader.kinds.trees.batches import GeneralTreeBatch, PackedTreeBatch, PaddedTreeBatch, wrong_layout

Parts = Sequence[torch.Tensor]

# Padding reads copies of real nodes, its stand-ins. With only one, the backward pass would pile onto one row.
_STAND_INS = 16


class Children:
    """The children of one level's inner nodes, parent after parent, and siblings in their order.

    Attributes:
        values: every child's value: a tensor, or a tuple of them if the leaves were one.
        level: the parents' level. The roots are level 0.
    """

    def __init__(self, values: Any, level: int, count: int, parents: torch.Tensor | None) -> None:
        self.values = values
        self.level = level
        self._count = count
        self._parents = parents
        self._sides: tuple[Any, Any] | None = None

    @property
    def parents(self) -> torch.Tensor:
        """int64, for each child the row of its parent in this level."""
        if self._parents is not None:
            return self._parents
        return torch.arange(2 * self._count, device=_parts(self.values)[0].device) // 2

    @property
    def left(self) -> Any:
        """The value of each parent's left child, for binary trees."""
        return self._side(0)

    @property
    def right(self) -> Any:
        """The value of each parent's right child, for binary trees."""
        return self._side(1)

    def sum(self, x: Any = None) -> Any:
        """`x`, which has a row a child and is `values` by default, added up by parent."""
        x = self.values if x is None else x
        return _like(x, [self._sum(part) for part in _parts(x)])

    def _sum(self, x: torch.Tensor) -> torch.Tensor:
        x = x.long() if x.dtype == torch.bool else x
        if self._parents is None:
            return torch.add(*x.unflatten(0, (self._count, 2)).unbind(1))
        return x.new_zeros(self._count, *x.shape[1:]).index_add_(0, self._parents, x)

    def _side(self, side: int) -> Any:
        if self._parents is not None:
            raise ValueError("trees given by parents have no left and right: use values, parents and sum")
        if self._sides is None:
            pairs = [part.unflatten(0, (self._count, 2)).unbind(1) for part in _parts(self.values)]
            self._sides = (
                _like(self.values, [pair[0] for pair in pairs]),
                _like(self.values, [pair[1] for pair in pairs]),
            )
        return self._sides[side]


def fold(
    batch: PackedTreeBatch | GeneralTreeBatch,
    merge: Callable[[Any, Children], Any],
    leaves: Any,
    inner: Any = None,
    nodes: bool = False,
) -> Any:
    """Run the levels of a "packed" or "fixed" batch from the deepest up, and return the roots' values.

    It is differentiable, and never reads a tensor on the host. In padding, `merge` is shown detached copies
    of real nodes, and what it makes of them is dropped.

    Args:
        batch: a batch of trees. The default layout, "padded", is refused.
        merge: `merge(own, children)` returns the values of one level's inner nodes, in the form of `leaves`.
            `own` is that level's rows of `inner`. `children` has `values`, `parents`, `sum(x=None)` and
            `level`, and for binary trees `left` and `right`.
        leaves: the leaves' values, a row for each of `batch.leaves`: a tensor, or a tuple of them.
        inner: likewise for `batch.inner`, what `merge` needs to know of a node itself.
        nodes: also return the values of the inner nodes, a row for each of `batch.inner`.

    Returns:
        The roots' values, a row an example, or `(roots, inner values)`. Filler rows and padding are 0.
    """
    if isinstance(batch, PaddedTreeBatch):
        raise wrong_layout("fold", '"packed" or "fixed"', batch.layout)
    if not isinstance(batch, (PackedTreeBatch, GeneralTreeBatch)):
        raise ValueError(f'fold takes a batch of trees in the layout "packed" or "fixed", not {batch!r}')
    inner_sizes, padded = batch.inner_sizes, batch.layout == "fixed"
    leaf_parts = _aligned(leaves, "leaves", len(batch.leaf_mask))
    own = [] if inner is None else _aligned(inner, "inner", len(batch.inner_mask))

    parents: Sequence[torch.Tensor | None]
    if isinstance(batch, PackedTreeBatch):
        counts = [2 * size for size in inner_sizes[:-1]]
        slots, parents, arity = batch.children, [None] * len(counts), 2
    else:
        counts = [inner_sizes[level] + batch.leaf_sizes[level] for level in range(1, len(inner_sizes))]
        slots, parents, arity = batch.edges[0], batch.edges[1].split(counts) if counts else (), 1
    stand_ins: list[list[torch.Tensor]] = [[] for _ in leaf_parts]
    if padded:
        # The last real leaves are the children of the last real inner node, so padding mimics that node.
        # Copies of those leaves, the stand-ins, go in front of every level.
        slots = _past_stand_ins(slots, batch.inner_mask[:, None] if arity == 2 else slots >= 0)
        stand_ins = [[copies] for copies in _stand_ins(leaf_parts, batch.leaf_mask, arity)]
        rows = _past_stand_ins(torch.arange(sum(inner_sizes), device=slots.device), batch.inner_mask)
        pairs = zip(_stand_ins(own, batch.inner_mask, 1), own, strict=True)
        own = [torch.cat(pair).index_select(0, rows) for pair in pairs]

    leaf_levels = [part.split(batch.leaf_sizes) for part in leaf_parts]
    own_levels = [part.split(inner_sizes) for part in own]
    child_slots = slots.flatten().split(counts) if counts else ()
    merged: Parts = [part.detach()[:0] for part in leaf_parts]  # The deepest level has leaves only.
    found = [merged]

    def values_at(level: int, rows: torch.Tensor) -> Parts:
        joined = zip(stand_ins, merged, leaf_levels, strict=True)
        return [torch.cat([*front, part, ends[level]]).index_select(0, rows) for front, part, ends in joined]

    for level in reversed(range(len(counts))):
        values = _like(leaves, values_at(level + 1, child_slots[level]))
        result = merge(
            None if inner is None else _like(inner, [part[level] for part in own_levels]),
            Children(values, level, inner_sizes[level], parents[level]),
        )
        merged = _checked(result, leaf_parts, inner_sizes[level])
        if nodes:
            found.append(merged)

    tops = values_at(0, batch.roots + _STAND_INS if padded else batch.roots)
    roots = _like(leaves, [_masked(part, batch.mask, 0) for part in tops])
    if not nodes:
        return roots
    every = [torch.cat([level[k] for level in found[::-1]]) for k in range(len(leaf_parts))]
    if padded:
        every = [_masked(part, batch.inner_mask, 0) for part in every]
    return roots, _like(leaves, every)


def _parts(state: Any) -> Parts:
    return state if isinstance(state, (tuple, list)) else (state,)


def _like(state: Any, parts: Parts) -> Any:
    """`parts` as a tensor, a tuple or a named tuple, whichever `state` is."""
    if isinstance(state, torch.Tensor):
        return parts[0]
    return type(state)(*parts) if hasattr(state, "_fields") else tuple(parts)


def _described(parts: Parts) -> str:
    return ", ".join(str(tuple(p.shape)) if isinstance(p, torch.Tensor) else type(p).__name__ for p in parts)


def _aligned(state: Any, name: str, rows: int) -> Parts:
    """The parts of `state`, checked to have a row for each of the batch's field `name`."""
    parts = _parts(state)
    if not parts or not all(isinstance(part, torch.Tensor) and part.shape[:1] == (rows,) for part in parts):
        raise ValueError(
            f"{name} must be a tensor, or a tuple of them, with the {rows} rows of batch.{name}, "
            f"not {_described(parts)}"
        )
    return parts


def _checked(result: Any, leaf_parts: Parts, rows: int) -> Parts:
    """The parts of what `merge` returned, checked against those of the leaves."""
    parts, wanted = _parts(result), [(rows, *start.shape[1:]) for start in leaf_parts]
    if [part.shape if isinstance(part, torch.Tensor) else None for part in parts] != wanted:
        raise ValueError(
            "merge must return a row for each parent, in the form of the leaves' values: "
            f"{', '.join(map(str, wanted))} here, not {_described(parts)}"
        )
    return parts


def _stand_ins(parts: Parts, mask: torch.Tensor, count: int) -> Parts:
    """Detached copies of the last `count` real rows, over and over.

    Where the batch has no such node, floats are 1, which few functions make NaN of.
    """
    last = (torch.arange(len(mask), device=mask.device) * mask).amax(0, keepdim=True)
    rows = (last + 1 - count + torch.arange(_STAND_INS, device=mask.device) % count).clamp(min=0)
    copies, real = [part.detach().index_select(0, rows) for part in parts], mask.index_select(0, rows)
    return [_masked(part, real, 1) if part.is_floating_point() else part for part in copies]


def _past_stand_ins(rows: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """Shift `rows` past the stand-ins in front. Rows of padding point at the stand-ins in turn."""
    turns = torch.arange(rows.numel(), device=rows.device).view(rows.shape) % _STAND_INS
    return torch.where(real, rows + _STAND_INS, turns)


def _masked(values: torch.Tensor, mask: torch.Tensor, other: int) -> torch.Tensor:
    return torch.where(mask.view(-1, *[1] * (values.ndim - 1)), values, values.new_full((), other))
