"""From each factor's members to each variable's, and each value's, factors: a counting sort of the edges."""

import numpy as np

from loader.engine.block import Ragged, offsets_of
from loader.engine.jit import kernel, prefetch
from loader.factors.graph import BOOLEAN

_LEFT_OUT = -1
_AHEAD = 24


def index_factors(
    variables: np.ndarray, factors: np.ndarray, fmap: np.ndarray, skip: np.ndarray, n_values: int
) -> tuple[Ragged, Ragged]:
    """The factors of each variable, and of each of the `n_values` rows of `vmap`: ascending, no repeats.

    `skip` is bool (factors,), true for those to leave out.
    """
    ends = factors["ftv_offset"] + factors["arity"]
    keys = fmap["vid"].copy()
    by_variable = _group(keys, len(variables), ends, skip)
    if n_values == len(variables):  # Each variable has one row.
        return by_variable, by_variable
    firsts = 2 * variables["vtf_offset"] + (variables["dataType"] != BOOLEAN)
    _value_rows(fmap, firsts, keys)
    return by_variable, _group(keys, n_values, ends, skip)


def _group(keys: np.ndarray, n_keys: int, ends: np.ndarray, skip: np.ndarray) -> Ragged:
    """The factors that have an edge with each key. `keys`, one an edge, is overwritten."""
    tally = np.zeros((n_keys, 2), np.int64)
    _count(keys, ends, skip, tally)
    offsets = offsets_of(tally[:, 0])
    del tally
    grouped = np.empty(offsets[-1], np.int64)
    _place(keys, ends, offsets.copy(), grouped)
    return Ragged(grouped, offsets)


@kernel
def _value_rows(fmap: np.ndarray, firsts: np.ndarray, rows: np.ndarray) -> None:
    """Each edge's row of `vmap`. `firsts` is twice a variable's first row, plus 1 if it is categorical."""
    for edge in range(len(fmap)):
        prefetch(firsts, fmap[min(edge + 2 * _AHEAD, len(fmap) - 1)]["vid"])
        first = firsts[fmap[edge]["vid"]]
        rows[edge] = (first >> 1) + (first & 1) * fmap[edge]["dense_equal_to"]


@kernel
def _count(keys: np.ndarray, ends: np.ndarray, skip: np.ndarray, tally: np.ndarray) -> None:
    """Count each key's factors in `tally[:, 0]`, and mark the edges that repeat one or are skipped.

    `tally[:, 1]` is one more than the last factor counted.
    """
    factor = 0
    for edge in range(len(keys)):
        prefetch(tally, 2 * keys[min(edge + 2 * _AHEAD, len(keys) - 1)])
        factor += edge == ends[factor]  # No factor is empty.
        key = keys[edge]
        if skip[factor] or tally[key, 1] > factor:
            keys[edge] = _LEFT_OUT
        else:
            tally[key, 0] += 1
            tally[key, 1] = factor + 1


@kernel
def _place(keys: np.ndarray, ends: np.ndarray, cursors: np.ndarray, grouped: np.ndarray) -> None:
    factor, last = 0, len(keys) - 1
    for edge in range(len(keys)):
        prefetch(cursors, keys[min(edge + 2 * _AHEAD, last)])
        prefetch(grouped, cursors[max(keys[min(edge + _AHEAD, last)], 0)])
        factor += edge == ends[factor]
        key = keys[edge]
        if key != _LEFT_OUT:
            grouped[cursors[key]] = factor
            cursors[key] += 1
