"""Clouds of particles, against weaver's tensors and plain formulas."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.preprocessing import RobustScaler

import loader
from tests.fakes import contents
from tests.particles.plain import COUNT, JETS, delivered, hardest_first, kinematic, polar, runs, table
from tests.trees.plain import jet_table, random_particles
from tests.trees.test_particle_files import TABLE, WRITERS

FIXTURE = Path(__file__).parents[1] / "fixtures" / "particles_v1"


def test_jetclass_features_equal_weavers(shared):
    folder = shared / "public" / "jetclass2"
    particles = loader.Particles(folder / "*.parquet", features="jetclass", max_particles=128)
    batch, expected = particles.head(30).batch("fixed"), np.load(folder / "weaver_first_30.npz")
    for name in expected:
        np.testing.assert_allclose(getattr(batch, name), expected[name], 0, 2e-5, strict=True)
    assert len(particles.feature_names) == 17


@pytest.mark.parametrize("most", [None, 1, 12])
@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_every_layout_has_the_hardest_particles_and_zeros_elsewhere(layout, most):
    most = most or (64 if layout == "fixed" else None)
    particles = loader.Particles(
        table(size=[len(jet) for jet in JETS]), max_particles=most, jet_features="size"
    )
    seen = []
    for batch in loader.BatchLoader(particles, batch_size=50, layout=layout, chunk_size=60):
        ids = batch.ids[batch.mask].tolist()
        seen += ids
        for number, *ours in zip(
            ids, *(runs(batch, f) for f in ("vectors", "features", "points")), strict=True
        ):
            jet, order = JETS[number], hardest_first(JETS[number])[:most]
            np.testing.assert_array_equal(ours[0], jet[order], strict=True)
            np.testing.assert_allclose(ours[1], kinematic(jet)[order], 0, 1e-6)
            np.testing.assert_array_equal(ours[2], ours[1][:, 5:])
        sizes = [len(JETS[number]) for number in ids] + [0] * (len(batch.ids) - len(ids))
        assert batch.jet_features[:, 0].tolist() == sizes
        sizes = np.minimum(sizes, most or 99)
        if layout == "packed":
            assert batch.jet_index.tolist() == np.repeat(np.arange(len(sizes)), sizes).tolist()
        else:
            slots = most if layout == "fixed" else sizes.max()
            assert batch.particle_mask.tolist() == (np.arange(slots) < sizes[:, None]).tolist()
            assert not any(
                getattr(batch, f)[~batch.particle_mask].any() for f in ("vectors", "features", "points")
            )
    assert sorted(seen) == list(range(COUNT))


def test_long_jets_are_sorted_and_ties_keep_their_order():
    rng = np.random.default_rng(0)
    jets = [np.outer(rng.integers(1, 50, size), [1.0, 0, 0, 1]) for size in (2, 9, 10, 300, 5000)]
    for jet, ours in zip(jets, loader.Particles(table(jets), features=["number"]), strict=True):
        assert ours["features"][:, 0].tolist() == hardest_first(jet).tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_it_opens_what_jets_opens_with_the_same_ids_labels_and_splits(tmp_path, name):
    WRITERS[name](tmp_path / name)
    particles, jets = loader.Particles(tmp_path / name), loader.Jets(tmp_path / name)
    assert contents([particles.batch()]) == contents([loader.Particles(TABLE).batch()])
    for ours, theirs in zip(particles.split(0.6, 0.4, seed=3), jets.split(0.6, 0.4, seed=3), strict=True):
        assert (ours.ids.tolist(), ours.labels.tolist()) == (theirs.ids.tolist(), theirs.labels.tolist())


def test_a_list_of_features_takes_columns_formulas_and_computed_ones():
    names = ["number", "log_pt", "double", "part_px", "dphi"]
    particles = loader.Particles(table(), features=names, define={"double": lambda part_px: 2 * part_px})
    assert particles.feature_names == loader.fit_scaler(particles).names == names
    for jet, ours in zip(JETS, particles.head(10), strict=False):
        order = hardest_first(jet)
        expected = np.c_[
            np.arange(len(jet)), kinematic(jet)[:, 0], 2 * jet[:, 0], jet[:, 0], kinematic(jet)[:, 6]
        ]
        np.testing.assert_allclose(ours["features"], expected[order], 0, 1e-6)


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("width", [1, 4, 6])
def test_columns_of_any_type_and_number_stay_with_their_particles(width, padding):
    """Half of the jets are in order already. A slot without momentum takes the reader's other way."""
    jets = [jet[hardest_first(jet)] if i % 2 else jet for i, jet in enumerate(JETS[:10])]
    rng, types = np.random.default_rng(0), ["f4", "i8", "f8", "u1", "i2", "?"][:width]
    columns = {f"x{t}": [rng.integers(0, 3, len(jet) + padding).astype(t) for jet in jets] for t in types}
    data = table([np.pad(jet, ((0, padding), (0, 0))) for jet in jets], **columns)
    found = runs(loader.Particles(data, features=list(columns), max_particles=30).batch(), "features")
    for i, jet in enumerate(jets):
        expected = np.column_stack([lists[i] for lists in columns.values()])[hardest_first(jet)[:30]]
        assert found[i].tolist() == expected.tolist()


