"""A wide table's times are understood, or get a warning, and never become a node unseen."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from loader import GraphSeries

HOURS = pd.date_range("2024-03-04", periods=12, freq="h")
MONTHS = pd.period_range("1949-01", periods=12, freq="M")
SALES = np.random.default_rng(0).random(12)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("column", "times"),
    [
        (HOURS.strftime("%Y-%m-%d %H:%M"), HOURS),
        (pd.Categorical(HOURS.strftime(" %Y-%m-%dT%H:%M:%S.%f")), HOURS),
        (pa.array(HOURS.strftime("%Y-%m-%d %H:%M").tolist(), pa.string_view()), HOURS),
        (HOURS.strftime("%Y-%m-%d %H:%M+02:00"), HOURS - pd.Timedelta(hours=2)),
        (MONTHS.strftime("%Y-%m"), MONTHS.to_timestamp()),
    ],
)
def test_iso_text_of_any_name_gives_the_attributes_of_its_dates(column, times):
    series = GraphSeries(pa.table({"sales": SALES, "ds": pa.array(column)}))
    assert series.node_names == ["sales"]
    expected = np.c_[times.hour / 24, (times.day_of_week + times.hour / 24) / 7]
    np.testing.assert_allclose(series[0]["time_attrs"], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("Year", [1990, 1991, 1995, *range(2000, 2009)]),
        ("time_idx", [*range(6)] * 2),
        ("Time (s)", np.cumsum(SALES)),
        ("eventTime", np.cumsum(SALES)),
        ("Zeit", np.arange(12) / 10),
        ("No", range(1, 13)),
        ("when", MONTHS[::-1]),
    ],
)
def test_a_node_that_looks_like_a_time_stays_with_a_warning(tmp_path, name, column):
    frame = pd.DataFrame({"sales": SALES, name: column})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        with pytest.warns(UserWarning, match="look like times") as caught:
            assert GraphSeries(source).node_names == ["sales", name]
        assert f"time={name!r}" in str(caught[0].message)
        assert GraphSeries(source, columns=[name, "sales"]).node_names == [name, "sales"]


def test_the_warning_shows_the_cell_that_is_no_date():
    cells = HOURS.strftime("%Y-%m-%d %H:%M").tolist()
    cells[7] = "2024-03-04 25:00"
    with pytest.warns(UserWarning, match="'date' has '2024-03-04 25:00'"):
        GraphSeries(pd.DataFrame({"date": cells, "sales": SALES}))


def test_readings_that_only_resemble_times_get_no_warning():
    GraphSeries(pd.DataFrame({"travel_time": SALES, "T": SALES, "meter": np.cumsum(SALES)}))
    GraphSeries(pd.DataFrame({"date": HOURS, "ramp": np.arange(12), "sales": SALES}))
    GraphSeries(pd.DataFrame({"sales": SALES}).iloc[[0, 1, 7, 3]])


@pytest.mark.parametrize(
    "times",
    [
        HOURS.strftime("%d/%m/%Y %H:%M"),
        HOURS.time,
        HOURS - HOURS[0],
        MONTHS,
        20240301 + np.arange(12),
        1.6e9 + 300 * np.arange(12),
    ],
    ids=["text", "time of day", "duration", "period", "digits", "seconds"],
)
@pytest.mark.parametrize("form", ["column", "index", "a.parquet", "a.h5"])
@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_times_that_are_not_understood_get_a_warning_whatever_their_type(tmp_path, times, form):
    source = pd.DataFrame({"sales": SALES}, list(times) if isinstance(times, np.ndarray) else times)
    if form == "column":
        source = source.reset_index(names="time")
    elif form != "index":
        frame, source = source, tmp_path / form
        frame.to_hdf(source, key="df") if form == "a.h5" else frame.to_parquet(source)
    with pytest.warns(UserWarning, match=r"the times are not dates.*time=\[\]"):
        assert GraphSeries(source)[0]["time_attrs"] is None
    assert GraphSeries(source, time=[]).node_names == ["sales"]


@pytest.mark.parametrize(
    ("name", "options"), [("step", {}), ("n", {"time": "n"}), ("time_idx", {"columns": ["sales"]})]
)
@pytest.mark.parametrize(
    ("ticks", "message"),
    [
        ([*range(6), *range(90, 96)], "row 6: .*5 to 90, which is not the usual"),
        ([*range(6)] * 2, "row 6: .*pivot"),
    ],
)
def test_times_that_are_numbers_are_checked_for_holes_and_order(name, options, ticks, message):
    with pytest.warns(UserWarning, match=message):
        series = GraphSeries(pd.DataFrame({name: np.uint8(ticks), "sales": SALES}), **options)
    assert series.node_names == ["sales"]
