"""Train a small particle network beside the TreeNiN tree network: one source, one split, both augmented.

python examples/train_particle_tagger.py
python examples/train_particle_tagger.py jets/*.parquet     # labels in the files, 1 for top
"""

import argparse
import sys

import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from train_top_tagger import labels_and_scores, make_step
from treenin import TreeNiN

import loader


class ParticleFlow(nn.Module):
    """Deep sets, twice: each particle is embedded, and then again in view of its whole jet."""

    def __init__(self, features, width=48):
        super().__init__()
        self.alone = nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.context = nn.Linear(width, width)
        self.together = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        # Multiplying by the mask keeps every shape fixed, which indexing with it would not.
        weights = batch.particle_mask[..., None] / 16
        particles = self.alone(batch.features)
        jets = (particles * weights).sum(dim=1, keepdim=True)
        particles = self.together(particles + self.context(jets))
        return self.head((particles * weights).sum(dim=1)).squeeze(1)


def train(name, dataset, network, arguments):
    """The test jets' labels and scores, by ascending id."""
    train, validation, test = dataset.split(0.6, 0.2, 0.2, seed=arguments.seed)
    scaler = loader.fit_scaler(train)
    augmented = train.augmented(rotate=True, reflect=True, smear=0.02, drop=0.02)
    batching = {"batch_size": arguments.batch_size, "layout": "fixed", "scaler": scaler}

    with loader.BatchLoader(augmented, validation, seed=arguments.seed, **batching) as batches:
        model = network(len(scaler.scale)).to(batches.device)
        step, schedule = make_step(model, batches.device)  # It is wrapped in loader.graphed.
        score = loader.graphed(torch.no_grad()(model))
        for epoch in range(1, arguments.epochs + 1):
            loss = torch.stack([step(batch) for batch in batches]).mean()
            schedule.step()
            auc = roc_auc_score(*labels_and_scores(score, batches.validation))
            print(f"{name}, epoch {epoch:2}: loss {loss:.4f}, validation AUC {auc:.4f}")

    with loader.BatchLoader(test, shuffle=False, **batching) as batches:
        results = [(batch.ids, score(batch)) for batch in batches]
    ids, scores = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
    return test.labels, scores[ids >= 0][ids[ids >= 0].argsort()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files, globs or folders with labels 0 and 1")
    parser.add_argument("--max-particles", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)

    source = arguments.files or loader.sample_jets().locate(0)[0]
    particles = loader.Particles(source, max_particles=arguments.max_particles)
    if particles.labels is None or set(particles.labels.tolist()) != {0, 1}:
        sys.exit("The jets need the labels 0 (QCD) and 1 (top).")
    labels, by_particles = train("particles", particles, ParticleFlow, arguments)
    _, by_trees = train("trees", loader.Jets(source, features="lund"), TreeNiN, arguments)

    # One source and one seed give both the same test jets, so their scores can be added.
    for name, scores in {
        "particles": by_particles,
        "trees": by_trees,
        "both": by_particles + by_trees,
    }.items():
        print(f"{name}: test AUC {roc_auc_score(labels, scores):.4f}")


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
