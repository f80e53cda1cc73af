"""Recipes: what is reopened gives the batches that the first opening gave."""

import datetime
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from tests.collections import plain
from tests.fakes import ROOT, contents, numbers
from tests.kinds import INDEXED, KINDS, event_table, open_cut
from tests.trees.plain import jet_table, random_general_trees, random_particles

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def saved(dataset):
    return json.loads(json.dumps(dataset.recipe, sort_keys=True, allow_nan=False))


def same(one, other, layout="packed"):
    return contents([one.batch(layout)]) == contents([other.batch(layout)])


def doubled(momenta):
    return 2 * momenta


PARTICLES = random_particles(0, 12, 6)
JETS = jet_table(
    PARTICLES,
    part_charge=[[1, -1, 0, 1, 1, 0][: len(jet)] for jet in PARTICLES],
    sort=["top", "qcd", "w"] * 4,
    mass=np.arange(12.0),
    w=np.arange(12.0),
)
ROWS = pa.table(
    {
        "z": [1.5, None, 3.0],
        "a": [4, 5, 6],
        "town": ["Linz", "Graz", "Wels"],
        "plan": [2, 1, 2],
        "visits": [[1.0], [], [2.0, 3.0, 4.0]],
        "y": ["yes", "no", "yes"],
        "w": [1.0, 2.0, 3.0],
        "id": ["007", "8", "9"],
    }
)
EVENTS = event_table(PARTICLES, y=np.arange(12) % 2, pt=np.ones(12))
TREES = [{**tree, "tag": np.arange(len(tree["parents"]))} for tree in random_general_trees(0, 9, 5, width=2)]
SERIES = pa.table(dict(zip("bac", np.random.default_rng(0).random((3, 9)), strict=True)))
ROLES = {"label": "sort", "weight": "w", "keep": ["mass"]}
# Each has a kind, a source, keywords, and those among them that have to be given again.
CASES = {
    "table": (
        loader.Table,
        ROWS,
        {"categorical": ["town", "plan"], "max_lengths": {"visits": 2}, "pad_value": -1, "nan": 0}
        | {"label": "y", "weight": "w", "keep": "id", "define": {"a": pc.field("a") * 2}},
        ["define"],
    ),
    "array": (loader.Table, np.arange(24.0).reshape(4, 3, 2), {}, []),
    "particles": (
        loader.Particles,
        JETS,
        ROLES | {"features": ["charge", "log_pt"], "max_particles": 3, "jet_features": ["w", "mass"]},
        [],
    ),
    "followers": (loader.Particles, JETS, {"label": "part_charge", "keep": ["mass", "part_px"]}, []),
    "named momenta": (
        loader.Particles,
        JETS,
        {
            "columns": {
                "pt": lambda part_energy: part_energy,
                "eta": "part_charge",
                "phi": "part_charge",
                "m": 0.1,
            }
        },
        ["columns"],
    ),
    "events": (loader.Jets, EVENTS, INDEXED | {"label": "Jet_y", "classes": ["light", "heavy"]}, []),
    "jets": (
        loader.Jets,
        JETS,
        ROLES
        | {"algorithm": "ca", "radius": 0.8, "soft_drop": (0.1, 0), "kt_min": 0.1, "features": "lund"}
        | {"extra": {"charge": "leaf", "abs_charge": "sum"}, "jet_features": "mass"},
        [],
    ),
    "function": (loader.Jets, JETS, {"features": doubled}, ["features"]),
    "trees": (loader.Trees, TREES, {"node_label": "tag", "features": doubled}, ["features"]),
    "series": (
        loader.GraphSeries,
        SERIES,
        {"window": (2, 3), "horizon": 1, "targets": "a", "missing": np.nan, "graph": [[0, 1]]},
        ["graph"],
    ),
}


def opened(case):
    kind, source, options, again = CASES[case]
    return kind(source, **options), source, {name: options[name] for name in again}


@pytest.mark.parametrize("case", CASES)
def test_the_same_data_with_its_columns_reversed_gives_the_same_batch_and_recipe(case):
    dataset, source, again = opened(case)
    if isinstance(source, pa.Table):
        source = source.select(source.column_names[::-1]).append_column("more", pa.array(range(len(source))))
    other = loader.reopen(saved(dataset.head(1)), source, **again)
    assert type(other) is type(dataset)
    assert same(other, dataset)
    assert other.recipe == dataset.recipe == saved(dataset)
    for name in again:
        with pytest.raises(ValueError, match=f"{name}="):
            loader.reopen(dataset.recipe, source)


