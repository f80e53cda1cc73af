"""Train on event-level ROOT files as they are: a derived column, a cut on the leading jet, a weight a file.

python examples/train_from_events.py [FOLDER]

The folder has signal*.root and background*.root, with `Jet_pt` and `MET_pt` in the tree `Events`, as NanoAOD
does. Without one, toy events are written to `toy_events`.
"""

import argparse
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.compute as pc
import torch
import uproot

import loader


def train(folder):
    files = {
        f"{folder}/signal*.root:Events": {"label": 1, "weight": 0.5},
        f"{folder}/background*.root:Events": {"label": 0, "weight": 1.5},
    }
    define = {"ht": lambda Jet_pt: ak.sum(Jet_pt, axis=1), "leading_pt": lambda Jet_pt: ak.firsts(Jet_pt)}
    events = loader.Table(files, columns=["MET_pt", "ht", "Jet_pt"], max_lengths={"Jet_pt": 4}, define=define)
    training, validation = events.where(pc.field("leading_pt") > 50).split(0.8, 0.2)
    batches = loader.BatchLoader(training, validation, scaler=loader.fit_scaler(training))
    torch.manual_seed(0)
    model = torch.nn.Linear(len(events.feature_names), 2, device=batches.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(1, 4):
        for batch in batches:
            losses = torch.nn.functional.cross_entropy(model(batch.features), batch.labels, reduction="none")
            optimizer.zero_grad()
            (losses * batch.weights).mean().backward()
            optimizer.step()
        with torch.no_grad():
            right = [(model(b.features).argmax(dim=1) == b.labels)[b.mask] for b in batches.validation]
        print(f"epoch {epoch}: validation accuracy {torch.cat(right).float().mean():.3f}")


def toy_events(folder, count=5000):
    """Signal has more and harder jets, and more missing momentum."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    for name, (jets, scale) in {"signal": (5, 70), "background": (2, 35)}.items():
        counts = random.poisson(jets, count)
        pt = ak.sort(ak.unflatten(20 + random.exponential(scale, counts.sum()), counts), ascending=False)
        with uproot.recreate(folder / f"{name}.root") as file:
            file.mktree("Events", {"Jet_pt": "var * float32", "MET_pt": "float32"})
            file["Events"].extend({"Jet_pt": pt, "MET_pt": random.exponential(scale, count)})
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?")
    train(parser.parse_args().folder or toy_events(Path("toy_events")))


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
