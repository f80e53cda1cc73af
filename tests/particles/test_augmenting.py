"""What augmentation does to a jet, and that nothing but seed, epoch, id and repeat decides it."""

import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

import loader
from loader.kinds.constituents import vectors as coordinates
from tests.fakes import contents
from tests.particles.plain import COUNT, JETS, delivered, kinematic, polar, runs, table, wrapped
from tests.trees.test_jets import shipped_particles

ALL = {"rotate": True, "reflect": True, "smear": 0.05, "drop": 0.1}


def changed(source, **changes):
    """Each jet before and after, as float64 momenta of the particles that are left, in their stored order."""
    particles = loader.Particles(source, features=["number"])
    batches = list(loader.BatchLoader(particles.augmented(**changes), batch_size=512, shuffle=False))
    plain = [particles.batch("packed")]

    def by_number(batches):
        pairs = zip(delivered(batches), delivered(batches, "features"), strict=True)
        return [
            (p[n[:, 0].argsort()].astype(np.float64), np.sort(n[:, 0]).astype(int))
            for (_, p), (_, n) in pairs
        ]

    return [
        (old, new, kept) for (old, _), (new, kept) in zip(by_number(plain), by_number(batches), strict=True)
    ]


def from_axis(momenta):
    """Rapidity and azimuth from those of the sum, as complex numbers."""
    rows = np.vstack([momenta, momenta.sum(axis=0)])
    y, phi = np.arctanh(rows[:, 2] / rows[:, 3]), polar(rows)[2]
    return (y[:-1] - y[-1]) + 1j * wrapped(phi[:-1] - phi[-1])


def mass(momenta):
    return np.sqrt(np.maximum(momenta[..., 3] ** 2 - (momenta[..., :3] ** 2).sum(axis=-1), 0))