@pytest.mark.parametrize("case", CASES)
def test_recipes_of_version_1(case):
    dataset, source, again = opened(case)
    recipes = json.loads((ROOT / "tests" / "fixtures" / "recipes_v1.json").read_text())
    assert same(loader.reopen(recipes[case], source, **again), dataset)


@pytest.mark.parametrize("case", [case for case in CASES if case != "series"])
def test_a_store_holds_its_recipe_and_is_reopened_as_it_is(tmp_path, case):
    dataset, source, again = opened(case)
    dataset.save(tmp_path)
    store = (loader.Trees if isinstance(dataset, loader.Jets) else type(dataset))(tmp_path)
    assert same(loader.reopen(saved(store), source, **again), dataset)
    for code in ({}, again):
        assert same(loader.reopen(saved(dataset), tmp_path, **code), dataset)


def test_what_a_store_is_opened_with_replaces_what_it_was_saved_with(tmp_path):
    loader.Particles(EVENTS, **INDEXED).save(tmp_path / "particles")
    for kind, options in ((loader.Particles, {"max_particles": 2}), (loader.Jets, {"algorithm": "ca"})):
        recipe = saved(kind(tmp_path / "particles", **options))
        assert same(loader.reopen(recipe, EVENTS), kind(EVENTS, **INDEXED, **options))
    loader.Jets(JETS).save(tmp_path / "trees")
    with pytest.raises(loader.DataError, match="saved with algorithm='kt', and the recipe has 'ca'"):
        loader.reopen(loader.Jets(JETS, algorithm="ca").recipe, tmp_path / "trees")


def test_particles_and_trees_of_a_store_are_reopened_as_they_were_made(tmp_path):
    loader.Particles(JETS, keep=["part_charge", "mass"]).save(tmp_path / "particles")
    labelled = loader.Particles(tmp_path / "particles", label="part_charge", keep=["mass", "part_charge"])
    assert same(loader.reopen(saved(labelled), tmp_path / "particles"), labelled)
    jets = loader.Jets(tmp_path / "particles", features="momentum")
    assert same(loader.reopen(saved(jets), JETS), jets)
    jets.save(tmp_path / "trees")
    for features, again in (("lund", {}), (doubled, {"features": doubled})):
        trees = loader.Trees(tmp_path / "trees", features=features)
        assert same(loader.reopen(saved(trees), tmp_path / "trees", **again), trees)
        with pytest.raises(loader.DataError, match="saved with features='momentum'"):
            loader.reopen(loader.Jets(JETS, features=features).recipe, tmp_path / "trees", **again)


HITS = pa.table({"a": [1.0, 2.0], "y": [0, 1], "z": [1, 0], "t_pt": [[1.0, 5.0, 3.0], [2.0]]})
HARD, TWICE = pc.field("pt") > 2, {"a": pc.field("a") * 2}


def hits(**options):
    return {"collections": {"t": loader.Collection("pt", **options)}}


@pytest.mark.parametrize(
    ("trained", "stored", "again", "message"),
    [
        ({"define": TWICE}, {}, {"define": TWICE}, "formulas"),
        ({}, {"define": TWICE}, {}, "formulas"),
        ({"label": "z"}, {"label": "y"}, {}, "label='y'"),
        ({"weight": "z"}, {"weight": "y"}, {}, "weight='y'"),
        (hits(), {}, {}, "collections"),
        (hits(sort="pt"), hits(), {}, "sort=None"),
        (hits(), hits(max_length=2), {}, "max_length=2"),
        (hits(where=HARD), hits(), {"collections": {"t": loader.Collection(where=HARD)}}, "where=None"),
    ],
)
def test_a_store_that_was_made_in_another_way_is_refused(tmp_path, trained, stored, again, message):
    train = loader.Table(HITS, columns="a", **trained)
    loader.Table(HITS, columns="a", **stored).save(tmp_path)
    with pytest.raises(loader.DataError, match=f"it was saved with .*{message}.*Reopen the files"):
        loader.reopen(saved(train), tmp_path, **again)
    assert same(loader.reopen(saved(train), HITS, **again), train)


