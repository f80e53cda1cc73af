"""What messages about sources, formulas and views advise is done here, and works."""

import datetime
import re

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import uproot

import loader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def refused(advice):
    return pytest.raises((TypeError, ValueError, IndexError), match=re.escape(advice))


def rows(source, **options):
    table = source if isinstance(source, loader.Dataset) else loader.Table(source, **options)
    return table.batch().features.tolist()


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update({name.replace("_", "/"): values for name, values in datasets.items()})
    return path


@pytest.mark.parametrize("name", ["a.h5", "a.nc", "a.he5", "a"])
def test_a_key_chooses_among_tables_whatever_the_suffix(tmp_path, name):
    path = write_hdf5(tmp_path / name, one_x=[1.0], two_x=[2.0])
    with refused(f"choose one of /one, /two as {path}:KEY, or name columns by their paths"):
        rows(path)
    assert rows(f"{path}:/two") == rows(path, columns="two/x") == [[2]]
    with refused("Name one of them"):
        rows(path, columns="x")


def test_a_key_chooses_among_frames_and_text_needs_the_table_format(tmp_path):
    path, frame = tmp_path / "a.h5", pd.DataFrame({"x": [1.0], "name": pd.Series(["u"], dtype=object)})
    frame.to_hdf(path, key="one")
    frame.to_hdf(path, key="two", format="table")
    with refused(f"choose one of one, two as {path}:KEY"):
        rows(path)
    with refused('format="table"'):
        rows(f"{path}:one", label="name")
    assert rows(f"{path}:two", label="name") == [[1]]


def test_a_question_mark_skips_files_without_the_tree(tmp_path):
    for name in "ab":
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file[name] = {"x": np.array([1.0])}
    with refused("write ':a?'"):
        rows(f"{tmp_path}/*.root:a")
    with pytest.warns(UserWarning, match="1 of 2 files lack"):
        assert rows(f"{tmp_path}/*.root:a?") == [[1]]


def test_columns_choose_among_arrays_of_different_lengths(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1.0], z=[2.0, 3.0])
    with refused("Name those to use in columns="):
        rows(tmp_path)
    assert rows(tmp_path, columns="z") == [[2], [3]]


def test_a_dict_gives_a_file_a_named_class_or_several_constants(tmp_path):
    np.save(path := tmp_path / "a.npy", [1.0])
    with refused("write {'label': 'top'}"):
        rows({path: "top"})
    assert loader.Table({path: {"label": "top"}}).classes == ["top"]
    with pytest.warns(UserWarning, match="such as {'label': 1, 'weight': 0.1}"):
        loader.Table({path: (1, 0.1)})
    example = loader.Table({path: {"label": 1, "weight": 0.1}})[0]
    assert (example["label"], example["weight"]) == (1, pytest.approx(0.1))


def test_a_pattern_and_csv_open_text_of_another_suffix(tmp_path):
    (tmp_path / "a.txt").write_text("x y\n1 2\n")
    (tmp_path / "b.list").write_text("x\n1\n")
    with refused("with a pattern, such as *.txt"):
        rows(tmp_path)
    with refused('pass csv={} or its details, as in csv={"delimiter": " "}'):
        rows(tmp_path / "*.txt")
    assert rows(tmp_path / "*.txt", csv={"delimiter": " "}) == [[1, 2]]
    assert rows(tmp_path / "b.list", csv={}) == [[1]]


@pytest.mark.parametrize(("name", "options"), [("a.json", {}), ("a.jsonl", {"lines": True})])
def test_pandas_reads_json(tmp_path, name, options):
    pd.DataFrame({"x": [1.5, 2.5]}).to_json(tmp_path / name, orient="records", **options)
    with refused(f"pandas.read_json(...{', lines=True' * len(options)})"):
        rows(tmp_path / name)
    assert rows(pd.read_json(tmp_path / name, **options)) == [[1.5], [2.5]]


