"""A column has one type in a dataset, whatever each file stores it as."""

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