def test_a_rotation_keeps_masses_and_distances_to_the_stated_accuracy():
    jets = changed(table(shipped_particles(300)), rotate=True)
    masses = np.array([mass(new.sum(axis=0)) / mass(old.sum(axis=0)) - 1 for old, new, _ in jets])
    shifts = np.array([np.abs(np.abs(from_axis(new)) - np.abs(from_axis(old))).max() for old, new, _ in jets])
    assert np.median(np.abs(masses)) < 0.006 and np.abs(masses).max() < 0.06
    assert np.median(shifts) < 0.0015 and shifts.max() < 0.02
    turns = []
    for old, new, _ in jets:
        np.testing.assert_allclose(polar(new)[0], polar(old)[0], 1e-6)
        before, after = (from_axis(jet) - from_axis(jet)[0] for jet in (old, new))
        turn = (after * before.conj()).sum()
        np.testing.assert_allclose(after, before * turn / abs(turn), 0, 2e-5)  # A rigid turn.
        turns.append(np.angle(turn))
    assert stats.kstest(turns, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


def test_half_of_the_jets_are_mirrored_and_the_others_left_alone():
    mirrored = 0
    for old, new, _ in changed(table([jet for jet in JETS if len(jet) > 1]), reflect=True):
        if not np.array_equal(old, new):
            mirrored += 1
            np.testing.assert_allclose(from_axis(new), from_axis(old).conj(), 0, 1e-5)
    assert 40 < mirrored < 80


def test_smearing_is_gaussian_and_keeps_directions_and_masses():
    old, new, _ = map(np.concatenate, zip(*changed(table(), smear=0.1), strict=True))
    pulls = (polar(new)[0] / polar(old)[0] - 1) / 0.1
    assert stats.kstest(pulls, "norm").pvalue > 0.01
    assert abs(np.corrcoef(pulls[1:], pulls[:-1])[0, 1]) < 0.06
    np.testing.assert_allclose(polar(new)[1:], polar(old)[1:], 0, 1e-6)
    assert (np.abs(mass(new) ** 2 - mass(old) ** 2) < 1e-6 * old[:, 3] ** 2).all()


@pytest.mark.parametrize("chance", [0.3, 1])
def test_dropping_spares_the_hardest_and_keeps_values_with_their_particles(chance):
    jets = changed(table(), drop=chance)
    for old, new, kept in jets:
        assert polar(old)[0].argmax() in kept
        np.testing.assert_array_equal(new, old[kept])
    share = sum(len(new) - 1 for _, new, _ in jets) / sum(len(old) - 1 for old, _, _ in jets)
    assert abs(share - (1 - chance)) < 0.03


@pytest.mark.parametrize("mirrored", [True, False])
def test_features_and_trees_are_those_of_the_changed_particles(mirrored):
    """The file's own axis, here a little off, follows the jet."""
    signs = [1 if mirrored else np.sign(jet[:, 2].sum()) for jet in JETS]
    stored = {
        "part_deta": [sign * kinematic(jet)[:, 5] + 0.1 for jet, sign in zip(JETS, signs, strict=True)],
        "part_dphi": [kinematic(jet)[:, 6] - 0.2 for jet in JETS],
        "jet_pt": [np.e * polar(jet.sum(axis=0, dtype=float))[0] for jet in JETS],
        "jet_energy": [jet[:, 3].sum(dtype=float) for jet in JETS],
    }
    (batch,) = loader.BatchLoader(loader.Particles(table(**stored)).augmented(**ALL), shuffle=False)
    (trees,) = loader.BatchLoader(loader.Jets(table(), features="momentum").augmented(**ALL), shuffle=False)
    roots = dict(zip(trees.ids.tolist(), trees.contents[0].numpy(), strict=False))
    for (i, vectors), (_, features) in zip(delivered([batch]), delivered([batch], "features"), strict=True):
        np.testing.assert_allclose(roots[i], vectors.sum(axis=0), 1e-5, 1e-4)
        expected = kinematic(vectors) * [1, 1, 1, 1, 1, signs[i], 1] + [0, 0, -0.7, 0, 0, 0.1, -0.2]
        if vectors[:, 2].sum() * JETS[i][:, 2].sum() > 0:
            np.testing.assert_allclose(np.delete(features, 4, 1), np.delete(expected, 4, 1), 0, 1e-5)


def jitter(momenta, rng):
    return momenta * rng.uniform(0.9, 1.1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("jets") / "jets.parquet"
    pq.write_table(table(weight=np.where(np.arange(COUNT) % 10, 1.0, 30)), path, row_group_size=25)
    return path


def by_id(batches):
    """For each id, the sum of each of its copies, which is what trees and clouds have in common."""
    found = {}
    for batch in batches:
        sums = batch.vectors.sum(dim=1) if hasattr(batch, "vectors") else batch.contents[0]
        for number, total in zip(batch.ids[batch.mask].tolist(), sums[:, 3].tolist(), strict=False):
            found.setdefault(number, []).append(total)
    return np.array([(number, total) for number in sorted(found) for total in sorted(found[number])])


@pytest.mark.parametrize(("dataset", "resample"), [(loader.Particles, True), (loader.Jets, False)])
def test_changes_follow_from_seed_epoch_id_and_repeat_alone(path, dataset, resample):
    plain = dataset(path, weight="weight", **({"features": "momentum"} if dataset is loader.Jets else {}))
    plain = plain.resampled(150) if resample else plain
    view = pickle.loads(pickle.dumps(plain.augmented(**ALL, function=jitter)))

    def epochs(view=view, **options):
        with loader.BatchLoader(view, **{"batch_size": 16, **options}) as batches:
            return [list(batches) for _ in range(2)]

    expected = [by_id(epoch) for epoch in epochs(threads=0)]
    assert len(np.unique(np.concatenate(expected)[:, 1])) == 2 * (150 if resample else COUNT)
    assert not np.isin(by_id(epochs(seed=1)[0])[:, 1], expected[0][:, 1]).any()
    for options in ({"threads": 3}, {"threads": 3, "chunk_size": 16}):
        for epoch, wanted in zip(epochs(**options), expected, strict=True):
            np.testing.assert_allclose(by_id(epoch), wanted, 1e-6)
    for size in (32, None):
        ranks = [epochs(rank=rank, world_size=3, chunk_size=size)[1] for rank in range(3)]
        np.testing.assert_allclose(by_id(batch for rank in ranks for batch in rank), expected[1], 1e-6)
        options = {"batch_size": 16, "chunk_size": size}
        with (
            loader.BatchLoader(view, **options) as first,
            loader.BatchLoader(view, **options, threads=0) as second,
        ):
            first.set_epoch(1)
            states, batches = zip(*((first.state_dict(), batch) for batch in first), strict=True)
            second.load_state_dict(states[2])
            assert contents(second) == contents(batches[3:])
            assert contents(second) == contents(first)
        with loader.BatchLoader(view, batch_size=10, chunk_size=size) as resized:
            resized.load_state_dict(states[2])
            np.testing.assert_allclose(by_id([*batches[:3], *resized]), expected[1], 1e-6)


def test_views_keep_the_changes_in_either_order_and_calls_add_up(path):
    particles = loader.Particles(path, weight="weight")
    one, other = (
        particles.augmented(**ALL).head(50).resampled(),
        particles.head(50).resampled().augmented(**ALL),
    )
    assert contents(loader.BatchLoader(one)) == contents(loader.BatchLoader(other))
    assert (type(one), "augmented" in repr(one), "augmented" in repr(particles)) == (
        loader.Particles,
        True,
        False,
    )
    assert "augmented" in repr(loader.Jets(path).augmented(drop=0.1))
    twice = loader.BatchLoader(particles.augmented(drop=0.5).augmented(drop=0.5))
    left = sum(len(jet) - 1 for _, jet in delivered(twice)) / sum(len(jet) - 1 for jet in JETS)
    assert abs(left - 0.25) < 0.03


def test_validation_and_fitting_see_the_stored_jets_and_a_small_view_is_read_once(path):
    plain = loader.Particles(path, keep="weight")
    view, scaler = plain.augmented(**ALL), loader.fit_scaler(plain)
    assert loader.fit_scaler(view).center.tolist() == scaler.center.tolist()
    ours, theirs = (loader.BatchLoader(d, 0.25, scaler=scaler, threads=0) for d in (view, plain))
    assert contents(ours.validation) == contents(theirs.validation)
    (first,), (expected,) = ours, theirs
    reads = ours.stats()["blocks_read"]
    assert contents(ours) != contents([first])
    assert ours.stats()["blocks_read"] == reads
    assert first.labels.tolist() == expected.labels.tolist()
    assert first.columns["weight"].tolist() == expected.columns["weight"].tolist()
    np.testing.assert_allclose(
        scaler.inverse_transform(first.features)[:, 0, 5:], first.points[:, 0], 0, 1e-6
    )


def test_values_stay_with_their_particles_through_several_steps():
    def without_second(momenta, rng):
        return momenta * (np.arange(len(momenta)) != 1)[:, None]

    particles = loader.Particles(table(), features=["part_px"], keep="part_number")
    with pytest.warns(UserWarning, match="stay as stored"):
        augmented = particles.augmented(drop=0.2, function=without_second).augmented(drop=0.2)
    (batch,) = loader.BatchLoader(augmented)
    assert batch.features[..., 0].tolist() == batch.vectors[..., 0].tolist()
    assert batch.columns["part_number"].tolist() == batch.positions.clamp(min=0).tolist()
    for (number, vectors), places in zip(delivered([batch]), runs(batch, "positions"), strict=True):
        assert vectors.tolist() == JETS[number][places].tolist()


def test_a_function_may_remove_and_add_particles(path):
    def split_hardest(momenta, rng):
        return np.vstack([momenta[:1] / 2, momenta[:1] / 2, 0 * momenta[1:]])

    (batch,) = loader.BatchLoader(loader.Jets(path).augmented(function=split_hardest))
    assert batch.n_level.tolist() == [COUNT, 2 * COUNT]
    (batch,) = loader.BatchLoader(loader.Particles(path).augmented(function=split_hardest))
    assert batch.particle_mask.sum(dim=1).tolist() == [2] * COUNT
    for with_values in (
        loader.Jets(path, extra="number"),
        loader.Particles(path, features=["number"]),
        loader.Particles(path, keep="part_number"),
    ):
        with pytest.raises(loader.DataError, match=r"jets\.parquet, row 0, augmented: .* its momentum zero"):
            list(loader.BatchLoader(with_values.augmented(function=split_hardest)))


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"function": lambda momenta, rng: None}, loader.DataError, r"row 0, augmented: .*shape \(n, 4\)"),
        ({"function": lambda momenta, rng: momenta * np.nan}, loader.DataError, "a momentum is NaN"),
        ({"function": lambda momenta, rng: 1 / 0}, ZeroDivisionError, "division"),
        ({"function": "rotate"}, TypeError, "function must be"),
        ({"rotate": 0.3}, TypeError, "rotate must be True or False"),
        ({"smear": -0.1}, ValueError, "smear must be"),
        ({"drop": True}, ValueError, "drop must be"),
    ],
)
def test_bad_changes_are_refused(path, changes, error, cause):
    with pytest.raises(error, match=cause):
        list(loader.BatchLoader(loader.Particles(path).augmented(**changes)))


def test_features_that_cannot_follow_the_momenta_are_named():
    names, define = ["number", "part_px", "twice", "deta"], {"twice": lambda part_py: 2 * part_py}
    with pytest.warns(match="momenta change: part_px, twice\\."):
        loader.Particles(table(), features=names, define=define).augmented(rotate=True)


def test_the_written_out_functions_equal_numpys():
    for x in np.linspace(-30, 30, 121):
        assert coordinates.exp(x) == pytest.approx(np.exp(x), rel=1e-14)
        assert coordinates.cos_sin(x / 3) == pytest.approx((np.cos(x / 3), np.sin(x / 3)), abs=1e-14)


def test_a_momentum_that_a_change_takes_past_the_limit_is_refused():
    particles = loader.Particles(table([np.array([[9e29, 0, 1, 1]])])).augmented(reflect=True)
    with pytest.raises(loader.DataError, match="row 0, augmented: a momentum is past"):
        list(loader.BatchLoader(particles))
