"""A wide table's times, and the time of day and of week that they give."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns.values import is_numeric
from loader.errors import DataError, warn
from loader.files.cursor import whole
from loader.files.hdf5.reader import Hdf5Reader
from loader.files.reader import Reader

_TIME_NAMES = ("time", "times", "timestamp", "timestamps", "date", "datetime", "step")
_INDEX_NAMES = (*_TIME_NAMES, "index", "unnamed: 0")
_A_MONDAY = np.datetime64("1970-01-05")


def time_columns(reader: Reader) -> list[str]:
    """The columns that are not nodes: those of dates, and those with a name such as "time"."""
    return [
        field.name for field in reader.schema if _is_date(field.type) or field.name.casefold() in _INDEX_NAMES
    ]


def time_features(reader: Reader) -> np.ndarray | None:
    """float32 (T, 2): the share of the day, and of the week from Monday, that has passed in local time."""
    stamps = _stamps(reader)
    if stamps is None:
        _check_undated(reader)
        return None
    _check_steps(stamps.to_numpy(zero_copy_only=False), reader)
    local = pc.local_timestamp(stamps) if getattr(stamps.type, "tz", None) else stamps
    since = local.to_numpy(zero_copy_only=False) - _A_MONDAY
    periods = np.timedelta64(1, "D"), np.timedelta64(7, "D")
    return np.stack([since % period / period for period in periods], axis=1).astype(np.float32)


def _is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _stamps(reader: Reader) -> pa.Array | None:
    dated = [field.name for field in reader.schema if _is_date(field.type)]
    if dated:
        return _column(reader, max(dated, key=lambda name: pa.types.is_timestamp(reader.field(name).type)))
    stamps, pickled_zone = reader.time_index() if isinstance(reader, Hdf5Reader) else (None, False)
    if pickled_zone:
        warn(f"{reader.name}: the time zone is stored as a pickle, so the time of day is in UTC.")
    return stamps


def _column(reader: Reader, name: str) -> pa.Array:
    return whole(reader, [name]).column(0).combine_chunks()


def _check_undated(reader: Reader) -> None:
    """Numbers that do not ascend may be hours of the day, so they get a warning and not an error."""
    times = {*time_columns(reader), *(() if isinstance(reader, Hdf5Reader) else reader.incidental)}
    fields = [field for field in reader.schema if field.name in times]
    if not all(is_numeric(field.type) for field in fields):
        warn(
            f"{reader.name}: the times are not dates like 2024-03-01 08:05, so there are no "
            "time_attrs, and their order is not checked."
        )
        return
    for name in (f.name for f in fields if f.name.casefold() in _TIME_NAMES and _is_number(f.type)):
        try:
            ticks = _column(reader, name).to_numpy(zero_copy_only=False)
        except DataError:  # An archive's other arrays may have any length.
            continue
        for row in np.flatnonzero(ticks[1:] <= ticks[:-1])[:1] + 1:
            warn(
                f"{reader.place(row)}: {name!r} goes from {ticks[row - 1]} to {ticks[row]}, but the rows are "
                "taken for steps in order of time. If they are not, sort or pivot the table."
            )


def _check_steps(times: np.ndarray, reader: Reader) -> None:
    """Refuse times that are missing or do not ascend, and warn of steps far from the median step."""
    for row in np.flatnonzero(np.isnat(times))[:1]:
        raise DataError(f"{reader.place(row)}: the time is missing")
    steps = np.diff(times)
    for row in np.flatnonzero(steps <= np.timedelta64(0))[:1] + 1:
        raise DataError(
            f"{reader.place(row)}: the time {times[row]} is not after {times[row - 1]}. A wide table has one "
            "row for each time, in order: sort it, pivot it, or give local times their time zone"
        )
    if len(steps):
        usual = np.sort(steps)[(len(steps) - 1) // 2]
        # Months, and days around a change of the clocks, differ a little.
        uneven = np.flatnonzero(np.abs(steps / usual - 1) > 0.25) + 1
        for row in uneven[:1]:
            warn(
                f"{reader.place(row)}: the time goes from {times[row - 1]} to {times[row]}, which is not the "
                f"usual step ({len(uneven):,} such in all). Windows run across it, unless you add rows."
            )
