"""Jets: particles, clustered into trees as they are read."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import targets, values
from loader.columns.kind import name_list
from loader.engine.block import Block
from loader.errors import warn
from loader.files.formats import NESTED
from loader.files.memory import from_object
from loader.files.reader import Reader
from loader.trees import features as feature_sets
from loader.trees.clustering import MAX_PARTICLES, POWERS, cluster
from loader.trees.features import Features
from loader.trees.forest import walk
from loader.trees.kind import TreeDataset, TreeKind
from loader.trees.particles import LIKELY, check_names, find_particles

_LABEL_COLUMNS = ("label", "jet_label", "is_signal_new")
_JETCLASS_LABELS = [
    f"label_{name}" for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
]


class Jets(TreeDataset):
    """Jets given as particles. Each is clustered into a binary tree, harder child left, nodes in preorder.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label; or an Arrow
            table, awkward array or data frame. Files are Parquet, Arrow, ROOT, HDF5 or npz.
        label: a column, a list of one-hot columns, or an array. By default the format's own.
        weight: a column or an array.
        algorithm: "kt", "ca" (Cambridge/Aachen) or "antikt".
        radius: `None` merges all particles. With a radius, the tree is the hardest inclusive jet's.
        features: "kinematic" (7 a node), "lund" (7), "momentum" (4), or a function from one tree's
            float64 (n, 4) momenta (px, py, pz, E), the root first, to (n, F).
        extra: per-particle values to sum upward and append: "charge", "abs_charge", "muon" or list columns.
        keep: per-jet columns to hand on in `batch.columns`.
        columns: your own particle columns, as a dict with the keys px, py, pz and energy, or pt, eta and
            phi with mass, with energy or alone (massless).
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: how to read CSV files, which are taken only if this is given.
    """

    def __init__(
        self,
        source: Any,
        *,
        label: Any = None,
        weight: Any = None,
        algorithm: str = "kt",
        radius: float | None = None,
        features: Features = "kinematic",
        extra: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        columns: Mapping[str, Any] | None = None,
        define: Mapping[str, Any] | None = None,
        classes: bool | Sequence[Any] | None = None,
        csv: Mapping[str, Any] | None = None,
    ) -> None:
        if algorithm not in POWERS:
            raise ValueError(f"algorithm must be one of {tuple(POWERS)}, not {algorithm!r}")
        if radius is not None and not 0 < radius < math.inf:
            raise ValueError(f"radius must be a positive number or None, not {radius!r}")
        feature_sets.check(features)
        named = None
        if columns is not None:
            named, formulas = check_names(columns)
            define = {**(define or {}), **formulas}
        radius = None if radius is None else float(radius)
        shared = {
            "label": label,
            "weight": weight,
            "keep": keep,
            "define": define,
            "classes": classes,
            "csv": csv,
        }
        super().__init__(
            _JetKind(source, algorithm, radius, features, name_list(extra, "extra"), named, **shared)
        )


def sample_jets(**options: Any) -> Jets:
    """The 4,000 simulated jets that ship in the package: 2,000 top jets (label 1) and 2,000 QCD jets.

    `options` are the keywords of `Jets`. The per-jet columns are `jet_pt`, `jet_mass` and `jet_nparticles`.
    """
    return Jets(Path(__file__).with_name("sample.parquet"), **options)


class _JetKind(TreeKind):
    def __init__(
        self,
        source: Any,
        algorithm: str,
        radius: float | None,
        features: Features,
        extra: list[str],
        named: dict[str, str] | None,
        **shared: Any,
    ) -> None:
        super().__init__(
            source, NESTED, from_object, named=list(named.values()) if named else LIKELY, **shared
        )
        self._algorithm = algorithm
        self._radius = radius
        self._features_of = features
        self._extra = extra
        self._particles = [find_particles(reader, named, extra) for reader in self.readers]

    def recipe(self) -> dict[str, Any]:
        features = feature_sets.name(self._features_of)
        return {
            "algorithm": self._algorithm,
            "radius": self._radius,
            "features": features,
            "extra": self._extra,
        }

    def own_label(self, reader: Reader) -> targets.Target | None:
        for name in (*_LABEL_COLUMNS, *(["y"] if reader.has("X") else [])):
            if reader.offers(name) and not values.is_list(reader.field(name).type):
                return targets.classes(reader, name)
        if sum(map(reader.has, _JETCLASS_LABELS)) > len(_JETCLASS_LABELS) // 2:
            return targets.one_hot(reader, _JETCLASS_LABELS)
        if reader is self.readers[0] and (unused := reader.unlisted.intersection(_LABEL_COLUMNS)):
            warn(f"The jets have no labels. To take them from {min(unused)!r}, pass label={min(unused)!r}.")
        return None

    def needs(self, file: int) -> Sequence[str]:
        return self._particles[file].columns

    def decode(self, file: int, table: pa.Table) -> Block:
        particles = self._particles[file].read(table)
        sizes = np.diff(particles.offsets)
        values.refuse(sizes == 0, "the jet has no particles")
        values.refuse(
            sizes > MAX_PARTICLES, f"the jet has more than {MAX_PARTICLES:,} particles, which is the limit"
        )
        feature_sets.check_momenta(particles.values, particles.offsets)
        cause = "a particle has a negative energy; if that marks padding, pad with zeros instead"
        values.refuse(particles.values[:, 3] < 0, cause, particles.offsets)
        forest, sums = cluster(particles, self._algorithm, self._radius)
        features = feature_sets.compute(self._features_of, forest, sums[:, :4])
        return self.finish(walk(forest), forest.offsets, features, sums[:, 4:])
