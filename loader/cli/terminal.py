"""Formatting and printing. All output goes through `say`, so no text from a file can act on the terminal."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

_MOST_SHOWN = 20
_WIDEST_COLUMN = 40


def visible(text: str) -> str:
    """Replace unprintable characters with Python's escapes. That leaves the result of `repr` unchanged."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(text: str, file: TextIO | None = None) -> None:
    """Print one line. What the file cannot encode is escaped too."""
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    print(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=file)


def tell(message: str) -> None:
    """Print a note, warning or error to standard error."""
    say(f"level-loader: {message}", sys.stderr)


def line(name: str, text: str) -> None:
    say(f"{name:<10}{text}")


def table(rows: Sequence[Sequence[str]]) -> None:
    """Print indented, aligned columns. A very long cell shifts its own row only."""
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [
        max((width for width in map(_width, column) if width <= _WIDEST_COLUMN), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        say(("  " + "  ".join(padded)).rstrip())


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def short(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def some(items: Sequence[str], most: int = _MOST_SHOWN) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def share(count: int, total: int) -> str:
    return f"{count:,} ({count / max(total, 1):.1%})"


def shares(names: Iterable[object], counts: np.ndarray) -> str:
    total = int(counts.sum())
    return some([f"{short(str(name))}: {share(n, total)}" for name, n in zip(names, counts, strict=True)])


def extent(values: np.ndarray) -> str:
    """The mean and range of some whole numbers."""
    return f"mean {values.mean():.1f}, from {values.min()} to {values.max()}" if len(values) else "none"
