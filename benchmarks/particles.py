"""Particle clouds streamed from ROOT files shaped like JetClass: 16 lists, LZ4, batch 512, 128 particles.

To include weaver-core, set WEAVER_PYTHON to a Python that can import weaver.
"""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import uproot

import loader
from benchmarks.jets import jet_files
from benchmarks.measure import drain, finish, on_one_core, peak_megabytes, race, report

FILES, JETS, BASKET, BATCH, SLOTS, CHUNK = 4, 20_000, 1000, 512, 128, 20_000
FLAGS = ["isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]
LABELS = [
    f"label_{name}" for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
]
CHANGES = {"rotate": True, "reflect": True, "smear": 0.02, "drop": 0.05}

EPOCH = f"""
import sys, warnings, loader
warnings.filterwarnings("ignore", "The source reaches some files more than once")
particles = loader.Particles(sys.argv[1:], features="jetclass", max_particles={SLOTS})
batches = loader.BatchLoader(particles, batch_size={BATCH}, layout="fixed", chunk_size={CHUNK}, device="cpu")
for batch in batches:
    pass
"""
# weaver at its best: its own chunk loading, with a fetch as large as our chunk, and then one numpy gather for
# each input in place of its loop over examples. It runs an epoch on one core for each line that it reads.
WEAVERS_LOADER = f"""
import os, sys, torch
from weaver.utils import dataset
os.sched_setaffinity(0, {{min(os.sched_getaffinity(0))}})
files, step = sys.argv[2:], {CHUNK / (FILES * JETS)}
data = dataset.SimpleIterDataset({{"_": files}}, sys.argv[1], batch_size={BATCH}, name="train")
config = data._data_config
names = [*("_" + name for name in config.input_names), *config.label_names]
for line in sys.stdin:
    jets = 0
    for fetch in range(round(1 / step)):
        ranges = [(fetch * step, (fetch + 1) * step)] * len(files)
        table, order = dataset._load_next(config, files, ranges, data._sampler_options)
        for start in range(0, len(order), {BATCH}):
            batch = {{name: torch.from_numpy(table[name][order[start : start + {BATCH}]]) for name in names}}
            jets += len(batch["_features"])
    assert jets == {FILES * JETS} and batch["_features"].shape[1:] == (17, {SLOTS})
    print("an epoch", flush=True)
"""


def weavers_config():
    """The same four tensors, in weaver's terms. JSON is YAML too."""
    formulas = {
        "mask": "ak.ones_like(part_energy)",
        "pt": "np.hypot(part_px, part_py)",
        "log_pt": "np.log(pt)",
        "log_energy": "np.log(part_energy)",
        "log_pt_share": "np.log(pt / jet_pt)",
        "log_energy_share": "np.log(part_energy / jet_energy)",
        "delta_r": "np.hypot(part_deta, part_dphi)",
        "d0": "np.tanh(part_d0val)",
        "dz": "np.tanh(part_dzval)",
    }
    points = ["part_deta", "part_dphi"]
    features = [
        *(["log_pt", 1.7, 0.7], ["log_energy", 2.0, 0.7], ["log_pt_share", -4.7, 0.7]),
        *(["log_energy_share", -4.7, 0.7], ["delta_r", 0.2, 4.0]),
        *(f"part_{name}" for name in ("charge", *FLAGS)),
        *("d0", ["part_d0err", 0, 1, 0, 1], "dz", ["part_dzerr", 0, 1, 0, 1], *points),
    ]
    vectors = [f"part_{name}" for name in ("px", "py", "pz", "energy")]
    groups = {"features": features, "points": points, "vectors": vectors, "mask": ["mask"]}
    inputs = {
        name: {
            "length": SLOTS,
            "pad_mode": "constant",
            "vars": [[v, None] if isinstance(v, str) else v for v in group],
        }
        for name, group in groups.items()
    }
    labels = {"type": "simple", "value": LABELS}
    return json.dumps(
        {"new_variables": formulas, "preprocess": {"method": "manual"}, "inputs": inputs, "labels": labels}
    )


def write_like_jetclass(path, label):
    """Simulated momenta and charges, hardest first, with made-up identities and impact parameters."""
    rng, source = np.random.default_rng(label), pq.read_table(jet_files())
    jets = source.take(rng.integers(len(source), size=JETS))
    lists = [jets[f"part_{name}"].combine_chunks() for name in ("px", "py", "pz", "energy", "charge")]
    counts = lists[0].value_lengths().to_numpy()
    px, py, pz, energy, charge = (values.flatten().to_numpy() for values in lists)
    owner = np.repeat(np.arange(JETS), counts)
    order = np.lexsort((-np.hypot(px, py), owner))
    px, py, pz, energy, charge = (values[order] for values in (px, py, pz, energy, charge))
    jet_px, jet_py, jet_pz, jet_energy = (np.bincount(owner, values) for values in (px, py, pz, energy))
    jet_pt, charged, draw = np.hypot(jet_px, jet_py), charge != 0, rng.random(len(px))
    kind = np.where(charged, np.select([draw < 0.01, draw < 0.02], [3, 4]), np.where(draw < 0.2, 1, 2))
    flat = {"px": px, "py": py, "pz": pz, "energy": energy, "charge": charge}
    flat["deta"] = (np.arcsinh(pz / np.hypot(px, py)) - np.arcsinh(jet_pz / jet_pt)[owner]) * np.sign(jet_pz)[
        owner
    ]
    flat["dphi"] = np.angle((px + 1j * py) / (jet_px + 1j * jet_py)[owner])
    flat |= {f"{name}val": charged * rng.normal(0, 0.1, len(px)) for name in ("d0", "dz")}
    flat |= {f"{name}err": charged * rng.exponential(0.03, len(px)) for name in ("d0", "dz")}
    flat |= {name: kind == number for number, name in enumerate(FLAGS)}
    branches = {
        f"part_{name}": ak.unflatten(values.astype(np.int32 if name in FLAGS else np.float32), counts)
        for name, values in flat.items()
    }
    branches |= {"jet_pt": jet_pt.astype(np.float32), "jet_energy": jet_energy.astype(np.float32)}
    branches |= {name: np.full(JETS, number == label, np.int32) for number, name in enumerate(LABELS)}
    write_tree(path, branches, JETS, BASKET)


def write_tree(path, branches, jets, basket):
    with uproot.recreate(path, compression=uproot.LZ4(1)) as file:
        tree = file.mktree("tree", {name: ak.type(values).content for name, values in branches.items()})
        for start in range(0, jets, basket):
            tree.extend({name: values[start : start + basket] for name, values in branches.items()})


def bare_read(paths):
    """The branches that the batches need, a file at a time."""
    for path in paths:
        with uproot.open(path, array_cache=None) as file:
            file["tree"].arrays(filter_name=["part_*", "jet_*", "label_*"])


def epoch_seconds(view):
    """A loader works ahead, so it cannot take turns with another: each is timed alone, epoch after epoch."""
    with loader.BatchLoader(
        view, batch_size=BATCH, layout="fixed", chunk_size=CHUNK, device="cpu"
    ) as batches:
        return race({"": partial(drain, batches)}, 5)[""]


def weavers_epoch(process):
    print(file=process.stdin, flush=True)
    while (line := process.stdout.readline()) != "an epoch\n":
        assert line, "weaver has failed"


def compare_on_one_core(particles, paths, folder):
    """Without threads nothing is read ahead, so the loader can take turns with its peers."""
    options = {"batch_size": BATCH, "layout": "fixed", "chunk_size": CHUNK, "device": "cpu", "threads": 0}
    with ExitStack() as stack:
        batches = stack.enter_context(loader.BatchLoader(particles, **options))
        actions = {"ours": partial(drain, batches), "uproot's bare read": partial(bare_read, paths)}
        if python := os.environ.get("WEAVER_PYTHON"):
            Path(folder, "inputs.yaml").write_text(weavers_config(), encoding="utf-8")
            command = [python, "-c", WEAVERS_LOADER, Path(folder, "inputs.yaml"), *paths]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            actions["weaver-core"] = partial(weavers_epoch, stack.enter_context(process))
        times = race({name: on_one_core(action) for name, action in actions.items()}, 5)
    for name, seconds in times.items():
        report(f"one core: {name}", FILES * JETS / seconds, "jets/s")
    report(
        "  our time, divided by the bare read's",
        times["ours"] / times["uproot's bare read"],
        "x",
        at_most=1.7,
    )
    if "weaver-core" in times:
        report("  our rate, over weaver's", times["weaver-core"] / times["ours"], "x", at_least=2.5)


def main():
    total = FILES * JETS
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{label}.root")) for label in range(FILES)]
        for label, path in enumerate(paths):
            write_like_jetclass(path, label)
        particles = loader.Particles(paths, features="jetclass", max_particles=SLOTS)
        compare_on_one_core(particles, paths, folder)
        ours, augmented = epoch_seconds(particles), epoch_seconds(particles.augmented(**CHANGES))
        report("with threads: an epoch streamed from the files", total / ours, "jets/s")
        report("with all four built-in augmentations", total / augmented, "jets/s")
        report("  over the plain epoch", augmented / ours, "x", at_most=1.25)

        particles.save(Path(folder, "store"))
        report(
            "an epoch streamed from a store",
            total / epoch_seconds(loader.Particles(Path(folder, "store"))),
            "jets/s",
        )

        small, large = peak_megabytes(EPOCH, *paths), peak_megabytes(EPOCH, *paths * 10)
        report("peak memory, streamed", small, "MB")
        report("  at ten times the jets", large / small, "x", at_most=1.25)


if __name__ == "__main__":
    finish(main)
