"""TreeNiN's .dat files and pickles."""

import gzip
import json
import os
import pickle
import tracemalloc
import warnings

import numpy as np
import pyarrow.compute as pc
import pytest

import loader
from tests.fakes import contents, one_batch
from tests.trees.plain import jet_table, random_particles

JETS = [
    {"tree": jet["tree"], "content": jet["content"].astype(np.float64), "root_id": 0}
    for jet in loader.Jets(jet_table(random_particles(0, 6)), features="momentum")
]
LABELS = [0, 1, 1, 0, 1, 0]


def leaves_under(tree):
    counts = np.ones(len(tree), int)
    for node in reversed(range(len(tree))):
        counts[node] = counts[tree[node]].sum() if tree[node, 0] >= 0 else 1
    return counts


def dat_line(jet, flat=True, members=7, inner=False, copies=1):
    tree, content = (jet[name].ravel() if flat else jet[name] for name in ("tree", "content"))
    per_node = [("inner" if inner and count > 1 else int(count)) for count in leaves_under(jet["tree"])]
    return json.dumps(
        [
            [member] * copies
            for member in [tree.tolist(), content.tolist(), 80.5, 600, *[per_node] * 3][:members]
        ]
    )


LINES = [dat_line(jet) for jet in JETS]


def everything(source, **options):
    return contents([one_batch(loader.Trees(source, **options))])


@pytest.mark.parametrize(
    ("reference", "features", "tolerance"), [("dat_raw", None, 0), ("dat_features", "kinematic", 1e-5)]
)
def test_treenins_own_batches_are_reproduced(shared, reference, features, tolerance):
    folder = shared / "trees"
    batch = one_batch(
        loader.Trees({folder / "tree_tt.dat": 1, folder / "tree_qcd.dat": 0}, features=features)
    )
    for name, expected in np.load(folder / f"{reference}.npz").items():
        np.testing.assert_allclose(getattr(batch, name).numpy(), expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES) + "\n",
        "\r\n".join(LINES) + "\r\n",
        "\ufeff" + "\n".join(LINES),
        "\ufeff\n \r\n" + "\n\n".join(LINES) + "\n\n",
        "\n".join(dat_line(jet, flat=False) for jet in JETS),
        "\n".join(dat_line(jet, members=4) for jet in JETS),
    ],
    ids=["clean", "crlf", "bom", "blank lines", "nested", "four members"],
)
def test_a_dat_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.dat").write_bytes(text.encode())
    (tmp_path / "a.dat.gz").write_bytes(gzip.compress(text.encode()))
    assert everything(tmp_path / "a.dat") == everything(tmp_path / "a.dat.gz") == everything(JETS)


@pytest.mark.parametrize("inner", [False, True])
def test_dat_columns_and_extras(tmp_path, inner):
    (tmp_path / "a.dat").write_text("\n".join(dat_line(jet, inner=inner) for jet in JETS))
    trees = loader.Trees(
        tmp_path, extra=["charge", "abs_charge", "muon"], keep=["mass", "pt", "energy", "eta", "phi"]
    )
    for jet, tree in zip(JETS, trees, strict=True):
        px, py, pz, energy = jet["content"][0]
        expected = [80.5, 600, energy, np.arctanh(pz / np.linalg.norm([px, py, pz])), np.arctan2(py, px)]
        assert [tree[name] for name in ("mass", "pt", "energy", "eta", "phi")] == pytest.approx(expected)
        assert tree["content"][:, 4:].T.tolist() == [leaves_under(jet["tree"]).tolist()] * 3
    assert trees.where(pc.field("energy") > 500).ids.tolist() == [
        i for i, jet in enumerate(JETS) if jet["content"][0, 3] > 500
    ]


@pytest.mark.parametrize("suffix", [".dat", ".dat.gz"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINES[0][:70], "cut off"),
        ("[[], [], [], []]", "no jet"),
        ('{"tree": 1}', "expected"),
        ("[[[1, 1, -1, -1]], [[1, 2, 3, 4, 1, 2, 3, 4]], [1], [1]]", "shared child"),
        ("[[[-1, -1]], [[1, 2, 3]], [1], [1]]", "3 features"),
    ],
)
def test_a_bad_line_is_named_with_its_file_and_number(tmp_path, line, cause, suffix):
    data = "\n".join(["", *LINES * 50, "", line]).encode()
    (tmp_path / f"a{suffix}").write_bytes(gzip.compress(data) if suffix.endswith("gz") else data)
    with pytest.raises(loader.DataError, match=rf"a{suffix}, line 303: .*{cause}"):
        list(loader.BatchLoader(loader.Trees(tmp_path)))


