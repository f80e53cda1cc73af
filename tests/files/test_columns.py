"""Every column of a file can be named, and none that is not in use refuses it."""

import datetime
import decimal
import shutil
import struct
import warnings
import zipfile

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from loader.files.cursor import Cursor
from loader.files.file import File
from loader.files.formats import NESTED, open_file
from tests.fakes import one_batch


def features(source, **options):
    return one_batch(loader.Table(source, **options)).features.tolist()


def write_arrow(path, table, rows=None, form=pa.ipc.new_file):
    with form(path, table.schema) as writer:
        writer.write_table(table, rows)


def write_root(path, data):
    with uproot.recreate(path) as file:
        file.mkrntuple("t", data)


RECORDS = ak.Array(
    [
        {"Jet": [{"pt": 9.0, "eta": 0.5}, {"pt": 8.0, "eta": 1.5}], "met": {"pt": 5.0, "xy": {"x": 1.0}}},
        {"Jet": [], "met": {"pt": 6.0, "xy": {"x": 2.0}}},
        {"Jet": [{"pt": 7.0, "eta": 2.5}], "met": {"pt": 4.0, "xy": {"x": 3.0}}},
    ]
)
RECORD_WRITERS = {
    "plain.parquet": lambda path: pq.write_table(pa.Table.from_pylist(RECORDS.tolist()), path, 2),
    "awkward.parquet": lambda path: ak.to_parquet(RECORDS, path),
    "a.arrow": lambda path: write_arrow(path, pa.Table.from_pylist(RECORDS.tolist()), 2),
    "a.root": lambda path: write_root(path, RECORDS),
    "memory": lambda path: None,
}


@pytest.mark.parametrize("name", RECORD_WRITERS)
def test_fields_of_records_and_of_lists_of_records(tmp_path, name):
    RECORD_WRITERS[name](tmp_path / name)
    source = RECORDS if name == "memory" else tmp_path
    table = loader.Table(source, columns=["Jet.pt", "met.xy.x", "eta"], max_lengths={"Jet.pt": 2, "eta": 1})
    assert one_batch(table).features.tolist() == [[9, 8, 1, 0.5], [0, 0, 2, 0], [7, 0, 3, 2.5]]
    assert one_batch(table.where(pc.field("met.pt") < 5)).features.tolist() == [[7, 0, 3, 2.5]]
    assert features(source, columns="n", define={"n": lambda Jet: ak.sum(Jet.pt, axis=1)}) == [[17], [0], [7]]
    with pytest.raises(loader.DataError, match=r"2 columns are called 'pt': Jet\.pt, met\.pt"):
        loader.Table(source, columns="pt")


def test_a_null_record_has_null_fields_and_a_kept_record_gives_no_features():
    data = pa.table({"met": [{"pt": 5.0}, None], "x": [1.0, 2.0]})
    assert features(data, nan=-1) == [[5, 1], [-1, 2]]
    assert features(data, keep="met") == [[1], [2]]


def test_partitions_can_be_named_and_are_no_default_features(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "year": [2017, 2017, 2018], "kind": ["a b", "c/d", "a b"]})
    frame.to_parquet(tmp_path, partition_cols=["year", "kind"])
    with pytest.warns(UserWarning, match="only if columns= names them: year$"):
        table = loader.Table(tmp_path, label="kind")
    assert (table.feature_names, table.classes, table.labels.tolist()) == (["x"], ["a b", "c/d"], [0, 1, 0])
    assert table.where(pc.field("year") == 2018).ids.tolist() == [2]
    assert features(tmp_path, columns=["year", "x"]) == [[2017, 1], [2017, 2], [2018, 3]]


def test_decimals_are_numbers_and_stay_exact_when_kept():
    data = {"x": [decimal.Decimal("1.50")], "y": [decimal.Decimal(3)], "price": [decimal.Decimal("0.10")]}
    batch = one_batch(loader.Table(data, label="y", keep="price"))
    assert (batch.features.tolist(), batch.labels.tolist()) == ([[1.5]], [3])
    assert not batch.labels.is_floating_point()
    assert list(batch.columns["price"]) == data["price"]


