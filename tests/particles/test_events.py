"""Files with one row an event, against the same jets with one row each, and against awkward."""

import pickle
from itertools import pairwise

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from tests.fakes import contents
from tests.particles.plain import delivered, hardest_first, polar
from tests.trees.plain import MOMENTA, random_particles

RNG = np.random.default_rng(0)
# Whole row groups have no jets, and there are more events than lie between two marks.
COUNTS = np.r_[0, 0, RNG.integers(0, 4, 98), np.zeros(1000, int), RNG.integers(0, 4, 99), 0]
EVENTS = np.repeat(np.arange(len(COUNTS)), COUNTS)
JETS = [jet[: 0 if i % 17 == 3 else None] for i, jet in enumerate(random_particles(0, len(EVENTS), 6))]
FIRSTS = np.r_[0, COUNTS.cumsum()]
INDEXED = {"jets": "Jet", "particles": "Cand", "index": "JetCand"}
COORDINATES = ("px", "py", "pz", "energy")


def indexed_events():
    """Particles and pairs in any order, with particles and pairs that belong to no jet."""
    rng, events = np.random.default_rng(1), []
    for event, count in enumerate(COUNTS):
        jets = JETS[FIRSTS[event] : FIRSTS[event + 1]]
        rows = np.concatenate([*jets, np.ones((2, 4), np.float32)])
        owners = np.repeat([*range(count), -1], [*map(len, jets), 2])
        places, pairs = rng.permutation(len(rows)), rng.permutation(len(rows) - 1)
        particles = {name: rows[places.argsort(), k].tolist() for k, name in enumerate(COORDINATES)}
        links = {"jetIdx": owners[pairs], "pFCandsIdx": places[pairs], "sip": rows[pairs, 0]}
        own = {
            "pt": FIRSTS[event] + np.arange(float(count)),
            "flavour": (FIRSTS[event] + np.arange(count)) % 3,
        }
        collections = {"Jet": own, "Cand": particles, "JetCand": links}
        events.append(
            {
                f"{c}_{k}": np.asarray(v).tolist()
                for c, members in collections.items()
                for k, v in members.items()
            }
            | {"event": event, "genWeight": event + 0.5}
        )
    return events


ROWS = indexed_events()


def nested_table():
    by_event = [JETS[start:stop] for start, stop in pairwise(FIRSTS)]
    lists = {
        name: [[jet[:, k % 4].tolist() for jet in jets] for jets in by_event]
        for k, name in enumerate([*MOMENTA, "part_sip"])
    }
    others = pa.Table.from_pylist(ROWS).select(["Jet_pt", "Jet_flavour", "event", "genWeight"])
    return pa.table({**lists, **others.to_pydict()})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("events"), pa.Table.from_pylist(ROWS)
    pq.write_table(data, folder / "indexed.parquet", row_group_size=70)
    pq.write_table(nested_table(), folder / "nested.parquet", row_group_size=70)
    arrays = {name: ak.Array(data[name].to_pylist()) for name in data.column_names}
    with uproot.recreate(folder / "indexed.root") as file:
        tree = file.mktree("Events", {name: array.type.content for name, array in arrays.items()})
        for start in range(0, len(COUNTS), 300):
            tree.extend({name: array[start : start + 300] for name, array in arrays.items()})
    return folder


def opened(folder, name, dataset=loader.Particles, **options):
    source = (
        {"indexed": pa.Table.from_pylist(ROWS), "nested": nested_table()}[name]
        if "." not in name
        else folder / name
    )
    options |= INDEXED if "indexed" in name else {"jets": "Jet"} if "." in name else {}
    return dataset(source, label="Jet_flavour", weight="genWeight", **options)


SOURCES = ["indexed.parquet", "indexed.root", "indexed", "nested.parquet", "nested"]


@pytest.mark.parametrize("name", SOURCES)
def test_an_example_is_a_jet_with_its_own_particles_and_its_events_columns(folder, name):
    particles = opened(folder, name, features=["sip"], keep=["event", "jet_in_event"], jet_features="Jet_pt")
    particles, seen = pickle.loads(pickle.dumps(particles)), []
    for batch in loader.BatchLoader(particles, batch_size=16, chunk_size=48):
        ids = batch.ids.numpy()
        seen += ids.tolist()
        assert batch.jet_features[:, 0].tolist() == ids.tolist()
        assert (batch.labels.tolist(), batch.weights.tolist()) == (
            (ids % 3).tolist(),
            (EVENTS[ids] + 0.5).tolist(),
        )
        assert (
            batch.columns["event"].tolist()
            == [row for _, row in particles.locate(ids)]
            == EVENTS[ids].tolist()
        )
        assert batch.columns["jet_in_event"].tolist() == (ids - FIRSTS[EVENTS[ids]]).tolist()
        assert batch.features[..., 0].tolist() == batch.vectors[..., 0].tolist()
        for number, vectors in delivered([batch]):
            np.testing.assert_array_equal(vectors, JETS[number][hardest_first(JETS[number])])
    assert sorted(seen) == list(range(len(JETS)))


