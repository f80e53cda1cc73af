"""A CSV cell is what was typed, less the spaces around it, unless `types` says what it is."""

import csv
import datetime
import io

import numpy as np
import pyarrow.compute as pc
import pytest

import loader
from loader.files.csv.options import CsvOptions
from loader.files.csv.reader import CsvReader
from loader.files.cursor import whole
from loader.files.file import File

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def written(tmp_path):
    def write(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.csv").write_text(text)
        return tmp_path

    return write


def read(folder, **options):
    return whole(CsvReader(File(str(folder / "0.csv")), options=CsvOptions.of(options))).to_pydict()


@pytest.mark.parametrize("seed", range(12))
def test_spaces_around_any_cell_make_no_difference(written, monkeypatch, seed):
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_BYTES", 60)
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_LINES", 2)
    random = np.random.default_rng(seed)
    separator, texts = ",;\t|"[seed % 4], ["a", "New  York"]
    texts += ['" x "', "a , b ; c | d", "one \n two"] * (seed % 3 > 0)

    def padded(text):
        return " " * random.choice([0, 0, 1, 3]) + text + " " * random.choice([0, 0, 2])

    def cell(value):
        if value in texts[2:] or (seed % 3 and random.random() < 0.3):
            stream = io.StringIO()
            csv.writer(stream, quoting=csv.QUOTE_ALL, lineterminator="").writerow([padded(str(value))])
            return padded(stream.getvalue())
        return padded(str(value))

    rows = [(str(random.choice(texts)), i, datetime.date(2020, 1, i), i % 2 == 0) for i in range(1, 30)]
    lines = [separator.join("tndb"), *(separator.join(map(cell, row)) for row in rows)]
    found = read(written("\n".join(lines)), delimiter=separator)
    assert list(zip(*found.values(), strict=True)) == rows


def test_escaped_quotes_hide_no_spaces_and_lose_none(written):
    folder = written('a,b\n1, "say \\" , \\" twice "\n')
    assert read(folder, escape="\\") == {"a": [1], "b": ['say " , " twice']}


def test_spaces_within_a_cell_stay_beside_its_quotes_and_escaped_separators(written):
    folder = written('a,b\n1, "Big" Apple \n2, "New " York\n3, one\\, two \n4, 5" or 6" \n')
    assert read(folder, escape="\\")["b"] == ["Big Apple", "New  York", "one, two", '5" or 6"']


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_are_counted_across_pieces_with_any_ending(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_BYTES", 60)
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_LINES", 2)
    (tmp_path / "0.csv").write_bytes(("a,b\n" + f"1, 2{ending}3, 4\n" * 100 + "5, 6, 7\n").encode())
    with pytest.raises(loader.DataError, match="line 202: expected 2 cells"):
        read(tmp_path)


@pytest.mark.parametrize("null", ["?", " ?"])
def test_cuts_nulls_and_classes_see_the_same_value(written, null):
    folder = written("age,job,hours,pay\n30, clerk, 40, low\n41, ?, ?, high\n25, cook , 20, low\n")
    options = {"categorical": "job", "label": "pay", "nan": -1, "csv": {"nulls": [null]}}
    table = loader.Table(folder, **options)
    assert (table.vocabulary, table.classes) == ({"job": ["clerk", "cook"]}, ["high", "low"])
    assert table.batch().features[:, 1].tolist() == [40, -1, 20]
    assert table.where((pc.field("job") == "cook") & (pc.field("pay") == "low")).ids.tolist() == [2]
    assert loader.Table(folder, **options, classes=[" low", " high"]).labels.tolist() == [0, 1, 0]


def test_a_comparison_with_spaces_that_no_cell_has_is_pointed_out(written):
    folder = written("x,pay\n1, low\n2, high\n")
    with pytest.warns(UserWarning, match="write ' low' as 'low'"):
        loader.Table(folder, columns="x").where(pc.field("pay").isin(["high", " low"]))
    with pytest.warns(UserWarning, match="write ' low' as 'low'"):
        loader.Table(folder, columns="x", define={"y": pc.field("pay") == " low"})


@pytest.mark.parametrize(
    ("cells", "listed", "numbers"),
    [
        (["3.1", "3.10"], ["3.1", "3.10", "dev"], [1, 2]),
        (["3.10", "3.9"], ["3.1", "3.9", "dev"], [0, 2]),
        (["3.1", "3.9"], ["3.10", "3.9", "dev"], [0, 2]),
        (["3.0", "3"], ["3", "3.0"], [2, 1]),
        (["08:00", "09:30"], ["08:00", "09:30", "closed"], [1, 2]),
        (["08:00", "09:30"], ["08:00:00", "09:30:00"], [1, 2]),
        (["2020-01-01T10:00", "2020-01-02T00:00"], ["2020-01-02T00:00", "2020-01-01T10:00"], [2, 1]),
        (["TRUE", "true"], ["true", "TRUE", "?"], [2, 1]),
        (["1E3", "1000"], ["1000", "1E3"], [2, 1]),
        (["1.0", "", "2.0"], ["1", "2", "3+"], [1, 0, 2]),
    ],
)
def test_a_cell_gets_the_number_of_the_category_that_it_spells(written, cells, listed, numbers):
    folder = written("x,c\n" + "".join(f"7,{cell}\n" for cell in cells))
    assert loader.Table(folder, categorical={"c": listed}).batch().categories[:, 0].tolist() == numbers


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ([["3.1", "3.10"]], ["3.1", "3.10"]),
        ([["3.1"], ["3.10"]], ["3.1", "3.10"]),
        ([["3.1"], ["3.10", "dev"]], ["3.1", "3.10", "dev"]),
        ([["08:00", "09:30"]], ["08:00", "09:30"]),
        ([["0.25", "0.50"]], [0.25, 0.5]),
    ],
)
def test_no_two_names_become_one_category_or_class(written, files, found):
    folder = written(*("x,c\n" + "".join(f"7,{cell}\n" for cell in cells) for cells in files))
    assert loader.Table(folder, categorical="c").vocabulary == {"c": found}
    if isinstance(found[0], str):
        table = loader.Table(folder, label="c", classes=True)
        assert (table.classes, table.labels.tolist()) == (found, list(range(len(found))))


