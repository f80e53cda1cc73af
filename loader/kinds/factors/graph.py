"""A whole graph in memory, in Numbskull's arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

BOOLEAN, CATEGORICAL = 0, 1
QUERY, EVIDENCE = 0, 1

WEIGHT = np.dtype([("isFixed", "?"), ("initialValue", "f8")])
VARIABLE = np.dtype(
    [
        ("isEvidence", "i1"),
        ("initialValue", "i8"),
        ("dataType", "i2"),
        ("cardinality", "i8"),
        ("vtf_offset", "i8"),
    ]
)
FACTOR = np.dtype(
    [
        ("factorFunction", "i2"),
        ("weightId", "i8"),
        ("featureValue", "f8"),
        ("arity", "i8"),
        ("ftv_offset", "i8"),
    ]
)
EDGE = np.dtype([("vid", "i8"), ("dense_equal_to", "i8")])
VALUE = np.dtype([("value", "i8"), ("factor_index_offset", "i8"), ("factor_index_length", "i8")])


@dataclass(frozen=True, eq=False)
class Graph:
    """Arrays that have been checked against each other. They are read-only, so kernels may trust them.

    Attributes:
        weights, variables, factors, fmap, vmap, factor_index: as on `FactorGraph`.
        touching: int64, each variable's factors whatever value they name, ascending and without repeats.
        touching_offsets: int64 (variables + 1,), where each variable's run of `touching` starts.
        skipped: int64, the numbers of the skipped factors, ascending.
        records: int64 (variables,), each variable's record in its file.
    """

    weights: np.ndarray
    variables: np.ndarray
    factors: np.ndarray
    fmap: np.ndarray
    vmap: np.ndarray
    factor_index: np.ndarray
    touching: np.ndarray
    touching_offsets: np.ndarray
    skipped: np.ndarray
    records: np.ndarray

    def __post_init__(self) -> None:
        for array in vars(self).values():
            array.flags.writeable = False

    def __reduce__(self) -> Any:
        """Copies go through the constructor, which makes them read-only too."""
        return Graph, tuple(vars(self).values())

    def degrees(self, ids: np.ndarray) -> np.ndarray:
        """How many factors touch each of these variables: int64, like `ids`."""
        return self.touching_offsets[ids + 1] - self.touching_offsets[ids]