@pytest.mark.parametrize("dataset", [loader.Particles, loader.Jets])
@pytest.mark.parametrize("name", ["indexed.root", "nested.parquet"])
def test_cuts_ranks_and_resume_hold_by_jet(folder, name, dataset):
    cut = (pc.field("jet_in_event") < 2) & (pc.field("Jet_pt") > 20) & (pc.field("event") != 1101)
    view, ids = opened(folder, name, dataset).where(cut), np.arange(len(JETS))
    passing = ids[(ids - FIRSTS[EVENTS] < 2) & (ids > 20) & (EVENTS != 1101)].tolist()
    assert (len(view), view.ids.tolist()) == (len(passing), passing)
    seen = []
    for rank in range(2):
        options = {"batch_size": 16, "chunk_size": 48, "rank": rank, "world_size": 2}
        with loader.BatchLoader(view, **options) as first, loader.BatchLoader(view, **options) as second:
            states, batches = zip(*((first.state_dict(), batch) for batch in first), strict=True)
            second.load_state_dict(states[2])
            assert contents(second) == contents(batches[3:])
        seen += [number for batch in batches for number in batch.ids[batch.mask].tolist()]
    assert sorted(seen) == passing
    one, other = (set(EVENTS[part.ids]) for part in view.split(0.5, 0.5, by="event"))
    assert not one & other


def test_a_jet_with_no_particles_is_a_tree_of_one_node_of_zeros(folder):
    for features in ("kinematic", "lund", "lundnet", "momentum"):
        jets = opened(
            folder, "indexed.parquet", loader.Jets, features=features, extra="sip", soft_drop=(0, 0)
        )
        assert (jets[3]["tree"].tolist(), jets[3]["content"].any()) == ([[-1, -1]], False)
        assert len(jets[4]["tree"]) == 2 * len(JETS[4]) - 1


def test_stores_remember_each_jets_event(folder, tmp_path):
    for dataset, reopen in ((loader.Particles, loader.Particles), (loader.Jets, loader.Trees)):
        opened(folder, "indexed.parquet", dataset).save(tmp_path / dataset.__name__)
        places = reopen(tmp_path / dataset.__name__).locate(np.arange(len(JETS)))
        assert places == [(str(folder / "indexed.parquet"), event) for event in EVENTS]


def test_collections_may_be_records_and_some_files_may_have_no_jets(tmp_path):
    data = pa.Table.from_pylist(ROWS)
    records = {
        collection: ak.zip(
            {
                n.partition("_")[2]: data[n].to_pylist()
                for n in data.column_names
                if n.startswith(f"{collection}_")
            }
        )
        for collection in INDEXED.values()
    }
    for name, rows in (("a", np.s_[:100]), ("b", np.s_[100:200]), ("c", np.s_[200:])):
        ak.to_parquet(ak.Array(records)[rows], tmp_path / f"{name}.parquet")
    ours = loader.Particles(tmp_path, jets="Jet", particles="Cand")
    assert contents([ours.batch()]) == contents([loader.Particles(data, **INDEXED).batch()])
    assert ours.locate(len(JETS) - 1) == (str(tmp_path / "c.parquet"), EVENTS[-1] - 200)
    assert len(loader.Particles(tmp_path / "b.parquet", **INDEXED)) == 0


