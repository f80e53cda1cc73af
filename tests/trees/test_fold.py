"""`fold` against a plain recursive function."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from predict import export
from syntax_trees import ChildSumTreeLSTM

import loader
from tests.trees.plain import random_general_trees, random_trees, root_and_children

both_sorts = pytest.mark.parametrize("make", [random_trees, random_general_trees], ids=["binary", "general"])


class State(NamedTuple):
    hidden: torch.Tensor
    size: torch.Tensor


class Network(torch.nn.Module):
    """It depends on the order of siblings and on the level, and makes NaN of zeros and of childless rows."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.leaf, self.own, self.mix = (torch.nn.Linear(n, 4, bias=False) for n in (3, 3, 4))

    def forward(self, batch, nodes=False):
        leaves = State(self.leaf(batch.leaves.to(self.leaf.weight)), torch.ones_like(batch.leaves[:, 0]))
        return loader.fold(batch, self.merge, leaves, self.own(batch.inner.to(self.own.weight)), nodes)

    def merge(self, own, children):
        ones = torch.ones_like(children.parents)
        count = children.sum(ones)
        rank = ones.cumsum(0) - (count.cumsum(0) - count)[children.parents]
        unit = children.values.hidden / children.values.hidden.norm(dim=1, keepdim=True)
        mean = children.sum(unit * rank[:, None]) / count[:, None]
        hidden = self.mix(mean + own / own.norm(dim=1, keepdim=True)) / (1 + children.level)
        return State(hidden, children.sum().size + 1)

    def recursive(self, tree, found):
        root, children = root_and_children(tree)
        content = torch.tensor(tree["content"]).double()

        def visit(node, level):
            if not children[node]:
                return self.leaf(content[node])
            below = [visit(child, level + 1) for child in children[node]]
            mean = sum(rank * value / value.norm() for rank, value in enumerate(below, 1)) / len(below)
            own = self.own(content[node])
            found[tuple(content[node].tolist())] = value = self.mix(mean + own / own.norm()) / (1 + level)
            return value

        return visit(root, 0)


def assert_equals_recursion(batch, trees):
    network, ids, found = Network().double(), batch.ids[batch.mask].tolist(), {}
    roots, inner = network(batch, nodes=True)
    plain_roots = [network.recursive(trees[i], found) for i in ids]
    plain_inner = [found[tuple(row)] for row in batch.inner[batch.inner_mask].tolist()]
    ours = torch.cat([roots.hidden, inner.hidden])
    real = torch.cat([batch.mask, batch.inner_mask])
    plain = torch.stack([*plain_roots, *plain_inner, 0 * network.leaf.weight[:, 0]])[:-1]
    torch.testing.assert_close(ours[real], plain)
    assert not ours[~real].any()
    assert roots.size[batch.mask].tolist() == [len(trees[i]["content"]) for i in ids]
    torch.testing.assert_close(
        *(
            torch.autograd.grad(v.sin().sum(), network.parameters(), materialize_grads=True)
            for v in (ours, plain)
        )
    )


@both_sorts
@pytest.mark.parametrize("layout", ["packed", "fixed"])
@pytest.mark.parametrize("seed", [0, 1, 4])
def test_values_and_gradients_equal_a_recursion(make, layout, seed):
    trees = make(seed, 13, 1 + 3 * seed)
    for rank in range(2):  # The second rank ends on a batch of nothing but fillers.
        options = {"batch_size": 6, "layout": layout, "rank": rank, "world_size": 2}
        for batch in loader.BatchLoader(loader.Trees(trees), **options):
            assert_equals_recursion(batch, trees)


@both_sorts
@pytest.mark.parametrize("most", [1, 3])
def test_levels_that_are_all_padding_do_no_harm(make, most):
    trees = make(1, 3, most)
    assert_equals_recursion(
        loader.Trees(trees).batch(like=loader.Trees(make(0, 9, 20)).batch("fixed")), trees
    )


@both_sorts
def test_nan_in_padding_reaches_no_value_and_no_gradient(make):
    trees = make(0, 5)
    batch = loader.Trees(trees).batch(like=loader.Trees(make(0, 9)).batch("fixed"))
    poison = [torch.where(mask, 1, torch.nan)[:, None] for mask in (batch.inner_mask, batch.leaf_mask)]
    inner, leaves = (batch.inner * poison[0]).requires_grad_(), (batch.leaves * poison[1]).requires_grad_()
    by_level = poison[0].split(batch.inner_sizes)
    sums = loader.fold(
        batch, lambda own, children: (own + children.sum()) * by_level[children.level], leaves, inner
    )
    expected = [trees[i]["content"].sum(axis=0) if i >= 0 else np.zeros(3, np.float32) for i in batch.ids]
    torch.testing.assert_close(sums, torch.tensor(np.array(expected)))
    sums.sum().backward()
    assert torch.equal(inner.grad, batch.inner_mask[:, None].expand(-1, 3).float())
    assert torch.equal(leaves.grad, batch.leaf_mask[:, None].expand(-1, 3).float())


