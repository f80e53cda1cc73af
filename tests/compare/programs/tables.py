"""Programs on a `Table`."""

from tests.compare.programs.usage import METHODS, Traits, use
from tests.compare.programs.writer import Code, call, source_of

NUMBERS = "x y n small flag gappy stamp event label w is_a is_b is_c"
NUMBER_FILES = """a.parquet a.feather a.arrow stream.arrow ttree.root rntuple.root table.h5 fixed.h5 plain.h5
compound.h5 a.csv a.csv.gz a.tsv excel.CSV a.npy a.npz packed.npz frame.memory dict.memory"""
CONTAINERS = (
    "rows.parquet rows.arrow ttree.root rntuple.root plain.h5 compressed.h5 arrow.memory awkward.memory"
)
TEXT_FILES = "frame.memory pandas.h5 plain.csv plain.csv.gz headless.csv windows.csv titled.csv zeros.csv"
ARRAY_FILES = """dense.npy dense.npy.gz fortran.npy big_endian.npy images.npy dense.ft images.ft.gz sparse.npz
sparse.pkl dense.memory vector.memory images.memory sparse.memory"""
ARRAY_SOURCES = [*ARRAY_FILES.split(), "dense set", "sparse set"]

# Each source, and the sorts of columns that it has beside the numbers.
SOURCES = [
    *((f"tables/numbers/{name}", ()) for name in NUMBER_FILES.split()),
    *2 * [(f"tables/lists/{name}", ("text", "lists")) for name in CONTAINERS.split()],
    *((f"tables/text/{name}", ("text",)) for name in TEXT_FILES.split()),
    *2 * [(f"tables/types.{suffix}", ("text", "lists", "types")) for suffix in ("parquet", "memory")],
    *2 * [(f"tables/{name}", ("text",)) for name in ("wider", "floats", "empty", "reordered")],
    ("tables/alike/*.parquet", ("text",)),
    ("tables/hive", ("text", "partitions")),
    ("tables/groups.h5:a", ("text",)),
    (["tables/groups.h5:b", "tables/groups.h5:a"], ("text",)),
    (["tables/numbers/a.csv", "tables/numbers/ttree.root", "tables/numbers/plain.h5"], ()),
    (["tables/lists/ttree.root:events", "tables/lists/rows.parquet"], ("text", "lists")),
    ({"tables/alike/0.parquet": 1, "tables/alike/[12].parquet": 0}, ("text", "labelled")),
    ({"tables/numbers/a.npz": 2, "tables/numbers/a.csv.gz": 0}, ("labelled",)),
    (
        {
            "tables/alike/0.parquet": {"label": 1, "weight": 0.1, "mass": 500, "sample": "signal"},
            "tables/alike/2.parquet": {"label": 0, "weight": 2, "mass": 0.5, "sample": "background"},
        },
        ("text", "labelled", "constants"),
    ),
]
CSV_OPTIONS = {
    "tables/text/headless.csv": {"names": [*NUMBERS.split(), "plan", "process", "serial"]},
    "tables/text/windows.csv": {"encoding": "cp1252", "delimiter": ";", "decimal": ",", "nulls": ["?"]},
}
FORMULAS = {
    "ratio": "pc.field('y') / pc.field('w')",
    "total": "pc.field('n') + pc.field('event')",
    "radius": "(np.hypot, ['x', 'y'])",
    "doubled": "lambda small: small * 2",
    "positive": "lambda x: x > 0",
    "y": "lambda y: y / 1000",
    "one": "1.0",
}
LIST_FORMULAS = {"count": "lambda hits: ak.num(hits)", "sum": "lambda hits: ak.sum(hits, axis=1)"}
CUTS = ("pc.field('x') > -0.5", "(pc.field('n') != 0) & (pc.field('y') < 30)", "pc.field('gappy') > 1")