def test_pfnano_gives_the_particles_that_awkward_finds(shared):
    path = f"{shared}/public/pfnano/pfnano.root:Events"
    events = uproot.open(path).arrays(filter_name=["FatJet_pt", "FatJetPFCands_*Idx", "PFCands_*"])
    chosen = [
        (event, event.FatJetPFCands_pFCandsIdx[event.FatJetPFCands_jetIdx == jet])
        for event in events
        for jet in range(len(event.FatJet_pt))
    ]
    collections = {"jets": "FatJet", "particles": "PFCands", "index": "FatJetPFCands"}
    batch = loader.Particles(path, features=["pdgId"], keep="FatJet_pt", **collections).batch("packed")
    assert (len(batch.ids), batch.offsets[:4].diff().tolist()) == (24, [43, 51, 31])
    assert batch.columns["FatJet_pt"].tolist() == ak.flatten(events.FatJet_pt).tolist()
    for (event, rows), (_, ours), (_, kinds) in zip(
        chosen, delivered([batch]), delivered([batch], "features"), strict=True
    ):
        expected = np.array([event[f"PFCands_{name}"][rows] for name in ("pt", "eta", "phi", "pdgId")]).T
        found = np.c_[(*polar(ours), kinds)]
        np.testing.assert_allclose(found[found[:, 2].argsort()][:, 2], np.sort(expected[:, 2]), 0, 1e-5)
        distances = np.abs(found[:, None] - expected).max(axis=2)
        assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-4

    weighted = {"PFCands_pt": lambda PFCands_pt, PFCands_puppiWeight: PFCands_pt * PFCands_puppiWeight}
    jets = loader.Jets(path, define=weighted, features="lund", **collections)
    for (event, rows), jet in zip(chosen, jets, strict=True):
        assert len(jet["tree"]) == 2 * np.count_nonzero(event.PFCands_puppiWeight[rows]) - 1
        assert np.abs(jet["content"][:, 1]).max() < 2


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        (
            "JetCand_pFCandsIdx",
            lambda old: [99] * len(old),
            r": 'JetCand_pFCandsIdx' has the index 99, but the event has \d+",
        ),
        ("JetCand_jetIdx", lambda old: [7, *old[1:]], ": 'JetCand_jetIdx' has the index 7"),
        ("JetCand_jetIdx", lambda old: [-2, *old[1:]], ": 'JetCand_jetIdx' has the index -2"),
        ("JetCand_jetIdx", lambda old: [None, *old[1:]], ": column 'JetCand_jetIdx' has a null"),
        ("JetCand_jetIdx", lambda old: old[1:], ": the lists .* differ in length"),
        ("JetCand_sip", lambda old: old[1:], ": the lists .* differ in length"),
        ("Cand_pz", lambda old: old[1:], ": the lists 'Cand_px' and 'Cand_pz' differ in length"),
        ("Jet_flavour", lambda old: old[1:], ": the lists 'Jet_pt' and 'Jet_flavour' differ in length"),
        ("Cand_pz", lambda old: [np.nan] * len(old), ", jet 0: a value of 'Cand_pz' is NaN"),
    ],
)
def test_a_bad_event_is_named_with_its_file_and_cause(tmp_path, column, change, cause):
    rows, event = ROWS[:100], EVENTS[100]
    rows[event] = {**rows[event], column: change(rows[event][column])}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "indexed.parquet", row_group_size=30)
    with pytest.raises(loader.DataError, match=rf"indexed\.parquet, event {event}{cause}"):
        opened(tmp_path, "indexed.parquet", features=["sip"]).batch()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"jets": "Jets"}, "no collection 'Jets'. Did you mean 'Jet'"),
        ({"particles": "Cands"}, "no collection 'Cands'"),
        ({"index": "Cand"}, "no column 'Cand_jetIdx'"),
        ({"index": None, "particles": None}, "one row an event, but no lists of lists"),
        ({"features": "jetclass"}, "no column 'charge'"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_collections_that_do_not_fit_are_refused_when_opened(folder, options, cause):
    with pytest.raises(loader.DataError, match=rf"indexed\.parquet: .*{cause}"):
        loader.Particles(folder / "indexed.parquet", **INDEXED | options)


def test_an_index_that_is_named_for_other_jets_gives_a_warning():
    events = pa.Table.from_pylist([row | {"FatJet_pt": row["Jet_pt"]} for row in ROWS[:20]])
    with pytest.warns(UserWarning, match="numbers the jets of 'Jet', not those of 'FatJet'"):
        loader.Particles(events, **INDEXED | {"jets": "FatJet"})


ONE_EVENT = {"Jet_pt": [[9.0, 4]], "Cand_pt": [[5.0, 4, 3]], "Cand_eta": [[0.1] * 3], "Cand_phi": [[0.0] * 3]}


def test_an_index_past_int64_is_not_taken_for_minus_one():
    links = {"JetCand_jetIdx": [np.array([0, 2**64 - 1, 1], np.uint64)], "JetCand_pFCandsIdx": [[0, 1, 2]]}
    with pytest.raises(
        loader.DataError, match="event 0: an index in 'JetCand_jetIdx' is too large for int64"
    ):
        loader.Particles(ONE_EVENT | links, **INDEXED).batch()


@pytest.mark.parametrize("dataset", [loader.Particles, loader.Jets])
def test_a_jet_does_not_get_all_of_its_events_particles(dataset):
    events, collections = ONE_EVENT | {"Jet_hits": [[[1], [2]]]}, {"jets": "Jet", "particles": "Cand"}
    with pytest.raises(loader.DataError, match=r"'Cand_pt' has the particles of a whole event.*index="):
        dataset(events, **collections)
    define = {"own": lambda Cand_pt, Jet_pt: Cand_pt < Jet_pt}
    tied = loader.Particles(events, **collections, define=define, valid="own")
    assert tied.batch().particle_mask.sum(dim=1).tolist() == [3, 1]
