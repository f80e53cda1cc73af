"""`graph.factors`, whose records grow with their arity."""

import numpy as np

from loader.engine.jit import inline, kernel
from loader.factors.folder import META, Counts, fault, read_bytes
from loader.factors.graph import EDGE, FACTOR
from loader.files.file import File

_HEAD_BYTES, _EDGE_BYTES, _TAIL_BYTES = 10, 16, 16
_LARGEST_FEATURE = float(np.finfo(np.float32).max)

_SOUND, _FEWER, _MORE, _CUT, _NO_ARITY, _LONG, _MORE_EDGES, _FEWER_EDGES, _VARIABLE, _WEIGHT, _FEATURE = (
    range(11)
)
_CAUSES = {
    _FEWER: "the file ends here, but {meta} counts {counts.factors} factors",
    _MORE: "{value} more bytes follow the {counts.factors} factors that {meta} counts",
    _CUT: "truncated after {value} bytes",
    _NO_ARITY: "arity {value} is below 1",
    _LONG: "arity {value} runs past the end of the file, so the file is truncated or the arity is wrong",
    _MORE_EDGES: "arity {value} takes the edges past the {counts.edges} that {meta} counts",
    _FEWER_EDGES: "the factors end with {value} edges, but {meta} counts {counts.edges}",
    _VARIABLE: "variable id {value} is out of range: {meta} counts {counts.variables}",
    _WEIGHT: "weight id {value} is out of range: {meta} counts {counts.weights}",
    _FEATURE: "the feature value {number} is not a finite float32",
}


def room_for_edges(file: File, counts: Counts) -> int:
    """The edges that `graph.meta` counts, or as many as the file could hold if that is fewer."""
    return min(counts.edges, file.size // _EDGE_BYTES)


def read_factors(file: File, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """`FACTOR` (factors,), and `EDGE` (edges,) with raw values. Every id in them is in range."""
    factors = np.empty(min(counts.factors, file.size // (_HEAD_BYTES + _EDGE_BYTES + _TAIL_BYTES)), FACTOR)
    fmap = np.empty(room_for_edges(file, counts), EDGE)
    code, record, value = _parse(read_bytes(file), *counts, factors, fmap)
    if code != _SOUND:
        number = np.int64(value).view(np.float64)
        raise fault(file, record, _CAUSES[code].format(value=value, number=number, counts=counts, meta=META))
    return factors, fmap


@inline
def _big_endian(data: np.ndarray, at: int, size: int) -> np.int64:
    """Unsigned indices need no wrap-around, which lets the compiler make one load and one swap of this."""
    word = np.int64(0)
    for i in range(size):
        word = word << 8 | data[np.uint64(at) + np.uint64(i)]
    return word


@kernel
def _parse(
    data: np.ndarray,
    n_weights: int,
    n_variables: int,
    n_factors: int,
    n_edges: int,
    factors: np.ndarray,
    fmap: np.ndarray,
) -> tuple[int, int, int | np.int64]:
    """Fill `factors` and `fmap`. Returns the first fault's code, its record and the value at fault.

    A record is stored only once the file is known to hold all of it, so arrays with room for as much
    as the file could hold are large enough, whatever the counts say.
    """
    at = edges = 0
    for record in range(n_factors):
        left = len(data) - at
        if left < _HEAD_BYTES:
            return (_CUT if left else _FEWER), record, left
        arity = int(_big_endian(data, at + 2, 8))
        if arity < 1:
            return _NO_ARITY, record, arity
        if arity > (left - _HEAD_BYTES - _TAIL_BYTES) // _EDGE_BYTES:
            return _LONG, record, arity
        if arity > n_edges - edges:
            return _MORE_EDGES, record, arity
        factor = factors[record]
        factor["factorFunction"] = np.int16(_big_endian(data, at, 2))
        factor["arity"] = arity
        factor["ftv_offset"] = edges
        at += _HEAD_BYTES
        for edge in range(edges, edges + arity):
            variable = _big_endian(data, at, 8)
            if not 0 <= variable < n_variables:
                return _VARIABLE, record, variable
            fmap[edge]["vid"] = variable
            fmap[edge]["dense_equal_to"] = _big_endian(data, at + 8, 8)
            at += _EDGE_BYTES
        edges += arity
        weight, bits = _big_endian(data, at, 8), _big_endian(data, at + 8, 8)
        feature = np.int64(bits).view(np.float64)
        if not 0 <= weight < n_weights:
            return _WEIGHT, record, weight
        if not abs(feature) <= _LARGEST_FEATURE:
            return _FEATURE, record, bits
        factor["weightId"] = weight
        factor["featureValue"] = feature
        at += _TAIL_BYTES
    if at < len(data):
        return _MORE, n_factors, len(data) - at
    return (_SOUND if edges == n_edges else _FEWER_EDGES), n_factors, edges
