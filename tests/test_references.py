"""What the tests on other people's files show, on files of our own, so that every clone checks it."""

import json
import pickle
import struct
from pathlib import Path

import awkward as ak
import forecast_graph
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import uproot
from treenin import TreeNiN

import loader
from tests.factors.graphs import Factor, Graph, Variable
from tests.fakes import one_batch
from tests.particles.plain import JETS, delivered, hardest_first, kinematic, polar
from tests.trees.plain import jet_table, nested, random_trees

REFERENCES = Path(__file__).parent / "fixtures" / "references"


def assert_equals_reference(batch, name, tolerance):
    batch.contents = batch.contents[:, ::3]
    for field, expected in np.load(REFERENCES / f"{name}.npz").items():
        np.testing.assert_allclose(getattr(batch, field).numpy(), expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("algorithm", ["kt", "ca", "antikt"])
def test_clustered_batches_equal_treenins(algorithm):
    batch = one_batch(loader.sample_jets(algorithm=algorithm, radius=0.8).head(16))
    assert_equals_reference(batch, f"recluster_{algorithm}", 1e-5)


@pytest.mark.parametrize(
    ("reference", "features", "tolerance"), [("dat_raw", None, 0), ("dat_features", "kinematic", 1e-5)]
)
def test_batches_of_dat_files_equal_treenins(reference, features, tolerance):
    files = {REFERENCES / "tree_tt.dat.gz": 1, REFERENCES / "tree_qcd.dat.gz": 0}
    assert_equals_reference(one_batch(loader.Trees(files, features=features)), reference, tolerance)


def test_the_tagger_scores_as_the_published_recursion_does_node_by_node():
    torch.manual_seed(0)
    model, jets = TreeNiN(hidden=8), loader.sample_jets(radius=0.8).head(3, per_class=True)
    scaler = loader.fit_scaler(jets)

    def value(node, refine=None):
        """`refine` is given for the root and its children."""
        content, *children = node
        own = torch.tensor((content - scaler.center) / scaler.scale).float()
        if not children:
            return (refine or model.refine_leaf)(model.embed_leaf(own).relu())
        below = (model.refine_left, model.refine_right) if refine is torch.clone else (None, None)
        merged = model.merge(torch.cat([*map(value, children, below), model.embed_inner(own).relu()]))
        return (refine or model.refine_inner)(merged.relu())

    expected = torch.cat([model.classify(value(nested(jet), torch.clone)) for jet in jets])
    torch.testing.assert_close(model(jets.batch("packed", scaler)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("row_group_size", [250, 10**6])
def test_files_of_one_class_each_give_mixed_batches_of_few_shapes(tmp_path, row_group_size):
    sample = pq.read_table(loader.sample_jets().locate(0)[0])
    for name, part in {"top": sample[:2000], "qcd": sample[2000:]}.items():
        pq.write_table(part, tmp_path / f"{name}.parquet", row_group_size=row_group_size, compression="none")
    with loader.BatchLoader(loader.Jets(tmp_path), chunk_size=800, layout="fixed", drop_last=True) as epoch:
        batches = [*epoch, *epoch]
    assert np.std([batch.labels.numpy().mean() for batch in batches]) <= 1.3 * np.sqrt(0.25 / 128)
    assert len({(batch.inner_sizes, batch.leaf_sizes) for batch in batches}) <= 4
    assert np.mean([batch.inner_mask.numpy().mean() for batch in batches]) >= 0.6


def test_jetclass_features_follow_their_published_definitions():
    rng, jets = np.random.default_rng(0), JETS[:20]
    flags = ["charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]
    stored = {
        name: [rng.integers(-1, 2, len(jet)) if name in flags else rng.normal(size=len(jet)) for jet in jets]
        for name in [*flags, "d0val", "d0err", "dzval", "dzerr"]
    }
    table = jet_table(jets, **{f"part_{name}": lists for name, lists in stored.items()})
    batch = loader.Particles(table, features="jetclass", max_particles=16).batch("fixed")
    for number, found in delivered([batch], "features"):
        *kinds, d0, d0_error, dz, dz_error = (lists[number] for lists in stored.values())
        impact = np.tanh(d0), d0_error.clip(0, 1), np.tanh(dz), dz_error.clip(0, 1)
        moving = kinematic(jets[number])
        expected = np.column_stack([moving[:, :5], *kinds, *impact, moving[:, 5:]])
        np.testing.assert_allclose(found, expected[hardest_first(jets[number])[:16]], 0, 2e-5)


def test_a_root_file_in_pfnanos_layout(tmp_path):
    collections = {
        "FatJet": {"pt": [[300.0, 200], [], [250]]},
        "PFCands": {
            "pt": [[10.0, 20, 30, 40], [5], [50, 60]],
            "eta": [[0.1, 0.2, 1.3, 0.4], [0], [-1.5, -1.6]],
            "phi": [[3.1, -3.1, 1, 3], [0], [2, 2.1]],
            "mass": [[0.14, 0, 0.14, 0], [0], [0, 0.14]],
            "puppiWeight": [[1, 0.5, 1, 0], [1], [1, 1]],
        },
        "FatJetPFCands": {"jetIdx": [[0, 0, 0, 1], [], [0, 0]], "pFCandsIdx": [[3, 0, 1, 2], [], [1, 0]]},
    }
    branches = {name: ak.zip(fields) for name, fields in collections.items()}
    with uproot.recreate(tmp_path / "nano.root") as file:
        file.mktree("Events", {name: array.type.content for name, array in branches.items()}).extend(branches)
    options = {"jets": "FatJet", "particles": "PFCands", "index": "FatJetPFCands", "keep": "FatJet_pt"}
    batch = loader.Particles(tmp_path / "nano.root", **options).batch("packed")
    assert (batch.offsets.tolist(), batch.columns["FatJet_pt"].tolist()) == ([0, 3, 4, 6], [300, 200, 250])
    expected = [[40, 20, 10, 30, 60, 50], [0.4, 0.2, 0.1, 1.3, -1.6, -1.5], [3, -3.1, 3.1, 1, 2.1, 2]]
    np.testing.assert_allclose(polar(batch.vectors), expected, 1e-5)
    puppi = {"PFCands_pt": lambda PFCands_pt, PFCands_puppiWeight: PFCands_pt * PFCands_puppiWeight}
    jets = loader.Jets(tmp_path / "nano.root", define=puppi, **options)
    assert [len(jet["tree"]) for jet in jets] == [3, 1, 3]


def test_a_pickle_of_one_bare_dict(tmp_path):
    (tree,) = random_trees(0, 1, width=2)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(tree, 2))
    assert list(map(nested, loader.Trees(tmp_path / "a.pkl"))) == [nested(tree)]


def test_a_lush_matrix_and_a_python_2_sparse_pickle_with_no_known_suffix(tmp_path):
    def array(kind, *values):
        data = np.array(values, f"<{kind}").tobytes()
        start = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1K%c\x85" % len(
            values
        )
        dtype = (
            b"cnumpy\ndtype\nU\2%sK\0K\1\x87R(K\3U\1<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
            % kind.encode()
        )
        return start + dtype + b"\x89U%c%stb" % (len(data), data)

    parts = array("i4", 0, 1, 3), array("i4", 2, 0, 1), array("f4", 7, 8, 9)
    (tmp_path / "ind.toy.x").write_bytes(
        b"\x80\2cscipy.sparse.csr\ncsr_matrix\n)\x81}(U\6formatU\3csrU\6_shapeK\2K\3\x86"
        b"U\6indptr%sU\7indices%sU\4data%sub." % parts
    )
    (tmp_path / "toy.mat").write_bytes(struct.pack("<5i6B", 0x1E3D4C55, 2, 2, 3, 1, 0, 0, 7, 8, 9, 0))
    for name in ("ind.toy.x", "toy.mat"):
        assert one_batch(loader.Table(tmp_path / name)).features.tolist() == [[0, 0, 7], [8, 9, 0]]


def test_a_factor_graphs_arrays_have_numbskulls_names_and_types(tmp_path):
    coins = [Variable(1, 1), Variable(1, 0), Variable()]
    graph = loader.FactorGraph(Graph(coins, [Factor([(i, 1)]) for i in range(3)]).write(tmp_path))
    assert repr(graph) == "<FactorGraph: 3 examples, 2 evidence, 3 factors, 1 weight>"
    for array, (names, types) in {
        "weights": ("isFixed initialValue", "? f8"),
        "variables": ("isEvidence initialValue dataType cardinality vtf_offset", "i1 i8 i2 i8 i8"),
        "factors": ("factorFunction weightId featureValue arity ftv_offset", "i2 i8 f8 i8 i8"),
        "fmap": ("vid dense_equal_to", "i8 i8"),
        "vmap": ("value factor_index_offset factor_index_length", "i8 i8 i8"),
    }.items():
        assert getattr(graph, array).dtype == np.dtype({"names": names.split(), "formats": types.split()})
    assert graph.factor_index.dtype == np.int64
    (tmp_path / "graph.variables").write_bytes(bytes(3 * 35))
    with pytest.raises(loader.DataError, match="the 2015 layout"):
        loader.FactorGraph(tmp_path)


def test_the_forecaster_beats_the_last_value_on_a_json_file(tmp_path):
    """The best forecast of noise is its mean, whose error is 0.71 of the last value's."""
    noise = np.random.default_rng(0).normal(size=(400, 4))
    (tmp_path / "a.json").write_text(json.dumps({"edges": [[0, 1], [1, 2], [2, 3]], "FX": noise.tolist()}))
    ours, last_value = forecast_graph.main([str(tmp_path / "a.json"), "--epochs", "3"])
    assert ours < 0.85 * last_value
