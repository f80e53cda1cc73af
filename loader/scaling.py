"""Feature scaling: (x - center) / scale, saved as JSON."""

import copy
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from loader.errors import DataError, missing_name, warn
from loader.fields.block import allocate
from loader.jit import kernel

# A scaler without collections is written in version 2, which earlier releases read.
_VERSION = 3
METHODS = {"robust": "RobustScaler", "zscore": "StandardScaler", "maxabs": "MaxAbsScaler"}
NO_CENTRING = 'centring would make sparse data dense; use fit_scaler(dataset, method="maxabs")'
_FEATURES_REORDERED = (
    "The data has the scaler's features in another order. They are scaled by name but not reordered, "
    "so a model that was trained with this scaler gets them mixed up. Give them in the order of "
    "scaler.names (for a Table, with columns=), or use scaler.matched(names) if this order is meant."
)
_SOME_NODES = "For only some of the nodes, use scaler.matched(targets)."


class Part(NamedTuple):
    """Features with a scaler of their own, such as a collection's: their block entry and their names."""

    entry: str
    names: list[str]


class Scaler:
    """Maps each feature x to `(x - center) / scale`.

    Attributes:
        center: float64 (F,), finite. Or (N, d), for each node of a graph series.
        scale: float64, of the same shape, finite and not zero.
        names: the names of the F features or the N nodes, or `None`.
        collections: the scalers for the features of each collection, and for "jet_features", by name.
    """

    names: list[str] | None = None  # Pickles of release 0.1.0 lack it.

    def __init__(self, center: Any, scale: Any, names: Iterable[str] | None = None) -> None:
        self.center = np.array(center, np.float64, ndmin=1)
        self.scale = np.array(scale, np.float64, ndmin=1)
        if self.center.ndim > 2 or self.center.shape != self.scale.shape:
            raise ValueError(
                f"center {self.center.shape} and scale {self.scale.shape} must be equal-sized vectors, "
                "or matrices with a row for each node"
            )
        if not (np.isfinite(self.center).all() and np.isfinite(self.scale).all() and self.scale.all()):
            raise ValueError("center and scale must be finite, and no scale may be zero")
        if names is not None:
            self.names = list(map(str, names))
            if isinstance(names, str) or len(self.names) != len(self.scale):
                raise ValueError(f"names must be a list of {len(self.scale)} names, not {names!r:.80}")
        self.collections: dict[str, Scaler] = {}
        self._copies = _DeviceCopies()

    def transform(self, values: Any) -> Any:
        """Scale an array, tensor or scipy sparse matrix of shape (..., F) into a new one of the same sort.

        A data frame's columns are matched by name, and give an array. A per-node scaler takes (..., N, d).
        It also takes the (..., B * N, d) of a packed batch, with a warning, since that axis could be time.
        """
        if is_sparse(values):
            return self._sparse(values, 1 / self.scale)
        values, center, scale = self._operands(values)
        if isinstance(values, np.ndarray) and values.dtype == np.float32:
            scaled = allocate(values.shape, np.float32)
            if values.size:
                _scale(values.ravel(), center.ravel(), scale.ravel(), scaled.reshape(-1))
            return scaled
        return (values - center) / scale

    def inverse_transform(self, values: Any) -> Any:
        """Undo `transform`, for example on a model's predictions. Tensors keep their device and gradient."""
        if is_sparse(values):
            return self._sparse(values, self.scale)
        values, center, scale = self._operands(values)
        restored = values * scale + center
        return restored.astype(np.float32) if values.dtype == np.float32 else restored

    def matched(self, names: Iterable[str | int] | int) -> Self:
        """The scaler as a loader applies it to features, or nodes, of these names.

        The same names in another order are matched by name. Other names get a warning, and are matched by
        position. A per-node scaler also takes just some of its nodes, as `GraphSeries` takes `targets`.
        """
        one_node = self.scale.ndim == 2 and isinstance(names, str | Integral)
        given = [names] if one_node else list(cast(Iterable[str | int], names))
        theirs, numbers = list(map(str, given)), range(len(self.scale))
        renumbered = self.names is None and set(given) == set(numbers)
        if self.scale.ndim == 2 and (0 < len(theirs) < len(numbers) or renumbered):
            known = self.names or list(map(str, numbers))
            return self._of_rows([position_of(name, known, "the scaler") for name in theirs], theirs)
        if self.names is None or len(theirs) != len(self.names) or theirs == self.names:
            return self
        rows = _rows_of(theirs, self.names)
        if rows is None:
            pairs = [f"{a!r} for {b!r}" for a, b in zip(self.names, theirs, strict=True) if a != b]
            warn(
                "The scaler was fitted on other names than the data has, and goes by position: it takes "
                f"{', '.join(pairs[:3])}{' and so on' * (len(pairs) > 3)}. Fit it on this data, or set "
                "scaler.names = None if the positions are right."
            )
            return self
        return self._of_rows(rows, theirs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this scaler as JSON."""
        content = {"version": _VERSION if self.collections else 2, **self._as_json()}
        Path(path).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote, or any JSON object with the lists "center" and "scale"."""
        try:
            content = json.loads(Path(path).read_bytes())
            if not isinstance(content, dict):
                raise ValueError('it should be an object with "center" and "scale"')
            version = content.get("version", 1)
            if version not in (1, 2) and not (version == _VERSION and "collections" in content):
                raise ValueError(f"its format version is {version!r}; upgrade level-loader to read it")
            # Version 1 has no names, so a key called "names" is the user's own.
            scaler = cls(content["center"], content["scale"], None if version == 1 else content.get("names"))
            for name, part in dict(content["collections"] if version == _VERSION else {}).items():
                scaler.collections[name] = Scaler(part["center"], part["scale"], part.get("names"))
            return scaler
        except KeyError as error:
            raise DataError(f"{path}: cannot read the scaler: it has no {error}") from error
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise DataError(f"{path}: cannot read the scaler: {error}") from error

    def _of_rows(self, rows: Any, names: list[str]) -> Self:
        scaler = copy.copy(self)
        scaler.center, scaler.scale, scaler.names = self.center[rows], self.scale[rows], names
        return scaler

    def _as_json(self) -> dict[str, Any]:
        content = {"names": self.names, "center": self.center.tolist(), "scale": self.scale.tolist()}
        parts = {name: part._as_json() for name, part in self.collections.items()}
        return {**content, "collections": parts} if parts else content

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copies"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"collections": {}, **state}, _copies=_DeviceCopies())

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=12):
            names = "" if self.names is None else f", names={np.array(self.names)}"
            parts = f", collections={self.collections}" if self.collections else ""
            return f"Scaler(center={self.center}, scale={self.scale}{names}{parts})"

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.scale.ndim == 2:
            nodes, width = self.scale.shape
            if len(shape) < 2 or shape[-1] != width or shape[-2] % nodes:
                raise ValueError(
                    f"the scaler is for each of {nodes} nodes, and takes (..., {nodes}, {width}), "
                    f"but the data has shape {tuple(shape)}. {_SOME_NODES}"
                )
            if 1 < nodes < shape[-2] and not torch.compiler.is_compiling():
                warn(
                    f"The scaler is for each of {nodes} nodes, and takes the {shape[-2]} in {tuple(shape)} "
                    "for the nodes of a packed batch, which is wrong if they are times. If it is packed, "
                    f"give the nodes an axis of their own with unflatten(-2, (-1, {nodes})). {_SOME_NODES}"
                )
        elif shape[-1:] != self.scale.shape:
            raise ValueError(
                f"the scaler has {len(self.scale)} features, but the data has shape {tuple(shape)}"
            )

    def _operands(self, values: Any) -> tuple[Any, Any, Any]:
        """The values, and a centre and a scale that broadcast to them."""
        self._check_shape(np.shape(values))
        center: Any
        scale: Any
        if isinstance(values, torch.Tensor):
            values = values if values.is_floating_point() else values.float()
            if torch.compiler.is_compiling():
                center, scale = values.new_tensor(self.center), values.new_tensor(self.scale)
            else:
                center, scale = self._copies.like(values, np.array([self.center, self.scale], np.float64))
            tile: Any = torch.tile
        else:
            framed = hasattr(values, "iloc") and values.ndim == 2 and self.scale.ndim == 1
            scaler = matched_with_warning(self, list(map(str, values.columns))) if framed else self
            values, center, scale, tile = np.asarray(values), scaler.center, scaler.scale, np.tile
        if center.ndim == 2 and values.shape[-2] != len(center):
            repeats = values.shape[-2] // len(center), 1
            return values, tile(center, repeats), tile(scale, repeats)
        return values, center, scale

    def _sparse(self, matrix: Any, factors: np.ndarray) -> Any:
        self._check_shape(matrix.shape)
        if self.center.any():
            raise ValueError(NO_CENTRING)
        scaled = matrix.tocsr().astype(np.result_type(matrix.dtype, np.float32))
        scaled.data *= factors[scaled.indices]
        return scaled


