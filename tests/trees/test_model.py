"""The example's network on our batches, against the published tagger and a version on padded batches."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from treenin import TreeNiN, weighted_loss

import loader
from tests.trees.padded_model import padded_logits
from tests.trees.plain import jet_table, random_particles, random_tree

pytestmark = pytest.mark.slow
PUBLISHED_NAMES = {
    "embed_inner": "fc_u_inner", "embed_leaf": "fc_u_outer", "merge": "fc_h",
    "refine_left.0": "fc_N3", "refine_left.2": "fc_N7", "refine_right.0": "fc_N4", "refine_right.2": "fc_N8",
    "refine_inner.0": "fc_N2", "refine_inner.2": "fc_N6", "refine_leaf.0": "fc_N5", "refine_leaf.2": "fc_N9",
    "classify.0": "fc1", "classify.2": "fc2", "classify.4": "fc3",
}  # fmt: skip


def test_the_published_tagger_reproduces_its_scores(shared):
    weights = np.load(shared / "treenin" / "weights.npz")
    model = TreeNiN()
    model.load_state_dict(
        {
            f"{ours}.{part}": torch.tensor(weights[f"{theirs}.{part}"])
            for ours, theirs in PUBLISHED_NAMES.items()
            for part in ("weight", "bias")
        }
    )
    jets = loader.Jets([shared / "jets" / "top.parquet", shared / "jets" / "qcd.parquet"], radius=0.8)
    assert len(jets[4494]["tree"]) == 1
    scores, labels = torch.full((2, len(jets)), torch.nan)
    scaler = loader.Scaler.load(shared / "treenin" / "scaler.json")
    with loader.BatchLoader(jets, scaler=scaler, layout="packed", shuffle=False) as batches, torch.no_grad():
        for batch in batches:
            scores[batch.ids], labels[batch.ids] = model(batch).sigmoid(), batch.labels.float()
    errors = np.abs(scores.numpy() - np.load(shared / "treenin" / "scores.npy"))
    assert (errors < 1e-4).mean() > 0.999
    assert errors.max() < 5e-4  # The network's own float32 rounding reaches 1e-4.
    assert errors[4400:4700].max() < 1e-4
    assert roc_auc_score(labels, scores) == pytest.approx(0.9863, abs=5e-5)


def assert_layouts_agree(dataset, batch_size, only=slice(None)):
    """Compare scores and gradients, and return the fixed batches' shapes."""
    torch.manual_seed(0)
    model = TreeNiN(hidden=8).double()
    loaders = [
        loader.BatchLoader(dataset, batch_size=batch_size, layout=layout, shuffle=False)
        for layout in ("padded", "packed", "fixed")
    ]
    shapes = []
    for batches in list(zip(*loaders, strict=True))[only]:
        results = []
        for batch in batches:
            batch = batch._map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
            logits = padded_logits(model, *list(batch)[:5]) if batch.layout == "padded" else model(batch)
            gradients = torch.autograd.grad(
                weighted_loss(logits, batch), model.parameters(), materialize_grads=True
            )
            results.append((batch.ids[batch.mask], logits[batch.mask], gradients))
        torch.testing.assert_close(results[1], results[0])
        torch.testing.assert_close(results[2], results[0])
        shapes.append(batches[2].inner_sizes)
    return shapes


@pytest.mark.parametrize("algorithm", ["kt", "ca", "antikt"])
def test_packed_and_fixed_batches_give_the_scores_and_gradients_of_padded_ones(algorithm):
    particles = random_particles(0, 16, most=1) + random_particles(1, 16, most=2) + random_particles(2, 37)
    jets = loader.Jets(jet_table(particles), label=np.arange(69) % 2, algorithm=algorithm, features="lund")
    assert len(assert_layouts_agree(jets, 16)) == 5


def test_batches_far_larger_and_deeper_than_the_sample_suggested_get_larger_shapes():
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 3, 7)] * 6400 + [random_tree(rng, 300, 7) for _ in range(16)]
    trees += [random_tree(rng, 150, 7, chain=True)]
    usual, wide, deep = assert_layouts_agree(
        loader.Trees(trees, label=np.arange(len(trees)) % 2), 16, slice(-3, None)
    )
    assert sum(wide) > 20 * sum(usual)
    assert len(deep) > 20 * len(usual)
