"""Batches as pytrees."""

import dataclasses
import io

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import loader


class Tokens(loader.Batch):
    pass


def tokens(seed, sizes=(2, 1)):
    values = torch.rand(3, 4, generator=torch.Generator().manual_seed(seed))
    columns = {"pt": values[:, 0] + 1, "name": np.array([f"a{seed}", "b", "c"], object)}
    header = {"ids": torch.arange(3), "labels": None, "columns": columns, "layout": "fixed"}
    return Tokens(values=values, sizes=sizes, lengths={"x": torch.tensor([seed, 1, 2])}, **header)


class Model(torch.nn.Module):
    def forward(self, batch):
        assert batch.labels is None
        first, _ = batch.values.split(batch.sizes)
        return first.sum() * batch.columns["pt"] + batch.lengths["x"]


def test_tensors_are_the_leaves_and_the_rest_survives_a_map():
    batch = tokens(0)
    assert [type(leaf) for leaf in pytree.tree_leaves(batch)] == [torch.Tensor] * 4
    doubled = pytree.tree_map(lambda tensor: 2 * tensor, batch)
    assert type(doubled) is Tokens
    assert (doubled.sizes, doubled.labels, doubled.layout) == ((2, 1), None, "fixed")
    assert doubled.columns["name"].tolist() == ["a0", "b", "c"]
    assert torch.equal(doubled.columns["pt"], 2 * batch.columns["pt"])


def test_the_structure_has_the_sizes_but_not_the_text():
    first, second, other = map(pytree.tree_structure, (tokens(0), tokens(1), tokens(0, sizes=(1, 2))))
    assert first == second != other
    assert hash(first.context) == hash(second.context)
    assert pytree.treespec_loads(pytree.treespec_dumps(first)) == first


def test_to_reaches_tensors_in_containers():
    moved = Tokens(pair=(torch.ones(1), [torch.ones(1)]), inside=tokens(0)).to("meta")
    assert moved.pair[0].is_meta and moved.pair[1][0].is_meta and moved.inside.lengths["x"].is_meta


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.slow
def test_an_exported_program_is_saved_and_takes_other_batches_of_its_shape(strict):
    saved, exported = io.BytesIO(), torch.export.export(Model(), (tokens(0),), strict=strict)
    assert torch.equal(exported.module()(tokens(1)), Model()(tokens(1)))
    exported.example_inputs = None  # They would be pickled.
    torch.export.save(exported, saved)
    program = torch.export.load(io.BytesIO(saved.getvalue())).module()
    assert torch.equal(program(tokens(1)), Model()(tokens(1)))
    with pytest.raises(ValueError, match="tree spec"):
        program(tokens(1, sizes=(1, 2)))


def test_an_exported_program_does_not_return_the_text_of_its_example():
    program = torch.export.export(torch.nn.Identity(), (tokens(0),)).module()
    assert list(program(tokens(1)).columns) == ["pt"]


def test_a_field_may_be_named_like_the_start_of_another():
    class Masked(torch.nn.Module):
        def forward(self, batch):
            return batch.inner * batch.inner_mask

    batch = loader.Batch(inner=torch.arange(2), inner_mask=torch.tensor([3, 4]))
    assert torch.export.export(Masked(), (batch,)).module()(batch).tolist() == [0, 4]


def test_a_subclass_may_be_a_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Own(loader.Batch):
        values: torch.Tensor

    assert [field.name for field in dataclasses.fields(Own)] == ["values"]
    assert Own(torch.ones(1)).to("meta").values.is_meta


def test_a_model_compiles_whole_and_once():
    graphs = []
    model = torch.compile(Model(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for seed in range(3):
        assert torch.equal(model(tokens(seed)), Model()(tokens(seed)))
    assert len(graphs) == 1
