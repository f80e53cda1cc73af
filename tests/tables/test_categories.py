"""Categorical columns and their vocabulary, against scikit-learn's encoder."""

import datetime
import decimal
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import OrdinalEncoder

import loader
from tests.fakes import one_batch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
NAMES = ["plan", "shop", "town", "active"]


def customers(seed, rows):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(40, 9, rows).astype(np.float32),
            "plan": rng.choice(["basic", "plus", "é, =1", None], rows),
            "shop": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(-3, 9 + seed, rows)),
            "town": [f"t{n}" for n in rng.integers(0, 400, rows)],
            "active": rng.random(rows) < 0.5,
            "left": rng.choice(["no", "yes"], rows),
        }
    )


def encoded(fitted_on, frame):
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1)
    return encoder.fit(fitted_on[NAMES]).transform(frame[NAMES]).astype(np.int64) + 1


def stored(frame, form, folder):
    if form == "parquet":
        frame.to_parquet(folder / "a.parquet", row_group_size=300)
    elif form == "csv":
        frame.to_csv(folder / "a.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    elif form == "feather":
        frame.astype({"plan": "category"}).to_feather(folder / "a.feather", chunksize=300)
    elif form == "polars":
        return pl.from_pandas(frame).with_columns(pl.col("town").cast(pl.Categorical))
    else:
        return frame.astype({"plan": pd.CategoricalDtype(["plus", "unused", "é, =1", "basic"])})
    return folder / f"a.{form}"


@pytest.mark.parametrize("form", ["parquet", "csv", "feather", "polars", "pandas"])
def test_numbers_are_scikit_learns_and_the_vocabulary_travels_as_json(form, tmp_path):
    first, second = customers(0, 1000), customers(5, 200)
    table = loader.Table(stored(first, form, tmp_path), categorical=NAMES, label="left")
    assert table.feature_names == ["age"]
    assert table.vocabulary["plan"] == ["basic", "plus", "é, =1"]
    assert json.dumps(table.vocabulary["shop"]) == json.dumps(list(range(-3, 9)))
    np.testing.assert_array_equal(table.batch().categories, encoded(first, first), strict=True)
    assert table[7]["categories"].tolist() == encoded(first, first)[7].tolist()

    vocabulary = json.loads(json.dumps(table.vocabulary))
    later = loader.Table(
        stored(second[second.columns[::-1]], form, tmp_path), categorical=vocabulary, label="left"
    )
    np.testing.assert_array_equal(later.batch().categories, encoded(first, second))
    assert later.vocabulary == vocabulary


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
@pytest.mark.parametrize("saved", [False, True])
def test_categories_follow_their_rows_through_everything(layout, saved, tmp_path):
    frame = customers(0, 1000)
    frame["list"] = [[1.0] * (i % 4) for i in range(1000)]
    source = stored(frame, "parquet", tmp_path)
    table = loader.Table(source, categorical=NAMES, label="left", keep="town", max_lengths={"list": 2})
    if saved:
        table.save(tmp_path / "store")
        table = loader.Table(tmp_path / "store")
    train, validation = pickle.loads(pickle.dumps(table)).where(pc.field("plan") != "plus").split(0.8, 0.2)
    options = {"batch_size": 33, "chunk_size": 200, "layout": layout, "scaler": loader.fit_scaler(train)}
    expected, seen = encoded(frame, frame), 0
    for rank in (0, 1):
        first, resumed = (
            loader.BatchLoader(train.resampled(700), validation, rank=rank, world_size=2, **options)
            for _ in range(2)
        )
        start = next(iter(first))
        resumed.load_state_dict(first.state_dict())
        for batch in [start, *resumed, *resumed.validation, *resumed.validation]:
            ids, mask = batch.ids.numpy(), batch.mask.numpy()
            np.testing.assert_array_equal(batch.categories, expected[ids] * mask[:, None])
            np.testing.assert_array_equal(batch.lengths["list"], np.minimum(ids % 4, 2) * mask)
            assert batch.columns["town"][mask].tolist() == frame["town"][ids[mask]].tolist()
            seen += mask.sum()
    assert seen == 700 + 2 * len(validation)


@pytest.mark.parametrize(
    ("column", "listed"),
    [
        (pa.array([2**62, None, -(2**62)]), [-(2**62), 2**62]),
        (pa.array([2**64 - 1, None, 1], pa.uint64()), [1, 2**64 - 1]),
        (pa.array([2.0**100, None, 2]), [2, 2**100]),
        (pa.array([decimal.Decimal(10**30 + 1), None, decimal.Decimal(-1)]), [-1, 10**30 + 1]),
        (pa.array([7, None, -100], pa.int8()), [-100, 7]),
        (pa.array([2, np.nan, 0.1], pa.float32()), [0.1, 2]),
        (pa.array(np.array([2, np.nan, 0.5], np.float16)), [0.5, 2]),
        (pa.array([True, None, False]), [False, True]),
        (pa.array([b"b", b"", b"a"]), ["a", "b"]),
        (pa.array([decimal.Decimal("2.5"), None, decimal.Decimal("1.0")]), [1, 2.5]),
        (
            pa.array([datetime.date(2020, 2, 1), None, datetime.date(2020, 1, 1)]),
            ["2020-01-01", "2020-02-01"],
        ),
        (pa.array([86400, None, 0], pa.timestamp("s")), ["1970-01-01", "1970-01-02"]),
    ],
)
def test_any_single_value_can_be_a_category(column, listed, tmp_path):
    table = loader.Table({"c": column}, categorical="c")
    table.save(tmp_path)
    for found in (table, loader.Table(tmp_path), loader.Table({"c": column}, categorical={"c": listed})):
        assert json.dumps(found.vocabulary) == json.dumps({"c": listed})
        batch = found.batch()
        assert (batch.categories.tolist(), batch.features.shape) == ([[2], [0], [1]], (3, 0))


def test_a_column_without_values_is_all_zero(tmp_path):
    table = loader.Table({"c": [None, None]}, categorical="c")
    table.save(tmp_path)
    assert table.vocabulary == {"c": []}
    for found in (table, loader.Table(tmp_path), loader.Table({"c": [None, None]}, categorical={"c": [4]})):
        assert found.batch().categories.tolist() == [[0], [0]]


def test_text_in_one_csv_file_and_numbers_in_another_are_the_same_categories(tmp_path):
    (tmp_path / "a.csv").write_text("zip,x\n01234,1\nSW1,2\n,3\n")
    (tmp_path / "b.csv").write_text("zip,x\n01234,1\n99,2\n,3\n")
    both = loader.Table(tmp_path, categorical="zip")
    assert both.vocabulary == {"zip": ["01234", "99", "SW1"]}
    assert both.batch().categories[:, 0].tolist() == [1, 3, 0, 1, 2, 0]
    numbers = loader.Table(tmp_path / "a.csv", categorical={"zip": [99, 1234]})
    assert numbers.batch().categories[:, 0].tolist() == [2, 0, 0]
    stripped = loader.Table({"zip": [1234, 99]}, categorical={"zip": ["099", "01234", "99"]})
    assert stripped.batch().categories[:, 0].tolist() == [2, 3]
    with pytest.raises(loader.DataError, match="could be the category '099' or '0099'"):
        loader.Table({"zip": [99]}, categorical={"zip": ["099", "0099"]}).batch()


def test_csv_categories_keep_their_leading_zeros_and_the_region_na(tmp_path):
    (tmp_path / "a.csv").write_text("zip,region,shop,code\n01234,NA,3,NA\n1234,NA,NA,7\n")
    names = ["zip", "region", "shop", "code"]
    alone = loader.Table(tmp_path, categorical=names)
    assert alone.vocabulary == {"zip": ["01234", "1234"], "region": [], "shop": [3], "code": [7]}
    assert len(alone.where((pc.field("zip") == "01234") & (pc.field("shop") > 2))) == 1
    (tmp_path / "b.csv").write_text("zip,region,shop,code\n5,EU,4,x\n")
    both = loader.Table(tmp_path, categorical=names)
    assert list(both.vocabulary.values()) == [["01234", "1234", "5"], ["EU", "NA"], [3, 4], ["7", "NA", "x"]]
    for table in (both.head(2), loader.Table(tmp_path / "a.csv", categorical=both.vocabulary)):
        assert table.batch().categories.tolist() == [[1, 2, 1, 2], [2, 2, 0, 1]]


def test_spaces_around_text_do_not_count_unless_they_are_listed(tmp_path):
    (tmp_path / "a.csv").write_text("x, town\n1, Bonn\n2,Bonn \n3, \n4, New York\n")
    table = loader.Table(tmp_path, categorical="town")
    assert table.vocabulary == {"town": ["Bonn", "New York"]}
    assert table.batch().categories[:, 0].tolist() == [1, 1, 0, 2]
    data = {"town": [" Bonn", "Bonn ", " ", " New York"]}
    listed = loader.Table(data, categorical={"town": ["Bonn", " Bonn"]})
    assert listed.batch().categories[:, 0].tolist() == [2, 1, 0, 0]


def test_unicode_forms_are_distinct_until_they_are_normalised():
    data, town = {"town": ["Orl\xe9ans", "Orle\u0301ans"]}, pc.utf8_normalize(pc.field("town"), "NFC")
    assert loader.Table(data, categorical="town").batch().categories.tolist() == [[2], [1]]
    merged = loader.Table(data, categorical="town", define={"town": town})
    assert merged.batch().categories.tolist() == [[1], [1]]


def test_defined_constant_and_partition_columns_can_be_categories(tmp_path):
    for year in (2019, 2018):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table({"x": [1.0, 2], "Town": ["b", "A"]}), tmp_path / f"year={year}" / "a.parquet")
    define = {"low": pc.utf8_lower(pc.field("Town")), "big": lambda Town: Town == "b"}
    names = ["year", "town", "low", "big", "site"]
    table = loader.Table({tmp_path: {"site": "s"}}, columns=["x", "Town"], categorical=names, define=define)
    assert table.feature_names == ["x"]
    assert list(table.vocabulary.values()) == [[2018, 2019], ["A", "b"], ["a", "b"], [False, True], ["s"]]
    assert one_batch(table).categories[1:3].tolist() == [[1, 1, 1, 1, 1], [2, 2, 2, 2, 1]]


