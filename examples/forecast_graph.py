"""Forecast the next step of a series on a graph, and compare that with repeating the last value.

python examples/forecast_graph.py                   # waves on a ring, made here
python examples/forecast_graph.py chickenpox.json   # or a folder of CSV files
"""

import argparse

import numpy as np
import torch
from torch import nn

import loader


def waves(nodes: int, random: np.random.Generator, steps: int = 600) -> dict[str, np.ndarray]:
    """A ring on which every node passes most of its value to the next, with noise."""
    values = np.zeros((nodes, steps, 1))
    for t in range(1, steps):
        before = values[:, t - 1]
        values[:, t] = 0.35 * before + 0.6 * np.roll(before, 1, axis=0) + random.normal(size=(nodes, 1))
    ring = np.arange(nodes)
    return {"observations": 50 + 10 * values, "edges": np.stack([ring, np.roll(ring, -1)], axis=1)}


class Forecaster(nn.Module):
    """Predicts a node's next value from its own past and the mean past of the nodes that point at it."""

    def __init__(self, history: int, dimensions: int, hidden: int = 32) -> None:
        super().__init__()
        inputs = 2 * history * dimensions
        self.linear = nn.Linear(inputs, dimensions)
        self.correction = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, dimensions))

    def forward(self, past: loader.Batch) -> torch.Tensor:
        """(B, N, d), from a batch of `history` steps."""
        own = past.observations.permute(1, 2, 0, 3).flatten(2)
        senders, receivers = past.edges[..., None].expand(-1, -1, -1, own.shape[-1]).unbind(2)
        real = past.edge_mask[..., None].expand_as(senders).float()
        total = torch.zeros_like(own).scatter_add(1, receivers, own.gather(1, senders) * real)
        degree = torch.zeros_like(own).scatter_add(1, receivers, real)
        inputs = torch.cat([own, total / degree.clamp(min=1)], dim=-1)
        return self.linear(inputs) + self.correction(inputs)


@torch.no_grad()
def errors(model: Forecaster, batches, scaler: loader.Scaler) -> list[float]:
    """The mean absolute error of the model and of the last value, in the data's own units."""
    total, count = 0, 0
    for batch in batches:
        guesses = torch.stack([model(batch.slice(0, -1)), batch.observations[-2]])
        misses = scaler.inverse_transform(guesses) - scaler.inverse_transform(batch.observations[-1])
        total += misses.abs().mean(-1)[:, batch.center_mask].sum(1)  # False for padding and filler rows.
        count += batch.center_mask.sum()
    return (total / count).tolist()


def main(arguments: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="*", help="JSON files, or folders of CSV files")
    parser.add_argument("--history", type=int, default=6, help="steps that a forecast is made from")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    random = np.random.default_rng(0)

    source = options.source or [waves(nodes, random) for nodes in (12, 20, 30)]
    series = loader.GraphSeries(source, window=options.history + 1)
    train, validation = series.split(0.8, 0.2)
    scaler = loader.fit_scaler(train, "zscore")
    print(series)

    with loader.BatchLoader(train, validation, batch_size=32, scaler=scaler) as batches:
        model = Forecaster(options.history, len(scaler.scale)).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        for epoch in range(options.epochs):
            for batch in batches:
                misses = model(batch.slice(0, -1)) - batch.observations[-1]
                loss = misses[batch.center_mask].square().sum() / batch.center_mask.sum().clamp(min=1)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            ours, last_value = errors(model, batches.validation, scaler)
            print(
                f"epoch {epoch + 1}: validation error {ours:.3f}, repeating the last value {last_value:.3f}"
            )
        return errors(model, batches.validation, scaler)


if __name__ == "__main__":
    main()
