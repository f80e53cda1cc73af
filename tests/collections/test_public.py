"""Collections from files that other people wrote, against uproot's and h5py's reading of them."""

import awkward as ak
import h5py
import numpy as np
import pyarrow.compute as pc
import pytest
import uproot

import loader

LAYOUTS = ("padded", "packed", "fixed")
MOMENTA = ["Px", "Py", "Pz", "E"]
NANOAOD = "cmsopendata2015_ttbar_19980_NANOAOD_RNTupleImporter_rntuple_v1-0-0-1.root"
FAT_JETS = {"jets": "FatJet", "particles": "PFCands", "index": "FatJetPFCands"}
POINTERS = {"FatJetPFCands": "pFCandsIdx", "FatJetSVs": "sVIdx"}


def lists(items, values):
    """A field of a collection as one list for each example, in any layout."""
    values = np.asarray(values)
    if getattr(items, "offsets", None) is not None:
        return [part.tolist() for part in np.split(values, items.offsets[1:-1].numpy())]
    return [row[real].tolist() for row, real in zip(values, items.mask.numpy(), strict=True)]


def assert_features(items, columns):
    for place, column in enumerate(columns):
        assert lists(items, items.features[..., place]) == ak.to_list(column)


def local(items, links):
    """Per-item links into `items` as places within each example, whatever the layout."""
    starts = items.offsets.tolist() if getattr(items, "offsets", None) is not None else [0] * len(links)
    return [
        [link - start if link >= 0 else -1 for link in row] for row, start in zip(links, starts, strict=False)
    ]


def followed(stored, kept):
    """Where each stored position stands among its example's kept ones, or -1."""
    return [
        [places.index(link) if link in places else -1 for link in links]
        for links, places in zip(ak.to_list(stored), ak.to_list(kept), strict=True)
    ]


def hardest(pt, least, count):
    """The positions that pass a cut on pT, by falling pT, up to a count."""
    order = ak.argsort(pt, ascending=False, stable=True)
    return order[pt[order] > least][:, :count]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["uproot-HZZ.root", "uproot-HZZ-zstd.root"])
def test_hzz_jets_muons_and_electrons_equal_uproots_in_a_shuffled_epoch(shared, name, layout):
    path, kept = shared / "public/root" / name, {"Jet": "ID", "Muon": "Charge", "Electron": "Charge"}
    collections = {kind: loader.Collection(MOMENTA, keep=keep, max_length=5) for kind, keep in kept.items()}
    table = loader.Table(path, columns="MET_px", collections=collections)
    with uproot.open(path) as file:
        stored = file["events"].arrays()
    with loader.BatchLoader(table, batch_size=269, layout=layout) as epoch:
        batches = list(epoch)
    assert sorted(number for batch in batches for number in batch.ids.tolist()) == list(range(2421))
    for batch in batches:
        events = stored[batch.ids.numpy()]
        assert batch.features[:, 0].tolist() == events["MET_px"].tolist()
        for kind, items in batch.collections.items():
            assert_features(items, [events[f"{kind}_{member}"] for member in MOMENTA])
            assert lists(items, items.columns[kept[kind]]) == events[f"{kind}_{kept[kind]}"].tolist()


def test_hzz_vectors_beside_objects_equal_uproots(shared):
    path = shared / "public/root/uproot-HZZ-objects.root"
    members = {
        "jets": ("jetbtag", "jetid"),
        "muons": ("muoniso", "muonq"),
        "electrons": ("electroniso", "electronq"),
    }
    collections = {name: loader.Collection(feature, keep=keep) for name, (feature, keep) in members.items()}
    batch = loader.Table(path, collections=collections).batch()
    with uproot.open(path) as file:
        for name, (feature, keep) in members.items():
            items = batch.collections[name]
            assert_features(items, [file["events"][feature].array()])
            assert lists(items, items.columns[keep]) == file["events"][keep].array().tolist()


