"""Programs on ready-made `Trees`."""

from tests.compare.programs.tables import CONTAINERS
from tests.compare.programs.usage import Traits, use
from tests.compare.programs.writer import Code, call, source_of

BINARY = "binary.memory binary.pkl binary.parquet binary.arrow pairs.pkl columns.pkl"
SOURCES = [
    *((f"trees/{name}", "binary") for name in BINARY.split()),
    ("trees/general.memory", "general"),
    ("trees/general.parquet", "general"),
    *((f"trees/tokens/{name}", "tokens") for name in CONTAINERS.split()),
    *2 * [({"trees/first.dat": 1, "trees/second.dat.gz": 0}, "dat")],
    ("trees/first.dat", "dat"),
    ("trees/sentiment.txt", "treebank"),
    ("trees/syntax.mrg", "treebank"),
]
FEATURES = ("momentum", "kinematic", "lund", Code("lambda content: content[:, :2] / 3"))


def trees(write):
    source, form = write.in_turn(SOURCES)
    write.recent |= form not in ("binary", "dat")
    options, traits = (
        {},
        Traits(classes=source != "trees/first.dat", attributes=("vocabulary",), store="Trees"),
    )
    if form in ("general", "tokens") or "syntax" in source:
        traits.layouts = ("packed", "fixed")
    if form in ("tokens", "treebank"):
        traits.methods = ()
    if form in ("binary", "dat"):
        options["features"] = write.maybe(0.6, *FEATURES)

    if form == "treebank":
        options["extra"] = write.maybe(0.3, "tag")
        options["vocabulary"] = write.maybe(0.3, Code(f"loader.Trees({source!r}).vocabulary"))
    elif form == "dat":
        options["extra"] = write.maybe(0.5, "charge", ["abs_charge", "muon"])
        options["keep"] = write.maybe(0.5, "mass", ["pt", "eta"])
        traits.cuts, traits.number = ("pc.field('mass') > 0.8",), "pt"
    else:
        options["extra"] = write.maybe(0.3, "tag" if form == "tokens" else "charge")
        options["node_label"] = write.maybe(0.4, "tag", "charge")
        options["weight"] = write.maybe(0.4, "w")
        options["keep"] = write.maybe(0.5, "event", ["x", "event"])
        options["classes"] = write.maybe_recent(0.2, ["even", "odd"])
        traits.cuts, traits.number, traits.group = ("pc.field('x') > -0.6",), "x", "event"

    if source in ("trees/binary.memory", "trees/general.memory"):
        for layout in traits.layouts:
            write.add(f"loader.batch_trees({source_of(source)}[:9], np.arange(9), layout={layout!r})")
    use(write, call("loader.Trees", source_of(source), **options), traits)