def test_frames_that_are_lazy_sparse_or_binned_open_once_converted():
    lazy = pl.LazyFrame({"x": [1.0]})
    with refused("call collect()"):
        rows(lazy)
    assert rows(lazy.collect()) == [[1]]
    dummies = pd.get_dummies(pd.Series(["a", "b"]), sparse=True)
    with refused(".sparse.to_dense(), or pass frame.sparse.to_coo()"):
        rows(dummies)
    assert rows(dummies.sparse.to_dense()) == [[1, 0], [0, 1]]
    frame = pd.DataFrame({"band": pd.cut([1, 5], [0, 2, 10])})
    with refused("holds intervals; name them with astype(str)"):
        rows(frame, categorical="band")
    assert loader.Table(frame.astype(str), categorical="band").vocabulary == {"band": ["(0, 2]", "(2, 10]"]}
    pytest.importorskip("scipy", "1.14.1", "pandas needs it for to_coo")
    assert rows(dummies.sparse.to_coo()) == [[1, 0], [0, 1]]


NEW_YEAR = datetime.datetime(2020, 1, 1)
V = pc.field("v")


@pytest.mark.parametrize(
    ("column", "wrong", "advice", "right"),
    [
        (["2"], V > 1, "pc.field('v').cast('float64')", V.cast("float64") > 1),
        ([True], V + 1, "pc.field('v').cast('int8')", V.cast("int8") + 0),
        ([2], V & V, "pc.field('v') != 0", (V != 0) & (V != 0)),
        ([[1]], V > 0, "use a function in define=", lambda v: ak.sum(v, axis=1)),
        ([NEW_YEAR], V == "2020", "from the datetime module", V == NEW_YEAR),
        (
            [NEW_YEAR.replace(tzinfo=datetime.UTC)],
            V > "2020",
            "that has a tzinfo",
            pc.equal(V, NEW_YEAR.replace(tzinfo=datetime.UTC)),
        ),
        ([1.0], np.sqrt, "give (function, [columns])", (np.sqrt, ["v"])),
        ([1.0], "v * 1", "a function whose parameters name columns", lambda v: v * 1),
    ],
)
def test_a_formula_works_once_its_types_fit(column, wrong, advice, right):
    with refused(advice):
        rows({"v": pa.array(column)}, columns="c", define={"c": wrong})
    assert rows({"v": pa.array(column)}, columns="c", define={"c": right}) == [[1]]


def test_a_cut_removes_the_nulls_that_a_function_cannot_get():
    table = loader.Table({"v": [2**60 + 1, None]}, columns="c", define={"c": lambda v: v % 2})
    with refused("cut the nulls with where()"):
        rows(table)
    assert rows(table.where(V.is_valid())) == [[1]]


