"""A Tree-LSTM on token trees with a label on every node: it learns to evaluate Boolean formulas.

python examples/tree_lstm.py
"""

import argparse
import operator
import random

import torch
from torch import nn

import loader

FALSE, TRUE, AND, OR, XOR = range(5)
OPERATIONS = {AND: operator.and_, OR: operator.or_, XOR: operator.xor}


def random_formula(rng, depth=5):
    """Tokens as the content, and the value of each subformula. Children come first, so the root is last."""
    children, tokens, values = [], [], []

    def grow(levels_left):
        if levels_left == 0 or rng.random() < 0.2:
            pair, token = (-1, -1), rng.choice([FALSE, TRUE])
            value = token
        else:
            pair, token = (grow(levels_left - 1), grow(levels_left - 1)), rng.choice([AND, OR, XOR])
            value = OPERATIONS[token](values[pair[0]], values[pair[1]])
        children.append(pair)
        tokens.append(token)
        values.append(value)
        return len(tokens) - 1

    return {"root_id": grow(depth), "tree": children, "content": tokens, "value": values}


class TreeLSTM(nn.Module):
    def __init__(self, hidden=32):
        super().__init__()
        self.start = nn.Embedding(5, 2 * hidden)  # A leaf's state: its output, then its memory.
        self.token_gates = nn.Embedding(5, 5 * hidden)
        self.child_gates = nn.Linear(2 * hidden, 5 * hidden)
        self.classify = nn.Linear(2 * hidden, 2)

    def forward(self, batch):
        """Logits for the inner nodes and for the leaves, in the order of the batch."""
        leaves = self.start(batch.leaves[:, 0]).chunk(2, dim=1)
        _, inner = loader.fold(batch, self.cell, leaves, self.token_gates(batch.inner[:, 0]), nodes=True)
        return self.classify(torch.cat(inner, dim=1)), self.classify(torch.cat(leaves, dim=1))

    def cell(self, token_gates, children):
        (left, left_memory), (right, right_memory) = children.left, children.right
        gates = token_gates + self.child_gates(torch.cat([left, right], dim=1))
        new, write, keep_left, keep_right, show = gates.chunk(5, dim=1)
        kept = keep_left.sigmoid() * left_memory + keep_right.sigmoid() * right_memory
        memory = write.sigmoid() * new.tanh() + kept
        return show.sigmoid() * memory.tanh(), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    rng = random.Random(0)
    formulas = loader.Trees([random_formula(rng) for _ in range(2000)], node_label="value")
    with loader.BatchLoader(formulas, 0.2, batch_size=32, layout="packed") as batches:
        model = TreeLSTM().to(batches.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                real = torch.cat([batch.inner_mask, batch.leaf_mask])
                labels = torch.cat([batch.inner_labels, batch.leaf_labels])
                optimizer.zero_grad()
                nn.functional.cross_entropy(torch.cat(model(batch))[real], labels[real]).backward()
                optimizer.step()
            with torch.no_grad():
                right = [
                    (model(b)[0].argmax(dim=1) == b.inner_labels)[b.inner_mask] for b in batches.validation
                ]
            print(f"epoch {epoch}: validation accuracy on inner nodes {torch.cat(right).float().mean():.3f}")


if __name__ == "__main__":
    main()
