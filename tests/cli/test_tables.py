import datetime
import decimal
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import loader
from tests.fakes import contents, one_batch

CHURN = """id,plan,age,cost,joined,label
9007199254740993,basic,30,1.5,2024-01-31,no
2,pro,41,,2024-02-01,yes
3,,52,4.25,2023-05-06,no
4,basic,30,NaN,2024-01-01,no
"""


def test_inspect_lists_types_gaps_values_and_classes(run):
    Path("churn.csv").write_text(CHURN)
    output = run("inspect churn.csv")
    assert output.column("plan") == ["text", "1 (25.0%)", "'basic': 2, 'pro': 1"]
    assert output.column("age") == ["int64", "0", "30: 2, 41: 1, 52: 1"]
    assert output.column("cost") == ["float64", "2 (50.0%)", "1.5: 1, 4.25: 1"]
    assert output.column("joined")[2] == "from 2023-05-06 to 2024-02-01"
    assert output.line("classes") == "no: 3 (75.0%), yes: 1 (25.0%)"

    table = output.opened()
    batch = one_batch(table)
    assert (table.feature_names, table.classes) == (["age", "cost"], ["no", "yes"])
    np.testing.assert_array_equal(batch.features, [[30, 1.5], [41, np.nan], [52, 4.25], [30, np.nan]])
    assert batch.labels.tolist() == [0, 1, 0, 0]
    assert (table.vocabulary, batch.categories.tolist()) == ({"plan": ["basic", "pro"]}, [[1], [2], [0], [1]])
    assert batch.columns["id"].tolist() == [9007199254740993, 2, 3, 4]


def test_what_the_user_gives_is_not_overruled(run):
    Path("churn.csv").write_text(CHURN)
    output = run("inspect churn.csv --label age --classes --columns cost --nan -1 --keep plan --head 3")
    table = output.opened()
    assert one_batch(table).features.tolist() == [[1.5], [-1], [4.25]]
    assert table.classes == [30, 41, 52]
    assert "note" not in output.out


def test_categories_that_the_user_names_are_the_only_ones(run):
    Path("churn.csv").write_text(CHURN)
    output = run("inspect churn.csv --categorical age --plot")
    assert output.opened().vocabulary == {"age": [30, 41, 52]}
    assert output.opened()[1]["plan"] == "pro"
    assert run("inspect churn.csv --columns cost,plan").opened().vocabulary == {"plan": ["basic", "pro"]}


def test_a_table_of_categories_alone_leaves_its_identifier_aside(run):
    Path("t.csv").write_text("name,colour\n" + "".join(f"n{i},{'rgb'[i % 3]}\n" for i in range(30)))
    assert run("inspect t.csv --plot").opened().vocabulary == {"colour": ["b", "g", "r"]}
    assert "rows/s" in run("bench t.csv --nan center --epochs 1").out


def test_bench_fits_the_scaler_that_centring_needs(run):
    Path("churn.csv").write_text(CHURN)
    run("convert churn.csv -o store --nan center")
    assert "rows/s" in run("bench store --epochs 1").out


def test_lists_are_padded_as_the_user_says_or_else_to_the_longest(run):
    pq.write_table(pa.table({"a": [[1, 2, 3], []], "b": [[4], [5, 6]]}), "t.parquet")
    table = run("inspect t.parquet --max-lengths a=2 --pad-value -1").opened()
    assert one_batch(table).features.tolist() == [[1, 2, 4, -1], [-1, -1, 5, 6]]


def test_convert_saves_the_table_that_inspect_opens_and_says_what_it_chose(run):
    Path("churn.csv").write_text(CHURN)
    output = run("convert churn.csv -o store --nan 0")
    assert output.out == "saved 4 rows to store\n"
    assert "'label' is the label" in output.err
    wanted = run("inspect churn.csv --nan 0").opened()
    assert contents([one_batch(loader.Table("store"))]) == contents([one_batch(wanted)])
    assert run("inspect store").line("open") == "loader.Table('store')"
    assert len(re.findall(r"[\d,]+ rows/s to cpu", run("bench store --epochs 2 --layout fixed").out)) == 2


