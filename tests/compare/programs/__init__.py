"""Seeded random programs, as Python source. They use only the public names of `loader`."""

from tests.compare.programs import jets, new, others, public, series, tables, trees
from tests.compare.programs.writer import Writer

# Each family's generator, and the programs in one round, which opens each of the family's sources.
FAMILIES = {
    "tables": (tables.named_columns, len(tables.SOURCES)),
    "arrays": (tables.arrays, len(tables.ARRAY_SOURCES)),
    "particles": (jets.particles, len(jets.SOURCES)),
    "jets": (jets.jets, len(jets.SOURCES)),
    "trees": (trees.trees, len(trees.SOURCES)),
    "series": (series.graphs, 2 * len(series.GRAPH_SOURCES)),
    "wide": (series.wide_tables, len(series.WIDE_SOURCES)),
    "factors": (others.factors, 4),
    "own": (others.own_kind, 8),
    "new": (new.new_features, 6 * len(new.KINDS)),
    "pairs": (new.pairs, len(new.PAIRS)),
    "command": (others.command, len(others.COMMANDS)),
    "public": (public.public_file, len(public.DATASETS)),
    "root": (public.root_tree, None),  # One for each tree in the files.
}
PUBLIC_FAMILIES = ("public", "root")


def programs_of(family, inputs, count=None, seed=None, rounds=1):
    """The family's program of a `seed`, or else its first `count`, or else so many `rounds`."""
    generate, one_round = FAMILIES[family]
    count = count or rounds * (one_round or len(public.root_trees(inputs)))
    for number in range(count) if seed is None else [seed]:
        writer = Writer(family, number, inputs)
        generate(writer)
        yield writer.program()
