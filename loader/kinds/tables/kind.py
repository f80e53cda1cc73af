"""How a table's rows are read, scaled and saved."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from loader.columns import formulas, opening, store, targets, values
from loader.columns.kind import BLOCK_BYTES, CHUNK_BYTES, ColumnKind
from loader.errors import DataError
from loader.fields.block import FEATURES, IDS, Block, Ragged, offsets_of
from loader.fields.limits import check_batch_bytes
from loader.fields.scaling import Scaling
from loader.files.file import blamed_on
from loader.files.formats import FLAT, NESTED
from loader.files.memory import from_object, to_arrow, to_lists
from loader.files.reader import Reader
from loader.kind import Build, Settings
from loader.kinds.tables import batches, categories, choosing, features, precision
from loader.kinds.tables.batches import CATEGORIES, INDICES
from loader.kinds.tables.features import CENTER, LENGTHS, ROUNDED, Column, Nan

HOLDS = "table"

# Ids, labels, weights and the order take about this many bytes a row.
_BYTES_BESIDE = 16
# The default sizes for a sparse matrix assume this many entries a row at most.
_SPARSE_ENTRIES = 1024
_RECIPE = {
    "nan": (None, features.ALLOW, CENTER, float),
    "pad_value": (float, range(-(2**63), 2**63)),
    "sparse_width": store.COUNT,
    "columns": [str],
    "max_lengths": {str: store.COUNT},
    "vocabulary": {str: ([str], [(int, float)])},
}


class TableKind(ColumnKind):
    """A gap stays NaN in a block, so that fits and stores know it. Scaling, or else building, fills it."""

    layouts = ("padded", "packed", "fixed")
    normalisation: tuple[float, float] | None = None
    _chunk_rows = 1
    _dtype: Any = np.float32

    def __init__(
        self,
        source: Any,
        names: list[str] | None,
        max_lengths: dict[str, int],
        nan: Nan,
        pad_value: float | None,
        categorical: categories.Wanted | None,
        **shared: Any,
    ) -> None:
        named = [*(names or ()), *max_lengths, *(categorical or ())]
        textual = categories.textual(categorical or {}, formulas.parse(shared["define"]))
        super().__init__(source, {**NESTED, **FLAT}, from_object, named=named, categorical=textual, **shared)
        first = self.readers[0]
        recipes = [dict(s.made) if s and s.holds == HOLDS else {} for s in self.saved]
        for reader, recipe in zip(self.readers, recipes, strict=True):
            store.require_form(reader, recipe, _RECIPE)
        vocabularies = [recipe.pop("vocabulary", {}) for recipe in recipes]
        made = self.agreed("how they were saved", recipes)
        self._nan = made.get("nan") if nan is None else nan
        self._fill = None if isinstance(self._nan, str) else self._nan
        self._pad_value = made.get("pad_value", 0.0) if pad_value is None else pad_value
        widths = [made.get("sparse_width", reader.sparse_width) for reader in self.readers]
        sparse_width = self.agreed("the number of sparse columns", widths)
        self.sparse = sparse_width is not None
        wanted = dict.fromkeys(vocabularies[0]) if categorical is None else categorical
        if not self.sparse:
            self.feature_columns = choosing.dense_columns(self, names, max_lengths, list(wanted), made)
        elif names is not None or max_lengths or wanted:
            raise ValueError(
                "a sparse matrix has no named columns for columns=, categorical= and max_lengths="
            )
        else:
            for reader in self.forms:
                features.check_sparse(reader)
            self.feature_columns = [Column(FEATURES, (sparse_width,))]
        self._stretches = features.stretches(self.feature_columns)
        self._lists = [pair for pair in self._stretches if pair[0].padded]
        self._exact = [pair for pair in self._stretches if pair[0].exact is not None]
        self._width = sum(column.width for column in self.feature_columns)
        if not self._width and not wanted:
            raise DataError(f"{first.name}: no column is left to be a feature")
        if not self.sparse:
            cure = "Name fewer columns, or shorter max_lengths."
            check_batch_bytes(
                self._width * 4, lambda: f"{first.name}: a row of {self._width:,} features", cure
            )
        only = self.feature_columns[0].shape if len(self.feature_columns) == 1 else ()
        self.shape = only or (self._width,)
        self.categories = categories.settled(self, wanted, vocabularies)
        self._set_sizes(0 if names is not None or made else choosing.demoted(self, list(wanted)))

    def _set_sizes(self, demoted: int) -> None:
        """Saved states depend on `block_size`, which therefore counts the `demoted` columns too."""
        width = self._width + len(self.categories)
        row_bytes = _BYTES_BESIDE + (8 * min(width, _SPARSE_ENTRIES) if self.sparse else 4 * width)
        # Each column of a block costs a few Python calls, so many columns need long blocks all the same.
        least = min(len(self.feature_columns) + len(self.categories) + demoted, 1024)
        self.block_size = max(BLOCK_BYTES // (row_bytes + 4 * demoted), least)
        self._chunk_rows = max(CHUNK_BYTES // row_bytes, 1)
        self.fit_sizes()

    def own_chunk_size(self) -> int:
        return self._chunk_rows

    def several_labels(self, reader: Reader, names: Sequence[str]) -> targets.Target:
        return targets.side_by_side(reader, names)

    def needs(self, file: int) -> Sequence[str]:
        if self.sparse:
            return ["values", "indices"]
        return [*(column.name for column in self.feature_columns), *(c.name for c in self.categories)]

    def decode(self, file: int, table: pa.Table) -> Block:
        if self.sparse:
            found, indices = features.sparse(table, self._width, self._nan)
            self._normalise(found.values)
            return {FEATURES: found, INDICES: indices}
        block = features.dense(table, self.feature_columns, self._nan, self._dtype)
        self._normalise(block[FEATURES])
        if self._pad_value:
            self._pad(block, self._pad_value)
        if self._exact:
            block[FEATURES] = precision.with_table(block[FEATURES], table)
        if self.categories:
            with blamed_on(self.readers[file].name):
                block[CATEGORIES] = categories.encode(self.categories, table)
        return block

    def _normalise(self, found: np.ndarray) -> np.ndarray:
        if self.normalisation:
            found[...] = (found.astype(np.float64) - self.normalisation[0]) / self.normalisation[1]
        return found

    def _pad(self, block: Block, value: float) -> None:
        if self._lists:
            features.pad(block[FEATURES], self._lists, block[LENGTHS], value)

    def _in_float64(self, columns: list[Column], table: pa.Table) -> np.ndarray:
        return self._normalise(features.dense(table, columns, self._nan, np.float64)[FEATURES])

    def builder(self, settings: Settings) -> Build:
        if settings.scaler is not None:  # A scaler that does not fit is refused now, not in the first loop.
            nothing = Ragged(np.empty(0, np.float32), np.zeros(1, np.int64))
            empty = nothing if self.sparse else np.empty((0, self._width), np.float32)
            lengths = np.empty((0, len(self._lists)), np.int32)
            self.scale({FEATURES: empty, INDICES: nothing, LENGTHS: lengths}, settings.scaler)
        elif self._nan == CENTER and self._width:
            raise ValueError(
                'nan="center" fills in the centre of a scaler, so it needs scaler=fit_scaler(train)'
            )
        fill = self._fill if settings.scaler is None else None
        build = batches.builder(settings.layout, self._width, self.shape, self.sparse, fill)
        if not (self.categories or self._lists or any(column.whole for column in self.feature_columns)):
            return build
        return batches.extended(build, [column.name for column, _ in self._lists], self._refuse_rounded)

    def _refuse_rounded(self, number: int, column: int) -> None:
        cause = values.too_large(self.feature_columns[column - 1].name)
        raise DataError(f"{self.place(number)}: {cause}, or use a scaler, which gets it in float64")

    def scale(self, block: Block, scaler: Scaling) -> Block:
        source = block[FEATURES]
        if self.sparse:
            found = Ragged(batches.filled(source.values.copy(), self._fill), source.offsets)
            scaled = scaler.transform(self._matrix({**block, FEATURES: found})).data
            return {
                **block,
                FEATURES: Ragged(batches.filled(scaled, 0 if self._nan == CENTER else None), found.offsets),
            }
        block = super().scale(block, scaler)
        block.pop(ROUNDED, None)
        matrix = block[FEATURES]
        columns, at = precision.holding(self._exact, precision.far_for(scaler))
        if columns and len(matrix):
            matrix[:, at] = (self._in_float64(columns, source.table) - scaler.center[at]) / scaler.scale[at]
        if self._nan == CENTER:
            batches.filled(matrix, 0)
        elif self._fill is not None:
            np.copyto(matrix, (self._fill - scaler.center) / scaler.scale, where=np.isnan(matrix))
        self._pad(block, self._pad_value)
        return block

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        if self.sparse:
            import scipy.sparse

            matrix = scipy.sparse.vstack([self._matrix(block) for block in blocks]).astype(np.float64)
            batches.filled(matrix.data, 0)
            return matrix
        if not self._width:
            raise ValueError("this table has only categories, which are never scaled")
        parts = [{name: b[name] for name in (FEATURES, IDS, LENGTHS) if name in b} for b in blocks]
        found = {
            name: np.concatenate([part[name] for part in parts]) for name in parts[0].keys() - {FEATURES}
        }
        rows = found[FEATURES] = super().scaler_rows(parts)
        self._pad(found, np.nan)
        columns, at = precision.holding(self._exact, precision.far_in(rows)) if self._exact else ([], None)
        if columns:
            for stretch, table in self.tables(found[IDS], [column.name for column in columns]):
                rows[stretch, at] = self._in_float64(columns, table)
            self._pad(found, np.nan)
        return rows

    def tables(self, ids: np.ndarray, names: Sequence[str]) -> Iterator[tuple[slice, pa.Table]]:
        """These columns of the ascending `ids`, a piece at a time, each with the ids' positions."""
        edges = np.searchsorted(ids, self._first_ids)
        for segment in np.flatnonzero(np.diff(edges)).tolist():
            (file, part), first = self._places[segment], int(edges[segment])
            rows = ids[first : edges[segment + 1]] - self._first_ids[segment]
            for some, fetch in opening.pieces(self.readers[file], part, rows, names):
                yield slice(first, first + len(some)), fetch()
                first += len(some)

    def example(self, block: Block) -> dict[str, Any]:
        if self.sparse:
            found = block[FEATURES]
            return {
                FEATURES: self._matrix(
                    {**block, FEATURES: found._replace(values=batches.filled(found.values, self._fill))}
                )
            }
        shown = {FEATURES: batches.filled(np.asarray(block[FEATURES]), self._fill).reshape(self.shape)}
        if self.categories:
            shown[CATEGORIES] = block[CATEGORIES][0].astype(np.int64)
        if not self._lists:
            return shown
        return {
            **shown,
            LENGTHS: {c.name: int(n) for (c, _), n in zip(self._lists, block[LENGTHS][0], strict=True)},
        }

    def _matrix(self, block: Block) -> Any:
        import scipy.sparse

        found, offsets = block[FEATURES]
        return scipy.sparse.csr_matrix(
            (found, block[INDICES].values, offsets), (len(offsets) - 1, self._width)
        )

    def for_saving(self) -> Self:
        """The same kind, whose blocks have lost nothing that a scaler could use."""
        kind = copy.copy(self)
        kind._dtype = np.float64 if self._exact else np.float32
        return kind

    def recipe(self) -> dict[str, Any]:
        """What a store needs to give the same features, as JSON data."""
        nan = self._nan if self._fill is None else float(self._fill)
        if self.sparse:
            return {"nan": nan, "sparse_width": self._width}
        made = {
            "nan": nan,
            "columns": [column.name for column in self.feature_columns],
            "max_lengths": {column.name: column.shape[0] for column, _ in self._lists},
        }
        further = {"pad_value": self._pad_value, "vocabulary": {c.name: c.listed for c in self.categories}}
        return made | {name: value for name, value in further.items() if value}

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        """The features as columns again. Padding is left out, so that it is still known for what it is."""
        if self.sparse:
            indices, offsets = block[INDICES]
            return {
                "values": to_lists(*block[FEATURES]),
                "indices": to_lists(indices.astype(np.int64), offsets),
            }
        found = {c.name: c.decode(block[CATEGORIES][:, k]) for k, c in enumerate(self.categories)}
        lengths = iter(block[LENGTHS].T if self._lists else ())
        for column, stretch in self._stretches:
            part = block[FEATURES][:, stretch].reshape(-1, *column.shape)
            part = values.as_float32(part) if column.exact is None else part
            if column.padded:
                length = next(lengths)
                found[column.name] = to_lists(
                    part[np.arange(column.shape[0]) < length[:, None]], offsets_of(length)
                )
            elif column.exact == pa.int64():
                found[column.name] = pa.array(np.nan_to_num(part).astype(np.int64), mask=np.isnan(part))
            else:
                found[column.name] = to_arrow(part)
        return found