def untidy_columns(rng, rows):
    def gappy(items):
        return [None if rng.random() < 0.05 else item for item in items]

    def lists():
        return [rng.random(rng.integers(4)).tolist() for _ in range(rows)]

    day = datetime.datetime(2020, 1, 1)
    days = [day + datetime.timedelta(int(n)) for n in rng.integers(0, 999, rows)]
    return {
        "late gap": [*range(rows - 1), None],
        "late infinity": [*rng.random(rows - 1), np.inf],
        "late large": [*range(rows - 1), 2**24 + 1],
        "large with gaps": gappy(range(2**40, 2**40 + rows)),
        "huge": rng.random(rows) * 1e300,
        "half": rng.random(rows).astype(np.float16),
        "flag": gappy((rng.random(rows) < 0.5).tolist()),
        "money": gappy(decimal.Decimal(int(n)) / 100 for n in rng.integers(0, 999, rows)),
        "nothing": pa.nulls(rows),
        "all NaN": np.full(rows, np.nan),
        "word": gappy(rng.choice(["a", "b", ""], rows).tolist()),
        "coded": pa.array(rng.choice(["u", "v"], rows)).dictionary_encode(),
        "name": [f"n{i}" for i in range(rows)],
        "bytes": [b"\xff"] * rows,
        "when": pa.array(gappy(days), pa.timestamp("ns", "Europe/Paris")),
        "day": gappy(day.date() for day in days),
        "clock": gappy(day.time() for day in days),
        "span": gappy(later - day for later in days),
        "hits": lists(),
        "hits with gaps": [gappy(items) for items in lists()],
        "null lists": [*lists()[1:], None],
        "nested": [[items, []] for items in lists()],
        "words": [["a"]] * rows,
        "pair": pa.array(rng.random((rows, 2)).tolist(), pa.list_(pa.float64(), 2)),
        "record": [{"pt": 1.0, "tag": "t"}] * rows,
        "map": pa.array([[("k", 1)]] * rows, pa.map_(pa.string(), pa.int8())),
        "target": gappy(rng.integers(0, 2, rows).tolist()),
    }


@pytest.mark.parametrize("seed", range(6))
def test_the_printed_call_reads_and_saves_every_row_of_an_untidy_table(run, seed):
    rng, rows = np.random.default_rng(seed), 300
    columns = {n: c for n, c in untidy_columns(rng, rows).items() if not seed or rng.random() < 0.3}
    table = pa.table({"row": np.arange(rows), **columns})
    pq.write_table(table, "t.parquet", row_group_size=70)
    output = run("inspect t.parquet")
    opened = output.opened()
    assert one_batch(opened).features[:, 0].tolist() == list(range(rows))
    assert "target" not in opened.feature_names
    for name in columns.keys() & {"late gap", "flag", "money", "when", "target", "nothing"}:
        assert output.column(name)[1].split()[0] == str(table[name].null_count)
    for name in columns.keys() - {"record"}:  # None goes without a word.
        assert repr(name) in output.out or any(f.startswith(name) for f in opened.feature_names)
    run("convert t.parquet -o store")
    np.testing.assert_array_equal(one_batch(loader.Table("store")).features, one_batch(opened).features)


def test_files_that_differ_in_their_columns_open_on_those_that_they_share(run):
    Path("a.csv").write_text("x,only,mixed,twice,twice\n1,2,3,0,0\n")
    Path("b.csv").write_text("X,mixed\n4,five\n")
    output = run("inspect a.csv b.csv")
    assert "b.csv lacks it" in output.column("only")[0]
    assert "disagree on the type" in output.column("mixed")[0]
    assert one_batch(output.opened()).features.tolist() == [[1], [4]]


