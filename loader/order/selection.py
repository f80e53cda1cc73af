"""Which examples of a kind a view holds. A position is an example's number within the view."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from loader.fields.block import Block, offsets_of
from loader.kind import Kind

_STEP = 2**20


class Selection:
    """Ascending, distinct ids, with optional weights. An id takes four bytes, or none if all are selected.

    Attributes:
        first_ids, first_positions: where each segment starts in the kind and in the view, and then the end.
    """

    def __init__(self, kind: Kind, ids: np.ndarray | None = None, weights: np.ndarray | None = None) -> None:
        self.kind = kind
        self.weights = weights
        self.first_ids = offsets_of(kind.segment_sizes)
        self._type = _id_type(self.first_ids[-1])
        if ids is not None and any((part[1:] <= part[:-1]).any() for part in _overlapping(ids)):
            raise ValueError("the ids of a view must ascend, and none may be repeated")
        self._ids: np.ndarray | None
        if ids is None or len(ids) == self.first_ids[-1]:
            self._ids, self.first_positions = None, self.first_ids
        else:
            self._ids = ids.astype(self._type, copy=False)
            self.first_positions = np.searchsorted(self._ids, self.first_ids.astype(self._type))

    def __len__(self) -> int:
        return int(self.first_positions[-1])

    @property
    def sequential(self) -> np.ndarray:
        """For each segment, whether it must be read front to back."""
        return np.broadcast_to(np.asarray(self.kind.sequential, bool), len(self.first_ids) - 1)

    @property
    def groups(self) -> np.ndarray:
        """Each segment's group."""
        return np.broadcast_to(0 if self.kind.groups is None else self.kind.groups, len(self.first_ids) - 1)

    @property
    def block_size(self) -> int:
        """The most examples in one read. A built-in kind with wide kept columns has a lower `read_size`."""
        return int(getattr(self.kind, "read_size", self.kind.block_size))

    def ids(self, positions: range | np.ndarray) -> np.ndarray:
        """The int64 ids at these positions, in a new array."""
        if self._ids is not None:
            return self._ids[as_index(positions)].astype(np.int64)
        if isinstance(positions, range):
            return np.arange(positions.start, positions.stop, dtype=np.int64)
        return positions.astype(np.int64)

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """The positions of these ids, and -1 for any that the view does not hold."""
        inside = (ids >= 0) & (ids < self.first_ids[-1]) & (len(self) > 0)
        if self._ids is None or not len(self):
            return np.where(inside, ids.astype(np.int64), -1)
        found = np.minimum(np.searchsorted(self._ids, ids.astype(self._type)), len(self) - 1)
        return np.where(inside & (self._ids[found] == ids), found, -1)

    def subset(self, chosen: np.ndarray) -> "Selection":
        """The examples chosen by a Boolean mask or by ascending positions."""
        if self._ids is not None:
            ids = self._ids[chosen]
        else:
            ids = true_places(chosen) if chosen.dtype == bool else chosen
        return Selection(self.kind, ids, None if self.weights is None else self.weights[chosen])

    def head(self, count: int) -> "Selection":
        """The first `count` examples."""
        count = min(count, len(self))
        ids = np.arange(count, dtype=self._type) if self._ids is None else self._ids[:count].copy()
        return Selection(self.kind, ids, None if self.weights is None else self.weights[:count].copy())

    def weighted(self, factors: np.ndarray) -> "Selection":
        """The same examples, with their weights multiplied by `factors`."""
        weights = factors if self.weights is None else factors * self.weights
        return Selection(self.kind, self._ids, weights.astype(np.float32, copy=False))

    def targets(self) -> Iterator[tuple[range, Block]]:
        """The kind's labels and weights, part by part, each with the positions that it covers."""
        return ((positions, self.kind.targets(segment, rows)) for positions, segment, rows in self._parts())

    def tables(self, names: Sequence[str]) -> Iterator[tuple[range, pa.Table]]:
        """These per-example columns, in the same parts."""
        for positions, segment, rows in self._parts():
            yield positions, self.kind.columns(segment, rows, names)

    def digest(self) -> str:
        """A hash of the ids, or "all"."""
        if self._ids is None:
            return "all"
        return hashlib.sha256(np.ascontiguousarray(self._ids).data).hexdigest()[:16]

    def _parts(self) -> Iterator[tuple[range, int, np.ndarray]]:
        """The positions, segment and rows of each part of the view.

        Parts are small, to save memory. But they are few, since a segment that cannot seek is read from its
        first row for each.
        """
        size = max(len(self) // 32, 2 * _STEP)
        for segment in np.flatnonzero(np.diff(self.first_positions)).tolist():
            first, end = self.first_positions[segment : segment + 2].tolist()
            for start in range(first, end, size):
                positions = range(start, min(start + size, end))
                yield positions, segment, self.ids(positions) - self.first_ids[segment]


def as_index(positions: range | np.ndarray) -> slice | np.ndarray:
    """Positions in the form that numpy indexes with fastest."""
    return slice(positions.start, positions.stop) if isinstance(positions, range) else positions


def steps(count: int) -> Iterator[slice]:
    """Slices through `count` entries, short enough for numpy's temporary arrays not to matter."""
    return (slice(start, min(start + _STEP, count)) for start in range(0, count, _STEP))


def true_places(mask: np.ndarray) -> np.ndarray:
    """`np.flatnonzero`, as uint32 where that is wide enough."""
    places: np.ndarray = np.empty(np.count_nonzero(mask), _id_type(len(mask)))
    filled = 0
    for step in steps(len(mask)):
        found = np.flatnonzero(mask[step]) + step.start
        places[filled : filled + len(found)] = found
        filled += len(found)
    return places


def _id_type(count: int) -> type:
    return np.uint32 if count < 2**32 else np.int64


def _overlapping(ids: np.ndarray) -> Iterator[np.ndarray]:
    return (ids[step.start : step.stop + 1] for step in steps(len(ids)))
