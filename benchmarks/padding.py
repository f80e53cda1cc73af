"""What padding costs: examples trained a second, end to end, and the AUC that is reached.

Each way of batching trains the same model from the same seeds. Batches that are sorted by length are built
beforehand, which is in their favour.
"""

import argparse
import random
import statistics
import time
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import loader
from benchmarks.jets import jet_files
from benchmarks.measure import finish, on_one_core, report

from set_transformers import DEPTH, WIDTH, Block, PairTransformer, masked_attention  # isort: skip
from treenin import weighted_loss  # isort: skip

JET_BATCH, SEQUENCE_BATCH = 128, 128


class SequenceTransformer(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.embed, self.head = nn.Linear(features, WIDTH), nn.Linear(WIDTH, 1)
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))

    def forward(self, batch):
        steps, mask = self.embed(batch.steps.features), batch.steps.mask
        for block in self.blocks:
            steps = block(steps, masked_attention(mask[:, None, None]))
        return self.head((steps * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).squeeze(1)


def sequences(count):
    """Log-normal lengths about a median of 90. The class shifts the values by a fifth of their spread."""
    rng = np.random.default_rng(0)
    lengths, labels = rng.lognormal(4.5, 1, count).astype(int).clip(1, 4096), rng.integers(2, size=count)
    values = rng.standard_normal(lengths.sum()) + np.repeat(labels - 0.5, lengths) / 5
    table = pa.table({"steps_x": pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], values), "y": labels})
    return loader.Table(table, label="y", collections={"steps": loader.Collection("x")})


class SortedByLength:
    """Batches of jets of like length, in a new order for each epoch."""

    def __init__(self, jets, batch_size, scaler, device, seed):
        ids = jets.ids[jets.batch("packed").offsets.diff().argsort(stable=True)]
        parts = np.split(ids, range(batch_size, len(ids), batch_size))
        self.batches = [jets.select(part).batch(scaler=scaler).to(device) for part in parts]
        self.rng = random.Random(seed)

    def __iter__(self):
        return iter(self.rng.sample(self.batches, len(self.batches)))


def trained(network, batches, test, groups, epochs, device):
    """The seconds of training and the test scores. With `groups`, batches run in parts by size."""
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, max(epochs - 1, 1))
    began = time.perf_counter()
    for _ in range(epochs):
        for batch in batches:
            optimizer.zero_grad()
            # As a plain function, a model with batch norm is not warned of.
            logits = loader.by_size(partial(model), batch, groups) if groups else model(batch)
            loss = weighted_loss(logits, batch)
            loss.backward()
            optimizer.step()
        schedule.step()
    loss.item()  # It waits for the device.
    seconds = time.perf_counter() - began
    score = partial(loader.by_size, model.eval(), groups=groups) if groups else model.eval()
    scores = loader.predict(lambda batch: {"score": score(batch)}, test)
    return seconds, scores["score"].to_numpy()


def compare(title, data, network, ways, batch_size, epochs, seeds, device, target=None):
    """`ways` has a name for each pair of a loader's keywords, or "sorted", and a number of groups."""
    train, test = data.split(0.75, 0.25)
    scaler, found = loader.fit_scaler(train), {name: [] for name in ways}
    shared = {"scaler": scaler, "device": device}
    testing = loader.BatchLoader(test, batch_size=batch_size, **shared)
    first = next(iter(testing))
    for groups in (1, 4):  # The loader's kernels and torch's are loaded before the timing.
        loader.by_size(partial(network().to(device)), first, groups).sum().backward()
    for seed in range(seeds):
        for name, (options, groups) in ways.items():
            torch.manual_seed(seed)
            if options == "sorted":
                batches = SortedByLength(train, batch_size, seed=seed, **shared)
            else:
                batches = loader.BatchLoader(train, seed=seed, **options, **shared)
            seconds, scores = trained(network, batches, testing, groups, epochs, device)
            found[name].append((epochs * len(train) / seconds, roc_auc_score(test.labels, scores)))
    means = {name: list(map(statistics.mean, zip(*runs, strict=True))) for name, runs in found.items()}
    for name, (rate, auc) in means.items():
        report(f"{title}, {name}: AUC {auc:.4f}", rate, "examples/s")
    (padded_rate, padded_auc), (rate, auc) = means["padded"], means["by_size"]
    report("  by_size, over padding to the longest", rate / padded_rate, "x", at_least=target)
    if target:
        report("  the AUC that it loses, in thousandths", 1000 * (padded_auc - auc), at_most=2)


def run(device, jets, epochs, seeds, targets=(1.5, 4)):
    particles = loader.Particles(jet_files()).head(jets // 2, per_class=True)
    rows, budget = {"batch_size": JET_BATCH}, {"budget": 8192}
    ways = {"padded": (rows, 0), "by_size": (rows, 4), "sorted by length": ("sorted", 0)}
    shared = {"epochs": epochs, "seeds": seeds, "device": device}
    layer_norm, batch_norm = partial(PairTransformer, 7), partial(PairTransformer, 7, nn.BatchNorm1d)
    more = ways | {"by_size, budget": (budget, 4)}
    compare("jets", particles, layer_norm, more, JET_BATCH, **shared, target=targets[0])
    compare("with batch norm", particles, batch_norm, ways, JET_BATCH, **shared)
    rows = {"batch_size": SEQUENCE_BATCH}
    ways, shared = {"padded": (rows, 0), "by_size": (rows, 4)}, shared | {"seeds": 1}
    network, data = partial(SequenceTransformer, 1), sequences(max(jets // 8, 16))
    compare("sequences", data, network, ways, SEQUENCE_BATCH, **shared, target=targets[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, default=8000)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    on_one_core(partial(run, torch.device("cpu"), arguments.jets, arguments.epochs, arguments.seeds))()


if __name__ == "__main__":
    finish(main)
