"""How a collection's columns are found and read, and what is refused."""

import datetime
import warnings

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch

import loader
from loader import Collection, Edges

HITS = {"hits_x": [[1.0, 2.0], [], [3.0]], "hits_to": [[1, -1], [], [0]], "e": [0.5, 1.5, 2.5]}


def table(columns=None, links=None, **collections):
    return loader.Table(HITS | (columns or {}), collections=collections, links=links)


@pytest.mark.parametrize(
    ("columns", "collection", "message"),
    [
        (
            {"hits_y": [[1, 2], [], [3, 4]]},
            Collection(["x", "y"]),
            "row 2: the lists 'hits_x' and 'hits_y' differ",
        ),
        (
            {"hits_to": [[1, 0], [], [1]]},
            Collection(links={"to": "hits"}),
            "row 2: item 0 of 'hits': 'to' has the position 1, but 'hits' has 1 items",
        ),
        ({"hits_x": [[1, np.nan], [], [3]]}, Collection("x"), "row 0: item 1 of 'hits': feature 'x' is NaN"),
        (
            {"hits_x": [[1.0, 2], [], [None]]},
            Collection("x"),
            "row 2: item 0 of 'hits': column 'x' has a null",
        ),
        (
            {"hits_to": [[1, None], [], [0]]},
            Collection(keep="to"),
            "row 0: item 1 of 'hits': column 'to' has a null",
        ),
        ({"hits_x": [[1, np.nan], [], [3]]}, Collection("to", sort="x"), "row 0: item 1 .* cannot be sorted"),
        ({"hits_to": [[1, 2**24 + 1], [], [0]]}, Collection("to"), "row 0: item 1 .* float32 cannot hold"),
        (
            {"hits_v": [[[1, 2], [3, 4]], [], [[5]]]},
            Collection("v"),
            "row 2: item 0 .* 2 values for each item",
        ),
    ],
)
def test_a_bad_item_is_named_with_its_file_and_row(tmp_path, columns, collection, message):
    pq.write_table(pa.table(HITS | columns), tmp_path / "a.parquet")
    data = loader.Table(tmp_path / "a.parquet", collections={"hits": collection})
    with pytest.raises(loader.DataError, match=rf"a\.parquet, {message}"):
        list(loader.BatchLoader(data))
    assert len(data.select([1]).batch("packed").hits.features) == 0


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: table(labels=Collection("x", prefix="hits")), ValueError, "a field of the batch.*prefix="),
        (lambda: table(features=Collection("hits_x")), ValueError, "a field of the batch"),
        (lambda: table(particles=Collection("hits_x")), ValueError, "a jet's particles"),
        (lambda: table(**{"a.b": Collection("hits_x")}), ValueError, "without a dot"),
        (lambda: table(hits=["x"]), TypeError, "loader.Collection"),
        (lambda: table(hits=Collection()), ValueError, "names no column"),
        (lambda: table(hits=Collection("xx")), loader.DataError, "'hits': no column 'xx'.*hits_x, hits_to"),
        (lambda: table(hits=Collection("e")), loader.DataError, "one value for each example"),
        (lambda: table(hits=Collection(links={"to": "hit"})), ValueError, "the collections are: hits"),
        (lambda: table(hits=Collection(links={"x": "hits"})), loader.DataError, "links must be integers"),
        (lambda: table(links={"e": "hits"}, hits=Collection("x")), loader.DataError, "must be integers"),
        (
            lambda: table(links={"hits_to": "hits"}, hits=Collection("x")),
            loader.DataError,
            "Collection's links=",
        ),
        (lambda: table(hits=Edges("to", "to", between="hits")), ValueError, "between themselves"),
        (
            lambda: table(hits=Collection("x"), e=Edges("hits_to", between="hits")),
            loader.DataError,
            "name both",
        ),
        (lambda: table(hits=Collection("x", where=pc.field("x"))), loader.DataError, "true or false"),
        (
            lambda: table(hits=Collection("x", where=pc.field("x") == "a")),
            loader.DataError,
            "cannot cut 'hits'",
        ),
        (lambda: table(hits=Collection("x", index="JetHits")), ValueError, "file of events"),
        (
            lambda: table({"hits_s": [["a", "b"], [], ["c"]]}, hits=Collection("s")),
            loader.DataError,
            "holds text",
        ),
        (lambda: table(hits=Collection("x")).batch("fixed"), ValueError, "'hits' with max_length="),
        (lambda: table(hits=Collection("x", nan="center")).batch(), ValueError, "needs scaler"),
        (
            lambda: loader.Table(scipy.sparse.eye(2), collections={"a": Collection("values")}),
            ValueError,
            "sparse",
        ),
        (lambda: Collection("x", max_length=0), ValueError, "at least 1"),
        (lambda: Collection("x", where="x > 1"), TypeError, "pyarrow.compute"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_per_example_link_past_its_collection_is_refused_and_a_null_or_a_pair_is_followed():
    hits = Collection("x", sort="x")
    with pytest.raises(loader.DataError, match="row 1: 'best' has the position 0, but 'hits' has 0 items"):
        table({"best": [0, 0, 0]}, {"best": "hits"}, hits=hits).batch()
    two = np.array([[1, 0], [-1, -1], [-3, 0]])
    columns = {"best": [0, None, 0], "two": two, "unsigned": two.astype(np.uint64)}
    batch = table(columns, dict.fromkeys(columns, "hits"), hits=hits).batch("packed")
    assert batch.links["best"].tolist() == [1, -1, 2]
    assert batch.links["two"].tolist() == batch.links["unsigned"].tolist() == [[0, 1], [-1, -1], [-1, 2]]


def test_positions_that_a_store_has_only_kept_are_not_taken_for_links(tmp_path):
    hits = {"hits": Collection("x", sort="x", keep="to")}
    loader.Table(HITS | {"best": [0, -1, 0]}, keep="best", collections=hits).save(tmp_path)
    for own, links in [({"to": "hits"}, None), (None, {"best": "hits"})]:
        with pytest.raises(loader.DataError, match=r"was not saved as a link.*links= of the dataset that is"):
            loader.Table(tmp_path, collections={"hits": Collection("x", links=own)}, links=links)
    first = {"first": lambda best: best.clip(max=0)}
    assert loader.Table(tmp_path, define=first, links={"first": "hits"})[0]["links"] == {"first": 0}


def test_a_store_numbers_its_categories_as_saved_when_its_collection_is_described_again(tmp_path):
    table({"hits_pid": [[22, 11], [], [13]]}, hits=Collection(categorical="pid", max_length=1)).save(tmp_path)
    again = loader.Table(tmp_path, collections={"own": Collection(categorical="pid", prefix="hits")})
    assert again.collections["own"].vocabulary == {"pid": [11, 13, 22]}
    assert again.batch("packed").own.categories.tolist() == [[3], [2]]


def test_a_tensor_column_has_its_items_along_its_first_dimension():
    x, ends = np.arange(12.0).reshape(2, 3, 2), np.array([[[0, 1], [1, 2]], [[2, 2], [0, 1]]])
    parts = {"nodes": Collection("x"), "edges": Edges("ends", between="nodes")}
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray
    columns = {"x": tensor(x), "ends": tensor(ends)}
    batch = loader.Table(columns, collections=parts).batch()
    assert (batch.nodes.features.tolist(), batch.edges.edge_index.tolist()) == (x.tolist(), ends.tolist())
    gappy = {name: column.take([None, 1]) for name, column in columns.items()}
    batch = loader.Table(gappy, collections=parts).batch("packed")
    assert (batch.nodes.offsets.tolist(), batch.edges.edge_index.tolist()) == ([0, 0, 3], ends[1].tolist())


def test_booleans_fit_the_numbers_of_another_file(tmp_path):
    for name, column in {"a": [[True]], "b": [[2]]}.items():
        pq.write_table(pa.table({"hits_n": column}), tmp_path / f"{name}.parquet")
    batch = loader.Table(tmp_path, collections={"hits": Collection("n", keep="n")}).batch("packed")
    assert batch.hits.features[:, 0].tolist() == batch.hits.columns["n"].tolist() == [1, 2]


def test_a_number_that_fits_two_categories_is_refused_with_its_file_once_it_is_read():
    data = table({"hits_zip": [[99, 1], [], [1]]}, hits=Collection(categorical={"zip": ["099", "0099"]}))
    with pytest.raises(loader.DataError, match=r"data in memory: .*could be the category"):
        data.batch()


def test_a_missing_item_of_several_values_is_a_gap():
    columns = {"hits_v": [[[1.0, 2.0], None], [], []]}
    with pytest.raises(loader.DataError, match=r"row 0: item 1 of 'hits': .*has a null.*nan="):
        table(columns, hits=Collection("v")).batch()
    assert table(columns, hits=Collection("v", nan=7)).batch("packed").hits.features.tolist() == [
        [1, 2],
        [7, 7],
    ]


@pytest.fixture
def ftag(tmp_path):
    flows = np.zeros((1, 3), [("pt", "f2"), ("valid", "?")])
    tracks = np.zeros((1, 3), [("pt", "f4"), ("d0", "f4"), ("valid", "?")])
    flows["pt"], flows["valid"] = [30, 20, 10], [True, False, True]
    tracks["pt"], tracks["d0"], tracks["valid"] = [3, 2, 1], [7, 8, 9], [True, True, False]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(flows=flows, tracks=tracks, jets=np.ones(1, [("pt", "f4")]))
        file["cutBookkeeper/counts"] = np.ones(3)
    return tmp_path / "a.h5"


def test_a_short_name_never_finds_another_collections_column(ftag):
    with pytest.raises(loader.DataError, match=r"'flows': no column 'd0'.*'tracks' has one"):
        loader.Table(ftag, collections={"flows": Collection(["pt", "d0"])})


@pytest.mark.parametrize(
    ("collection", "expected"),
    [
        (Collection("d0", prefix="tracks"), [7, 8]),
        (Collection("tracks/d0"), [7, 8]),
        (Collection("PT", prefix="flows", where=pc.field("pt") < 25), [10]),
        (Collection("twice", prefix="tracks", sort="d0"), [16, 14]),
    ],
)
def test_columns_are_found_by_prefix_whole_or_defined_name_and_valid_applies(ftag, collection, expected):
    data = loader.Table(ftag, collections={"a": collection}, define={"twice": lambda d0: 2 * d0})
    batch = data.batch("packed")
    assert batch.a.features[:, 0].tolist() == expected
    assert batch.features.shape == (1, 0)


def test_a_field_of_the_kind_goes_before_a_collection_of_its_name():
    trees = [{"parents": [-1, 0], "content": [1.0, 2], "w": [5.0, 6, 7]}]
    batch = loader.Trees(trees, collections={"edges": Collection("w")}).batch("packed")
    assert batch.edges.shape == (2, 1)
    assert batch.collections["edges"].features[:, 0].tolist() == [5, 6, 7]
    assert not hasattr(batch, "other")


@pytest.mark.parametrize(("nan", "scaled", "expected"), [(7, False, 7), (7, True, 5), ("center", True, 0)])
def test_gaps_are_filled_as_in_a_table(nan, scaled, expected):
    data = table({"hits_x": [[1.0, None], [], [3.0]]}, hits=Collection("x", nan=nan))
    batch = data.batch("packed", loader.fit_scaler(data, "zscore") if scaled else None)
    assert batch.hits.features[1].item() == expected


def test_times_that_float32_would_blur_are_scaled_in_float64(tmp_path):
    data = table({"hits_t": [[2 * 10**9 + 1, 2 * 10**9 + 3], [], []]}, hits=Collection("t"))
    data.save(tmp_path)
    for each in (data, loader.Table(tmp_path)):
        assert each.batch("packed", loader.fit_scaler(each, "zscore")).hits.features[:, 0].tolist() == [-1, 1]


def test_a_scaler_without_a_collection_is_warned_of():
    with pytest.warns(UserWarning, match="no numbers for 'hits'"):
        table(hits=Collection("x")).batch(scaler=loader.Scaler([], []))


@pytest.mark.parametrize("layout", ["padded", "packed"])
def test_text_times_and_vectors_keep_their_types_also_in_a_store(tmp_path, layout):
    day = datetime.datetime(2024, 3, 1)
    columns = {
        "hits_word": [["=a", None], None, ["c"]],
        "hits_day": [[day, day], [], [day]],
        "hits_v": [[[1, 2], [3, 4]], [], [[5, 6]]],
        "hits_byte": pa.array([[1, 2], [], [255]], pa.list_(pa.uint8())),
    }
    data = table(columns, hits=Collection(["v", "x"], keep=["word", "day", "v", "byte"], categorical="word"))
    data.save(tmp_path)
    for each in (data, loader.Table(tmp_path)):
        hits = each.batch(layout).hits
        kept, real = hits.columns, hits.mask.numpy()
        assert each.collections["hits"].feature_names == ["v[0]", "v[1]", "x"]
        assert each.collections["hits"].vocabulary == {"word": ["=a", "c"]}
        assert hits.features[real].tolist() == [[1, 2, 1], [3, 4, 2], [5, 6, 3]]
        assert hits.categories[real].tolist() == [[1], [0], [2]]
        assert (kept["word"][real].tolist(), kept["day"][real].tolist()) == (["=a", None, "c"], [day] * 3)
        assert (kept["v"][real].tolist(), kept["byte"].dtype) == ([[1, 2], [3, 4], [5, 6]], torch.uint8)
        assert not any(kept["word"][~real])


def test_categories_are_found_among_the_items_that_pass_and_validation_must_number_them_alike():
    data = table(
        {"hits_pid": [[13, -999], [], [11]]}, hits=Collection(categorical="pid", where=pc.field("to") >= 0)
    )
    assert data.collections["hits"].vocabulary == {"pid": [11, 13]}
    other = {"hits_pid": [[13, 13], [], [13]]}
    with pytest.raises(
        ValueError, match=r"values of 'pid' in 'hits' differently.*collections\['hits'\].vocabulary"
    ):
        loader.BatchLoader(data, table(other, hits=Collection(categorical="pid")))
    same = table(other, hits=Collection(categorical=data.collections["hits"].vocabulary))
    assert (
        next(iter(loader.BatchLoader(data, same, layout="packed").validation)).hits.categories.tolist()
        == [[2]] * 3
    )
    with pytest.raises(ValueError, match="features of 'hits' in another order"):
        loader.BatchLoader(table(hits=Collection(["x", "to"])), table(hits=Collection(["to", "x"])))


def test_files_of_other_types_or_with_no_items_give_one_type(tmp_path):
    for name, column in {
        "a": pa.array([[], []]),
        "b": pa.array([[1]], pa.list_(pa.int8())),
        "c": [[2**40]],
    }.items():
        pq.write_table(pa.table({"hits_t": column}), tmp_path / f"{name}.parquet")
    data = loader.Table(tmp_path, collections={"hits": Collection(keep="t")})
    batches = loader.BatchLoader(data, batch_size=1, chunk_size=1, layout="packed", shuffle=False)
    found = [batch.hits.columns["t"] for batch in batches]
    assert ([t.tolist() for t in found], {t.dtype for t in found}) == ([[], [], [1], [2**40]], {torch.int64})


@pytest.mark.parametrize("layout", ["padded", "packed"])
def test_a_dataset_without_any_item_is_ordinary(tmp_path, layout):
    nothing = {"x": [[], []], "to": [[], []], "edge_index": [[[], []], []]}
    collections = {"a": Collection("x", links={"to": "a"}, sort="x"), "b": Edges("edge_index", between="a")}
    data = loader.Table(nothing, collections=collections)
    data.save(tmp_path)
    for each in (data, loader.Table(tmp_path)):
        batch = each.batch(layout, loader.fit_scaler(each))
        assert batch.b.edge_index.shape == {"padded": (2, 2, 1), "packed": (2, 0)}[layout]
        assert not batch.a.mask.any()


def graphs():
    rng = np.random.default_rng(0)
    for nodes, edges in [(3, 2), (1, 0), (4, 5), (2, 2)]:
        ends, x, attributes = (
            rng.integers(0, nodes, (2, edges)),
            rng.random((nodes, 3)),
            rng.random((edges, 2)),
        )
        yield {
            "x": torch.tensor(x).float(),
            "edge_index": torch.tensor(ends),
            "edge_attr": torch.tensor(attributes).float(),
        }


@pytest.mark.parametrize("form", ["tensors", "parquet", "store"])
def test_graphs_come_as_torch_geometric_batches_them(tmp_path, form):
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.data import Batch, Data
    source = list(graphs())
    theirs = Batch.from_data_list([Data(**graph) for graph in source])
    if form == "parquet":
        rows = [{name: value.tolist() for name, value in graph.items()} for graph in source]
        pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "a.parquet")
    collections = {
        "nodes": Collection("x"),
        "edges": Edges("edge_index", between="nodes", columns="edge_attr"),
    }
    data = loader.Table(source, collections=collections)
    if form == "store":
        data.save(tmp_path)
        data = loader.Table(tmp_path)
    ours = data.batch("packed")
    assert ours.nodes.features.equal(theirs.x)
    assert ours.edges.features.equal(theirs.edge_attr)
    assert ours.edges.edge_index.equal(theirs.edge_index)
    assert ours.nodes.example_index.equal(theirs.batch)
    assert ours.nodes.offsets.equal(theirs.ptr)
    assert (ours.nodes.cu_seqlens.dtype, ours.nodes.cu_seqlens.tolist()) == (torch.int32, theirs.ptr.tolist())


