"""Soft drop, the cut on kt and the Lund variables, against FastJet; and what features may ask for."""

import awkward as ak
import fastjet
import numpy as np
import pytest
import vector

import loader
from tests.trees.plain import jet_table, random_particles
from tests.trees.test_jets import fastjet_nodes, shipped_particles

JETS = shipped_particles(40)
SMALL = random_particles(0, 30, 12)


def sequence(jets):
    """FastJet's Cambridge/Aachen clustering of all of each jet's particles."""
    rows = [[dict(zip(("px", "py", "pz", "E"), map(float, p), strict=True)) for p in jet] for jet in jets]
    particles = ak.Array(rows, with_name="Momentum4D", behavior=vector.backends.awkward.behavior)
    return fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.cambridge_algorithm, 999.0))


def leaves(tree):
    return tree["content"][tree["tree"][:, 0] < 0]


@pytest.mark.parametrize("soft_drop", [(0.1, 0), (0.05, 1, 0.8), (0.2, 2), (0.1, -0.5, 0.8)])
def test_soft_drop_keeps_what_fastjets_contribution_keeps(soft_drop):
    z_cut, beta, r0 = (*soft_drop, 1.0)[:3]
    groomed = sequence(JETS).exclusive_jets_softdrop_grooming(beta=beta, symmetry_cut=z_cut, R0=r0)
    kept = [np.c_[jet.px, jet.py, jet.pz, jet.E].astype(np.float32) for jet in groomed.constituents]
    assert 0 < sum(map(len, kept)) < sum(map(len, JETS))
    for algorithm in ("ca", "kt"):
        options = {"algorithm": algorithm, "features": "momentum"}
        jets = loader.Jets(jet_table(JETS), soft_drop=soft_drop, **options)
        for ours, particles in zip(jets, kept, strict=True):
            if not len(particles):  # With a negative beta, FastJet gives nothing for a jet that fails.
                assert (beta < 0, len(ours["tree"])) == (True, 1)
                continue
            expected = loader.Jets(jet_table([particles]), **options)[0]
            assert ours["tree"].tolist() == expected["tree"].tolist()
            np.testing.assert_allclose(ours["content"], expected["content"], 1e-6)


def test_with_a_radius_the_hardest_inclusive_jet_is_groomed_with_that_r0():
    options = {"algorithm": "antikt", "features": "momentum"}
    found = [leaves(tree) for tree in loader.Jets(jet_table(JETS), radius=0.3, **options)]
    expected = loader.Jets(jet_table(found), soft_drop=(0.1, 1, 0.3), **options)
    jets = loader.Jets(jet_table(JETS), radius=0.3, soft_drop=(0.1, 1), **options)
    for ours, theirs in zip(jets, expected, strict=True):
        np.testing.assert_allclose(ours["content"], theirs["content"], 1e-6)


def test_the_primary_lund_plane_is_that_of_fastjets_contribution():
    planes = sequence(JETS).exclusive_jets_lund_declusterings(1)
    for plane, tree in zip(
        planes, loader.Jets(jet_table(JETS), algorithm="ca", features="lundnet"), strict=True
    ):
        primary = tree["content"][: np.argmax(tree["tree"][:, 0] < 0)]
        np.testing.assert_allclose(primary[:, [1, 4]], np.log(np.c_[plane[0].Delta, plane[0].kt]), 0, 1e-5)


def lund_tree(node, kt_min):
    """LundNet's five values for each node in preorder, by declustering FastJet's jet."""
    a, b = fastjet.PseudoJet(), fastjet.PseudoJet()
    if not node.has_parents(a, b):
        return [[0] * 5]
    a, b = sorted((a, b), key=lambda jet: -jet.pt())
    if b.pt() * a.delta_R(b) < kt_min:
        return lund_tree(a, kt_min)
    values = [b.pt() / (a.pt() + b.pt()), a.delta_R(b), node.m(), b.pt() * a.delta_R(b)]
    z, opening, mass, kt = np.log(np.maximum(values, 1e-8))
    psi = np.arctan((a.rap() - b.rap()) / b.delta_phi_to(a))
    return [[z, opening, psi, mass, kt], *lund_tree(a, kt_min), *lund_tree(b, kt_min)]