def test_cuts_of_the_training_file_serve_a_file_that_has_fewer_values(written):
    folder = written("rooms,year,day\n1,2019,2020-01-01\n2,2020,2020-01-02\n")
    listed = {"rooms": ["1", "2", "3+"], "year": ["2019", "2020"], "day": ["2020-01-01", "2020-01-02"]}
    cut = (pc.field("rooms") != "1") & (pc.field("year") > 2019) & (pc.day(pc.field("day")) == 2)
    assert loader.Table(folder, categorical=listed).where(cut).ids.tolist() == [1]


def test_stated_types_take_the_place_of_guesses(written):
    folder = written(
        "id,n,flag,day,signup,seen\n"
        '"1,234",3,1,2020-01-02,01.02.2023,01/02/2023 18:30\n1E3,NA,0,,,NA\n007,4,1,2020-01-03,1.3.2023,\n'
    )
    types = {"ID": "text", "n": "float", "flag": "boolean", "day": "date"}
    types |= {"signup": "%d.%m.%Y", "seen": "%m/%d/%Y %H:%M"}
    for marks in ({}, {"thousands": ","}):
        assert read(folder, types=types, **marks) == {
            "id": ["1,234", "1E3", "007"],
            "n": [3.0, None, 4.0],
            "flag": [True, False, True],
            "day": [datetime.date(2020, 1, 2), None, datetime.date(2020, 1, 3)],
            "signup": [datetime.datetime(2023, 2, 1), None, datetime.datetime(2023, 3, 1)],
            "seen": [datetime.datetime(2023, 1, 2, 18, 30), None, None],
        }
    table = loader.Table(folder, columns="flag", csv={"types": types})
    assert table.where(pc.field("signup") < datetime.date(2023, 2, 15)).ids.tolist() == [0]


@pytest.mark.parametrize(("kind", "good"), [("integer", "5"), ("%d.%m.%Y", "24.12.2023")])
def test_a_cell_that_does_not_fit_its_type_is_named_and_can_be_made_a_gap(written, kind, good):
    folder = written(f"x,c\n1,{good}\n2, soon\n")
    with pytest.raises(loader.DataError, match=r"line 3: 'soon' in column 'c'.*'nulls': \['soon'\]"):
        loader.Table(folder, columns="x", csv={"types": {"c": kind}})
    assert read(folder, types={"c": kind}, nulls=["soon"])["c"][1] is None


@pytest.mark.parametrize("types", [["text"], {"x": str}, {"x": "string"}, {"x": "%S.%f"}])
def test_types_that_are_none_are_refused(written, types):
    with pytest.raises(ValueError, match=r"csv\['types'\]"):
        loader.Table(written("x\n1\n"), csv={"types": types})


def test_a_type_for_a_column_that_is_not_there_is_pointed_out(written):
    with pytest.warns(UserWarning, match="no column 'singup'. Did you mean 'signup'"):
        loader.Table(written("signup\n1\n"), csv={"types": {"singup": "text"}})


@pytest.mark.parametrize("date", ["24.12.2023", ""])
def test_a_blank_date_is_a_gap_to_strptime(written, date):
    folder = written(f"signup,x\n{date},1\n,2\n")
    month = pc.month(pc.strptime(pc.field("signup"), format="%d.%m.%Y", unit="s"))
    table = loader.Table(folder, columns="month", define={"month": month}, nan=-1)
    assert table.batch().features.tolist() == [[12 if date else -1], [-1]]
    assert table.where(month == 12).ids.tolist() == [0] * bool(date)


def test_a_column_of_blanks_can_be_times(written):
    define = {"late": pc.month(pc.field("signup")) + pc.field("x")}
    table = loader.Table(written("signup,x\n,2\n"), columns=["x", "late"], define=define, nan=-1)
    assert table.batch().features.tolist() == [[2, -1]]