@pytest.mark.parametrize(
    ("options", "again"),
    [
        ({"label": "z"}, {}),
        ({"columns": "b", "define": {"b": pc.field("a") + 1}}, {"define": {"b": pc.field("a") + 1}}),
        (hits(where=HARD, sort="pt"), {"collections": {"t": loader.Collection(where=HARD)}}),
        ({"collections": {"u": loader.Collection("pt", prefix="t", max_length=1)}}, {}),
    ],
)
def test_what_a_store_was_opened_with_is_done_again_on_a_store_and_on_files(tmp_path, options, again):
    loader.Table(HITS, columns="a", label="y", keep="z", define=TWICE, **hits()).save(tmp_path)
    train = loader.Table(tmp_path, **options)
    whole = again | {"define": TWICE | again.get("define", {})}
    for source, code in ((tmp_path, again), (tmp_path, whole), (HITS, whole)):
        assert same(loader.reopen(saved(train), source, **code), train)
    for name in again:
        with pytest.raises(ValueError, match=f"{name}="):
            loader.reopen(saved(train), tmp_path)


def test_items_that_a_store_has_truncated_stay_truncated(tmp_path):
    loader.Table(HITS, **hits(max_length=2)).save(tmp_path)
    longer = loader.Table(tmp_path, **hits(max_length=3))
    assert same(loader.reopen(saved(longer), HITS), longer)
    resorted = loader.Table(tmp_path, **hits(sort="pt"))
    with pytest.raises(ValueError, match="and reopen that store"):
        loader.reopen(saved(resorted), HITS)
    assert same(loader.reopen(saved(resorted), tmp_path), resorted)


def test_a_collection_without_columns_must_supply_a_cut_and_nothing_else():
    recipe = loader.Table(HITS, **hits(where=HARD)).recipe
    with pytest.raises(ValueError, match="Give the cut again"):
        loader.reopen(recipe, HITS, collections={"t": loader.Collection()})
    with pytest.raises(ValueError, match="describe the whole collection"):
        loader.reopen(recipe, HITS, collections={"t": loader.Collection(where=HARD, max_length=1)})
    assert loader.reopen(recipe, HITS, **hits(where=HARD, max_length=1)).batch("packed").t.features == 5


def test_a_formula_or_cut_that_differs_from_the_original_is_warned_of(tmp_path):
    recipe = saved(loader.Table(HITS, columns="a", define=TWICE, **hits(where=HARD)))
    thrice, cut = {"a": pc.field("a") * 3}, {"t": loader.Collection(where=HARD)}
    with pytest.warns(UserWarning, match=r"formula of 'a': multiply\w*\(a, 3\), not multiply\w*\(a, 2\)"):
        loader.reopen(recipe, HITS, define=thrice, collections=cut).save(tmp_path)
    with pytest.warns(UserWarning, match="formula of 'a'"):
        loader.reopen(recipe, tmp_path)
    with pytest.warns(UserWarning, match=r"cut on 't': \(pt > 4\), not \(pt > 2\)"):
        loader.reopen(
            recipe, HITS, define=TWICE, collections={"t": loader.Collection(where=pc.field("pt") > 4)}
        )
    with pytest.warns(UserWarning, match="formula of 'a'"):
        loader.reopen(saved(loader.GraphSeries(SERIES, define=TWICE)), SERIES, define=thrice)
    loader.reopen(recipe, HITS, define={"a": lambda a: 2 * a}, collections=cut)


def write_trees(path, **values):
    with uproot.recreate(path) as file:
        for name, x in values.items():
            file.mktree(name, {"x": "f8"}).extend({"x": np.array(x)})


def write_groups(path, **values):
    with h5py.File(path, "w") as file:
        file.update({f"{name}/x": x for name, x in values.items()})


