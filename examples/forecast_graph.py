"""Forecast 12 steps from 12 on a graph with gaps in its readings, and compare that with the last value.

python examples/forecast_graph.py                   # road speeds, made here
python examples/forecast_graph.py chickenpox.json   # or a folder of CSV files
python examples/forecast_graph.py metr-la.h5 --graph adj_mx.pkl --missing 0
python examples/forecast_graph.py sales.csv --time week --columns north south   # no graph
"""

import argparse
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn

import loader

STEPS_A_DAY = 288


def roads(random: np.random.Generator, sensors: int = 16, days: int = 5) -> tuple[np.ndarray, dict]:
    """Speeds (T, N) on a ring road, and its graph. Jams travel round it, and 0 is a sensor that is down."""
    steps = days * STEPS_A_DAY
    jams = np.zeros((steps, sensors))
    for t in range(1, steps):
        jams[t] = 0.68 * jams[t - 1] + 0.3 * np.roll(jams[t - 1], 1) + random.normal(size=sensors)
    day = np.arange(steps) / STEPS_A_DAY % 1
    speeds = random.uniform(45, 65, sensors) + 10 * np.cos(4 * np.pi * day)[:, None] + 2 * jams
    down = np.repeat(random.random((steps // 6, sensors)) < 0.08, 6, axis=0)
    ring = np.arange(sensors)
    graph = {"edges": np.stack([ring, np.roll(ring, -1)], axis=1), "time_attrs": day}
    return np.where(down, 0, speeds), graph


def last_value(batch: loader.Batch) -> torch.Tensor:
    """(n, d): each node's latest reading, scaled. It is 0, the scaler's centre, if the window has none."""
    steps = torch.arange(len(batch.observed), device=batch.observed.device)[:, None, None]
    return batch.observations.gather(0, (batch.observed * steps).amax(0, keepdim=True))[0]


class Forecaster(nn.Module):
    """Predicts a node's change from its own past, that of the nodes upstream, and the time of day."""

    def __init__(self, history: int, horizon: int, dimensions: int, hidden: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear((2 * history + 1) * dimensions + 4, hidden)
        self.hops = nn.ModuleList(nn.Linear(2 * hidden, hidden) for _ in range(2))
        self.read_out = nn.Linear(hidden, horizon * dimensions)

    def forward(self, batch: loader.Batch) -> torch.Tensor:
        """(H, n, d), scaled, from a packed batch."""
        last = last_value(batch)
        past = torch.cat([batch.observations, batch.observed]).transpose(0, 1).flatten(1)
        day = last.new_zeros(len(batch.ids)) if batch.time_attrs is None else batch.time_attrs[-1, :, 0]
        angles = 2 * torch.pi * torch.stack([day, 2 * day], dim=1)[batch.window_index]
        state = self.embed(torch.cat([past, last, angles.sin(), angles.cos()], dim=1)).relu()
        senders, receivers = batch.edge_index
        degree = torch.zeros_like(last[:, :1]).index_add(0, receivers, torch.ones_like(last[senders, :1]))
        for hop in self.hops:
            upstream = torch.zeros_like(state).index_add(0, receivers, state[senders]) / degree.clamp(min=1)
            state = state + hop(torch.cat([state, upstream], dim=1)).relu()
        return last + self.read_out(state).unflatten(1, (-1, last.shape[1])).transpose(0, 1)


def absolute_errors(
    scaled: torch.Tensor, batch: loader.Batch, scaler: loader.Scaler
) -> tuple[torch.Tensor, torch.Tensor]:
    """The sum of the absolute errors in the data's own units, and the number of targets that are not gaps."""
    counted = batch.targets_observed & batch.center_mask[:, None]
    by_node = scaled.reshape(-1, *scaler.scale.shape)  # A scaler for each node needs an axis of nodes.
    errors = (scaler.inverse_transform(by_node).view_as(scaled) - batch.targets).abs()
    return (errors * counted).sum(), counted.sum()


@torch.no_grad()
def masked_mae(predict: Callable, batches: Iterable[loader.Batch], scaler: loader.Scaler) -> float:
    totals, counts = zip(*(absolute_errors(predict(batch), batch, scaler) for batch in batches), strict=True)
    return float(sum(totals) / sum(counts))


def main(arguments: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="*", help="wide tables, JSON files, or folders of CSV files")
    parser.add_argument("--graph", help="a wide table's edge list or matrix")
    parser.add_argument("--columns", nargs="+", help="a wide table's nodes; by default all its readings")
    parser.add_argument("--time", nargs="+", help="its column of times, or a date and a time of day")
    parser.add_argument(
        "--missing", type=float, default=np.nan, help="the value that marks a gap in the files"
    )
    parser.add_argument("--history", type=int, default=12, help="steps that a forecast is made from")
    parser.add_argument("--horizon", type=int, default=12, help="steps to forecast")
    parser.add_argument("--per-node", action="store_true", help="scale each node on its own")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)

    source, graph, missing = options.source, options.graph, options.missing
    if not source:
        (source, graph), missing = roads(np.random.default_rng(0)), 0
    series = loader.GraphSeries(
        source,
        columns=options.columns,
        time=options.time,
        graph=graph,
        window=options.history,
        horizon=options.horizon,
        missing=missing,
    )
    train, validation = series.split(0.8, 0.2)
    scaler = loader.fit_scaler(train, "zscore", per_node=options.per_node)
    print(series)

    with loader.BatchLoader(train, validation, batch_size=32, layout="packed", scaler=scaler) as batches:
        model = Forecaster(options.history, options.horizon, scaler.scale.shape[-1]).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        baseline = masked_mae(last_value, batches.validation, scaler)
        for epoch in range(options.epochs):
            for batch in batches:
                total, count = absolute_errors(model(batch), batch, scaler)
                optimizer.zero_grad()
                (total / count.clamp(min=1)).backward()
                optimizer.step()
            error = masked_mae(model, batches.validation, scaler)
            print(f"epoch {epoch + 1}: masked MAE {error:.3f}, repeating the last value {baseline:.3f}")
        return [masked_mae(model, batches.validation, scaler), baseline]


if __name__ == "__main__":
    main()
