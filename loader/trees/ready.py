"""Trees that are ready-made: dicts, TreeNiN's files and saved stores."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.batch_loader import BatchLoader
from loader.columns import targets, values
from loader.columns.kind import name_list
from loader.engine.block import Block
from loader.errors import DataError, RowError
from loader.files.formats import ARROW, PICKLE_SUFFIXES, Formats
from loader.files.memory import MemoryReader
from loader.files.reader import IN_MEMORY, Reader
from loader.trees import dicts, store
from loader.trees import features as feature_sets
from loader.trees.dat import DatReader
from loader.trees.dicts import CONTENT, ROOT, TREE
from loader.trees.features import Features
from loader.trees.forest import Forest, Walk, from_levels, sum_upward, walk
from loader.trees.kind import TreeDataset, TreeKind
from loader.trees.pickled import open_pickle


class Trees(TreeDataset):
    """Ready-made binary trees.

    Args:
        source: a path, glob, folder or URL, a list of them, or a dict from them to a label, for .dat files,
            pickles and folders written by `save`. Or a list of dicts, each with `tree` (ints (n, 2): the rows
            of the children, or -1, -1), `content` ((n, F) or (n,); integers stay int64) and `root_id`. Their
            other keys are per-example or per-node columns.
        label: a column, a list of one-hot columns, or an array. By default the source's own.
        weight: a column or an array. By default the source's own.
        features: `None` for the contents as they are. "kinematic", "lund" and "momentum" take them as
            (px, py, pz, E), sum the leaves upward and put the harder child left. A function maps one
            tree's (n, F) contents, as they are, to its features.
        extra: per-node columns to append, such as "charge", "abs_charge" and "muon".
        node_label: a per-node column to deliver as a target. It is never scaled.
        keep: per-example columns to hand on in `batch.columns`. A store's default is all that it has.
    """

    def __init__(
        self,
        source: Any,
        *,
        label: Any = None,
        weight: Any = None,
        features: Features | None = None,
        extra: str | Sequence[str] = (),
        node_label: str | None = None,
        keep: str | Sequence[str] = (),
    ) -> None:
        if features is not None:
            feature_sets.check(features)
        formats: Formats = {
            **ARROW,
            **dict.fromkeys(PICKLE_SUFFIXES, open_pickle),
            ".dat": partial(DatReader, on_several_jets=partial(_warn_of_several_jets, [])),
        }
        kind = _ReadyKind(source, formats, _from_memory, label, weight, keep)
        kind.configure(features, name_list(extra, "extra"), node_label)
        super().__init__(kind)


def batch_trees(trees: Sequence[Mapping[str, Any]], labels: Any = None, layout: str = "padded") -> Any:
    """One batch on the CPU from a list of dicts as `Trees` takes them, with no threads.

    `labels` has an entry for each tree. The batch's `ids` are positions in the list, which matters
    because one-node trees move to the end.
    """
    dataset = Trees(trees, label=labels)
    if not len(dataset):
        raise ValueError("a batch needs at least one tree")
    with BatchLoader(
        dataset, batch_size=len(dataset), layout=layout, device="cpu", shuffle=False, threads=0, world_size=1
    ) as batches:
        return next(iter(batches))


def _warn_of_several_jets(places: list[str], where: str) -> None:
    if not places:
        places.append(where)
        warnings.warn(
            f"{where}: the event has several jets. Only the first of each event is used.", stacklevel=1
        )


def _from_memory(trees: Any) -> Reader:
    if isinstance(trees, Mapping):
        trees = [trees]
    if not isinstance(trees, Sequence | np.ndarray):
        raise TypeError(f"source must be paths or a list of dicts, not {type(trees).__name__}")
    try:
        return MemoryReader(dicts.to_columns(list(trees)))
    except RowError as error:
        raise DataError(f"{IN_MEMORY}, row {error.row}: {error}") from None


class _ReadyKind(TreeKind):
    def configure(self, features: Features | None, extra: list[str], node_label: str | None) -> None:
        self._features_of = features
        self._extra = extra
        self._node_label = node_label
        self._recipes = [store.recipe_of(reader) for reader in self.readers]
        per_node = [*extra, *([node_label] if node_label else [])]
        self._needs = [
            [*([TREE, CONTENT, ROOT] if recipe is None else store.columns_of(reader)), *per_node]
            for reader, recipe in zip(self.readers, self._recipes, strict=True)
        ]
        forms = [
            self._form_of(reader, needs) for reader, needs in zip(self.readers, self._needs, strict=True)
        ]
        self._width, _ = self.agreed("the number and type of the features", forms)
        for name in per_node:
            self.agreed(
                f"whether {name!r} is whole", [values.is_whole(r.field(name).type) for r in self.readers]
            )
        self.agreed("having node labels", [store.NODE_LABEL in needs for needs in self._needs])
        stores = [recipe for recipe in self._recipes if recipe is not None]
        made = (
            self.agreed("how the trees were made", self._recipes)
            if len(stores) == len(self.readers)
            else None
        )
        self._made = made or {}
        if isinstance(features, str) and (
            self._width != 4 or self._made.get("features") not in (None, "momentum")
        ):
            raise DataError(
                f"{self.readers[0].name}: features={features!r} needs contents that are (px, py, pz, E), "
                f"but these are {self._width} values a node ({self._made.get('features') or 'as stored'})"
            )
        if made is not None and not self.keep:
            shared = [n for n in store.kept_columns(self.readers[0]) if all(r.has(n) for r in self.readers)]
            self.keep = self.kept_types(shared)

    def recipe(self) -> dict[str, Any]:
        features = feature_sets.name(self._features_of) or self._made.get("features")
        return {**self._made, "features": features, "extra": self._extra or self._made.get("extra", [])}

    def own_label(self, reader: Reader) -> targets.Target | None:
        name = next(filter(reader.has, (store.LABEL, "label")), None)
        if (
            name is None
            or values.fixed_shape(reader.field(name).type) is None
            or not values.is_numeric(reader.field(name).type)
        ):
            return None
        return targets.column(reader, name, "label")

    def own_weight(self, reader: Reader) -> targets.Target | None:
        return targets.column(reader, store.WEIGHT, "weight") if reader.has(store.WEIGHT) else None

    def needs(self, file: int) -> Sequence[str]:
        return self._needs[file]

    def decode(self, file: int, table: pa.Table) -> Block:
        if self._recipes[file] is None:
            (forest, content), labels = self._plain(table), None
        elif self._features_of is None:
            return store.decode(table)
        else:
            forest, content, labels = from_levels(store.decode(table))
        order = walk(forest)
        extra = [self._extra_values(table, name, forest, order) for name in self._extra]
        if self._node_label:
            labels = _per_node(table, self._node_label, forest.offsets)
            whole = labels.dtype.kind != "f"
            labels = (
                values.as_int64(labels, "a node label", forest.offsets)
                if whole
                else values.as_float32(labels)
            )
            values.require_finite(labels, "a node label", forest.offsets)
        if isinstance(self._features_of, str):
            content = content.astype(np.float64)
            feature_sets.check_momenta(content, forest.offsets)
            sum_upward(forest.children, order.rows, order.nodes, content, np.ones(content.shape, bool))
            forest = feature_sets.put_harder_left(forest, content)
            order = walk(forest)
        if self._features_of is not None:
            content = feature_sets.compute(self._features_of, forest, content)
        appended = np.column_stack(extra) if extra else np.empty((len(content), 0))
        return self.finish(order, forest.offsets, content, appended, labels)

    def _form_of(self, reader: Reader, needs: list[str]) -> tuple[int, str]:
        """The width and sort of a file's contents, after a check that it has the columns."""
        for name in needs:
            kind = values.numeric_field(reader, name, "trees and their nodes").type
            if values.is_list(kind) == (name == ROOT):
                unit = "tree" if name == ROOT else "node"
                raise DataError(f"{reader.name}: column {name!r} must hold one value a {unit}")
        kind = reader.field(CONTENT if CONTENT in needs else needs[0]).type
        shape = values.fixed_shape(kind.value_type)
        if not shape or len(shape) > 1 or (TREE in needs and not _are_pairs(reader)):
            raise DataError(
                f"{reader.name}: the file holds neither saved trees nor lists of child pairs and rows"
            )
        return shape[0], "integers" if values.is_whole(kind) else "floats"

    def _plain(self, table: pa.Table) -> tuple[Forest, np.ndarray]:
        children, offsets = values.ragged(table[TREE], TREE)
        content = values.ragged(table[CONTENT], CONTENT)
        values.refuse(content.offsets[1:] != offsets[1:], "tree and content differ in length")
        if content.values.shape[1] != self._width:
            raise RowError(
                0, f"the tree has {content.values.shape[1]} features, and the first had {self._width}"
            )
        # Writable copies, so that the kernels are compiled for one sort of array.
        roots = values.numbers(table[ROOT], ROOT).astype(np.int64)
        return Forest(children.astype(np.int64), offsets, roots), content.values

    def _extra_values(self, table: pa.Table, name: str, forest: Forest, order: Walk) -> np.ndarray:
        """A null on an inner node (TreeNiN writes "inner") stands for the sum of its children."""
        absent = values.unwrapped(table[name]).flatten().is_null().to_numpy(zero_copy_only=False)
        found = _per_node(table, name, forest.offsets, fill=True)[:, None].copy()
        if absent.any():
            values.refuse(
                absent & (forest.children[:, 0] < 0), f"a leaf has no value of {name!r}", forest.offsets
            )
            sum_upward(forest.children, order.rows, order.nodes, found, absent[:, None].copy())
        return found.astype(np.int64) if absent.any() and values.is_whole(table[name].type) else found


def _are_pairs(reader: Reader) -> bool:
    kind = reader.field(TREE).type
    return values.fixed_shape(kind.value_type) == (2,) and values.is_whole(kind)


def _per_node(table: pa.Table, name: str, offsets: np.ndarray, fill: bool = False) -> np.ndarray:
    found = values.ragged(table[name], name, nulls_as_nan=fill)
    values.refuse(
        (found.offsets[1:] != offsets[1:]) | (found.values.ndim > 1), f"{name!r} must have one value a node"
    )
    return found.values
