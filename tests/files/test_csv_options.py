"""`csv=`, and the warnings about files that need it."""

import warnings

import pytest

import loader
from tests.fakes import one_batch


@pytest.fixture
def opened(tmp_path):
    def open_text(text, name="a.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return loader.Table(tmp_path / name, **options)

    return open_text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "csv", "names"),
    [
        ("1200,0.5\n3,4\n", {"header": False}, ["0", "1"]),
        ("0,1\n1200,0.5\n3,4\n", {"header": True}, ["0", "1"]),
        ("1200,0.5\n3,4\n", {"names": ["a", "b"]}, ["a", "b"]),
        ("x,y\n1200,0.5\n3,4\n", {"names": ["a", "b"], "header": True}, ["a", "b"]),
        ("a b\n1200 0.5\n3 4\n", {"delimiter": " "}, ["a", "b"]),
        ("a;b\n1.200;0,5\n3;4\n", {"thousands": "."}, ["a", "b"]),
        ('a,b\n"1,200",0.5\n3,4\n', {"thousands": ","}, ["a", "b"]),
        ("a;b\n1'200.0;0.5\n3;4\n", {"thousands": "'"}, ["a", "b"]),
        ("a;b\n1200,000;0,500\n3;4\n", {"decimal": ","}, ["a", "b"]),
        ("a,b\n1200,0.5\n3,?\n", {"nulls": "?"}, ["a", "b"]),
        ("a,b\n1200,0.5\n3,-999\n", {"nulls": [-999]}, ["a", "b"]),
        ("a,b\n1200,0.5\n3,-999\n", {"nulls": -999}, ["a", "b"]),
        ("a\tb\n1200\t0.5\n3\t4\n", None, ["a", "b"]),
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_the_options_decide_how_the_file_is_read(opened, text, csv, names, name):
    table = opened(text, name, csv=csv, nan=4)
    assert (table.feature_names, one_batch(table).features.tolist()) == (names, [[1200, 0.5], [3, 4]])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_given_encoding_and_escape_hold_across_segments(opened, monkeypatch, encoding):
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_BYTES", 40)
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_LINES", 2)
    text = "größe,note\r\n" + "".join(f'{i},"é \\"{i},\nand"\r\n' for i in range(40))
    table = opened(text, encoding=encoding, keep="note", csv={"encoding": encoding, "escape": "\\"})
    assert (table.feature_names, len(table._selection.kind.segment_sizes) > 5) == (["größe"], True)
    assert list(one_batch(table).columns["note"]) == [f'é "{i},\nand' for i in range(40)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;n\n1.200;1\n950;2\n", "'1.200' is read as a decimal point, but may mark thousands"),
        ("39,State-gov,77516\n50,Private,83311\n", "looks like data"),
        ("x,name\n1,a\n2,b\n4,c\n7,Total\n", "the last row is the total"),
        ('x,note\n1,"say \\"hi\\" twice"\n', '"escape"'),
    ],
)
def test_an_ambiguous_file_gets_a_warning_that_names_the_cause(opened, text, message):
    with pytest.warns(UserWarning, match=message):
        opened(text, columns=text[: len(text.replace(";", ",").split(",")[0])])


@pytest.mark.parametrize(
    "text", ["x;n\n1.200;1\n0.950;2\n", "x,2019,2020,2021\n1,2,3,4\n", "x,n\n1,5\n2,6\n4,1\n7,2\n"]
)
def test_an_ordinary_file_gets_none(opened, text):
    with warnings.catch_warnings(action="error"):
        opened(text)


@pytest.mark.parametrize(
    ("csv", "message"),
    [
        ({"sep": ";"}, "keys header, names"),
        ({"header": 0}, "True or False"),
        ({"delimiter": "::"}, "one plain character"),
        ({"encoding": "hex"}, "no text encoding"),
        ({"names": ["a"]}, "1 names, but the file has 2"),
        ({"thousands": ",", "decimal": ","}, "must differ"),
    ],
)
def test_options_that_make_no_sense_are_refused(opened, csv, message):
    with pytest.raises(ValueError, match=message):
        opened("1,2\n", csv=csv)


def test_thousands_marks_that_are_not_given_are_named_as_the_cause(opened):
    with pytest.raises(loader.DataError, match=r"line 2 has '1,200\.5'; .* csv=\{'thousands': ','\}"):
        opened('a,b\n"1,200.5",0.5\n')


@pytest.mark.filterwarnings("error")
def test_an_infinite_last_cell_is_no_total(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1.0,1\n2.0,5\n3.0,2\ninf,0\n")
    assert len(loader.Table(tmp_path / "a.csv")) == 4
