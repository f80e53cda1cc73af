import copy
import functools
import http.server
import pickle
import random
import threading

import numpy as np
import pytest

import loader
from loader.kinds.factors import factor_records, index
from tests.factors.graphs import Factor, Graph, Variable, random_graph, write_random_graph

ARRAYS = ("weights", "variables", "factors", "fmap", "vmap", "factor_index")


def value_rows(vmap, factor_index):
    return [(value, factor_index[start : start + size].tolist()) for value, start, size in vmap.tolist()]


def contents(graph):
    return [getattr(graph, name).tolist() for name in ARRAYS]


def assert_reads_as(graph, plain, skip=()):
    rows = [1 if v.data_type == 0 else v.cardinality for v in plain.variables]
    arities = [len(f.edges) for f in plain.factors]
    assert graph.weights.tolist() == plain.weights
    assert graph.variables.tolist() == [
        (v.evidence, plain.value(i), v.data_type, v.cardinality, sum(rows[:i]))
        for i, v in enumerate(plain.variables)
    ]
    assert graph.factors.tolist() == [
        (f.function, f.weight, f.feature, arities[n], sum(arities[:n])) for n, f in enumerate(plain.factors)
    ]
    assert graph.fmap.tolist() == [
        (m, plain.domain(m).index(raw)) for f in plain.factors for m, raw in f.edges
    ]
    expected = plain.value_rows(skip)
    assert value_rows(graph.vmap, graph.factor_index) == expected
    assert graph.factor_index.tolist() == [n for _, run in expected for n in run]


@pytest.mark.parametrize("name", ["partial_observation", "sparse_domains", "sparse_multinomial2"])
def test_the_arrays_equal_numbskulls(shared, name):
    graph = loader.FactorGraph(shared / "factor_graphs" / name)
    with np.load(shared / "factor_graphs" / name / "expected.npz") as expected:
        for array in ARRAYS:
            np.testing.assert_array_equal(getattr(graph, array), expected[array], strict=True)


