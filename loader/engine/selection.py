"""Which examples of a kind a view holds. A position is an example's number within the view."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from loader.engine.block import offsets_of
from loader.engine.kind import Kind


class Selection:
    """Ascending ids, at four bytes each and none when all are selected, with optional extra weights."""

    def __init__(self, kind: Kind, ids: np.ndarray | None = None, weights: np.ndarray | None = None) -> None:
        self.kind = kind
        self.weights = weights
        self.first_ids = offsets_of(kind.segment_sizes)
        self._type = np.uint32 if self.first_ids[-1] < 2**32 else np.int64
        if ids is None or len(ids) == self.first_ids[-1]:
            self._ids, self.first_positions = None, self.first_ids
        else:
            self._ids = ids.astype(self._type, copy=False)
            self.first_positions = np.searchsorted(self._ids, self.first_ids.astype(self._type))

    def __len__(self) -> int:
        return int(self.first_positions[-1])

    def ids(self, positions: range | np.ndarray) -> np.ndarray:
        """The int64 ids at these positions, in a new array."""
        if self._ids is not None:
            return self._ids[as_index(positions)].astype(np.int64)
        if isinstance(positions, range):
            return np.arange(positions.start, positions.stop, dtype=np.int64)
        return positions.astype(np.int64)

    def subset(self, chosen: np.ndarray) -> "Selection":
        """The examples chosen by a Boolean mask or by ascending positions."""
        ids = np.arange(len(self), dtype=self._type) if self._ids is None else self._ids
        return Selection(self.kind, ids[chosen], None if self.weights is None else self.weights[chosen])

    def head(self, count: int) -> "Selection":
        """The first `count` examples."""
        ids = self.ids(range(min(count, len(self))))
        return Selection(self.kind, ids, None if self.weights is None else self.weights[:count])

    def weighted(self, factors: np.ndarray) -> "Selection":
        """The same examples, with their weights multiplied by `factors`."""
        weights = factors if self.weights is None else factors * self.weights
        return Selection(self.kind, self._ids, weights.astype(np.float32))

    def segments(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each segment that has selected rows, with those rows."""
        for segment in np.flatnonzero(np.diff(self.first_positions)).tolist():
            positions = range(*self.first_positions[segment : segment + 2])
            yield segment, self.ids(positions) - self.first_ids[segment]

    def tables(self, names: Sequence[str]) -> Iterator[tuple[range, pa.Table]]:
        """These per-example columns, piece by piece, each with the positions that it covers."""
        for segment, rows in self.segments():
            yield range(*self.first_positions[segment : segment + 2]), self.kind.columns(segment, rows, names)

    def digest(self) -> str:
        """A hash of the ids, or "all"."""
        if self._ids is None:
            return "all"
        return hashlib.sha256(np.ascontiguousarray(self._ids).data).hexdigest()[:16]


def as_index(positions: range | np.ndarray) -> slice | np.ndarray:
    """Positions in the form that numpy indexes with fastest."""
    return slice(positions.start, positions.stop) if isinstance(positions, range) else positions