@pytest.mark.parametrize(("write", "suffix"), [(write_trees, "root"), (write_groups, "h5")])
def test_the_tree_or_key_that_was_named_is_read_again_where_a_file_has_it(tmp_path, write, suffix):
    several, one = tmp_path / f"several.{suffix}", tmp_path / f"one.{suffix}"
    write(several, Runs=[1.0], Events=[2.0, 3.0])
    write(one, skim=[4.0])
    train = loader.Table(f"{several}:Events")
    train.save(tmp_path / "store")
    for recipe in (saved(train), saved(loader.Table(tmp_path / "store"))):
        for source, wanted in ((several, [2, 3]), (f"{several}:Runs", [1]), (one, [4])):
            assert loader.reopen(recipe, source).batch().features[:, 0].tolist() == wanted
    assert loader.reopen(saved(train), several).recipe == train.recipe
    assert "member" not in loader.Table([f"{several}:Events", f"{one}:skim"]).recipe


def test_a_collection_that_finds_other_columns_or_no_mask_is_warned_of():
    slots = {"t_pt": np.eye(2), "pt": np.ones((2, 2)), "t_valid": np.eye(2) > 0}
    recipe = loader.Table(slots, **hits()).recipe
    for absent, message in (("t_pt", "takes 'pt' from: pt, not t_pt"), ("t_valid", "all, not the valid")):
        with pytest.warns(UserWarning, match=message):
            loader.reopen(recipe, {name: array for name, array in slots.items() if name != absent})
    loader.reopen(recipe, [{"t": [{"pt": 1.0}]}])


def test_a_mapping_gives_the_labels_and_weights_that_new_files_lack(tmp_path):
    pq.write_table(ROWS.select(["a"]), tmp_path / "rows.parquet")
    recipe = loader.Table(ROWS, columns="a", label="y", weight="w").recipe
    batch = loader.reopen(recipe, {tmp_path / "rows.parquet": {"label": "yes", "weight": 0.5}}).batch()
    assert (batch.labels.tolist(), batch.weights.tolist()) == ([1] * 3, [0.5] * 3)


def test_labels_that_are_not_known_yet_can_be_left_unread():
    recipe = loader.Table(ROWS, columns="a", label="y").recipe
    new = loader.reopen(recipe, {"a": [1], "y": ["?"]}, label=None)
    assert (new.batch().labels, new.classes) == (None, ["no", "yes"])


def test_a_change_that_leaves_the_features_alone_does_not_stop_their_check():
    recipe = loader.Table(np.ones((2, 3)), label=[0, 1], classes=["a", "b"]).recipe
    for changes in ({"nan": 0}, {"classes": ["a", "b", "c"]}):
        assert len(loader.reopen(recipe, np.ones((2, 3)), **changes)) == 2
        with pytest.raises(loader.DataError, match="does not fit the recipe"):
            loader.reopen(recipe, np.ones((2, 4)), **changes)
    with pytest.raises(TypeError, match="Table has no keyword 'gaps'"):
        loader.reopen(recipe, np.ones((2, 3)), gaps=0)


@pytest.mark.parametrize("kind", KINDS)
def test_every_built_in_kind_has_a_recipe_and_views_are_no_part_of_it(every_kind, kind):
    view, _ = open_cut(every_kind, kind)
    if kind == "own":
        assert view.recipe is None
    elif kind == "series":
        graph = {"observations": np.zeros((2, 9, 1)), "edges": [[0, 1]]}
        assert saved(view) == saved(loader.GraphSeries(graph, window=(2, 5)))
    else:
        source = view.locate(0)[0] if kind != "factors" else every_kind / "factors"
        assert len(loader.reopen(saved(view), source)) > len(view)


def test_new_rows_keep_the_numbers_of_classes_and_categories(tmp_path):
    dataset, _, again = opened("table")
    (tmp_path / "new.csv").write_text("id,y,plan,town,a,z\n12,yes,2,Wels,1,\n13,yes,3,Linz,2,\n")
    narrow = loader.Table(ROWS.drop_columns("visits"), **{**CASES["table"][2], "max_lengths": None})
    batch = loader.reopen(saved(narrow), tmp_path / "new.csv", **again).batch()
    assert (batch.features.tolist(), batch.categories.tolist()) == ([[0, 2], [0, 4]], [[3, 2], [2, 0]])
    assert (batch.labels.tolist(), batch.columns["id"].tolist()) == ([1, 1], ["12", "13"])
    with pytest.raises(loader.DataError, match=r"new\.csv: no column 'visits'"):
        loader.reopen(saved(dataset), tmp_path / "new.csv", **again)


