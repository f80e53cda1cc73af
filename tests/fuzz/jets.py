"""Odd momenta through clustering, grooming and augmentation; damaged events; damaged stores of particles."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import loader
from tests.fuzz.checks import use
from tests.fuzz.damage import damaged_store, damaged_table, odd_floats, pick, some
from tests.particles.plain import delivered
from tests.trees.plain import MOMENTA, jet_table, random_particles

INDEXED = {"jets": "Jet", "particles": "Cand", "index": "JetCand"}


def odd_jets(rng):
    """With extreme values, twins, particles along the beam or at rest, and sums that cancel."""
    jets = []
    for jet in random_particles(rng.integers(2**31), 3, pick(rng, 2, 6, 40)):
        opposite, beam, rest = (jet * factors for factors in ([-1, -1, -1, 1], [0, 0, 1, 1], [0, 0, 0, 1]))
        jet = np.r_[pick(rng, jet, jet, beam, rest), pick(rng, jet[:0], jet[:0], jet, opposite, beam, rest)]
        scale = pick(rng, *[1.0] * 6, 1e-300, 1e-160, 1e-40, 1e15, 1e27)
        jets.append(odd_floats(rng, jet) if rng.random() < 0.4 else jet.astype(np.float64) * scale)
    return jets


def perhaps_augmented(rng, dataset):
    changes = some(rng, rotate=[True], reflect=[True], smear=[0.1, 1.0], drop=[0.3, 0.999])
    return dataset.augmented(**changes) if changes and rng.random() < 0.7 else dataset


def odd_momenta_as_trees(rng, folder):
    options = some(
        rng,
        algorithm=["kt", "ca", "antikt"],
        radius=[1e-3, 0.5],
        features=["kinematic", "lund", "lundnet", "momentum"],
        soft_drop=[(0.1, 0), (0.4, 2), (0.1, -1), (0.0, 50, 1e-3)],
        kt_min=[1e-9, 1.0, 1e9],
    )
    use(rng, perhaps_augmented(rng, loader.Jets(jet_table(odd_jets(rng)), **options)))


def odd_momenta_as_particles(rng, folder):
    jets, most, columns = odd_jets(rng), pick(rng, 1, 5, 99), {}
    if rng.random() < 0.4:
        columns = {
            name: [odd_floats(rng, jet[:, 0] * 0) for jet in jets] for name in ("part_deta", "part_dphi")
        }
        columns |= {name: odd_floats(rng, [50, 60, 70]) for name in ("jet_pt", "jet_energy")}
    particles = loader.Particles(jet_table(jets, **columns), max_particles=most)
    for number, found in delivered(use(rng, particles)):
        assert len(found) == min(jets[number][:, :3].any(axis=1).sum(), most)
    use(rng, perhaps_augmented(rng, particles))


def odd_polar_columns(rng, folder):
    names, sizes = ("pt", "eta", "phi", pick(rng, "mass", "energy")), rng.integers(1, 5, 3)
    lists = {name: [odd_floats(rng, rng.random(size)) for size in sizes] for name in names}
    lists["good"] = [rng.random(size) < 0.7 for size in sizes]
    dataset = pick(rng, loader.Jets, loader.Particles)
    jets = dataset(damaged_table(rng, pa.table(lists)), **some(rng, valid=["good"]))
    use(rng, perhaps_augmented(rng, jets), ["padded", "packed"])


def _open_events(rng, folder, table, **options):
    """The px of each jet's particles."""
    pq.write_table(table, folder / "events.parquet", row_group_size=pick(rng, 1, 2, 9))
    source = pick(rng, table, folder / "events.parquet")
    options |= some(rng, keep=["event", "Jet_pt"], weight=["event"])
    particles = loader.Particles(source, max_particles=99, **options)
    found = dict(delivered(use(rng, particles)))
    use(rng, loader.Jets(source, **options))
    return [Counter(found[number][:, 0].tolist()) for number in range(len(particles))]


def _px_of(particles):
    """Those of zero momentum are dropped."""
    return Counter(float(np.float32(particle[0])) for particle in particles if any(particle[:3]))


def indexed_events(rng, folder):
    rows = []
    for event, jet in enumerate(random_particles(rng.integers(2**31), 4, 5)):
        count = rng.integers(3) if event else 1
        rows.append(
            {f"Cand_{name[5:]}": jet[:, k].tolist() for k, name in enumerate(MOMENTA)}
            | {"JetCand_jetIdx": rng.integers(-1, count, len(jet)).tolist()}
            | {"JetCand_pFCandsIdx": rng.permutation(len(jet)).tolist()}
            | {"Jet_pt": [1.0] * count, "event": event}
        )
    table = damaged_table(rng, pa.Table.from_pylist(rows))
    found = _open_events(rng, folder, table, **INDEXED)
    if table.num_columns < len(rows[0]):  # Another column may then count the jets, or they are massless.
        return
    expected = [
        _px_of(
            [row[f"Cand_{name[5:]}"][at] for name in MOMENTA]
            for owner, at in zip(row["JetCand_jetIdx"] or (), row["JetCand_pFCandsIdx"] or (), strict=True)
            if owner == jet and at >= 0
        )
        for row in table.to_pylist()
        for jet in range(len(row["Jet_pt"] or ()))
    ]
    assert found == expected


def nested_events(rng, folder):
    events = [random_particles(rng.integers(2**31), count, 4) for count in (1, *rng.integers(3, size=3))]
    lists = {
        name: [[jet[:, k].tolist() for jet in jets] for jets in events] for k, name in enumerate(MOMENTA)
    }
    table = pa.table({**lists, "Jet_pt": [[1.0] * len(jets) for jets in events], "event": range(4)})
    damaged = damaged_table(rng, table)
    found = _open_events(rng, folder, damaged, **some(rng, jets=["Jet"]))
    # An event is passed over unread if the column that counts its jets has none, so those counts must stand.
    if damaged.schema == table.schema and damaged["Jet_pt"] == table["Jet_pt"]:
        rows = [row for row in damaged.to_pylist() if row["Jet_pt"] and row["part_px"]]
        by_jet = [[jet or () for row in rows for jet in row[name]] for name in MOMENTA]
        assert found == [_px_of(zip(*jet, strict=True)) for jet in zip(*by_jet, strict=True)]


def saved_particles(rng, folder):
    jets = random_particles(rng.integers(2**31), 4, 4)
    per_particle = {f"part_{name}": [jet[:, 0] / 99 for jet in jets] for name in ("charge", "deta", "dphi")}
    table = jet_table(jets, **per_particle, jet_pt=[9.0] * 4, jet_energy=[9.0] * 4, sort=list("abab"))
    options = some(
        rng, features=[["log_pt", "charge"]], jet_features=[["jet_pt"]], label=["sort"], keep=["sort"]
    )
    path = damaged_store(rng, loader.Particles(table, max_particles=3, **options), folder)
    dataset = pick(rng, loader.Particles, loader.Particles, loader.Jets)(path)
    use(rng, perhaps_augmented(rng, dataset), ["padded", "packed"])


TARGETS = [
    odd_momenta_as_trees,
    odd_momenta_as_particles,
    odd_polar_columns,
    indexed_events,
    nested_events,
    saved_particles,
]
