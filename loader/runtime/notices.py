"""Warnings that arise in the background, and are given in the trainer's thread."""

import warnings
from collections import deque
from contextlib import suppress


class Notices:
    """One loader's warnings. Each topic is warned of once.

    Attributes:
        pending: the messages that are still to be given.
    """

    def __init__(self) -> None:
        self.pending: deque[str] = deque()
        self._first: dict[str, object] = {}

    def add(self, topic: str, message: str) -> None:
        """Any thread may call it."""
        token = object()
        if self._first.setdefault(topic, token) is token:
            self.pending.append(message)

    def warn(self) -> None:
        """Warn at the line of the loop that the caller serves."""
        with suppress(IndexError):  # A loop in another thread has taken the last one.
            while self.pending:
                warnings.warn(self.pending.popleft(), stacklevel=3)
