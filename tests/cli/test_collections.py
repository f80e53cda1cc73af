from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import loader
from tests.collections import plain
from tests.fakes import contents
from tests.trees.plain import jet_table, random_particles

COUNTS = {"tracks": np.array([3, 0, 1, 2] * 4), "flows": np.array([1, 5, 0, 4] * 4)}


def write_flavour_file(path, bookkeeping):
    """Unused slots hold NaN. So does one real flow."""
    members = {"tracks": [("d0", "f4"), ("origin", "i4")], "flows": [("pt", "f4")]}
    with h5py.File(path, "w") as file:
        file["jets"] = np.rec.fromarrays([np.arange(16.0), np.arange(16) % 3], names=["pt", "flavour_label"])
        for name, counts in COUNTS.items():
            items = np.ones((16, 6), [*members[name], ("valid", "?")])
            items["valid"] = np.arange(6) < counts[:, None]
            items[members[name][0][0]] = np.where(items["valid"], np.arange(96).reshape(16, 6), np.nan)
            if name == "flows":
                items["pt"][15, 0] = np.nan
            file[name] = items
        if bookkeeping:
            file["cutBookkeeper/nominal/counts"] = np.ones(3, [("count", "i8")])


def lengths(dataset):
    return {name: items.mask.sum(1).tolist() for name, items in dataset.batch().collections.items()}


@pytest.mark.parametrize(("bookkeeping", "line"), [(True, "open"), (False, "call")])
def test_a_flavour_tagging_file_is_described_and_opened_by_its_real_items(run, bookkeeping, line):
    write_flavour_file("a.h5", bookkeeping)
    output = run("inspect a.h5 --plot")
    assert "tracks: mean 1.5, from 0 to 3; features d0; kept origin\n" in output.out
    assert "flavour_label'" in output.out.partition("There is no label")[2].splitlines()[0]
    assert output.column("flows/pt")[1] == "1 (2.5%)"
    assert output.line(line).count("nan='allow'") == 1
    jets = output.opened(line)
    assert lengths(jets) == {name: counts.tolist() for name, counts in COUNTS.items()}
    assert len(jets.feature_names) == 2
    assert jets.batch("fixed").tracks.features[3, :, 0].tolist() == [18, 19, 0, 0, 0, 0]


def test_all_three_commands_take_the_collections_that_are_named(run):
    write_flavour_file("a.h5", bookkeeping=True)
    options = "a.h5 --label flavour_label --collections flows=2 --nan center"
    jets = run(f"inspect {options}").opened()
    assert (jets.feature_names, list(jets.collections)) == (["jets/pt"], ["flows"])
    assert "rows/s" in run(f"bench {options} --layout fixed --epochs 1").out
    run(f"convert {options} -o store")
    output = run("inspect store")
    assert output.line("items").startswith("flows: mean 1.2, from 0 to 2")
    scaler = loader.fit_scaler(jets)
    assert contents([output.opened().batch(scaler=scaler)]) == contents([jets.batch(scaler=scaler)])
    assert "leave out --collections" in run("bench store --collections flows", status=1).err
    assert "Did you mean 'flows'" in run("bench a.h5 --collections flow", status=1).err


def test_a_file_of_several_tables_without_items_is_told_to_choose_one(run):
    with h5py.File("a.h5", "w") as file:
        file.update({"one/pt": np.ones(3), "other/pt": np.ones(4)})
    assert "choose one of /one, /other" in run("inspect a.h5", status=1).err
    assert len(run("inspect a.h5:other").opened()) == 4


@pytest.mark.parametrize("form", plain.FORMATS[1:])
def test_collections_are_found_in_every_format_and_the_offer_is_what_the_option_opens(run, tmp_path, form):
    events = plain.random_events(0)
    path = str(plain.written(events, form, tmp_path))
    wanted = {
        name: [sum(item.get("valid", True) for item in event[name]) for event in events]
        for name in plain.TYPES
    }
    output = run("inspect --collections --label y", path)
    assert lengths(output.opened()) == wanted
    assert sorted(name.rpartition("/")[2] for name in output.opened().feature_names) == ["leading", "x"]
    usual = run("inspect --label y", path)
    assert "collections=" not in usual.line("open")
    assert usual.line("call") == output.line("open")


