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
        leaves = self.start(batch.leaves[:, 0]).split(batch.leaf_sizes)
        tokens = self.token_gates(batch.inner[:, 0]).split(batch.inner_sizes)
        children = batch.children.split(batch.inner_sizes)
        states, inner = leaves[-1], [leaves[-1][:0]]
        for level in reversed(range(len(leaves) - 1)):
            outputs, memories = states[children[level]].chunk(2, dim=2)
            gates = tokens[level] + self.child_gates(outputs.flatten(1))
            new, write, keep_left, keep_right, show = gates.chunk(5, dim=1)
            memory = (
                write.sigmoid() * new.tanh()
                + keep_left.sigmoid() * memories[:, 0]
                + keep_right.sigmoid() * memories[:, 1]
            )
            inner.insert(0, torch.cat([show.sigmoid() * memory.tanh(), memory], dim=1))
            states = torch.cat([inner[0], leaves[level]])
        return self.classify(torch.cat(inner)), self.classify(torch.cat(leaves))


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
