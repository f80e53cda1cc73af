"""Writes the files that programs read. Data for use in memory is pickled. Nothing here imports `loader`."""

import warnings

from tests.compare.inputs import jets, public, series, tables, trees
from tests.factors.graphs import write_random_graph


def write_all(folder, public_folder):
    with warnings.catch_warnings(action="ignore"):
        for module in (tables, jets, trees, series):
            own = folder / module.__name__.rpartition(".")[2]
            own.mkdir()
            module.write(own)
        for seed in range(8):
            write_random_graph(folder / "factors" / str(seed), seed, 60)
        if public_folder:
            public.write(folder, public_folder)