def write_arrays(path, arrays):
    if path.suffix == ".npz":
        return np.savez(path, **arrays)
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "memory"])
def test_a_side_array_or_an_odd_type_matters_only_when_it_is_named(tmp_path, name):
    source = {
        "names": np.array([b"pt", b"m"]),
        "wave": np.ones(3, complex),
        "x": np.arange(3.0),
        "y": [0, 1, 0],
    }
    if name != "memory":
        write_arrays(tmp_path / name, source)
        source = tmp_path / name
    assert features(source, columns="x") == [[0], [1], [2]]
    assert features(source, columns="z", define={"z": lambda x: -x}) == [[0], [-1], [-2]]
    for columns, message in [
        (["x", "names"], "'names' has 2 rows, but 'x' has 3"),
        (["x", "wave"], "'wave' cannot be read"),
        (None, "names has 2, x has 3.*columns="),
    ]:
        with pytest.raises(loader.DataError, match=message):
            loader.Table(source, columns=columns)


def test_objects_that_are_not_used_refuse_neither_a_frame_nor_an_npz(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2.0], "mixed": [1, "a"]})
    np.savez(tmp_path / "a.npz", x=frame["x"], mixed=frame["mixed"], settings={"seed": 1})
    assert features(frame, columns="x") == features(tmp_path, columns="x") == [[1], [2]]
    with pytest.raises(loader.DataError, match="'mixed' holds Python objects, which are never loaded"):
        loader.Table(tmp_path)


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_a_field_that_two_arrays_share_is_named_by_its_path(tmp_path, name):
    jets = np.array([(100, 0), (200, 1)], [("pt", "f4"), ("flavour", "i4")])
    write_arrays(tmp_path / name, {"jets": jets, "tracks": np.ones((2, 2), [("pt", "f4")])})
    table = loader.Table(tmp_path, columns=["jets/pt", "tracks.pt"], label="jets/flavour")
    assert one_batch(table).features.tolist() == [[100, 1, 1], [200, 1, 1]]
    assert table.where(pc.field("jets/pt") > 150).ids.tolist() == [1]
    with pytest.raises(loader.DataError, match="jets/pt, tracks/pt"):
        loader.Table(tmp_path, columns="pt")
    with pytest.warns(UserWarning, match="names them: jets/pt$"):
        assert loader.Table(tmp_path, label="flavour").feature_names == ["tracks/pt[0]", "tracks/pt[1]"]


def test_other_groups_of_an_hdf5_file_are_within_reach(tmp_path):
    write_arrays(tmp_path / "a.h5", {"in/x": [1.0, 2.0], "in/y": [0, 1], "truth/y": [5, 6], "test/x": [3.0]})
    assert loader.Table(f"{tmp_path}/a.h5:in", label="truth/y").labels.tolist() == [5, 6]
    assert features(f"{tmp_path}/a.h5:in") == [[1, 0], [2, 1]]
    assert features(tmp_path, label="in/y") == [[1], [2]]
    assert features(tmp_path, columns="test/x") == [[3]]
    with pytest.raises(loader.DataError, match="choose one of /in, /test, /truth"):
        loader.Table(tmp_path)


def test_a_second_link_to_a_group_makes_no_second_table(tmp_path):
    write_arrays(tmp_path / "a.h5", {"v2/x": [1.0], "latest": h5py.SoftLink("/v2")})
    assert features(tmp_path) == features(f"{tmp_path}/a.h5:latest") == [[1]]


def test_virtual_datasets_and_links_give_their_values_or_say_what_is_missing(tmp_path):
    layout = h5py.VirtualLayout((4,), "f8")
    for start, name in ((0, "a.h5"), (2, "b.h5")):
        write_arrays(tmp_path / name, {"x": [start + 1.0, start + 2.0], "far": np.arange(4.0)})
        layout[start : start + 2] = h5py.VirtualSource(name, "x", (2,))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"], file["z"] = h5py.ExternalLink("a.h5", "far"), np.ones(4)
    table = loader.Table(tmp_path / "all.h5")
    assert one_batch(table).features.tolist() == [[1, 0, 1], [2, 1, 1], [3, 2, 1], [4, 3, 1]]
    url = (tmp_path / "all.h5").as_uri()
    assert features(url, columns="z") == [[1]] * 4
    for name in "xy":
        with pytest.raises(loader.DataError, match="cannot be followed from a URL"):
            loader.Table(url, columns=name)
    (tmp_path / "b.h5").unlink()
    with pytest.raises(loader.DataError, match=r"b\.h5"):
        one_batch(table)
    with pytest.raises(loader.DataError, match=r"'x' is kept in b\.h5, which is not there"):
        loader.Table(tmp_path / "all.h5")


