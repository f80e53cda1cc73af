"""Jets as clouds of particles."""

from collections.abc import Mapping, Sequence
from typing import Any

from loader.columns.items.description import Collection
from loader.columns.names import name_list
from loader.dataset import ItemPlaces
from loader.errors import listing, warn, whole_number
from loader.fields.items import PARTICLES
from loader.kinds.constituents.augmenting import JetDataset
from loader.kinds.constituents.naming import Naming
from loader.kinds.particles import features as feature_sets
from loader.kinds.particles import following
from loader.kinds.particles.kind import ParticleKind
from loader.runtime.source import Source

_UNPLACED = (
    "This store does not say where its particles stood, so per-particle outputs leave no gaps for slots that "
    "were invalid or had no momentum. To line them up with source_file, save it with a per-particle column "
    "in keep=."
)


class Particles(JetDataset):
    """Jets as their particles, hardest first. It opens what `Jets` opens, with the same ids and splits.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label; or an Arrow
            table, awkward array or data frame. Files are Parquet, Arrow, ROOT, HDF5 or npz.
        features: "kinematic" (7 a particle), "jetclass" (17), or a list of names, each a list column
            or a feature of those sets. The default is "kinematic". For a store, it is what the store was
            saved with, and so are those of `max_particles` and `jet_features`.
        max_particles: keep only so many of each jet's hardest particles. The layout "fixed" needs it, except
            under a budget.
        jet_features: per-jet columns for `batch.jet_features`.
        label: a column, a list of one-hot columns or of regression targets, or an array. By default the
            format's own. A list column that shares the momenta's prefix is a label for each particle.
        weight: a column or an array.
        keep: columns to hand on in `batch.columns`. Lists with the momenta's prefix follow the particles.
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
    """

    _kind: ParticleKind

    def __init__(
        self,
        source: Any,
        *,
        features: str | Sequence[str] | None = None,
        max_particles: int | None = None,
        jet_features: str | Sequence[str] | None = None,
        label: Any = None,
        weight: Any = None,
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
    ) -> None:
        naming, define = Naming.of(
            columns, define, collections, valid=valid, jets=jets, particles=particles, index=index
        )
        kind = ParticleKind(
            source,
            naming,
            None if features is None else feature_sets.check(features),
            None if max_particles is None else whole_number("max_particles", max_particles, 1),
            None if jet_features is None else name_list(jet_features, "jet_features"),
            label=label,
            weight=weight,
            keep=keep,
            define=define,
            classes=classes,
            csv=csv,
            collections=collections,
            links=links,
        )
        super().__init__(kind)

    @property
    def feature_names(self) -> list[str]:
        """The name of each of a particle's F features."""
        return list(self._kind.chosen.names)

    def _check_augmenting(self) -> None:
        if frozen := self._kind.frozen_features():
            warn(
                f"These features are columns, so they stay as stored while the momenta change: "
                f"{listing(frozen)}. Those that follow are {listing(feature_sets.SETS['kinematic'])}."
            )

    def _item_places(self) -> dict[str, ItemPlaces]:
        own = ItemPlaces(following.POSITIONS, following.STORED, self._kind.followers.kept_entries())
        if any(self._kind.saved) and not self._kind.followers.has_saved_positions:
            own = own._replace(doubt=_UNPLACED)
        return {PARTICLES: own, **super()._item_places()}

    def _with_places(self, source: Source) -> Source:
        return self._decoding_with(source, self._kind.decode_with_places)._replace(scale=source.scale)

    def _own_options(self) -> tuple[str, dict[str, Any]]:
        made = self._kind.recipe()
        own = {name: made[name] for name in ("features", "max_particles", "jet_features")}
        return "Particles", own | self._kind.naming.keywords()

    def _conventions(self) -> dict[str, str]:
        axes = "from the files" if self._kind.has_axes else "from the particles' sum"
        return super()._conventions() | {"the jets' axes": axes}

    def _details(self) -> list[str]:
        kind = self._kind
        cut = [f"max_particles={kind.most}"] if kind.most else []
        return [kind.origin(), f"features={kind.features!r}", *cut, *super()._details()]

    def _column_names(self) -> list[str]:
        return self.feature_names
