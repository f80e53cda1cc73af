"""How a cloud of particles is read, scaled and saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import store, values
from loader.columns.jet_features import JetFeatures
from loader.columns.targets import Target
from loader.errors import DataError
from loader.fields.batch import HEADER, Batch, Request
from loader.fields.block import FEATURES, Block, Ragged
from loader.fields.collating import Collator
from loader.fields.scaling import Scaling, check_scaler, scale_block
from loader.fields.schema import Axis, Field, Role, Schema
from loader.files.memory import to_arrow, to_lists
from loader.files.reader import Reader
from loader.kind import Build, Settings
from loader.kinds.constituents import layouts
from loader.kinds.constituents.kind import PARTICLES, JetKind
from loader.kinds.constituents.naming import Naming, Value
from loader.kinds.particles import features as feature_sets
from loader.kinds.particles.batches import PackedParticleBatch, ParticleBatch
from loader.kinds.particles.features import POINTS, REFERENCE, VALUES, VECTORS
from loader.kinds.particles.following import POSITIONS, Followers

_OFFSETS = [Value.of("part_deta"), Value.of("part_dphi")]
_SCALES = ["jet_pt", "jet_energy"]
_SAVED_SCALES = ["particle.jet_pt", "particle.jet_energy"]
_RECIPE = {
    "features": (*feature_sets.SETS, [str]),
    "max_particles": (None, store.COUNT),
    "jet_features": [str],
    "followers": dict,
}
_FOLLOWERS = {"keep": [str], "label": (None, str)}


class ParticleKind(JetKind):
    """Keeps the `most` hardest particles of each jet.

    Attributes:
        has_axes: whether the files give each particle's deta and dphi, and each jet's pT and energy. If not,
            these come from the particles' sum.
    """

    holds = layouts.HOLDS
    layouts = ("padded", "packed", "fixed")

    def __init__(
        self,
        source: Any,
        naming: Naming,
        features: str | list[str] | None,
        most: int | None,
        jet_features: list[str] | None,
        **shared: Any,
    ) -> None:
        guess = feature_sets.choose(features or "kinematic", lambda name: False).wanted
        super().__init__(source, naming, [*guess, *_OFFSETS], [*_SCALES, *(jet_features or ())], **shared)
        made = self._made
        self.features = features or made.get("features", "kinematic")
        self.most = most or made.get("max_particles")
        self.chosen = feature_sets.choose(self.features, self._is_column)
        scales = [self._scale_columns(reader) for reader in self.readers]
        self.has_axes = self.agreed(
            "having part_deta, part_dphi, jet_pt and jet_energy", [found is not None for found in scales]
        )
        self._scales = [found or [] for found in scales]
        wanted = [*_OFFSETS * self.has_axes, *self.chosen.wanted]
        self.layouts_of_files = [layouts.find(reader, naming, wanted) for reader in self.readers]
        self.needs_origins = bool(self.chosen.wanted or self.followers.columns)
        self.jet_features = JetFeatures(
            self, made.get("jet_features", []) if jet_features is None else jet_features
        )
        self.fields = self._schema()
        if {"log_pt", "log_energy"} & set(self.chosen.names):
            self.warn_of_mev("log_pt and log_energy are made for GeV, and would be clipped")

    def per_example(self, label: Any, kept: list[str], classes: Any) -> tuple[Any, list[str]]:
        self._made = self.agreed("how they were saved", [layouts.saved_recipe(r) or {} for r in self.readers])
        store.require_form(self.readers[0], self._made, _RECIPE)
        store.require_form(self.readers[0], saved := self._made.get("followers", {}), _FOLLOWERS)
        self.followers = Followers(self, self.naming, label, kept, saved)
        if classes and self.followers.has_label:
            raise ValueError("classes= is for a label of each jet; number those of the particles in define=")
        return self.followers.label, self.followers.kept

    def own_label(self, reader: Reader) -> Target | None:
        return None if self.followers.has_label else super().own_label(reader)

    def _schema(self) -> Schema:
        axis = Axis(
            "particles",
            self.most,
            mask="particle_mask",
            index="jet_index",
            keyword="max_particles",
            dataset="the Particles",
            first="the hardest",
        )
        fields = [
            Field(FEATURES, Role.FEATURE, shape=(len(self.chosen.names),), axis=axis),
            Field(VECTORS, Role.KEPT, shape=(4,), axis=axis),
            Field(POINTS, Role.KEPT, shape=(2,), axis=axis),
            *self.followers.fields(axis),
        ]
        return Schema(tuple(fields), "jet", "particles", ParticleBatch, PackedParticleBatch, ("positions",))

    def needs(self, file: int) -> Sequence[str]:
        return [*super().needs(file), *self._scales[file], *self.followers.needs(file)]

    def stored(self, file: int, table: pa.Table, placed: bool = False) -> Block:
        """The block gets the particles' stored positions if they are `placed`, or columns follow them."""
        reference = np.empty((len(table), 2 * self.has_axes))
        if self.has_axes and not self._scales[file]:
            reference[:] = 1, 0  # JetNet's pT is the share of the jet's. Its E has to come from the sum.
        for k, name in enumerate(self._scales[file]):
            reference[:, k] = values.numbers(table[name], name)
            values.require_finite(reference[:, k], repr(name))
        layout = self.layouts_of_files[file]
        particles, read = layout.read_apart(table, len(self.chosen.wanted))
        block = {PARTICLES: particles, REFERENCE: reference} | ({VALUES: read} if self.chosen.wanted else {})
        if placed or self.followers.columns:
            block |= self.followers.decode(file, table, layout.real_slots(table), layout.sources[0])
        return block

    def decode_with_places(self, file: int, table: pa.Table) -> Block:
        return self.made_from(self.stored(file, table, placed=True))

    def decode_for_saving(self, file: int, table: pa.Table) -> Block:
        return self.stored(file, table)

    def decode_for_augmenting(self, file: int, table: pa.Table) -> Block:
        block = self.stored(file, table)
        if not self.has_axes:
            return block
        rows, offsets = block[PARTICLES]
        frames = feature_sets.frames(block[PARTICLES], block[REFERENCE])
        return {**block, PARTICLES: Ragged(rows[:, :4], offsets), REFERENCE: frames}

    def made_from(self, block: Block) -> Block:
        made, rows = feature_sets.compute(block, self.chosen.sources, self.most, POSITIONS in block)
        return made | (
            self.followers.follow(block, rows, made[FEATURES].offsets) if POSITIONS in block else {}
        )

    def own_example(self, block: Block) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        for field in self.fields.fields:
            field.put(shown, block[field.name].values)
        return shown

    def own_builder(self, settings: Settings) -> Build:
        check_scaler(self.fields, settings.scaler)
        collator = Collator(self.fields, settings.layout, settings.like, self.place, settings.capacities)
        if not self.followers.columns:
            return collator
        following = (".".join(field.path[1:]) for field in self.fields.fields if HEADER in field.path)
        names = (*ParticleBatch._per_particle, *following)

        def build(chunk: Block, request: Request) -> Batch:
            batch = collator(chunk, request)
            vars(batch)["_per_particle"] = names
            return batch

        return build

    def own_sizes(self, block: Block) -> np.ndarray:
        offsets = block[FEATURES if FEATURES in block else PARTICLES].offsets
        return np.diff(feature_sets.truncated(offsets, self.most))

    def scale(self, block: Block, scaler: Scaling) -> Block:
        return scale_block(self.fields, block, scaler)

    def scaler_rows(self, blocks: Any) -> Any:
        rows = super().scaler_rows(blocks)
        if not len(rows):
            raise ValueError("cannot fit a scaler on jets that have no particles")
        return rows

    def frozen_features(self) -> list[str]:
        """The features that are columns, though they depend on the momenta."""
        layout, reader = self.layouts_of_files[0], self.readers[0]
        momenta = layout.sources[: len(layout.coordinates)] if isinstance(layout, layouts.Lists) else []
        moving = {reader.resolve(name) for name in momenta if reader.has(name)}
        found = []
        sources = layout.sources[len(layout.sources) - len(self.chosen.wanted) :]
        for value, source in zip(self.chosen.wanted, sources, strict=True):
            inputs = [name for name in self.with_inputs([source]) if reader.has(name)]
            relative = any(name.endswith(("deta", "dphi", "ptrel")) for name in [value.name, *inputs])
            if relative or moving.intersection(map(reader.resolve, inputs)):
                found.append(value.name)
        return found

    def recipe(self) -> dict[str, Any]:
        made = {
            "features": self.features,
            "max_particles": self.most,
            "jet_features": self.jet_features.names,
        }
        if self.followers.columns:
            return {"version": layouts.VERSION, **made, "followers": self.followers.recipe()}
        return {"version": 1, **made}

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """All particles are saved, since sums and augmentation need them."""
        rows, offsets = block[PARTICLES]
        found = {name: to_lists(rows[:, k], offsets) for k, name in enumerate(layouts.SAVED_MOMENTA.values())}
        for k, value in enumerate(self.chosen.wanted):
            found[layouts.SAVED_VALUE + value.name] = to_lists(block[VALUES].values[:, k], offsets)
        for k, value in enumerate(_OFFSETS * self.has_axes):
            found[layouts.SAVED_VALUE + value.name] = to_lists(rows[:, 4 + k], offsets)
        for name, column in zip(_SAVED_SCALES, block[REFERENCE].T, strict=False):
            found[name] = to_arrow(column)
        return found | self.followers.saved_columns(block)

    def _is_column(self, name: str) -> bool:
        """Whether the particles have a column of this name. `part_deta` does not hide the computed `deta`."""
        reader = self.readers[0]
        if self._made:
            return reader.has(layouts.SAVED_VALUE + name)
        spellings = [spelt for spelt in self.naming.spellings(Value(name, name)) if spelt != f"part_{name}"]
        layout = layouts.find(reader, self.naming, [])
        return self.naming.list_column(reader, spellings, layout.columns[0]) is not None

    def _scale_columns(self, reader: Reader) -> list[str] | None:
        """The columns of the jets' pT and E, or `None` if the file has no axes for these particles."""
        if self._made:
            return _scalars(reader, _SAVED_SCALES) if reader.has(*_SAVED_SCALES) else None
        layout = layouts.find(reader, self.naming, [])
        if isinstance(layout, layouts.JetNet):
            return []
        theirs = any(name.casefold().startswith("part_") for name in self.with_inputs(layout.columns[:1]))
        if not theirs or not reader.has(*_SCALES, *(value.name for value in _OFFSETS)):
            return None
        return _scalars(reader, _SCALES)


def _scalars(reader: Reader, names: list[str]) -> list[str]:
    for name in names:
        if values.fixed_shape(values.numeric_field(reader, name, "a jet's pT and energy").type) != ():
            raise DataError(f"{reader.name}: column {name!r} must hold one number for each jet")
    return names
