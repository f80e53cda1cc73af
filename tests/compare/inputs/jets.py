"""Jets as particles, in each layout that is found by name, and in files of events."""

from itertools import pairwise

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from tests.compare.inputs import formats

JETS, SLOTS = 64, 14
JETCLASS = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
PARTICLE_TYPES = ("ChargedHadron", "NeutralHadron", "Photon", "Electron", "Muon")


class Sample:
    """Random jets. `slots` has (jets, slots) arrays that are 0 where `valid` is false."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        shape = (JETS, SLOTS)
        self.valid = np.arange(SLOTS) < rng.integers(1, SLOTS + 1, (JETS, 1))
        pt = rng.exponential(30, shape) + 0.5
        deta, dphi = rng.normal(0, 0.3, (2, *shape))
        eta, phi = rng.uniform(-2, 2, (JETS, 1)) + deta, rng.uniform(-3, 3, (JETS, 1)) + dphi
        mass = rng.choice([0, 0.14, 0.94], shape)
        kinds = rng.integers(0, 5, shape)
        slots = {
            "px": pt * np.cos(phi),
            "py": pt * np.sin(phi),
            "pz": pt * np.sinh(eta),
            "energy": np.hypot(pt * np.cosh(eta), mass),
            "pt": pt,
            "eta": eta,
            "phi": phi,
            "mass": mass,
            "deta": deta,
            "dphi": dphi,
            "charge": rng.integers(-1, 2, shape),
            "pid": rng.choice([211, -211, 22, 13, -11, 130], shape),
            **{name: rng.normal(0, 0.7, shape) for name in ("d0val", "d0err", "dzval", "dzerr")},
            **{f"is{name}": kinds == number for number, name in enumerate(PARTICLE_TYPES)},
        }
        self.slots = {name: values * self.valid for name, values in slots.items()}
        self.per_jet = {
            "label": np.sort(rng.integers(0, 2, JETS)),
            "x": rng.normal(size=JETS).astype(np.float32),
            "w": rng.uniform(0.2, 3, JETS),
            "event": rng.integers(0, 25, JETS),
        }

    def rows(self, name):
        return [values[valid] for values, valid in zip(self.slots[name], self.valid, strict=True)]

    def table(self, names, prefix="part_", dtype=np.float32, **columns):
        lists = {prefix + name: formats.lists(self.rows(name), dtype) for name in names}
        return pa.table(lists | self.per_jet | columns)


def write(folder):
    cartesian = ["px", "py", "pz", "energy", "charge"]
    formats.in_every_container(folder / "lists", Sample(0).table(cartesian))
    formats.parquet(folder / "polar.parquet", Sample(1).table(["pt", "eta", "phi", "mass", "charge"], ""))
    formats.parquet(folder / "named.parquet", Sample(2).table(["pt", "eta", "phi", "charge"], "Cand_"))
    for number, dtype in enumerate([np.float32, np.float64]):
        formats.parquet(
            folder / "parts" / f"{number}.parquet", Sample(3 + number).table(cartesian, dtype=dtype)
        )
    _write_jetclass(folder, Sample(5), cartesian)
    _write_padded(folder, Sample(6))
    _write_events(folder, Sample(7))


def _write_jetclass(folder, jets, cartesian):
    names = [*cartesian, "deta", "dphi", "d0val", "d0err", "dzval", "dzerr"]
    names += [f"is{name}" for name in PARTICLE_TYPES]
    columns = {f"label_{name}": np.arange(JETS) % 3 == number for number, name in enumerate(JETCLASS)}
    columns |= {f"jet_{name}": jets.slots[name].sum(1).astype(np.float32) for name in ("pt", "energy")}
    table = jets.table(names, **columns).drop_columns("label")
    formats.ttree(folder / "jetclass.root", table)
    formats.parquet(folder / "jetclass.parquet", table)


def _write_padded(folder, jets):
    slots, label = jets.slots, jets.per_jet["label"]
    parts = {"E": "energy", "PX": "px", "PY": "py", "PZ": "pz"}
    wide = {f"{name}_{slot}": slots[part][:, slot] for slot in range(SLOTS) for name, part in parts.items()}
    frame = pd.DataFrame(wide | jets.per_jet).rename(columns={"label": "is_signal_new"})
    frame.to_hdf(folder / "reference.h5", key="table", format="table")
    frame.to_parquet(folder / "reference.parquet", row_group_size=20)
    stacked = np.stack([slots[name] for name in ("pt", "eta", "phi", "pid")], axis=2)
    np.savez(folder / "energyflow.npz", X=stacked, y=label.astype(float))
    with h5py.File(folder / "atlas.h5", "w") as file:
        for name, part in {"pt": "pt", "eta": "eta", "phi": "phi", "E": "energy"}.items():
            file.create_dataset(f"fjet_clus_{name}", data=slots[part].astype(np.float32), compression="gzip")
        file.update(labels=label, weights=jets.per_jet["w"])
    with h5py.File(folder / "flavour.h5", "w") as file:
        tracks = {name: np.where(jets.valid, slots[name], np.nan) for name in ("pt", "eta", "phi", "charge")}
        file["tracks"] = np.rec.fromarrays([*tracks.values(), jets.valid], names=[*tracks, "valid"])
        file["jets"] = pd.DataFrame(jets.per_jet).to_records(index=False)
    with h5py.File(folder / "jetnet.h5", "w") as file:
        shares = slots["pt"] / slots["pt"].sum(1, keepdims=True)
        file["particle_features"] = np.stack([slots["deta"], slots["dphi"], shares, jets.valid], axis=2)


def _write_events(folder, jets):
    bounds = np.r_[0, np.resize([2, 0, 1, 3], 42).cumsum()]
    rows = {name: jets.rows(name) for name in ("pt", "eta", "phi", "mass", "charge")}
    indexed, nested = [], []
    for number, (start, stop) in enumerate(pairwise(bounds)):
        own = {f"Jet_{name}": jets.per_jet[name][start:stop].tolist() for name in ("label", "x")}
        own |= {"event": number, "w": 1 + number / 10}
        lists = {f"Cand_{name}": [row.tolist() for row in rows[name][start:stop]] for name in rows}
        owners = [jet for jet, row in enumerate(lists["Cand_pt"]) for _ in row]
        index = {"JetCand_jetIdx": owners, "JetCand_pFCandsIdx": list(range(len(owners)))[::-1]}
        flat = {name: [value for row in by_jet for value in row][::-1] for name, by_jet in lists.items()}
        indexed.append(own | index | flat)
        nested.append(own | lists)
    formats.in_every_container(folder / "events", pa.Table.from_pylist(indexed))
    formats.parquet(folder / "nested.parquet", pa.Table.from_pylist(nested))
