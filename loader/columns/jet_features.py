"""`jet_features=`: per-example columns as one float32 matrix, beside a jet's particles or tree."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.shards import Shards
from loader.errors import DataError
from loader.fields.batch import Batch
from loader.fields.block import Block
from loader.fields.scaling import Scaling, scale_block
from loader.fields.schema import Field, Role, Schema
from loader.files.memory import to_arrow

JET_FEATURES = "jet_features"
SAVED_PREFIX = "particle.jet_feature."


class JetFeatures:
    """With no `names`, it has no fields and adds nothing to a block."""

    def __init__(self, kind: Shards, names: Sequence[str]) -> None:
        self.names = list(names)
        self.needs = [SAVED_PREFIX + n if kind.readers[0].has(SAVED_PREFIX + n) else n for n in names]
        self._shapes = [_shape(kind, name) for name in self.needs]
        width = sum(map(math.prod, self._shapes))
        fields = (Field(JET_FEATURES, Role.FEATURE, shape=(width,), scaler=JET_FEATURES),) if names else ()
        self.schema = Schema(fields, kind.noun, "examples", Batch, optional=(JET_FEATURES,))

    def feature_names(self) -> list[str]:
        pairs = zip(self.names, self._shapes, strict=True)
        return [label for name, shape in pairs for label in values.element_names(name, shape)]

    def decode(self, table: pa.Table, scaler: Scaling | None) -> Block:
        if not self.needs:
            return {}
        block = {JET_FEATURES: np.concatenate([_matrix(table, name) for name in self.needs], axis=1)}
        return block if scaler is None else scale_block(self.schema, block, scaler)

    def saved_columns(self, block: Block) -> dict[str, pa.Array]:
        found, start = {}, 0
        for name, shape in zip(self.names, self._shapes, strict=True):
            stop = start + math.prod(shape)
            found[SAVED_PREFIX + name] = to_arrow(block[JET_FEATURES][:, start:stop].reshape(-1, *shape))
            start = stop
        return found


def _shape(kind: Shards, name: str) -> tuple[int, ...]:
    shapes = [
        values.fixed_shape(values.numeric_field(reader, name, JET_FEATURES).type) for reader in kind.forms
    ]
    if None in shapes:
        reader = kind.forms[shapes.index(None)]
        raise DataError(f"{reader.name}: jet_features takes per-jet columns, but {name!r} holds lists")
    return kind.agreed(f"the shape of {name!r}", shapes, kind.forms)


def _matrix(table: pa.Table, name: str) -> np.ndarray:
    found = values.numbers(table[name], name).reshape(len(table), -1)
    values.refuse(values.inexact(found), values.too_large(name))
    found = values.as_float32(found)
    values.require_finite(found, f"a value of {name!r}")
    return found
