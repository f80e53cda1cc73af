"""Train a transformer with pair features, a small particle network and TreeNiN, on one augmented split.

python examples/train_particle_tagger.py
python examples/train_particle_tagger.py jets/*.parquet            # labels in the files, 1 for top
python examples/train_particle_tagger.py --predict new.parquet     # with the saved model, and no training

The transformer pays for each pair of slots, so it takes batches by budget and runs them in parts by size.
The other two take fixed shapes, which a GPU replays. At the end, a new process scores the files of --predict,
or else some of the test jets, with the saved transformer.
"""

import argparse
import sys
from pathlib import Path

import saving
import torch
from set_transformers import POOL_SCALE, PairTransformer
from sklearn.metrics import roc_auc_score
from torch import nn
from train_top_tagger import labels_and_scores, make_step
from treenin import TreeNiN

import loader


class InParts(PairTransformer):
    """Each part of a batch is trimmed to its own longest jet. With layer norm, that changes no result."""

    def forward(self, batch):
        return loader.by_size(super().forward, batch)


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
        weights = batch.particle_mask[..., None] / POOL_SCALE
        particles = self.alone(batch.features)
        jets = (particles * weights).sum(dim=1, keepdim=True)
        particles = self.together(particles + self.context(jets))
        return self.head((particles * weights).sum(dim=1)).squeeze(1)


def train(name, network, parts, arguments, **batching):
    """The model, its scaler, and the test jets' logits by ascending id."""
    training, validation, test = parts
    scaler, eager = loader.fit_scaler(training), batching["layout"] != "fixed"
    augmented = training.augmented(rotate=True, reflect=True, smear=0.02, drop=0.02)

    with loader.BatchLoader(augmented, validation, scaler=scaler, seed=arguments.seed, **batching) as batches:
        model = network(len(scaler.scale)).to(batches.device)
        step, schedule = make_step(model, batches.device, eager=eager)
        score = torch.no_grad()(model)
        score = score if eager else loader.graphed(score)
        for epoch in range(1, arguments.epochs + 1):
            loss = torch.stack([step(batch) for batch in batches]).mean()
            schedule.step()
            auc = roc_auc_score(*labels_and_scores(score, batches.validation))
            print(f"{name}, epoch {epoch:2}: loss {loss:.4f}, validation AUC {auc:.4f}")

    with loader.BatchLoader(test, scaler=scaler, **batching) as batches:
        logits = loader.predict(lambda batch: {"logit": score(batch)}, batches)["logit"].to_numpy()
    return model, scaler, logits


def predict(files, folder, budget=8192, output="particle_scores.parquet"):
    weights, scaler, recipe = saving.load(folder)
    jets = loader.reopen(recipe, files)
    model = InParts(len(jets.feature_names)).eval()
    model.load_state_dict(weights)
    with loader.BatchLoader(jets, budget=budget, scaler=scaler) as batches:
        model.to(batches.device)
        loader.predict(lambda batch: {"score": model(batch).sigmoid()}, batches, to=output)
    print(f"wrote {len(jets):,} scores to {output}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files, globs or folders with labels 0 and 1")
    parser.add_argument("--max-particles", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--budget", type=int, default=2048, help="particles in a batch of the transformer")
    parser.add_argument("--batch-size", type=int, default=64, help="jets in a batch of the other two")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--model", type=Path, default="particle_model", help="the folder to save the model in"
    )
    parser.add_argument("--predict", nargs="+", help="files to write particle_scores.parquet for")
    arguments = parser.parse_args()
    if arguments.predict and not arguments.files:
        predict(arguments.predict, arguments.model)
        return
    torch.manual_seed(arguments.seed)

    source = arguments.files or loader.sample_jets().locate(0)[0]
    particles = loader.Particles(source, max_particles=arguments.max_particles)
    if particles.labels is None or set(particles.labels.tolist()) != {0, 1}:
        sys.exit("The jets need the labels 0 (QCD) and 1 (top).")
    # One source and one seed give all three the same test jets, so their logits can be added.
    clouds = particles.split(0.6, 0.2, 0.2, seed=arguments.seed)
    trees = loader.Jets(source, features="lund").split(0.6, 0.2, 0.2, seed=arguments.seed)
    by_budget = {"budget": arguments.budget, "layout": "padded"}
    fixed = {"batch_size": arguments.batch_size, "layout": "fixed"}

    test, logits = clouds[2], {}
    model, scaler, logits["transformer"] = train("transformer", InParts, clouds, arguments, **by_budget)
    saving.save(arguments.model, model, scaler, particles)
    *_, logits["particles"] = train("particles", ParticleFlow, clouds, arguments, **fixed)
    *_, logits["trees"] = train("trees", TreeNiN, trees, arguments, **fixed)
    logits["all"] = sum(logits.values())
    for name, found in logits.items():
        print(f"{name}: test AUC {roc_auc_score(test.labels, found):.4f}")

    store = arguments.model / "test_jets"
    if not arguments.predict:
        test.head(500, per_class=True).save(store, overwrite=True)
    saving.predict_in_new_process(__file__, arguments.model, arguments.predict or [store])


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
