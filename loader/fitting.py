"""Fitting a scaler on a dataset."""

import math
from typing import Any

import numpy as np

from loader.columns.jet_features import JET_FEATURES
from loader.dataset import Dataset
from loader.errors import flag
from loader.fields.block import Block, values_of
from loader.runtime.sampling import sample_blocks
from loader.scaling import METHODS, NO_CENTRING, Scaler, from_sklearn, is_sparse


def fit_scaler(
    dataset: Dataset, method: str = "robust", *, per_node: bool = False, jet_features: bool = False
) -> Scaler:
    """Fit a `Scaler` on a dataset's features, leaving padding and missing values out.

    A constant feature gets scale 1. Each collection is fitted on its real items, and gives
    `scaler.collections[name]`.

    Args:
        dataset: up to its default `chunk_size` in examples, the result equals scikit-learn's. A larger
            dataset is fitted on a seeded sample of that size.
        method: "robust" (median and interquartile range), "zscore" (mean and standard deviation) or
            "maxabs" (the largest magnitude, with no centring).
        per_node: fit each node of a `GraphSeries` on its own. A node without a reading gets the centre and
            scale of all nodes together.
        jet_features: fit the dataset's `jet_features` too. Only then does a loader scale them.
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"fit_scaler takes a dataset, such as loader.Table(...), not {type(dataset).__name__}"
        )
    if str(method) not in METHODS:
        raise ValueError(f"method must be one of {tuple(METHODS)}, not {method!r}")
    if not len(dataset):
        raise ValueError("cannot fit a scaler on a dataset with no examples")
    others = dataset._parts_to_scale()
    if flag("jet_features", jet_features) and JET_FEATURES not in others:
        raise ValueError("jet_features=True needs a dataset that was opened with jet_features=")
    others = {name: part for name, part in others.items() if jet_features or name != JET_FEATURES}
    kind = dataset._selection.kind
    blocks = sample_blocks(dataset._selection, kind.chunk_size)
    if flag("per_node", per_node):
        return _fit_nodes(*dataset._rows_by_node(blocks), method)
    samples: dict[str, list[np.ndarray]] = {name: [] for name in others}

    def noting_others(block: Block) -> Block:
        for name, parts in samples.items():
            parts.append(values_of(block[others[name].entry]))
        return block

    scaler = _named(_fit(kind.scaler_rows(map(noting_others, blocks)), method), dataset._column_names())
    scaler.collections = {
        name: _named(_fit(np.concatenate(samples[name]), method), others[name].names) for name in others
    }
    return scaler


def _named(fitted: Scaler, names: list[str]) -> Scaler:
    return Scaler(fitted.center, fitted.scale, names if len(names) == len(fitted.scale) else None)


def _fit(rows: Any, method: str) -> Scaler:
    """NaN is left out, and a feature with nothing else is not scaled. `rows` may be overwritten."""
    from sklearn import preprocessing  # It takes a second to import.

    if not math.prod(rows.shape):
        return Scaler(np.zeros(rows.shape[-1]), np.ones(rows.shape[-1]))
    if not is_sparse(rows):
        rows = np.require(rows.reshape(-1, rows.shape[-1]), np.float64, "W")
        rows[:, np.isnan(rows).all(axis=0)] = 0
    elif method != "maxabs":
        raise ValueError(NO_CENTRING)
    return from_sklearn(getattr(preprocessing, METHODS[method])(copy=False).fit(rows))


def _fit_nodes(steps: np.ndarray, names: list[str] | None, method: str) -> Scaler:
    """A per-node scaler for the float32 (T, N, d) `steps`."""
    each = _fit(steps.reshape(len(steps), -1), method)
    center, scale = each.center.reshape(steps.shape[1:]), each.scale.reshape(steps.shape[1:])
    silent = np.isnan(steps).all(axis=0)
    if silent.any():
        pooled = _fit(steps, method)
        center, scale = np.where(silent, pooled.center, center), np.where(silent, pooled.scale, scale)
    return Scaler(center, scale, names)
