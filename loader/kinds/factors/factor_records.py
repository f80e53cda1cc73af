"""`graph.factors`, whose records grow with their arity."""

import numpy as np

from loader.files.file import File
from loader.jit import inline, kernel
from loader.kinds.factors.folder import META, Counts, fault, read_into
from loader.kinds.factors.graph import EDGE, FACTOR

_HEAD_BYTES, _EDGE_BYTES, _TAIL_BYTES = 10, 16, 16
_PIECE_BYTES = 2**20
_LARGEST_FEATURE = float(np.finfo(np.float32).max)

_SOUND, _HUNGRY, _FEWER, _MORE, _CUT, _NO_ARITY, _LONG = range(7)
_MORE_EDGES, _FEWER_EDGES, _VARIABLE, _WEIGHT, _FEATURE = range(7, 12)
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
    code, record, edges, value = _HUNGRY, 0, 0, 0
    left, kept, buffer = file.size, 0, np.empty(_PIECE_BYTES, np.uint8)
    with file.reading(), file.open() as stream:
        while code == _HUNGRY:
            if value > len(buffer):
                buffer = np.resize(buffer, value)
            piece = buffer[:left]
            read_into(stream, piece[kept:])
            code, record, edges, at, value = _parse(piece, left, record, edges, *counts, factors, fmap)
            left, kept = left - at, len(piece) - at
            buffer[:kept] = piece[at:]
    if code != _SOUND:
        number = np.int64(value).view(np.float64)
        raise fault(file, record, _CAUSES[code].format(value=value, number=number, counts=counts, meta=META))
    return factors, fmap


@inline
def _big_endian(data: np.ndarray, at: int, size: int) -> int:
    """Unsigned indices need no wrap-around, which lets the compiler make one load and one swap of this."""
    word = np.int64(0)
    for i in range(size):
        word = word << 8 | data[np.uint64(at) + np.uint64(i)]
    return int(word)


@kernel
def _parse(
    data: np.ndarray,
    size: int,
    record: int,
    edges: int,
    n_weights: int,
    n_variables: int,
    n_factors: int,
    n_edges: int,
    factors: np.ndarray,
    fmap: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Go on filling `factors` and `fmap` from `data`, the first of the `size` bytes left in the file.

    Returns a code, the record, edge and byte reached, and a value: the one at fault or, with `_HUNGRY`,
    the bytes that the next record needs. A record is stored only once it is known to be whole, so arrays
    with room for as much as the file could hold are large enough, whatever the counts say.
    """
    at = 0
    while record < n_factors:
        if size - at < _HEAD_BYTES:
            return (_CUT if at < size else _FEWER), record, edges, at, size - at
        if len(data) - at < _HEAD_BYTES:
            return _HUNGRY, record, edges, at, _HEAD_BYTES
        arity = _big_endian(data, at + 2, 8)
        if arity < 1:
            return _NO_ARITY, record, edges, at, arity
        if arity > (size - at - _HEAD_BYTES - _TAIL_BYTES) // _EDGE_BYTES:
            return _LONG, record, edges, at, arity
        if arity > n_edges - edges:
            return _MORE_EDGES, record, edges, at, arity
        length = _HEAD_BYTES + arity * _EDGE_BYTES + _TAIL_BYTES
        if len(data) - at < length:
            return _HUNGRY, record, edges, at, length
        factor = factors[record]
        factor["factorFunction"] = np.int16(_big_endian(data, at, 2))
        factor["arity"], factor["ftv_offset"] = arity, edges
        at += _HEAD_BYTES
        for edge in range(edges, edges + arity):
            variable = _big_endian(data, at, 8)
            if not 0 <= variable < n_variables:
                return _VARIABLE, record, edges, at, variable
            fmap[edge]["vid"], fmap[edge]["dense_equal_to"] = variable, _big_endian(data, at + 8, 8)
            at += _EDGE_BYTES
        weight, bits = _big_endian(data, at, 8), _big_endian(data, at + 8, 8)
        feature = np.int64(bits).view(np.float64)
        if not 0 <= weight < n_weights:
            return _WEIGHT, record, edges, at, weight
        if not abs(feature) <= _LARGEST_FEATURE:
            return _FEATURE, record, edges, at, bits
        factor["weightId"], factor["featureValue"] = weight, feature
        record, edges, at = record + 1, edges + arity, at + _TAIL_BYTES
    if at < size:
        return _MORE, record, edges, at, size - at
    return (_SOUND if edges == n_edges else _FEWER_EDGES), record, edges, at, edges
