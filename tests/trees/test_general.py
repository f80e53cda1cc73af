"""Trees given by parents, and pinned shapes for both sorts of tree."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
import uproot
from sklearn.preprocessing import StandardScaler

import loader
from loader.runtime import passes
from tests.fakes import contents, flat, one_batch
from tests.trees.plain import (
    nested,
    nested_from_packed,
    random_general_tree,
    random_general_trees,
    random_trees,
)


def assert_holds(batch, trees):
    ids = batch.ids[batch.mask].tolist()
    assert [nested_from_packed(batch, i) for i in range(len(ids))] == [nested(trees[i]) for i in ids]
    assert batch.inner_mask.sum() + batch.leaf_mask.sum() == sum(len(trees[i]["content"]) for i in ids)
    assert not batch.inner[~batch.inner_mask].any()
    assert not batch.leaves[~batch.leaf_mask].any()
    assert len(set(batch.roots.tolist())) == len(batch.ids)


def as_table(trees):
    return pa.Table.from_pylist([{k: np.asarray(v).tolist() for k, v in tree.items()} for tree in trees])


@pytest.mark.parametrize("layout", ["packed", "fixed"])
@pytest.mark.parametrize("seed", range(6))
def test_batches_hold_exactly_their_trees_and_padding_keeps_to_itself(seed, layout):
    trees, seen = random_general_trees(seed, 45, most_nodes=1 + 4 * seed), []
    for rank in range(2):
        for batch in loader.BatchLoader(
            loader.Trees(trees), batch_size=11, layout=layout, rank=rank, world_size=2
        ):
            assert_holds(batch, trees)
            seen += flat([batch])
            inner, leaves = batch.inner_mask.split(batch.inner_sizes), batch.leaf_mask.split(batch.leaf_sizes)
            top, *below = batch.parents.split(np.add(batch.inner_sizes, batch.leaf_sizes).tolist())
            assert (top == -1).all()
            for level, parents in enumerate(below):
                assert torch.equal(inner[level][parents], torch.cat([inner[level + 1], leaves[level + 1]]))
                assert len(parents.unique()) == batch.inner_sizes[level]
    assert sorted(seen) == list(range(45))


def test_a_small_batch_by_hand():
    batch = loader.batch_trees(
        [{"parents": [3, 3, 1, -1, 3], "content": [10, 11, 12, 13, 14]}, {"parents": [-1], "content": [20]}],
        layout="packed",
    )
    assert (batch.inner_sizes, batch.leaf_sizes) == ((1, 1, 0), (1, 2, 1))
    assert (batch.inner[:, 0].tolist(), batch.leaves[:, 0].tolist()) == ([13, 11], [20, 10, 14, 12])
    assert batch.parents.tolist() == [-1, -1, 0, 0, 0, 0]
    assert batch.edges.tolist() == [[1, 0, 2, 0], [0, 0, 0, 0]]
    assert not hasattr(batch, "children")


@pytest.mark.parametrize("layout", ["packed", "fixed"])
@pytest.mark.parametrize(
    "parents", [np.arange(-1, 99_999), np.r_[-1, np.zeros(100_000, int)]], ids=["chain", "star"]
)
def test_a_hundred_thousand_levels_or_children(parents, layout):
    trees = loader.Trees(
        [{"parents": parents, "content": np.arange(len(parents))}, {"parents": [-1], "content": [0]}]
    )
    batch = trees.batch(layout)
    assert len(batch.inner_sizes) == parents.max() + 2
    found = torch.cat([batch.inner[batch.inner_mask], batch.leaves[batch.leaf_mask]])
    assert sorted(found[:, 0].tolist()) == [0, *range(len(parents))]
    np.testing.assert_array_equal(trees[0]["parents"], parents)


@pytest.mark.parametrize("width", [0, 1, 3])
@pytest.mark.parametrize("form", ["table", "awkward", "parquet", "root", "pickle", "store"])
def test_every_source_gives_the_batches_of_the_dicts(tmp_path, form, width):
    trees = [
        {
            **tree,
            "label": i % 3,
            "tag": tree["parents"] + 5,
            "charge": tree["content"][:, 0].astype(float) / 2,
        }
        for i, tree in enumerate(random_general_trees(0, 60, width=width or 1))
    ]
    trees = trees if width else [{**tree, "content": tree["content"][:, 0]} for tree in trees]
    options = {"node_label": "tag", "extra": "charge"}
    expected, table = loader.Trees(trees, **options), as_table(trees)
    source = {"table": table, "awkward": ak.from_arrow(table)}.get(form, tmp_path)
    if form == "parquet":
        pq.write_table(table, tmp_path / "a.parquet", row_group_size=7)
    elif form == "root":
        with uproot.recreate(tmp_path / "a.root") as file:
            file["decays"] = {name: ak.Array(table[name].to_pylist()) for name in table.column_names}
    elif form == "pickle":
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(trees))
    elif form == "store":
        expected.save(tmp_path)
        options = {}
    found = loader.Trees(source, **options)
    assert contents([found.batch("packed")]) == contents([expected.batch("packed")])
    assert found[7]["parents"].tolist() == trees[7]["parents"].tolist()
    assert found[7]["node_labels"].tolist() == trees[7]["tag"].tolist()


def test_binary_trees_can_be_list_columns_too(tmp_path):
    trees = random_trees(0, 9)
    pq.write_table(as_table(trees), tmp_path / "a.parquet")
    assert contents([loader.Trees(tmp_path).batch()]) == contents([loader.batch_trees(trees)])


def test_a_streamed_file_with_a_cut_a_scaler_and_a_resume(tmp_path):
    trees = [{**tree, "size": len(tree["parents"])} for tree in random_general_trees(1, 300)]
    pq.write_table(as_table(trees), tmp_path / "a.parquet", row_group_size=20)
    view = loader.Trees(tmp_path).where(pc.field("size") > 3)
    scaler = loader.fit_scaler(view, "zscore")
    nodes = np.concatenate([tree["content"] for tree in trees if tree["size"] > 3], dtype=float)
    np.testing.assert_allclose(scaler.scale, StandardScaler().fit(nodes).scale_)
    scaled = [{**tree, "content": scaler.transform(tree["content"])} for tree in trees]
    options = {"batch_size": 16, "chunk_size": 48, "layout": "fixed", "scaler": scaler}
    with loader.BatchLoader(view, **options) as first, loader.BatchLoader(view, **options) as second:
        batches = [batch for _, batch in zip(range(5), first, strict=False)]
        second.load_state_dict(first.state_dict())
        batches += second
    assert sorted(flat(batches)) == view.ids.tolist()
    for batch in batches[::4]:
        assert_holds(batch, scaled)


def test_node_labels_are_aligned_and_a_function_gets_each_trees_contents():
    trees = [{**tree, "target": tree["content"][:, 1]} for tree in random_general_trees(2, 20)]
    batch = one_batch(
        loader.Trees(trees, node_label="target", features=lambda x: x[:, 1] * 2), layout="fixed"
    )
    assert torch.equal(batch.inner_labels * 2, batch.inner[:, 0])
    assert torch.equal(batch.leaf_labels * 2, batch.leaves[:, 0])
    assert batch.inner.any()


@pytest.mark.parametrize(
    ("parents", "cause"),
    [
        ([-1, 2, 1, 2], "cycle through node 1"),
        ([-1, 2, 2, 0], "cycle through node 2"),
        ([1, 2, 3, 2], "no root.*cycle through node 2"),
        ([-1, 0, -1, 0], "two roots: node 2"),
        ([-1, 0, 4, 0], "parent of node 2 is out of range"),
        ([-1, 0, -2, 0], "out of range"),
        ([-1, 0, 2**32, 0], "out of range"),
        ([-1, 0], "differ in length|content has 4 rows"),
        ([], "no nodes"),
    ],
)
def test_a_bad_tree_is_named_with_its_row_and_cause(tmp_path, parents, cause):
    good = {"parents": [-1, 0, 0, 0], "content": [1.0, 2.0, 3.0, 4.0]}
    trees = [good, good, {**good, "parents": parents}, good]
    pq.write_table(as_table(trees), tmp_path / "a.parquet", row_group_size=2)
    for source, name in ((trees, "data in memory"), (tmp_path, "a.parquet")):
        with pytest.raises(loader.DataError, match=f"{name}, row 2: .*({cause})"):
            loader.Trees(source).batch("packed")


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"parents": np.array([2**64 - 1], np.uint64)}, "parents is too large for int64"),
        ({"tree": np.full((1, 2), 2**64 - 1, np.uint64), "root_id": 0}, "tree is too large for int64"),
        (
            {"tree": np.full((1, 2), -1), "root_id": np.uint64(2**64 - 1)},
            "root_id must be the number of a row",
        ),
        ({"tree": np.full((1, 2), -1), "root_id": 0.5}, "root_id must be the number of a row"),
    ],
)
def test_no_row_number_changes_on_its_way_to_int64(tree, cause):
    tree = {**tree, "content": [1.0]}
    for source in ([tree], ak.Array({name: np.array([value]) for name, value in tree.items()})):
        with pytest.raises(loader.DataError, match=f"row 0: {cause}"):
            loader.Trees(source).batch("packed")


def test_large_integers_stay_exact_or_are_refused():
    with pytest.raises(loader.DataError, match="content is too large for int64"):
        loader.Trees([{"parents": [-1, 0], "content": [2**63 + 1, 1]}])
    columns = {"parents": [[-1]], "big": [[2**53 + 1]], "unsigned": [np.ones(1, np.uint64)], "half": [[0.5]]}
    tokens = loader.Trees(pa.table({**columns, "content": [[7]]}), extra=["big", "unsigned"])
    assert tokens[0]["content"].tolist() == [[7, 2**53 + 1, 1]]
    with pytest.raises(loader.DataError, match="an integer in extra is too large for float32"):
        loader.Trees(pa.table({**columns, "content": [[7.0]]}), extra=["big", "half"]).batch("packed")


def test_a_stores_node_labels_stay_with_their_nodes_and_are_no_extra(tmp_path):
    trees = [{"parents": [2, 2, -1], "content": [1.0, 2, 3], "y": [10, 20, 30]}]
    loader.Trees(trees, node_label="y").save(tmp_path)
    (tree,) = loader.Trees(tmp_path, features=np.negative, node_label="tree.node_labels")
    assert (tree["content"][:, 0].tolist(), tree["node_labels"].tolist()) == ([-1, -2, -3], [10, 20, 30])
    for options in ({"extra": "tree.node_labels"}, {"node_label": "y"}):
        with pytest.raises(loader.DataError, match="to the dataset that is saved"):
            loader.Trees(tmp_path, **options)


def test_what_needs_binary_trees_is_refused():
    trees = random_general_trees(0, 3, width=4)
    for attempt in (lambda: loader.BatchLoader(loader.Trees(trees)), lambda: loader.batch_trees(trees)):
        with pytest.raises(ValueError, match=r"packed.*fixed"):
            attempt()
    with pytest.raises(ValueError, match="needs binary trees"):
        loader.Trees(trees, features="lund")
    with pytest.raises(loader.DataError, match="row 3: the trees before it have the keys"):
        loader.Trees(trees + random_trees(0, 1, width=4))
    with pytest.raises(loader.DataError, match=r"holds no trees.*loader\.Jets"):
        loader.Trees(loader.sample_jets().locate(0)[0])


def test_other_layouts_are_defined_and_text_labels_are_classes_on_request(tmp_path):
    decays = {"mother": [[0, 1, 1, 1], [2, 0]], "pt": [[9.0, 4, 3, 2], [1.0, 5]], "label": ["Z", "W"]}
    pq.write_table(pa.table(decays), tmp_path / "a.parquet")
    define = {"parents": lambda mother: mother - 1, "content": pc.field("pt")}
    assert loader.Trees(tmp_path, define=define).batch("packed").labels is None
    trees = loader.Trees(tmp_path, define=define, classes=True)
    trees.save(tmp_path / "store")
    for found in (trees, loader.Trees(tmp_path / "store")):
        assert (list(found.classes), found.labels.tolist()) == (["W", "Z"], [1, 0])
        assert [nested(tree) for tree in found] == [([9], ([4],), ([3],), ([2],)), ([5], ([1],))]


def test_a_mapping_gives_constant_columns(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(random_general_trees(0, 2)))
    (tmp_path / "notes.txt").write_text("Two trees.")
    batch = loader.Trees({tmp_path: {"label": 1, "weight": 0.5}}).batch("packed")
    assert (batch.labels.tolist(), batch.weights.tolist()) == ([1, 1], [0.5, 0.5])


def test_parents_beside_children_stay_a_column():
    trees = [{**tree, "parents": np.arange(len(tree["tree"]))} for tree in random_trees(0, 3)]
    assert loader.Trees(trees, extra="parents").batch().contents.shape[2] == 4


@pytest.mark.parametrize("make", [random_trees, random_general_trees])
def test_like_pins_the_shape(make):
    like = loader.Trees(make(0, 12, 25)).batch("fixed")
    for seed in range(1, 13):
        trees = make(seed, seed, 6)
        batch = loader.Trees(trees).batch(like=like)
        assert_holds(batch, trees)
        assert (batch.inner_sizes, batch.leaf_sizes, len(batch.ids)) == (
            like.inner_sizes,
            like.leaf_sizes,
            12,
        )


def test_what_does_not_fit_like_is_refused():
    rng = np.random.default_rng(0)
    small = loader.Trees([random_general_tree(rng, 4, reach=1)] * 2)
    like = small.batch("fixed")
    star = {"parents": [-1] + [0] * 99, "content": np.ones((100, 3))}
    for trees, cause in (
        ([star, random_general_tree(rng, 5, reach=1)], "row 1: .* 5 levels, and there is room for 4"),
        ([star], "level 1 has 0 inner nodes and 99 leaves"),
        (random_general_trees(0, 1, 2, width=2), "2 features"),
        (random_trees(0, 1), "must be a batch of binary trees"),
    ):
        with pytest.raises(ValueError, match=cause):
            loader.Trees(trees).batch(like=like)
    with pytest.raises(ValueError, match="fixed"):
        small.batch(like=small.batch("packed"))


@pytest.mark.parametrize("make", [random_trees, random_general_trees])
def test_a_builder_gives_the_same_on_many_threads_and_samples_once(make):
    selection, samples = loader.Trees(make(0, 200))._selection, []
    chunk = passes.sample(selection, 0, 200)
    settings = loader.Settings("fixed", 8, None, 0, True, lambda n: samples.append(n) or chunk)
    requests = [
        loader.Request(rows, 8, 0, 0, np.empty)
        for rows in np.random.default_rng(0).integers(200, size=(40, 8))
    ]
    build, again = (selection.kind.builder(settings) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(build, [chunk] * 40, requests))
    assert len(samples) == 1
    assert contents(built) == contents([again(chunk, request) for request in requests[::-1]])[::-1]
