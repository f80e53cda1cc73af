"""One collection's fields: their schema, how they are made of the chosen items, and how they are saved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import categories, values
from loader.columns.feature_columns import Column
from loader.columns.features import ROUNDED, DenseFeatures, nan_as_json
from loader.columns.items.choosing import Choice
from loader.columns.items.columns import ItemColumn, as_positions, as_two_rows
from loader.columns.items.description import Collection, from_keywords
from loader.columns.items.members import CATEGORIES, COLUMNS, EDGE_INDEX, LINKS, POSITIONS, PREFIX, Members
from loader.columns.store import COUNT
from loader.errors import DataError, RowError
from loader.fields.block import FEATURES, Block, Ragged
from loader.fields.items import Items, PackedItems
from loader.fields.scaling import Scaling
from loader.fields.schema import ALLOW, CENTER, Axis, Field, Role, Schema
from loader.files.cursor import tables
from loader.files.memory import to_arrow
from loader.recipe import Code

# The entry of a block that has the length of each example's stored list.
STORED = "stored"
# The form of `ItemFields.recipe`, for `store.require_form`.
RECIPE = {
    "name": str,
    "columns": [str],
    "categorical": [str],
    "vocabulary": {str: ([str], [(int, float)])},
    "nan": (None, ALLOW, CENTER, float),
    "keep": [str],
    "max_length": (None, COUNT),
    "links": {str: str},
    "ends": [str],
    "between": (None, str),
}


def entry(collection: str, *path: str) -> str:
    """The name that a field of a collection has in a block, and in a store."""
    return ".".join([PREFIX + collection, *path])


class ItemFields:
    """The fields of one collection. `noun` is what messages call an example.

    `saved` has the vocabularies that each file was saved with.

    Attributes:
        matrix: the feature columns.
        vocabularies: the values of each categorical column.
    """

    def __init__(self, members: Members, noun: str, saved: Sequence[categories.Wanted]) -> None:
        self.members, self.name = members, members.name
        columns = [Column.of(column.name, column.type) for column in members.features]
        self.matrix = DenseFeatures(columns, members.collection._nan, taker="the Collection")
        wanted = categories.with_saved(members.collection._categorical, saved)
        self.vocabularies = categories.vocabularies(wanted, members.readers, self._passing)
        self.schema = self._schema(noun)

    def _passing(self, file: int, names: list[str]) -> Iterator[pa.Table]:
        """These categorical columns of the items that are valid and pass the cut."""
        members, done = self.members, 0
        for table in tables(members.readers[file], members.needs(file)):
            try:
                choice = Choice(members, file, table)
                with choice.naming_items():
                    found = choice.table([column for column in members.categories if column.name in names])
            except RowError as error:
                raise DataError(f"{members.readers[file].place(done + error.row)}: {error}") from None
            done += len(table)
            yield found

    def _schema(self, noun: str) -> Schema:
        members, collection = self.members, self.members.collection
        axis = Axis(
            self.name,
            collection._max_length,
            mask="mask",
            index="example_index",
            packed_mask=True,
            dataset=f"the collection {self.name!r}",
        )

        def field(role: Role, dtype: Any, shape: Any, *path: str, **options: Any) -> Field:
            return Field(entry(self.name, *path), role, dtype, tuple(shape), axis, path=path, **options)

        width, gaps = self.matrix.width, self.matrix.nan
        fields = [
            field(Role.FEATURE, np.float32, [width], FEATURES, gaps=gaps, scaler=self.name),
            field(Role.KEPT, np.int64, [], POSITIONS, fill=-1),
        ]
        for column in members.kept:
            fields.append(field(Role.KEPT, None, values.fixed_shape(column.type), COLUMNS, column.name))
        for column, other in self._links():
            shape, target = values.fixed_shape(column.type), entry(other, POSITIONS)
            fields.append(field(Role.LINK, np.int64, shape, LINKS, column.name, fill=-1, target=target))
        if members.categories:
            fields.append(field(Role.CATEGORY, np.int64, [len(members.categories)], CATEGORIES))
        if collection._between:
            target = entry(collection._between, POSITIONS)
            fields.append(field(Role.LINK, np.int64, [2], EDGE_INDEX, target=target, transposed=True))
        optional = (CATEGORIES, COLUMNS, LINKS, EDGE_INDEX)
        return Schema(tuple(fields), noun, "items", Items, PackedItems, optional, f"{self.name}.")

    def _links(self) -> list[tuple[ItemColumn, str]]:
        """Those of `links=`, and the ends of edges if they are columns of their own."""
        between = self.members.collection._between
        ends = [(end, between) for end in self.members.ends] if between and not self.members.pairs else []
        return [*self.members.links, *ends]

    def decode(self, file: int, choices: Mapping[str, Choice], finish: bool, scaler: Scaling | None) -> Block:
        """With `finish`, the features are as batches have them. Otherwise they are exact, with gaps."""
        members, choice = self.members, choices[self.name]
        with choice.naming_items():
            found: dict[tuple[str, ...], np.ndarray] = {(FEATURES,): self._features(choice, finish, scaler)}
            if members.positions is None:
                found[(POSITIONS,)] = choice.chosen.positions
            else:
                found[(POSITIONS,)] = as_positions(choice.take(members.positions), POSITIONS)
            for column in members.kept:
                found[COLUMNS, column.name] = values.as_kept(choice.take(column), column.name, column.type)
            if members.categories:
                table, where = choice.table(members.categories), members.readers[file].name
                found[(CATEGORIES,)] = categories.encode(self.vocabularies, table, where)
        for column, target in self._links():
            found[LINKS, column.name] = choice.links(column, choices[target])
        if between := members.collection._between:
            ends = [choice.links(end, choices[between]) for end in members.ends]
            found[(EDGE_INDEX,)] = np.stack(ends, axis=1)
        offsets = choice.chosen.offsets
        block = {entry(self.name, *path): Ragged(array, offsets) for path, array in found.items()}
        return {**block, entry(self.name, STORED): np.diff(choice.chosen.stored)}

    def _features(self, choice: Choice, finish: bool, scaler: Scaling | None) -> np.ndarray:
        table = choice.table(self.members.features)
        if not finish:
            return self.matrix.decode(table, exact=True)[FEATURES]
        block = self.matrix.finished(table, scaler)
        if ROUNDED in block and len(rows := np.flatnonzero(block[ROUNDED])):
            raise RowError(rows[0], self.matrix.rounded_cause(block[ROUNDED][rows[0]]))
        return block[FEATURES]

    def recipe(self) -> dict[str, Any]:
        """What a store needs to open the collection, in which the items are cut and sorted already."""
        collection = self.members.collection
        return {
            "name": self.name,
            "columns": collection._columns,
            "categorical": list(self.vocabularies),
            "vocabulary": categories.listed(self.vocabularies),
            "nan": nan_as_json(collection._nan),
            "keep": collection._keep,
            "max_length": collection._max_length,
            "links": collection._links,
            "ends": collection._ends,
            "between": collection._between,
        }

    def keywords(self) -> dict[str, Any]:
        """What opens the collection in other files, for `from_keywords`."""
        given, saved = self.members.given, self.recipe()
        return {
            **{name: saved[name] for name in ("columns", "nan", "max_length", "ends", "between")},
            **{name: getattr(given, f"_{name}") for name in ("keep", "links", "prefix", "sort", "index")},
            "categorical": saved["vocabulary"],
            "where": None if given._where is None else Code(str(given._where)),
        }

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """The collection as list columns of a store, from a block that was decoded without `finish`."""

        def held(*path: str) -> np.ndarray:
            return block[entry(self.name, *path)].values

        found: dict[tuple[str, ...], pa.Array] = {(POSITIONS,): to_arrow(held(POSITIONS))}
        for name, column in self.matrix.saved_columns({FEATURES: held(FEATURES)}).items():
            found[FEATURES, name] = column
        for number, (name, known) in enumerate(self.vocabularies.items()):
            found[CATEGORIES, name] = values.unwrapped(known.decode(held(CATEGORIES)[:, number]))
        for kept in self.members.kept:
            found[COLUMNS, kept.name] = values.from_kept(held(COLUMNS, kept.name), kept.type)
        for link, _ in self._links():
            found[LINKS, link.name] = to_arrow(held(LINKS, link.name))
        offsets = to_arrow(block[entry(self.name, POSITIONS)].offsets)
        lists = {path: pa.LargeListArray.from_arrays(offsets, items) for path, items in found.items()}
        if self.members.pairs:
            lists[LINKS, self.members.ends[0].name] = as_two_rows(block[entry(self.name, EDGE_INDEX)])
        return {entry(self.name, *path): column for path, column in lists.items()}


def from_recipe(recipe: Mapping[str, Any]) -> Collection:
    options = {name: recipe[name] for name in ("columns", "nan", "keep", "max_length", "links")}
    options["categorical"] = {name: recipe["vocabulary"][name] for name in recipe["categorical"]}
    return from_keywords({**options, "ends": recipe["ends"], "between": recipe["between"]})
