"""A seeded sample of a view."""

from collections.abc import Iterator

import numpy as np

from loader.engine.block import Block
from loader.engine.chance import deal, key
from loader.engine.chunks import scan
from loader.engine.selection import Selection

_SAMPLED_SEGMENTS = 256


def sample_blocks(selection: Selection, size: int) -> Iterator[Block]:
    """Up to `size` examples from across the view."""
    return scan(_sample(selection, size))


def _sample(selection: Selection, size: int) -> Selection:
    """Random examples, from evenly spaced segments so that a huge dataset is not read through."""
    if len(selection) <= size:
        return selection
    counts = np.diff(selection.first_positions)
    filled = np.flatnonzero(counts)
    wanted = max(_SAMPLED_SEGMENTS, -(-2 * size * len(filled) // len(selection)))
    if wanted < len(filled):
        chosen = np.zeros(len(counts), bool)
        chosen[filled[np.arange(wanted) * len(filled) // wanted]] = True
        selection = selection.subset(np.repeat(chosen, counts))
    size = min(size, len(selection))
    quota = np.array([[size, len(selection) - size]])
    return selection.subset(deal(np.zeros(len(selection), np.int32), quota, key("scaler")) == 0)
