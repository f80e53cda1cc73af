"""Collections and jet features beside particles and trees, and columns that follow the particles."""

import warnings

import h5py
import numpy as np
import pyarrow as pa
import pytest
import torch

import loader
from loader import Collection
from tests.collections import plain
from tests.fakes import contents
from tests.trees.plain import jet_table, random_general_trees, random_particles

KINDS = {
    "particles": lambda table, **options: loader.Particles(table, max_particles=4, **options),
    "augmented particles": lambda table, **options: loader.Particles(
        table, max_particles=4, **options
    ).augmented(drop=0.3),
    "jets": loader.Jets,
    "augmented jets": lambda table, **options: loader.Jets(table, **options).augmented(rotate=True),
}


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
@pytest.mark.parametrize("kind", KINDS)
def test_collections_and_jet_features_stay_with_their_jets_also_in_a_store(tmp_path, kind, layout):
    events, options = plain.random_events(kind), plain.random_options(kind, layout == "fixed")
    table = jet_table(random_particles(0, len(events), 3), **plain.flat_columns(events))
    described = {"collections": plain.described(options), "links": {"leading": "tracks"}}
    data = KINDS[kind](table, jet_features=["x", "y"], **described)
    data.save(tmp_path)
    for each in (data, (loader.Trees if "jets" in kind else loader.Particles)(tmp_path)):
        batches = list(loader.BatchLoader(each, batch_size=6, chunk_size=12, layout=layout))
        assert sum(int(batch.mask.sum()) for batch in batches) == len(events)
        for batch in batches:
            ids = batch.ids.tolist()
            assert plain.found(batch) == plain.expected(events, ids, options, layout)
            assert batch.jet_features.tolist() == [[n / 2, n % 3] if n >= 0 else [0, 0] for n in ids]
            assert not batch.columns
        scaled = each.batch(layout, loader.fit_scaler(each, "zscore", jet_features=True))
        for values in (scaled.jet_features, scaled.tracks.features[scaled.tracks.mask]):
            np.testing.assert_allclose(
                [values.mean(0), values.std(0, correction=0)], [[0, 0], [1, 1]], atol=1e-5
            )


def test_trees_given_as_dicts_take_lists_of_records_and_matrices():
    trees = [
        {"parents": [-1], "content": [1.0], "notes": [{"a": 1.0}, {"a": 2.0}], "m": np.ones((1, 2))},
        {"parents": [-1, 0], "content": [1.0, 2], "notes": [], "m": np.zeros((2, 2))},
    ]
    batch = loader.Trees(trees, collections={"notes": Collection("a"), "rows": Collection("m")}).batch(
        "packed"
    )
    assert (batch.notes.features.tolist(), batch.notes.offsets.tolist()) == ([[1], [2]], [0, 2, 2])
    assert batch.rows.features.tolist() == [[1, 1], [0, 0], [0, 0]]


EVENTS = {
    "Jet_pt": [[9.0, 8.0], [], [7.0]],
    **{f"Cand_{name}": [[1.0, 2.0, 3.0], [], [4.0]] for name in ("pt", "eta", "phi", "mass")},
    "Cand_vertex": [[2, 0, 1], [], [-1]],
    "JetCand_jetIdx": [[1, 0, 0], [], [0]],
    "JetCand_pFCandsIdx": [[0, 2, 1], [], [0]],
    "SV_mass": [[10.0, 11.0, 12.0], [13.0], []],
    "JetSVs_jetIdx": [[0, 1, 0], [], []],
    "JetSVs_sVIdx": [[0, 2, 2], [], []],
    "JetSVs_share": [[0.25, 0.5, 0.75], [], []],
    "Muon_pt": [[5.0], [], [6.0, 7.0]],
}


@pytest.mark.parametrize("kind", [loader.Particles, loader.Jets])
def test_an_index_ties_items_to_jets_and_links_go_by_their_place_in_the_event(kind):
    collections = {
        "vertices": Collection(["mass", "share"], prefix="SV", index="JetSVs", sort="mass"),
        "Cand": Collection("pt", links={"vertex": "vertices"}),
        "Muon": Collection("pt"),
    }
    batch = kind(pa.table(EVENTS), jets="Jet", particles="Cand", collections=collections).batch()
    assert batch.ids.tolist() == [0, 1, 2]
    assert batch.vertices.features.tolist() == [
        [[12, 0.75], [10, 0.25]],
        [[12, 0.5], [0, 0]],
        [[0, 0], [0, 0]],
    ]
    assert batch.vertices.positions.tolist() == [[1, 0], [0, -1], [-1, -1]]
    assert batch.Cand.features[..., 0].tolist() == [[3, 2], [1, 0], [4, 0]]
    assert batch.Cand.links["vertex"].tolist() == [[-1, 1], [0, -1], [-1, -1]]
    assert batch.Muon.features[..., 0].tolist() == [[5, 0], [5, 0], [6, 7]]


