"""Features that float32 would blur, such as timestamps: they lie far from zero, and close together."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from loader.fields.scaling import Scaling
from loader.kinds.tables.features import Column

# With a centre so many scales from zero, rounding to float32 moves a scaled value by up to 4e-6.
_FAR = 64
_SAMPLED_ROWS = 1024

Stretches = Sequence[tuple[Column, slice]]


class Decoded(np.ndarray):
    """A block's float32 features, with the table that they came from.

    A scaler meets each block as it was decoded, and can go back to the table. Joining the blocks into a
    chunk leaves it behind, so that it costs no memory there.
    """

    table: pa.Table | None = None


def with_table(matrix: np.ndarray, table: pa.Table) -> Decoded:
    decoded = matrix.view(Decoded)
    decoded.table = table
    return decoded


def far_for(scaler: Scaling) -> np.ndarray:
    """Which features this scaler must get in float64."""
    return np.abs(scaler.center) > _FAR * np.abs(scaler.scale)


def far_in(rows: np.ndarray) -> np.ndarray:
    """Which features a fit on these rows must get in float64. It errs on the safe side of `far_for`."""
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    unseen = np.isnan(sample).all(axis=0)
    low, middle, high = np.nanpercentile(np.where(unseen, 0, sample), [25, 50, 75], axis=0)
    return unseen | (np.abs(middle) > _FAR / 4 * (high - low))


def holding(columns: Stretches, far: np.ndarray) -> tuple[list[Column], np.ndarray]:
    """Those of the columns that have such a feature, and the positions of all their features."""
    chosen = [(column, stretch) for column, stretch in columns if far[stretch].any()] if far.any() else []
    positions = [np.arange(stretch.start, stretch.stop) for _, stretch in chosen]
    return [column for column, _ in chosen], np.concatenate([np.zeros(0, np.int64), *positions])
