"""The package's exceptions, and the messages and argument checks that many modules share."""

import difflib
import importlib
import inspect
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from numbers import Integral
from typing import Any

_LISTING_LENGTH = 240


class DataError(ValueError):
    """The data is damaged, inconsistent or past a limit. The message names the file, row and cause."""

    __module__ = "loader"


class RowError(Exception):
    """A fault in one row of a block. Whoever knows the block's origin turns it into a `DataError`."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = int(row)


def missing_name(where: str, what: str, name: object, existing: Iterable[str], advice: str = "") -> DataError:
    """The error for a column, tree or key that is not there: what to do, and then the names that are."""
    names = list(existing)
    close = difflib.get_close_matches(str(name), names, n=1)
    hints = [*(f"Did you mean {other!r}?" for other in close), *filter(None, [advice])]
    return DataError(" ".join([f"{where}: no {what} {name!r}.", *hints, f"It has: {listing(names)}"]))


def listing(items: Iterable[str]) -> str:
    """The items between commas, cut short after a few lines."""
    found = list(items)
    shown = max(sum(end <= _LISTING_LENGTH for end in accumulate(len(item) + 2 for item in found)), 1)
    rest = f" and {len(found) - shown:,} more" if len(found) > shown else ""
    return ", ".join(found[:shown]) + rest or "none"


def layout_name(layout: object) -> str:
    """A layout for a message. A user who chose none may not know which was taken."""
    return f'"{layout}"' + (", which is the default" if layout == "padded" else "")


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package the cause was seen."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("loader", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs {error.name}. In your clone of level-loader, run: pip install ".[{extra}]"'
        ) from error


def accepts(function: Any, count: int) -> bool:
    """Whether `function` takes `count` positional arguments, as far as its signature tells."""
    try:
        with suppress(ValueError):  # It has no signature.
            inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """Check an integer argument and return it as a Python int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Check a Boolean argument. Anything that has a truth value will do, but an array has none."""
    try:
        return bool(value)
    except (RuntimeError, TypeError, ValueError):
        raise TypeError(f"{name} must be True or False, not a {type(value).__name__}") from None