@pytest.mark.parametrize("layout", ["packed", "fixed"])
def test_left_and_right_and_whole_numbers(layout):
    trees = [{**tree, "content": np.arange(len(tree["tree"]))} for tree in random_trees(0, 9)]

    def plain(tree, node):
        left, right = tree["tree"][node]
        return node if left < 0 else 3 * plain(tree, left) - plain(tree, right)

    batch = loader.batch_trees(trees, layout=layout)
    found = loader.fold(batch, lambda own, children: 3 * children.left - children.right, batch.leaves[:, 0])
    assert found.tolist() == [plain(trees[i], trees[i]["root_id"]) for i in batch.ids]


def test_a_long_chain_and_a_wide_node():
    trees = [{"parents": p, "content": np.ones(len(p))} for p in (np.arange(-1, 4999), [-1] + [0] * 100_000)]
    batch = loader.batch_trees(trees, layout="packed")
    leaves = batch.leaves[:, 0].requires_grad_()
    sizes = loader.fold(batch, lambda own, children: children.sum() + 1, leaves)
    sizes.sum().backward()
    assert sizes.tolist() == [5000, 100_001]
    assert (leaves.grad == 1).all()


@both_sorts
@pytest.mark.parametrize("layout", ["packed", "fixed"])
def test_it_runs_on_tensors_that_have_no_values_to_read(make, layout):
    batch = loader.batch_trees(make(0, 5), layout=layout).to("meta")
    roots, inner = Network().to("meta")(batch, nodes=True)
    (roots.hidden.sum() + inner.hidden.sum()).backward()
    assert roots.hidden.shape == (5, 4)


@pytest.mark.gpu(standin=True)
@pytest.mark.filterwarnings("error:graphed")
@both_sorts
def test_a_captured_step_replays_as_the_eager_one(make, device, graph_log):
    like = loader.Trees(make(0, 9, 6)).batch("fixed")
    batches = [
        loader.Trees(make(seed, 1 + seed, 1 + seed % 4)).batch(like=like).to(device) for seed in range(8)
    ]

    def train(wrap):
        network = Network().to(device)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01)

        def step(batch):
            optimizer.zero_grad()
            roots, inner = network(batch, nodes=True)
            (roots.hidden.sum() + inner.hidden.square().sum()).backward()
            optimizer.step()
            return roots.hidden.detach()

        return list(map(wrap(step, optimizer), batches)), network.state_dict()

    torch.testing.assert_close(train(loader.graphed), train(lambda step, _: step))
    assert graph_log.count("capture_end") == 1
    assert graph_log.count("replay") >= 4


@both_sorts
@pytest.mark.slow
def test_it_compiles_as_one_graph_that_serves_other_trees(make):
    like, network, graphs = loader.Trees(make(0, 9, 3)).batch("fixed"), Network(), []
    compiled = torch.compile(network, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for seed in range(3):
        batch = loader.Trees(make(seed, 4 + seed, 3)).batch(like=like)
        torch.testing.assert_close(compiled(batch), network(batch))
    assert len(graphs) == 1


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.slow
def test_an_exported_model_agrees_on_other_general_trees_also_under_onnxruntime(tmp_path):
    """The test of predict.py does the same for the tagger."""

    def trees(seed, count, most):
        return loader.Trees(
            [{**t, "content": t["parents"] + 1} for t in random_general_trees(seed, count, most)]
        )

    model = ChildSumTreeLSTM()
    like = trees(0, 9, 3).batch("fixed")
    for name in ("model.pt2", "model.onnx"):
        run = export(model, like, str(tmp_path / name))
        for seed in range(1, 4):
            others = trees(seed, 3 * seed, 3)
            batch, packed = others.batch(like=like), others.batch("packed")
            torch.testing.assert_close(run(batch)[batch.mask], model(packed), rtol=0, atol=1e-5)


def test_mistakes_are_named():
    batch = loader.batch_trees(random_general_trees(0, 5), layout="packed")
    for arguments, cause in (
        (
            (loader.batch_trees(random_trees(0, 2)), None, None),
            '"padded", which is the default. Pass layout=',
        ),
        ((batch.leaves, None, None), "fold takes a batch of trees"),
        ((batch, None, batch.leaves[1:]), "rows of batch.leaves"),
        ((batch, None, batch.leaves, (batch.inner, None)), "rows of batch.inner"),
        ((batch, lambda own, children: children.sum()[:, 0], batch.leaves), "merge must return"),
        ((batch, lambda own, children: children.sum()[0], (batch.leaves, batch.leaves)), "merge must return"),
        ((batch, lambda own, children: children.left, batch.leaves), "no left and right"),
    ):
        with pytest.raises(ValueError, match=cause):
            loader.fold(*arguments)


@pytest.mark.parametrize(
    ("options", "found"), [({}, '"padded", which is the default'), ({"layout": "fixed"}, '"fixed"')]
)
def test_as_graph_names_the_layout_that_it_cannot_use(options, found):
    with pytest.raises(ValueError, match=f'this one is {found}\\. Pass layout="packed"'):
        loader.batch_trees(random_trees(0, 2), **options).as_graph()
