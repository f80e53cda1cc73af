"""What `inspect` says of items: how many the examples have, and how full each sort of batch is."""

from typing import Any

import numpy as np

from loader.cli.terminal import extent, line, some
from loader.columns.items.fields import entry
from loader.fields.block import FEATURES, Block
from loader.order.random import permutation
from loader.runtime.passes import sample

_SAMPLE_SIZE = 4096


def sample_of(dataset: Any, batch_size: int) -> Block:
    selection = dataset._selection
    return sample(selection, 0, max(min(_SAMPLE_SIZE, selection.kind.chunk_size), batch_size))


def report_collections(dataset: Any, block: Block) -> list[tuple[np.ndarray, int | None]]:
    """A line for each collection. Returns each one's lengths in the block, and its `max_length`."""
    axes = []
    for name, fields in dataset._kind.collections.each.items():
        lengths, members = np.diff(block[entry(name, FEATURES)].offsets), fields.members
        kept = f"; kept {some([column.name for column in members.kept], 8)}" if members.kept else ""
        line("items", f"{name}: {extent(lengths)}; features {some(fields.matrix.names(), 8)}{kept}")
        axes.append((lengths, members.collection._max_length))
    return axes


def report_fill(axes: list[tuple[np.ndarray, int | None]], batch_size: int) -> None:
    pass