@pytest.mark.parametrize(
    ("case", "absent"),
    [
        ("table", ["y", "w", "id"]),
        ("jets", ["sort", "w"]),
        ("followers", ["part_charge", "mass"]),
        ("events", ["Jet_y"]),
    ],
)
def test_labels_weights_and_kept_columns_may_be_absent(case, absent):
    dataset, source, again = opened(case)
    unrelated = source.drop_columns(absent).append_column("label", pa.array(range(len(source))))
    other = loader.reopen(saved(dataset), unrelated, **again)
    batch = other.batch("packed")
    assert (batch.labels, set(batch.weights.tolist())) == (None, {1})
    assert set(batch.columns) == set(dataset.batch("packed").columns) - set(absent)
    assert other.classes == dataset.classes
    assert saved(other)["options"] == saved(dataset)["options"]
    with pytest.raises(loader.DataError, match="no column"):
        loader.reopen(saved(dataset), unrelated, **again, keep=absent[-1])


def test_a_label_may_be_absent_whatever_it_was_made_of(tmp_path):
    define = {"large": pc.field("y") > 1}
    for options in ({"label": "large", "define": define}, {"label": [0, 1], "classes": ["a", "b"]}):
        dataset = loader.Table({"x": [1, 2], "y": [1, 2]}, columns="x", **options)
        other = loader.reopen(saved(dataset), {"x": [5]}, define=define)
        assert (other.labels, other.classes) == (None, dataset.classes)
    pq.write_table(ROWS.select(["a"]), tmp_path / "rows.parquet")
    recipe = loader.Table(ROWS, columns="a", label="plan").recipe
    assert loader.reopen(recipe, {tmp_path / "rows.parquet": 7}).labels.tolist() == [7] * 3
    bare = [{name: tree[name] for name in ("parents", "content")} for tree in TREES]
    assert (
        loader.reopen(saved(opened("trees")[0]), bare, features=doubled).batch("packed").leaf_labels is None
    )


@pytest.mark.parametrize("seed", range(4))
def test_collections_are_reopened_with_their_cuts_given_again(tmp_path, seed):
    events, options = plain.random_events(seed), plain.random_options(seed, fixed=False)
    options["tracks"]["least"] = 0
    dataset = plain.opened(events, options)
    cuts = {
        n: loader.Collection(where=c._where)
        for n, c in plain.described(options).items()
        if c._where is not None
    }
    dataset.save(tmp_path)
    for recipe in (saved(dataset), saved(loader.Table(tmp_path))):
        assert same(loader.reopen(recipe, events, collections=cuts), dataset)
        assert same(loader.reopen(recipe, tmp_path), dataset)
        with pytest.raises(
            ValueError, match=r"Give the cut again, as collections=\{'\w+': loader\.Collection"
        ):
            loader.reopen(recipe, events)
    columns = plain.flat_columns(events)
    for name in ("y", "leading", "tracks_token", "tracks_vertex"):
        del columns[name]
    batch = loader.reopen(saved(dataset), columns, collections=cuts).batch()
    assert (batch.links, batch.tracks.links, batch.tracks.columns) == ({}, {}, {})
    assert batch.tracks.features.equal(dataset.batch().tracks.features)
    with pytest.raises(ValueError, match="the recipe has no collection 'track'"):
        loader.reopen(saved(dataset), events, collections={"track": cuts["tracks"]})


def test_formulas_get_their_inputs_in_the_types_that_they_had(tmp_path):
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    define = {"hour": pc.hour(pc.field("t")), "share": pc.field("a") / pc.field("b")}
    old = pa.table({"t": pa.array([noon], pa.timestamp("ms", "Europe/Vienna")), "a": [3.0], "b": [4.0]})
    dataset = loader.Table(old, columns=list(define), define=define)
    (tmp_path / "new.csv").write_text("t,a,b\n2024-01-01T12:00:00Z,3,4\n")
    assert loader.reopen(saved(dataset), tmp_path / "new.csv", define=define)[0]["features"].tolist() == [
        13,
        0.75,
    ]
    (tmp_path / "new.csv").write_text("t,a,b\n2024-01-01 12:00:00,3,4\n")
    with pytest.warns(
        UserWarning, match="time zone of 't' is not given, and in the recipe it is Europe/Vienna"
    ):
        loader.reopen(saved(dataset), tmp_path / "new.csv", define=define)