def test_events_with_several_jets_use_the_first_and_say_so_once(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.dat").write_text(
            "\n".join([LINES[0], *(dat_line(jet, copies=2) for jet in JETS[1:])])
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert everything(tmp_path) == everything(JETS * 2)
    assert ["a.dat, line 2: the event has several jets" in str(warning.message) for warning in caught] == [
        True
    ]


def test_files_whose_feature_counts_or_columns_disagree_are_refused_when_opened(tmp_path):
    (tmp_path / "a.dat").write_text(LINES[0])
    (tmp_path / "b.dat").write_text("[[[-1, -1]], [[1, 2, 3]], [1], [1]]")
    with pytest.raises(
        loader.DataError, match=r"b\.dat: files disagree on the number and type of the features"
    ):
        loader.Trees(tmp_path)
    (tmp_path / "b.dat").write_text(dat_line(JETS[0], members=4))
    with pytest.raises(loader.DataError, match=r"b\.dat: no column 'charge'"):
        loader.Trees(tmp_path, extra="charge")


def pairs():
    return zip(JETS, LABELS, strict=True)


# Each form is a list of the things pickled end to end, and what else they say than the jets.
PICKLES = {
    "a list": (lambda: [JETS], {}),
    "jets end to end": (lambda: JETS, {}),
    "pairs": (lambda: [list(pairs())], {"label": LABELS}),
    "pairs end to end": (lambda: list(pairs()), {"label": LABELS}),
    "jets and labels": (lambda: [(JETS, np.array(LABELS, float))], {"label": LABELS}),
    "an object array": (lambda: [(np.array(JETS), [np.int32(label) for label in LABELS])], {"label": LABELS}),
    "a zip": (lambda: [zip(JETS, np.array(LABELS))], {"label": LABELS}),  # noqa: B905
    "a zip and weights": (lambda: [(pairs(), np.arange(6.0))], {"label": LABELS, "weight": np.arange(6)}),
}


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("form", PICKLES)
def test_every_pickle_form(tmp_path, form, protocol):
    items, options = PICKLES[form]
    (tmp_path / "a.pkl").write_bytes(b"".join(pickle.dumps(item, protocol) for item in items()))
    assert everything(tmp_path / "a.pkl") == everything(JETS, **options)


def test_a_python_2_pickle(tmp_path):
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\nK\0\x85U\1btR(K\1K\1K\2\x86cnumpy\ndtype\nU\2%sK\0K\1\x87R(K\3U\1>NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89U\x08%stb"  # noqa: E501
    tree, content = array % (b"i4", b"\xff" * 8), array % (b"f4", np.array([-1.5, 2], ">f4").tobytes())
    (tmp_path / "a.pickle").write_bytes(b"\x80\2}(U\4tree%sU\7content%sU\7root_idK\0u." % (tree, content))
    assert loader.Trees(tmp_path)[0]["content"].tolist() == [[-1.5, 2]]


def test_the_public_pickle(shared):
    (tree,) = loader.Trees(shared / "public" / "jet_trees" / "tree_2_1.pkl")
    assert tree["content"].shape == (81, 2)
    assert tree["content"][tree["root_id"]].tolist() == [800, 600]


def test_a_pickle_that_asks_for_anything_else_is_refused_by_name_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps([{**JETS[0], "note": MakesFolder()}]))
    for kind in (loader.Trees, loader.Table):
        with pytest.raises(loader.DataError, match=rf"a\.pkl: the pickle asks for {os.name}\.mkdir"):
            kind(tmp_path / "a.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data", [pickle.dumps(JETS)[:-40], pickle.dumps((JETS, [1])), pickle.dumps("text"), b""]
)
def test_a_damaged_or_unknown_pickle_is_refused(tmp_path, data):
    (tmp_path / "a.pkl").write_bytes(data)
    with pytest.raises(loader.DataError, match=r"a\.pkl: cannot be read"):
        loader.Trees(tmp_path / "a.pkl")


def test_a_huge_memo_index_costs_no_memory(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"\x80\2]r" + (2**26).to_bytes(4, "little") + b".")
    tracemalloc.start()
    try:
        assert len(loader.Trees(tmp_path / "a.pkl")) == 0
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.pkl", "a.pkl.gz"])
@pytest.mark.parametrize(
    "opcode",
    ["BYTEARRAY8", "BINBYTES8", "BINUNICODE8", "FRAME", "BINBYTES", "BINUNICODE", "BINSTRING", "LONG4"],
)
def test_a_length_past_the_end_of_a_pickle_costs_no_memory(tmp_path, opcode, name):
    data = b"\x80\5" + getattr(pickle, opcode) + (2**28).to_bytes(8, "little") + b"abc."
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    tracemalloc.start()
    try:
        with pytest.raises(loader.DataError, match="cannot be read: the file ends early"):
            loader.Trees(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
