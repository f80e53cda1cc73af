"""Branches that are read straight from their baskets, against uproot's own arrays."""

import gc
import itertools
import weakref

import awkward as ak
import numpy as np
import pytest
import uproot

import loader
from loader.columns.values import item_type
from loader.files.cursor import Cursor
from loader.files.file import File
from loader.files.root.index import Index
from loader.files.root.numbers import Numbers
from loader.files.root.pruning import detached
from loader.files.root.reader import RootReader
from tests.particles.plain import table


def assert_equals_uproots(path, tree, names, step):
    reader, expected = RootReader(File(str(path)), tree), uproot.open(path)[tree].arrays(names)
    first = 0
    for segment, size in enumerate(reader.segments):
        rows = np.arange(size)[size // 3 :]
        found = Cursor(reader, segment, names, step).take(rows)
        for name in names:
            assert item_type(found[name].type) == item_type(reader.field(name).type)
            assert found[name].to_pylist() == expected[name][first + rows].tolist()
        first += size


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1), uproot.LZ4(1), uproot.ZSTD(1), uproot.LZMA(1)])
def test_every_sort_of_branch_and_compression(tmp_path, compression):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, 300) * (np.arange(300) >= 70)
    data = {"matrix": rng.random((300, 2, 3)), "flags": rng.random((300, 2)) < 0.5}
    for code in ("?", "i1", "u2", "i4", "i8", "f4", "f8"):
        name = np.dtype(code).name
        data[name] = rng.integers(0, 3, 300).astype(code)
        data[f"{name}s"] = ak.unflatten(rng.integers(0, 3, counts.sum()).astype(code), counts)
    with uproot.recreate(tmp_path / "a.root", compression=compression) as file:
        tree = file.mktree("t", {name: ak.type(ak.Array(values)).content for name, values in data.items()})
        for start in range(0, 300, 70):
            tree.extend({name: values[start : start + 70] for name, values in data.items()})
    for step in (9, 100):
        assert_equals_uproots(tmp_path / "a.root", "t", list(data), step)


def write_uneven(path, compression):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 40, 500)
    data = {"x": np.arange(500.0), "v": ak.unflatten(rng.integers(0, 3, counts.sum()).astype("f4"), counts)}
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree("t", {name: ak.type(ak.Array(values)).content for name, values in data.items()})
        for start, stop in itertools.pairwise([0, 1, 8, 9, 200, 230, 231, 500]):
            tree.extend({name: values[start:stop] for name, values in data.items()})
    return data


@pytest.mark.parametrize("compression", [None, uproot.LZ4(1)])
@pytest.mark.parametrize(("first", "step"), [(0, 500), (0, 7), (5, 100), (199, 32)])
def test_a_step_is_one_array_whatever_baskets_it_spans(tmp_path, compression, first, step):
    data = write_uneven(tmp_path / "a.root", compression)
    with uproot.open(tmp_path / "a.root") as file:
        layouts = Index([file["t"][name] for name in data]).layouts({"x": 0, "v": 1})
    numbers = Numbers(File(str(tmp_path / "a.root")), layouts, None)
    for start in range(first, 500, step):
        for name, found in numbers.entries(start, min(start + step, 500)).items():
            found.validate(full=True)
            assert found.to_pylist() == data[name][start : start + step].tolist()


def test_every_damaged_offset_of_a_list_is_refused(tmp_path):
    data = write_uneven(tmp_path / "a.root", None)
    with uproot.open(tmp_path / "a.root") as file:
        branch = file["t"]["v"]
        end = int(branch.member("fBasketSeek")[1] + branch.member("fBasketBytes")[1])
    whole, rows = (tmp_path / "a.root").read_bytes(), np.arange(8)
    found = Cursor(RootReader(File(str(tmp_path / "a.root"))), 0, ["v"], 3).take(rows)
    assert found["v"].to_pylist() == data["v"][:8].tolist()
    for place in range(end - 4 * 8, end - 4):
        (tmp_path / "b.root").write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        with pytest.raises(loader.DataError, match="offsets are damaged"):
            Cursor(RootReader(File(str(tmp_path / "b.root"))), 0, ["v"], 3).take(rows)


def test_a_file_that_root_wrote(shared):
    names = ["event", "genWeight", "PFCands_pt", "FatJet_jetId", "Muon_isGlobal", "FatJetPFCands_jetIdx"]
    assert_equals_uproots(shared / "public" / "pfnano" / "pfnano.root", "Events", names, 4)