def test_a_column_that_is_a_changed_value_already_is_not_changed_again(tmp_path):
    data = table([np.ones((1, 4))], part_tanh_d0val=[[0.5]], part_dzval=[[0.5]])
    loader.Particles(data, features=["part_tanh_d0val", "dzval"]).save(tmp_path)
    for source in (data, tmp_path):
        (jet,) = loader.Particles(source, features=["tanh_d0val", "tanh_dzval"])
        np.testing.assert_allclose(jet["features"], [[0.5, np.tanh(0.5)]], 1e-6)


def test_the_files_own_axis_and_scale_are_used_for_its_own_particles_only():
    stored = {"part_deta": [np.full(len(jet), 0.3) for jet in JETS], "jet_pt": np.full(COUNT, 1e3)}
    stored |= {"part_dphi": [np.full(len(jet), -0.4) for jet in JETS], "jet_energy": np.full(COUNT, 2e3)}
    ours, jet = loader.Particles(table(**stored))[0], JETS[0][hardest_first(JETS[0])]
    shares = (np.log(np.c_[polar(jet)[0] / 1e3, jet[:, 3] / 2e3]) + 4.7) * 0.7
    np.testing.assert_allclose(ours["features"][:, 2:], np.c_[shares, [[1.2, 0.3, -0.4]] * len(jet)], 0, 1e-6)
    others = table(**stored).rename_columns({f"part_{k}": f"gen_{k}" for k in ("px", "py", "pz", "energy")})
    np.testing.assert_allclose(
        loader.Particles(others, particles="gen")[0]["features"], kinematic(jet), 0, 1e-6
    )


def test_points_past_float32_are_refused():
    stored = {"part_deta": [[0.0]], "part_dphi": [[1e300]], "jet_pt": [1.0], "jet_energy": [1.0]}
    with pytest.raises(loader.DataError, match="row 0: deta or dphi is infinite"):
        loader.Particles(table([np.ones((1, 4))], **stored), features=["log_pt"]).batch()


def test_only_features_are_scaled_and_padding_is_neither_fitted_nor_scaled():
    particles = loader.Particles(table(), max_particles=20)
    scaler, plain = loader.fit_scaler(particles), particles.batch()
    expected = RobustScaler().fit(plain.features[plain.particle_mask].double())
    np.testing.assert_allclose([scaler.center, scaler.scale], [expected.center_, expected.scale_])
    scaled = particles.batch(scaler=scaler)
    wanted = scaler.transform(plain.features) * plain.particle_mask[..., None]
    torch.testing.assert_close(
        (scaled.features, scaled.points, scaled.vectors), (wanted, plain.points, plain.vectors)
    )
    with pytest.raises(ValueError, match="has 2 features"):
        loader.BatchLoader(particles, scaler=loader.Scaler([0, 0], [1, 1]))


