"""Batches from trees that are already built, against a plain copy and against other loaders."""

import argparse
from functools import partial

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import loader
from benchmarks.jets import BATCH, jet_files, plain_batch, plain_trees
from benchmarks.measure import batch_bytes, drain, plain_copy, race, report

OTHERS_JETS = 4096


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

    jets = loader.Jets(jet_files())
    make = partial(loader.BatchLoader, jets, batch_size=BATCH, device="cpu")
    loaders = {layout: make(layout=layout, threads=0) for layout in ("padded", "fixed", "packed")}
    sizes = [batch_bytes(batch) for batch in loaders["padded"]]
    stored = sum(batch_bytes(batch) for batch in loaders["packed"])
    copies = {"copy": plain_copy(sizes, stored), "cached copy": plain_copy(sizes, 0)}
    times = race(copies | {layout: partial(drain, batches) for layout, batches in loaders.items()}, 15)
    report("a plain copy of a padded batch's bytes", len(jets) / times["copy"], "jets/s")
    report("the same, from a source that stays in the cache", len(jets) / times["cached copy"], "jets/s")
    for layout in loaders:
        report(f"{layout}, in the caller", len(jets) / times[layout], "jets/s")
        report("  over the copy", times[layout] / times["copy"], "x", at_most=3 if layout == "padded" else 2)
        report("  over the cached copy", times[layout] / times["cached copy"], "x")
    for layout in loaders:
        with make(layout=layout) as threaded:
            seconds = (
                race({layout: lambda threaded=threaded: [drain(threaded) for _ in range(5)]})[layout] / 5
            )
        report(f"{layout}, through the reader thread", len(jets) / seconds, "jets/s")

    trees = plain_trees(jets.split(OTHERS_JETS / len(jets))[0])
    others = {
        "plain Python": torch.utils.data.DataLoader(trees, BATCH, shuffle=True, collate_fn=plain_batch),
        "torch_geometric": DataLoader([graph_of(tree) for tree in trees], BATCH, shuffle=True),
    }
    rates = {
        name: len(trees) / race({name: partial(drain, other)}, 3)[name] for name, other in others.items()
    }
    for name, rate in rates.items():
        report(name, rate, "jets/s")
    if arguments.plot:
        plot(
            rates | {f"level-loader, {layout}": len(jets) / times[layout] for layout in loaders},
            arguments.plot,
        )


if __name__ == "__main__":
    main()