@pytest.fixture(scope="module")
def pfnano(shared):
    """The source, and uproot's arrays."""
    source = f"{shared}/public/pfnano/pfnano.root:Events"
    with uproot.open(source) as tree:
        return source, tree.arrays(
            filter_name=["FatJet_pt", "FatJetPFCands_*", "FatJetSVs_*", "PFCands_*", "SV_*"]
        )


def by_jet(events, column, index):
    """For each fat jet its entries of a column of the index, or of the collection that this leads to."""
    pointers = events[f"{index}_{POINTERS[index]}"]
    tied = pointers >= 0  # Some vertices are listed for a jet, but are not among the event's.
    values = events[column][tied if column.startswith(index) else pointers[tied]]
    return [
        row[owners == jet].tolist()
        for row, owners, jets in zip(
            values, events[f"{index}_jetIdx"][tied], events["FatJet_pt"], strict=True
        )
        for jet in range(len(jets))
    ]


@pytest.mark.parametrize("layout", ["padded", "packed"])
@pytest.mark.parametrize("kind", [loader.Particles, loader.Jets])
def test_pfnano_candidates_and_vertices_go_to_their_jets(pfnano, kind, layout):
    source, events = pfnano
    collections = {
        "vertices": loader.Collection(
            ["mass", "dlen", "d3dsig"], prefix="SV", index="FatJetSVs", keep="ntracks"
        ),
        "candidates": loader.Collection(["pt", "d0", "btagEtaRel"], prefix="PFCands", index="FatJetPFCands"),
    }
    batch = kind(source, **FAT_JETS, jet_features=["FatJet_pt"], collections=collections).batch(layout)
    order = batch.ids.numpy()
    assert sorted(order) == list(range(24))

    def expected(*arguments):
        return ak.Array(by_jet(events, *arguments))[order]

    assert batch.jet_features[:, 0].tolist() == ak.flatten(events["FatJet_pt"])[order].tolist()
    # The index has `mass`, `ntracks` and `pt` too, with other values. Those under the prefix go first.
    vertices = [expected(f"SV_{member}", "FatJetSVs") for member in ("mass", "dlen", "ntracks")]
    assert_features(batch.vertices, [*vertices[:2], expected("FatJetSVs_d3dsig", "FatJetSVs")])
    assert lists(batch.vertices, batch.vertices.columns["ntracks"]) == vertices[2].tolist()
    assert lists(batch.vertices, batch.vertices.positions) == ak.local_index(vertices[0]).tolist()
    assert ak.count(vertices[0]) > 0
    candidates = [expected(f"PFCands_{member}", "FatJetPFCands") for member in ("pt", "d0")]
    assert_features(batch.candidates, [*candidates, expected("FatJetPFCands_btagEtaRel", "FatJetPFCands")])


