"""A series as blocks of steps, which are checked and stored one by one so that it is never held twice."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from loader.errors import DataError
from loader.kinds.series.checks import Place, as_numbers, check_float32, indexed

BLOCK_VALUES = 2**17
GAP_ADVICE = '; pass missing=float("nan") to take it for a gap'


class Readings(NamedTuple):
    """A series of `shape` (T, N, d), as blocks (t, N, d) of any numeric type that are not yet checked.

    Attributes:
        place: describes the value at (time, node, dimension), for error messages.
        names: those of the nodes, if they have any.
        time: the columns that a table's times came from, for the recipe's `time=`.
    """

    shape: tuple[int, ...]
    blocks: Iterable[np.ndarray]
    place: Place
    names: list[str] | None = None
    time: list[str] | None = None

    def write(self, out: np.ndarray, missing: float | None) -> None:
        """Check the values and put them into `out`, with NaN for each gap."""
        start = 0
        for block in self.blocks:
            self._write(block, start, out[start : start + len(block)], missing)
            start += len(block)

    def _write(self, block: np.ndarray, start: int, out: np.ndarray, missing: float | None) -> None:
        values = np.asarray(block)
        if missing is not None:
            with np.errstate(over="ignore"):  # The marker may have been stored as float32 or float64.
                marked = (values == missing) | (values == np.float32(missing)) & (abs(missing) < 1e38)
            gaps = marked | np.isnan(values) | np.ma.getmask(block)
            values = np.where(gaps, values.dtype.type(0), values)
        check_float32(values, lambda at: self.place((start + at[0], *at[1:])), GAP_ADVICE)
        out[:] = values
        if missing is not None:
            out[gaps] = np.nan


def by_node(values: Any, what: str, gaps: bool) -> Readings:
    """The readings in an array (N, T, d). `what` names it in errors, and `gaps` allows missing values."""
    array = as_numbers(values, what, gaps)
    if array.ndim != 3 or not array.size:
        raise DataError(
            f"{what} must have the shape (nodes, times, dimensions), each at least 1, not {array.shape}"
        )
    return in_blocks(array.transpose(1, 0, 2), lambda at: indexed(what)((at[1], at[0], at[2])))


def by_time(values: Any, what: str, gaps: bool) -> Readings:
    """The same for an array (T, N) or (T, N, d)."""
    array = as_numbers(values, what, gaps)
    check_time_first(array.shape, what)
    rank = array.ndim
    return in_blocks(array if rank == 3 else array[..., None], lambda at: indexed(what)(at[:rank]))


def check_time_first(shape: tuple[int, ...], what: str) -> None:
    if len(shape) not in (2, 3) or not all(shape):
        raise DataError(
            f"{what} must have the shape (times, nodes) or (times, nodes, dimensions), not {shape}"
        )


def in_blocks(steps: np.ndarray, place: Place) -> Readings:
    """The readings in an array (T, N, d) that is known to hold numbers."""
    size = max(BLOCK_VALUES // steps[0].size, 16)
    return Readings(steps.shape, [steps[start : start + size] for start in range(0, len(steps), size)], place)