def test_the_public_coin_has_its_listed_values(shared):
    graph = loader.FactorGraph(shared / "public/deepdive/coin")
    evidence = graph.variables[graph.variables["isEvidence"] == 1]
    assert (len(evidence), evidence["initialValue"].sum()) == (9, 8)
    assert repr(graph) == "<FactorGraph: 18 examples, 9 evidence, 18 factors, 1 weight>"


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_read_back_with_any_factors_skipped(tmp_path, seed):
    plain = random_graph(seed, variables=1 + seed)
    skip = random.Random(seed).choices(range(len(plain.factors)), k=seed % 3 * seed // 2)
    assert_reads_as(loader.FactorGraph(plain.write(tmp_path), skip_factors=skip), plain, skip)


@pytest.mark.parametrize(("piece", "bits"), [(1, 0), (43, 1), (100, 2), (257, 3)])
def test_the_sizes_of_pieces_and_buckets_change_nothing(tmp_path, monkeypatch, piece, bits):
    monkeypatch.setattr(factor_records, "_PIECE_BYTES", piece)
    monkeypatch.setattr(index, "_BUCKET_BITS", bits)
    for seed in range(5):
        plain = random_graph(seed, variables=30 + seed)
        assert_reads_as(loader.FactorGraph(plain.write(tmp_path), skip_factors=[3, 7]), plain, [3, 7])


@pytest.mark.parametrize("truthiness", [None, 0.0, 0.5])
def test_an_unsorted_domain_keeps_its_listed_order(tmp_path, truthiness):
    factors = [Factor([(0, 10)]), Factor([(0, 30)]), Factor([(0, 20)])]
    plain = Graph([Variable(1, 20, 1, 3)], factors, {0: [30, 10, 20]}, truthiness=truthiness)
    graph = loader.FactorGraph(plain.write(tmp_path))
    assert graph.fmap["dense_equal_to"].tolist() == [1, 0, 2]
    assert value_rows(graph.vmap, graph.factor_index) == [(30, [1]), (10, [0]), (20, [2])]


def test_an_initial_value_is_mapped_once_even_if_its_position_is_a_later_raw_value(tmp_path):
    graph = loader.FactorGraph(Graph([Variable(1, 7, 1, 3)], [], {0: [5, 7, 1]}).write(tmp_path))
    assert graph.variables["initialValue"].tolist() == [1]


def test_a_query_variable_left_at_zero_starts_at_its_first_value(tmp_path):
    plain = Graph([Variable(0, 0, 1, 2)] * 2, [], {0: [4, 9], 1: [4, 0]})
    assert loader.FactorGraph(plain.write(tmp_path)).variables["initialValue"].tolist() == [0, 1]


def test_a_skipped_factor_leaves_no_entry(tmp_path):
    plain = Graph([Variable()] * 2, [Factor([(0, 1), (1, 1)]), Factor([(1, 1)]), Factor([(0, 1)])])
    graph = loader.FactorGraph(plain.write(tmp_path), skip_factors={0})
    assert graph.factor_index.tolist() == [2, 1]
    assert len(graph.factors) == 3
    assert "3 factors (1 skipped)" in repr(graph)


def test_domains_that_fit_both_forms_are_told_apart_by_their_truthiness(tmp_path):
    plain = Graph([Variable(0, 0, 1, 3), Variable(0, 0, 1, 1)], [], {0: [0, 1, 2], 1: [0]})
    assert_reads_as(loader.FactorGraph(plain.write(tmp_path)), plain)


@pytest.mark.parametrize("variables", [0, 3])
def test_a_graph_may_have_no_factors_or_variables(tmp_path, variables):
    graph = loader.FactorGraph(Graph([Variable()] * variables, [], weights=[]).write(tmp_path))
    for layout in ("padded", "packed"):
        with loader.BatchLoader(graph, layout=layout) as batches:
            assert [(len(b.ids), b.members.numel()) for b in batches] == [(3, 0)] * bool(variables)


def test_the_arrays_are_read_only_also_in_copies(tmp_path):
    graph = loader.FactorGraph(write_random_graph(tmp_path, 0))
    for other in (graph, graph.head(3), copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert contents(other) == contents(graph)
        for name in ARRAYS:
            array = getattr(other, name)
            with pytest.raises(ValueError, match="read-only"):
                array[0] = array[1]
            with pytest.raises(AttributeError):
                setattr(other, name, array)


def test_the_files_are_left_alone_and_not_needed_after_opening(tmp_path):
    plain = random_graph(2)
    before = {path: path.read_bytes() for path in plain.write(tmp_path).iterdir()}
    graph = loader.FactorGraph(tmp_path)
    for path, data in before.items():
        assert path.read_bytes() == data
        path.write_bytes(bytes(len(data)))
    assert_reads_as(graph, plain)


def test_a_graph_opens_by_folder_meta_or_pattern(tmp_path, monkeypatch):
    folder = write_random_graph(tmp_path / "one", 1)
    monkeypatch.chdir(folder)
    expected = contents(loader.FactorGraph(folder))
    for source in (folder / "graph.meta", f"{tmp_path}/o*", [folder], ".", "graph.meta"):
        assert contents(loader.FactorGraph(source)) == expected


@pytest.mark.parametrize(
    "text",
    [
        b"1,2,1,1",
        b"\xef\xbb\xbf1,2,1,1\r\n",
        b"\n\n 1, 2, 1, 1 \n,,,\n",
        b"1;2;1;1;\n",
        b"1\t2\t1\t1\tC:\\caf\xe9 2\\graph.weights\n",
        b'Run 7\nweights,variables,factors,edges\n"1","2","1.0","1"\n',
    ],
)
def test_graph_meta_is_read_as_people_save_it(tmp_path, text):
    plain = Graph([Variable()] * 2, [Factor([(1, 1)])])
    (plain.write(tmp_path) / "graph.meta").write_bytes(text)
    assert_reads_as(loader.FactorGraph(tmp_path), plain)


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path`. A file with a sibling NAME.broken is answered with a server error."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if (tmp_path / f"{self.path[1:]}.broken").exists():
                return self.send_error(500)
            return super().send_head()

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("domains", [{}, {0: [1, 0]}])
def test_a_graph_opens_by_url_with_or_without_domains(tmp_path, served, domains):
    plain = Graph([Variable(1, 1, 1, 2)], [Factor([(0, 1)])], domains)
    plain.write(tmp_path / "g")
    for ending in ("g", "g/", "g/graph.meta", "g/graph.meta?version=2"):
        assert_reads_as(loader.FactorGraph(f"{served}/{ending}"), plain)


@pytest.mark.slow
def test_a_server_error_is_not_taken_for_absent_domains(tmp_path, served):
    Graph([Variable(1, 1, 1, 2)], [], {0: [1, 0]}).write(tmp_path)
    (tmp_path / "graph.domains.broken").touch()
    with pytest.raises(loader.DataError, match=r"graph\.domains: .*500"):
        loader.FactorGraph(served)
