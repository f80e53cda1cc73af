"""Reading no more than is needed: a few of many branches, remote files, samples, and defined columns."""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import uproot
from fsspec.implementations.local import LocalFileSystem

import loader
from benchmarks.measure import drain, finish, race, report

RANDOM = np.random.default_rng(0)


def epoch(table, **options):
    with loader.BatchLoader(table, batch_size=4096, device="cpu", threads=0, **options) as batches:
        drain(batches)


def write_tree(path, columns, basket):
    with uproot.recreate(path, compression=uproot.LZ4(1)) as file:
        file.mktree("t", dict.fromkeys(columns, "f4"))
        for start in range(0, len(next(iter(columns.values()))), basket):
            file["t"].extend({name: values[start : start + basket] for name, values in columns.items()})


def wide_tree(folder):
    """Both sides open the file anew each time, on one core."""
    path, names = folder / "wide.root", [f"b{i}" for i in range(800)]
    write_tree(path, dict.fromkeys(names, RANDOM.random(32_000, "f4")), 1000)
    times = race(
        {
            "uproot": lambda: uproot.open(f"{path}:t").arrays(names[:3], library="np"),
            "loader": lambda: epoch(loader.Table(path, columns=names[:3])),
        },
        3,
    )
    report("3 of 800 branches: uproot's open and read", 1000 * times["uproot"], "ms")
    report("  opening and an epoch, over that", times["loader"] / times["uproot"], "x", at_most=3)


def remote_files(folder):
    """Bytes asked of fsspec, from opening to the end of an epoch in four chunks."""
    columns = {f"c{i}": RANDOM.random(500_000, "f4") for i in range(10)}
    used = ["c1", "c4", "c8"]
    stored = {}
    for name, options in {"plain.h5": {}, "gzip.h5": {"compression": "gzip", "chunks": (50_000,)}}.items():
        with h5py.File(folder / name, "w") as file:
            datasets = {
                key: file.create_dataset(key, data=values, **options) for key, values in columns.items()
            }
            stored[name] = sum(datasets[key].id.get_storage_size() for key in used)
    write_tree(folder / "a.root", columns, 20_000)
    with uproot.open(f"{folder}/a.root:t") as tree:
        stored["a.root"] = sum(tree[key].compressed_bytes for key in used)
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=20_000)
    footer = pq.read_metadata(folder / "a.parquet")
    groups = map(footer.row_group, range(footer.num_row_groups))
    stored["a.parquet"] = sum(g.column(int(key[1:])).total_compressed_size for g in groups for key in used)

    sizes, cat = [], LocalFileSystem.cat_file

    def counted(*arguments, **options):
        sizes.append(len(data := cat(*arguments, **options)))
        return data

    for name, size in stored.items():
        sizes.clear()
        with mock.patch.object(LocalFileSystem, "cat_file", counted):
            epoch(loader.Table((folder / name).as_uri(), columns=used), chunk_size=125_000)
        report(
            f"remote {name}: bytes fetched, over the 3 of 10 columns in use",
            sum(sizes) / size,
            "x",
            at_most=2,
        )


def bytes_read():
    """By this process so far. Linux only."""
    return int(Path("/proc/self/io").read_text().split()[1])


def scaler_sample(folder):
    """50,000 jets out of 100 files of one row group, in four classes. The survey's reads count too."""
    jets = 41_000
    momenta = {f"part_{name}": RANDOM.random(3 * jets, "f4") for name in ("px", "py", "pz")}
    momenta["part_energy"] = sum(momenta.values())
    offsets = np.arange(0, 3 * jets + 1, 3, dtype="i4")
    columns = {name: pa.ListArray.from_arrays(offsets, values) for name, values in momenta.items()}
    paths = [folder / f"part{i:03}.parquet" for i in range(100)]
    for i, path in enumerate(paths):
        pq.write_table(pa.table(columns | {"y": np.full(jets, i // 25)}), path, use_dictionary=["y"])
    particles = loader.Particles(paths, label="y")
    loader.fit_scaler(particles.head(10))  # Imports are reads too.
    before = bytes_read()
    loader.fit_scaler(particles)
    share = (bytes_read() - before) / sum(path.stat().st_size for path in paths)
    report("fit_scaler on a 1.2% sample: the share of the files' bytes read", 100 * share, "%", at_most=25)


def definitions():
    """What a definition adds to an epoch over its stored result, against its formula on whole columns."""
    count = 2_000_000
    counts = RANDOM.poisson(6, count)
    pt = ak.unflatten(RANDOM.random(counts.sum(), "f4"), counts)
    x, y = RANDOM.random((2, count))
    data = pa.table({"x": x, "y": y, "pt": ak.to_arrow(pt, extensionarray=False)})

    def mass(x, y):
        return np.sqrt(2 * x * y * (np.cosh(x - y) - np.cos(x + y)))

    def total(pt):
        return ak.sum(pt[pt > 0.3], axis=1)

    cases = {
        "numpy": (mass, partial(mass, x, y)),
        "awkward": (total, partial(total, pt)),
        "pyarrow": (pc.atan2(pc.field("x"), pc.field("y")), partial(pc.atan2, data["x"], data["y"])),
    }
    for name, (formula, alone) in cases.items():
        stored = loader.Table({"z": np.asarray(alone())})
        defined = loader.Table(data, columns="z", define={"z": formula})
        times = race(
            {"alone": alone, "stored": partial(epoch, stored), "defined": partial(epoch, defined)}, 9
        )
        added = (times["defined"] - times["stored"]) / times["alone"]
        report(f"define, {name}: time added to an epoch, over the formula alone", added, "x", at_most=1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        wide_tree(Path(folder))
        remote_files(Path(folder))
        scaler_sample(Path(folder))
    definitions()


if __name__ == "__main__":
    finish(main)
