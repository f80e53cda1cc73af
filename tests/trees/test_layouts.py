import numpy as np
import pytest
import torch

import loader
from tests.fakes import one_batch
from tests.trees.plain import (
    PADDED_FIELDS,
    nested,
    nested_from_packed,
    padded_batch,
    random_tree,
    random_trees,
)


def assert_is_padded_batch_of(batch, trees):
    expected, order = padded_batch(trees)
    for name, tensor in zip(PADDED_FIELDS, batch, strict=False):
        np.testing.assert_array_equal(tensor.numpy(), expected[name], err_msg=name, strict=True)
    assert batch.inner_sizes == tuple(expected["n_inners"])
    assert batch.leaf_sizes == tuple(expected["n_level"] - expected["n_inners"])
    assert batch.ids.tolist() == order


@pytest.mark.parametrize("seed", range(30))
def test_padded_batches_equal_a_breadth_first_walk(seed):
    trees = random_trees(seed, 1 + seed, most_leaves=1 + seed % 13, width=1 + seed % 5)
    batch = loader.batch_trees(trees, labels=np.arange(len(trees)) + 10)
    assert_is_padded_batch_of(batch, trees)
    assert list(batch)[5].tolist() == (batch.ids + 10).tolist()


def test_a_chain_two_thousand_deep():
    trees = [random_tree(np.random.default_rng(0), 2000, chain=True), *random_trees(0, 3)]
    batch = loader.batch_trees(trees)
    assert len(batch.levels) == 2000
    assert_is_padded_batch_of(batch, trees)
    assert loader.batch_trees(trees, layout="fixed").inner_mask.sum() == batch.n_inners.sum()


@pytest.mark.parametrize("layout", ["packed", "fixed"])
@pytest.mark.parametrize("seed", range(8))
def test_packed_and_fixed_batches_hold_exactly_their_trees(seed, layout):
    trees = random_trees(seed, 45, most_leaves=1 + 2 * seed)
    seen = []
    for rank in range(2):
        for batch in loader.BatchLoader(
            loader.Trees(trees), batch_size=11, layout=layout, rank=rank, world_size=2
        ):
            ids = batch.ids[batch.mask].tolist()
            assert [nested_from_packed(batch, i) for i in range(len(ids))] == [nested(trees[i]) for i in ids]
            assert batch.inner_mask.sum() + batch.leaf_mask.sum() == sum(len(trees[i]["tree"]) for i in ids)
            assert not batch.inner[~batch.inner_mask].any()
            assert not batch.leaves[~batch.leaf_mask].any()
            slots = np.add(batch.inner_sizes, batch.leaf_sizes)
            assert len(set(batch.roots.tolist())) == len(batch.ids)
            assert batch.roots.max() < slots[0]
            for level, children in enumerate(batch.children.split(batch.inner_sizes)[:-1]):
                assert ((children >= 0) & (children < slots[level + 1])).all()
            seen += ids
    assert sorted(seen) == list(range(45))


def test_padding_in_the_fixed_layout_is_spread_over_the_next_level():
    *_, batch = loader.BatchLoader(loader.Trees(random_trees(0, 130, 30)), layout="fixed")
    assert batch.mask.sum() == 2
    assert (
        max(torch.bincount(level.flatten()).max() for level in batch.children.split(batch.inner_sizes)[:-1])
        <= 4
    )


def test_a_one_node_tree_moves_to_the_end_with_its_id_label_weight_and_columns():
    rng = np.random.default_rng(0)
    trees = [{**random_tree(rng, leaves), "event": 100 + i} for i, leaves in enumerate([1, 3, 1, 2])]
    batch = one_batch(loader.Trees(trees, label=[5, 6, 7, 8], weight=[1, 2, 3, 4], keep="event"))
    assert batch.ids.tolist() == [1, 3, 0, 2]
    assert batch.labels.tolist() == [6, 8, 5, 7]
    assert batch.weights.tolist() == [2, 4, 1, 3]
    assert batch.columns["event"].tolist() == [101, 103, 100, 102]
    assert batch.contents[0, 2].tolist() == trees[0]["content"][0].tolist()


@pytest.mark.parametrize("count", [1, 3])
def test_a_filler_in_the_padded_layout_is_a_one_node_tree_of_zeros(count):
    trees = random_trees(3, count)
    (batch,) = loader.BatchLoader(loader.Trees(trees), shuffle=False, rank=1, world_size=2)
    filler = {"tree": [[-1, -1]], "content": np.zeros((1, 3), np.float32), "root_id": 0}
    expected, _ = padded_batch([*trees[2:], filler])
    assert batch.ids.tolist() == [*range(2, count), -1]
    for name in PADDED_FIELDS:
        np.testing.assert_array_equal(getattr(batch, name), expected[name])