def test_empty_jets_and_particles_along_the_beam_are_ordinary():
    jets = [[], [[0, 0, 0, 0]], [[0, 0, 5, 5], [0, 0, 0, 0], [1, 0, 0, 0]], [[1, 0, 0, 1], [-1, 0, 0, 1]]]
    particles = loader.Particles(jet_table([np.array(jet, np.float64) for jet in jets]))
    batch = particles.batch()
    assert batch.particle_mask.sum(dim=1).tolist() == [0, 0, 2, 2]
    assert batch.features.isfinite().all()
    assert particles.head(2).batch().features.shape == (2, 1, 7)
    assert particles.head(2).batch("packed").offsets.tolist() == [0, 0, 0]
    changed = particles.augmented(rotate=True, smear=0.1, drop=0.5, function=lambda momenta, rng: momenta)
    assert all(
        batch.features.isfinite().all() for batch in loader.BatchLoader(changed, batch_size=2, chunk_size=2)
    )


def test_a_batch_takes_the_shape_of_another_or_says_why_not():
    like = loader.Particles(table(), max_particles=45).head(8).batch("fixed")
    batch = loader.Particles(table()).head(3).batch(like=like)
    assert (batch.features.shape, batch.mask.sum()) == ((8, 45, 7), 3)
    with pytest.raises(loader.DataError, match="row 0: the jet does not fit like=: it has 46 particles"):
        loader.Particles(table([np.ones((46, 4))])).batch(like=like)
    with pytest.raises(loader.DataError, match="they have 1 features, and it has 7"):
        loader.Particles(table(), features=["deta"]).head(3).batch(like=like)
    with pytest.raises(ValueError, match="max_particles="):
        loader.BatchLoader(loader.Particles(table()), layout="fixed")
    with pytest.raises(loader.DataError, match="past the limit"):
        loader.Particles(table(), max_particles=10**7).batch("fixed")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"features": "jetclass"}, loader.DataError, r"a\.parquet: no column 'charge'.*define="),
        ({"features": "part_px"}, ValueError, "features must be one of"),
        ({"features": []}, ValueError, "features must be one of"),
        ({"features": ["label"]}, loader.DataError, "'label' must hold a list"),
        ({"features": ["short"]}, loader.DataError, r"a\.parquet, row 0: the lists .* differ in length"),
        ({"features": ["huge"]}, loader.DataError, "row 0: a feature is infinite, or too large"),
        ({"jet_features": ["part_px"]}, loader.DataError, "'part_px' holds lists"),
        ({"jet_features": ["gap"]}, loader.DataError, "row 5: a value of 'gap' is NaN"),
        ({"max_particles": 0}, ValueError, "max_particles"),
        ({"index": "Pairs"}, ValueError, "index needs jets and particles"),
        ({"valid": "mask"}, loader.DataError, "no column 'mask'"),
        ({"columns": {"pt": "a", "eta": "b", "phi": "c", "mass": [1]}}, ValueError, "columns must be a dict"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, options, error, cause):
    columns = {"short": [[]] + [[1.0]] * (COUNT - 1), "huge": [np.full(len(jet), 1e60) for jet in JETS]}
    pq.write_table(table(gap=np.where(np.arange(COUNT) == 5, np.nan, 0), **columns), tmp_path / "a.parquet")
    with pytest.raises(error, match=cause):
        loader.Particles(tmp_path, **options).batch()


# Other experiments' files.

SLOTS = np.array([np.pad(np.c_[(*polar(jet), jet[:, 3])], ((0, 40 - len(jet)), (0, 0))) for jet in JETS])


def assert_holds_the_jets(particles, massless=False, unit=1):
    for jet, ours in zip(JETS, particles, strict=True):
        jet = jet[hardest_first(jet)].astype(np.float64)
        jet[:, 3] = np.linalg.norm(jet[:, :3], axis=1) if massless else jet[:, 3]
        np.testing.assert_allclose(ours["vectors"], unit * jet, 1e-5, 1e-5 * unit)


