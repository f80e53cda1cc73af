"""Fitting a scaler on a dataset."""

import numpy as np

from loader.dataset import Dataset
from loader.engine.sampling import sample_blocks
from loader.scaling import METHODS, NO_CENTRING, Scaler, from_sklearn, is_sparse


def fit_scaler(dataset: Dataset, method: str = "robust") -> Scaler:
    """Fit a `Scaler` on a dataset's features, leaving padding out.

    `method` is "robust" (median and interquartile range), "zscore" (mean and standard deviation) or
    "maxabs" (the largest magnitude, with no centring). A constant feature gets scale 1. The result is
    scikit-learn's for up to the dataset's default `chunk_size` in examples; beyond that it comes from
    a seeded sample of so many.
    """
    from sklearn import preprocessing  # It takes a second to import.

    if method not in METHODS:
        raise ValueError(f"method must be one of {tuple(METHODS)}, not {method!r}")
    if not len(dataset):
        raise ValueError("cannot fit a scaler on a dataset with no examples")
    kind = dataset._selection.kind
    rows = kind.scaler_rows(sample_blocks(dataset._selection, kind.chunk_size))
    if not is_sparse(rows):
        rows = np.require(rows.reshape(-1, rows.shape[-1]), np.float64, "W")
        rows[:, np.isnan(rows).all(axis=0)] = 0
    elif method != "maxabs":
        raise ValueError(NO_CENTRING)
    return from_sklearn(getattr(preprocessing, METHODS[method])(copy=False).fit(rows))