def named_columns(write):
    source, sorts = write.in_turn(SOURCES)
    options = {"csv": CSV_OPTIONS.get(str(source))}
    write.recent |= bool(options["csv"]) or "constants" in sorts
    classes = _targets(write, sorts, options)
    _features(write, sorts, options)
    kept = ["event", "stamp", "flag", "small", "gappy"]
    kept += ["plan", "serial"] * ("text" in sorts) + ["day", "city"] * ("types" in sorts)
    kept += ["sample"] * ("constants" in sorts) + ["year"] * ("partitions" in sorts)
    options["keep"] = write.maybe(0.6, write.some(kept, 3))
    if "zeros.csv" in str(source):
        options["keep"] = ["code"]
    if not sorts and write.chance(0.35):
        options |= {"columns": None, "nan": write.pick("allow", -1.0)}

    cuts = CUTS + ("pc.field('process') != 'qcd'",) * ("text" in sorts)
    cuts += ("pc.list_value_length(pc.field('hits')) > 0",) * ("lists" in sorts)
    traits = Traits(
        layouts=("padded", "padded", "fixed", "fixed", "packed"),
        attributes=("feature_names", "vocabulary"),
        cuts=cuts,
        number="x",
        group=write.pick("event", "n"),
        classes=classes,
        store="Table",
        needs_scaler=options["nan"] == "center",
    )
    use(write, call("loader.Table", source_of(source), **options), traits)


def _targets(write, sorts, options):
    """Choose the label, classes and weight. Return whether the labels are classes."""
    if "labelled" in sorts:
        return True
    one_hot = ["is_a", "is_b", "is_c"]
    choices = [(None, None), *4 * [("label", None)], ("flag", None), ("w", None), (one_hot, None)]
    if write.recent:
        choices += [("n", True), ("label", ["low", "middle", "high"]), ("label", [2, 0, 1]), (one_hot, True)]
        choices += [("process", None), ("process", ["top", "qcd", "higgs", "other"])] * ("text" in sorts)
    label, classes = write.pick(*choices)
    options |= {"label": label, "classes": classes, "weight": write.maybe(0.4, "w")}
    return bool(classes) or label in ("label", "flag", "process")


def _features(write, sorts, options):
    columns = write.some(["x", "y", "n", "small", "flag"], 4)
    options["nan"] = write.maybe(0.5, "allow", -1.0, 0, *2 * ["center"] * write.recent)
    if options["nan"] is not None or write.chance(0.03):
        columns += ["gappy"] + ["visits"] * ("types" in sorts)
    if write.chance(0.15):
        columns.append("stamp")
    if "lists" in sorts:
        lengths = {name: write.pick(1, 3, 7) for name in write.some(["hits", "cells"], 2)}
        columns += [*lengths] + ["vector"] * write.chance(0.5)
        options |= {"max_lengths": lengths, "pad_value": write.maybe_recent(0.5, -1, 9.5)}
    if write.recent:
        columns += ["met.pt", "phi"] * ("types" in sorts) + ["mass"] * ("constants" in sorts)
        columns += ["year"] * ("partitions" in sorts)
    if write.recent and write.chance(0.5):
        formulas = FORMULAS | (LIST_FORMULAS if "lists" in sorts else {})
        options["define"] = {name: Code(formulas[name]) for name in write.some(list(formulas), 3)}
        columns += [name for name in options["define"] if name not in columns]
    if write.recent and write.chance(0.5):
        choices = ["event", {"event": [3, 1, 20]}]
        if "text" in sorts:
            choices += ["plan", ["plan", "event"], {"plan": ["plus", "gold"], "event": None}]
        options["categorical"] = write.pick(*choices, *3 * ["city"] * ("types" in sorts))
    write.random.shuffle(columns)
    options["columns"] = columns


def arrays(write):
    source = write.in_turn(ARRAY_SOURCES)
    sparse = source.startswith("sparse")
    traits = Traits(methods=("maxabs",) if sparse else METHODS, attributes=("feature_names",), store="Table")
    if source.endswith(" set"):
        name = write.pick("ule", "terry") if sparse else write.pick("ule", "avicenna", "harry", "rita")
        opening = call("loader.utlc", "tables/utlc", name, sparse=sparse, normalize=write.chance(0.8))
        use(write, f"{opening}.{write.pick('train', 'valid', 'test')}", traits)
        return
    classes = "np.arange(90) // 31"
    label = write.pick(classes, classes, "np.arange(90) / 7", "np.arange(180).reshape(90, 2) % 3", "None")
    weight = write.maybe(0.4, Code("1 + np.arange(90) % 4"))
    traits.classes = label == classes
    traits.cuts = ("pc.field('label') > 0",) * traits.classes
    opening = call("loader.Table", source_of(f"tables/arrays/{source}"), label=Code(label), weight=weight)
    use(write, opening, traits)
