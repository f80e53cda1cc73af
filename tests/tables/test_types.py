"""A column has one type in a dataset, whatever each file stores it as."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

import loader


def write(folder, **columns):
    """A file for each of the arrays that every column is given as."""
    for number, arrays in enumerate(zip(*columns.values(), strict=True)):
        pq.write_table(pa.table(dict(zip(columns, arrays, strict=True))), folder / f"{number}.parquet")
    return folder


def typed(values, *types):
    return [pa.array(values, kind) for kind in types]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("formula", "types", "value"),
    [
        (pc.field("a") / pc.field("b"), ("int64", "float64"), 0.75),
        (lambda a, b: a * 100 + b, ("int8", "int64"), 304),
        (lambda a, b: (a + b * 1e-9 - a) * 1e9, ("float32", "float64"), 4),
    ],
)
def test_a_formula_gives_equal_rows_equal_values_in_every_file(tmp_path, formula, types, value, order):
    write(tmp_path, a=typed([3], *types[::order]), b=typed([4], *types[::order]))
    table = loader.Table(tmp_path, columns="c", define={"c": formula})
    assert table.batch().features[:, 0].tolist() == pytest.approx([value] * 2)
    assert len(table.where(pc.field("c") > 0.9 * value)) == 2


def test_lists_and_times_reach_a_formula_in_the_datasets_type(tmp_path):
    hits = typed([[100, 100]], pa.list_(pa.int8()), pa.list_(pa.int32()))
    times = [pa.array([2], pa.timestamp("s")), pa.array([2_000_000], pa.timestamp("us"))]
    define = {"twice": lambda hits: (hits * 2)[:, 0], "ticks": pc.field("time").cast("int64")}
    table = loader.Table(write(tmp_path, hits=hits, time=times), columns=list(define), define=define)
    assert table.batch().features.tolist() == [[200, 2e6]] * 2


def test_a_value_that_does_not_fit_the_datasets_type_names_the_cure(tmp_path):
    write(tmp_path, a=[pa.array([1.5]), pa.array([2**60 + 1])])
    with pytest.raises(loader.DataError, match=r"1\.parquet: column 'a' does not fit double.*one type"):
        loader.Table(tmp_path, columns="c", define={"c": lambda a: a % 2}).batch()


def test_labels_have_one_type_in_every_batch_and_in_a_store(tmp_path):
    (tmp_path / "in").mkdir()
    table = loader.Table(
        write(tmp_path / "in", x=[[1.0]] * 2, y=typed([0.5], "float32", "float64")), label="y"
    )
    table.save(tmp_path / "store")
    for data in (table, loader.Table(tmp_path / "store")):
        batches = loader.BatchLoader(data, batch_size=1, chunk_size=1)
        assert [batch.labels.dtype for batch in batches] == [torch.float64] * 2


def test_a_class_is_found_in_files_of_either_precision(tmp_path):
    write(tmp_path, x=[np.ones(2)] * 2, y=typed([0.2, 0.1], "float32", "float64"))
    assert loader.Table(tmp_path, label="y", classes=[0.1, 0.2]).labels.tolist() == [1, 0, 1, 0]


def computed(source, formula, **others):
    return loader.Table(source, columns="c", define={"c": formula, **others}).batch().features[:, 0].tolist()


def test_booleans_are_numbers_if_another_file_has_them_so(tmp_path):
    assert computed(write(tmp_path, a=[pa.array([True]), pa.array([1], "uint8")]), lambda a: a + a) == [2, 2]


def test_dates_and_times_of_any_unit_are_one_type(tmp_path):
    write(tmp_path, x=[[1.0]] * 2, t=[pa.array([1], pa.date32()), pa.array([86_400_000], pa.timestamp("ms"))])
    assert computed(tmp_path, lambda t: t.astype("int64") / 1000) == [86_400] * 2
    batches = loader.BatchLoader(loader.Table(tmp_path, keep="t"), batch_size=1, chunk_size=1)
    assert [str(batch.columns["t"][0]) for batch in batches] == ["1970-01-02T00:00:00.000"] * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("other", ["UTC", None])
def test_times_in_several_zones_come_in_utc_until_a_zone_is_chosen(tmp_path, other):
    noon = [pa.array([43_200_000], pa.timestamp("ms", "Asia/Tokyo")), pa.array([43_200 * 10**6], "int64")]
    write(tmp_path, t=[noon[0], noon[1].cast(pa.timestamp("us", other))])
    hour = pc.hour(pc.field("t"))
    with pytest.warns(UserWarning, match=r"different time zones \(Asia/Tokyo, ") as caught:
        assert computed(tmp_path, hour) == [12, 12]
    one_zone, own_clock = re.findall(r"define=({.*?})", str(caught[0].message))
    assert computed(tmp_path, hour, **eval(one_zone)) == [21, 21]
    assert computed(tmp_path, hour, **eval(own_clock)) == [21, 12]


COUNTS = {"a": [3], "b": [4], "x": [2.0], "hits": [[1, 2, 3]]}
A, B, X = map(pc.field, "abx")


@pytest.mark.parametrize(
    "formula",
    [
        A / B,
        X * (A / 4),
        pc.if_else(A.isin([3]), pc.divide(A + 1, B), 0),
        pc.list_value_length(pc.field("hits")) / 2,
    ],
    ids=["columns", "inner", "beside options", "computed"],
)
def test_a_division_of_integers_is_warned_of_in_formulas_and_cuts(formula):
    with pytest.warns(UserWarning, match="divides integers"):
        computed(COUNTS, formula)
    with pytest.warns(UserWarning, match="divides integers"):
        loader.Table(COUNTS, columns="x").where(formula > 0)


@pytest.mark.filterwarnings("error")
def test_other_divisions_give_no_warning():
    ratio = A.cast("float64") / B
    formulas = [ratio, pc.trunc(ratio), A / X, A * 1.0 / B, A / 2.0, lambda a, b: a // b]
    assert [computed(COUNTS, formula)[0] for formula in formulas] == [0.75, 0, 1.5, 0.75, 1.5, 0]


@pytest.mark.parametrize("name", ["net\nsales", "é" * 200, "a'\nend: 'x"])
def test_a_column_of_any_name_can_be_divided(name):
    assert computed({name: [3.0]}, pc.field(name) / 4) == [0.75]