def tracks_file(folder, jets=30):
    """Each track's pT, origin and truth number can be told from its `tag`."""
    rng = np.random.default_rng(0)
    members = [("pt", "f4"), ("eta", "f4"), ("phi", "f4"), ("tag", "f4"), ("origin", "i2"), ("truth", "i8")]
    tracks = np.zeros((jets, 8), [*members, ("valid", "?")])
    tracks["tag"] = rng.permutation(tracks.size).reshape(tracks.shape) + 1
    tracks["pt"] = np.where(rng.random(tracks.shape) < 0.1, 0, tracks["tag"])
    tracks["origin"], tracks["truth"] = tracks["tag"] % 5 + 1, tracks["tag"].astype("i8") + 2**60
    tracks["phi"], tracks["valid"] = rng.normal(0, 0.2, tracks.shape), rng.random(tracks.shape) < 0.7
    tracks["valid"][3] = False
    with h5py.File(folder / "a.h5", "w") as file:
        file.update(tracks=tracks, label=np.arange(jets) % 2, other=np.ones((jets, 8)))
    return folder / "a.h5", tracks


@pytest.mark.filterwarnings("ignore:These features are columns")
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_a_label_and_a_kept_column_follow_the_particles_through_augmentation(tmp_path, layout, stored):
    path, tracks = tracks_file(tmp_path)
    data = loader.Particles(
        path, features=["tag"], label="tracks/origin", keep=["truth", "label"], max_particles=4
    )
    if stored:
        data.save(tmp_path / "store")
        data = loader.Particles(tmp_path / "store")
    assert data[0]["label"].tolist() == (data[0]["features"][:, 0] % 5 + 1).tolist()
    for view in (data, data.augmented(drop=0.3, smear=0.5, rotate=True).resampled(70)):
        for batch in loader.BatchLoader(view, batch_size=8, chunk_size=16, layout=layout):
            real = batch.positions >= 0
            tags, jets = (
                batch.features[..., 0].long(),
                batch.jet_index if layout == "packed" else real.nonzero()[:, 0],
            )
            assert real.all() if layout == "packed" else real.equal(batch.particle_mask)
            assert batch.labels.equal((tags % 5 + 1) * real)
            assert batch.columns["truth"].equal((tags + 2**60) * real)
            assert (
                tags[real].tolist()
                == tracks["tag"][batch.ids[jets].numpy(), batch.positions[real].numpy()].tolist()
            )
            assert batch.columns["label"].equal(batch.ids % 2 * batch.mask)


def test_a_column_without_the_prefix_stays_as_stored_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'other' has as many values as a jet has slots"):
        batch = loader.Particles(tracks_file(tmp_path)[0], particles="tracks", keep="other").batch()
    assert (batch.columns["other"].shape, batch.positions) == ((30, 8), None)


POLAR = {"pt": [[1.0, 3.0, 2.0]], "eta": [[0.0] * 3], "phi": [[0.3, 1.1, 2.9]], "mass": [[0.0] * 3]}


@pytest.mark.parametrize("prefix", ["", "part_"])
def test_ragged_lists_follow_by_their_prefix_and_so_do_formulas_of_them(prefix):
    columns = {prefix + name: lists for name, lists in (POLAR | {"pid": [[11, 13, 22]]}).items()}
    define = {"lepton": (lambda pid: pid < 20, [f"{prefix}pid"])}
    batch = loader.Particles(columns, keep=f"{prefix}pid", label="lepton", define=define).batch()
    assert (batch.columns[f"{prefix}pid"].tolist(), batch.labels.tolist()) == ([[13, 22, 11]], [[1, 0, 1]])
    with pytest.raises(loader.DataError, match=r"row 0: the lists .* differ in length"):
        loader.Particles(columns | {f"{prefix}pid": [[1]]}, keep=f"{prefix}pid").batch()


def test_particles_of_equal_pt_keep_their_stored_order_also_in_a_store_and_when_turned(tmp_path):
    phi = np.random.default_rng(0).uniform(-3, 3, (20, 300))
    slots = np.tile(np.arange(300.0), (20, 1))
    columns = {"pt": 1 + slots % 2 / 3, "eta": 0 * phi, "phi": phi, "mass": 0 * phi, "slot": slots}
    data = loader.Particles(columns, features=["slot"])
    data.save(tmp_path)
    for each in (data, loader.Particles(tmp_path), data.augmented(rotate=True)):
        (batch,) = loader.BatchLoader(each)
        assert batch.features[..., 0].tolist() == [[*range(1, 300, 2), *range(0, 300, 2)]] * 20