def test_stores_keep_their_vocabulary_unless_they_differ(tmp_path):
    loader.Table({"c": ["z", "a"]}, categorical={"c": ["z", "q", "a"]}).save(tmp_path / "one")
    loader.Table({"c": ["m"]}, categorical="c").save(tmp_path / "two")
    assert loader.Table(tmp_path / "one").batch().categories.tolist() == [[1], [3]]
    assert loader.Table([tmp_path / "one", tmp_path / "two"]).batch().categories.tolist() == [[3], [1], [2]]


def test_too_many_values_are_refused_unless_they_are_listed():
    ids = np.arange(100_001)
    assert loader.Table({"id": ids[1:]}, categorical="id")[-1]["categories"] == 100_000
    with pytest.raises(loader.DataError, match="'id' has more than 100,000 distinct values"):
        loader.Table({"id": ids}, categorical="id")
    assert loader.Table({"id": ids}, categorical={"id": [5]}).batch().categories.sum() == 1


@pytest.mark.parametrize(
    ("categorical", "message"),
    [
        ("cc", "no column 'cc'"),
        ("list", "holds lists"),
        (["c", "c"], "distinct column names"),
        ({"c"}, "list or a dict"),
        *(({"c": bad}, "list of distinct values") for bad in ("ab", ["a", "a"], ["a", 1], [1, np.nan], 3)),
    ],
)
def test_a_bad_argument_is_named(categorical, message):
    with pytest.raises((ValueError, TypeError), match=message):
        loader.Table({"x": [1], "c": ["a"], "list": [[1]]}, columns="x", categorical=categorical)


@pytest.mark.parametrize("count", [2**8, 2**16])
def test_the_last_of_a_power_of_two_values_does_not_wrap_to_unknown(count):
    table = loader.Table({"shop": np.arange(count)}, categorical="shop")
    assert table.batch().categories[:, 0].tolist() == list(range(1, count + 1))
