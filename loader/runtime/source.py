"""What is done to each block of a view: decode and check it, then scale or augment it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from loader.errors import DataError
from loader.fields.block import IDS, LABELS, SIZES, WEIGHTS, Block, checked
from loader.kind import Cursor
from loader.order.epochs import Rows
from loader.order.random import example_keys
from loader.order.selection import Selection, as_index
from loader.runtime.repeats import RepeatingCursor


class Source(NamedTuple):
    """A view, and the steps that its examples go through as they are read.

    Attributes:
        start: starts a cursor on a segment. By default it is `Kind.cursor`.
        scale: changes a block in a way that is the same in every epoch, so the result may be kept.
        augment: changes a block anew each time that it is delivered, given a random key for each row. The
            block has "ids", and its arrays must not be changed.
        resampled: whether an epoch may have several copies of an example.
        sized: whether blocks get the entry `SIZES`.
    """

    selection: Selection
    start: Callable[[int], Cursor] | None = None
    scale: Callable[[Block], Block] | None = None
    augment: Callable[[Block, np.ndarray], Block] | None = None
    resampled: bool = False
    sized: bool = False

    def cursor(self, segment: int) -> Cursor:
        """Its blocks are checked and scaled, and have ids."""
        own = (self.start or self.selection.kind.cursor)(segment)

        def cursor(rows: np.ndarray) -> Callable[[], Block]:
            return partial(self._prepare, rows + self.selection.first_ids[segment], own(rows))

        return RepeatingCursor(cursor) if self.resampled else cursor

    def decode(self, rows: Rows, cursor: Cursor) -> Block:
        """Do all that is the same in every epoch."""
        selection = self.selection
        ids = selection.ids(rows.positions)
        try:
            block = cursor(ids - selection.first_ids[rows.segment])()
        except Exception as error:
            if not isinstance(error, DataError):
                error.add_note(f"It arose in level-loader, reading the ids from {ids[0]} to {ids[-1]}.")
            raise
        if selection.weights is not None:
            block[WEIGHTS] = block.get(WEIGHTS, 1) * selection.weights[as_index(rows.positions)]
        if WEIGHTS in block:
            block[WEIGHTS] = block[WEIGHTS].astype(np.float32, copy=False)
        return block

    def finish(self, block: Block, rows: Rows, rng_key: int) -> Block:
        """Do all that depends on the epoch."""
        if rows.repeats is not None and WEIGHTS in block:  # A weight's size has become the number of copies.
            block = {**block, WEIGHTS: np.sign(block[WEIGHTS])}
        if self.augment is None:
            return block
        keys = example_keys(rng_key, block[IDS], 0 if rows.repeats is None else rows.repeats)
        return self.augment(block, keys) | {name: block[name] for name in (IDS, SIZES) if name in block}

    def _prepare(self, ids: np.ndarray, decode: Callable[[], Block]) -> Block:
        block = checked(decode(), len(ids), type(self.selection.kind).__name__)
        sizes = {SIZES: self._sizes(block, ids)} if self.sized else {}
        block = {**(block if self.scale is None else self.scale(block)), **sizes}
        if LABELS in block and block[LABELS].dtype.kind in "biu":
            if block[LABELS].dtype == np.uint64 and block[LABELS].max(initial=0) >= 2**63:
                raise DataError(f"a label among the ids from {ids[0]} to {ids[-1]} is too large for int64")
            block[LABELS] = block[LABELS].astype(np.int64, copy=False)
        block[IDS] = ids
        return block

    def _sizes(self, block: Block, ids: np.ndarray) -> np.ndarray:
        kind = self.selection.kind
        sizes = np.asarray(kind.example_sizes(block))
        if sizes.shape != ids.shape or sizes.dtype.kind not in "iu" or sizes.min(initial=0) < 0:
            raise ValueError(
                f"{type(kind).__name__}.example_sizes must give {len(ids)} integers from 0 up, one a row, "
                f"not {sizes!r}"
            )
        return sizes.astype(np.int64, copy=False)
