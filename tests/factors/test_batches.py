import math
import re

import learn_factor_weights
import numpy as np
import pyarrow.compute as pc
import pytest
import torch

import loader
from loader.kind import Request
from tests.factors.graphs import (
    PER_FACTOR,
    PER_MEMBER,
    Factor,
    Graph,
    Variable,
    random_graph,
    unpack,
    write_random_graph,
)

LAYOUTS = ("padded", "packed")
FILLER = ((0, 0, 0, 2, 0), [0, 1], [])


def all_batches(graph, **options):
    with loader.BatchLoader(graph, **options) as batches:
        return list(batches)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(8))
def test_batches_hold_each_variable_once_with_its_factors(tmp_path, layout, seed):
    plain, skip = random_graph(seed, variables=20), range(0, 4 * (seed % 3), 2)
    graph = loader.FactorGraph(plain.write(tmp_path), skip_factors=skip)
    found = []
    for batch in all_batches(graph, batch_size=1 + seed, layout=layout, seed=seed, chunk_size=12):
        assert torch.equal(batch.labels, batch.values)
        found += zip(batch.ids.tolist(), unpack(batch), strict=True)
    assert sorted(found) == [(i, plain.example(i, skip)) for i in range(20)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_filler_rows_have_no_factors(tmp_path, layout):
    plain = random_graph(0, variables=7)
    graph = loader.FactorGraph(plain.write(tmp_path))
    ids = []
    for rank in range(3):
        for batch in all_batches(graph, batch_size=2, layout=layout, rank=rank, world_size=3):
            ids += batch.ids.tolist()
            assert unpack(batch) == [plain.example(i) if i >= 0 else FILLER for i in batch.ids.tolist()]
    assert sorted(ids) == [-1, -1, *range(7)]


def test_padding_is_zero_whatever_the_buffer_held(tmp_path):
    kind = loader.FactorGraph(write_random_graph(tmp_path, 0))._selection.kind
    rows = np.arange(30)
    batch = kind.build(
        kind.read(0, rows), Request(rows, 28, 0, 0, lambda shape, dtype: np.ones(shape, dtype))
    )
    for names, mask in (
        (["domains"], batch.domain_mask),
        (PER_FACTOR, batch.factor_mask),
        (PER_MEMBER, batch.member_mask),
    ):
        assert not mask.all()
        assert not any(getattr(batch, name)[~mask].any() for name in names)


def test_the_packed_layout_is_the_padded_one_without_padding(tmp_path):
    graph = loader.FactorGraph(write_random_graph(tmp_path, 2))
    (padded,), (packed,) = (all_batches(graph, layout=layout) for layout in LAYOUTS)
    for names, mask in ((PER_FACTOR, padded.factor_mask), (PER_MEMBER, padded.member_mask)):
        assert mask.dtype == torch.bool
        for name in names:
            torch.testing.assert_close(getattr(packed, name), getattr(padded, name)[mask], rtol=0, atol=0)


def test_a_hub_too_large_to_pad_points_to_the_packed_layout(tmp_path):
    factors = [Factor([(7, 1)])] * 3000 + [Factor([(i, 1) for i in range(300)])]
    graph = loader.FactorGraph(Graph([Variable()] * 300, factors).write(tmp_path))
    with pytest.raises(loader.DataError, match=r'record 7: variable 7 has 3,001 factors.* 300,.*"packed"'):
        all_batches(graph, batch_size=300)
    assert all_batches(graph, batch_size=300, layout="packed")[0].members.shape == (3000 + 300 * 300,)
    assert len(all_batches(graph.head(8), batch_size=1)) == 8


def test_a_domain_too_large_to_pad_points_to_the_packed_layout(tmp_path):
    graph = loader.FactorGraph(Graph([*[Variable()] * 999, Variable(0, 0, 1, 2**18)], []).write(tmp_path))
    with pytest.raises(loader.DataError, match=r'variable 999 has 262,144 values.*"packed"'):
        all_batches(graph, batch_size=1000)


def test_the_fixed_layout_and_scalers_are_refused(tmp_path):
    graph = loader.FactorGraph(write_random_graph(tmp_path, 0))
    with pytest.raises(ValueError, match='not "fixed"'):
        loader.BatchLoader(graph, layout="fixed")
    with pytest.raises(ValueError, match="no features to scale"):
        loader.BatchLoader(graph, scaler=loader.Scaler([0.0], [1.0]))
    with pytest.raises(ValueError, match="no features to scale"):
        loader.fit_scaler(graph)


def test_where_cuts_on_each_column(tmp_path):
    plain = random_graph(5)
    graph = loader.FactorGraph(plain.write(tmp_path), skip_factors=[0, 1])
    rows = [(i, *plain.example(i, [0, 1])[0]) for i in range(30)]
    for place, name in enumerate(["id", "value", "is_evidence", "data_type", "cardinality", "degree"]):
        wanted = rows[11][place]
        assert graph.where(pc.field(name) == wanted).ids.tolist() == [
            r[0] for r in rows if r[place] == wanted
        ]


def test_views_keep_class_shares_and_see_neighbours_outside_them(tmp_path):
    variables = [Variable(1, int(i < 8)) for i in range(24)]
    plain = Graph(variables, [Factor([(i, 1), (i + 1, 1)]) for i in range(23)])
    graph = loader.FactorGraph(plain.write(tmp_path))
    assert len(graph.balanced()) == 16
    for part in graph.split(0.5, 0.5):
        (batch,) = all_batches(part)
        assert batch.labels.sum() == 4
        assert unpack(batch) == [plain.example(i) for i in batch.ids.tolist()]


def test_indexing_and_locate_follow_ids_not_file_order(tmp_path):
    variables = [Variable(), Variable(1, 4, 1, 2), Variable(2, 1)]
    plain = Graph(variables, [Factor([(2, 0), (1, 9)], 0, 12, 0.5)], {1: [9, 4]}, variable_order=[2, 0, 1])
    graph = loader.FactorGraph(plain.write(tmp_path))
    assert graph.locate([0, 1, 2]) == [(str(tmp_path / "graph.variables"), record) for record in (1, 2, 0)]
    assert {name: np.asarray(value).tolist() for name, value in graph[1].items()} == {
        **{"id": 1, "label": 1, "weight": 1.0, "value": 1, "is_evidence": 1, "data_type": 1},
        **{"cardinality": 2, "degree": 1, "domain": [9, 4], "factor_ids": [0], "functions": [12]},
        **{"feature_values": [0.5], "weight_ids": [0], "arity": [2], "member_offsets": [0, 2]},
        **{"members": [2, 1], "equal_to": [0, 0], "member_values": [1, 1], "member_evidence": [2, 1]},
    }


def test_a_state_resumes_only_on_the_same_graph_and_skips(tmp_path):
    def opened(name, **options):
        return loader.BatchLoader(loader.FactorGraph(tmp_path / name, **options), batch_size=4, threads=0)

    plain = random_graph(0)
    plain.write(tmp_path / "first"), plain.write(tmp_path / "copy")
    plain.factors[9] = plain.factors[9]._replace(feature=99.0)
    plain.write(tmp_path / "changed")
    with opened("first", skip_factors=[1, 2]) as first, opened("copy", skip_factors=[2, 1, 2]) as second:
        loop = iter(first)
        next(loop)
        state = first.state_dict()
        second.load_state_dict(state)
        assert [unpack(batch) for batch in second] == [unpack(batch) for batch in loop]
    for name, skip in (("first", [1, 3]), ("changed", [1, 2])):
        with opened(name, skip_factors=skip) as other, pytest.raises(ValueError):
            other.load_state_dict(state)


@pytest.fixture
def one_thread():
    """On a busy machine, torch's threads spend most of a tiny step waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.slow
def test_the_example_learns_the_closed_form_weight_of_its_own_coin(capsys, one_thread):
    learn_factor_weights.main([])
    learned = float(re.search(r"weight 0: (\S+)", capsys.readouterr().out)[1])
    heads, tails = learn_factor_weights.HEADS, learn_factor_weights.TAILS
    assert learned == pytest.approx(math.log(heads / tails) / 2, abs=0.01)


def test_the_example_learns_the_public_coin(shared, one_thread):
    weights = learn_factor_weights.learn(loader.FactorGraph(shared / "public/deepdive/coin"))
    assert weights.tolist() == pytest.approx([math.log(8) / 2], abs=0.01)
