"""The inverted index: the factors of each variable, and of each of its values.

The edges are sorted by variable with a two-pass radix sort that stays in the processor's cache: into buckets
of neighbouring variables, then within each. An entry of the sort is one integer. From the high bits
down it has the factor's number, the value that it names (`shift` bits), and the variable's place in its
bucket (`local` bits), which the second step drops.
"""

import numpy as np

from loader.fields.block import Ragged, offsets_of
from loader.jit import kernel, prefetch
from loader.kinds.factors.graph import BOOLEAN

_BUCKET_BITS = 13


def index_factors(
    variables: np.ndarray, factors: np.ndarray, fmap: np.ndarray, skip: np.ndarray, vmap: np.ndarray
) -> tuple[Ragged, np.ndarray]:
    """The factors of each variable, and `factor_index`, whose runs are entered in `vmap`.

    Every run is ascending and has no repeats. `skip` is bool (factors,), true for those to leave out.
    """
    one_row_each = len(vmap) == len(variables)
    shift = 0 if one_row_each else int(variables["cardinality"].max()).bit_length()
    local = min(_BUCKET_BITS, 63 - shift - len(factors).bit_length())
    counts = np.zeros((len(variables) >> local) + 1, np.int64)
    _count(factors, fmap, np.flatnonzero(skip), local, counts)
    starts = offsets_of(counts)
    entries = np.empty(starts[-1], np.int64)
    _to_buckets(factors, fmap, skip, shift, local, starts.copy(), entries)
    offsets = np.zeros(len(variables) + 1, np.int64)
    _sort_buckets(entries, starts, local, np.empty(counts.max(), np.int64), offsets)

    factor_index = entries
    if not one_row_each:
        factor_index = np.empty_like(entries)
        scratch = np.empty((1 << shift, 2), np.int64)
        used = _split_by_value(variables, entries, offsets, shift, scratch, vmap, factor_index)
        factor_index.resize(used, refcheck=False)
    entries.resize(_drop_repeats(entries, offsets, shift), refcheck=False)
    if one_row_each:
        vmap["factor_index_offset"], vmap["factor_index_length"] = offsets[:-1], np.diff(offsets)
    return Ragged(entries, offsets), factor_index


@kernel
def _count(
    factors: np.ndarray, fmap: np.ndarray, skipped: np.ndarray, local: int, counts: np.ndarray
) -> None:
    """Count each bucket's edges, without those of skipped factors."""
    for edge in range(len(fmap)):
        counts[fmap[edge]["vid"] >> local] += 1
    for factor in skipped:
        first = factors[factor]["ftv_offset"]
        for edge in range(first, first + factors[factor]["arity"]):
            counts[fmap[edge]["vid"] >> local] -= 1


@kernel
def _to_buckets(
    factors: np.ndarray,
    fmap: np.ndarray,
    skip: np.ndarray,
    shift: int,
    local: int,
    cursors: np.ndarray,
    entries: np.ndarray,
) -> None:
    for factor in range(len(factors)):
        if skip[factor]:
            continue
        first = factors[factor]["ftv_offset"]
        for edge in range(first, first + factors[factor]["arity"]):
            variable, value = fmap[edge]["vid"], fmap[edge]["dense_equal_to"] & (1 << shift) - 1
            at = cursors[variable >> local]
            prefetch(entries, at + 16)
            entries[at] = (factor << shift | value) << local | variable & (1 << local) - 1
            cursors[variable >> local] = at + 1


@kernel
def _sort_buckets(
    entries: np.ndarray, starts: np.ndarray, local: int, scratch: np.ndarray, offsets: np.ndarray
) -> None:
    """Sort each bucket by variable, stably and in place, and fill `offsets`, which starts as zeros."""
    low_bits = (1 << local) - 1
    for bucket in range(len(starts) - 1):
        # `offsets[v + 1]` is variable v's count, then its cursor, and finally its end.
        first, start, size = (bucket << local) + 1, starts[bucket], starts[bucket + 1] - starts[bucket]
        for i in range(size):
            scratch[i] = entries[start + i]
            offsets[first + (scratch[i] & low_bits)] += 1
        for at in range(first, min(first + low_bits + 1, len(offsets))):
            offsets[at], start = start, start + offsets[at]
        for i in range(size):
            at = first + (scratch[i] & low_bits)
            entries[offsets[at]] = scratch[i] >> local
            offsets[at] += 1


@kernel
def _split_by_value(
    variables: np.ndarray,
    entries: np.ndarray,
    offsets: np.ndarray,
    shift: int,
    scratch: np.ndarray,
    vmap: np.ndarray,
    factor_index: np.ndarray,
) -> int:
    """Distribute each variable's entries over its rows of `vmap`. Returns the length of `factor_index`.

    A row of `scratch` has a value's count (later its cursor) and the last factor that named it.
    """
    used = 0
    for variable in range(len(variables)):
        rows, low_bits = variables[variable]["cardinality"], (1 << shift) - 1
        if variables[variable]["dataType"] == BOOLEAN:
            rows, low_bits = 1, 0
        for row in range(rows):
            scratch[row, 0], scratch[row, 1] = 0, -1
        for at in range(offsets[variable], offsets[variable + 1]):
            factor, row = entries[at] >> shift, entries[at] & low_bits
            scratch[row, 0] += scratch[row, 1] != factor
            scratch[row, 1] = factor
        for row in range(rows):
            value, count = vmap[variables[variable]["vtf_offset"] + row], scratch[row, 0]
            value["factor_index_offset"], value["factor_index_length"] = used, count
            scratch[row, 0], scratch[row, 1] = used, -1
            used += count
        for at in range(offsets[variable], offsets[variable + 1]):
            factor, row = entries[at] >> shift, entries[at] & low_bits
            if scratch[row, 1] != factor:
                factor_index[scratch[row, 0]] = factor
                scratch[row, 0] += 1
                scratch[row, 1] = factor
    return used


@kernel
def _drop_repeats(entries: np.ndarray, offsets: np.ndarray, shift: int) -> int:
    """Turn the entries into distinct factor numbers, compacted in place. Returns how many are left."""
    used = start = 0
    for variable in range(len(offsets) - 1):
        stop, previous = offsets[variable + 1], -1
        for at in range(start, stop):
            factor = entries[at] >> shift
            entries[used] = factor
            used += factor != previous
            previous = factor
        offsets[variable + 1], start = used, stop
    return used
