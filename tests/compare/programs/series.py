"""Programs on a `GraphSeries`."""

from tests.compare.programs.usage import LAYOUTS, Traits, use
from tests.compare.programs.writer import Code, call, source_of

GRAPH_SOURCES = [
    "series/one.memory",
    "series/equal.memory",
    "series/unequal.memory",
    "series/folders",
    "series/folders/1",
    {"series/folders/0": 1, "series/folders/2": 0},
    "series/temporal.json",
    "series/graph.npz",
]
NAMED_TABLES = """dated.csv dated.parquet dated.h5 dated.memory gappy.csv gappy.parquet gappy.h5 gappy.memory
zoned.csv zoned.parquet zoned.h5 zoned.memory dated.csv.gz excel.csv irregular.csv table.h5 dated.feather
arrow.memory counted.csv counted.root"""
UNNAMED_TABLES = "headless.csv array.npy array.npz array.h5 array.memory masked.memory"
WIDE_SOURCES = [
    *((f"series/wide/{name}", True) for name in NAMED_TABLES.split()),
    *((f"series/wide/{name}", False) for name in UNNAMED_TABLES.split()),
    (["series/wide/dated.parquet", "series/wide/reordered.parquet"], True),
    ({"series/wide/dated.csv": 0, "series/wide/table.h5": 1}, True),
]
NAMED_GRAPHS = "named.csv named.parquet named.memory named_matrix.csv named_matrix.memory named.pkl"
NUMBERED_GRAPHS = """numbered.csv numbered_headless.csv numbered.parquet matrix.csv matrix.npy sparse.npz
sparse.memory dict.memory"""


def _windows(write, several):
    window = write.maybe(0.9, 3, 4, 6, (2, 5))
    options = {
        "window": window,
        "stride": write.maybe(0.4 * bool(window), 2, 3),
        "horizon": write.maybe_recent(0.6, 1, 3),
    }
    layouts = LAYOUTS if write.recent else ("padded", "fixed")
    traits = Traits(
        layouts=tuple(name for name in layouts if name != "fixed" or not isinstance(window, tuple)),
        attributes=("node_names",),
        cuts=("pc.field('start') > 7", "(pc.field('graph') == 0) | (pc.field('start') < 20)"),
        group="graph" if several else None,
        per_node=not several,
        few_examples=not window,
    )
    return options, traits


def graphs(write):
    source = write.in_turn(GRAPH_SOURCES)
    several = source in ("series/equal.memory", "series/unequal.memory", "series/folders")
    options, traits = _windows(write, several)
    traits.classes = source == "series/equal.memory" or isinstance(source, dict)
    traits.per_node &= not traits.classes
    use(write, call("loader.GraphSeries", source_of(source), **options), traits)
    write.add("first_batch(data, batch_size=1).slice(1, 3)")


def wide_tables(write):
    source, named = write.in_turn(WIDE_SOURCES)
    write.recent = True
    options, traits = _windows(write, several=False)
    files = NUMBERED_GRAPHS.split() + 2 * NAMED_GRAPHS.split() * named
    options["graph"] = write.pick(
        [], [[0, 1], [3, 2], [1, 0]], *(source_of(f"series/graphs/{f}") for f in files)
    )
    has_gaps = "gappy" in source or "masked" in source
    options["missing"] = write.maybe(0.95 if has_gaps else 0.5, 0, 0, Code("np.nan"))
    if "headless" in source:
        options["csv"] = write.maybe(0.5, {"header": False})
    if "excel" in source:
        options["csv"] = write.maybe(0.5, {"delimiter": ";", "decimal": ","})
    use(write, call("loader.GraphSeries", source_of(source), **options), traits)
