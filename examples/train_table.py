"""Train a small classifier on a table: by default scikit-learn's handwritten digits.

python examples/train_table.py
python examples/train_table.py events*.root --label is_signal --columns pt eta mass
"""

import argparse
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

import loader


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--label", default="label", help="a column of class numbers, from 0")
    parser.add_argument("--columns", nargs="+", help="the features; by default all other columns")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()

    if arguments.files:
        table = loader.Table(arguments.files, label=arguments.label, columns=arguments.columns)
    else:
        pixels, digits = load_digits(return_X_y=True)
        table = loader.Table(pixels, label=digits)
    print(table)
    classes = 1 + max(int(row["label"]) for row in table.head(1, per_class=True))
    train, validation = table.split(0.8, 0.2)

    torch.manual_seed(0)
    with loader.BatchLoader(train, validation, scaler=loader.fit_scaler(train, "zscore")) as batches:
        layers = [nn.Flatten(), nn.Linear(len(table.feature_names), 128), nn.ReLU(), nn.Linear(128, classes)]
        model = nn.Sequential(*layers).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                losses = nn.functional.cross_entropy(model(batch.features), batch.labels, reduction="none")
                optimizer.zero_grad()
                (losses * batch.weights).mean().backward()  # A filler row has weight 0.
                optimizer.step()
            with torch.no_grad():
                right = [(model(b.features).argmax(dim=1) == b.labels)[b.mask] for b in batches.validation]
            print(f"epoch {epoch}: validation accuracy {torch.cat(right).float().mean():.3f}")


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
