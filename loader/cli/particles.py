"""What `inspect` says and draws of jets as particles. Sizes and padding are of a sample."""

from functools import partial
from typing import Any

import numpy as np

from loader.cli import labels, plots
from loader.cli.opening import Opened
from loader.cli.sizes import sample_of
from loader.cli.terminal import extent, line, share, some
from loader.fields.block import FEATURES, Block
from loader.kinds.particles.features import POINTS, VECTORS


def report(opened: Opened, batch_size: int) -> plots.Draw:
    selection, names = opened.dataset._selection, opened.dataset.feature_names
    most = selection.kind.most
    block = sample_of(opened.dataset, batch_size)
    sizes = np.diff(block[FEATURES].offsets)
    line("features", f"{len(names)} a particle: {some(names)}")
    full = f"; {share(int((sizes == most).sum()), len(sizes))} reach max_particles" if most else ""
    line("particles", f"{extent(sizes)}, in {len(sizes):,} jets{full}")
    return partial(_draw, block, labels.groups(selection, block))


def _draw(block: Block, groups: plots.Groups, figure: Any) -> None:
    one, counts, hardest = figure.subplots(1, 3)
    (vectors, offsets), points = block[VECTORS], block[POINTS].values
    pt, sizes = np.hypot(vectors[:, 0], vectors[:, 1]), np.diff(offsets)
    jet = int(np.argmax(sizes > 0))
    own = slice(*offsets[jet : jet + 2])
    areas = 3 + 400 * pt[own] / (pt[own].max(initial=0) or 1)
    one.scatter(*points[own].T, s=areas, color=plots.BLUE, alpha=0.6, linewidths=0)
    one.set(title=f"one jet, {sizes[jet]} particles; area by pT", xlabel="deta", ylabel="dphi")
    one.set_aspect("equal", "datalim")
    ylabel = "share of the class" if groups else "jets"
    outlines = plots.histogram(counts, sizes, groups, title="particles a jet", ylabel=ylabel)
    first = np.full(len(sizes), np.nan)
    first[sizes > 0] = pt[offsets[:-1][sizes > 0]]
    plots.histogram(hardest, first, groups, title="pT of the hardest particle")
    if groups:
        plots.legend(hardest, outlines, list(groups), loc="upper right")