@pytest.mark.parametrize("kt_min", [None, 1.0, 1e4])
def test_lundnet_features_and_the_cut_on_kt_follow_fastjets_history(kt_min):
    particles = JETS[::2] + SMALL
    jets = loader.Jets(jet_table(particles), algorithm="ca", features="lundnet", kt_min=kt_min)
    definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, 999.0)
    for jet, ours in zip(particles, jets, strict=True):
        history = fastjet.ClusterSequence([fastjet.PseudoJet(*map(float, p)) for p in jet], definition)
        expected = np.array(lund_tree(history.inclusive_jets()[0], kt_min or 0))
        np.testing.assert_allclose(ours["content"], expected, 0, 1e-5)
        assert (ours["tree"][:, 0] >= 0).tolist() == expected.any(axis=1).tolist()


def test_a_function_asks_by_name_and_extras_are_summed_or_not():
    def features(d0, children, momenta, charge, unused=None):
        return np.c_[momenta[children[:, 1], 3] * (children[:, 1] >= 0), d0, charge]

    columns = {"part_d0": [jet[:, 0] for jet in SMALL], "part_charge": [np.ones(len(jet)) for jet in SMALL]}
    extra = {"d0": "leaf", "charge": "sum"}
    jets = loader.Jets(jet_table(SMALL, **columns), features=features, extra=extra)
    for jet, ours in zip(SMALL, jets, strict=True):
        nodes = fastjet_nodes(jet, "kt", None)
        own = [[pair[1].E(), 0] if pair else [0, node.px()] for node, pair in nodes]
        np.testing.assert_allclose(ours["content"][:, :2], own, 1e-6)
        np.testing.assert_array_equal(ours["content"][:, 1:3], ours["content"][:, 3:])
        assert ours["content"][0, 2] == len(jet)
    with pytest.raises(ValueError, match="asks for 'd0', but there are only"):
        loader.Jets(jet_table(SMALL), features=features)


def test_particles_of_zero_momentum_are_dropped_wherever_they_stand():
    holed = [np.insert(jet, [0, len(jet) // 2], [[0, 0, 0, 0], [0, 0, 0, 0.14]], axis=0) for jet in SMALL]
    ours, expected = (
        loader.Jets(jet_table(jets, part_x=[jet[:, 0] for jet in jets]), features="lund", extra="x").batch()
        for jets in (holed, SMALL)
    )
    assert ours.contents.tolist() == expected.contents.tolist()


@pytest.mark.parametrize(("features", "of_splits"), [("lund", [4, 5, 6]), ("lundnet", [0, 1, 2, 3, 4])])
def test_a_fit_leaves_placeholders_out_and_names_the_features(tmp_path, features, of_splits):
    jets = loader.sample_jets(features=features, extra={"charge": "sum", "part_px": "leaf"}).head(50)
    batch = jets.batch("packed")
    inner, outer = batch.inner.numpy(), batch.leaves.numpy()
    expected = np.median(np.concatenate([inner, outer]), axis=0)
    expected[of_splits], expected[-1] = np.median(inner[:, of_splits], axis=0), np.median(outer[:, -1])
    jets.save(tmp_path)
    for dataset in (jets, loader.Trees(tmp_path)):
        scaler = loader.fit_scaler(dataset)
        np.testing.assert_allclose(scaler.center, expected, 1e-6)
        assert scaler.names[-3:] == ["ln_z" if features == "lund" else "ln_kt", "charge", "part_px"]


def test_a_scaler_of_another_feature_set_warns():
    scaler = loader.fit_scaler(loader.sample_jets(features="lund").head(5))
    with pytest.warns(match="goes by position"):
        loader.sample_jets().head(5).batch(scaler=scaler)


@pytest.mark.parametrize(
    "options",
    [
        {"soft_drop": 0.1},
        {"soft_drop": (-1, 0)},
        {"soft_drop": (0.1, 0, 0)},
        {"kt_min": -1},
        {"extra": {"charge": "max"}},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        loader.sample_jets(**options)
