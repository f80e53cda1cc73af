"""Damaged tables under `csv=`, `define=`, `classes=` and `categorical=`, and damaged stores of tables."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

import loader
from tests.fuzz.checks import use
from tests.fuzz.damage import ODD_JSON, damaged_json, damaged_store, damaged_table, damaged_text, pick, some

ROWS = pa.table(
    {
        "x": [1.5, 2.0, -3.0, 4.0],
        "n": [7, -1, 7, 3],
        "sort": ["b", "a", "b", "c"],
        "hits": [[1.0, 2.0], [], [3.0], [4.0, 5.0, 6.0]],
    }
)
FORMULAS = (
    pc.field("x") / pc.field("n"),
    pc.list_value_length(pc.field("hits")),
    (np.equal, ["n", "n"]),
    lambda hits: ak.from_iter(hits),
    lambda x: x[1:],
    lambda x: np.c_[x, x],
    lambda sort: sort,
    lambda x: None,
    2.5,
)


def csv_options(rng, folder):
    delimiter, decimal, thousands = pick(rng, ",. ", ";,.", "\t.,", "|,'")
    rows = [["a", "b", "sort"], ["1_200d5", "2", '"x y"'], ["-3d25", "?", "z"], ["4", "5", "z"]]
    text = "".join(delimiter.join(row) + "\n" for row in rows).translate(
        {ord("d"): decimal, ord("_"): thousands}
    )
    stated = {"delimiter": delimiter, "decimal": decimal, "thousands": thousands, "nulls": ["?"]}
    stated = {name: value for name, value in stated.items() if rng.random() < 0.85}
    stated |= some(
        rng, encoding=["utf-16", "cp1252", "utf-8"], escape=["\\"], header=[True, True, True, False]
    )
    if rng.random() < 0.2:
        stated["names"] = pick(rng, ["a", "b", "sort"], ["a", "sort"], ["a", "b", "sort", "d"])
    encoding = pick(rng, *[stated.get("encoding", "utf-8")] * 9, "utf-16", "latin1")
    (folder / "a.csv").write_bytes(damaged_text(rng, text).encode(encoding, "replace"))
    use(
        rng,
        loader.Table(
            folder / "a.csv", csv=stated, nan=0, **{pick(rng, "label", "keep", "categorical"): "sort"}
        ),
    )


def csv_types(rng, folder):
    """A damaged file under stated types, or a whole one under damaged types or a damaged recipe."""
    text = "id,n,x,flag,day,signup\n007,1,2.5,true,2024-02-29,24.12.2023\n1E3,-2,3,false,2024-03-01,\n"
    types = {"id": "text", "n": "integer", "x": "float", "flag": "boolean", "day": "date"}
    csv = {"types": types | {"signup": "%d.%m.%Y"}}
    path, how = folder / "typed.csv", rng.random()
    path.write_bytes((damaged_text(rng, text) if how < 0.6 else text).encode())
    if how > 0.8:
        csv = damaged_json(rng, csv, [*ODD_JSON, *types.values(), "%", "%Y", "%s %Z", "%d.%m.%y"])
    table = loader.Table(path, columns=["n", "x", "flag"], keep=["id", "day", "signup"], nan=0, csv=csv)
    if 0.6 <= how <= 0.8:
        table = loader.reopen(damaged_json(rng, table.recipe), path)
    for batch in use(rng, table):
        assert how >= 0.6 or all(isinstance(cell, str | None) for cell in batch.columns["id"])


def defined_columns(rng, folder):
    role = pick(rng, {"columns": ["x", "new"]}, {"label": "new"}, {"weight": "new"}, {"keep": "new"})
    options = {"columns": ["x"], **role, **some(rng, nan=[0])}
    table = loader.Table(damaged_table(rng, ROWS), define={"new": pick(rng, *FORMULAS)}, **options)
    use(rng, table)


def classes(rng, folder):
    rows, name = damaged_table(rng, ROWS.select(["n", "sort"])), pick(rng, "n", "sort")
    listed = pick(rng, True, True, [3, 7, -1], ["c", "b", "a"], list("abcdefgh"))
    rows = rows.append_column("x", ROWS["x"])
    table = loader.Table(rows, columns=["x"], label=name, classes=listed)
    use(rng, table)
    stored = rows[name].to_pylist()
    if listed is True or isinstance(stored[0], str) == isinstance(listed[0], str):
        found = [table.classes[label] for label in table.labels]
        # A blank label matches a blank class, since text also matches without the spaces around it.
        pairs = [(a, b) for a, b in zip(found, stored, strict=True) if f"{a}{b}".strip()]
        assert isinstance(stored[0], list) or all(a == b for a, b in pairs)


def categories(rng, folder):
    name = pick(rng, "n", "sort")
    rows = damaged_table(rng, ROWS.select([name]))
    stored = rows[name].to_pylist()
    if rows[name].type == pa.float32():  # A fraction counts as its shortest decimal: a float32 0.1 is 0.1.
        stored = [float(str(np.float32(value))) if value and value % 1 else value for value in stored]
    if rng.random() < 0.3 and not pa.types.is_nested(rows[name].type):
        rows = pa.table({name: rows[name].dictionary_encode()})
    listed = pick(rng, None, None, None, [7, -1], [3, 2**63], [-1, 2**63, 0.5], ["c", "a"], ["7", "-1"], [])
    table = loader.Table(rows.append_column("x", ROWS["x"]), categorical={name: listed})
    if rng.random() < 0.3:
        table.save(folder / "categories", overwrite=True)
        table = loader.Table(folder / "categories")
    known = table.vocabulary[name]
    for batch in use(rng, table):
        for row, (number,) in zip(batch.ids[batch.mask].tolist(), batch.categories.tolist(), strict=False):
            if not known or isinstance(stored[row], str) == isinstance(known[0], str):
                assert number == (known.index(stored[row]) + 1 if stored[row] in known else 0)


def saved_tables(rng, folder):
    if rng.random() < 0.3:
        table = loader.Table(scipy.sparse.csr_array(np.eye(4)), label=np.arange(4))
    else:
        options = some(rng, label=["sort", "n"], weight=["x"], keep=["sort"], nan=[0], pad_value=[-1])
        options |= some(rng, categorical=["n", {"sort": ["a", "c"]}])
        table = loader.Table(ROWS, columns=["x", "hits"], max_lengths={"hits": 2}, **options)
    use(rng, loader.Table(damaged_store(rng, table, folder)))


TARGETS = [csv_options, csv_types, defined_columns, classes, categories, saved_tables]
