"""The same jets, written in each format by that format's usual writer."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from tests.fakes import contents, one_batch
from tests.trees.plain import MOMENTA, PADDED_FIELDS, jet_table, random_particles

PARTICLES = random_particles(0, 50)
LABELS = np.arange(50) % 2
TABLE = jet_table(PARTICLES, label=LABELS)
SLOTS = np.array([np.pad(jet, ((0, 40 - len(jet)), (0, 0))) for jet in PARTICLES])


def arrays():
    return {name: ak.values_astype(ak.Array(TABLE[name].to_pylist()), np.float32) for name in MOMENTA}


def top_tagging_frame():
    names = [f"{part}_{slot}" for slot in range(40) for part in ("E", "PX", "PY", "PZ")]
    frame = pd.DataFrame(
        SLOTS[:, :, [3, 0, 1, 2]].reshape(50, -1), columns=names, index=np.arange(50)[::-1] // 2
    )
    return frame.copy().assign(truthE=np.float32(1), ttv=0, is_signal_new=LABELS)


def jetclass(path):
    branches = arrays() | {"label_QCD": (LABELS == 0).astype(np.float32), "label_Hbb": LABELS == 1}
    branches |= {f"label_{name}": np.zeros(50, bool) for name in ("Hcc", "Hgg", "H4q", "Hqql")}
    branches |= {f"label_{name}": np.zeros(50, np.int32) for name in ("Zqq", "Wqq", "Tbqq", "Tbl")}
    data = ak.Array(branches)
    with uproot.recreate(path) as file:
        tree = file.mktree("tree", {name: data[name].type.content for name in data.fields})
        for start in range(0, 50, 12):
            tree.extend({name: data[name][start : start + 12] for name in data.fields})


def rntuple(path):
    data = ak.Array(arrays() | {"label": LABELS})
    with uproot.recreate(path) as file:
        file.mkrntuple("jets", data[:20]).extend(data[20:])


def plain_hdf5(path):
    with h5py.File(path, "w") as file:
        for k, name in enumerate(MOMENTA[:2]):
            file.create_dataset(name, data=SLOTS[:, :, k], compression="gzip")
            file[MOMENTA[k + 2]] = SLOTS[:, :, k + 2]
        file["label"] = LABELS


WRITERS = {
    "jetclass.root": jetclass,
    "rntuple.root": rntuple,
    "weaver.parquet": lambda path: ak.to_parquet(
        ak.Array(arrays() | {"label": LABELS}), path, compression="LZ4"
    ),
    "jetclass2.PARQUET": lambda path: pq.write_table(
        TABLE.rename_columns({"label": "jet_label"}), path, row_group_size=7
    ),
    "table.h5": lambda path: top_tagging_frame().to_hdf(
        path, key="table", format="table", complib="blosc", complevel=5
    ),
    "fixed.h5": lambda path: top_tagging_frame().to_hdf(path, key="table", complib="blosc", complevel=5),
    "top_tagging.parquet": lambda path: top_tagging_frame().to_parquet(path),
    "plain.hdf5": plain_hdf5,
    "jets.feather": lambda path: pyarrow.feather.write_feather(TABLE, path, chunksize=16),
}


def batches_of(source, **options):
    return contents(loader.BatchLoader(loader.Jets(source, **options), batch_size=16))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_batches(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert batches_of(tmp_path / name) == batches_of(TABLE)
    streamed = loader.BatchLoader(loader.Jets(tmp_path / name).split(0.7)[0], batch_size=4, chunk_size=8)
    whole = one_batch(loader.Jets(TABLE))
    for batch in streamed:
        rows = [whole.ids.tolist().index(i) for i in batch.ids.tolist()]
        assert batch.contents[0, : len(rows)].tolist() == whole.contents[0, rows].tolist()
        assert batch.labels.tolist() == (batch.ids % 2).tolist()


def test_awkward_arrays_and_data_frames_in_memory():
    expected = batches_of(TABLE)
    assert batches_of(ak.Array(arrays() | {"label": LABELS})) == expected
    assert (
        batches_of(ak.zip(dict(zip(("px", "py", "pz", "E"), arrays().values(), strict=True))), label=LABELS)
        == expected
    )
    assert batches_of(top_tagging_frame()) == expected


def test_zeros_that_pad_a_list_are_no_particles():
    partly = [SLOTS[i, : len(jet) + i % 3] for i, jet in enumerate(PARTICLES)]
    for padded in (jet_table(SLOTS), jet_table(partly), {n: SLOTS[:, :, k] for k, n in enumerate(MOMENTA)}):
        assert batches_of(padded, label=LABELS) == batches_of(TABLE)


def assert_close(ours, expected):
    for name in [*PADDED_FIELDS, "labels"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(expected, name), 1e-5, 1e-5, strict=True)


def polar(jet):
    px, py, pz, _ = jet.astype(np.float64).T
    return np.hypot(px, py), np.arcsinh(pz / np.hypot(px, py)), np.arctan2(py, px) % (2 * np.pi)


def with_mass(mass):
    return [np.c_[p[:, :3], np.sqrt((p[:, :3].astype(float) ** 2).sum(axis=1) + mass**2)] for p in PARTICLES]


def test_users_name_their_own_columns():
    renamed = TABLE.rename_columns(["a", "b", "c", "d", "truth"])
    assert batches_of(
        renamed, columns={"E": "d", "px": "a", "py": "b", "pz": "c"}, label="truth"
    ) == batches_of(TABLE)
    pt, eta, phi = zip(*map(polar, PARTICLES), strict=True)
    data = {"A": pt, "B": eta, "C": phi, "D": [np.full(len(p), 0.5) for p in pt], "label": LABELS}
    ours = loader.Jets(data, columns={"pt": "A", "eta": "B", "phi": "C", "mass": "D"})
    assert_close(one_batch(ours), one_batch(loader.Jets(jet_table(with_mass(0.5), label=LABELS))))


def test_energyflow_files_of_different_widths(tmp_path):
    for name, jets, width, save in (
        ("a", slice(0, 20), 33, np.savez),
        ("b", slice(20, 50), 41, np.savez_compressed),
    ):
        slots = [
            np.pad(np.c_[(*polar(jet), np.full(len(jet), 13))], ((0, width - len(jet)), (0, 0)))
            for jet in PARTICLES[jets]
        ]
        save(tmp_path / name, X=np.array(slots), y=LABELS[jets].astype(float))
    assert_close(
        one_batch(loader.Jets(tmp_path)), one_batch(loader.Jets(jet_table(with_mass(0), label=LABELS)))
    )
    count = len(PARTICLES[0])
    assert loader.Jets(tmp_path, extra=["charge", "muon"])[0]["content"][0, 7:].tolist() == [-count, count]


def test_a_root_file_with_several_trees_needs_one_chosen(tmp_path):
    with uproot.recreate(tmp_path / "two.root") as file:
        file["first"], file["second"] = arrays(), {name: values[:7] for name, values in arrays().items()}
    with pytest.raises(loader.DataError, match=r"choose one of first, second as .*two\.root:TREE"):
        loader.Jets(tmp_path / "two.root")
    with pytest.raises(loader.DataError, match="Did you mean 'second'"):
        loader.Jets(f"{tmp_path}/two.root:secnd")
    assert len(loader.Jets(f"{tmp_path}/*.root:second")) == 7


def test_one_hot_labels_need_exactly_one_set():
    table = jet_table(PARTICLES[:3], a=[1, 0, 1], b=[False, True, True])
    jets = loader.Jets(table, label=["a", "b"])
    assert [jets[i]["label"] for i in range(2)] == [0, 1]
    with pytest.raises(loader.DataError, match="row 2: exactly one of the label columns"):
        one_batch(jets)


def test_the_jetclass2_example(shared):
    jets = loader.Jets(shared / "public" / "jetclass2" / "*.parquet", keep="jet_pt", extra="muon")
    batch = one_batch(jets)
    assert (len(jets), sum(batch.leaf_sizes), batch.labels.sum()) == (100, 4529, 9107)
    np.testing.assert_allclose(batch.contents[0, :100, 5], batch.columns["jet_pt"], 1e-5)
    assert len(jets.where(pc.field("jet_pt") > 700)) == (batch.columns["jet_pt"] > 700).sum()