@pytest.mark.parametrize("layout", ["padded", "packed", "fixed"])
def test_tokens_and_node_labels_stay_exact_and_aligned(layout):
    trees = random_trees(1, 9)
    for i, tree in enumerate(trees):
        tree["content"] = 2**60 + 100 * i + np.arange(len(tree["tree"]))
        tree["tag"] = tree["content"] - 2**59
    batch = one_batch(loader.Trees(trees, node_label="tag"), layout=layout)
    if layout == "padded":
        parts = [(batch.contents, batch.node_labels, batch.node_mask)]
    else:
        parts = [
            (batch.inner, batch.inner_labels, batch.inner_mask),
            (batch.leaves, batch.leaf_labels, batch.leaf_mask),
        ]
    found = []
    for tokens, labels, mask in parts:
        assert tokens.dtype == labels.dtype == torch.int64
        assert (labels == torch.where(mask, tokens[..., 0] - 2**59, 0)).all()
        found += tokens[mask].flatten().tolist()
    assert sorted(found) == np.concatenate([tree["content"] for tree in trees]).tolist()


def test_scaling_leaves_padding_and_node_labels_alone():
    trees = [{**tree, "target": tree["content"][:, 0]} for tree in random_trees(2, 8)]
    dataset = loader.Trees(trees, node_label="target")
    raw, scaled = one_batch(dataset), one_batch(dataset, scaler=loader.Scaler([1, 2, 3], [2, 4, 8]))
    expected = (raw.contents - torch.tensor([1, 2, 3])) / torch.tensor([2, 4, 8]) * raw.node_mask[..., None]
    torch.testing.assert_close(scaled.contents, expected)
    assert torch.equal(scaled.node_labels, raw.contents[..., 0])


def test_an_example_comes_back_as_it_went_in():
    trees = random_trees(4, 20)
    for tree, example in zip(trees, loader.Trees(trees), strict=True):
        for name in ("tree", "content", "root_id"):
            np.testing.assert_array_equal(example[name], tree[name])


def test_a_padded_batch_past_the_limit_is_refused_with_the_tree_that_causes_it():
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 2, width=8)] * 3000 + [random_tree(rng, 12_000, width=8, chain=True)]
    cause = 'row 3000: with this tree of 12,000 levels.*the default layout.*layout="packed"'
    with pytest.raises(loader.DataError, match=cause):
        loader.batch_trees(trees)
    assert len(loader.batch_trees(trees, layout="packed").inner_sizes) == 12_000


def test_ten_epochs_of_fixed_batches_use_few_shapes_and_fill_them(shared):
    shapes, real, slots = set(), 0, 0
    with loader.BatchLoader(loader.Jets(shared / "jets" / "[tq]*.parquet"), layout="fixed") as batches:
        for batch in (batch for _ in range(10) for batch in batches):
            shapes.add((batch.inner_sizes, batch.leaf_sizes))
            real += batch.inner_mask.numpy().sum() + batch.leaf_mask.numpy().sum()
            slots += len(batch.inner) + len(batch.leaves)
    assert len(shapes) <= 4
    assert real / slots >= 0.65


LEAF = [-1, -1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tree": [[1, 2], [0, 2], LEAF]}, "cycle through node 0"),
        ({"tree": [[0, 1], LEAF, LEAF]}, "cycle through node 0"),
        ({"tree": [[1, 1], LEAF, LEAF]}, "node 1 is a shared child"),
        ({"tree": [[1, 3], LEAF, LEAF]}, "node 0 has a child index out of range"),
        ({"tree": [[1, -2], LEAF, LEAF]}, "out of range"),
        ({"tree": [[1, 2**32 + 2], LEAF, LEAF]}, "out of range"),
        ({"tree": [[1, -1], LEAF, LEAF]}, "node 0 has one child"),
        ({"tree": [LEAF, [2, 2], [1, 1]]}, "node 1 is not under the root"),
        ({"tree": [[1, 2.5], LEAF, LEAF]}, "whole numbers"),
        ({"tree": [[1, 2, 3]] * 3}, r"shape \(n, 2\)"),
        ({"tree": []}, "no nodes"),
        ({"root_id": 3}, "root_id is out of range"),
        ({"root_id": -1}, "root_id is out of range"),
        ({"root_id": 1}, "not under the root"),
        ({"content": [[1.0], [np.nan], [1.0]]}, "NaN"),
        ({"content": [[1.0], [1e300], [1.0]]}, "too large for float32"),
        ({"content": [[1.0], [None], [1.0]]}, "numbers only"),
        ({"content": [[1.0], [1.0]]}, "the tree has 3 nodes"),
        ({"content": [[1.0, 2.0]] * 3}, "2 features"),
    ],
)
def test_a_bad_tree_is_named_with_its_row_and_cause(change, cause):
    good = {"tree": [[1, 2], LEAF, LEAF], "content": [[1.0], [2.0], [3.0]], "root_id": 0}
    with pytest.raises(loader.DataError, match=f"data in memory, row 2: .*{cause}"):
        loader.batch_trees([good, good, {**good, **change}, good])
