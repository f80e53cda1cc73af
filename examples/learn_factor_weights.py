"""Learn the weights of a Boolean factor graph by pseudo-likelihood.

    python examples/learn_factor_weights.py [FOLDER]

Without a folder it writes the graph of a biased coin: one variable a toss, each with an ISTRUE factor,
and one weight w that they share. Heads then has the probability sigmoid(2w), so the best w is half the
log odds of the observed tosses.
"""

import argparse
import math
import struct
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import torch

import loader

HEADS, TAILS, UNOBSERVED = 750, 250, 100
OR, AND, ISTRUE = 1, 2, 4  # DeepDive's numbers for these functions. Each is 1 if it holds, else -1.


def write_coin(folder: Path) -> Path:
    tosses = [(1, 1)] * HEADS + [(1, 0)] * TAILS + [(0, 0)] * UNOBSERVED
    count = len(tosses)
    folder.mkdir(exist_ok=True)
    (folder / "graph.meta").write_text(f"1,{count},{count},{count}\n")
    (folder / "graph.weights").write_bytes(struct.pack(">qBd", 0, False, 0.0))
    (folder / "graph.variables").write_bytes(
        b"".join(
            struct.pack(">qBqhq", i, observed, value, 0, 2) for i, (observed, value) in enumerate(tosses)
        )
    )
    (folder / "graph.factors").write_bytes(
        b"".join(struct.pack(">hqqqqd", ISTRUE, 1, i, 1, 0, 1.0) for i in range(count))
    )
    return folder


def scores(batch: loader.Batch, weights: torch.Tensor) -> torch.Tensor:
    """(B, 2): the log potential of each variable at 0 and at 1, with its neighbours at their values."""
    is_self = batch.members == batch.ids[:, None, None]
    strengths = weights[batch.weight_ids] * batch.feature_values * batch.factor_mask
    totals = []
    for value in (0, 1):
        agrees = torch.where(is_self, value, batch.member_values) == batch.equal_to
        count = (agrees & batch.member_mask).sum(dim=2)
        holds = torch.where(batch.functions == OR, count > 0, count == batch.arity)
        totals.append((strengths * (2 * holds - 1)).sum(dim=1))
    return torch.stack(totals, dim=1)


def learn(graph: loader.FactorGraph, steps: int = 300) -> torch.Tensor:
    """The weights under which each evidence variable is most likely, given its neighbours."""
    if graph.variables["dataType"].any() or not set(graph.factors["factorFunction"]) <= {OR, AND, ISTRUE}:
        raise SystemExit("This example knows only Boolean variables with OR, AND and ISTRUE factors.")
    evidence = graph.where(pc.field("is_evidence") == 1)
    if not len(evidence):
        raise SystemExit("The graph has no evidence to learn from.")
    with loader.BatchLoader(evidence, batch_size=256) as batches:
        initial = torch.tensor(graph.weights["initialValue"].tolist(), device=batches.device)
        fixed = torch.tensor(graph.weights["isFixed"].tolist(), device=batches.device)
        weights = initial.clone().requires_grad_()
        epochs = math.ceil(steps / len(batches))
        optimizer = torch.optim.SGD([weights], lr=0.5)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(batches))
        for _ in range(epochs):
            for batch in batches:
                logits = scores(batch, torch.where(fixed, initial, weights))
                losses = torch.nn.functional.cross_entropy(logits, batch.labels, reduction="none")
                optimizer.zero_grad()
                ((losses * batch.weights).sum() / batch.weights.sum().clamp(min=1)).backward()
                optimizer.step()
                schedule.step()
    return weights.detach().cpu()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", help="a DeepDive graph; by default a biased coin")
    folder = parser.parse_args(arguments).folder
    with tempfile.TemporaryDirectory() as scratch:
        graph = loader.FactorGraph(folder or write_coin(Path(scratch)))
    print(graph)
    for number, weight in enumerate(learn(graph).tolist()[:20]):
        print(f"weight {number}: {weight:.4f}")
    if not folder:
        print(f"half the log odds of {HEADS} heads to {TAILS} tails: {math.log(HEADS / TAILS) / 2:.4f}")


if __name__ == "__main__":
    main()
