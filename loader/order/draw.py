"""Which examples an epoch holds, and how often each.

An epoch is a row of slots, each holding a position of the view. Slots are cut into pieces. A piece lies in
one segment and its positions ascend, so it can be read front to back. The plan sees only slots and pieces.
"""

from typing import NamedTuple

import numpy as np

from loader.fields.block import offsets_of
from loader.jit import kernel
from loader.order.random import below
from loader.order.selection import Selection, as_index, true_places

MAX_DRAWN = 2**31 - 1
# Expected counts are fixed-point numbers, so that they sum to the epoch's size exactly.
_ONE = 2**20
_SHORTEST_PASS = 1024


class Resampling(NamedTuple):
    """`size` examples an epoch, in proportion to the float32 `chances`, one a position."""

    size: int
    chances: np.ndarray


class Draw(NamedTuple):
    """The examples of one epoch.

    Attributes:
        segments, counts: each piece's segment, and its number of slots.
        positions: what each slot holds, or `None` if slot i holds position i.
        repeats: which copy of its example each slot is, or `None` if the epoch is not resampled.
    """

    segments: np.ndarray
    counts: np.ndarray
    positions: np.ndarray | None = None
    repeats: np.ndarray | None = None

    def at(self, slots: range | np.ndarray) -> range | np.ndarray:
        """The positions that these slots hold."""
        return slots if self.positions is None else self.positions[as_index(slots)].astype(np.int64)

    def remainder(self, left: np.ndarray) -> "Draw":
        """The slots for which `left` is true."""
        slots = true_places(left)
        return Draw(
            self.segments,
            np.diff(np.searchsorted(slots, offsets_of(self.counts).astype(slots.dtype))),
            slots if self.positions is None else self.positions[left],
            None if self.repeats is None else self.repeats[left],
        )


def each_once(selection: Selection) -> Draw:
    counts = np.diff(selection.first_positions)
    return Draw(np.arange(len(counts)), counts)


def resample(selection: Selection, resampling: Resampling, rng_key: int, spread: bool) -> Draw:
    """Each example comes the floor or the ceiling of its expected number of times.

    With `spread`, a segment that is drawn n times over becomes n pieces, each a pass through it. The copies
    of one example then lie far apart.
    """
    size, chances = resampling
    copies = np.zeros(len(chances), np.int32)
    _count_copies(chances, size, rng_key, copies)
    firsts = selection.first_positions
    filled = np.flatnonzero(np.diff(firsts))
    drawn = np.array([copies[firsts[s] : firsts[s + 1]].sum(dtype=np.int64) for s in filled.tolist()])
    passes = np.maximum(spread * drawn // np.maximum(np.diff(firsts)[filled], _SHORTEST_PASS), 1)
    draw = Draw(
        np.repeat(filled, passes),
        np.empty(passes.sum(), np.int64),
        np.empty(size, np.uint32 if len(chances) < 2**32 else np.int64),
        np.empty(size, np.uint32),
    )
    _lay_out(copies, firsts[filled], firsts[filled + 1], passes, draw.counts, draw.positions, draw.repeats)
    return draw


@kernel
def _count_copies(chances: np.ndarray, size: int, rng_key: int, copies: np.ndarray) -> None:
    """Pivotal sampling (Deville and Tillé, 1998): round each expected count up or down, keeping their sum.

    One example, the holder, carries the fraction that is still undecided. At each next example, a random
    draw either moves both fractions to one of the two, or rounds one up and leaves the excess to the other.
    """
    total = 0.0
    for i in range(len(chances)):
        total += chances[i]
    reached, mark, holder, held = 0.0, 0, 0, 0
    for i in range(len(chances)):
        reached += chances[i]
        expected = int(reached / total * size * _ONE + 0.5) - mark
        mark += expected
        copies[i], fraction = expected // _ONE, expected % _ONE
        both = held + fraction
        if fraction == 0:
            continue
        if both < _ONE:
            if below(both, rng_key, i) < fraction:
                holder = i
        elif below(2 * _ONE - both, rng_key, i) < _ONE - fraction:
            copies[holder] += 1
            holder = i
        else:
            copies[i] += 1
        held = both % _ONE


@kernel
def _lay_out(
    copies: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    passes: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    repeats: np.ndarray,
) -> None:
    """Fill the arrays of a `Draw`. An example's copies go to the passes over its segment in turn."""
    slot = piece = 0
    for segment in range(len(starts)):
        for turn in range(passes[segment]):
            first = slot
            for position in range(starts[segment], stops[segment]):
                for repeat in range((turn + position) % passes[segment], copies[position], passes[segment]):
                    positions[slot], repeats[slot] = position, repeat
                    slot += 1
            counts[piece] = slot - first
            piece += 1
