"""What is done to each block of a view: decode and check it, then augment and scale it."""

from typing import NamedTuple, Protocol

import numpy as np

from loader.errors import DataError
from loader.fields.block import IDS, LABELS, WEIGHTS, Block, Ragged, take
from loader.kind import Cursor, Scaling
from loader.order.epochs import Rows
from loader.order.random import streams
from loader.order.selection import Selection, as_index


class Augmentation(Protocol):
    """Reads examples in a raw form, and changes them anew each time that they are delivered."""

    def cursor(self, segment: int) -> Cursor:
        """As `Kind.cursor`, but its blocks stop before the first thing that a change bears on."""

    def finish(self, block: Block, streams: np.ndarray) -> Block:
        """The block as its kind would read it, after changes drawn from each row's int64 stream.

        The block also has "ids". Its arrays must not be changed.
        """


class Source(NamedTuple):
    """A view, and what is done to its examples as they are read."""

    selection: Selection
    scaler: Scaling | None = None
    augmentation: Augmentation | None = None

    def cursor(self, segment: int) -> Cursor:
        return (self.augmentation or self.selection.kind).cursor(segment)

    def decode(self, rows: Rows, cursor: Cursor) -> Block:
        """All that is the same in every epoch. An example that is repeated is read once."""
        selection, positions, copies = self.selection, rows.positions, None
        if rows.repeats is not None:
            positions, copies = np.unique(positions, return_inverse=True)
        ids = selection.ids(positions)
        try:
            block = dict(cursor(ids - selection.first_ids[rows.segment])())
        except Exception as error:
            if not isinstance(error, DataError):
                error.add_note(f"It arose in level-loader, reading the ids from {ids[0]} to {ids[-1]}.")
            raise
        _check(block, len(ids), type(selection.kind).__name__)
        if self.augmentation is None:
            block = self._scaled(block)
        if selection.weights is not None:
            block[WEIGHTS] = block.get(WEIGHTS, 1) * selection.weights[as_index(positions)]
        if WEIGHTS in block:
            block[WEIGHTS] = block[WEIGHTS].astype(np.float32, copy=False)
        if LABELS in block and block[LABELS].dtype.kind in "biu":
            if block[LABELS].dtype == np.uint64 and block[LABELS].max(initial=0) >= 2**63:
                raise DataError(f"a label among the ids from {ids[0]} to {ids[-1]} is too large for int64")
            block[LABELS] = block[LABELS].astype(np.int64, copy=False)
        block[IDS] = ids
        return block if copies is None or len(copies) == len(ids) else take(block, copies)

    def finish(self, block: Block, rows: Rows, stream: int) -> Block:
        """All that depends on the epoch."""
        if rows.repeats is not None and WEIGHTS in block:  # Their size has become the number of copies.
            block = {**block, WEIGHTS: np.sign(block[WEIGHTS])}
        if self.augmentation is None:
            return block
        own = streams(stream, block[IDS], 0 if rows.repeats is None else rows.repeats)
        return {**self._scaled(self.augmentation.finish(block, own)), IDS: block[IDS]}

    def _scaled(self, block: Block) -> Block:
        return block if self.scaler is None else self.selection.kind.scale(block, self.scaler)


def _check(block: Block, count: int, kind: str) -> None:
    for name, entry in block.items():
        if not isinstance(entry, np.ndarray | Ragged):
            raise TypeError(
                f"read must give numpy arrays or Ragged, but {name!r} is a {type(entry).__name__}"
            )
        found = len(entry.offsets) - 1 if isinstance(entry, Ragged) else len(entry)
        if found != count:
            raise ValueError(f"{kind} read {found} rows of {name!r}, not {count}")