def test_edges_as_pairs_are_refused_and_not_taken_for_two_rows():
    graph = {"x": np.ones((3, 1)), "edge_index": np.array([[0, 1], [1, 2], [2, 0]])}
    data = loader.Table([graph], collections={"n": Collection("x"), "e": Edges("edge_index", between="n")})
    with pytest.raises(loader.DataError, match="row 0: column 'edge_index' must hold two lists"):
        data.batch()


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        ({"hits": Collection(["x", "to"])}, "2 hits.features, and it has 1"),
        ({"hits": Collection("x", keep="to")}, "1 hits.columns.to, and it has 0"),
        ({"other": Collection("hits_x")}, r"collections \['other'\], and it has \['hits'\]"),
        ({"hits": Collection("x")}, "row 0: the row does not fit like=: it has 2 hits, for 1 slots"),
    ],
)
def test_what_does_not_fit_like_is_refused(ours, message):
    like = table(hits=Collection("x", max_length=1)).batch("fixed")
    with pytest.raises(loader.DataError, match=message):
        table(**ours).batch(like=like)


def test_items_count_in_the_default_chunk_size():
    data = loader.Table({"x": np.ones((9, 1000, 8), "f4")}, collections={"a": Collection("x")})
    chunk_size = loader.BatchLoader(data).state_dict()["chunk_size"]
    assert chunk_size * 1000 * (8 * 4 + 8) == pytest.approx(2**28, rel=0.01)