class _DeviceCopies:
    """Caches a scaler's numbers by device and type. A CUDA graph cannot capture a copy from the host."""

    def __init__(self) -> None:
        self._latest: dict[tuple[torch.device, torch.dtype], tuple[np.ndarray, tuple[torch.Tensor, ...]]] = {}
        self._captured: list[tuple[torch.Tensor, ...]] = []

    def like(self, values: torch.Tensor, numbers: np.ndarray) -> tuple[torch.Tensor, ...]:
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


@kernel
def _scale(values: np.ndarray, center: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    """Scale flattened rows, in float64. Several rows are taken at a time, so that narrow ones vectorise."""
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


def position_of(node: str, nodes: list[str], where: str, advice: str = "") -> int:
    """Where a node stands among `nodes`: by its name, or else in any letter case if only one fits."""
    if node in nodes:
        return nodes.index(node)
    close = [row for row, other in enumerate(nodes) if other.casefold() == node.casefold()]
    if len(close) != 1:
        raise missing_name(where, "node", node, nodes, advice)
    return close[0]


def _rows_of(wanted: Sequence[str], names: Sequence[str]) -> np.ndarray | None:
    """Where each wanted name stands among `names`, if they are the same names, in any letter case."""
    for spelling in (str, str.casefold):
        theirs, ours = (np.array(list(map(spelling, listed))) for listed in (wanted, names))
        if sorted(theirs) == sorted(ours):
            return ours.argsort(kind="stable")[theirs.argsort(kind="stable").argsort()]
    return None


def scaler_for(scaler: Any, names: list[str], others: Mapping[str, Part]) -> Scaler:
    """A user's `scaler=` as a `Scaler`, matched to these feature names, and its collections to `others`."""
    if not isinstance(scaler, Scaler):
        scaler = from_sklearn(scaler)
        if scaler.names and scaler.names != names and sorted(scaler.names) == sorted(names):
            # As scikit-learn's own transform does.
            raise ValueError("the scaler has the features in another order; set the order with columns=")
    scaler = matched_with_warning(scaler, names)
    if scaler.collections:
        scaler = copy.copy(scaler)
        parts = scaler.collections.items()
        scaler.collections = {
            name: matched_with_warning(part, others[name].names) for name, part in parts if name in others
        }
    return scaler


def matched_with_warning(scaler: Scaler, names: list[str], warning: str = _FEATURES_REORDERED) -> Scaler:
    """`scaler.matched(names)`, with a warning if the order differs, since the data is not reordered."""
    matched = scaler.matched(names)
    theirs, ours = (list(map(str.casefold, listed)) for listed in (names, scaler.names or ()))
    if matched is not scaler and theirs != ours:
        warn(warning)
    return matched


def from_sklearn(fitted: Any) -> Scaler:
    """The `Scaler` that does what one of scikit-learn's linear scalers does."""
    from sklearn import preprocessing
    from sklearn.utils.validation import check_is_fitted

    linear = (*METHODS.values(), "MinMaxScaler")
    known = any(isinstance(fitted, getattr(preprocessing, name)) for name in linear)
    if not known or getattr(fitted, "clip", False):
        raise TypeError(f"scaler must be a loader.Scaler or one of {linear} without clipping, not {fitted!r}")
    check_is_fitted(fitted)
    scale = np.ones(fitted.n_features_in_) if fitted.scale_ is None else fitted.scale_
    names = getattr(fitted, "feature_names_in_", None)
    if isinstance(fitted, preprocessing.MinMaxScaler):
        return Scaler(-fitted.min_ / scale, 1 / scale, names)
    center = fitted.mean_ if getattr(fitted, "with_mean", False) else getattr(fitted, "center_", None)
    return Scaler(np.zeros_like(scale) if center is None else center, scale, names)