def test_a_damaged_column_does_not_hide_the_others(run):
    pq.write_table(pa.table({"bad": np.arange(99.0), "good": np.arange(99)}), "t.parquet")
    with open("t.parquet", "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 12)
    output = run("inspect t.parquet")
    assert "cannot be read" in output.column("bad")[0]
    assert one_batch(output.opened()).features[:, 0].tolist() == list(range(99))


def test_a_stray_word_among_numbers_is_named_with_its_cure(run):
    Path("t.csv").write_text("a,b\n" + "".join(f"{i},{'?' if i == 30 else i / 2}\n" for i in range(50)))
    assert "line 32 has '?'" in run("inspect t.csv").out
    assert run("inspect t.csv --csv nulls=?").column("b")[:2] == ["float64", "1 (2.0%)"]


@pytest.mark.parametrize(
    ("numbers", "mark"), [(10**6 + 977 * np.arange(40), ","), (np.arange(40) * 1000.25 + 1000, " ")]
)
def test_numbers_with_thousands_marks_are_named_with_their_cure(run, numbers, mark):
    cells = (f"{number:,}".replace(",", mark) for number in numbers)
    Path("t.csv").write_text("a,b\n" + "".join(f'1,"{cell}"\n' for cell in cells))
    assert f"csv={{'thousands': {mark!r}}}" in run("inspect t.csv").line("note")
    table = run("inspect t.csv --csv", f"thousands={mark}").opened()
    assert one_batch(table).features[:, 1].tolist() == numbers.tolist()


def test_columns_that_could_be_the_label_are_suggested_and_not_chosen(run):
    rows = (f"{i % 2},{i % 3},{i},{i % 2 or ''},{i % 4}\n" for i in range(40))
    Path("t.csv").write_text("won,shift,age,gappy,grade\n" + "".join(rows))
    output = run("inspect t.csv")
    assert "--label names one, such as 'grade', 'won'.\n" in output.out
    assert output.line("classes") == "none"
    assert "such as" not in run("inspect t.csv --label won").out + run("inspect t.csv=1").out


def test_csv_options_reach_the_parser_and_the_call(run):
    Path("t.data").write_bytes("1,5\t2\n3,5\t4\n".encode("utf-16"))
    line = "inspect t.data --csv names=a,b --csv delimiter=tab --csv decimal=, --csv encoding=utf-16"
    assert one_batch(run(line).opened()).features.tolist() == [[1.5, 2], [3.5, 4]]


def test_columns_are_listed_even_if_the_table_does_not_open(run):
    Path("t.csv").write_text("when\n2024-01-01\n")
    output = run("inspect t.csv --columns when", status=1)
    assert output.column("when")[0].startswith("date")
    assert "must be numbers" in output.err


def test_a_column_named_like_a_label_never_becomes_a_feature_beside_a_given_label(run):
    Path("t.csv").write_text("a,label\n1,0\n2,0\n")
    table = run("inspect t.csv=1").opened()
    assert (table.feature_names, table.labels.tolist()) == (["a"], [1, 1])


def test_arrays_and_sparse_matrices(run):
    dense = np.random.default_rng(0).integers(0, 2, (40, 5)).astype(np.float32)
    np.save("a.npy", dense)
    np.savez("b.npz", X=dense, y=np.arange(40) % 2)
    np.savez("c.npz", train=dense, test=dense[:3])
    scipy.sparse.save_npz("d.npz", scipy.sparse.csr_matrix(dense))
    Path("e.pkl").write_bytes(pickle.dumps(scipy.sparse.csr_matrix(dense)))
    Path("f.pkl").write_bytes(pickle.dumps(dense))
    for line in ("a.npy", "b.npz", "c.npz --columns train", "d.npz --plot", "e.pkl", "f.pkl"):
        assert one_batch(run(f"inspect {line}").opened()).features.tolist() == dense.tolist()
    assert run("inspect e.pkl").line("entries").startswith(f"mean {dense.sum(axis=1).mean():.1f}")
    assert Path("table.png").exists()


@pytest.mark.parametrize("between", [",", "' --csv 'types="])
def test_csv_types_are_given_as_pairs_in_one_option_or_in_several(run, between):
    Path("a.csv").write_text("id,day,x\n1E3,24.12.2023 18:30,1\n")
    table = run(f"inspect a.csv --keep id,day --csv 'types=id:text{between}day:%d.%m.%Y %H:%M'").opened()
    kept = table.batch().columns
    assert (kept["id"].tolist(), str(kept["day"][0])) == (["1E3"], "2023-12-24T18:30:00")


def test_codes_with_leading_zeros_and_dates_as_text_get_a_note(run):
    Path("a.csv").write_text("zip;day;x\n01067;31.12.2025;1\n80331;1.2.2026;2\n")
    output = run("inspect a.csv").out
    assert "Features with leading zeros: 'zip'" in output
    assert "Dates read as text: 'day'" in output
    output = run("inspect a.csv --keep zip --csv types=day:%d.%m.%Y")
    assert "leading zeros" not in output.out and "Dates read" not in output.out
    assert one_batch(output.opened()).columns["zip"].tolist() == ["01067", "80331"]


def test_a_table_of_nothing_but_long_lists_is_told_of_collections(run):
    pq.write_table(pa.table({"tokens": [list(range(2000)), [1]]}), "a.parquet")
    assert "With --collections" in run("inspect a.parquet", status=1).err
    assert list(run("inspect a.parquet --collections").opened().collections) == ["tokens"]
