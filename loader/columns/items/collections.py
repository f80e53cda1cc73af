"""All collections of a dataset together, with the per-example links into them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import categories, store, values
from loader.columns.items.choosing import Choice
from loader.columns.items.columns import as_positions
from loader.columns.items.description import Collection, in_order
from loader.columns.items.fields import RECIPE, ItemFields, entry, from_recipe
from loader.columns.items.members import COLUMNS, LINKS, POSITIONS, PREFIX, Members, refuse_unsaved_link
from loader.columns.shards import Shards
from loader.errors import DataError, listing, warn
from loader.fields.batch import Batch, Request
from loader.fields.block import Block
from loader.fields.collating import Arrays, Collator
from loader.fields.scaling import Scaling, check_scaler, fill_gaps
from loader.fields.schema import Field, Role, Schema
from loader.files.memory import to_arrow
from loader.kind import Settings

COLLECTIONS = "collections"
# The per-example links, in a block and in a store. No collection may be called "links".
_LINK = f"{PREFIX}{LINKS}."


@dataclass(frozen=True)
class CollectionInfo:
    """What opening a dataset has settled for one collection.

    Attributes:
        feature_names: the name of each of an item's F features.
        vocabulary: the values of each categorical column. Value i has the number i + 1 in batches.
    """

    feature_names: list[str]
    vocabulary: dict[str, list[Any]]


class Collections:
    """The user's `collections` and `links`, or where both are `None`, those that the files were saved with.

    Attributes:
        each: the fields of each collection, in the user's order.
        links: the per-example links as given, with any that are absent from files opened by a recipe.
    """

    def __init__(
        self, kind: Shards, collections: dict[str, Collection] | None, links: dict[str, str] | None
    ) -> None:
        recipes = _saved_recipes(kind)
        if collections is None:
            collections, saved_links = _as_saved(kind, kind.agreed("their saved collections", recipes))
            links = saved_links if links is None else links
        self.links, self._place = links or {}, kind.place
        self._links = {
            name: target
            for name, target in self.links.items()
            if not all(kind.expected.lacks("links", [key], kind.readers) for key in (name, _LINK + name))
        }
        self._order = in_order(collections, self._links)
        self.each: dict[str, ItemFields] = {}
        for name, collection in collections.items():
            members = Members(name, collection, kind.readers, kind.expected)
            saved = [_saved_vocabulary(recipe, collection._prefix or name) for recipe in recipes]
            self.each[name] = ItemFields(members, kind.noun, saved)
        self._link_columns = {name: self._link_column(kind, name) for name in self._links}
        fields = tuple(self._link_field(kind, name, target) for name, target in self._links.items())
        self._schema = Schema(fields, kind.noun, "examples", Batch, optional=(LINKS,))

    def warn_of_stored_order(self, kind: Shards, columns: Iterable[str]) -> None:
        """A dataset's own label or kept column does not follow the items that a collection chooses."""
        for column in columns:
            for name, fields in self.each.items():
                if values.is_list(kind.catalog.type_of(column)) and fields.members.owns(column):
                    warn(
                        f"{column!r} stays as stored, so it may not line up with the items of {name!r}. "
                        "For a target of each item, put it in the Collection's keep=."
                    )

    def _link_column(self, kind: Shards, name: str) -> str:
        if all(reader.has(_LINK + name) for reader in kind.forms):
            return _LINK + name
        if self.each[self._links[name]].members.saved:
            refuse_unsaved_link(kind.readers[0], kind.readers[0].resolve(name), name)
        return name

    def _link_field(self, kind: Shards, name: str, target: str) -> Field:
        stored, where = kind.catalog.type_of(self._link_columns[name]), kind.readers[0].name
        shape = values.fixed_shape(stored)
        if shape is None:
            raise DataError(
                f"{where}: column {name!r} holds lists of any length; give it in a Collection's links="
            )
        if not pa.types.is_integer(item := values.item_type(stored)):
            raise DataError(
                f"{where}: column {name!r} holds {item}, but links must be integers; convert it in define="
            )
        path, target = (LINKS, name), entry(target, POSITIONS)
        return Field(_LINK + name, Role.LINK, np.int64, shape, path=path, fill=-1, target=target)

    def info(self) -> dict[str, CollectionInfo]:
        return {
            name: CollectionInfo(fields.matrix.names(), categories.listed(fields.vocabularies))
            for name, fields in self.each.items()
        }

    def needs(self, file: int) -> list[str]:
        own = (name for fields in self.each.values() for name in fields.members.needs(file))
        return [*own, *self._link_columns.values()]

    def decode(
        self, file: int, table: pa.Table, finish: bool = False, scaler: Scaling | None = None
    ) -> Block:
        """With `finish`, the features are as batches have them. Otherwise they are exact, with gaps."""
        choices: dict[str, Choice] = {}
        for name in self._order:
            choices[name] = Choice(self.each[name].members, file, table)
            choices[name].finish(choices)
        block: Block = {}
        for name, fields in self.each.items():
            own_scaler = None if scaler is None else scaler.collections.get(name)
            block |= fields.decode(file, choices, finish, own_scaler)
        for name, target in self._links.items():
            links = as_positions(table[self._link_columns[name]], name)
            block[_LINK + name] = choices[target].follow(links, np.arange(len(table)), name)
        return block

    def collator(self, settings: Settings) -> Callable[[Block, Request], Arrays]:
        """The function that gives the fields `collections` and `links` of one loader's batches."""
        scaler, like = settings.scaler, settings.like
        for fields in self.each.values():
            check_scaler(fields.schema, scaler)
        scalable = [name for name, fields in self.each.items() if fields.matrix.width]
        if scaler is not None and (unscaled := [name for name in scalable if name not in scaler.collections]):
            warn(f"The scaler has no numbers for {listing(map(repr, unscaled))}, so they are not scaled.")
        theirs = getattr(like, COLLECTIONS, {})
        if like is not None and theirs.keys() != self.each.keys():
            raise DataError(
                f"the {self._schema.example}s do not fit like=: they have the collections {list(self.each)}, "
                f"and it has {list(theirs)}"
            )
        each = {
            name: Collator(own.schema, settings.layout, theirs.get(name), self._place, settings.capacities)
            for name, own in self.each.items()
        }
        links = Collator(self._schema, settings.layout, like, self._place, settings.capacities)

        def arrays(chunk: Block, request: Request) -> Arrays:
            collections = {name: collator(chunk, request) for name, collator in each.items()}
            for items in collections.values():
                vars(items).setdefault(COLUMNS, {})
                vars(items).setdefault(LINKS, {})
            return {COLLECTIONS: collections, **links.arrays(chunk, request)} if collections else {}

        return arrays

    def example(self, block: Block) -> dict[str, Any]:
        """What `dataset[i]` shows: for each collection, a dict of its fields."""
        shown: dict[str, Any] = {COLLECTIONS: {}} if self.each else {}
        for name, fields in self.each.items():
            own: dict[str, Any] = {COLUMNS: {}, LINKS: {}}
            shown[COLLECTIONS][name] = own
            for field in fields.schema.fields:
                found = block[field.name].values
                found = found if field.dtype is None else found.astype(field.dtype)
                field.put(own, found.T if field.transposed else fill_gaps(found, field.gaps))
        for field in self._schema.fields:
            field.put(shown, block[field.name][0])
        return shown

    def sizes(self, block: Block) -> list[np.ndarray]:
        """For each collection, the number of items in each example."""
        return [np.diff(block[entry(name, POSITIONS)].offsets) for name in self.each]

    def size_rules(self) -> str:
        """What decides how many items each collection has, as text. Saved states hold it."""
        each = (fields.members.collection for fields in self.each.values())
        return repr([(c._prefix, str(c._where), c._sort, c._max_length, c._index, c._ends) for c in each])

    def recipe(self) -> dict[str, Any] | None:
        each = [fields.recipe() for fields in self.each.values()]
        return {COLLECTIONS: each, LINKS: self._links} if each else None

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        found = {field.name: to_arrow(block[field.name]) for field in self._schema.fields}
        for fields in self.each.values():
            found |= fields.saved_columns(block)
        return found


def _saved_recipes(kind: Shards) -> list[dict[str, Any] | None]:
    """For each file that is a store with collections, its `Collections.recipe`, checked for its form."""
    recipes = [saved.items if saved else None for saved in kind.saved]
    for reader, recipe in zip(kind.readers, recipes, strict=True):
        if recipe:
            store.require_form(reader, recipe, {COLLECTIONS: [dict], LINKS: {str: str}})
            for each in recipe.get(COLLECTIONS, ()):
                store.require_form(reader, each, RECIPE)
    return recipes


def _saved_vocabulary(recipe: dict[str, Any] | None, name: str) -> categories.Wanted:
    saved = (recipe or {}).get(COLLECTIONS, ())
    return next((each.get("vocabulary", {}) for each in saved if each.get("name") == name), {})


def _as_saved(kind: Shards, recipe: dict[str, Any] | None) -> tuple[dict[str, Collection], dict[str, str]]:
    if not recipe:
        return {}, {}
    with kind.readers[0].reading():  # A missing entry is blamed on the store.
        collections = {each["name"]: from_recipe(each) for each in recipe[COLLECTIONS]}
        in_order(collections, recipe[LINKS])
        return collections, dict(recipe[LINKS])
