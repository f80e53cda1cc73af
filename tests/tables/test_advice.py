"""Each message that names a keyword: it is given, and what it advises then works."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
import scipy.sparse

import loader

pytestmark = pytest.mark.filterwarnings("error")
X = [1.0, 2.0]
LARGE = 2**24 + 1
TIMES = np.array([0, 3600], "datetime64[s]")
ONLY_X = {"columns": "x"}
ITEMS = {
    "columns": "x",
    "max_lengths": None,
    "keep": (),
    "collections": {"items": loader.Collection(keep="c")},
}
FILLS = [{"nan": "allow"}, {"nan": "center"}, {"nan": 0}]


def check(source, options, message, cures):
    with pytest.raises((ValueError, UserWarning), match=message):
        loader.Table(source, **options).batch()
    for cure in cures:
        table = loader.Table(source, **options | cure)
        scaler = loader.fit_scaler(table) if cure.get("nan") == "center" else None
        assert len(table.batch(scaler=scaler).ids) == len(table) > 0


@pytest.mark.parametrize(
    ("column", "options", "message", "cures"),
    [
        (
            ["a", "b"],
            {},
            "columns=, or pass it in keep= or categorical=",
            [ONLY_X, {"keep": "c"}, {"categorical": "c"}],
        ),
        (
            TIMES,
            {},
            "keep=, and make numbers of it in define=",
            [ONLY_X, {"keep": "c", "define": {"hour": pc.hour(pc.field("c"))}}],
        ),
        (
            [["a"], []],
            {},
            "columns=, or give it to a Collection",
            [ONLY_X, {"columns": "x", "collections": {"items": loader.Collection(categorical="c")}}],
        ),
        ([[1.0], []], {}, "max_lengths={'c': 10}, or leave it out", [ONLY_X, {"max_lengths": {"c": 10}}]),
        (
            [[[1.0, 2.0]], [[3.0, 4.0]]],
            {},
            "lists of lists.*define=.*collections=.*columns=",
            [ONLY_X, {"define": {"c": lambda c: np.asarray(c)}}, ITEMS],
        ),
        ([[LARGE, 3], [4]], {"max_lengths": {"c": 3}}, "kept column of a Collection", [ITEMS]),
        ([[LARGE, 3], [4]], {"keep": "c"}, "kept column of a Collection", [ITEMS]),
        (np.array([[LARGE], [4]]), {}, "pass it in keep= instead", [{"keep": "c"}]),
        ([LARGE, 4], {}, "pass it in keep= instead", [{"keep": "c"}]),
        ([1.0, np.nan], {}, 'nan="allow", nan="center", or a value', FILLS),
        ([1, None], {}, 'nan="allow", nan="center", or a value', FILLS),
        ([[1.0], None], {"max_lengths": {"c": 2}}, "row 1: .*null.*pass nan=", FILLS),
        ([[1, 2], [None]], {"max_lengths": {"c": 2}}, "row 1: .*null.*pass nan=", FILLS),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), {}, "row 1: .*null.*pass nan=", FILLS),
        (
            [[3], [LARGE, None]],
            {"max_lengths": {"c": 3}, "nan": 0},
            "row 1: .*kept column of a Collection",
            [],
        ),
        (
            [0.5, 1.0],
            {"label": "c", "classes": True},
            "Leave classes= out.*or list",
            [{"classes": None}, {"classes": [0.5, 1]}],
        ),
        (
            ["a", "A"],
            {"label": "c"},
            "merge them in define=",
            [{"define": {"c": pc.utf8_lower(pc.field("c"))}}],
        ),
        (["a", "b"], {"label": "c", "classes": ["a"]}, "add it to classes=", [{"classes": ["a", "b"]}]),
        ([0, 1], {"classes": True}, "name them with label=", [{"label": "c"}]),
        (
            [2**53 + 1, 1],
            {"label": ["c", "x"], "columns": "x"},
            "keep= instead",
            [{"label": "x", "keep": "c"}],
        ),
        (
            ["A", "B"],
            {"categorical": {"c": ["a", "b"]}},
            "values of 'c', such as 'A'.*define=",
            [{"define": {"c": pc.utf8_lower(pc.field("c"))}}],
        ),
        ([0, 1], {"label": "y", "define": {"y": pc.field("c") > 0}}, "defined from.*columns=", [ONLY_X]),
        ([0, 1], {"label": np.array([0, 1])}, "as label=, or name the features", [ONLY_X, {"label": "c"}]),
    ],
)
def test_advice_on_a_column(column, options, message, cures):
    check({"x": X, "c": column}, options, message, cures)


@pytest.mark.parametrize(
    ("text", "options", "message", "cures"),
    [
        ("1,2\n3,4\n", {}, '"header": False.*"header": True', [{"header": False}, {"header": True}]),
        ("39,a\n50,b\n", {"categorical": "c"}, "looks like data", [{"header": False, "names": ["x", "c"]}]),
        ("x;c\n1,234;5\n", {}, '"decimal": ",".*"thousands": ","', [{"decimal": ","}, {"thousands": ","}]),
        ("x;c\n1.200;5\n", {}, '"thousands": ".".*"decimal": "."', [{"decimal": "."}, {"thousands": "."}]),
        ('x,c\n"1,200.5",0.5\n', {}, "'thousands': ','", [{"thousands": ","}]),
        ('x,c\n1,"say \\"hi\\" twice"\n', {"keep": "c"}, '"escape"', [{"escape": "\\"}]),
        ("x,é\n1,2\n", {}, '"encoding"', [{"encoding": "cp1252"}]),
    ],
)
def test_advice_on_a_csv_file(tmp_path, text, options, message, cures):
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    check(tmp_path, options, message, [{"csv": cure} for cure in cures])


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_row_names_are_an_index_once_they_have_an_empty_name(tmp_path, names):
    rows = [[row, *[0.5] * len(names)] for row in ('"1"', '"2"')]
    (tmp_path / "r.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in [names, *rows]))
    if len(names) > 1:
        with pytest.raises(loader.DataError, match=r"row names.*'header': True, 'names': \['', 'a', 'b'\]"):
            loader.Table(tmp_path)
    table = loader.Table(tmp_path, csv={"header": True, "names": ["", *names]})
    assert (table.feature_names, table.batch().features.tolist()) == (names, [[0.5] * len(names)] * 2)


@pytest.mark.parametrize(
    ("cells", "classes", "cut"),
    [
        (["a", ""], None, "pc.field('y') != ''"),
        (["a", None], None, "pc.field('y') != ''"),
        ([1.0, np.nan], True, None),
        (["a", "odd"], ["a"], "pc.field('y') != 'odd'"),
        ([1, 7], ["1", "2+"], "pc.field('y') != 7"),
        ([1, 7], ["qcd", "top"], "pc.field('y') != 7"),
    ],
)
def test_the_cut_that_is_advised_removes_the_bad_label(cells, classes, cut):
    table = loader.Table({"x": X, "y": cells}, label="y", classes=classes)
    with pytest.raises(loader.DataError, match="row 1: the label") as caught:
        table.batch()
    advised = str(caught.value).partition("where(")[2].removesuffix(")")
    assert advised == (cut or "~pc.field('y').is_nan()")
    assert table.where(eval(advised)).batch().ids.tolist() == [0]


def test_a_bad_label_in_an_array_is_left_out_by_its_id():
    table = loader.Table({"x": X}, label=np.array(["a", ""]))
    with pytest.raises(loader.DataError, match=r"row 1: the label is missing.*select\(\)"):
        table.batch()
    assert table.select([0]).batch().labels.tolist() == [0]


def test_dates_in_text_are_parsed_before_they_are_compared(tmp_path):
    (tmp_path / "a.csv").write_text("day,x\n12/5/2022,1\n3/1/2023,2\n,3\n")
    table, day, limit = loader.Table(tmp_path, columns="x"), pc.field("day"), datetime.date(2023, 1, 1)
    for cut in (day < limit, pc.year(day) < 2023):
        with pytest.raises(loader.DataError, match=r"pc.strptime\(pc.field\('day'\).*'types'"):
            table.where(cut)
    assert table.where(pc.strptime(day, format="%m/%d/%Y", unit="s") < limit).ids.tolist() == [0]
    typed = loader.Table(tmp_path, columns="x", csv={"types": {"day": "%m/%d/%Y"}})
    assert typed.where(day < limit).ids.tolist() == [0]


def test_a_stray_word_among_numbers_can_be_a_class(tmp_path):
    (tmp_path / "a.csv").write_text("x,c\n1,1\n2,2\n3,3+\n")
    check(tmp_path, {"label": "c"}, "pass classes=True", [{"classes": True}])


def test_a_row_of_totals_is_left_out_by_head(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n2\n4\n7\n")
    with pytest.warns(UserWarning, match=r"use head\(\)"):
        assert loader.Table(tmp_path).head(3).batch().features.tolist() == [[1], [2], [4]]


def test_too_many_categories(monkeypatch):
    monkeypatch.setattr("loader.columns.categories.MAX_VALUES", 1)
    cures = [
        {"categorical": None, "keep": "c"},
        {"define": {"c": pc.field("c") > 0}},
        {"categorical": {"c": [1]}},
    ]
    check({"x": X, "c": [1, 2]}, {"categorical": "c"}, "keep=.*define=.*categorical=", cures)


def test_files_and_constants(tmp_path):
    pa.parquet.write_table(pa.table({"x": X, "label": X, "w": X}), first := tmp_path / "a.parquet")
    pa.parquet.write_table(pa.table({"x": X}), tmp_path / "b.parquet")
    check(tmp_path, {}, "Name the features with columns=", [ONLY_X])
    check({first: 1}, {}, "'label' is among the features", [ONLY_X])
    check({first: 1}, {"label": "w", **ONLY_X}, "either in the mapping or as label=", [{"label": None}])
    both = {"weight": "both", "define": {"both": pc.field("w") * pc.field("weight")}}
    check({first: {"weight": 2}}, {"weight": "w", **ONLY_X}, "Combine the two in define=", [both])


def test_integers_that_float32_would_round():
    table = loader.Table({"c": [LARGE, LARGE + 2]})
    with pytest.raises(loader.DataError, match="or use a scaler"):
        table.batch()
    assert table.batch(scaler=loader.fit_scaler(table, "zscore")).features.tolist() == [[-1], [1]]
    matrix = scipy.sparse.csr_matrix([[LARGE]])
    with pytest.raises(loader.DataError, match="convert it to floats"):
        loader.Table(matrix).batch()
    assert loader.Table(matrix.astype(float)).batch().features.tolist() == [[2**24]]


def test_a_jets_label_that_is_no_class_can_be_a_target():
    jets = {name: [[1.0]] for name in ("px", "py", "pz")} | {"energy": [[9.0]], "label": [0.5]}
    with pytest.raises(loader.DataError, match="pass label='label'"):
        loader.Particles(jets).batch()
    assert loader.Particles(jets, label="label").labels.tolist() == [0.5]


def test_saved_trees_take_their_extras_before_they_are_saved(tmp_path):
    trees = [{"parents": [-1, 0], "content": X, "c": [5.0, 6.0]}]
    with pytest.raises(ValueError, match="for others, pass a function"):
        loader.Trees(trees, features="lund")
    loader.Trees(trees, features=np.negative).save(tmp_path)
    with pytest.raises(loader.DataError, match="Give extra= and node_label= to the dataset that is saved"):
        loader.Trees(tmp_path, extra="c")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        loader.Trees(trees).save(tmp_path)
    loader.Trees(trees, extra="c", node_label="c").save(tmp_path, overwrite=True)
    assert loader.Trees(tmp_path)[0]["content"].tolist() == [[1, 5], [2, 6]]
