"""Seeded random programs, as Python source. They use only the public names of `loader`."""

from tests.compare.programs import jets, others, public, series, tables, trees
from tests.compare.programs.writer import Writer

# Each family's generator, and its number of programs by default.
FAMILIES = {
    "tables": (tables.named_columns, 130),
    "arrays": (tables.arrays, 30),
    "particles": (jets.particles, 60),
    "jets": (jets.jets, 50),
    "trees": (trees.trees, 45),
    "series": (series.graphs, 25),
    "wide": (series.wide_tables, 60),
    "factors": (others.factors, 10),
    "own": (others.own_kind, 12),
    "command": (others.command, len(others.COMMANDS)),
    "public": (public.public_file, len(public.DATASETS)),
    "root": (public.root_tree, None),
}
PUBLIC_FAMILIES = ("public", "root")


def programs_of(family, inputs, count=None, seed=None):
    """The family's first `count` programs, or the one of a `seed`."""
    generate, usual = FAMILIES[family]
    count = count or usual or len(public.root_trees(inputs))
    for number in range(count) if seed is None else [seed]:
        writer = Writer(family, number, inputs)
        generate(writer)
        yield writer.program()