@pytest.mark.parametrize("edges", [lambda n: n - 1, lambda n: n], ids=["paths", "rings"])
def test_graphs_get_nodes_and_edges_and_their_class_is_no_feature(run, edges):
    graphs = [
        {
            "node_feat": [[0.5, n]] * n,
            "edge_index": [list(range(edges(n))), [(i + 1) % n for i in range(edges(n))]],
            "edge_attr": [[1.5]] * edges(n),
            "y": [n % 2],
        }
        for n in (3, 1, 2)
    ]
    pq.write_table(pa.Table.from_pylist(graphs), "a.parquet")
    batch = run("inspect a.parquet --collections").opened().batch("packed")
    assert batch.features.shape == (3, 0)
    assert batch.nodes.features[:, 1].tolist() == [3, 3, 3, 1, 2, 2]
    assert batch.edges.edge_index[:, :2].tolist() == [[0, 1], [1, 2]]
    assert batch.edges.features.tolist() == [[1.5]] * sum(map(edges, (3, 1, 2)))


def test_lists_of_equal_lengths_are_one_collection_whatever_their_names(run):
    rows = [
        {
            "input_ids": [2**40] * n,
            "attention_mask": [1] * n,
            "mask": [0.5] * (5 - n),
            "embedding": [1.0, 2.0],
        }
        for n in (1, 4)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    table = run("inspect a.parquet --collections").opened()
    assert lengths(table) == {"input_ids": [1, 4], "mask_items": [4, 1]}
    assert list(table.batch().input_ids.columns) == ["input_ids", "attention_mask"]
    assert table.feature_names == ["embedding[0]", "embedding[1]"]


def test_a_mask_of_numbers_becomes_a_cut(run):
    np.savez("a.npz", steps=np.ones((2, 3, 4)), mask=np.array([[1.0, 1, 0], [1, 0, 0]]))
    assert lengths(run("inspect a.npz --collections").opened()) == {"steps": [2, 1]}


@pytest.mark.parametrize("kind", ["jets", "particles"])
def test_jets_are_offered_their_other_lists_but_not_their_particles(run, kind):
    vertices = [[1.0, np.nan][: n % 3] for n in range(9)]
    pq.write_table(jet_table(random_particles(0, 9, 4), sv_mass=vertices, sv_dxy=vertices), "a.parquet")
    assert list(run(f"inspect a.parquet --kind {kind}").opened("call").collections) == ["sv"]
    output = run(f"inspect a.parquet --kind {kind} --collections sv=1 --nan 0 --plot")
    batch = output.opened().batch()
    assert batch.sv.mask.sum(1)[batch.ids.argsort()].tolist() == [0, 1, 1] * 3
    assert output.line("items").startswith("sv: mean 0.7")
    assert Path("particles.png" if kind == "particles" else "levels.png").exists()


def test_public_files_open_with_their_collections(run, shared):
    path = shared / "public/spanet/semi_leptonic_ttH.h5"
    with h5py.File(path) as file:
        wanted = file["INPUTS/Momenta/MASK"][:].sum(1).tolist()
    assert lengths(run("inspect", str(path)).opened()) == {"Momenta": wanted}

    path = shared / "public/root/uproot-HZZ.root"
    with uproot.open(path) as file:
        wanted = {n: file["events"][f"N{n}"].array().tolist() for n in ("Jet", "Muon", "Electron", "Photon")}
    assert lengths(run("inspect", str(path)).opened("call")) == wanted

    source = f"{shared}/public/pfnano/pfnano.root:Events"
    with uproot.open(source) as tree:
        tied = sum(index >= 0 for row in tree["FatJetSVs_sVIdx"].array().tolist() for index in row)
    assert sum(lengths(run("inspect", source).opened("call"))["SV"]) == tied