def test_pfnano_particles_keep_their_own_pdg_ids(pfnano):
    source, events = pfnano
    batch = loader.Particles(source, **FAT_JETS, keep="PFCands_pdgId", max_particles=30).batch()
    pt, ids = (ak.Array(by_jet(events, f"PFCands_{m}", "FatJetPFCands")) for m in ("pt", "pdgId"))
    order, real = hardest(pt, 0, 30), batch.particle_mask
    assert batch.positions[real].tolist() == ak.flatten(order).tolist()
    assert batch.columns["PFCands_pdgId"][real].tolist() == ak.flatten(ids[order]).tolist()
    np.testing.assert_allclose(batch.vectors[real][:, :2].norm(dim=1), ak.flatten(pt[order]), rtol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pfnano_events_keep_their_index_as_links(pfnano, layout):
    source, events = pfnano
    collections = {
        "FatJet": loader.Collection("pt", max_length=2),
        "PFCands": loader.Collection(["pt", "eta"], where=pc.field("pt") > 1, sort="pt", max_length=60),
        "SV": loader.Collection(["mass", "dlen"], max_length=40),
        "FatJetPFCands": loader.Collection(
            links={"jetIdx": "FatJet", "pFCandsIdx": "PFCands"}, max_length=999
        ),
    }
    batch = loader.Table(source, collections=collections).batch(layout)
    kept, pairs = hardest(events["PFCands_pt"], 1, 60), batch.FatJetPFCands
    assert_features(batch.PFCands, [events["PFCands_pt"][kept], events["PFCands_eta"][kept]])
    assert_features(batch.SV, [events["SV_mass"], events["SV_dlen"]])
    targets = {
        "pFCandsIdx": (batch.PFCands, kept),
        "jetIdx": (batch.FatJet, ak.local_index(events["FatJet_pt"])[:, :2]),
    }
    for link, (items, places) in targets.items():
        assert local(items, lists(pairs, pairs.links[link])) == followed(
            events[f"FatJetPFCands_{link}"], places
        )


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_spanet_targets_point_at_the_same_jets_after_a_cut_a_sort_and_truncation(
    shared, tmp_path, layout, stored
):
    path = shared / "public/spanet/semi_leptonic_ttH.h5"
    names = [f"TARGETS/{name}" for name in ("h/b1", "h/b2", "ht/b", "ht/q1", "ht/q2", "lt/b", "lt/l")]
    with h5py.File(path) as file:
        mask, pt, eta = (file[f"INPUTS/Momenta/{member}"][:] for member in ("MASK", "pt", "eta"))
        targets = np.stack([file[name][:] for name in names], axis=1)
    least = float(np.quantile(pt[mask], 0.2, method="lower"))
    cut = pc.field("MASK") & (pc.field("pt") > least)
    jets = loader.Collection(["pt", "eta"], prefix="INPUTS/Momenta", where=cut, sort="eta", max_length=5)
    table = loader.Table(path, collections={"jets": jets}, links=dict.fromkeys(names, "jets"))
    if stored:
        table.save(tmp_path / "store")
        table = loader.Table(tmp_path / "store")
    batch = table.batch(layout)

    orders = np.argsort(-eta, axis=1, kind="stable")
    kept = [
        order[passes[order]][:5].tolist() for order, passes in zip(orders, mask & (pt > least), strict=True)
    ]
    assert lists(batch.jets, batch.jets.positions) == kept
    assert_features(batch.jets, [ak.from_regular(values)[ak.Array(kept)] for values in (pt, eta)])
    links = np.stack([batch.links[name] for name in names], axis=1)
    assert local(batch.jets, links.tolist()) == followed(targets, kept)

    rows, found = np.nonzero(links >= 0)[0], links[links >= 0]
    features = batch.jets.features[found] if layout == "packed" else batch.jets.features[rows, found]
    np.testing.assert_array_equal(features[:, 0], pt[rows, targets[links >= 0]])
    assert 0 < len(found) < (targets >= 0).sum()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_rntuples_lists_and_links_equal_uproots(shared, layout):
    path = shared / "public/root" / NANOAOD
    collections = {
        "Jet": loader.Collection(["pt", "eta"], where=pc.field("pt") > 20, sort="pt", max_length=3),
        "Electron": loader.Collection("pt", keep="charge", links={"jetIdx": "Jet"}, max_length=9),
        "GenPart": loader.Collection(
            "pt", keep="pdgId", links={"genPartIdxMother": "GenPart"}, max_length=999
        ),
    }
    batch = loader.Table(path, collections=collections).batch(layout)
    with uproot.open(path) as file:
        events = file["Events"].arrays(filter_name=["Jet_*", "Electron_*", "GenPart_*"])
    kept, electrons, truth = hardest(events["Jet_pt"], 20, 3), batch.Electron, batch.GenPart
    assert_features(batch.Jet, [events["Jet_pt"][kept], events["Jet_eta"][kept]])
    assert_features(electrons, [events["Electron_pt"]])
    assert lists(electrons, electrons.columns["charge"]) == events["Electron_charge"].tolist()
    assert local(batch.Jet, lists(electrons, electrons.links["jetIdx"])) == followed(
        events["Electron_jetIdx"], kept
    )
    assert lists(truth, truth.columns["pdgId"]) == events["GenPart_pdgId"].tolist()
    mothers = local(truth, lists(truth, truth.links["genPartIdxMother"]))
    assert mothers == events["GenPart_genPartIdxMother"].tolist()
