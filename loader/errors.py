"""The package's own exception, and the messages that many modules share. Imports nothing of ours."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Integral
from typing import Any


class DataError(ValueError):
    """The data is damaged, inconsistent or past a limit. The message names the file, row and cause."""

    __module__ = "loader"


class RowError(Exception):
    """A fault in one row of a block. Whoever knows the block's origin turns it into a `DataError`."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = int(row)


def missing_name(where: str, what: str, name: object, existing: Iterable[str]) -> DataError:
    """The error for a column, tree or key that is not there, with the names that are."""
    names = list(existing)
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    shown = names if len(names) <= 60 else [*names[:45], "...", *names[-15:]]
    return DataError(f"{where}: no {what} {name!r}.{hint} It has: {', '.join(shown) or 'none'}")


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'This needs {error.name}. In your clone of level-loader, run: pip install ".[{extra}]"'
        ) from error


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    """Check an integer argument and return it as a Python int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)
