"""Graph series: the time of a batch against a plain copy, and memory against the size of the series."""

import numpy as np

import loader
from benchmarks.measure import batch_bytes, drain, peak_megabytes, plain_copy, race, report

NODES, STEPS, DIMENSIONS, EDGES = 207, 34_000, 2, 1_722
WINDOW, BATCH_SIZE = 12, 64

# The user's array is the same in both runs, so the difference is what the loader holds for the series.
_ONE_EPOCH = """
import sys
import loader
from benchmarks import series

graph = series.traffic(series.EDGES)
part = {**graph, "observations": graph["observations"][:, : int(sys.argv[1])]}
with series.batches_of(loader.GraphSeries(part, window=series.WINDOW), threads=0) as batches:
    series.drain(batches)
"""


def traffic(edges):
    """Random data with the sizes of a city's road sensors."""
    random = np.random.default_rng(0)
    return {
        "observations": random.standard_normal((NODES, STEPS, DIMENSIONS), np.float32),
        "edges": random.integers(0, NODES, (edges, 2)),
    }


def batches_of(dataset, **options):
    return loader.BatchLoader(dataset, batch_size=BATCH_SIZE, device="cpu", **options)


def speed(edges, at_most):
    graph = traffic(edges)
    dataset = loader.GraphSeries(graph, window=WINDOW)
    scaler = loader.fit_scaler(dataset, "zscore")
    with (
        batches_of(dataset, threads=0) as plain,
        batches_of(dataset, threads=0, scaler=scaler) as scaled,
        batches_of(dataset, scaler=scaler) as threaded,
    ):
        sizes = [batch_bytes(batch) for batch in plain]
        times = race(
            {
                "copy": plain_copy(sizes, graph["observations"].nbytes),
                "in the caller": lambda: drain(plain),
                "in the caller, scaled": lambda: drain(scaled),
                "in the background, scaled": lambda: drain(threaded),
            },
            rounds=5,
        )
    copy = times.pop("copy")
    report(
        f"{edges:,} edges: a plain copy of a batch's {sizes[0] / 1e6:.1f} MB", copy / len(sizes) * 1e6, "us"
    )
    for name, seconds in times.items():
        report(f"{edges:,} edges: a batch {name}", seconds / copy, "x copy", at_most)


def memory():
    short = 200
    held = peak_megabytes(_ONE_EPOCH, STEPS) - peak_megabytes(_ONE_EPOCH, short)
    series = NODES * (STEPS - short) * DIMENSIONS * 4 / 2**20
    report(f"memory for a series of {series:.0f} MiB", held / series, "x series", at_most=1.5)


def main():
    speed(EDGES, at_most=2)
    speed(0, at_most=2)  # So few bytes that the fixed cost of making tensors shows.
    memory()


if __name__ == "__main__":
    main()
