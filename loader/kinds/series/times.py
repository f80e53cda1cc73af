"""A wide table's times, and the time of day and of week that they give."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns.values import is_text, unwrapped
from loader.errors import DataError, warn
from loader.files.cursor import whole
from loader.files.hdf5.reader import Hdf5Reader
from loader.files.reader import INDEX_COLUMN, Reader
from loader.kinds.series.roles import Roles, find_roles, is_date, is_int_or_float, is_row_label

_A_MONDAY = np.datetime64("1970-01-05")
_ISO_TYPES = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("s", "us", "ns")]
_LEAST_CODED_DATE = 10**7  # 20240301 and Unix times are above it, and few counts of steps are.


def time_features(reader: Reader) -> np.ndarray | None:
    """The `time_attrs` that `GraphSeries` would find in this table by default."""
    return read_times(reader, find_roles(reader, None, None))[0]


def read_times(reader: Reader, roles: Roles) -> tuple[np.ndarray | None, list[str] | None]:
    """Read and check the times. Returns `time_attrs`, and the `time=` to store in the recipe.

    `time_attrs` is float32 (T, 2) if the times are dates, and otherwise `None`. `time=` is `None` for a
    data frame's index, since its name differs from format to format.
    """
    names, times = roles.time, _stored_times(reader, roles)
    if times is None or not len(times):
        return None, []
    typed = is_date(reader.field(names[0]).type if names else times.type)
    times = _from_iso(times) if is_text(times.type) else times
    name = names[0] if names else INDEX_COLUMN
    attributes = None
    if is_date(times.type):
        _check_order(times, reader, roles, strict=typed)
        attributes = _shares_of_day_and_week(times)
    elif is_int_or_float(times.type):
        coded = (times[0].as_py() or 0) >= _LEAST_CODED_DATE or name.casefold().startswith("date")
        if is_row_label(name) and not coded and not roles.stated:
            return None, []
        if _check_order(times, reader, roles, strict=False) and coded and not roles.stated:
            _warn_undated(times, reader, roles)
    else:
        _warn_undated(times, reader, roles)
    return attributes, names if roles.stated or (names and name not in reader.incidental) else None


def _stored_times(reader: Reader, roles: Roles) -> pa.Array | None:
    """One column as it is, a date and a time of day as text, or the index of a frame in HDF5."""
    if len(roles.time) == 2:
        date, clock = map(unwrapped, whole(reader, roles.time).columns)
        with reader.reading():
            date = date.cast(pa.date32()) if is_date(date.type) else date
            return pc.binary_join_element_wise(date.cast(pa.string()), clock.cast(pa.string()), " ")
    if roles.time:
        column = whole(reader, roles.time).column(0).combine_chunks()
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
    if roles.stated or not isinstance(reader.stored, Hdf5Reader):
        return None
    index, pickled_zone = reader.stored.time_index()
    if pickled_zone:
        warn(f"{reader.name}: the time zone is stored as a pickle, so the time of day is in UTC.")
    return index


def _from_iso(text: pa.Array) -> pa.Array:
    """Timestamps if all of the text is in ISO 8601, or else the text. A month stands for its first day."""
    full = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^(\d{4}-\d\d)$", r"\1-01")
    full = pc.replace_substring_regex(full, r" (\d)\b", r" 0\1")  # An hour of one digit.
    for kind in _ISO_TYPES:
        with suppress(pa.ArrowInvalid):
            return full.cast(kind)
    return text


def _first_non_date(text: pa.Array) -> str | None:
    """The first cell that is not an ISO date, found by bisection."""
    while len(text) > 1:
        half = len(text) // 2
        text = text[half:] if is_date(_from_iso(text[:half]).type) else text[:half]
    return text.to_pylist()[0]


def _shares_of_day_and_week(stamps: pa.Array) -> np.ndarray | None:
    """How much of the day, and of the week from Monday, has passed in local time."""
    if stamps.null_count:
        return None
    local = pc.local_timestamp(stamps) if getattr(stamps.type, "tz", None) else stamps
    since = local.to_numpy(zero_copy_only=False) - _A_MONDAY
    periods = np.timedelta64(1, "D"), np.timedelta64(7, "D")
    return np.stack([since % period / period for period in periods], axis=1).astype(np.float32)


def _warn_undated(times: pa.Array, reader: Reader, roles: Roles) -> None:
    held = f"has {_first_non_date(times)!r:.40}" if is_text(times.type) else f"holds {times.type}"
    where, cure = "the index", "Store it as dates"
    if roles.time:
        name = roles.time[0]
        where, cure = " with ".join(map(repr, roles.time)), "Make dates of them with define="
        if len(roles.time) == 1 and is_text(times.type):
            cure += f"{{{name!r}: pc.strptime(pc.field({name!r}), '%d/%m/%Y', 's')}}, in their own format"
        elif times.type == pa.int64() and times[0].as_py() >= 10 * _LEAST_CODED_DATE:
            cure += f"{{{name!r}: pc.field({name!r}).cast(pa.timestamp('s'))}}, in their own unit"
    unchecked = "" if is_int_or_float(times.type) else ", and their order is not checked"
    warn(
        f"{reader.name}: the times are not dates like 2024-03-01 08:05 ({where} {held}), so there are no "
        f"time_attrs{unchecked}. {cure}{'' if roles.stated else '; or pass time=[] to do without'}."
    )


def _check_order(column: pa.Array, reader: Reader, roles: Roles, strict: bool) -> bool:
    """Whether the times ascend. If not, that is an error if `strict`, and otherwise a warning.

    Only a column with a date type is checked strictly: numbers that start again may be hours of the day.
    """
    times = column.to_numpy(zero_copy_only=False)
    subject = "the time" if strict or len(roles.time) != 1 else repr(roles.time[0])
    missing, early = np.flatnonzero(np.isnan(times)), np.flatnonzero(times[1:] <= times[:-1]) + 1
    if len(missing):
        fault = f"{reader.place(missing[0])}: {subject} is missing"
    elif len(early):
        before, after = times[early[0] - 1 : early[0] + 1]
        step = f"{after} is not after {before}" if strict else f"goes from {before} to {after}"
        fault = (
            f"{reader.place(early[0])}: {subject} {step}. A wide table has one row for each time, in order: "
            "sort it, pivot it, or store local times with their offset from UTC"
        )
        if before == after and is_date(column.type) and len(roles.time) == 1 and (clock := roles.time_of_day):
            fault += f". If {clock!r} is the time of day, pass time={[*roles.time, clock]}"
    else:
        _check_steps(times, reader)
        return True
    fault += "" if roles.stated and not strict else ". To take the rows as they come, pass time=[]"
    if strict:
        raise DataError(fault)
    warn(f"{fault}.")
    return False


def _check_steps(times: np.ndarray, reader: Reader) -> None:
    """Warn of steps far from the median. Months, and days around a change of the clocks, differ a little."""
    if len(times) < 2:
        return
    with np.errstate(all="ignore"):  # Numbers may be infinite.
        steps = np.diff(times)
        usual = np.sort(steps)[(len(steps) - 1) // 2]
        uneven = np.flatnonzero(np.abs(steps / usual - 1) > 0.25) + 1
    for row in uneven[:1]:
        warn(
            f"{reader.place(row)}: the time goes from {times[row - 1]} to {times[row]}, which is not the "
            f"usual step ({len(uneven):,} such in all). Windows run across it, unless you add rows."
        )
