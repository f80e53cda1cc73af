"""Stores whose Arrow file is whole, but whose description or columns are not what `save` writes."""

import json

import pyarrow as pa
import pyarrow.feather
import pytest
import scipy.sparse

import loader
from tests.fakes import numbers

KEY = b"level-loader.store"
COLUMNS = {"x": [1.0, 2.0], "hits": [[1.0], []], "town": ["a", "b"], "sort": ["p", "q"]}
JETS = {f"part_{name}": [[1.0], [2.0]] for name in ("px", "py", "pz", "energy", "deta", "dphi")}


def saved(folder, dataset):
    if dataset is loader.Table:
        loader.Table(COLUMNS, label="sort", categorical="town", max_lengths={"hits": 2}).save(
            folder / "store"
        )
    else:
        loader.Particles(JETS | {"jet_pt": [1.0, 2.0], "jet_energy": [1.0, 2.0]}).save(folder / "store")
    return pyarrow.feather.read_table(*(folder / "store").iterdir())


@pytest.mark.parametrize(
    ("dataset", "name", "value"),
    [
        (loader.Table, "keep", 3),
        (loader.Table, "classes", ["p", None]),
        (loader.Table, "files", [7]),
        (loader.Table, "made", []),
        (loader.Table, "max_lengths", {"hits": 1.5}),
        (loader.Table, "nan", "x"),
        (loader.Table, "vocabulary", {"town": [["a"]]}),
        (loader.Particles, "max_particles", -1),
        (loader.Particles, "features", 3),
        (loader.Particles, "features", "x"),
    ],
)
def test_a_damaged_description_is_refused_by_its_entry(tmp_path, dataset, name, value):
    table = saved(tmp_path, dataset)
    description = json.loads(table.schema.metadata[KEY])
    (description if name in description else description["made"])[name] = value
    table = table.replace_schema_metadata({KEY: json.dumps(description)})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    with pytest.raises(loader.DataError, match=rf"a\.arrow: .*{name!r} is damaged"):
        dataset(tmp_path / "a.arrow")


@pytest.mark.parametrize(
    ("dataset", "name", "values", "cause"),
    [
        (loader.Table, "example.label", [0, 2], "row 1: the label is not among the classes"),
        (loader.Table, "example.label", [0, 0.5], "wrong type"),
        (loader.Table, "example.label", [True, True], "wrong type"),
        (loader.Table, "example.row", [0, -1], "is damaged"),
        (loader.Table, "example.row", [0, None], "row 1: column 'example.row' has a null"),
        (loader.Table, "example.file", [[0], [0]], "wrong type"),
        (loader.Particles, "particle.jet_pt", [[1.0], []], "one number for each jet"),
    ],
)
def test_a_damaged_column_is_refused(tmp_path, dataset, name, values, cause):
    table = saved(tmp_path, dataset)
    table = table.set_column(table.column_names.index(name), name, pa.array(values))
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    with pytest.raises(loader.DataError, match=rf"a\.arrow.*{cause}"):
        opened = dataset(tmp_path / "a.arrow")
        opened.locate(opened.batch().ids)


@pytest.mark.parametrize(("name", "values"), [("indices", [0]), ("indices", [[0.5]]), ("values", [[[1.0]]])])
def test_a_sparse_store_whose_lists_have_another_type_is_refused(tmp_path, name, values):
    loader.Table(scipy.sparse.csr_array([[1.0, 0]])).save(tmp_path / "store")
    table = pyarrow.feather.read_table(tmp_path / "store" / "table.arrow")
    table = table.set_column(table.column_names.index(name), name, pa.array(values))
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    with pytest.raises(loader.DataError, match=f"column {name!r} has the wrong type"):
        loader.Table(tmp_path / "a.arrow")


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999"])
def test_a_saved_recipe_with_a_number_that_json_lacks_is_refused(tmp_path, number):
    table, key = saved(tmp_path, loader.Table), b"level-loader.recipe"
    recipe = table.schema.metadata[key].replace(b'"weight": null', b'"weight": ' + number)
    table = table.replace_schema_metadata({**table.schema.metadata, key: recipe})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    with pytest.raises(loader.DataError, match=r"a\.arrow.*recipe is damaged"):
        _ = loader.Table(tmp_path / "a.arrow").recipe


def with_column(folder, dataset, name, values):
    """The dataset's store, opened with other values in one column."""
    dataset.save(folder / "store")
    table = pyarrow.feather.read_table(*(folder / "store").iterdir())
    (at,) = (number for number, found in enumerate(table.column_names) if found.endswith(name))
    pyarrow.feather.write_feather(table.set_column(at, table.column_names[at], [values]), folder / "a.arrow")
    return type(dataset)(folder / "a.arrow")


@pytest.mark.parametrize("positions", [[0, 0], [[0], []], [[[0]], [[0]]]])
def test_positions_that_do_not_fit_the_particles_are_refused(tmp_path, positions):
    with pytest.raises(loader.DataError, match=r"a\.arrow.*positions"):
        with_column(tmp_path, loader.Particles(JETS, keep="part_px"), "positions", positions).batch()


@pytest.mark.parametrize("positions", [[0, -1], [1, 1], [0, 2**31 - 1], [0, 2**63 - 1]])
def test_predict_refuses_positions_that_would_misplace_an_output(tmp_path, positions):
    table = loader.Table({"t_x": [[1.0, 2.0]]}, collections={"t": loader.Collection("x")})
    batches = loader.BatchLoader(with_column(tmp_path, table, "positions", [positions]))
    with pytest.raises(loader.DataError, match="positions of 't' are damaged"):
        loader.predict(lambda batch: {"t.seen": batch.t.features}, batches)


def test_a_state_that_asks_for_countless_cursors_is_refused():
    batches = loader.BatchLoader(numbers(30))
    with pytest.raises(ValueError, match=r"damaged.*cursors"):
        batches.load_state_dict(batches.state_dict() | {"cursors": 10**12})


@pytest.mark.parametrize("variance", [1e308, 10**400], ids=["float", "integer"])
def test_a_state_whose_budget_would_overflow_the_plan_is_refused(variance):
    table = loader.Table({"t_x": [[1.0, 2.0]] * 9}, collections={"t": loader.Collection("x")})
    batches = loader.BatchLoader(table, budget=4)
    state = batches.state_dict()
    with pytest.raises(ValueError, match=r"damaged.*budget"):
        batches.load_state_dict(state | {"budget": state["budget"] | {"variance": variance}})
