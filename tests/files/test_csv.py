import csv
import gzip
import io
import re

import numpy as np
import pyarrow as pa
import pytest

from loader import DataError, Table
from loader.files.csv.reader import CsvReader
from loader.files.cursor import Cursor, whole
from loader.files.file import File
from loader.files.reader import INDEX_COLUMN

HEADER, BODY = "a,b,c\n", "1,2.5,-3\n4,0.25,6\n7,8,9\n"
VALUES = [[1, 4, 7], [2.5, 0.25, 8], [-3, 6, 9]]
SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no-last-newline": str.rstrip,
    "blank-lines": lambda text: "\n" + text.replace("\n", "\n  \n\n"),
    "empty-rows": lambda text: ",,\n" + text.replace("\n", '\n,,\n"","",""\n'),
    "empty-rows-cr": lambda text: text.replace("\n", "\r,,\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal-commas": lambda text: text.replace(",", ";").replace(".", ","),
    "sep-line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces": lambda text: text.replace(",", " , "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing-separator": lambda text: text.replace("\n", ",\n"),
    "title": lambda text: "Results, final\n\n" + text,
    "padded-title": lambda text: "\ufeffResults,,\n,,\n" + text,
}


@pytest.fixture
def opened(tmp_path):
    def open_text(text, header=None, name="table.csv"):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        file = File(str(tmp_path / name))
        with file.reading():
            return CsvReader(file, header=header)

    return open_text


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_BYTES", 40)
    monkeypatch.setattr("loader.files.csv.reader._SEGMENT_LINES", 2)


@pytest.mark.parametrize("header", [None, True, False])
@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(opened, header, form):
    table = whole(opened(SAVED[form](BODY if header is False else HEADER + BODY), header))
    assert table.to_pydict() == dict(zip("012" if header is False else "abc", VALUES, strict=True))
    assert table.schema.types == [pa.int64(), pa.float64(), pa.int64()]


def test_a_first_row_of_numbers_is_a_header_only_on_request(opened):
    assert whole(opened(BODY, True)).to_pydict() == {"1": [4, 7], "2.5": [0.25, 8], "-3": [6, 9]}
    with pytest.warns(UserWarning, match="looks like data"):
        assert opened("name,2020\nx,1\n").schema.names == ["name", "2020"]
    for text in (BODY, "x,0.5\ny,1.5\n"):
        with pytest.raises(DataError, match="line 1: expected column names, found numbers"):
            opened(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nann\nbob\n", {"name": ["ann", "bob"]}),
        ("x\nNA\n1\n", {"x": [None, 1]}),
        ("# Title\nx\n1\n", {"x": [1]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b\n1,\n2,\n", {"a": [1, 2], "b": [None, None]}),
        (",a\n0,5\n", {INDEX_COLUMN: [0], "a": [5]}),
        ('a,b\n"x\n,\ny",\n,\nz,1\n', {"a": ["x\n,\ny", "z"], "b": [None, 1]}),
        ('a,b\n1,5" disk\n2,x\n', {"a": [1, 2], "b": ['5" disk', "x"]}),
        (f"a,b\n{2**64 - 1},{2**53 + 1}\n1,1\n", {"a": [2**64 - 1, 1], "b": [2**53 + 1, 1]}),
    ],
)
def test_no_row_column_or_digit_is_lost(opened, text, expected):
    assert whole(opened(text)).to_pydict() == expected


def test_a_last_column_of_missing_values_is_not_taken_for_trailing_separators(opened):
    assert whole(opened("1,NA\n2,NA\n", False)).to_pydict() == {"0": [1, 2], "1": [None, None]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "the file is empty"),
        ("a,b\n1,2\n\n3\n4,5\n", "line 4: expected 2 cells, found 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: expected 2 cells, found 3"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 cells, found 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote opens and is never closed"),
        ("a;b\n1,234;5\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (("a,b\n" + "1,x\n" * 100 + "2,é\n").encode("latin1"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(opened, text, message):
    with pytest.raises(DataError, match=rf"table\.csv.*{re.escape(message)}"):
        opened(text)


def test_types_are_settled_over_the_whole_file(opened, small_segments):
    reader = opened("a,b,c,d\n" + "1,,3,4\n" * 100 + "1.5,2,x,4\n")
    assert len(reader.segments) > 5
    assert reader.schema.types == [pa.float64(), pa.int64(), pa.string(), pa.int64()]
    assert whole(reader).to_pylist()[-2:] == [
        {"a": 1, "b": None, "c": "3", "d": 4},
        {"a": 1.5, "b": 2, "c": "x", "d": 4},
    ]


def test_rows_are_named_by_their_line(opened, small_segments):
    reader = opened("Title\n\na,b\n" + "1,2\n\n" * 30 + "3,oops\n")
    assert reader.place(30).endswith("table.csv, line 64")
    assert reader.first_text("b") == "line 64 has 'oops'"


def test_mixed_decimal_marks_are_not_guessed_at(opened):
    with pytest.warns(UserWarning, match="may mark thousands"):
        reader = opened("a;b\n0,5;1.500\n")
    assert reader.schema.field("a").type == pa.string()
    assert reader.first_text("a") == "line 2 has '0,5', in a file whose decimal mark is '.'"


def test_very_long_lines_are_read(opened):
    values = np.random.default_rng(0).normal(size=(3, 8000))
    table = whole(opened("\n".join(",".join(map(repr, row)) for row in values.tolist()), False))
    np.testing.assert_array_equal([column.to_numpy() for column in table.columns], values.T)


@pytest.mark.parametrize("seed", range(24))
def test_any_rows_of_a_random_file_read_back_as_written(opened, small_segments, seed):
    random = np.random.default_rng(seed)
    header, names = [(None, "nxt"), (True, "nxt"), (False, "012")][seed % 3]
    texts = ["plain", "a,b;c", 'say "hi"', "two\nlines", "é\n\n;\n"]
    rows = [[int(random.integers(-99, 99)), random.normal(), str(random.choice(texts))] for _ in range(60)]
    stream = io.StringIO()
    writer = csv.writer(
        stream, delimiter=random.choice(list(",;\t|")), lineterminator=["\n", "\r\n"][seed % 2]
    )
    for row in rows if header is False else [names, *rows]:
        writer.writerows([row, ["", "", ""]] if random.random() < 0.1 else [row])
    reader = opened(stream.getvalue(), header, "table.csv.gz" if seed % 4 == 0 else "table.csv")
    assert sum(reader.segments) == len(rows)
    first = 0
    for segment, size in enumerate(reader.segments):
        cursor = Cursor(reader, segment, names[::-1], 7)
        for chosen in np.array_split(np.flatnonzero(random.random(size) < 0.6), 2):
            if len(chosen):
                found = [list(row.values())[::-1] for row in cursor.take(chosen).to_pylist()]
                assert found == [rows[first + i] for i in chosen]
        first += size


def test_a_very_long_cell_hides_no_cause(tmp_path):
    long = "1," + "a" * 200_000 + "\n"
    (tmp_path / "a.csv").write_text("x,text\n" + long)
    with pytest.raises(DataError, match="more than 131,072 characters"):
        Table(tmp_path, columns="x")
    (tmp_path / "a.csv").write_text("x,text\n" + "2,b\n" * 99 + long + ",b\n")
    with pytest.raises(DataError, match="row 100: column 'x' has a null"):
        Table(tmp_path, columns="x").batch()
