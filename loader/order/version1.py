"""The lanes of release 0.1.0, so that its saved states (version 1) go on in their own order."""

from collections.abc import Iterator

import numpy as np

from loader.order.lanes import Pieces, Runs
from loader.order.plan import Lane
from loader.order.position import Schedule

_MAX_LANES = 64
# Each lane keeps its cursor, whatever that costs.
CURSORS = 2 * _MAX_LANES


def shuffled(pieces: Pieces, schedule: Schedule, rng_key: int) -> list[Lane]:
    """The lanes of a shuffled epoch."""
    counts, block_size = pieces.draw.counts, pieces.block_size
    share = schedule.share(int(counts.sum()))
    if pieces.sequential.any():
        held = min(block_size, int(counts.max()))
        count = max(schedule.chunk_size // held, 4 if pieces.groups.any() else 8)
    else:
        count = max(schedule.chunk_size // min(block_size, 1024), 16)
    count = 1 << (min(count, _MAX_LANES).bit_length() - 1)
    length = max(min(block_size, min(schedule.chunk_size, share) // count), 1)
    if schedule.holds(share) and schedule.world_size == 1:
        length = block_size
    runs = Runs.cut(counts, pieces.sequential, length)
    if schedule.world_size > 1:
        count = min(count, max(len(runs.sizes) // (2 * schedule.world_size), 4))
    return runs.walks(_by_group(runs, pieces.groups[runs.pieces], count), rng_key)


def _by_group(runs: Runs, groups: np.ndarray, count: int) -> Iterator[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    cuts = np.flatnonzero(np.diff(groups[order])) + 1
    for group in np.split(order, cuts if len(cuts) < _MAX_LANES else []):
        lanes = round(count * int(runs.sizes[group].sum()) / int(runs.sizes.sum()))
        yield from runs.side_by_side(group, max(lanes, 1))
