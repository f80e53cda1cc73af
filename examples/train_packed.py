"""Train a transformer on packed particles in one fixed shape, so that it is compiled once and replayed.

python examples/train_packed.py
python examples/train_packed.py jets/*.parquet --budget 8192 --compile     # labels in the files, 1 for top

On a GPU it uses torch's variable-length attention. Elsewhere it uses a block-diagonal mask, whose cost grows
with the square of the budget.
"""

import argparse

import torch
from set_transformers import PackedTransformer
from sklearn.metrics import roc_auc_score
from train_top_tagger import labels_and_scores, make_step

import loader


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files, globs or folders with labels 0 and 1")
    parser.add_argument("--budget", type=int, default=1024, help="particles in a batch")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="use torch.compile: slow to start")
    arguments = parser.parse_args()
    torch.manual_seed(0)

    train, validation = loader.Particles(arguments.files or loader.sample_jets().locate(0)[0]).split(0.8, 0.2)
    scaler = loader.fit_scaler(train)
    options = {"budget": arguments.budget, "layout": "fixed", "scaler": scaler}
    with loader.BatchLoader(train, validation, **options) as batches:
        model = PackedTransformer(len(scaler.scale)).to(batches.device)
        step, schedule = make_step(model, batches.device, arguments.compile)  # It is wrapped in graphed.
        score, shapes = loader.graphed(torch.no_grad()(model)), set()
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                step(batch)
                shapes.add((len(batch.ids), len(batch.features)))
            schedule.step()
            auc = roc_auc_score(*labels_and_scores(score, batches.validation))
            print(f"epoch {epoch}: validation AUC {auc:.4f}, rows and particles so far {sorted(shapes)}")


if __name__ == "__main__":
    main()
