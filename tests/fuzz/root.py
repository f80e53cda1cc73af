"""ROOT files with damaged bytes, most of them in a basket or in the description of the tree."""

from contextlib import suppress
from functools import cache
from uuid import UUID

import awkward as ak
import numpy as np
import uproot

import loader
from tests.fakes import ROOT
from tests.fuzz.checks import use
from tests.fuzz.damage import overwritten, pick

ROWS = ak.Array(
    {
        "fx": np.arange(8, dtype=np.float32),
        "label": np.arange(8) % 2,
        "part_px": [[1.5, 2.5], [], [3.5], [4.5, 5.5, 6.5]] * 2,
        "name": list("abcdefgh"),
    }
)


@cache
def clean_files(folder):
    """The bytes of each file, and the stretches of them that are worth damaging."""
    paths = [ROOT / "tests" / "fixtures" / "written_by_root.root"]
    for compression in (uproot.ZLIB(0), uproot.ZLIB(1)):
        for form in ("ttree", "rntuple"):
            paths.append(folder / f"{form}{len(paths)}.root")
            with uproot.recreate(
                paths[-1], compression=compression, uuid_function=lambda: UUID(int=0)
            ) as file:
                if form == "ttree":
                    file.mktree("tree", {name: ROWS[name].type.content for name in ROWS.fields})
                else:
                    file.mkrntuple("tree", ROWS.type.content)
                for rows in (ROWS[:5], ROWS[5:]):
                    file["tree"].extend({name: rows[name] for name in ROWS.fields})
    return [(path.read_bytes(), stretches(path)) for path in paths]


def stretches(path):
    with uproot.open(path) as file:
        tree, key = file["tree"], file.key("tree")
        found = [(0, 300), (key.fSeekKey, key.fNbytes), (0, path.stat().st_size)]
        if not isinstance(tree, uproot.TTree):
            return [*found, *[(tree.member("fSeekHeader"), path.stat().st_size)] * 3]
        places = [
            (tree[name].member("fBasketSeek"), tree[name].member("fBasketBytes")) for name in ROWS.fields
        ]
        return [*found, *found[1:2] * 3, *((int(seek[1]), int(size[1])) for seek, size in places)]


def root_files(rng, folder):
    """What is read has the values that uproot finds, if it finds any."""
    data, places = pick(rng, *clean_files(folder))
    start, size = pick(rng, *places)
    path = folder / "damaged.root"
    path.write_bytes(
        data[:start] + overwritten(rng, data[start : start + size], "big") + data[start + size :]
    )
    table = loader.Table(
        path, columns=["fx", "part_px"], max_lengths={"part_px": 2}, label="label", keep="name"
    )
    batches, expected = use(rng, table), None
    with suppress(Exception), uproot.open(path) as file:
        stored = file["tree"].arrays(["fx", "part_px"])
        lists = ak.fill_none(ak.pad_none(stored.part_px, 2, clip=True), 0)
        expected = np.c_[stored.fx.to_numpy(), lists.to_numpy()].astype(np.float32)
    if expected is not None:
        assert len(expected) == len(table)
        for batch in batches:
            np.testing.assert_array_equal(
                batch.features.to_dense()[batch.mask], expected[batch.ids[batch.mask].numpy()]
            )


TARGETS = [root_files]
