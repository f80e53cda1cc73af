"""A TTree that ROOT itself wrote, with the C++ types that uproot cannot write, against uproot's reading.

The fixture has 40 entries of random numbers in clusters of 15, compressed with LZ4.
"""

import awkward as ak
import numpy as np
import pytest
import uproot

import loader
from tests.fakes import ROOT

FILE = ROOT / "tests" / "fixtures" / "written_by_root.root"


@pytest.fixture(scope="module")
def stored():
    with uproot.open(FILE) as file:
        return file["tree"].arrays()


def test_vectors_and_counted_arrays_as_particles(stored):
    lists = ["part_px", "part_charge", "part_isMuon", "arr"]
    batch = loader.Particles(FILE, features=lists, jet_features=["fx", "met.x"]).batch("packed")
    hardest_first = ak.argsort(np.hypot(stored.part_px, stored.part_py), ascending=False)
    expected = np.stack([ak.flatten(stored[name][hardest_first]).to_numpy() for name in lists], axis=1)
    np.testing.assert_allclose(batch.features, expected, 1e-6)
    np.testing.assert_array_equal(batch.jet_features, np.c_[stored.fx.to_numpy(), np.arange(40)])
    assert batch.labels.tolist() == stored.label.tolist()


def test_leaf_lists_nested_vectors_and_text_as_a_table(stored):
    define = {"py": lambda nested: ak.sum(nested[:, 1], axis=1)}
    table = loader.Table(FILE, columns=["met.y", "py", "n"], label="name", define=define)
    expected = np.c_[-np.arange(40), ak.sum(stored.part_py, axis=1).to_numpy(), stored.n.to_numpy()]
    np.testing.assert_allclose(table.batch().features, expected, atol=1e-5)
    assert [table.classes[label] for label in table.labels] == stored["name"].tolist()
