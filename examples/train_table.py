"""Train a classifier on a table with categories, gaps and text labels, and predict on a second file.

python examples/train_table.py --churn
python examples/train_table.py customers.csv --label left --categorical plan town --predict new.csv
python examples/train_table.py events*.root --label is_signal --columns pt eta mass
python examples/train_table.py --predict newer.csv     # with the saved model, and no training

--churn makes up two files of customers. Without it or any file, the data is scikit-learn's digits.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import saving
import torch
from sklearn.datasets import load_digits
from torch import nn

import loader

WIDTH = 128


class Classifier(nn.Module):
    def __init__(self, table):
        super().__init__()
        features, vocabulary = len(table.feature_names), table.vocabulary
        self.linear = nn.Linear(features, WIDTH) if features else None
        # Row 0 is for missing and unknown values. It stays zero, so they add nothing.
        self.embeddings = nn.ModuleList(nn.Embedding(len(v) + 1, WIDTH, 0) for v in vocabulary.values())
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, len(table.classes)))

    def forward(self, batch):
        # Embeddings start with a variance of 1, and would drown the numbers if they were not scaled down.
        parts = [embed(batch.categories[:, k]) / 4 for k, embed in enumerate(self.embeddings)]
        return self.head(sum(parts, self.linear(batch.features.flatten(1)) if self.linear else 0))


def train(table, epochs, folder):
    print(table)
    training, validation = table.split(0.8, 0.2)
    scaler = loader.fit_scaler(training, "zscore") if table.feature_names else None

    torch.manual_seed(0)
    with loader.BatchLoader(training, validation, scaler=scaler) as batches:
        model = Classifier(table).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
        for epoch in range(1, epochs + 1):
            for batch in batches:
                losses = nn.functional.cross_entropy(model(batch), batch.labels, reduction="none")
                optimizer.zero_grad()
                (losses * batch.weights).mean().backward()  # A filler row has weight 0.
                optimizer.step()
            with torch.no_grad():
                right = [(model(b).argmax(dim=1) == b.labels)[b.mask] for b in batches.validation]
            print(f"epoch {epoch}: validation accuracy {torch.cat(right).float().mean():.3f}")
    saving.save(folder, model, scaler, table)


def predict(files, folder, output="predictions.parquet"):
    """The files need no labels. They may have further columns, another order, and new categories."""
    weights, scaler, recipe = saving.load(folder)
    table = loader.reopen(recipe, files)
    model, names = Classifier(table).eval(), [f"probability_{name}" for name in table.classes]
    model.load_state_dict(weights)

    def probabilities(batch):
        return dict(zip(names, model(batch).softmax(dim=1).T, strict=True))

    with loader.BatchLoader(table, scaler=scaler) as batches:
        model.to(batches.device)
        loader.predict(probabilities, batches, to=output)
    print(f"wrote {len(table):,} predictions to {output}")


def customers(rows, seed):
    """Made-up customers, who leave mostly for their plan and town. Other seeds have other towns too."""
    rng = np.random.default_rng(seed)
    plan, town = rng.integers(3, size=rows), rng.integers(20 + seed, size=rows)
    joined, bill = 1.7e9 + rng.uniform(0, 3e7, rows), rng.normal(50, 15, rows)
    urge = 2 * (plan - 1) + 2 * np.cos(town) + (bill - 50) / 15 + rng.normal(0, 0.5, rows)
    columns = {
        "plan": pa.array(np.array(["plus", "family", "basic"])[plan], mask=rng.random(rows) < 0.03),
        "town": [f"town {number}" for number in town],
        "joined": joined,
        "bill": pa.array(bill.round(2), mask=rng.random(rows) < 0.1),
        "label": np.where(urge > 0, "left", "stayed"),
    }
    return pa.table(columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--label", default="label", help="a column of class names or numbers")
    parser.add_argument("--columns", nargs="+", help="the features; by default all other columns")
    parser.add_argument("--categorical", nargs="+", help="the columns that hold categories")
    parser.add_argument("--predict", nargs="+", help="files to write predictions.parquet for")
    parser.add_argument("--model", type=Path, default="table_model", help="the folder to save the model in")
    parser.add_argument("--churn", action="store_true", help="make up files to train and predict on")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()

    folder, source, label, new = arguments.model, arguments.files, arguments.label, arguments.predict
    if new and not source and not arguments.churn:
        predict(new, folder)
        return

    folder.mkdir(parents=True, exist_ok=True)
    if arguments.churn:
        source, new, arguments.categorical = folder / "old.csv", [folder / "new.csv"], ["plan", "town"]
        pyarrow.csv.write_csv(customers(4000, 0), source)
        pyarrow.csv.write_csv(customers(1000, 1).select(["bill", "town", "joined", "plan"]), new[0])
    elif not source:
        images, digits = load_digits(return_X_y=True)
        source, label, new = images[:-200], digits[:-200], [folder / "new.npy"]
        np.save(new[0], images[-200:])
    options = {"columns": arguments.columns, "categorical": arguments.categorical, "nan": "center"}
    train(loader.Table(source, label=label, classes=True, **options), arguments.epochs, folder)
    if new:
        saving.predict_in_new_process(__file__, folder, new)


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
