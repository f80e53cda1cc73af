"""What jets and ready-made trees share, once they are in level form."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.jet_features import JET_FEATURES
from loader.columns.kind import ColumnKind
from loader.errors import RowError
from loader.fields.block import FEATURES, Block
from loader.fields.scaling import Scaling
from loader.kind import Build, Settings
from loader.kinds.dataset import ColumnDataset
from loader.kinds.trees import features as feature_sets
from loader.kinds.trees import store
from loader.kinds.trees.building import LAYOUTS, Builder
from loader.kinds.trees.forest import Forest, from_levels, leaf_mask
from loader.recipe import Numbering, numberings_of


class TreeKind(ColumnKind):
    holds, noun = "trees", "tree"
    layouts: tuple[str, ...] = LAYOUTS
    general = False  # Whether the trees are given by parents.
    vocabulary: dict[str, list[str]] | None = None
    _form: tuple[int, str] | None = None  # The features' width and type in the first block.

    def description(self, examples: int) -> tuple[dict[str, Any], dict[bytes, str]]:
        made = {JET_FEATURES: self.jet_features.names} if self.jet_features.names else {}
        return made, store.metadata(examples, self.recipe(), self.vocabulary)

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        return store.columns(block)

    def finished(self, features: np.ndarray, extra: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The (nodes, F) features with the (nodes, K) `extra` values appended: checked, float32 or int64."""
        if features.dtype.kind != "f":
            if extra.shape[1] and extra.dtype.kind == "f":
                raise RowError(
                    0, "integer contents cannot share an array with float extras; make them floats"
                )
            parts = [values.as_int64(part, "a feature", offsets) for part in (features, extra)]
        else:
            values.refuse(values.inexact(extra), "an integer in extra is too large for float32", offsets)
            parts = [values.as_float32(part) for part in (features, extra)]
        joined = np.concatenate(parts, axis=1) if extra.shape[1] else parts[0]
        values.require_finite(joined, "a feature", offsets)
        form = (joined.shape[1], joined.dtype.name)
        self._form = self._form or form
        if form != self._form:
            raise RowError(0, f"the tree's features have the width and type {form}, and others' {self._form}")
        return joined

    def own_builder(self, settings: Settings) -> Build:
        return Builder(settings, self.place, self.general)

    def own_sizes(self, block: Block) -> np.ndarray:
        return np.diff(block[FEATURES].offsets)

    def scale(self, block: Block, scaler: Scaling) -> Block:
        if block[FEATURES].values.dtype.kind != "f":
            raise ValueError(
                "integer contents are tokens, and cannot be scaled; give them as floats if they are not"
            )
        return super().scale(block, scaler)

    def feature_names(self) -> list[str]:
        """One for each feature, or none if they are a function's or the contents as stored."""
        recipe = self.recipe()
        names = feature_sets.NAMES.get(recipe.get("features") or "")
        return [*names, *recipe.get("extra", [])] if names else []

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        """Leave out placeholder zeros: the split features of leaves, and "leaf" extras of inner nodes."""
        recipe = self.recipe()
        named, extra = recipe.get("features") or "", recipe.get("extra", [])
        of_splits = [feature_sets.NAMES[named].index(name) for name in feature_sets.OF_SPLITS.get(named, ())]
        of_leaves = [extra.index(name) - len(extra) for name in recipe.get("leaf", ())]

        def without_placeholders(block: Block) -> Block:
            rows, leaf = block[FEATURES].values.copy(), leaf_mask(block)
            for nodes, columns in ((leaf, of_splits), (~leaf, of_leaves)):
                for column in columns:
                    rows[nodes, column] = np.nan
            return {FEATURES: rows}

        return super().scaler_rows(map(without_placeholders, blocks) if of_splits or of_leaves else blocks)

    def own_example(self, block: Block) -> dict[str, Any]:
        forest, content, labels = from_levels(block)
        if isinstance(forest, Forest):
            tree = {"tree": forest.children, "content": content, "root_id": int(forest.roots[0])}
        else:
            tree = {"parents": forest.parents, "content": content}
        return tree if labels is None else {**tree, "node_labels": labels}


class TreeDataset(ColumnDataset):
    """A dataset of trees. `dataset[i]` has `content`, and either `parents` or `tree` and `root_id`."""

    _kind: TreeKind

    def _numberings(self) -> list[Numbering]:
        return [*super()._numberings(), *numberings_of(self._kind.vocabulary or {})]

    def _details(self) -> list[str]:
        recipe = [f"{name}={value!r}" for name, value in self._kind.recipe().items() if value]
        return [self._kind.origin(), *recipe, *super()._details()]

    def _column_names(self) -> list[str]:
        return self._kind.feature_names()