def test_what_uproot_adds_is_no_feature_but_can_be_named(tmp_path):
    jets = ak.zip({"pt": [[9.0, 8.0], [7.0]]})
    with uproot.recreate(tmp_path / "a.root.1") as file:
        file.mktree("t", {"Jet": jets.type.content}).extend({"Jet": jets})
        file["frame"] = pd.DataFrame({"x": [1.0, 2.0]}, index=[0, 7])
    assert features(f"{tmp_path}/a.root.1:t", max_lengths={"Jet_pt": 1}) == [[9], [7]]
    assert features(f"{tmp_path}/a.root.1:t", columns="nJet") == [[2], [1]]
    assert features(f"{tmp_path}/a.root.1:frame") == [[1], [2]]


def test_a_branch_that_uproot_cannot_interpret_refuses_only_itself(tmp_path, monkeypatch):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"x": "f8", "marker": "f8"}).extend({"x": [1.0], "marker": [0.0]})
    known = uproot.interpretation.identify.interpretation_of
    monkeypatch.setattr(
        uproot.interpretation.identify,
        "interpretation_of",
        lambda branch, *rest: [][0] if branch.name == "marker" else known(branch, *rest),
    )
    assert features(tmp_path) == [[1]]
    with pytest.raises(loader.DataError, match=r"'marker' holds C\+\+ objects"):
        loader.Table(tmp_path, columns="marker")


def test_a_file_without_the_tree_is_skipped_only_on_request(tmp_path):
    write_root(tmp_path / "a.root", ak.Array({"x": np.ones(2)}))
    with uproot.recreate(tmp_path / "b.root") as file:
        file["note"] = "no event passed"
    with pytest.raises(loader.DataError, match=r"b\.root: no tree 't'. To skip such files, write ':t\?'"):
        loader.Table(f"{tmp_path}/*.root:t")
    with pytest.warns(UserWarning, match=r"1 of 2 files lack the tree.*b\.root"):
        assert len(loader.Table(f"{tmp_path}/*.root:t?")) == 2
    with pytest.raises(loader.DataError, match="no tree 'u'"):
        loader.Table(f"{tmp_path}/*.root:u?")


def test_polars_frames_and_files(tmp_path):
    polars = pytest.importorskip("polars")
    kinds = ["a name of more than twelve bytes", "b", "b"]
    frame = polars.DataFrame({"x": [1.0, 2.0, 3.0], "kind": kinds, "pt": [[1.0], [], [2.0]]})
    frame = frame.with_columns(group=polars.col("kind").cast(polars.Categorical))
    frame.write_ipc(tmp_path / "a.arrow")
    frame.write_ipc(tmp_path / "packed.arrow", compression="zstd")
    frame.write_parquet(tmp_path / "a.parquet")
    for source in (frame, *tmp_path.iterdir()):
        table = loader.Table(source, label="group", keep="kind", max_lengths={"pt": 1})
        batch = one_batch(table.where(pc.field("x") != 2).where(pc.field("kind") != ""))
        assert (batch.features.tolist(), batch.labels.tolist()) == ([[1, 1], [3, 2]], [0, 1])
        assert list(batch.columns["kind"]) == kinds[::2]


@pytest.mark.parametrize("form", [pa.ipc.new_file, pa.ipc.new_stream])
def test_any_rows_of_any_arrow_column_read_back_as_written(tmp_path, form):
    random = np.random.default_rng(0)

    def column(make, kind=None):
        return pa.array(
            [None if random.random() < 0.2 else make(int(n)) for n in random.integers(0, 30, 200)], kind
        )

    table = pa.table(
        {
            "full": np.arange(200),
            "flag": column(lambda n: n > 9),
            "day": column(lambda n: datetime.date(2020, 1, n + 1)),
            "text": column(lambda n: "é" * n),
            "view": column(lambda n: "v" * n, pa.string_view()),
            "word": column(str).dictionary_encode(),
            "lists": column(lambda n: [[n, None]] * (n % 3)),
            "pair": column(lambda n: [n, -n], pa.list_(pa.int8(), 2)),
            "record": column(lambda n: {"a": n, "b": [str(n)]}),
            "map": column(lambda n: [("k", n)], pa.map_(pa.string(), pa.int8())),
            "nothing": pa.nulls(200),
        }
    )
    write_arrow(tmp_path / "a.arrow", table, 77, form)
    reader = open_file(File(str(tmp_path / "a.arrow")), None, NESTED)
    assert (reader.sequential, reader.segments) == (False, [77, 77, 46] if form is pa.ipc.new_file else [200])
    for name in table.column_names:
        first, expected = 0, table[name].to_pylist()
        for segment, size in enumerate(reader.segments):
            rows = np.flatnonzero(random.random(size) < 0.4)
            found = Cursor(reader, segment, [name], 13).take(rows)[name].to_pylist()
            assert found == [expected[first + row] for row in rows], name
            first += size


