"""`define=` and constant columns, in every role that a column can have."""

import datetime
import pickle

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from tests.fakes import one_batch

RNG = np.random.default_rng(0)
COUNT = 300
JETS = [
    sorted(RNG.uniform(20, 90, n).round().tolist(), reverse=True) for n in [0, *RNG.integers(0, 4, COUNT - 1)]
]
EVENTS = {"met": RNG.uniform(1, 50, COUNT).round(), "event": np.arange(COUNT), "Jet_pt": JETS}
MET, HT = EVENTS["met"], np.array([sum(jets) for jets in JETS])


def total(Jet_pt):
    return ak.sum(Jet_pt, axis=1)


DEFINE = {
    "share": pc.field("ht") / pc.field("met"),
    "ht": total,
    "hard": lambda ht, least=80: ht > least,
    "root": (np.sqrt, ["met"]),
    "run": lambda *, event: event // 10,
    "good_pt": lambda Jet_pt: Jet_pt[Jet_pt > 50],
}


@pytest.fixture(params=["memory", "parquet", "root"])
def source(request, tmp_path):
    if request.param == "memory":
        return EVENTS
    if request.param == "parquet":
        pq.write_table(pa.table(EVENTS), tmp_path / "a.parquet", row_group_size=70)
    else:
        with uproot.recreate(tmp_path / "a.root") as file:
            file.mktree("t", {"met": "f8", "event": "i8", "Jet_pt": "var * float64"})
            for start in range(0, COUNT, 70):
                file["t"].extend(
                    {name: ak.Array(column)[start : start + 70] for name, column in EVENTS.items()}
                )
    return tmp_path


