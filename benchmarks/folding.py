"""Trees of any shape and `fold`, on one core: batches, shapes, folding, and one event's latency."""

from functools import partial

import pyarrow.parquet as pq
import torch
from torch.nn.functional import relu
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import loader
from benchmarks.jets import BATCH
from benchmarks.measure import drain, finish, race, report

# isort: split
from syntax_trees import ChildSumTreeLSTM, standard_library
from treenin import TreeNiN

EVENTS = 100


def treenin_by_hand(model, batch):
    """The loop that a user would write. It takes no care of NaN in padding."""
    inner = relu(model.embed_inner(batch.inner)).split(batch.inner_sizes)
    children = batch.children.split(batch.inner_sizes)
    top, deep = batch.leaf_sizes[:2], batch.leaf_sizes[2:]
    top_leaves, deep_leaves = relu(model.embed_leaf(batch.leaves)).split([sum(top), sum(deep)])
    leaves = [*top_leaves.split(top), *model.refine_leaf(deep_leaves).split(deep)]
    values = leaves[-1]
    for level in reversed(range(len(leaves) - 1)):
        pairs = values.index_select(0, children[level].flatten()).view(len(inner[level]), -1)
        if level == 0:
            left, right = pairs.chunk(2, dim=1)
            pairs = torch.cat([model.refine_left(left), model.refine_right(right)], dim=1)
        merged = relu(model.merge(torch.cat([pairs, inner[level]], dim=1)))
        values = torch.cat([model.refine_inner(merged) if level > 1 else merged, leaves[level]])
    return model.classify(values.index_select(0, batch.roots)).squeeze(1)


def child_sum_by_hand(model, batch):
    """Likewise. It also has no need of the siblings' order."""
    tokens = batch.inner[:, 0]
    gates, forget = (f(tokens).split(batch.inner_sizes) for f in (model.token_gates, model.token_forget))
    leaves = [part.split(batch.leaf_sizes) for part in model.start(batch.leaves[:, 0]).chunk(2, dim=1)]
    parents = batch.parents.split([a + b for a, b in zip(batch.inner_sizes, batch.leaf_sizes, strict=True)])
    outputs, memories = leaves[0][-1], leaves[1][-1]
    for level in reversed(range(len(parents) - 1)):
        above, zeros = parents[level + 1], torch.zeros_like(forget[level])
        new, write, show = (gates[level] + model.child_gates(zeros.index_add(0, above, outputs))).chunk(
            3, dim=1
        )
        keep = (forget[level].index_select(0, above) + model.child_forget(outputs)).sigmoid()
        memory = write.sigmoid() * new.tanh() + zeros.index_add(0, above, keep * memories)
        outputs = torch.cat([show.sigmoid() * memory.tanh(), leaves[0][level]])
        memories = torch.cat([memory, leaves[1][level]])
    return model.classify(outputs.index_select(0, batch.roots))


def graph_of(tree):
    parents = torch.tensor(tree["parents"])
    edges = torch.stack([torch.arange(1, len(parents)), parents[1:]])
    return Data(x=torch.tensor(tree["content"])[:, None], edge_index=edges, y=torch.tensor([tree["label"]]))


def batches_of(trees):
    make = partial(loader.BatchLoader, loader.Trees(trees), batch_size=BATCH, device="cpu", threads=0)
    loaders = {layout: make(layout=layout) for layout in ("packed", "fixed")}
    peer = DataLoader([graph_of(tree) for tree in trees], BATCH, shuffle=True)
    times = race({name: partial(drain, batches) for name, batches in {**loaders, "peer": peer}.items()})
    report("syntax trees from torch_geometric's DataLoader", len(trees) / times["peer"], "trees/s")
    for layout in loaders:
        report(f"{layout} batches of them", len(trees) / times[layout], "trees/s")
        report("  over torch_geometric", times["peer"] / times[layout], "x", at_least=20)
    shapes, real, slots = set(), 0, 0
    for batch in (batch for _ in range(10) for batch in loaders["fixed"]):
        shapes.add((batch.inner_sizes, batch.leaf_sizes))
        real += int(batch.inner_mask.sum() + batch.leaf_mask.sum())
        slots += len(batch.parents)
    report("shapes of the fixed layout in ten epochs", len(shapes))
    report("  their fill", 100 * real / slots, "%")


def against_the_loop(name, model, by_hand, dataset):
    def train(forward, batch):
        model.zero_grad()
        forward(batch)[batch.mask].sum().backward()

    for layout in ("packed", "fixed"):
        batch = next(
            iter(loader.BatchLoader(dataset, batch_size=BATCH, layout=layout, device="cpu", threads=0))
        )
        torch.testing.assert_close(model(batch), by_hand(model, batch), rtol=1e-4, atol=1e-4)
        ways = {"fold": model, "loop": partial(by_hand, model)}
        times = race({way: partial(train, forward, batch) for way, forward in ways.items()}, 41)
        report(
            f"{name}, {layout}: a step with fold, over a hand-written loop",
            times["fold"] / times["loop"],
            "x",
            at_most=1,
        )


def one_event(model, jets):
    table = pq.read_table(jets.locate(0)[0])
    events = [table.slice(first, 3) for first in range(0, len(table) - 3, len(table) // EVENTS)]
    scaler = loader.fit_scaler(jets)
    shapes = loader.BatchLoader(jets, batch_size=3, layout="fixed", device="cpu", threads=0, shuffle=False)
    like = max(shapes, key=lambda batch: (len(batch.inner_sizes), len(batch.inner)))
    for name, options in (("packed", {"layout": "packed"}), ("a pinned shape", {"like": like})):

        def prepare(options=options):
            return [loader.Jets(event, features="lund").batch(scaler=scaler, **options) for event in events]

        batches = prepare()
        with torch.inference_mode():
            times = race({"prepare": prepare, "score": lambda batches=batches: drain(map(model, batches))})
        report(f"a three-jet event, from particles to {name}", 1e3 * times["prepare"] / len(events), "ms")
        report("  over the time to score it", times["prepare"] / times["score"], "x", at_most=1)


def main():
    torch.set_num_threads(1)
    trees, jets = list(standard_library()), loader.sample_jets(features="lund")
    batches_of(trees)
    against_the_loop("TreeNiN", TreeNiN(), treenin_by_hand, jets)
    against_the_loop("child-sum LSTM", ChildSumTreeLSTM(), child_sum_by_hand, loader.Trees(trees))
    one_event(TreeNiN(), jets)


if __name__ == "__main__":
    finish(main)
