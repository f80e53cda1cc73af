"""Train a torch_geometric network on packed batches of graphs, which it takes as they are.

python examples/train_graphs.py

The graphs are the shipped top and QCD jets. Each of a jet's hardest particles is a node, with an edge from
each of its nearest neighbours in (eta, phi). It needs `pip install torch-geometric`.
"""

import argparse
import sys

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import GINEConv, global_mean_pool

import loader


class Network(nn.Module):
    def __init__(self, node_features, edge_features, width=32):
        super().__init__()
        self.embed = nn.Linear(node_features, width)
        self.layers = nn.ModuleList(
            GINEConv(perceptron(width, width), edge_dim=edge_features, aggr="mean") for _ in range(2)
        )
        self.head = perceptron(width, 2)

    def forward(self, batch):
        x = self.embed(batch.nodes.features)
        for layer in self.layers:
            x = x + layer(x, batch.edges.edge_index, batch.edges.features)
        # The size keeps a row for a graph without nodes.
        return self.head(global_mean_pool(x, batch.nodes.example_index, size=len(batch.mask)))


def perceptron(width, outputs):
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))


def neighbour_graphs(nodes=32, neighbours=4):
    """One dict a jet, with torch_geometric's names. A Parquet file with these columns opens alike."""
    source, _ = loader.sample_jets().locate(0)
    jets = loader.Particles(source, max_particles=nodes).batch()
    graphs = []
    for features, points, real, label in zip(
        jets.features, jets.points, jets.particle_mask, jets.labels, strict=True
    ):
        points = points[real].numpy()
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        nearest = distances.argsort(axis=1)[:, 1 : 1 + neighbours]
        edges = np.stack([nearest.ravel(), np.arange(len(points)).repeat(nearest.shape[1])])
        graphs.append(
            {
                "x": features[real].numpy(),
                "edge_index": edges,
                "edge_attr": distances[tuple(edges)],
                "y": int(label),
            }
        )
    return graphs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    torch.manual_seed(0)

    parts = {
        "nodes": loader.Collection("x"),
        "edges": loader.Edges("edge_index", between="nodes", columns="edge_attr"),
    }
    graphs = loader.Table(neighbour_graphs(), label="y", collections=parts)
    train, validation = graphs.split(0.8, 0.2)
    scaler = loader.fit_scaler(train, "zscore")
    with loader.BatchLoader(train, validation, batch_size=64, layout="packed", scaler=scaler) as batches:
        model = Network(*(len(graphs.collections[name].feature_names) for name in parts)).to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                losses = nn.functional.cross_entropy(model(batch), batch.labels, reduction="none")
                optimizer.zero_grad()
                (losses * batch.weights).mean().backward()
                optimizer.step()
            with torch.no_grad():
                right = [(model(b).argmax(dim=1) == b.labels)[b.mask] for b in batches.validation]
            print(f"epoch {epoch}: validation accuracy {torch.cat(right).float().mean():.3f}")


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
