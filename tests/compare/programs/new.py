"""Programs in which the features of release 0.3 stand in for older ways, and meet what older releases stored.

The family "new" takes the other families' datasets through `usage`. "pairs" has the cases that need data of
their own.
"""

from tests.compare.programs import jets, others, series, tables, trees
from tests.compare.programs.usage import IMPORT_TWO_WAYS

KINDS = (
    tables.named_columns,
    jets.particles,
    jets.jets,
    trees.trees,
    series.wide_tables,
    tables.named_columns,
    jets.particles,
    tables.arrays,
    series.graphs,
    others.factors,
    others.own_kind,
)

LISTS = [f"'tables/lists/{name}'" for name in ("rows.parquet", "ttree.root", "rntuple.root", "compressed.h5")]
HITS = "collections={'hits': loader.Collection('hits', max_length=3)}"
WIDE = "'series/wide/dated.csv', window=4, horizon=2"
FRAME = "unpickle('series/wide/dated.memory')"
GRAPHS = "unpickle('series/equal.memory')"
EDGE_LISTS = f"[dict(x=graph['node_attrs'], ends=graph['edges'].T) for graph in {GRAPHS}]"
EDGES = "dict(nodes=loader.Collection('x'), edges=loader.Edges('ends', between='nodes'))"
TYPES = "{'x': 'float', 'n': 'integer', 'flag': 'boolean', 'plan': 'text', 'serial': 'integer'}"
CSV = "'tables/text/plain.csv', columns=['x', 'n', 'flag'], keep=['plan', 'serial']"

# Each has an expression for releases before 0.3, and one for later releases that must give the same.
PAIRS = [
    *(
        (
            f"loader.Table({source}, columns='hits', max_lengths=dict(hits=3)).batch().features",
            f"loader.Table({source}, {HITS}).batch('fixed').hits.features.flatten(1)",
        )
        for source in LISTS
    ),
    (
        "loader.Particles('jets/polar.parquet', features=['charge'], max_particles=5).batch().features",
        "loader.Table('jets/polar.parquet', collections=dict(p=loader.Collection('charge', sort='pt', "
        "max_length=5))).batch().p.features",
    ),
    (
        "loader.Particles('jets/flavour.h5', features=['charge']).batch('packed').features",
        "loader.Table('jets/flavour.h5', collections=dict(tracks=loader.Collection('charge', sort='pt')))"
        ".batch('packed').tracks.features",
    ),
    (
        "loader.Particles('jets/lists/ttree.root', features=['charge']).batch().features[..., 0].clone()",
        "loader.Particles('jets/lists/ttree.root', keep='part_charge').batch().columns['part_charge']",
    ),
    (
        "loader.Particles('jets/polar.parquet', jet_features=['x', 'w']).batch().jet_features",
        "(batch := loader.Jets('jets/polar.parquet', jet_features=['x', 'w']).batch('packed'))"
        ".jet_features[batch.ids.argsort()]",
    ),
    (
        "loader.Table('trees/general.parquet', columns='parents', max_lengths=dict(parents=12), "
        "pad_value=-1).batch().features.long()",
        "loader.Table('trees/general.parquet', collections=dict(nodes=loader.Collection('charge', "
        "links=dict(parents='nodes'), max_length=12))).batch('fixed').nodes.links['parents']",
    ),
    (
        f"loader.GraphSeries({GRAPHS}).batch('packed').edge_index",
        f"loader.Table({EDGE_LISTS}, collections={EDGES}).batch('packed').edges.edge_index",
    ),
    (f"loader.Table({CSV}).batch()", f"loader.Table({CSV}, csv=dict(types={TYPES})).batch()"),
    (
        f"loader.GraphSeries({WIDE}, graph=[]).batch()",
        f"loader.GraphSeries({WIDE}, time='time').batch()",
    ),
    (
        f"loader.GraphSeries({FRAME}[['90', '12']], window=4, horizon=2, graph=[]).batch()",
        f"loader.GraphSeries({WIDE}, columns=['90', '12']).batch()",
    ),
    (
        f"loader.GraphSeries({WIDE}, graph=[]).batch().targets[:, :, [4, 2]].contiguous()",
        f"loader.GraphSeries({WIDE}, targets=['90', '12']).batch().targets",
    ),
    (
        f"loader.GraphSeries({FRAME}.assign(half=lambda f: f['12'] / 2), window=4, horizon=2, graph=[])"
        ".batch()",
        f"loader.GraphSeries({WIDE}, define=dict(half=pc.field('12') / 2)).batch()",
    ),
]


def new_features(write):
    write.new_features = True
    write.in_turn(KINDS)(write)


def pairs(write):
    """One pair. Then a table gains a collection, and still takes the scaler that was saved without it."""
    old, new = write.in_turn(PAIRS)
    table = f"loader.Table({write.pick(*LISTS)}, columns=['x', 'y'], label='label'"
    write.add(
        IMPORT_TWO_WAYS,
        f"{new} if IS_NEW else {old}",
        f"data = {table})",
        "made_up_scaler(loader.fit_scaler(data)).save(folder / 'scaler.json')",
    )
    write.add_reading(
        f"data = {table}, {HITS}) if IS_NEW else data",
        "tuple(first_batch(data, scaler=loader.Scaler.load(folder / 'scaler.json')))",
    )
