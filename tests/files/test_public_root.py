"""TTrees and RNTuples that ROOT and experiments' frameworks wrote, against uproot."""

import pickle

import numpy as np
import pytest
import uproot

import loader
from loader.files.cursor import Cursor
from loader.files.file import File
from loader.files.root.reader import RootReader
from tests.conftest import SHARED

FOLDER = SHARED / "public" / "root"
COLUMNS, ROWS = 4, 2500  # At most so many of each type of column in a tree, and of its first rows.
TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")

pytestmark = pytest.mark.usefixtures("shared")


def plain(value):
    """Arrow has records in place of tuples, and NaN is to equal itself."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value == value else "NaN"


def some_columns(reader):
    by_type = {}
    for field in reader.schema:
        if field.name not in reader.faults:
            by_type.setdefault(field.type, []).append(field.name)
    return [name for names in by_type.values() for name in names[:: len(names) // COLUMNS + 1]]


def uproots(reader, tree, name, stop):
    top, *members = reader._nested.paths.get(name, [name])
    array = tree[reader._paths[top] if hasattr(tree, "branches") else top].array(entry_stop=stop)
    return array[tuple(members)] if members else array


def picked(reader, name, rows):
    found, first = [], 0
    for segment, size in enumerate(reader.segments):
        if len(own := rows[(first <= rows) & (rows < first + size)]):
            found += Cursor(reader, segment, [name], 97).take(own - first)[name].to_pylist()
        first += size
    return found


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.root")), ids=lambda path: path.stem)
def test_some_rows_of_each_type_of_column_equal_uproots(path):
    with uproot.open(path) as file:
        for key in file.keys(filter_classname=TREES, cycle=False):
            reader, tree = RootReader(File(str(path)), key), file[key]
            size, names = min(sum(reader.segments), ROWS), some_columns(reader)
            rows = np.sort(np.random.default_rng(0).permutation(size)[:60])
            reader.narrow(names)
            for name in names:
                try:
                    expected = uproots(reader, tree, name, size)
                except ValueError:  # uproot cannot read it.
                    continue
                if len(expected) == size:
                    assert plain(picked(reader, name, rows)) == plain(expected[rows].tolist()), (key, name)
                else:
                    with pytest.raises(loader.DataError, match="fewer entries"):
                        picked(reader, name, np.arange(size))


def test_lists_without_offsets_equal_the_same_lists_with_them():
    """Their counters' baskets end at other entries than their own."""
    reader = RootReader(File(str(FOLDER / "uproot-small-dy-nooffsets.root")))
    with uproot.open(FOLDER / "uproot-small-dy-withoffsets.root") as file:
        for name in ("Jet_pt", "Jet_jetId", "Muon_pt"):
            expected = file["tree"][name].array()
            assert picked(reader, name, np.arange(len(expected))) == expected.tolist()


@pytest.mark.parametrize(
    ("source", "column", "stored"),
    [
        ("uproot-HZZ-objects.root:events", "MET.fX", lambda tree: tree["MET"].array().fX),
        ("uproot-small-evnt-tree-fullsplit.root:tree", "P3.Py", lambda tree: tree["P3.Py"].array()),
        ("uproot-issue327.root:DstTree", "fRunNo", lambda tree: tree["fRunNo"].array()),
        ("uproot-sample-5.23.02-uncompressed.root:sample", "f8", lambda tree: tree["f8"].array()),
        ("ntpl001_staff_rntuple_v1-0-0-0.root:Staff", "Cost", lambda tree: tree["Cost"].array()),
    ],
)
def test_a_pickled_dataset_is_shuffled_on_threads(source, column, stored):
    table = pickle.loads(pickle.dumps(loader.Table(f"{FOLDER}/{source}", columns=[column])))
    with uproot.open(f"{FOLDER}/{source}") as tree:
        expected = stored(tree).to_numpy().astype("f4")
    with loader.BatchLoader(table, batch_size=16, chunk_size=64, threads=3) as batches:
        found = [
            pair
            for batch in batches
            for pair in zip(batch.ids.tolist(), batch.features[:, 0].tolist(), strict=True)
        ]
    assert sorted(found) == list(enumerate(expected.tolist()))
