"""What `inspect` says of the sizes of examples, and of how much of a batch each layout would fill."""

import math
from typing import Any, NamedTuple

import numpy as np

from loader.cli.terminal import extent, line, some
from loader.columns.kind import ColumnKind
from loader.fields.block import Block
from loader.fields.parts import split_by_size
from loader.kinds.particles.kind import ParticleKind
from loader.kinds.trees.kind import TreeKind
from loader.order.budget import Budget
from loader.order.random import permutation
from loader.runtime.passes import sample

_SAMPLE_SIZE = 4096
_MOST_BATCHES = 4096
_GROUPS = 4  # The default of `by_size`.
_WELL_FILLED = 0.75


class Batching(NamedTuple):
    """The loader's keywords that the report is for."""

    batch_size: int
    chunk_size: int | None
    budget: int | None


def sample_of(dataset: Any, batch_size: int) -> Block:
    selection = dataset._selection
    return sample(selection, 0, max(min(_SAMPLE_SIZE, selection.kind.chunk_size), batch_size))


def shuffled_batches(count: int, batch_size: int) -> np.ndarray:
    """The rows of some whole batches of `count` shuffled examples, as (batches, rows)."""
    size = min(batch_size, count)
    return permutation(count, 0)[: min(count // size, _MOST_BATCHES) * size].reshape(-1, size)


def report_collections(kind: ColumnKind, block: Block) -> None:
    collections = kind.collections
    for (name, fields), lengths in zip(collections.each.items(), collections.sizes(block), strict=True):
        kept = [column.name for column in fields.members.kept]
        roles = f"features {some(fields.matrix.names(), 8)}{f'; kept {some(kept, 8)}' if kept else ''}"
        line("items", f"{name}: {extent(lengths)}; {roles}")


def report_fill(dataset: Any, block: Block, batching: Batching) -> None:
    """Print the sizes, the fill under a budget and, except for trees, which report their own, by layout."""
    kind: ColumnKind = dataset._kind
    sizes = kind.example_sizes(block)
    if not sizes.any():
        return
    median, most, largest = np.quantile(sizes, [0.5, 0.99, 1], method="inverted_cdf")
    line("sizes", f"median {median:,}, 99% up to {most:,}, largest {largest:,}, in {len(sizes):,} examples")
    limit = batching.budget or 2 ** math.ceil(math.log2(max(batching.batch_size * sizes.mean(), largest)))
    rows = min(batching.chunk_size or kind.chunk_size, len(dataset))
    batches = Budget.of(limit, sizes, len(sizes) if len(sizes) < len(dataset) else 0).batches(rows)
    filled = sizes.clip(max=limit).mean() * rows / batches / limit
    budget = f"{filled:.0%} full at budget={limit}, with {rows / batches:,.0f} examples a batch"
    if isinstance(kind, TreeKind):
        return line("budget", budget)
    described = [fields.members.collection for fields in kind.collections.each.values()]
    lengths, limits = kind.collections.sizes(block), [each._max_length for each in described]
    if isinstance(kind, ParticleKind):
        lengths, limits = [kind.own_sizes(block), *lengths], [kind.most, *limits]
    fills = _fills(np.stack(lengths, axis=1), limits, batching.batch_size)
    shown = ", ".join(f"{choice} {fill:.0%}" for choice, fill in fills.items())
    line("fill", f"{shown}, packed 100%, at batch size {batching.batch_size}")
    line("budget", budget)
    is_graph = any(each._between for each in described)
    line("suggest", _suggestion({} if is_graph else fills, all(limits), limit))


def _fills(lengths: np.ndarray, limits: list[int | None], batch_size: int) -> dict[str, float]:
    """The share of real items among the slots of shuffled batches. `lengths` is (examples, axes)."""

    def slots(rows: np.ndarray) -> int:
        return len(rows) * int(rows.max(axis=0, initial=1).sum())

    batches = lengths[shuffled_batches(len(lengths), batch_size)]
    longest = lengths.max(axis=0, initial=1)
    parts = (batch[rows] for batch in batches for rows in split_by_size(batch, _GROUPS))
    return {
        "padded": batches.sum() / sum(map(slots, batches)),
        "fixed": lengths.mean(axis=0).sum() / sum(a or b for a, b in zip(limits, longest, strict=True)),
        "by_size": batches.sum() / sum(map(slots, parts)),
    }


def _suggestion(fills: dict[str, float], can_be_fixed: bool, budget: int) -> str:
    """The simplest choice that is well filled."""
    good = {choice for choice, fill in fills.items() if fill >= _WELL_FILLED}
    if "fixed" in good and can_be_fixed:
        return 'layout="fixed": it has little padding, and one shape for graphed.'
    if "padded" in good:
        return 'layout="padded", the default: it has little padding.'
    packed = f'layout="packed", budget={budget}'
    if "by_size" in good:
        return f"loader.by_size(model, batch), unless the model has batch norm; then {packed}."
    return f"{packed}: no padding, and no batch much larger than another."