def test_atlas_top_tagging_files_in_either_unit(tmp_path):
    for unit in (1, 1000):
        with h5py.File(tmp_path / f"{unit}.h5", "w") as file:
            for k, name in enumerate(["pt", "eta", "phi", "E"]):
                file[f"fjet_clus_{name}"] = SLOTS[:, :, k] * (unit if k in (0, 3) else 1)
            file["labels"], file["weights"] = np.arange(COUNT) % 2.0, np.full(COUNT, 0.5)
    assert_holds_the_jets(loader.Particles(tmp_path / "1.h5"))
    batch = loader.Jets(tmp_path / "1.h5").head(2).batch()
    assert (batch.labels.dtype, batch.labels.tolist(), batch.weights.tolist()) == (
        torch.int64,
        [0, 1],
        [0.5] * 2,
    )
    with pytest.warns(match="seem to be in MeV"):
        assert_holds_the_jets(loader.Particles(tmp_path / "1000.h5"), unit=1000)
    define = {name: (lambda x: x / 1000, [name]) for name in ("fjet_clus_pt", "fjet_clus_E")}
    assert_holds_the_jets(loader.Particles(tmp_path / "1000.h5", define=define))


def test_atlas_flavour_tagging_files_with_nan_in_unused_slots(tmp_path):
    tracks = np.zeros((COUNT, 40), [(name, "f4") for name in ("pt", "eta", "phi", "d0")] + [("valid", "?")])
    tracks["valid"] = SLOTS[:, :, 0] > 0
    for k, name in enumerate(("pt", "eta", "phi", "d0")):
        tracks[name] = np.where(tracks["valid"], SLOTS[:, :, k], np.nan)
    jets = np.array([(i, 0, i % 3) for i in range(COUNT)], [("pt", "f4"), ("eta", "f4"), ("flavour", "i4")])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["jets"], file["tracks"] = jets, tracks
    columns = {name: f"tracks/{name}" for name in ("pt", "eta", "phi")}
    for options in ({}, {"jets": "jets", "particles": "tracks"}, {"columns": columns, "valid": "valid"}):
        particles = loader.Particles(
            tmp_path, label="flavour", features=["d0"], jet_features="jets/pt", **options
        )
        assert_holds_the_jets(particles, massless=True)
        assert particles[5]["features"][:, 0].tolist() == JETS[5][hardest_first(JETS[5]), 3].tolist()
        assert particles.where(pc.field("jets/pt") > 117).batch().jet_features.tolist() == [[118], [119]]
        assert len(loader.Jets(tmp_path, **options)[5]["tree"]) == 2 * len(JETS[5]) - 1
    with pytest.raises(loader.DataError, match=r"'tracks/pt' is NaN.*valid="):
        loader.Particles(tmp_path, columns=columns).batch()


def test_jetnet_files_keep_their_own_axis(tmp_path):
    rng = np.random.default_rng(0)
    slots = np.dstack(
        [rng.normal(0, 0.1, (9, 30, 2)), np.sort(rng.random((9, 30)) / 30)[:, ::-1], np.ones((9, 30))]
    )
    slots[:, 20:, 3] = 0
    with h5py.File(tmp_path / "t.hdf5", "w") as file:
        file["particle_features"], file["jet_features"] = slots, np.arange(36.0).reshape(9, 4)
    batch = loader.Particles({tmp_path / "t.hdf5": 2}, jet_features="jet_features").batch()
    np.testing.assert_allclose(batch.points, slots[:, :20, :2], 1e-6)
    np.testing.assert_allclose(
        batch.features[..., 2], np.maximum((np.log(slots[:, :20, 2]) + 4.7) * 0.7, -5), 0, 1e-6
    )
    assert (batch.jet_features[1].tolist(), batch.labels[1]) == ([4, 5, 6, 7], 2)
    assert len(loader.Jets(tmp_path)[0]["tree"]) == 39


