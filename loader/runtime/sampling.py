"""A seeded, stratified sample of a view, which reads only a part of a huge one."""

from collections.abc import Iterator

import numpy as np

from loader.fields.block import Block, offsets_of
from loader.order.random import apportion, key, spread
from loader.order.selection import Selection
from loader.order.survey import survey_of
from loader.runtime.passes import scan

# A segment is decoded whole, or nearly, however few of its rows are wanted. So the sample comes from one
# segment in five, or from enough to hold 16 rows for each that is taken, within these bounds.
_SEGMENT_SHARE = 0.2
_ROWS_FOR_EACH = 16
_FEWEST_PLACES, _MOST_PLACES = 16, 256


def sample_blocks(selection: Selection, size: int) -> Iterator[Block]:
    """Up to `size` examples from across the view."""
    if len(selection) <= size:
        return scan(selection)
    firsts, quotas = selection.first_positions, _quotas(selection, size)
    chosen = [
        firsts[s] + spread(int(firsts[s + 1] - firsts[s]), int(quotas[s]), key("sample", s))
        for s in np.flatnonzero(quotas).tolist()
    ]
    return scan(selection.subset(np.concatenate(chosen)))


def _quotas(selection: Selection, size: int) -> np.ndarray:
    """How many examples each segment gives. Each class gives its share, from segments of its own."""
    firsts, total = selection.first_positions, len(selection)
    counts = np.diff(firsts)
    effective = total**2 / np.square(counts, dtype=float).sum()  # Small segments count for little.
    wanted = round(effective * max(_SEGMENT_SHARE, _ROWS_FOR_EACH * size / total))
    places = min(max(wanted, _FEWEST_PLACES), _MOST_PLACES)
    if np.count_nonzero(counts) <= places or total <= 2 * size:
        return _runs(counts, size, size, key("places"))
    classes = survey_of(selection).class_of(firsts[:-1], firsts[1:] - 1)
    strata = [np.flatnonzero(classes == number) for number in np.unique(classes[counts > 0])]
    rows = np.array([counts[segments].sum() for segments in strata])
    shares = apportion(np.array([size]), rows, key("classes"))[0].tolist()
    quotas = np.zeros_like(counts)
    for number, (segments, share) in enumerate(zip(strata, shares, strict=True)):
        if share:
            runs = min(max(round(places * share / size), 1), share)
            quotas[segments] = _runs(counts[segments], share, runs, key("places", number))
    return quotas


def _runs(counts: np.ndarray, size: int, places: int, rng_key: int) -> np.ndarray:
    """Share `size` among segments of so many rows, giving every row the same chance.

    The segments are laid end to end, and cut into `places` equal stretches. Each stretch gives one run
    of rows, from a random place in it, so no pattern in the files can line up with the sample. Only the
    number of rows in each segment counts: they are then spread all over it, since it may be sorted.
    """
    longest = -(-size // places)
    lengths = np.diff(np.arange(places + 1) * size // places)
    starts = spread(int(counts.sum()) // longest, places, rng_key) * longest
    rows = np.repeat(starts - offsets_of(lengths)[:-1], lengths) + np.arange(size)
    return np.diff(np.searchsorted(rows, offsets_of(counts)))