def test_a_tree_whose_class_comes_from_the_files_streamers(tmp_path):
    """uproot has no model of the next version of TTree, so it makes one, which refers to the open file."""
    with uproot.recreate(tmp_path / "a.root", compression=None) as file:
        tree = file.mktree("t", {"x": "i4", "name": "string"})
        tree.extend({"x": np.arange(9, dtype="i4"), "name": list("abcdefghi")})
    with uproot.open(tmp_path / "a.root") as file:
        version = file.key("t").data_cursor.index + 5
    data = bytearray((tmp_path / "a.root").read_bytes())
    data[version] += 1
    (tmp_path / "a.root").write_bytes(data)
    assert_equals_uproots(tmp_path / "a.root", "t", ["x", "name"], 4)


def test_detached_branches_can_be_read_and_keep_no_others_alive(tmp_path):
    data = {
        "x": ak.Array([[1.0], [], [2.0, 3.0]]),
        "name": ak.Array(["a", "b", "c"]),
        "other": ak.Array([1, 2, 3]),
    }
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {name: array.type.content for name, array in data.items()}).extend(data)
    with uproot.open(tmp_path / "a.root", object_cache=None, array_cache=None) as file:
        tree = file["t"]
        assert [len(branch.array()) for branch in tree.values()] == [3] * 4  # This fills uproot's caches.
        other, (x, name) = weakref.ref(tree["other"]), detached(tree, ["x", "name"])
        del tree
        gc.collect()
        assert other() is None
        assert x.count_branch.array().tolist() == [1, 0, 2]
        assert (x.array().tolist(), name.array().tolist()) == (data["x"].tolist(), ["a", "b", "c"])


def test_the_header_of_each_vector_is_left_out(tmp_path, monkeypatch):
    """uproot cannot write std::vector, so its ten bytes of header and the floats are written as bytes."""
    vectors = [[1.5, -2.0], [], [3.0]] * 20
    stored = [b"\x40\0\0\x0e\0\x09" + len(v).to_bytes(4) + np.array(v, ">f4").tobytes() for v in vectors]
    data = ak.values_astype(ak.Array(list(map(list, stored))), np.uint8)
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"x": data.type.content}).extend({"x": data})
    meaning, known = (
        uproot.AsJagged(uproot.AsDtype(">f4"), 10),
        uproot.interpretation.identify.interpretation_of,
    )
    monkeypatch.setattr(
        uproot.interpretation.identify,
        "interpretation_of",
        lambda branch, *rest, **named: meaning if branch.name == "x" else known(branch, *rest, **named),
    )
    assert uproot.open(tmp_path / "a.root")["t"]["x"].array().tolist() == vectors
    assert_equals_uproots(tmp_path / "a.root", "t", ["x"], 7)


@pytest.mark.parametrize("compression", [None, uproot.LZ4(1)])
def test_a_damaged_basket_is_refused(tmp_path, compression):
    data = {
        name: ak.Array(column.to_pylist())
        for name, column in zip(table().column_names, table().columns, strict=True)
    }
    with uproot.recreate(tmp_path / "a.root", compression=compression) as file:
        file.mktree("t", {name: array.type.content for name, array in data.items()}).extend(data)
    branch, whole = uproot.open(tmp_path / "a.root")["t"]["part_px"], (tmp_path / "a.root").read_bytes()
    start, size = int(branch.member("fBasketSeek")[0]), int(branch.member("fBasketBytes")[0])
    key = branch.basket(0).member("fKeylen")
    for place in (1, 7, 15, key - 3, size - 7, size - 100):
        damaged = bytearray(whole)
        damaged[start + place] ^= 0x55
        (tmp_path / "b.root").write_bytes(damaged)
        with pytest.raises(loader.DataError, match=r"b\.root"):
            loader.Particles(tmp_path / "b.root").batch()


@pytest.mark.parametrize("part", ["offsets", "pages"])
def test_a_damaged_rntuple_is_refused(tmp_path, part):
    with uproot.recreate(tmp_path / "a.root", compression=uproot.ZLIB(0)) as file:
        file.mkrntuple("t", ak.Array({"x": np.ones(3), "name": ["a" * 11, "b" * 12, "c" * 13]}))
    data = bytearray((tmp_path / "a.root").read_bytes())
    with uproot.open(tmp_path / "a.root") as file:
        pages = file["t"].footer.cluster_group_records[-1].page_list_link.locator.offset
    place = data.index(np.int64([11, 23, 36]).tobytes()) + 11 if part == "offsets" else pages + 44
    data[place] ^= 1
    (tmp_path / "a.root").write_bytes(data)
    with pytest.raises(loader.DataError, match=rf"a\.root: .*{part}.* damaged"):
        loader.Table(tmp_path / "a.root", keep="name").batch()
