"""Feature scaling: (x - center) / scale, saved as JSON."""

import json
import os
import sys
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from loader.engine.block import allocate
from loader.engine.jit import kernel
from loader.errors import DataError

_VERSION = 1
METHODS = {"robust": "RobustScaler", "zscore": "StandardScaler", "maxabs": "MaxAbsScaler"}


class Scaler:
    """Maps each feature x to `(x - center) / scale`.

    Attributes:
        center: float64 (F,), finite.
        scale: float64 (F,), finite and not zero.
    """

    def __init__(self, center: Any, scale: Any) -> None:
        self.center = np.array(center, np.float64, ndmin=1)
        self.scale = np.array(scale, np.float64, ndmin=1)
        if self.center.ndim != 1 or self.center.shape != self.scale.shape:
            raise ValueError(
                f"center {self.center.shape} and scale {self.scale.shape} must be equal-sized vectors"
            )
        if not (np.isfinite(self.center).all() and np.isfinite(self.scale).all() and self.scale.all()):
            raise ValueError("center and scale must be finite, and no scale may be zero")
        self._copies = _DeviceCopies()

    def transform(self, values: Any) -> Any:
        """Scale an array, tensor or scipy sparse matrix of shape (..., F) into a new one of the same sort."""
        if is_sparse(values):
            return self._sparse(values, 1 / self.scale)
        values, center, scale = self._operands(values)
        if isinstance(values, np.ndarray) and values.dtype == np.float32:
            scaled = allocate(values.shape, np.float32)
            _scale(np.ascontiguousarray(values).reshape(-1), center, scale, scaled.reshape(-1))
            return scaled
        return (values - center) / scale

    def inverse_transform(self, values: Any) -> Any:
        """Undo `transform`, for example on a model's predictions. Tensors keep their device and gradient."""
        if is_sparse(values):
            return self._sparse(values, self.scale)
        values, center, scale = self._operands(values)
        restored = values * scale + center
        return restored.astype(np.float32) if values.dtype == np.float32 else restored

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this scaler as JSON."""
        content = {"version": _VERSION, "center": self.center.tolist(), "scale": self.scale.tolist()}
        Path(path).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote, or any JSON object with the lists "center" and "scale"."""
        try:
            content = json.loads(Path(path).read_bytes())
            if not isinstance(content, dict):
                raise ValueError('it should be an object with "center" and "scale"')
            if content.get("version", _VERSION) != _VERSION:
                raise ValueError(
                    f"its format version is {content['version']!r}; upgrade level-loader to read it"
                )
            return cls(content["center"], content["scale"])
        except KeyError as error:
            raise DataError(f"{path}: cannot read the scaler: it has no {error}") from error
        except (ValueError, TypeError) as error:
            raise DataError(f"{path}: cannot read the scaler: {error}") from error

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=_DeviceCopies())

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=12):
            return f"Scaler(center={self.center}, scale={self.scale})"

    def _check(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != self.scale.shape:
            raise ValueError(
                f"the scaler has {len(self.scale)} features, but the data has shape {tuple(shape)}"
            )

    def _operands(self, values: Any) -> tuple[Any, ...]:
        self._check(np.shape(values))
        if not isinstance(values, torch.Tensor):
            return np.asarray(values), self.center, self.scale
        values = values if values.is_floating_point() else values.float()
        if torch.compiler.is_compiling():
            return values, values.new_tensor(self.center), values.new_tensor(self.scale)
        return values, *self._copies.beside(values, np.array([self.center, self.scale], np.float64))

    def _sparse(self, matrix: Any, factors: np.ndarray) -> Any:
        self._check(matrix.shape)
        if self.center.any():
            raise ValueError(NO_CENTRING)
        scaled = matrix.tocsr().astype(np.result_type(matrix.dtype, np.float32))
        scaled.data *= factors[scaled.indices]
        return scaled


class _DeviceCopies:
    """A scaler's numbers on each device, in each type. A CUDA graph cannot capture a copy from the host."""

    def __init__(self) -> None:
        self._latest: dict[tuple[torch.device, torch.dtype], tuple[np.ndarray, tuple[torch.Tensor, ...]]] = {}
        self._captured: list[tuple[torch.Tensor, ...]] = []

    def beside(self, values: torch.Tensor, numbers: np.ndarray) -> tuple[torch.Tensor, ...]:
        """The rows of `numbers` as tensors like `values`. They are copied only if they have changed."""
        key = values.device, values.dtype
        known, rows = self._latest.get(key, (None, ()))
        if known is None or not np.array_equal(known, numbers):
            with torch.inference_mode(False):  # Autograd refuses tensors that were made in that mode.
                rows = tuple(torch.tensor(row, dtype=values.dtype, device=values.device) for row in numbers)
            self._latest[key] = numbers, rows
        if values.is_cuda and torch.cuda.is_current_stream_capturing():
            self._captured.append(rows)  # The graph reads this memory for as long as it is replayed.
        return rows


NO_CENTRING = 'centring would make sparse data dense; use fit_scaler(dataset, method="maxabs")'


@kernel
def _scale(values: np.ndarray, center: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    """The arithmetic is in float64. Several rows are taken at a time, so that narrow ones vectorise."""
    width = len(center)
    step = width * max(512 // width, 1)
    centers, scales = np.empty(step), np.empty(step)
    for i in range(step):
        centers[i], scales[i] = center[i % width], scale[i % width]
    for start in range(0, len(values), step):
        source, target = values[start : start + step], out[start : start + step]
        for i in range(len(source)):
            target[i] = (source[i] - centers[i]) / scales[i]


def is_sparse(values: Any) -> bool:
    return "scipy.sparse" in sys.modules and hasattr(values, "tocsr")


def scaler_for(scaler: Any, names: list[str]) -> Scaler | None:
    """What a user passed as `scaler=`, as a `Scaler` for features of these names."""
    theirs = list(getattr(scaler, "feature_names_in_", []))
    if names != theirs and sorted(names) == sorted(theirs):
        raise ValueError("the scaler has the features in another order; set the order with columns=")
    return scaler if scaler is None or isinstance(scaler, Scaler) else from_sklearn(scaler)


def from_sklearn(fitted: Any) -> Scaler:
    from sklearn import preprocessing
    from sklearn.utils.validation import check_is_fitted

    linear = (*METHODS.values(), "MinMaxScaler")
    known = any(isinstance(fitted, getattr(preprocessing, name)) for name in linear)
    if not known or getattr(fitted, "clip", False):
        raise TypeError(f"scaler must be a loader.Scaler or one of {linear} without clipping, not {fitted!r}")
    check_is_fitted(fitted)
    scale = np.ones(fitted.n_features_in_) if fitted.scale_ is None else fitted.scale_
    if isinstance(fitted, preprocessing.MinMaxScaler):
        return Scaler(-fitted.min_ / scale, 1 / scale)
    center = fitted.mean_ if getattr(fitted, "with_mean", False) else getattr(fitted, "center_", None)
    return Scaler(np.zeros_like(scale) if center is None else center, scale)
