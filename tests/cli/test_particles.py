from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import contents, one_batch
from tests.particles.test_events import EVENTS, INDEXED, ROWS, nested_table
from tests.trees.plain import jet_table, random_particles

JETS = random_particles(0, 60, 8)


def same(one, other):
    return type(one) is type(other) and contents([one_batch(one)]) == contents([one_batch(other)])


@pytest.fixture
def jets(run):
    pq.write_table(jet_table(JETS, label=np.arange(60) % 2, n=np.arange(60.0)), "jets.parquet")


@pytest.mark.parametrize(
    ("line", "dataset", "options"),
    [
        ("--kind particles", loader.Particles, {}),
        ("--max-particles 4 --features kinematic", loader.Particles, {"max_particles": 4}),
        ("--jet-features n", loader.Particles, {"jet_features": "n"}),
        ("--jet-features n --algorithm ca", loader.Jets, {"jet_features": "n", "algorithm": "ca"}),
        ("--features log_pt,deta", loader.Particles, {"features": ["log_pt", "deta"]}),
        ("--features deta --kind particles", loader.Particles, {"features": ["deta"]}),
        ("--features kinematic", loader.Jets, {}),
        ("--soft-drop 0.3,0 --algorithm ca", loader.Jets, {"soft_drop": (0.3, 0), "algorithm": "ca"}),
        ("--kt-min 2 --features lundnet", loader.Jets, {"kt_min": 2, "features": "lundnet"}),
    ],
)
def test_the_options_choose_between_clouds_and_trees(run, jets, line, dataset, options):
    assert same(run(f"inspect jets.parquet {line}").opened(), dataset("jets.parquet", **options))


def test_particles_are_counted_saved_and_timed(run, jets):
    assert run("convert jets.parquet -o store --max-particles 5").out == "saved 60 jets to store\n"
    output = run("inspect store --batch-size 60 --plot")
    sizes = np.minimum([len(jet) for jet in JETS], 5)
    assert output.line("particles").startswith(
        f"mean {sizes.mean():.1f}, from {sizes.min()} to 5, in 60 jets"
    )
    assert f"; {(sizes == 5).sum()} (" in output.line("particles")
    assert (
        f"fixed {one_batch(output.opened(), layout='fixed').particle_mask.float().mean():.0%}" in output.out
    )
    assert same(output.opened(), loader.Particles("jets.parquet", max_particles=5))
    assert Path("particles.png").exists()
    assert "jets/s" in run("bench store --layout fixed --epochs 1").out
    assert run("inspect store --features lund").line("open") == "loader.Jets('store', features='lund')"
    assert "does not apply" in run("bench jets.parquet --radius 1 --max-particles 5", status=1).err


def test_files_of_events(run):
    events = pa.Table.from_pylist(ROWS)
    pq.write_table(events, "indexed.parquet")
    pq.write_table(nested_table(), "nested.parquet")
    nano = events.rename_columns([name.replace("Cand_", "PFCands_") for name in events.column_names])
    pq.write_table(nano.append_column("PFCands_pt", nano["PFCands_px"]), "nano.parquet")
    wanted = loader.Particles("indexed.parquet", **INDEXED)
    for line in (
        "indexed.parquet --jets Jet --particles Cand --index JetCand",
        "nested.parquet",
        "nano.parquet",
    ):
        found = run(f"inspect {line} --max-particles 9").opened()
        assert len(found) == len(EVENTS)
        assert one_batch(found).particle_mask.tolist() == one_batch(wanted).particle_mask.tolist()


def test_pfnano_needs_no_option(run, shared):
    path = f"{shared / 'public/pfnano/pfnano.root'}:Events"
    output = run("inspect --kind particles", path)
    assert one_batch(output.opened()).particle_mask.sum(1)[:3].tolist() == [43, 51, 31]
    assert output.column("PFCands_pt")[0] == "list of float32"


def test_padded_arrays_are_known_for_jets(run):
    slots = np.random.default_rng(0).uniform(0.5, 1, (6, 3, 4)).astype(np.float32)
    tracks = np.ones((6, 3), [("pt", "f4"), ("eta", "f4"), ("phi", "f4"), ("valid", "?")])
    files = {
        "jetnet.h5": {"particle_features": np.ceil(slots), "jet_features": slots[:, 0]},
        "top.h5": {f"fjet_clus_{name}": slots[..., i] for i, name in enumerate(["pt", "eta", "phi", "E"])},
        "flavour.h5": {"jets": np.ones(6, [("pt", "f4")]), "tracks": tracks},
    }
    for name, arrays in files.items():
        with h5py.File(name, "w") as file:
            file.update(arrays)
        assert same(run(f"inspect {name}").opened(), loader.Jets(name))
