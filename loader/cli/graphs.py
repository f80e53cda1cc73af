"""What `inspect` says and draws of graph series and of factor graphs. Both are in memory, and seen whole."""

from functools import partial
from typing import Any

import numpy as np

from loader.cli import plots
from loader.cli.opening import Opened
from loader.cli.sizes import shuffled_batches
from loader.cli.terminal import extent, line, share, shares, short, some, table
from loader.kinds.series.store import ATTRIBUTES, EDGES, NODES, Store
from loader.order.selection import steps

_DIMENSIONS_SHOWN = 20
_MANY_ZEROS = 0.01
_ROLES = ("query", "evidence", "observation")
_TYPES = ("Boolean", "categorical")
_LINES = 3
_LINE_STEPS = 600
_MOST_PIXELS = 1000


def report_series(opened: Opened, batch_size: int) -> plots.Draw:
    kind = opened.dataset._selection.kind
    store: Store = kind.store
    readings = store.arrays.observations
    if names := opened.dataset.node_names:
        line("nodes", some([short(name) for name in names], 10))
    if time := store.time_columns[0]:
        line("time", some([short(name) for name in time]))
    line("steps", f"{store.times[0]:,}" if len(store.times) == 1 else extent(store.times))
    degrees = _degrees(store)
    line("edges", f"{extent(degrees)} into a node" if degrees.any() else "none")
    widths = [
        f"{name} {getattr(store.arrays, name).shape[1]}" for name in ATTRIBUTES if name not in store.absent
    ]
    line("extras", some(widths))
    line("readings", f"{len(readings):,} in each dimension, float32")
    rows = [[str(i), *_summary(column)] for i, column in enumerate(readings.T[:_DIMENSIONS_SHOWN])]
    table([["dimension", "gaps", "zeros", "values"], *rows])
    if store.missing != 0 and readings.size - np.count_nonzero(readings) > readings.size * _MANY_ZEROS:
        line("note", "If 0 marks a gap, pass --missing 0.")
    if kind.window is None:
        line("note", "An example is a whole series; --window cuts it.")
    return partial(_draw_series, store, degrees)


def _degrees(store: Store) -> np.ndarray:
    """The in-degree of every node of every graph."""
    targets = store.arrays.edges[:, 1] + np.repeat(store.firsts[NODES, :-1], np.diff(store.firsts[EDGES]))
    return np.bincount(targets, minlength=store.firsts[NODES, -1])


def _summary(readings: np.ndarray) -> list[str]:
    gaps = zeros = 0
    total = 0.0
    for step in steps(len(readings)):
        gaps += int(np.isnan(readings[step]).sum())
        zeros += int((readings[step] == 0).sum())
        total += float(np.nansum(readings[step], dtype=np.float64))
    counts = [share(count, len(readings)) if count else "0" for count in (gaps, zeros)]
    if gaps == len(readings):
        return [*counts, ""]
    low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
    return [*counts, f"mean {total / (len(readings) - gaps):.6g}, from {low:.6g} to {high:.6g}"]


def _draw_series(store: Store, degrees: np.ndarray, figure: Any) -> None:
    """Draw the first dimension of the first graph, and the degrees of all."""
    series = store.series(0)[:, :, 0]
    times, nodes = series.shape
    whole, few, edges = figure.subplots(1, 3, width_ratios=[3, 3, 2])
    thinned = series[:: -(-times // _MOST_PIXELS), :: -(-nodes // _MOST_PIXELS)]
    bounds = (-0.5, times - 0.5, nodes - 0.5, -0.5)
    figure.colorbar(whole.imshow(thinned.T, aspect="auto", interpolation="nearest", extent=bounds))
    which = " of graph 0" * (len(store.times) > 1) + ", dimension 0" * (store.dimensions > 1)
    whole.set(title=f"readings{which}{'; gaps are white' * (store.missing is not None)}", xlabel="step")
    whole.set_ylabel("node")
    whole.locator_params(integer=True, nbins=5)
    names = store.node_names[0] or [f"node {node}" for node in range(_LINES)]
    lines = few.plot(series[:_LINE_STEPS, :_LINES], linewidth=0.8)
    few.set(title="the first nodes", xlabel="step")
    plots.legend(few, lines, list(names[: len(lines)]), loc="best")
    plots.histogram(edges, degrees, title="edges into a node", ylabel="nodes")


def report_factors(opened: Opened, batch_size: int) -> plots.Draw:
    dataset = opened.dataset
    graph, ids = dataset._graph, dataset.ids
    roles = np.bincount(graph.variables["isEvidence"][ids], minlength=len(_ROLES))
    line("variables", shares(_ROLES, roles))
    line("types", shares(_TYPES, np.bincount(graph.variables["dataType"][ids], minlength=len(_TYPES))))
    line("values", f"{extent(graph.variables['cardinality'][ids])} a variable")
    degrees = graph.degrees(ids)
    arity, functions = (np.delete(graph.factors[name], graph.skipped) for name in ("arity", "factorFunction"))
    line("degree", f"{extent(degrees)} factors a variable")
    line("arity", f"{extent(arity)} variables a factor" if len(arity) else "none")
    line("functions", shares(*np.unique(functions, return_counts=True)))
    line("weights", f"{len(graph.weights):,}, of which {np.count_nonzero(graph.weights['isFixed']):,} fixed")
    if degrees.any():
        batches = degrees[shuffled_batches(len(degrees), batch_size)]
        padded = batches.mean() / (batches.max(axis=1).mean() or 1)
        line("fill", f"padded {padded:.0%}, packed 100%, by factors at batch size {batch_size}")
    if roles[0]:
        line("note", "The classes are initial values, which for query variables are no observations.")
    return partial(_draw_factors, roles, degrees, arity)


def _draw_factors(roles: np.ndarray, degrees: np.ndarray, arity: np.ndarray, figure: Any) -> None:
    variables, touching, members = figure.subplots(1, 3)
    plots.bars(variables, dict(zip(_ROLES, roles, strict=True)))
    variables.set(title="variables")
    plots.histogram(touching, degrees, title="factors a variable", ylabel="variables")
    plots.histogram(members, arity, title="variables a factor", ylabel="factors")