def test_csv_options_and_a_treebanks_words_are_kept(tmp_path):
    (tmp_path / "old.csv").write_text("1.000,5|x|01.02.2024\n")
    csv = {"names": ["a", "b", "c"], "delimiter": "|", "thousands": ".", "types": {"c": "%d.%m.%Y"}}
    table = loader.Table(tmp_path / "old.csv", keep=["b", "c"], csv=csv)
    assert same(loader.reopen(saved(table), tmp_path / "old.csv"), table)
    (tmp_path / "old.mrg").write_text("(S (A an) (N owl))\n(S (A the) (N hen))\n")
    (tmp_path / "new.mrg").write_text("(S (A the) (N hen))\n")
    trees = loader.Trees(tmp_path / "old.mrg")
    new = loader.reopen(saved(trees), tmp_path / "new.mrg")
    assert (new[0]["content"].tolist(), new.vocabulary) == (trees[1]["content"].tolist(), trees.vocabulary)


def test_a_treebank_that_happens_to_be_binary_is_given_by_parents_if_the_first_was(tmp_path):
    (tmp_path / "old.mrg").write_text("(S (A an) (A old) (N owl))\n(S (A the) (N hen))\n")
    (tmp_path / "new.mrg").write_text("(S (A the) (N hen))\n")
    old, new = (loader.Trees(tmp_path / name) for name in ("old.mrg", "new.mrg"))
    assert (
        loader.reopen(saved(old), tmp_path / "new.mrg")[0]["parents"].tolist() == old[1]["parents"].tolist()
    )
    with pytest.raises(loader.DataError, match="does not fit the recipe"):
        loader.reopen(saved(new), tmp_path / "old.mrg")


def test_data_of_another_shape_is_refused_unless_the_change_is_asked_for():
    recipe = loader.Table(np.ones((2, 3))).recipe
    with pytest.raises(loader.DataError, match="does not fit the recipe: its features' dimensions lack 3"):
        loader.reopen(recipe, np.ones((2, 4)))
    recipe = loader.Table({"a": np.ones((2, 2)), "b": [1, 2]}).recipe
    wider = {"a": np.ones((2, 3)), "b": [1, 2]}
    with pytest.raises(loader.DataError, match=r"its features include 'a\[2\]'"):
        loader.reopen(recipe, wider)
    assert loader.reopen(recipe, wider, columns="b").feature_names == ["b"]
    with pytest.raises(loader.DataError, match="no column 'a'"):
        loader.reopen(opened("series")[0].recipe, SERIES.drop_columns("a"), graph=[[0, 1]])


def test_validation_data_is_compared_with_the_training_data_and_reopen_is_the_cure():
    pairs = [
        (loader.Table, {"columns": ["a", "w"]}, {"columns": ["w", "a"]}, ROWS, "features in another order"),
        (
            loader.Table,
            {"columns": "a", "label": "y"},
            {"classes": ["yes", "no"]},
            ROWS,
            "numbers the classes",
        ),
        (loader.GraphSeries, {"window": 2}, {"columns": ["a", "b", "c"]}, SERIES, "nodes in another order"),
    ]
    for kind, options, changes, source, message in pairs:
        train = kind(source, **options)
        with pytest.raises(ValueError, match=rf"{message}.*loader\.reopen\(train\.recipe, source\)"):
            loader.BatchLoader(train, kind(source, **options | changes))
        assert len(loader.BatchLoader(train, loader.reopen(train.recipe, source)).validation) == 1
    with pytest.warns(UserWarning, match="its features lack 'a', and include 'w'"):
        loader.BatchLoader(loader.Table(ROWS, columns="a"), loader.Table(ROWS, columns="w"))


def test_what_is_no_recipe_is_refused():
    recipe = loader.Table(np.eye(2)).recipe
    for wrong in (numbers(3).recipe, "recipe.json", loader.Table(np.eye(2))):
        with pytest.raises(TypeError, match=r"a recipe is the dict that dataset\.recipe gives"):
            loader.reopen(wrong, np.eye(2))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        loader.reopen(recipe | {"version": 2}, np.eye(2))
    for damage in ({"kind": "graphed"}, {"options": []}, {"types": 3}, {"options": {"columns": {}}}):
        with pytest.raises(ValueError, match="damaged"):
            loader.reopen(recipe | damage, np.eye(2))