def test_formulas_and_groups_go_by_the_name_of_a_defined_column():
    columns = {"v": np.arange(8.0), "w": np.arange(8) % 2}
    for wrong in (V * 2, {"c": V * 2}):
        with refused("in define="):
            rows(columns, keep=wrong)
    table = loader.Table(columns, keep="c", define={"c": lambda v, w: v // 4 * 2 + w})
    with refused("make one from others with define="):
        table.folds(4, by=["v", "w"])
    assert sorted(part.ids.tolist() for _, part in table.folds(4, by="c")) == [[0, 2], [1, 3], [4, 6], [5, 7]]


def test_examples_are_chosen_by_their_ids():
    table = loader.Table({"v": np.arange(3.0)}, keep="v", columns="v")
    mask = np.array([True, False, True])
    with refused("pass dataset.ids[mask]"):
        table.select(mask)
    with refused("dataset.select(dataset.ids[index]), and for a column, name it in keep="):
        table[::2]
    with refused("Pass np.unique(ids), or to repeat examples give them weights and use resampled()"):
        table.select([0, 2, 2])
    for ids in (table.ids[mask], table.ids[::2], np.unique([0, 2, 2])):
        assert table.select(ids).batch().columns["v"].tolist() == [0, 2]
    (batch,) = loader.BatchLoader(loader.Table({"v": np.arange(3.0)}, weight=[1, 0, 2]).resampled())
    assert sorted(batch.ids.tolist()) == [0, 2, 2]
    (batch,) = loader.BatchLoader(table, batch_size=4, layout="fixed", shuffle=False)
    with refused("pass batch.ids[batch.mask]"):
        table.locate(batch.ids)
    assert table.locate(batch.ids[batch.mask]) == [(None, 0), (None, 1), (None, 2)]


def test_a_cut_or_wider_bins_leave_no_example_outside():
    table = loader.Table({"v": [0.5, 1.5, 9.0]})
    with pytest.warns(UserWarning, match=r"Cut them with where\(\), or widen the bins"):
        table.reweighted("v", [0, 1, 2])
    assert table.where(V <= 2).reweighted("v", [0, 1, 2]).batch().weights.tolist() == [1, 1]
    assert table.reweighted("v", [0, 1, 9]).batch().weights.tolist() == [1.5, 0.75, 0.75]


def chain(depth):
    """A binary tree with one inner node on each level but the last."""
    children = [pair for level in range(depth) for pair in ([2 * level + 2, 2 * level + 1], [-1, -1])]
    return {"tree": [*children, [-1, -1]], "root_id": 0, "content": np.ones((2 * depth + 1, 1))}


def test_trees_too_large_to_pad_fit_a_packed_or_smaller_batch(monkeypatch):
    monkeypatch.setattr("loader.fields.limits.MAX_BATCH_BYTES", 10_000)
    trees = loader.Trees([chain(50), *[chain(1)] * 40])
    with refused('Use layout="packed" or a smaller batch_size'):
        trees.batch()
    assert len(trees.batch("packed").ids) == 41
    assert sum(len(batch.ids) for batch in loader.BatchLoader(trees, batch_size=4)) == 41


def test_like_takes_its_shape_from_larger_trees():
    deep = loader.Trees([chain(30)])
    with refused("Take the shape from a batch of more or larger trees"):
        deep.batch(like=loader.Trees([chain(2)]).batch("fixed"))
    assert deep.batch(like=loader.Trees([chain(40)]).batch("fixed")).inner_mask.sum() == 30


def test_an_expression_that_fails_names_the_values_of_its_first_bad_row():
    data = {"a": np.arange(40.0), "b": np.where(np.arange(40) % 20 == 17, 0.0, 1.0)}
    table = loader.Table(data, columns="ratio", define={"ratio": pc.field("a") / pc.field("b")})
    with refused("divide by zero, where a is 17.0, b is 0.0. Cut such rows with where()"):
        rows(table)
    assert len(rows(table.where(pc.field("b") != 0))) == 38


def test_a_label_that_is_not_filled_in_yet_is_left_out():
    recipe, new = loader.Table({"x": [1.0], "y": [1]}, label="y").recipe, {"x": [2.0], "y": [None]}
    with refused("reopen with label=None"):
        rows(loader.reopen(recipe, new))
    assert rows(loader.reopen(recipe, new, label=None)) == [[2]]


def test_a_year_of_two_digits_does_not_fit_one_of_four(tmp_path):
    (tmp_path / "a.csv").write_text("day,x\n31.12.2025,1\n01.01.0001,2\n03.01.26,3\n")
    with refused("line 4: '03.01.26' in column 'day' does not fit its stated type"):
        loader.Table(tmp_path / "a.csv", keep="day", csv={"types": {"day": "%d.%m.%Y"}})


def test_a_further_csv_option_adds_to_those_of_the_recipe(tmp_path):
    (tmp_path / "old.csv").write_text("day;x\n31.12.2025;1,5\n")
    (tmp_path / "new.csv").write_text("day;x\n03.01.2026;1.234,5\n")
    recipe = loader.Table(tmp_path / "old.csv", keep="day", csv={"types": {"day": "%d.%m.%Y"}}).recipe
    with refused("csv={'thousands': '.'}"):
        loader.reopen(recipe, tmp_path / "new.csv")
    batch = loader.reopen(recipe, tmp_path / "new.csv", csv={"thousands": "."}).batch()
    assert batch.features.tolist() == [[1234.5]]
    assert batch.columns["day"].tolist() == [datetime.datetime(2026, 1, 3)]
    untyped = loader.reopen(recipe, tmp_path / "new.csv", csv={"thousands": ".", "types": None})
    assert untyped.batch().columns["day"].tolist() == ["03.01.2026"]
