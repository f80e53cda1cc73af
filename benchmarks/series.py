"""Graph series: the time of a batch against a plain copy, and memory against the size of the series."""

import tempfile
from pathlib import Path

import numpy as np

import loader
from benchmarks.measure import batch_bytes, drain, finish, peak_megabytes, plain_copy, race, report

# The sizes of METR-LA.
NODES, STEPS, DIMENSIONS, EDGES = 207, 34_272, 2, 1_722
WINDOW, BATCH_SIZE = 12, 64
FORECAST = {"window": WINDOW, "horizon": 12, "missing": 0}

# The user's array is the same in both runs, so the difference is what the loader holds for the series.
_FROM_MEMORY = """
import sys
import loader
from benchmarks import series

graph = series.traffic(series.EDGES)
part = {**graph, "observations": graph["observations"][:, : int(sys.argv[1])]}
with series.batches_of(loader.GraphSeries(part, window=series.WINDOW), threads=0) as batches:
    series.drain(batches)
"""
_FROM_A_FILE = """
import sys
import loader
from benchmarks import series

dataset = loader.GraphSeries(sys.argv[1], graph=series.roads(), **series.FORECAST)
with series.batches_of(dataset, layout="packed", threads=0) as batches:
    series.drain(batches)
"""


def traffic(edges):
    random = np.random.default_rng(0)
    return {
        "observations": random.standard_normal((NODES, STEPS, DIMENSIONS), np.float32),
        "edges": random.integers(0, NODES, (edges, 2)),
    }


def speeds(steps):
    """A wide table like METR-LA's, with 8% of the readings missing."""
    import pandas as pd

    random = np.random.default_rng(0)
    values = random.uniform(20, 70, (steps, NODES)) * (random.random((steps, NODES)) > 0.08)
    return pd.DataFrame(values, pd.date_range("2012-03-01", periods=steps, freq="5min"))


def roads():
    random = np.random.default_rng(0)
    return (random.permutation(NODES**2) < EDGES).reshape(NODES, NODES) * random.uniform(
        0.1, 1, (NODES, NODES)
    )


def batches_of(dataset, **options):
    return loader.BatchLoader(dataset, batch_size=BATCH_SIZE, device="cpu", **options)


def speed(title, dataset, series_bytes, layout="padded"):
    """The copy is of the bytes that a batch really holds, so shared edges count once."""
    scaler = loader.fit_scaler(dataset, "zscore")
    with (
        batches_of(dataset, layout=layout, threads=0) as plain,
        batches_of(dataset, layout=layout, threads=0, scaler=scaler) as scaled,
        batches_of(dataset, layout=layout, scaler=scaler) as threaded,
    ):
        sizes = [batch_bytes(batch) for batch in plain]
        times = race(
            {
                "copy": plain_copy(sizes, series_bytes),
                "in the caller": lambda: drain(plain),
                "in the caller, scaled": lambda: drain(scaled),
                "in the background, scaled": lambda: drain(threaded),
            },
            rounds=5,
        )
    copy = times.pop("copy")
    report(f"{title}: a plain copy of a batch's {sizes[0] / 1e6:.1f} MB", copy / len(sizes) * 1e6, "us")
    for name, seconds in times.items():
        report(f"{title}: a batch {name}", seconds / copy, "x copy")


def windows(edges):
    graph = traffic(edges)
    speed(f"{edges:,} edges", loader.GraphSeries(graph, window=WINDOW), graph["observations"].nbytes)


def forecasts(layout):
    dataset = loader.GraphSeries(speeds(STEPS), graph=roads(), **FORECAST)
    speed(f"METR-LA, {layout}", dataset, 4 * STEPS * NODES, layout)


def memory():
    short = 200
    held = peak_megabytes(_FROM_MEMORY, STEPS) - peak_megabytes(_FROM_MEMORY, short)
    series = NODES * (STEPS - short) * DIMENSIONS * 4 / 2**20
    report(f"memory for a series of {series:.0f} MiB", held / series, "x series", at_most=1.5)

    with tempfile.TemporaryDirectory() as folder:
        peaks = []
        for steps in (STEPS, short):
            path = Path(folder, f"{steps}.h5")
            speeds(steps).to_hdf(path, key="df")
            peaks.append(peak_megabytes(_FROM_A_FILE, path))
    series = NODES * (STEPS - short) * 4 / 2**20
    report(
        f"memory for METR-LA's {series:.0f} MiB, from HDF5",
        (peaks[0] - peaks[1]) / series,
        "x series",
        at_most=1.5,
    )


def main():
    windows(EDGES)
    windows(0)  # So few bytes that the fixed cost of making tensors shows.
    forecasts("packed")
    forecasts("padded")
    memory()


if __name__ == "__main__":
    finish(main)
