"""A bounded number of open cursors, for segments that must be read front to back."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from loader.fields.block import Block
from loader.kind import Cursor
from loader.order.epochs import Rows

# Pieces that need no cursor afterwards share so many seats. More would only keep more files open.
_SIDE_BY_SIDE = 8


class _Seat:
    """Room for one open cursor.

    Attributes:
        piece: whose cursor it will hold when the turns booked so far are over.
        latest: passes when they are.
    """

    def __init__(self) -> None:
        self.piece: int | None = None
        self.latest: threading.Event | None = None
        self.cursor: Cursor | None = None
        self.error: BaseException | None = None


class Turn:
    """One call of a seat's cursor, which waits for the call before it.

    `start` opens a new cursor first, and `last` closes it afterwards. Set `done` if it is never called.
    """

    def __init__(self, seat: _Seat, start: Callable[[], Cursor] | None, last: bool) -> None:
        self.done = threading.Event()
        self._seat, self._start, self._last = seat, start, last
        self._before, seat.latest = seat.latest, self.done

    def __call__(self, rows: np.ndarray) -> Callable[[], Block]:
        seat = self._seat
        if self._before is not None:
            self._before.wait()
        try:
            if seat.error is not None:
                raise seat.error
            if self._start is not None:
                seat.cursor = None
                seat.cursor = self._start()
            if seat.cursor is None:  # The turn that was to open it was cancelled, so this one is too.
                return dict
            return seat.cursor(rows)
        except BaseException as error:
            seat.error, seat.cursor = error, None
            raise
        finally:
            if self._last:
                seat.cursor = None
            self.done.set()


class Cursors:
    """The cursors of one pass. A piece keeps its own from chunk to chunk while there are enough seats."""

    def __init__(self, start: Callable[[int], Cursor], count: int) -> None:
        self._start = start
        self._seats = [_Seat() for _ in range(count)]

    def rewind(self) -> None:
        """Let every piece begin anew. The seats stay, since turns that were booked may still be in them."""
        for seat in self._seats:
            seat.piece = None

    def book(
        self, blocks: Sequence[tuple[int, Rows]], unfinished: frozenset[int]
    ) -> Iterator[tuple[int, Rows, Turn]]:
        """A turn for each numbered block, in the order to start them: the seats alternate, so few wait."""
        pieces: dict[int, deque[tuple[int, Rows]]] = {}
        for number, rows in blocks:
            pieces.setdefault(rows.piece, deque()).append((number, rows))
        seated = {seat.piece: seat for seat in self._seats if seat.piece in pieces}
        turns: dict[_Seat, list[tuple[int, Rows, Turn]]] = {seat: [] for seat in self._seats}
        for piece in sorted(pieces, key=lambda piece: (piece not in seated, piece in unfinished)):
            free = [seat for seat in self._seats if seat.piece is None] or self._seats
            seat = seated.get(piece) or min(free[:_SIDE_BY_SIDE], key=lambda seat: len(turns[seat]))
            waiting = pieces[piece]
            while waiting:
                number, rows = waiting.popleft()
                start = None if seat.piece == piece else partial(self._start, rows.segment)
                seat.piece = piece if waiting or piece in unfinished else None
                turns[seat].append((number, rows, Turn(seat, start, seat.piece is None)))
        return (turn for row in zip_longest(*turns.values()) for turn in row if turn is not None)
