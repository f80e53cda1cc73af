"""A seeded, stratified sample of a view, which reads only a part of a huge one."""

from collections.abc import Iterator

import numpy as np

from loader.fields.block import Block, offsets_of
from loader.order.random import key, spread
from loader.order.selection import Selection
from loader.order.survey import survey_of
from loader.runtime.passes import scan

_PLACES = 256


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
    """How many examples each segment gives.

    The segments are laid end to end, class by class, and cut into equal stretches. Each stretch gives
    one run of rows, from a random place in it, so no pattern in the files can line up with the sample.
    """
    firsts, total = selection.first_positions, len(selection)
    counts = np.diff(firsts)
    order, places = np.arange(len(counts)), size
    if np.count_nonzero(counts) > _PLACES and total > 2 * size:
        survey = survey_of(selection)
        order = np.argsort(survey.class_of(firsts[:-1], firsts[1:] - 1), kind="stable")
        places = min(max(_PLACES, survey.classes), size)
    longest = -(-size // places)
    lengths = np.diff(np.arange(places + 1) * size // places)
    starts = spread(total // longest, places, key("places")) * longest
    rows = np.repeat(starts - offsets_of(lengths)[:-1], lengths) + np.arange(size)
    quotas = np.empty_like(counts)
    quotas[order] = np.diff(np.searchsorted(rows, offsets_of(counts[order])))
    return quotas
