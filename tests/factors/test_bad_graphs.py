import math
import struct
import tracemalloc

import numpy as np
import pytest

import loader
from tests.factors.fuzz import fuzz
from tests.factors.graphs import Factor, Graph, Variable


@pytest.fixture
def folder(tmp_path):
    """Records of 17 and 27 bytes; factors start at bytes 0, 42 and 100, and domains at 0 and 40."""
    variables = [Variable(1, 1), Variable(1, 7, 1, 3), Variable(0, 1, 1, 2), Variable(2, 5, 1, 2)]
    factors = [Factor([(0, 1)]), Factor([(1, 9), (2, 1)], 1), Factor([(3, 6)])]
    return Graph(variables, factors, {1: [9, 7, 8], 3: [5, 6]}, [(False, 0.0), (True, 1.0)]).write(tmp_path)


def refusal(folder, **options):
    with pytest.raises(loader.DataError) as caught:
        loader.FactorGraph(folder, **options)
    return str(caught.value).removeprefix(f"{folder}/graph.")


def overwrite(path, at, code, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(f">{code}", data, at, value)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("at", "code", "value", "message"),
    [
        (17, "q", 2, "weights, record 1: id 2 is out of range"),
        (17, "q", 0, "weights, record 1: id 0 is repeated from record 0"),
        (25, "B", 2, "weights, record 1: isFixed is 2"),
        (26, "d", math.nan, "weights, record 1: the initial value is NaN"),
        (54, "q", -1, "variables, record 2: id -1 is out of range"),
        (81, "q", 1, "variables, record 3: id 1 is repeated from record 1"),
        (35, "B", 3, "variables, record 1: isEvidence is 3"),
        (44, "h", 2, "variables, record 1: dataType is 2"),
        (9, "q", 2, "variables, record 0: initial value 2 is outside the domain of variable 0 (0 to 1)"),
        (36, "q", 0, "variables, record 1: initial value 0 is outside the domain of variable 1 (9, 7, 8)"),
        (63, "q", -1, "variables, record 2: initial value -1 is outside"),
        (90, "q", 0, "variables, record 3: initial value 0 is outside"),
        (19, "q", 3, "variables, record 0: a Boolean variable has cardinality 3"),
        (73, "q", 0, "variables, record 2: cardinality 0 is outside"),
        (73, "q", 2**28, "variables, record 2: cardinality 268435456 is outside"),
        (73, "q", 2**63 - 1, "variables, record 2: cardinality 9223372036854775807 is outside"),
        (44, "q", 0, "factors, record 1: arity 0 is below 1"),
        (44, "q", -5, "factors, record 1: arity -5 is below 1"),
        (44, "q", 2**60, "factors, record 1: arity 1152921504606846976 runs past the end"),
        (68, "q", 4, "factors, record 1: variable id 4 is out of range"),
        (68, "q", -1, "factors, record 1: variable id -1 is out of range"),
        (84, "q", 2, "factors, record 1: weight id 2 is out of range"),
        (92, "d", math.nan, "factors, record 1: the feature value nan is not"),
        (92, "d", -1e300, "factors, record 1: the feature value -1e+300 is not"),
        (18, "q", 2, "factors, record 0: equalTo value 2 is outside the domain of variable 0"),
        (60, "q", 0, "factors, record 1: equalTo value 0 is outside the domain of variable 1"),
        (76, "q", 2, "factors, record 1: equalTo value 2 is outside the domain of variable 2"),
        (40, "q", 4, "domains, record 1: variable id 4 is out of range"),
        (40, "q", 1, "domains, record 1: the domain of variable 1 is repeated"),
        (0, "q", 0, "domains, record 0: variable 0 is Boolean"),
        (8, "q", 2**62, "domains, record 0: it lists 4611686018427387904 values for variable 1"),
        (64, "q", 5, "domains, record 1: value 5 is repeated in the domain of variable 3"),
    ],
)
def test_a_bad_field_is_named_with_its_file_and_record(folder, at, code, value, message):
    overwrite(folder / f"graph.{message.partition(',')[0]}", at, code, value)
    assert refusal(folder).startswith(message)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ("3,4,3,4", "weights, record 2: the file holds 2 weights, but graph.meta counts 3"),
        ("2,3,3,4", "variables, record 3: the file holds 4 variables, but graph.meta counts 3"),
        ("2,4000000000,3,4", "variables, record 4: the file holds 4 variables"),
        ("2,4,2,4", "factors, record 2: 42 more bytes follow the 2 factors"),
        ("2,4,3000000000,4", "factors, record 3: the file ends here, but graph.meta counts 3000000000"),
        ("2,4,3,2", "factors, record 1: arity 2 takes the edges past the 2"),
        ("2,4,3,4000000000", "factors, record 3: the factors end with 4 edges"),
        ("\n2,4,3", "meta, line 2: expected four whole numbers"),
        ("2,-4,3,4", "meta, line 1: expected four whole numbers"),
        ("2,4,3,4.5", "meta, line 1: expected four whole numbers"),
        ("2,4,3,4\n2,4,3,5", "meta, line 2: other counts than in line 1"),
        ("2\0,\0", "meta: the file is not UTF-8 text"),
        (" \n", "meta: the file is empty"),
    ],
)
def test_wrong_counts_are_refused_before_memory_is_taken_for_them(folder, counts, message):
    loader.FactorGraph(folder)  # Compiling takes memory too.
    (folder / "graph.meta").write_text(counts)
    tracemalloc.start()
    try:
        assert refusal(folder).startswith(message)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "starts"), [("weights", [0, 17]), ("variables", [0, 27, 54, 81]), ("factors", [0, 42, 100])]
)
def test_a_file_cut_anywhere_names_the_record(folder, name, starts):
    path = folder / f"graph.{name}"
    data = path.read_bytes()
    for size in set(range(len(data))) - {19 * 4}:  # That many bytes of variables are an earlier layout.
        path.write_bytes(data[:size])
        assert refusal(folder).startswith(f"{name}, record {np.searchsorted(starts, size, 'right') - 1}: ")