def test_a_defined_column_takes_every_role(source):
    table = loader.Table(
        source,
        columns=["share", "good_pt"],
        max_lengths={"good_pt": 3},
        label="hard",
        weight="root",
        keep="run",
        define=DEFINE,
    )
    view = table.where((pc.field("ht") > 0) & (pc.list_value_length(pc.field("Jet_pt")) < 3))
    assert view.ids.tolist() == [i for i, jets in enumerate(JETS) if 0 < len(jets) < 3]
    batches = list(loader.BatchLoader(view, batch_size=16, chunk_size=64))
    assert sorted(i for batch in batches for i in batch.ids.tolist()) == view.ids.tolist()
    for batch in batches:
        ids = batch.ids.numpy()
        good = [([pt for pt in JETS[i] if pt > 50] + [0] * 3)[:3] for i in ids]
        np.testing.assert_allclose(batch.features, np.column_stack([HT[ids] / MET[ids], good]), rtol=1e-6)
        np.testing.assert_allclose(batch.weights, np.sqrt(MET[ids]), rtol=1e-6)
        assert batch.labels.tolist() == (HT[ids] > 80).tolist()
        assert batch.columns["run"].tolist() == (ids // 10).tolist()


def test_views_by_a_defined_column_equal_those_by_a_stored_one(source):
    defined = loader.Table(source, columns="met", define=DEFINE)
    stored = loader.Table({"met": MET, "ht": HT, "run": np.arange(COUNT) // 10}, columns="met")
    assert defined.split(0.5, by="run")[0].ids.tolist() == stored.split(0.5, by="run")[0].ids.tolist()
    assert (
        one_batch(defined.reweighted("ht", 4)).weights.tolist()
        == one_batch(stored.reweighted("ht", 4)).weights.tolist()
    )


def test_a_formula_sees_only_the_rows_that_passed_earlier_cuts(source):
    define = {"n": lambda Jet_pt: ak.num(Jet_pt), "lead": lambda Jet_pt: Jet_pt[:, 0]}
    table = loader.Table(source, columns="lead", define=define)
    view = table.where(pc.field("n") > 0).where(pc.field("lead") > 60)
    assert one_batch(view).features[:, 0].tolist() == [jets[0] for jets in JETS if jets and jets[0] > 60]
    with pytest.raises(IndexError) as raised:
        one_batch(table)
    assert "define['lead']" in "".join(raised.value.__notes__)


def test_a_missing_result_fails_a_cut_and_can_be_filled_in(source):
    table = loader.Table(source, columns="lead", nan=-1, define={"lead": lambda Jet_pt: ak.firsts(Jet_pt)})
    assert one_batch(table).features[:, 0].tolist() == [jets[0] if jets else -1 for jets in JETS]
    assert len(table.where(pc.field("lead") > 0)) == sum(map(bool, JETS))


def test_what_is_not_used_is_never_computed():
    calls = []
    define = {"spy": lambda met: calls.append(met), "broken": pc.field("nothing") + 1, "run": DEFINE["run"]}
    table = loader.Table(EVENTS, columns="met", define=define)
    assert len(one_batch(table.where(pc.field("met") > 0).split(1.0, by="run")[0]).ids) == COUNT
    assert not calls


def test_a_column_can_be_redefined_from_itself_and_keeps_its_place():
    define = {"twice": lambda a: 2 * a, "a": lambda a: a / 1000, "text": lambda b: b.astype(str)}
    table = loader.Table({"a": [1000.0], "b": [5]}, define=define)
    assert table.feature_names == ["a", "b", "twice"]
    assert one_batch(table).features.tolist() == [[1, 5, 2]]


def test_a_formula_in_columns_is_computed():
    table = loader.Table({"x": [1.0], "z": [5.0]}, columns={"x": pc.field("x") * 2, "z": pc.field("z")})
    assert one_batch(table).features.tolist() == [[2, 5]]
    with pytest.raises(TypeError, match="give the formulas in define="):
        loader.Table({"x": [1.0], "z": [5.0]}, keep={"z": pc.field("z") * 2})


def test_a_label_that_the_default_features_give_away_is_pointed_out():
    with pytest.warns(UserWarning, match="label is defined from the features flavour") as said:
        loader.Table({"x": [1.0], "flavour": [5]}, label="b", define={"b": pc.field("flavour") == 5})
    assert said[0].filename == __file__


def test_nulls_among_integers_reach_a_function_as_nan():
    data = {"x": np.ones(40), "n": [3] * 39 + [None]}
    table = loader.Table(data, columns="m", nan=0, define={"m": lambda n: n + 1})
    assert one_batch(table).features[-2:].tolist() == [[4], [0]]


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        ({"a": "met * 2"}, TypeError, "never evaluated"),
        ({"a": np.log}, TypeError, r"give \(function, \[columns\]\)"),
        ({"a": lambda mets: mets}, loader.DataError, r"define\['a'\].*no column 'mets'. Did you mean 'met'"),
        ({"a": pc.field("mets") + 1}, loader.DataError, "Did you mean 'met'"),
        ({"a": pc.field("Jet_pt") + 1}, loader.DataError, r"define\['a'\].*Column 'Jet_pt' holds lists"),
        ({"a": lambda b: b, "b": lambda a: a}, ValueError, "a -> b -> a"),
        ({"a": lambda met: met.mean()}, loader.DataError, "one entry for each row"),
        ({"a": lambda met: met[1:]}, loader.DataError, "one entry for each row"),
        (
            {"a": lambda met: met / 7 if len(met) > 99 else met.astype(int)},
            loader.DataError,
            "gives double here",
        ),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(define, error, message):
    with pytest.raises(error, match=message):
        one_batch(loader.Table(EVENTS, columns="a", define=define))


def test_a_later_block_is_never_bent_into_the_type_of_the_first():
    data = {"x": np.ones(40), "flag": [False] * 39 + [None], "event": [2**60 + 1] * 39 + [None]}
    define = {"same": lambda flag: flag, "odd": lambda event: event % 2}
    define["mixed"] = lambda x: x > 0 if len(x) < 40 else 2 * x
    table = loader.Table(data, columns="same", nan=-1, define=define)
    assert one_batch(table).features[-2:].tolist() == [[0], [-1]]
    for name, message in {"odd": "float64 would round", "mixed": "gives double here and bool"}.items():
        with pytest.raises(loader.DataError, match=message):
            one_batch(loader.Table(data, columns=name, nan=-1, define=define))
    table = loader.Table(data, columns="odd", define=define).where(pc.field("event").is_valid())
    assert one_batch(table).features.tolist() == [[1]] * 39


@pytest.mark.parametrize(
    ("column", "wrong", "message", "cured"),
    [
        (["0", "2"], lambda a: a > 1, r"text: .*\.cast\('float64'\)", lambda a: a.cast("float64") > 1),
        ([False, True], lambda a: a == 1, "booleans: use it as it is", lambda a: a),
        (np.uint8([1, 0]), lambda a: ~a, r"numbers \(uint8\): compare", lambda a: ~(a != 0)),
        (np.float16([0, 2]), lambda a: a > 1, r"float16: .*'float32'", lambda a: a.cast("float32") > 1),
        (
            np.array(["2019", "2021"], "M8[s]"),
            lambda a: a > "2020",
            r"timestamp\[s\]: .*datetime",
            lambda a: a > datetime.datetime(2020, 1, 1),
        ),
    ],
)
def test_a_cut_on_the_wrong_type_names_the_column_and_a_cure_that_works(column, wrong, message, cured):
    table = loader.Table({"x": [1.0, 2.0], "a": column}, columns="x")
    with pytest.raises(loader.DataError, match=f"Column 'a' holds {message}") as raised:
        table.where((pc.field("x") > 0) & wrong(pc.field("a")))
    assert "Column 'x'" not in str(raised.value)
    assert table.where(cured(pc.field("a"))).ids.tolist() == [1]


def test_jets_take_defined_particles_and_cuts_on_lists():
    define = {"px": lambda part_px: 2 * part_px, "n": pc.list_value_length(pc.field("part_px"))}
    columns = {"px": "px", **{name: (np.add, [f"part_{name}"] * 2) for name in ("py", "pz", "energy")}}
    plain = loader.sample_jets(features="momentum").where(pc.field("jet_nparticles") < 20)
    doubled = loader.sample_jets(features="momentum", define=define, columns=columns).where(
        pc.field("n") < 20
    )
    assert doubled.ids.tolist() == plain.ids.tolist() != []
    np.testing.assert_allclose(doubled[0]["content"], 2 * plain[0]["content"], rtol=1e-6)


@pytest.fixture
def samples(tmp_path):
    for name, values in {"sig": [1.0, 2.0], "bkg": [3.0]}.items():
        pq.write_table(
            pa.table({"x": values, "gen": np.full(len(values), 4.0)}), tmp_path / f"{name}.parquet"
        )
    return {
        tmp_path / "sig*": {"label": 1, "weight": 0.25, "sample": "top", "mass": 500},
        tmp_path / "bkg*": {"label": 0, "weight": 2, "sample": "qcd", "mass": 0.5},
    }


def test_constant_columns_give_labels_and_weights_and_are_no_default_features(samples):
    table = loader.Table(samples, keep="sample")
    batch = one_batch(table)
    assert table.feature_names == ["x", "gen"]
    assert (batch.labels.tolist(), batch.weights.tolist()) == ([1, 1, 0], [0.25, 0.25, 2])
    assert list(batch.columns["sample"]) == ["top", "top", "qcd"]
    assert table.where(pc.field("mass") < 1).ids.tolist() == [2]
    assert one_batch(loader.Table(samples, columns="mass")).features.tolist() == [[500], [500], [0.5]]


def test_a_constant_can_enter_a_formula_and_the_dataset_still_pickles(samples):
    table = loader.Table(samples, columns="x", define={"weight": pc.field("weight") * pc.field("gen")})
    assert one_batch(pickle.loads(pickle.dumps(table))).weights.tolist() == [1, 1, 8]
    with pytest.warns(UserWarning, match="'weight' is not used"):
        loader.Table(samples, weight="gen")


def test_a_state_does_not_resume_under_other_constants(samples):
    state = loader.BatchLoader(loader.Table(samples)).state_dict()
    swapped = dict(zip(samples, reversed(samples.values()), strict=True))
    with pytest.raises(ValueError, match="data"):
        loader.BatchLoader(loader.Table(swapped)).load_state_dict(state)
