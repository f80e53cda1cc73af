"""Jets: particles, clustered into trees as they are read."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.items.description import Collection
from loader.columns.jet_features import JetFeatures
from loader.columns.names import name_list
from loader.fields.block import FEATURES, Block, Ragged, offsets_of
from loader.kinds.constituents import layouts
from loader.kinds.constituents.augmenting import JetDataset
from loader.kinds.constituents.events import EventReader
from loader.kinds.constituents.kind import PARTICLES, JetKind
from loader.kinds.constituents.naming import Naming, Value
from loader.kinds.trees import features as feature_sets
from loader.kinds.trees.clustering import MAX_PARTICLES, POWERS, cluster
from loader.kinds.trees.features import Features
from loader.kinds.trees.forest import to_levels, walk
from loader.kinds.trees.grooming import SoftDrop, pruned, soft_dropped
from loader.kinds.trees.kind import TreeDataset, TreeKind
from loader.recipe import Code


class Jets(TreeDataset, JetDataset):
    """Jets given as particles. Each is clustered into a binary tree, harder child left, nodes in preorder.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label; or an Arrow
            table, awkward array or data frame. Files are Parquet, Arrow, ROOT, HDF5 or npz.
        label: a column, a list of one-hot columns, or an array. By default the format's own.
        weight: a column or an array.
        algorithm: "kt", "ca" (Cambridge/Aachen) or "antikt".
        radius: `None` merges all particles. With a radius, the tree is the hardest inclusive jet's.
        soft_drop: `(z_cut, beta)`, or `(z_cut, beta, R0)`. R0 is `radius` by default, and without one 1.
        kt_min: drop the softer branch of every split whose kt is below this.
        features: "kinematic" (7 a node), "lund" (7), "lundnet" (5), "momentum" (4), or a function from one
            tree's float64 (n, 4) momenta (px, py, pz, E), the root first, to (n, F). A function of several
            parameters asks by name for `momenta`, `children` and any `extra`. It must be pure, since its
            results may be kept; for random changes, use `augmented`.
        extra: per-particle values to sum upward and append: "charge", "abs_charge", "muon" or list columns.
            Or a dict from them to "sum" or "leaf", which leaves inner nodes at 0.
        keep: per-jet columns to hand on in `batch.columns`.
        columns: your own particle columns, as a dict with the keys px, py, pz and energy, or pt, eta and
            phi with mass, with energy or alone (massless).
        valid: a list column that is true in the slots that hold a particle.
        jets, particles, index: the collections of a file with one row an event, such as "FatJet", "PFCands"
            and "FatJetPFCands". Lists of lists need no index.
        define: new columns, as a dict from names to `pyarrow.compute` expressions or functions of columns.
        classes: `True`, or the list of names or values, to make int64 classes of the labels.
        csv: how to read CSV files, which are taken only if this is given.
        collections: a dict from names to a `Collection` or `Edges`: further items of each example.
        links: a dict from per-example columns to the collection whose positions they hold, for `batch.links`.
        jet_features: per-jet columns for `batch.jet_features`.
    """

    def __init__(
        self,
        source: Any,
        *,
        label: Any = None,
        weight: Any = None,
        algorithm: str = "kt",
        radius: float | None = None,
        soft_drop: Sequence[float] | None = None,
        kt_min: float | None = None,
        features: Features = "kinematic",
        extra: str | Sequence[str] | Mapping[str, str] = (),
        keep: str | Sequence[str] = (),
        columns: Mapping[str, Any] | None = None,
        valid: str | None = None,
        jets: str | None = None,
        particles: str | None = None,
        index: str | None = None,
        define: Mapping[str, Any] | None = None,
        classes: bool | Sequence[Any] | None = None,
        csv: Mapping[str, Any] | None = None,
        collections: Mapping[str, Collection] | None = None,
        links: Mapping[str, str] | None = None,
        jet_features: str | Sequence[str] = (),
    ) -> None:
        options = _Options.of(algorithm, radius, soft_drop, kt_min, features, extra)
        naming, define = Naming.of(
            columns, define, collections, valid=valid, jets=jets, particles=particles, index=index
        )
        shared = {"label": label, "weight": weight, "keep": keep, "define": define, "classes": classes}
        shared |= {"csv": csv, "collections": collections, "links": links}
        super().__init__(_JetKind(source, naming, options, name_list(jet_features, "jet_features"), **shared))

    def _own_options(self) -> tuple[str, dict[str, Any]]:
        kind = cast(_JetKind, self._kind)
        options = kind.options
        return "Jets", {
            "algorithm": options.algorithm,
            "radius": options.radius,
            "soft_drop": options.soft_drop,
            "kt_min": options.kt_min,
            "features": options.features if isinstance(options.features, str) else Code(),
            "extra": {name: "leaf" if name in options.leaf else "sum" for name in options.extra},
            "jet_features": kind.jet_features.names,
            **kind.naming.keywords(),
        }


def sample_jets(**options: Any) -> Jets:
    """The 4,000 simulated jets that ship in the package: 2,000 top jets (label 1) and 2,000 QCD jets.

    `options` are the keywords of `Jets`. The per-jet columns are `jet_pt`, `jet_mass` and `jet_nparticles`.
    """
    return Jets(Path(__file__).with_name("sample.parquet"), **options)


class _Options(NamedTuple):
    """The checked keywords that say how a tree is made. `leaf` are the extras that are not summed."""

    algorithm: str
    radius: float | None
    features: Features
    extra: list[str]
    leaf: list[str]
    soft_drop: SoftDrop | None
    kt_min: float

    @classmethod
    def of(
        cls, algorithm: str, radius: Any, soft_drop: Any, kt_min: Any, features: Any, extra: Any
    ) -> "_Options":
        if str(algorithm) not in POWERS:
            raise ValueError(f"algorithm must be one of {tuple(POWERS)}, not {algorithm!r}")
        if radius is not None and not (hasattr(radius, "__float__") and 0 < radius < math.inf):
            raise ValueError(f"radius must be a positive number or None, not {radius!r}")
        if kt_min is not None and not (isinstance(kt_min, Real) and 0 <= float(kt_min) < math.inf):
            raise ValueError(f"kt_min must be a number from 0 up, or None, not {kt_min!r}")
        feature_sets.check(features)
        names = name_list(extra, "extra")
        pairs = extra.items() if isinstance(extra, Mapping) else ()
        ways = {name: way for name, way in pairs if isinstance(way, str)}
        if not set(ways.values()) <= {"sum", "leaf"}:
            raise ValueError(f'extra must map each name to "sum" or "leaf", not {extra!r}')
        leaf = [name for name, way in ways.items() if way == "leaf"]
        radius = None if radius is None else float(radius)
        groomed = None if soft_drop is None else SoftDrop.of(soft_drop, radius)
        return cls(algorithm, radius, features, names, leaf, groomed, float(kt_min or 0))


class _JetKind(JetKind, TreeKind):
    def __init__(
        self, source: Any, naming: Naming, options: _Options, jet_features: list[str], **shared: Any
    ) -> None:
        self.options = options
        self._asked = feature_sets.asked_by(options.features, options.extra)
        wanted = [Value.of(name) for name in options.extra]
        super().__init__(source, naming, wanted, jet_features, **shared)
        self.layouts_of_files = [layouts.find(reader, naming, wanted) for reader in self.readers]
        self.jet_features = JetFeatures(self, jet_features)
        if options.kt_min:
            self.warn_of_mev(f"kt_min={options.kt_min:g} is then in MeV too")

    def recipe(self) -> dict[str, Any]:
        found = self.options._asdict() | {"features": feature_sets.name(self.options.features)}
        found["soft_drop"] = list(found["soft_drop"] or ())
        return {key: value for key, value in found.items() if value or key in ("radius", "extra")}

    def stored(self, file: int, table: pa.Table) -> Block:
        """A jet with no particles is taken as damage, except with `valid`, in a store or in events."""
        layout = self.layouts_of_files[file]
        ordinary = layout.valid or self.saved[file] or isinstance(self.readers[file].stored, EventReader)
        return {PARTICLES: layout.read(table, refuse_empty=not ordinary)}

    def own_sizes(self, block: Block) -> np.ndarray:
        """Before augmentation a block has only particles. It is clustered if that may drop some."""
        options = self.options
        if PARTICLES not in block:
            return super().own_sizes(block)
        if options.radius or options.soft_drop or options.kt_min:
            return super().own_sizes(self.made_from(block))
        return 2 * np.diff(block[PARTICLES].offsets).clip(min=1) - 1

    def made_from(self, block: Block) -> Block:
        options, particles = self.options, _none_empty(block[PARTICLES])
        cause = f"the jet has more than {MAX_PARTICLES:,} particles, which is the limit"
        values.refuse(np.diff(particles.offsets) > MAX_PARTICLES, cause)
        if options.soft_drop:
            forest, sums, shape = soft_dropped(
                particles, options.algorithm, options.radius, options.soft_drop
            )
        else:
            forest, sums, shape = cluster(particles, options.algorithm, options.radius)
        for name in options.leaf:
            sums[forest.children[:, 0] >= 0, 4 + options.extra.index(name)] = 0
        if isinstance(options.features, str):  # A split keeps the values that it had before any cut below it.
            features = feature_sets.compute(options.features, forest, sums[:, :4])
            if shape and not options.kt_min:  # The nodes are already in level order.
                features = self.finished(features, sums[:, 4:], forest.offsets)
                return {FEATURES: Ragged(features, forest.offsets), **shape}
        forest, rows = pruned(forest, sums, options.kt_min)
        sums = sums.take(rows, 0)
        if isinstance(options.features, str):
            features = features.take(rows, 0)
        else:
            offered = dict(zip(options.extra, sums.T[4:], strict=True))
            offered |= {"momenta": sums[:, :4], "children": forest.children}
            given = {name: offered[name] for name in self._asked} if self._asked else sums[:, :4]
            features = feature_sets.of_each_tree(options.features, forest.offsets, given)
        features = self.finished(features, sums[:, 4:], forest.offsets)
        return to_levels(walk(forest), forest.offsets, features, None)


def _none_empty(particles: Ragged) -> Ragged:
    """A jet with no particles gets one of zeros, since a tree needs a node."""
    rows, offsets = particles
    sizes = np.diff(offsets)
    if not sizes.all():
        rows, offsets = np.insert(rows, offsets[:-1][sizes == 0], 0, axis=0), offsets_of(np.maximum(sizes, 1))
    return Ragged(rows, offsets)