@pytest.mark.parametrize("truthiness", [None, 1.0])
@pytest.mark.parametrize("lost", [1, 8, 20])
def test_truncated_domains_are_refused_in_both_forms(tmp_path, truthiness, lost):
    Graph([Variable(0, 0, 1, 3)] * 2, [], {0: [4, 5, 6], 1: [7, 8, 9]}, truthiness=truthiness).write(tmp_path)
    path = tmp_path / "graph.domains"
    path.write_bytes(path.read_bytes()[:-lost])
    message = refusal(tmp_path)
    assert message.startswith("domains, record 1: ")
    assert "record 1: the record is truncated" in message


def test_domains_that_are_plausible_in_both_forms_are_not_guessed_at(tmp_path):
    variables = [Variable(0, 0, 1, size) for size in (3, 1, 9, 1)]
    Graph(variables, [], {1: [5], 3: [6]}, truthiness=0.0).write(tmp_path)
    assert "both with and without truthiness" in refusal(tmp_path)


def test_faults_in_a_large_domain_are_found(tmp_path):
    values = list(range(100, 0, -2))
    Graph([Variable(0, 0, 1, 50)], [Factor([(0, 3)])], {0: values}).write(tmp_path)
    assert refusal(tmp_path).startswith("factors, record 0: equalTo value 3 is outside")
    Graph([Variable(0, 0, 1, 51)], [], {0: [*values, 40]}).write(tmp_path)
    assert refusal(tmp_path).startswith("domains, record 0: value 40 is repeated")


@pytest.mark.parametrize("value", [-1, 2])
def test_values_are_checked_in_a_graph_without_domains(tmp_path, value):
    Graph([Variable(), Variable(0, 0, 1, 5)], [Factor([(1, 1)]), Factor([(0, value)])]).write(tmp_path)
    assert refusal(tmp_path).startswith(f"factors, record 1: equalTo value {value} is outside")


def test_a_fault_names_the_record_and_not_the_id(tmp_path):
    Graph([Variable(1, 5), Variable(), Variable()], [], variable_order=[1, 2, 0]).write(tmp_path)
    assert refusal(tmp_path).startswith(
        "variables, record 2: initial value 5 is outside the domain of variable 0"
    )


def test_cardinalities_that_are_absurd_only_together_are_refused(tmp_path):
    Graph([Variable(0, 0, 1, 2**20)] * 1000, []).write(tmp_path)
    assert refusal(tmp_path).startswith("variables, record 64: cardinality 1048576 takes their sum past")


@pytest.mark.parametrize("size", [19, 35])
def test_earlier_layouts_are_refused_by_name(folder, size):
    (folder / "graph.variables").write_bytes(bytes(4 * size))
    assert f"variables of {size} bytes are" in refusal(folder)


def test_the_public_2015_graph_is_refused_by_name(shared):
    assert "the 2015 layout" in refusal(shared / "public/deepdive/coin_2015_layout")


@pytest.mark.parametrize("name", ["meta", "weights", "variables", "factors"])
def test_a_missing_file_is_named(folder, name):
    (folder / f"graph.{name}").unlink()
    assert refusal(folder).startswith(f"{name}: ")


def test_a_source_that_is_not_one_graph_is_refused(folder):
    assert "no such file or folder" in refusal(folder / "absent")
    assert "give the graph's folder" in refusal(folder / "graph.factors")
    assert "is one graph" in refusal([folder, folder])
    with pytest.raises(TypeError, match="folder"):
        loader.FactorGraph(np.zeros(3))


def test_skip_factors_must_be_factor_numbers(folder):
    assert "skip_factors has 3, out of range" in refusal(folder, skip_factors=[0, 3])
    assert "skip_factors has -1, out of range" in refusal(folder, skip_factors=np.array([-1]))
    for wrong in (1, [0.5], "1", [True, False, False]):
        with pytest.raises(TypeError, match="factor numbers"):
            loader.FactorGraph(folder, skip_factors=wrong)


def test_a_mask_of_factors_is_skipped_as_its_message_says(folder):
    mask = np.array([True, False, True])
    with pytest.raises(TypeError, match=r"pass np\.flatnonzero\(mask\)"):
        loader.FactorGraph(folder, skip_factors=mask)
    graph = loader.FactorGraph(folder, skip_factors=np.flatnonzero(mask))
    assert set(graph.factor_index) == {1}
    assert "skipped" not in repr(loader.reopen(graph.recipe, folder))


def test_damaged_graphs_are_refused_or_stay_usable(tmp_path):
    outcomes = fuzz(tmp_path, seed=0, rounds=300)
    assert outcomes["read"] and outcomes["refused"]