@pytest.mark.parametrize(
    "make", [lambda c: loader.Particles(c, features=["id"]), lambda c: loader.Jets(c, extra="id")]
)
def test_an_integer_that_float32_would_round_is_refused(make):
    with pytest.raises(loader.DataError, match=r"row 0: column 'id' has an integer that float32 cannot hold"):
        make(POLAR | {"id": [[1, 2**24 + 1, 3]]}).batch()


def test_a_feature_is_never_taken_from_another_collection(tmp_path):
    momenta = [("pt", "f4"), ("eta", "f4"), ("phi", "f4")]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(
            flows=np.ones((1, 3), momenta), tracks=np.full((1, 3), 70, [("d0", "f4"), ("deta", "f4")])
        )
    with pytest.raises(loader.DataError, match=r"no column 'd0'.*'tracks' belongs to other items"):
        loader.Particles(tmp_path / "a.h5", particles="flows", features=["d0"])
    batch = loader.Particles(tmp_path / "a.h5", particles="flows", features=["deta"]).batch()
    assert batch.features.abs().max() < 1e-6
    with pytest.raises(loader.DataError, match="collections="):
        loader.Particles(tmp_path / "a.h5", particles="tracks")


def test_feature_names_give_the_same_features_whatever_columns_a_file_has():
    columns = POLAR | {"deta": [[7.0] * 3], "log_pt": [[7.0] * 3]}
    data = loader.Particles(columns)
    assert contents([loader.Particles(columns, features=data.feature_names).batch()]) == contents(
        [data.batch()]
    )
    with pytest.warns(UserWarning, match="read from columns of their names.*deta"):
        loader.Particles(columns, features=["dphi", "deta"])


@pytest.mark.parametrize("kind", [loader.Particles, loader.Jets])
def test_several_labels_are_regression_targets_unless_they_are_flags(kind):
    assert kind(POLAR | {"a": [0.5], "b": [91]}, label=["a", "b"]).batch().labels.tolist() == [[0.5, 91]]
    assert kind(POLAR | {"a": [0.0], "b": [1]}, label=["a", "b"]).batch().labels.tolist() == [1]


def test_a_constant_mass_is_that_of_every_particle():
    named = {"pt": "pt", "eta": "eta", "phi": "phi"}
    constant = loader.Particles(POLAR, columns=named | {"mass": 0.139}).batch()
    assert constant.vectors.equal(loader.Particles(POLAR | {"mass": [[0.139] * 3]}).batch().vectors)


def test_a_cut_on_kt_is_warned_of_where_momenta_are_in_mev():
    names = {"pt": "pt", "eta": "eta", "phi": "phi", "E": "pt"}
    columns = {f"fjet_clus_{name}": np.array(POLAR[source]) for name, source in names.items()}
    with warnings.catch_warnings(action="error"):
        loader.Jets(columns, kt_min=1)
    with pytest.warns(UserWarning, match="MeV, but kt_min=1"):
        loader.Jets(columns | {"fjet_clus_pt": columns["fjet_clus_pt"] * 1e4}, kt_min=1)


@pytest.mark.parametrize("general", [True, False])
def test_as_graph_has_an_edge_from_each_node_to_its_parent(general):
    if general:
        data = loader.Trees(random_general_trees(0, 21, 9, width=2))
    else:
        data = loader.Jets(jet_table(random_particles(0, 21, 6)), features="momentum")
    for batch in loader.BatchLoader(data, batch_size=4, layout="packed", rank=1, world_size=2):
        features, (children, parents), examples = batch.as_graph()
        assert examples[children].equal(examples[parents])
        for row, number in enumerate(batch.ids.tolist()):
            own = examples[children] == row
            found = sorted(
                zip(features[children[own]].tolist(), features[parents[own]].tolist(), strict=True)
            )
            if number < 0:
                assert (found, int((examples == row).sum())) == ([], 1)
                continue
            tree = data[number]
            content = torch.as_tensor(tree["content"]).tolist()
            pairs = (
                enumerate(tree["parents"])
                if general
                else [(c, p) for p, two in enumerate(tree["tree"]) for c in two]
            )
            assert found == sorted((content[c], content[p]) for c, p in pairs if min(c, p) >= 0)
            assert int((examples == row).sum()) == len(content)
    with pytest.raises(ValueError, match='"packed"'):
        data.batch("fixed").as_graph()