def test_rows_of_an_arrow_file_outlive_its_truncation(tmp_path):
    write_arrow(tmp_path / "a.arrow", pa.table({"x": np.arange(5000.0)}))
    cursor = Cursor(open_file(File(str(tmp_path / "a.arrow")), None, NESTED), 0, ["x"], 5000)
    table = cursor.take(np.arange(5000))
    (tmp_path / "a.arrow").write_bytes(b"")
    assert table["x"][4999].as_py() == 4999
    with pytest.raises(loader.DataError, match="has changed"):
        cursor.take(np.arange(5))


def test_a_file_that_is_reached_twice_is_pointed_out(tmp_path):
    np.save(tmp_path / "a.npy", [1.0])
    shutil.copy(tmp_path / "a.npy", tmp_path / "b.npy")
    with warnings.catch_warnings(action="error"):
        loader.Table(tmp_path)
    (tmp_path / "latest.npy").symlink_to("a.npy")
    for source in (tmp_path, [tmp_path / "a*", tmp_path / "[ab].npy"]):
        with pytest.warns(UserWarning, match=r"more than once.*a\.npy"):
            loader.Table(source)


def test_a_spark_folder_opens_by_a_wildcard(tmp_path):
    for name, text in {"_SUCCESS": "", "part-00000-a.csv": "", "part-00001-a.csv": "x\n1\n"}.items():
        (tmp_path / name).write_text(text)
    assert features(tmp_path / "*") == features(tmp_path) == [[1]]


def test_a_format_that_is_not_read_is_named_with_the_next_step(tmp_path):
    for name, member in {"a.xlsx": "[Content_Types].xml", "a.csv.zip": "a.csv"}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, "x\n1\n")
    for name, message in {
        "a.xlsx": "save the sheet as CSV",
        "a.csv.zip": r"archive of a\.csv; unpack",
    }.items():
        with pytest.raises(loader.DataError, match=message):
            loader.Table(tmp_path / name)


def test_a_long_list_of_names_is_cut_short_and_follows_the_advice():
    with pytest.raises(
        loader.DataError, match=r"give them in columns=\. .*It has: .* and [\d,]+ more$"
    ) as raised:
        loader.Jets({f"HLT_trigger_{i}": [1] for i in range(1500)})
    assert len(str(raised.value).partition("It has: ")[2]) < 330


def test_particles_with_an_energy_without_a_mass_or_from_vector():
    parts = {"pt": [[3.0, 4.0]], "eta": [[0.0, 0.0]], "phi": [[0.0, np.pi / 2]], "energy": [[5.0, 4.0]]}

    def root(source, **options):
        jet = loader.Jets(source, features="momentum", **options)[0]
        return jet["content"][jet["root_id"]].round(4).tolist()

    assert root(parts) == root(parts, columns={name: name for name in parts}) == [3, 4, 0, 9]
    assert root(parts, columns={"pt": "pt", "eta": "eta", "phi": "phi", "mass": 0}) == [3, 4, 0, 7]
    assert root(pytest.importorskip("vector").zip(parts)) == [3, 4, 0, 9]


def test_a_damaged_entry_in_a_parquet_footer_never_ends_the_process(tmp_path):
    pq.write_table(pa.table({"x": np.arange(9.0), "pt": [[1.0]] * 9, "s": ["a"] * 9}), tmp_path / "a.parquet")
    data, refused = (tmp_path / "a.parquet").read_bytes(), 0
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for position in range(start, start + 350):
        (tmp_path / "a.parquet").write_bytes(
            data[:position] + bytes([data[position] ^ 0x10]) + data[position + 1 :]
        )
        try:
            reader = open_file(File(str(tmp_path / "a.parquet")), None, NESTED)
            for segment in np.flatnonzero(np.array(reader.segments) > 0):
                Cursor(reader, segment, reader.names, 4).take(np.arange(1))
        except loader.DataError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("label", [np.arange(9) % 2, list("aabbccabc")])
