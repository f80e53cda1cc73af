"""Batches from trees that are already built, against a plain copy and against torch_geometric."""

import argparse
import statistics
from functools import partial

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import loader
from benchmarks.jets import BATCH, jet_files, plain_trees
from benchmarks.measure import (
    RELEASE_0_1,
    ROOT,
    batch_bytes,
    drain,
    finish,
    in_new_process,
    plain_copy,
    race,
    report,
)

LAYOUTS = ("padded", "fixed", "packed")
PEER_JETS = 4096
# Timed together, so that what the queue holds at the start counts for little.
EPOCHS = 5
THROUGH_THE_QUEUE = f"""
import statistics, sys, timeit, loader
batches = loader.BatchLoader(loader.Jets(sys.argv[2:]), batch_size={BATCH}, layout=sys.argv[1], device="cpu")
timer = timeit.Timer("for _ in batches: pass", "import gc; gc.enable()", globals=vars())
print(statistics.median(timer.repeat(9, {EPOCHS})))
"""


def drain_epochs(batches):
    for _ in range(EPOCHS):
        drain(batches)


def speedup_over_release(layout):
    """Each release in a process of its own, in turns."""

    def seconds(checkout):
        return float(*in_new_process(THROUGH_THE_QUEUE, layout, *jet_files(), checkout=checkout))

    return statistics.median(seconds(RELEASE_0_1) / seconds(ROOT) for _ in range(5))


def graph_of(tree):
    inner = (tree["tree"][:, 0] >= 0).nonzero()[0]
    edges = torch.stack([torch.tensor(tree["tree"][inner].ravel()), torch.tensor(inner.repeat(2))])
    return Data(x=torch.tensor(tree["content"]), edge_index=edges, y=torch.tensor([tree["label"]]))


def plot(rates, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="jets a second, on one core, at batch 128")
    colours = ["#1f6fb2" if name.startswith("level") else "#aaaaaa" for name in rates]
    axes.bar_label(axes.barh(list(rates), list(rates.values()), color=colours), fmt="{:,.0f}", padding=3)
    axes.set_xlim(right=4 * max(rates.values()))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="draw the rates in this file")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    jets = loader.Jets(jet_files())
    make = partial(loader.BatchLoader, jets, batch_size=BATCH, device="cpu")
    inline = {layout: make(layout=layout, threads=0) for layout in LAYOUTS}
    sizes = {layout: [batch_bytes(batch) for batch in batches] for layout, batches in inline.items()}
    for layout in LAYOUTS:
        copy = plain_copy(sizes[layout] * EPOCHS, source_bytes=sum(sizes["packed"]))
        with make(layout=layout) as queued:
            times = race({"copy": copy, "queue": partial(drain_epochs, queued)})
        report(f"{layout}, through the queue", EPOCHS * len(jets) / times["queue"], "jets/s")
        report("  over a copy of its own bytes", times["queue"] / times["copy"], "x")
        if RELEASE_0_1 and layout != "padded":
            report("  as fast as 0.1.0", speedup_over_release(layout), "x", at_least=1.5)

    # On one core each: neither has a thread or a process to help it.
    graphs = [graph_of(tree) for tree in plain_trees(jets.split(PEER_JETS / len(jets))[0])]
    loaders = {"torch_geometric": DataLoader(graphs, BATCH, shuffle=True)}
    loaders |= {f"level-loader, {layout}": batches for layout, batches in inline.items()}
    times = race({name: partial(drain, batches) for name, batches in loaders.items()})
    rates = {name: len(jets if name.startswith("level") else graphs) / times[name] for name in loaders}
    for name, rate in rates.items():
        report(f"{name}, on one core", rate, "jets/s")
    if arguments.plot:
        plot(rates, arguments.plot)


if __name__ == "__main__":
    finish(main)
