"""Programs on the public files, which other people's software wrote."""

import json
from collections import Counter
from functools import cache

from tests.compare.programs.others import FACTOR_TRAITS
from tests.compare.programs.usage import Traits, use
from tests.compare.programs.writer import Code, call

JETCLASS = "shared/public/jetclass2/JetClassII_example.parquet"
PFNANO = "shared/public/pfnano/pfnano.root:Events"
SPANET = "shared/public/spanet/semi_leptonic_ttH.h5"
FAT_JETS = {
    "jets": "FatJet",
    "particles": "PFCands",
    "index": "FatJetPFCands",
    "keep": ["event", "FatJet_pt"],
}
MOMENTA = {name: f"INPUTS/Momenta/{name}" for name in ("pt", "eta", "mass")}
MOMENTA["phi"] = Code("(np.arctan2, ['INPUTS/Momenta/sin_phi', 'INPUTS/Momenta/cos_phi'])")
DAT_FILES = {"shared/trees/tree_tt.dat": 1, "shared/trees/tree_qcd.dat": 0}
TREES = Traits(store="Trees", augments=False)
JETS = Traits(store="Trees", augments=True)
PARTICLES = Traits(store="Particles", augments=True, attributes=("feature_names",))
TABLE = Traits(store="Table", attributes=("feature_names",))
SERIES = Traits(layouts=("padded", "fixed"))

DATASETS = [
    (call("loader.sample_jets", features="lund") + ".head(40, per_class=True)", JETS),
    (call("loader.Jets", "shared/jets/top.parquet", radius=0.8, extra="charge") + ".head(60)", JETS),
    (call("loader.Jets", JETCLASS, keep="jet_pt"), JETS),
    (call("loader.Particles", JETCLASS, features="jetclass", max_particles=32), PARTICLES),
    (call("loader.Table", JETCLASS, columns=["jet_pt", "part_px"], max_lengths={"part_px": 9}), TABLE),
    (call("loader.Jets", PFNANO, **FAT_JETS), JETS),
    (call("loader.Particles", PFNANO, max_particles=40, **FAT_JETS), PARTICLES),
    (call("loader.Table", PFNANO, columns=["MET_pt", "Jet_pt"], max_lengths={"Jet_pt": 4}), TABLE),
    (call("loader.Table", SPANET, columns=[MOMENTA["pt"], "INPUTS/Met/met"]) + ".head(90)", TABLE),
    (
        call("loader.Particles", SPANET, columns=MOMENTA, valid="INPUTS/Momenta/MASK", max_particles=9)
        + ".head(90)",
        PARTICLES,
    ),
    (call("loader.Trees", DAT_FILES), TREES),
    (call("loader.Trees", DAT_FILES, features="kinematic"), TREES),
    (call("loader.Trees", "shared/public/jet_trees/tree_2_1.pkl"), Traits(store="Trees", few_examples=True)),
    *(
        (call("loader.Table", f"shared/public/filetensor/{name}.mat"), Traits(few_examples=True))
        for name in ("2", "mnist_classes", "table_6_16_connect_60")
    ),
    (
        call("loader.Table", "shared/public/sparse_pickle/ind.cora.x"),
        Traits(methods=("maxabs",), store="Table"),
    ),
    (call("loader.GraphSeries", "shared/public/graph_series/rssm_train", window=4, stride=2), SERIES),
    (call("loader.GraphSeries", "shared/public/graph_series/chickenpox.json", window=4, stride=7), SERIES),
    *(
        (call("loader.FactorGraph", f"shared/{name}"), FACTOR_TRAITS)
        for name in (
            "public/deepdive/coin",
            "factor_graphs/partial_observation",
            "factor_graphs/sparse_domains",
            "factor_graphs/sparse_multinomial2",
        )
    ),
]


def public_file(write):
    use(write, *write.in_turn(DATASETS))


@cache
def root_trees(inputs):
    """The trees that have a branch of numbers or lists."""
    trees = json.loads((inputs / "root_trees.json").read_text())
    return [tree for tree in trees if tree["numbers"] or tree["lists"]]


def root_tree(write):
    """Read some branches of each sort. Each sort has a step of its own, since some files refuse one."""
    tree = write.in_turn(root_trees(write.inputs))
    numbers, lists, text = (
        write.some(_short_names(tree[sort]), most) if tree[sort] else []
        for sort, most in [("numbers", 6), ("lists", 3), ("text", 1)]
    )
    choices = []
    if numbers:
        choices.append({"columns": numbers})
        choices.append({"columns": numbers[-1:], "keep": numbers[:-1]})  # Large integers can only be kept.
    if lists:
        choices.append({"columns": lists, "max_lengths": dict.fromkeys(lists, 3)})
    if numbers and text:
        choices.append({"columns": numbers[:1], "keep": text})
    for options in choices:
        table = call("loader.Table", tree["source"], nan="allow", **options)
        write.add(f"epochs(loader.BatchLoader({table}.head(3000), batch_size=700, shuffle=False, threads=0))")


def _short_names(paths):
    """A branch's own name where no other has it, since 0.1.0 knows no paths."""
    names = [path.rpartition("/")[2] for path in paths]
    counts = Counter(names)
    return [name if counts[name] == 1 else path for name, path in zip(names, paths, strict=True)]
