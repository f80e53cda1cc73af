"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A hidden path to write to, which no reader looks at. It is renamed once everything is on the disk."""
    draft = os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.unfinished")
    try:
        yield draft
        with open(draft, "r+b") as written:
            os.fsync(written.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
