"""A bounded pool of open cursors, for segments that must be read front to back.

A piece is a stretch of a segment that one lane reads.
Reads are booked in advance, on the reader thread, and run later, on any worker. The reads of one cursor
must happen in order, so each waits for the one that was booked before it in the same holder.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from loader.fields.block import Block
from loader.kind import Cursor
from loader.order.epochs import Rows

# Pieces that end within one chunk share so many holders. More would only keep more files open.
_SHARED_HOLDERS = 8


class _Holder:
    """Room for one open cursor.

    Attributes:
        piece: the piece whose cursor it will hold once the reads booked so far have run.
        last_read: is set when the read that was booked last has run.
        cursor, error: the cursor that is open now, or the error that ended it.
    """

    def __init__(self) -> None:
        self.piece: int | None = None
        self.last_read: threading.Event | None = None
        self.cursor: Cursor | None = None
        self.error: BaseException | None = None


class BookedRead:
    """One call of a holder's cursor, which waits for the call before it.

    `start` opens a new cursor first, and `last` closes it afterwards. If the read is cancelled, set `done`,
    so that later ones do not wait for ever.
    """

    def __init__(self, holder: _Holder, start: Callable[[], Cursor] | None, last: bool) -> None:
        self.done = threading.Event()
        self._holder, self._start, self._last = holder, start, last
        self._previous, holder.last_read = holder.last_read, self.done

    def __call__(self, rows: np.ndarray) -> Callable[[], Block]:
        holder = self._holder
        if self._previous is not None:
            self._previous.wait()
        try:
            if holder.error is not None:
                raise holder.error
            if self._start is not None:
                holder.cursor = None  # Close the old file before the new one is opened.
                holder.cursor = self._start()
            if holder.cursor is None:  # The read that was to open it was cancelled, so give an empty block.
                return dict
            return holder.cursor(rows)
        except BaseException as error:
            holder.error, holder.cursor = error, None
            raise
        finally:
            if self._last:
                holder.cursor = None
            self.done.set()


class Cursors:
    """The cursors of one pass. A piece keeps its own from chunk to chunk while there are enough holders."""

    def __init__(self, start: Callable[[int], Cursor], count: int) -> None:
        self._start = start
        self._holders = [_Holder() for _ in range(count)]

    def rewind(self) -> None:
        """Make every piece start with a new cursor. Reads that are booked already still run."""
        for holder in self._holders:
            holder.piece = None

    def book(
        self, blocks: Sequence[tuple[int, Rows]], unfinished: frozenset[int]
    ) -> Iterator[tuple[int, Rows, BookedRead]]:
        """A read for each numbered block. They come round-robin over the holders, so that few have to wait.

        The `unfinished` pieces go on in a later chunk, so their cursors stay open.
        """
        pieces: dict[int, deque[tuple[int, Rows]]] = {}
        for number, rows in blocks:
            pieces.setdefault(rows.piece, deque()).append((number, rows))
        held = {holder.piece: holder for holder in self._holders if holder.piece in pieces}
        reads: dict[_Holder, list[tuple[int, Rows, BookedRead]]] = {holder: [] for holder in self._holders}
        for piece in sorted(pieces, key=lambda piece: (piece not in held, piece in unfinished)):
            free = [holder for holder in self._holders if holder.piece is None] or self._holders
            holder = held.get(piece) or min(free[:_SHARED_HOLDERS], key=lambda holder: len(reads[holder]))
            waiting = pieces[piece]
            while waiting:
                number, rows = waiting.popleft()
                start = None if holder.piece == piece else partial(self._start, rows.segment)
                holder.piece = piece if waiting or piece in unfinished else None
                reads[holder].append((number, rows, BookedRead(holder, start, holder.piece is None)))
        return (read for row in zip_longest(*reads.values()) for read in row if read is not None)
