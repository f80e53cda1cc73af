"""A child-sum Tree-LSTM on the syntax trees of Python's standard library.

From the types of a function's nodes alone, it learns to tell methods from plain functions.

python examples/syntax_trees.py
"""

import argparse
import ast
import sysconfig
from pathlib import Path

import torch
from torch import nn

import loader

NODE_TYPES = [
    name for name, kind in vars(ast).items() if isinstance(kind, type) and issubclass(kind, ast.AST)
]
TOKENS = {name: number for number, name in enumerate(sorted(NODE_TYPES))}


def as_tree(function):
    nodes, parents = [function], [-1]
    for row, node in enumerate(nodes):  # The list grows on the way.
        nodes += ast.iter_child_nodes(node)
        parents += [row] * (len(nodes) - len(parents))
    return {"parents": parents, "content": [TOKENS[type(node).__name__] for node in nodes]}


def standard_library(modules=None):
    """The functions (label 0) and methods (label 1) of the first top-level modules."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:modules]:
        for statement in ast.parse(path.read_bytes()).body:
            in_class = isinstance(statement, ast.ClassDef)
            for node in statement.body if in_class else [statement]:
                if isinstance(node, ast.FunctionDef):
                    yield {**as_tree(node), "label": int(in_class), "module": path.stem}


class ChildSumTreeLSTM(nn.Module):
    """Tai, Socher and Manning's: a node sees the sum of its children, and has a forget gate for each."""

    def __init__(self, hidden=32):
        super().__init__()
        self.start = nn.Embedding(len(TOKENS), 2 * hidden)  # A leaf's state: its output, then its memory.
        self.token_gates = nn.Embedding(len(TOKENS), 3 * hidden)
        self.token_forget = nn.Embedding(len(TOKENS), hidden)
        self.child_gates = nn.Linear(hidden, 3 * hidden)
        self.child_forget = nn.Linear(hidden, hidden)
        self.classify = nn.Linear(hidden, 2)

    def forward(self, batch):
        tokens = batch.inner[:, 0]
        leaves = self.start(batch.leaves[:, 0]).chunk(2, dim=1)
        outputs, _ = loader.fold(
            batch, self.cell, leaves, (self.token_gates(tokens), self.token_forget(tokens))
        )
        return self.classify(outputs)

    def cell(self, own, children):
        (gates, forget), (outputs, memories) = own, children.values
        new, write, show = (gates + self.child_gates(children.sum(outputs))).chunk(3, dim=1)
        keep = (forget.index_select(0, children.parents) + self.child_forget(outputs)).sigmoid()
        memory = write.sigmoid() * new.tanh() + children.sum(keep * memories)
        return show.sigmoid() * memory.tanh(), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--modules", type=int, help="read only so many")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    functions = loader.Trees(list(standard_library(arguments.modules)))
    train, validation = functions.split(0.8, 0.2, by="module")
    print(f"{len(train):,} trees to train on, and {len(validation):,} from other modules to validate")
    # With as many of each class, guessing is right half the time.
    with loader.BatchLoader(
        train.balanced(), validation.balanced(), batch_size=32, layout="packed"
    ) as batches:
        model = ChildSumTreeLSTM().to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(batch)[batch.mask], batch.labels[batch.mask]).backward()
                optimizer.step()
            with torch.no_grad():
                right = [(model(b).argmax(dim=1) == b.labels)[b.mask] for b in batches.validation]
            print(f"epoch {epoch}: validation accuracy {torch.cat(right).float().mean():.3f}")


if __name__ == "__main__":
    main()
