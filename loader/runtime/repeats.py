"""Reading the rows of a resampled epoch, where an example may come several times in a row."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from loader.fields.block import Block, concatenate, take
from loader.kind import Cursor
from loader.runtime.pool import when_asked


class RepeatingCursor:
    """A cursor whose rows may repeat, on top of one that takes each row once and cannot go back.

    The copies of an example can span two calls, so the last example of each call is kept for the next.
    """

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._last: tuple[int, Future[Block]] | None = None

    def __call__(self, rows: np.ndarray) -> Callable[[], Block]:
        distinct, copies = np.unique(rows, return_inverse=True)
        parts = [self._last[1]] if self._last and self._last[0] == distinct[0] else []
        if len(fresh := distinct[len(parts) :]):
            parts.append(read := when_asked(self._cursor(fresh)))
            self._last = fresh[-1], when_asked(lambda: take(read.result(), np.array([len(fresh) - 1])))
        last = self._last

        def decode() -> Block:
            block = concatenate([part.result() for part in parts])
            if last is not None:
                last[1].result()  # Until this is done, the cursor holds on to the whole block.
            return block if len(distinct) == len(rows) else take(block, copies)

        return decode
