"""Scaling the feature fields of a block, and filling their gaps. A gap is NaN until then."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from loader.fields.block import Block, values_of, with_values
from loader.fields.schema import CENTER, Field, Gaps, Schema
from loader.jit import brief_kernel


class Scaling(Protocol):
    """What a kind may ask of a scaler."""

    center: np.ndarray
    scale: np.ndarray

    @property
    def collections(self) -> Mapping[str, "Scaling"]: ...

    def transform(self, values: Any) -> Any: ...


def part_for(field: Field, scaler: Scaling | None) -> Scaling | None:
    """The scaler itself, or the one that it holds for this field, if any."""
    return scaler.collections.get(field.scaler) if scaler is not None and field.scaler else scaler


def check_scaler(schema: Schema, scaler: Scaling | None) -> None:
    """Refuse a scaler that does not fit now, and not in the first loop."""
    for field in schema.features:
        if (part := part_for(field, scaler)) is not None:
            scaled(np.empty((0, field.width), np.float32), part)
        elif field.gaps == CENTER and field.width:
            raise ValueError(
                'nan="center" fills in the centre of a scaler, so it needs scaler=fit_scaler(train)'
            )


def scale_block(schema: Schema, block: Block, scaler: Scaling) -> Block:
    """The block with its feature fields scaled, and their gaps filled, in new arrays."""
    block = dict(block)
    for field in schema.features:
        if (part := part_for(field, scaler)) is not None:
            values = fill_gaps(scaled(values_of(block[field.name]), part), field.gaps, part)
            block[field.name] = with_values(block[field.name], values)
    return block


def scaled(values: np.ndarray, scaler: Scaling) -> np.ndarray:
    if scaler.scale.ndim > 1:
        raise ValueError(f"the scaler is for each of {len(scaler.scale)} nodes, which only a GraphSeries has")
    return scaler.transform(values).astype(np.float32, copy=False)


def fill_gaps(values: np.ndarray, gaps: Gaps, scaler: Scaling | None = None) -> np.ndarray:
    """Write over the NaNs of a C-ordered array. `scaler` is the one that it has been scaled by."""
    if gaps == CENTER and scaler is not None:
        _replace_nan(values.reshape(-1), np.float32(0))
    elif gaps is not None and not isinstance(gaps, str):
        if scaler is None:
            _replace_nan(values.reshape(-1), np.float32(gaps))
        else:
            np.copyto(values, (gaps - scaler.center) / scaler.scale, where=np.isnan(values))
    return values


@brief_kernel
def _replace_nan(values: np.ndarray, number: np.float32) -> None:
    for i in range(len(values)):
        values[i] = number if np.isnan(values[i]) else values[i]
