"""Clustering and features, against FastJet, the reference batches and plain formulas."""

import fastjet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import one_batch
from tests.trees.plain import MOMENTA, PADDED_FIELDS, jet_table, random_particles

ALGORITHMS = {
    "kt": fastjet.kt_algorithm,
    "ca": fastjet.cambridge_algorithm,
    "antikt": fastjet.antikt_algorithm,
}


def fastjet_nodes(particles, algorithm, radius):
    """The hardest jet in preorder, harder child first: each node and its two children, or None."""
    definition = fastjet.JetDefinition(ALGORITHMS[algorithm], radius or 999.0)
    sequence = fastjet.ClusterSequence([fastjet.PseudoJet(*map(float, p)) for p in particles], definition)
    nodes, stack = [], [max(sequence.inclusive_jets(), key=lambda jet: jet.pt())]
    while stack:
        node, a, b = stack.pop(), fastjet.PseudoJet(), fastjet.PseudoJet()
        pair = sorted((a, b), key=lambda jet: -jet.pt()) if node.has_parents(a, b) else None
        nodes.append((node, pair))
        stack += pair[::-1] if pair else []
    return nodes


def shipped_particles(count):
    table = pq.read_table(loader.sample_jets().locate(0)[0]).take(np.arange(count) * (4000 // count))
    return [np.array([row[name] for name in MOMENTA], np.float32).T for row in table.to_pylist()]


@pytest.mark.parametrize("radius", [None, 0.8, 0.2])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_trees_equal_fastjets(algorithm, radius):
    particles = random_particles(0, 60) + random_particles(1, 10, 150, spread=2) + shipped_particles(40)
    jets = loader.Jets(jet_table(particles), algorithm=algorithm, radius=radius, features="momentum")
    for jet, ours in zip(particles, jets, strict=True):
        nodes = fastjet_nodes(jet, algorithm, radius)
        assert (ours["tree"][:, 0] >= 0).tolist() == [pair is not None for _, pair in nodes]
        expected = [[node.px(), node.py(), node.pz(), node.E()] for node, _ in nodes]
        np.testing.assert_allclose(ours["content"], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_batches_equal_treenins(shared, algorithm):
    batch = one_batch(loader.Jets(shared / "jets" / "top.parquet", algorithm=algorithm, radius=0.8).head(16))
    expected = np.load(shared / "trees" / f"recluster_{algorithm}.npz")
    for name in PADDED_FIELDS:
        np.testing.assert_allclose(getattr(batch, name).numpy(), expected[name], 1e-5, 1e-5, strict=True)


def test_named_features_follow_their_definitions():
    particles = random_particles(2, 25)
    sets = [loader.Jets(jet_table(particles), features=name) for name in ("kinematic", "lund")]
    for jet, kinematic, lund in zip(particles, *sets, strict=True):
        nodes = fastjet_nodes(jet, "kt", None)
        root = nodes[0][0]
        for row, (node, pair) in enumerate(nodes):
            expected = [
                node.modp(),
                node.eta(),
                node.phi_std(),
                node.E(),
                node.E() / root.E(),
                node.pt(),
                node.theta(),
            ]
            np.testing.assert_allclose(kinematic["content"][row], expected, 1e-5, 1e-6)
            split = [1, 1, 1]
            if pair:
                angle, soft = pair[0].delta_R(pair[1]), pair[1].pt()
                split = [angle, soft * angle, soft / (pair[0].pt() + soft)]
            place = [np.log(node.pt() / root.pt()), node.rap() - root.rap(), root.delta_phi_to(node)]
            np.testing.assert_allclose(
                lund["content"][row], [*place, np.log1p(max(node.m(), 0)), *np.log(split)], 1e-5, 1e-6
            )


@pytest.mark.parametrize("features", ["kinematic", "lund", "momentum"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_odd_particles_give_finite_features_and_lose_nothing(algorithm, features):
    jets = [
        [[0, 0, 5, 5], [0, 0, -3, 3], [1, 1, 1, 2]],  # Along the beam.
        [[0, 0, 5, 5], [0, 0, 7, 6]],
        [[1, 2, 3, 4]] * 300,  # Identical.
        [[3, 4, 12, 12.5], [3, 4, -12, 1], [1, 0, 0, 0]],  # E below |p|.
        [[0, 0, 0, 1]],
        [[1, 0, 0, 1], [-1, 0, 0, 1]],  # A sum with no pT.
        [[1e-30, 0, 1e20, 1e20], [1e20, 1, 1, 0], [1, 1, 1, 2]],
    ]
    table = jet_table([np.array(jet, np.float64) for jet in jets])
    for jet, tree in zip(jets, loader.Jets(table, algorithm=algorithm, features=features), strict=True):
        assert len(tree["tree"]) == 2 * len(jet) - 1
        assert np.isfinite(tree["content"]).all()


def test_angles_along_the_beam_and_on_the_seam():
    jets = loader.Jets(jet_table(np.array([[[0, 0, 5, 5]], [[-0.0, 0, -5, 5]], [[-1, -0.0, 0, 1]]])))
    angles = [jet["content"][0, [1, 2, 6]] for jet in jets]
    np.testing.assert_allclose(angles, [[0, 0, 0], [0, 0, np.pi], [0, np.pi, np.pi / 2]], atol=1e-6)


def test_extra_values_are_summed_upward():
    particles = random_particles(3, 12)
    rng = np.random.default_rng(0)
    charges = [rng.integers(-1, 2, len(jet)) for jet in particles]
    columns = {
        "part_charge": charges,
        "part_isMuon": [c > 0 for c in charges],
        "part_own_px": [p[:, 0] for p in particles],
    }
    jets = loader.Jets(
        jet_table(particles, **columns),
        features="momentum",
        extra=["charge", "abs_charge", "muon", "part_own_px"],
    )
    for charge, jet in zip(charges, jets, strict=True):
        assert jet["content"][0, 4:7].tolist() == [charge.sum(), np.abs(charge).sum(), (charge > 0).sum()]
        np.testing.assert_array_equal(jet["content"][:, 7], jet["content"][:, 0])


def test_a_function_as_features_sees_only_the_views_trees_and_each_once():
    calls = []

    def energy_share(momenta):
        calls.append(momenta.dtype)
        return momenta[:, 3] / momenta[0, 3]

    table = jet_table(random_particles(4, 40))
    with loader.BatchLoader(loader.Jets(table, features=energy_share).head(10), shuffle=False) as batches:
        (ours,), _, _ = list(batches), list(batches), list(batches)
    assert calls == [np.float64] * 10
    np.testing.assert_allclose(
        ours.contents[..., 0], one_batch(loader.Jets(table).head(10)).contents[..., 4], 1e-6
    )


@pytest.mark.parametrize("features", ["kinematic", "lund"])
def test_feature_sets_on_trees_sum_the_leaves_and_put_the_harder_child_left(features):
    table = jet_table(random_particles(5, 15))
    trees = list(loader.Jets(table, features="momentum"))
    for tree in trees:
        tree["content"][tree["tree"][:, 0] >= 0] = 0
        tree["tree"][::2] = tree["tree"][::2, ::-1].copy()
    ours, expected = (
        one_batch(loader.Trees(trees, features=features)),
        one_batch(loader.Jets(table, features=features)),
    )
    for name in PADDED_FIELDS:
        np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), 1e-6)


@pytest.mark.parametrize("one_group", [False, True])
def test_files_of_one_class_each_give_mixed_batches(shared, tmp_path, one_group):
    paths = [shared / "jets" / f"{name}.parquet" for name in ("top", "qcd")]
    if one_group:
        for path in paths:
            pq.write_table(
                pq.read_table(path), tmp_path / path.name, row_group_size=10**6, compression="none"
            )
        paths = tmp_path
    with loader.BatchLoader(loader.Jets(paths), chunk_size=4000, drop_last=True) as batches:
        shares = [batch.labels.numpy().mean() for batch in batches]
    assert np.std(shares) <= 1.3 * np.sqrt(0.25 / 128)


def test_the_shipped_jets():
    jets = loader.sample_jets(features="momentum", keep=["jet_pt", "jet_nparticles"])
    assert [len(jets.where(pc.field("label") == label)) for label in (0, 1)] == [2000, 2000]
    batch = one_batch(jets.head(200))
    np.testing.assert_allclose(batch.contents[0, :200, :2].norm(dim=1), batch.columns["jet_pt"], 1e-4)
    assert sum(batch.leaf_sizes) == batch.columns["jet_nparticles"].sum()


@pytest.mark.parametrize(
    ("column", "entry", "cause"),
    [
        ("part_px", None, "'part_px' has a null"),
        ("part_py", [1.0, None], "'part_py' has a null"),
        ("part_pz", [1.0, float("nan")], "'part_pz' is NaN"),
        ("part_pz", [1.0, float("inf")], "'part_pz' is infinite"),
        ("part_pz", [1.0, 1e200], "past 1e\\+30"),
        ("part_energy", [1.0], "differ in length"),
        ("part_energy", [1.0, -999.0], "negative energy"),
        (MOMENTA, [0.0, 0.0], "no particles"),
        ("label", None, "'label' has a null"),
        (MOMENTA, [], "no particles"),
        (MOMENTA, [1.0] * 4097, "more than 4,096 particles"),
    ],
)
def test_a_bad_jet_is_named_with_its_file_row_and_cause(tmp_path, column, entry, cause):
    rows = [{**{name: [1.0, 2.0] for name in MOMENTA}, "label": 1} for _ in range(30)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    rows[23].update(dict.fromkeys([column] if isinstance(column, str) else column, entry))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "b.parquet", row_group_size=10)
    with pytest.raises(loader.DataError, match=rf"b\.parquet, row 23: .*{cause}"):
        list(loader.BatchLoader(loader.Jets(tmp_path), batch_size=4, chunk_size=16))


def test_bad_files_are_refused_when_opened(tmp_path):
    table = jet_table(random_particles(0, 20), label=[1] * 20)
    for name in "abc":
        pq.write_table(table, tmp_path / f"{name}.parquet")
    middle = tmp_path / "b.parquet"
    middle.write_bytes(middle.read_bytes()[:-100])
    with pytest.raises(loader.DataError, match=r"b\.parquet: cannot be read"):
        loader.Jets(tmp_path / "*.parquet")
    pq.write_table(table.drop_columns("part_pz"), middle)
    with pytest.raises(
        loader.DataError, match=r"b\.parquet: no column 'part_pz'.*part_px, part_py, part_energy, label"
    ):
        loader.Jets(tmp_path)
    pq.write_table(table.drop_columns("label"), middle)
    with pytest.raises(loader.DataError, match=r"b\.parquet: files disagree on the labels: none here"):
        loader.Jets(tmp_path)
    with pytest.raises(loader.DataError, match=r"x\*\.parquet: no file matches"):
        loader.Jets([tmp_path / "a.parquet", tmp_path / "x*.parquet"])


@pytest.mark.parametrize(
    "options",
    [{"algorithm": "siscone"}, {"radius": 0}, {"features": "lnud"}, {"columns": ["a", "b", "c", "d"]}],
)
def test_bad_arguments_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        loader.sample_jets(**options)