@pytest.mark.parametrize("last", [{}, {"mass": 0}, {"energy": "d"}])
def test_polar_columns_with_energy_or_with_nothing(last):
    data = {name: SLOTS[:, :, k] for k, name in enumerate("abcd")}
    particles = loader.Particles(data, columns={"pt": "a", "eta": "b", "phi": "c", **last})
    assert_holds_the_jets(particles, massless="energy" not in last)


# Stores.


def fixture_source():
    jets = random_particles(1, 4, 5)
    offsets = {
        name: [kinematic(jet)[:, k] + 0.01 for jet in jets]
        for name, k in (("part_deta", 5), ("part_dphi", 6))
    }
    data = table(
        jets,
        part_d0val=[jet[:, 0] / 50 for jet in jets],
        jet_pt=[90.0] * 4,
        jet_energy=[200.0] * 4,
        **offsets,
    )
    names = ["log_pt_share", "number", "tanh_d0val", "deta"]
    return loader.Particles(
        data, features=names, max_particles=3, jet_features="jet_pt", keep="jet_energy", weight="jet_pt"
    )


def test_a_store_of_version_1_opens():
    stored = loader.Particles(FIXTURE)
    assert stored.feature_names == fixture_source().feature_names
    ours, expected = vars(stored.batch("fixed")), vars(fixture_source().batch("fixed"))
    assert ours.pop("layout") == expected.pop("layout")
    torch.testing.assert_close(ours, expected)


def test_a_store_gives_the_same_batches_augmented_or_not_and_other_features_too(tmp_path):
    pq.write_table(table(wide=[[1.0, 2.0]] * COUNT), tmp_path / "a.parquet", row_group_size=25)
    wide = {"pair": lambda label: np.c_[label, -label]}
    sources = [fixture_source(), loader.Particles(tmp_path / "a.parquet", jet_features="pair", define=wide)]
    for particles in sources:
        particles.augmented(drop=0.5).save(tmp_path / "store", overwrite=True)
        stored = pickle.loads(pickle.dumps(loader.Particles(tmp_path / "store")))
        for change in ({}, {"rotate": True, "drop": 0.2}):
            both = [loader.BatchLoader(d.augmented(**change), shuffle=False) for d in (stored, particles)]
            assert contents(both[0]) == contents(both[1])
    particles.select([7, 90]).save(tmp_path / "store", overwrite=True)
    stored = loader.Particles(tmp_path / "store", features=["dphi"], max_particles=2)
    assert stored.locate(1) == (str(tmp_path / "a.parquet"), 90)
    assert delivered([stored.batch()])[1][1].tolist() == JETS[90][hardest_first(JETS[90])[:2]].tolist()
    np.testing.assert_array_equal(
        loader.Jets(tmp_path / "store")[0]["content"], loader.Jets(table())[7]["content"]
    )
    with pytest.raises(loader.DataError, match="no saved per-particle value 'number'"):
        loader.Particles(tmp_path / "store", features=["number"])


def test_a_store_places_outputs_in_the_original_lists_whatever_is_kept_of_it(tmp_path):
    jets = [np.array([[1.0, 0, 0, 1], [0, 0, 0, 0], [3, 0, 0, 3]])]
    loader.Particles(table(jets, run=[7]), keep=["part_number", "run"]).save(tmp_path)
    batches = loader.BatchLoader(loader.Particles(tmp_path, keep="run"), threads=0)
    found = loader.predict(lambda batch: {"particles.px": batch.vectors[..., 0]}, batches)
    assert found["particles.px"].to_pylist() == [[1, None, 3]]


def test_a_store_of_a_later_version_is_refused(tmp_path):
    data = pa.ipc.open_file(FIXTURE / "particles.arrow").read_all()
    ((key, text),) = data.schema.metadata.items()
    data = data.replace_schema_metadata({key: json.dumps(json.loads(text) | {"made": {"version": 2}})})
    with pa.ipc.new_file(tmp_path / "particles.arrow", data.schema) as file:
        file.write_table(data)
    with pytest.raises(loader.DataError, match=r"format version 2.*Upgrade"):
        loader.Particles(tmp_path)
