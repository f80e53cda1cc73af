"""What all pictures share. Text in them is never read as mathematics or TeX."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loader.cli import terminal
from loader.errors import require

Draw = Callable[[Any], None]  # It fills a matplotlib figure.
Groups = Mapping[str, np.ndarray]  # For each class's name, a mask of its examples.

BLUE, ORANGE, GREY = "#1f6fb2", "#e8912d", "#dddddd"

_BINS = 30
_PLAIN_TEXT = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}


def save(draw: Draw, path: str) -> None:
    with require("matplotlib", "plot").rc_context(_PLAIN_TEXT):
        figure = require("matplotlib.figure", "plot").Figure(figsize=(11, 3.6), layout="constrained")
        draw(figure)
        figure.savefig(path, dpi=110)


def text(name: object, length: int = 28) -> str:
    """A name from a file, cut short, and with escapes for what the font would draw as a box."""
    fonts = require("matplotlib.font_manager", "plot")
    font = fonts.get_font(fonts.findfont(fonts.FontProperties()))
    shown = terminal.visible(terminal.short(str(name), length))
    return terminal.short(
        "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in shown), length
    )


def legend(place: Any, handles: list[Any], names: list[str], **options: Any) -> None:
    """The names are set afterwards, since matplotlib leaves out those that start with an underscore."""
    made = place.legend(handles, ["x"] * len(handles), frameon=False, fontsize="small", **options)
    for label, name in zip(made.get_texts(), names, strict=True):
        label.set_text(text(name))


def histogram(axes: Any, values: np.ndarray, groups: Groups | None = None, **labels: str) -> list[Any]:
    """Draw counts of the finite values, or shares within each group. Returns the outlines, for a legend."""
    axes.set(**labels)
    finite = np.isfinite(values)
    edges = _edges(values[finite].astype(np.float64))
    if np.array_equal(edges % 1, np.full(len(edges), 0.5)):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.locator_params(axis="x", nbins=5)
    if not groups:
        axes.locator_params(axis="y", integer=True)
        return [axes.stairs(np.histogram(values[finite], edges)[0], edges, fill=True, color=BLUE)]
    counts = [np.histogram(values[finite & mask], edges)[0] for mask in groups.values()]
    return [axes.stairs(found / max(found.sum(), 1), edges, linewidth=1.3) for found in counts]


def _edges(values: np.ndarray) -> np.ndarray:
    """Bin edges. For whole numbers the width is whole too, so that every bin covers equally many."""
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    if low == high:
        return low + np.array([-0.5, 0.5]) * max(abs(low) * 1e-3, 1)
    if high - low < 2**20 and max(-low, high) < 2**24 and not (values % 1).any():
        width = (high - low) // _BINS + 1
        return np.arange(low, high + width + 1, width) - 0.5
    return np.linspace(low, high, _BINS + 1)


def bars(axes: Any, counts: Mapping[Any, int], most: int = 8) -> None:
    """Draw a bar for each of the most frequent values, and one for all the others."""
    ranked = Counter(counts).most_common()
    names, sizes = [text(name, 18) for name, _ in ranked[:most]], [size for _, size in ranked[:most]]
    if len(ranked) > most:
        names, sizes = [*names, f"({len(ranked) - most:,} more)"], [*sizes, sum(n for _, n in ranked[most:])]
    axes.barh(range(len(sizes)), sizes, color=[BLUE] * most + [GREY])
    axes.set_yticks(range(len(sizes)), names)
    axes.locator_params(axis="x", integer=True, nbins=4)
    axes.invert_yaxis()
