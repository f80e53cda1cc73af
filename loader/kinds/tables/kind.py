"""A table's fields, and how they are read, scaled and saved."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import categories, store, targets
from loader.columns.features import LENGTHS, ROUNDED, DenseFeatures, nan_as_json
from loader.columns.kind import BLOCK_BYTES, CHUNK_BYTES, ColumnKind
from loader.errors import DataError
from loader.fields.batch import Batch, Request
from loader.fields.block import FEATURES, IDS, Block, concatenate
from loader.fields.collating import Collator
from loader.fields.limits import check_batch_bytes
from loader.fields.scaling import Scaling, check_scaler, fill_gaps
from loader.fields.schema import ALLOW, CENTER, Field, Gaps, Role, Schema
from loader.files.formats import FLAT, NESTED
from loader.files.memory import from_object
from loader.files.reader import Reader
from loader.kind import Build, Settings
from loader.kinds.tables import batches, choosing
from loader.kinds.tables.sparse import SparseFeatures

CATEGORIES = "categories"

# Ids, labels, weights and the order take about this many bytes a row.
_BYTES_BESIDE = 16
# The default sizes for a sparse matrix assume this many entries a row at most.
_SPARSE_ENTRIES = 1024
_RECIPE = {
    "nan": (None, ALLOW, CENTER, float),
    "pad_value": (float, range(-(2**63), 2**63)),
    "sparse_width": store.COUNT,
    "columns": [str],
    "max_lengths": {str: store.COUNT},
    "vocabulary": {str: ([str], [(int, float)])},
}


class TableKind(ColumnKind):
    """`decode` leaves a gap as NaN, so that fits and stores know it. `decode_for_batches` fills it."""

    holds, noun = "table", "row"
    layouts = ("padded", "packed", "fixed")
    matrix: DenseFeatures | SparseFeatures

    def __init__(
        self,
        source: Any,
        names: list[str] | None,
        max_lengths: dict[str, int],
        nan: Gaps,
        pad_value: float | None,
        categorical: categories.Wanted | None,
        **shared: Any,
    ) -> None:
        named = [*(names or ()), *max_lengths, *(categorical or ())]
        super().__init__(
            source, {**NESTED, **FLAT}, from_object, named=named, categorical=categorical, **shared
        )
        recipes = [dict(saved.made) if saved and saved.holds == self.holds else {} for saved in self.saved]
        for reader, recipe in zip(self.readers, recipes, strict=True):
            store.require_form(reader, recipe, _RECIPE)
        vocabularies = [recipe.pop("vocabulary", {}) for recipe in recipes]
        made = self.agreed("how they were saved", recipes)
        nan = made.get("nan") if nan is None else nan
        widths = [made.get("sparse_width", reader.sparse_width) for reader in self.readers]
        sparse_width = self.agreed("the number of sparse columns", widths)
        self.sparse = sparse_width is not None
        wanted = dict.fromkeys(vocabularies[0]) if categorical is None else categorical
        has_items = bool(self.collections.each)
        if has_items and names is None and not made:
            names = list(max_lengths)
        if not self.sparse:
            columns = choosing.dense_columns(self, names, max_lengths, list(wanted), made)
            pad_value = made.get("pad_value", 0.0) if pad_value is None else pad_value
            self.matrix = DenseFeatures(columns, nan, pad_value)
        elif names is not None or max_lengths or wanted:
            raise ValueError(
                "a sparse matrix has no named columns for columns=, categorical= and max_lengths="
            )
        else:
            self.matrix = SparseFeatures(self.forms, sparse_width, nan)
        first, width = self.readers[0].name, self.matrix.width
        if not (width or wanted or has_items):
            raise DataError(f"{first}: no column is left to be a feature")
        if not self.sparse:
            cure = "Name fewer columns, or shorter max_lengths."
            check_batch_bytes(width * 4, lambda: f"{first}: a row of {width:,} features", cure)
        self.categories = categories.settled(self, wanted, vocabularies)
        self._set_sizes(0 if names is not None or made else choosing.demoted(self, list(wanted)))

    def _set_sizes(self, demoted: int) -> None:
        """Saved states depend on `block_size`, which therefore counts the `demoted` columns too."""
        width = self.matrix.width + len(self.categories)
        row_bytes = _BYTES_BESIDE + (8 * min(width, _SPARSE_ENTRIES) if self.sparse else 4 * width)
        # Each column of a block costs a few Python calls, so many columns need long blocks all the same.
        least = min(len(self.matrix.columns) + len(self.categories) + demoted, 1024)
        self.block_size = max(BLOCK_BYTES // (row_bytes + 4 * demoted), least)
        self.fit_sizes(max(CHUNK_BYTES // row_bytes, 1))

    def several_labels(self, reader: Reader, names: Sequence[str]) -> targets.Target:
        return targets.side_by_side(reader, names)

    def needs(self, file: int) -> Sequence[str]:
        return [*self.matrix.needs, *self.categories]

    def decode(self, file: int, table: pa.Table) -> Block:
        return self.matrix.decode(table) | self._numbered(file, table)

    def decode_for_batches(self, scaler: Scaling | None, file: int, table: pa.Table) -> Block:
        return self.matrix.finished(table, scaler) | self._numbered(file, table)

    def decode_for_saving(self, file: int, table: pa.Table) -> Block:
        return self.matrix.decode(table, exact=True) | self._numbered(file, table)

    def _numbered(self, file: int, table: pa.Table) -> Block:
        if not self.categories:
            return {}
        return {CATEGORIES: categories.encode(self.categories, table, self.readers[file].name)}

    def own_builder(self, settings: Settings) -> Build:
        matrix, like = self.matrix, settings.like
        features, *others = matrix.fields
        if self.categories:
            others.insert(0, Field(CATEGORIES, Role.CATEGORY, np.int64, (len(self.categories),)))
        batch = batches.TableBatch
        schema = Schema((features, *others), self.noun, "a table", batch, batch, (CATEGORIES, LENGTHS))
        check_scaler(schema, settings.scaler)
        if isinstance(matrix, SparseFeatures):
            return matrix.builder(schema, settings)
        rows = settings.batch_size
        rows = rows if settings.layout == "fixed" else min(rows, sum(self.segment_sizes))
        slots = sum(column.width for column in matrix.columns if column.padded)
        cure = "Use shorter max_lengths, or a smaller batch_size."
        check_batch_bytes(
            rows * slots * 4, lambda: f"a batch of {rows:,} rows with {slots:,} slots each", cure
        )
        collator = Collator(schema, settings.layout, like, self.place)
        sparse = settings.layout == "packed" and not self.collections.each
        return partial(self._build, matrix, collator, sparse) if sparse or matrix.may_round else collator

    def _build(
        self, matrix: DenseFeatures, collator: Collator, sparse: bool, chunk: Block, request: Request
    ) -> Batch:
        """Refuse a row with a rounded integer, and make the features sparse if that is asked for."""
        if matrix.has_rounded and ROUNDED in chunk and (found := chunk[ROUNDED][request.rows]).any():
            row = request.rows[found > 0].min()
            raise DataError(f"{self.place(chunk[IDS][row])}: {matrix.rounded_cause(chunk[ROUNDED][row])}")
        if not sparse:
            return collator(chunk, request)
        arrays = collator.arrays(chunk, request)
        entries = batches.sparse_rows(arrays.pop(FEATURES))
        return batches.SparseTableBatch(**entries, width=self.matrix.width, **arrays)

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        if isinstance(self.matrix, SparseFeatures):
            return self.matrix.scaler_rows(blocks)
        if not self.matrix.width and not self.collections.each:
            raise ValueError("this table has only categories, which are never scaled")
        names = [IDS, *(field.name for field in self.matrix.fields)]
        sample = concatenate([{name: block[name] for name in names} for block in blocks])
        return self.matrix.scaler_rows(sample, lambda columns: self.tables(sample[IDS], columns))

    def own_example(self, block: Block) -> dict[str, Any]:
        if isinstance(self.matrix, SparseFeatures):
            return {FEATURES: self.matrix.example(block)}
        features = fill_gaps(block[FEATURES], self.matrix.nan)
        shown: dict[str, Any] = {FEATURES: features.reshape(self.matrix.shape)}
        if self.categories:
            shown[CATEGORIES] = block[CATEGORIES][0].astype(np.int64)
        lengths = {field.path[-1]: int(block[field.name][0]) for field in self.matrix.fields[1:]}
        return {**shown, LENGTHS: lengths} if lengths else shown

    def recipe(self) -> dict[str, Any]:
        made = {"nan": nan_as_json(self.matrix.nan), **self.matrix.recipe()}
        vocabulary = categories.listed(self.categories)
        return {**made, "vocabulary": vocabulary} if vocabulary else made

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        named = enumerate(self.categories.items())
        found = {name: known.decode(block[CATEGORIES][:, k]) for k, (name, known) in named}
        return found | self.matrix.saved_columns(block)
