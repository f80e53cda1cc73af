"""Programs on a `FactorGraph`, on a user's `Kind`, and with the command."""

from tests.compare.programs.usage import Traits, use
from tests.compare.programs.writer import call

FACTOR_TRAITS = Traits(
    layouts=("padded", "packed"),
    methods=(),
    attributes=("weights", "variables", "factors", "fmap", "vmap", "factor_index"),
    cuts=("pc.field('is_evidence') > 0", "pc.field('degree') > 1"),
    group="degree",
)
# The class that opens the converted store, if there is one, and the arguments.
COMMANDS = [
    ("Table", "tables/text/plain.csv"),
    ("Table", "tables/types.parquet --label process"),
    ("Table", "tables/lists/ttree.root --max-lengths hits=2,cells=3"),
    ("Table", "tables/lists/plain.h5 --head 40"),
    ("Table", "tables/alike/0.parquet=1 tables/alike/1.parquet=0"),
    ("Table", "tables/arrays/sparse.npz"),
    ("Trees", "jets/lists/rows.parquet --features lund"),
    ("Trees", "jets/reference.h5 --algorithm ca"),
    ("Particles", "jets/jetclass.root --max-particles 8"),
    ("Trees", "trees/first.dat=1 trees/second.dat.gz=0"),
    ("Trees", "trees/sentiment.txt"),
    (None, "series/folders --window 4"),
    (None, "series/wide/gappy.csv --window 4 --graph series/graphs/named.csv"),
    (None, "factors/1"),
]


def factors(write):
    opening = call(
        "loader.FactorGraph", f"factors/{write.seed % 8}", skip_factors=write.maybe(0.4, [0, 7, 30])
    )
    use(write, opening, FACTOR_TRAITS)


def own_kind(write):
    sizes = [write.pick(0, 3, 20, 45) for _ in range(write.pick(1, 3, 6))] + [40]
    kind = call("Sentences", sizes, write.pick(4, 16, 1024), streamed=write.chance(0.5))
    use(write, call("loader.Dataset", kind), Traits(layouts=("padded", "fixed"), classes=True))


def command(write):
    store, line = write.in_turn(COMMANDS)
    write.add(f"dict.fromkeys(command('inspect', *{line!r}.split()))")  # Each line is found by its text.
    if store:
        write.add(f"_ = command('convert', *{line!r}.split(), '-o', folder / 'store')")
        write.add_reading(f"first_batch(loader.{store}(folder / 'store'))")
