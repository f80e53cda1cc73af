"""What the datasets of tables, particles and trees share."""

import os
from functools import partial
from typing import Any

from loader.columns import kept, saving, store
from loader.columns.expected import stored_types
from loader.columns.items.collections import CollectionInfo
from loader.columns.items.fields import STORED, entry
from loader.columns.items.members import POSITIONS
from loader.columns.jet_features import JET_FEATURES
from loader.columns.kind import ColumnKind, Decode
from loader.dataset import Dataset, ItemPlaces
from loader.errors import flag
from loader.fields.block import FEATURES
from loader.fields.scaling import Scaling
from loader.recipe import OPENED, SAVED, Code, Numbering, Recipe, features_of, numberings_of, overlaid
from loader.runtime.source import Source
from loader.scaling import Part


class ColumnDataset(Dataset):
    """A dataset that is read from named columns."""

    def __init__(self, kind: ColumnKind) -> None:
        super().__init__(kind)
        self._kind = kind

    @property
    def collections(self) -> dict[str, CollectionInfo]:
        """For each collection, its `feature_names` and the `vocabulary` of its categorical columns."""
        return self._kind.collections.info()

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, progress: bool = False
    ) -> None:
        """Write this view, decoded and unscaled, with its labels, weights, kept columns and collections.

        A saved `Table` opens as `Table(folder)`. Saved `Jets` and `Trees` open as `Trees(folder)`, already
        built. Saved `Particles` open as `Particles(folder)`, and `Jets(folder)` clusters them. Ids start anew
        from 0, while `locate` still gives the first file and row.

        The folder must be new or empty, or hold a store and `overwrite` be true. Whatever interrupts the
        write, the folder has the old store or the whole new one. `progress` shows a bar.
        """
        overwrite, progress = flag("overwrite", overwrite), flag("progress", progress)
        saving.save(self._kind, self._selection, os.fspath(folder), overwrite, progress, self.recipe)

    def _details(self) -> list[str]:
        return [f"collections={list(self.collections)}"] if self._kind.collections.each else []

    def _parts_to_scale(self) -> dict[str, Part]:
        each = self.collections.items()
        parts = {name: Part(entry(name, FEATURES), info.feature_names) for name, info in each}
        if self._kind.jet_features.names:
            parts[JET_FEATURES] = Part(JET_FEATURES, self._kind.jet_features.feature_names())
        return parts

    def _source(self, scaler: Scaling | None, training: bool) -> Source:
        beside = partial(self._kind.decode_beside, finish=True, scaler=scaler)
        with_gaps = kept.with_gaps_in(self._selection, self._kind.kept_with_gaps)
        start = partial(self._kind.cursor, beside=beside, with_gaps=with_gaps)
        return super()._source(scaler, training)._replace(start=start)

    def _decoding_with(self, source: Source, decode: Decode) -> Source:
        """The same source, with the kind's own entries from `decode`, which has to scale them too."""
        start: Any = source.start
        return source._replace(start=partial(start, decode=decode), scale=None)

    def _item_places(self) -> dict[str, ItemPlaces]:
        return {
            name: ItemPlaces(entry(name, POSITIONS), entry(name, STORED), {})
            for name in self._kind.collections.each
        }

    def _own_options(self) -> tuple[str, dict[str, Any]]:
        """The public class, and the keywords that are its own as they were settled."""
        raise NotImplementedError

    def _recipe(self) -> Recipe:
        """A store's own recipe has what came before saving, such as formulas and the names of columns."""
        kind, (name, own) = self._kind, self._own_options()
        defined = {key: Code(f.text) for key, f in kind.defined.items() if not key.startswith("columns[")}
        shared = {**kind.given, "classes": self.classes, "define": defined or None}
        collections = {key: fields.keywords() for key, fields in kind.collections.each.items()}
        options = own | shared | {"collections": collections or None, "links": kind.collections.links or None}
        recipe = self._recipe_of(name, options, stored_types(kind.forms, kind.in_use(0)))
        if len(members := set(kind.members())) == 1:
            recipe = recipe._replace(member=members.pop())
        first, *others = map(store.recipe_of, kind.readers)
        if first is None or any(other != first for other in others):
            return recipe
        with kind.readers[0].reading():
            return self._after(Recipe.from_json(first), recipe)

    def _after(self, saved: Recipe, own: Recipe) -> Recipe:
        """The recipe that leads from the files that a store was made of to this dataset."""
        options, before = overlaid(saved.options, own.options), saved.options.get("collections") or {}
        options["collections"] = {} if own.options["collections"] else None
        for name, keywords in (own.options["collections"] or {}).items():
            options["collections"][name] = _in_turn(before.get(keywords["prefix"] or name, {}), keywords)
        options["define"] = {**(saved.options.get("define") or {}), **(options["define"] or {})} or None
        if own.kind != saved.kind:  # Jets of saved particles have none of their per-particle targets.
            options["keep"] = list(self._kind.keep) or None
            options["label"] = options["label"] if self._kind.labels[0] else None
        stages = {SAVED: saved.options, OPENED: own.options}
        return own._replace(options=options, types=saved.types, stages=stages, member=saved.member)

    def _conventions(self) -> dict[str, str]:
        each = self._kind.collections.each.values()
        return {what: found for fields in each for what, found in fields.members.conventions().items()}

    def _numberings(self) -> list[Numbering]:
        found = super()._numberings()
        for name, part in self._parts_to_scale().items():
            what = name if name == JET_FEATURES else features_of(name)
            found.append(Numbering(what, name if name == JET_FEATURES else "columns", part.names, names=True))
        for name, info in self.collections.items():
            each = numberings_of(info.vocabulary, f"collections[{name!r}].vocabulary")
            found += [numbering._replace(what=f"{numbering.what} in {name!r}") for numbering in each]
        return found


def _in_turn(saved: dict[str, Any], opened: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a collection that was saved with some, and then opened from the store with others."""
    keywords = overlaid(saved, opened) | {"prefix": saved.get("prefix") or opened["prefix"]}
    if saved.get("where") and opened["where"]:
        keywords["where"] = Code(f"({saved['where'].description} and {opened['where'].description})")
    if saved.get("max_length"):
        keywords["max_length"] = min(saved["max_length"], keywords["max_length"])
    return keywords