def test_nor_does_one_of_the_label_and_no_row_goes_missing(tmp_path, label):
    pq.write_table(pa.table({"y": label}), tmp_path / "a.parquet", row_group_size=5, store_schema=False)
    data, refused = (tmp_path / "a.parquet").read_bytes(), 0
    for position in range(len(data) - 8 - int.from_bytes(data[-8:-4], "little"), len(data) - 8):
        for bit in (1, 2, 8):
            damaged = data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :]
            (tmp_path / "a.parquet").write_bytes(damaged)
            try:
                reader = open_file(File(str(tmp_path / "a.parquet")), None, NESTED)
                assert (reader.segments, len(reader.likeness("y"))) == ([5, 4], 2)
            except loader.DataError:
                refused += 1
    assert refused > 50


@pytest.mark.parametrize("role", ["keep", "label"])
def test_text_that_is_not_utf8_is_blamed_on_its_file(tmp_path, role):
    pq.write_table(pa.table({"x": [1.0], "s": pa.array([b"\xe9"]).view(pa.string())}), tmp_path / "a.parquet")
    with pytest.raises(loader.DataError, match=r"a\.parquet: cannot be read"):
        one_batch(loader.Table(tmp_path, **{role: "s"}))


def test_the_keys_of_a_dict_are_not_taken_for_a_column():
    frame = pd.DataFrame({"x": [5.0, 7.0]})
    assert features(frame.to_dict("list")) == [[5], [7]]
    with pytest.raises(loader.DataError, match="'x' cannot be read: it is a dict; give its values as a list"):
        loader.Table(frame.to_dict())


def test_tensors_whose_axes_are_stored_in_another_order():
    tensors = np.arange(48.0).reshape(2, 2, 3, 4).transpose(0, 1, 3, 2)
    assert features({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)}) == tensors.tolist()


def test_leaf_lists_and_nested_vectors(tmp_path, monkeypatch):
    """uproot writes neither, so their bytes are written as plain branches, and it is told what they are."""

    def nested(rows):
        inner = b"".join(struct.pack(f">i{len(row)}f", len(row), *row) for row in rows)
        return list(struct.pack(">IHi", 0x40000000 | len(inner) + 6, 9, len(rows)) + inner)

    with uproot.recreate(tmp_path / "a.root") as file:
        tree = file.mktree("t", {"x": "f8", "met": np.dtype(("f4", (2,))), "hits": "var * uint8"})
        hits = ak.values_astype([nested([[1, 2], [4]]), nested([])], np.uint8)
        tree.extend({"x": [1.0, 2.0], "met": np.float32([[5, 6], [7, 8]]), "hits": hits})
    vector, known = uproot.containers.AsVector, uproot.interpretation.identify.interpretation_of

    def meaning(branch, *rest):
        if branch.name == "hits":
            return uproot.AsObjects(vector(True, vector(False, np.dtype(">f4"))), branch)
        return (
            uproot.AsDtype([("pt", ">f4"), ("phi", ">f4")]) if branch.name == "met" else known(branch, *rest)
        )

    monkeypatch.setattr(uproot.interpretation.identify, "interpretation_of", meaning)
    define = {"total": lambda hits: ak.sum(ak.sum(hits, axis=2), axis=1)}
    assert features(tmp_path, columns=["met.phi", "total"], define=define) == [[6, 7], [8, 0]]
    with pytest.warns(UserWarning, match=r"names them: hits, met\.phi, met\.pt$"):
        assert features(tmp_path) == [[1], [2]]


def test_a_text_branch_of_a_ttree_can_be_kept_or_be_a_category(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("t", {"x": "f4", "s": "string"}).extend({"x": np.ones(3, "f4"), "s": ["b", "a", "b"]})
    batch = one_batch(loader.Table(tmp_path, keep="s", categorical="s"))
    assert (batch.columns["s"].tolist(), batch.categories.tolist()) == (["b", "a", "b"], [[2], [1], [2]])
