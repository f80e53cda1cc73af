"""Node features from four-momenta: the named sets, and users' functions."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from loader.columns import values
from loader.engine.jit import kernel
from loader.errors import RowError
from loader.trees.forest import Forest
from loader.trees.vectors import azimuth, azimuth_from, mass_squared, rapidity

Features = str | Callable[[np.ndarray], Any]

WIDTHS = {"kinematic": 7, "lund": 7, "momentum": 4}

# Squares and their products must stay finite.
_MAX_MOMENTUM = 1e30
# What a logarithm's argument is raised to, where children coincide or one has no pT.
_LOG_FLOOR = 1e-8


def check(features: Any) -> None:
    if not callable(features) and (not isinstance(features, str) or features not in WIDTHS):
        raise ValueError(f"features must be one of {tuple(WIDTHS)} or a function, not {features!r}")


def name(features: Features | None) -> str | None:
    """The name of a set, or a description of a function."""
    return (
        f"function {getattr(features, '__name__', type(features).__name__)}"
        if callable(features)
        else features
    )


def check_momenta(momenta: np.ndarray, offsets: np.ndarray) -> None:
    if momenta.size and not -_MAX_MOMENTUM < momenta.min() <= momenta.max() < _MAX_MOMENTUM:
        values.require_finite(momenta, "a momentum", offsets)
        values.refuse(np.abs(momenta) >= _MAX_MOMENTUM, f"a momentum is past {_MAX_MOMENTUM:g}", offsets)


def compute(features: Features, forest: Forest, content: np.ndarray) -> np.ndarray:
    """(nodes, F) features. A named set needs a checked forest and float64 momenta, harder child left."""
    if callable(features):
        return _call(features, forest.offsets, content)
    if features == "momentum":
        return values.as_float32(content)
    out = np.empty((len(content), WIDTHS[features]), np.float32)
    (_kinematic if features == "kinematic" else _lund)(*forest, np.ascontiguousarray(content), out)
    return out


def put_harder_left(forest: Forest, momenta: np.ndarray) -> Forest:
    """The same nodes, with each pair of children in descending pT."""
    rows = forest.children + np.repeat(forest.offsets[:-1], np.diff(forest.offsets))[:, None]
    pt2 = (momenta[:, 0] ** 2 + momenta[:, 1] ** 2)[rows]
    return forest._replace(
        children=np.where(pt2[:, :1] < pt2[:, 1:], forest.children[:, ::-1], forest.children)
    )


def _call(function: Callable[[np.ndarray], Any], offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    results: list[np.ndarray] = []
    for tree, (start, stop) in enumerate(pairwise(offsets.tolist())):
        result = np.asarray(function(content[start:stop].copy()))
        result = result[:, None] if result.ndim == 1 else result
        width = (results[0] if results else result).shape[-1:]
        if result.shape != (stop - start, *width) or not result.size or result.dtype.kind not in "biuf":
            found = f"{result.dtype} {result.shape} for {stop - start} nodes"
            raise RowError(
                tree, f"the features function must return numbers of shape (nodes, F), not {found}"
            )
        results.append(result)
    return np.concatenate(results)


@kernel
def _kinematic(
    children: np.ndarray, offsets: np.ndarray, roots: np.ndarray, p: np.ndarray, out: np.ndarray
) -> None:
    for tree in range(len(roots)):
        total = p[offsets[tree] + roots[tree], 3]
        for i in range(offsets[tree], offsets[tree + 1]):
            pt2, pz, energy = p[i, 0] * p[i, 0] + p[i, 1] * p[i, 1], p[i, 2], p[i, 3]
            pt, size = math.sqrt(pt2), math.sqrt(pt2 + pz * pz)
            out[i, 0] = size
            out[i, 1] = math.copysign(math.log((size + abs(pz)) / pt), pz) if pt > 0 else 0.0
            out[i, 2] = azimuth(p[i, 0], p[i, 1])
            out[i, 3] = energy
            out[i, 4] = energy / total if total != 0 else 0.0
            out[i, 5] = pt
            out[i, 6] = math.atan2(pt, pz + 0.0)


@kernel
def _lund(
    children: np.ndarray, offsets: np.ndarray, roots: np.ndarray, p: np.ndarray, out: np.ndarray
) -> None:
    most = (offsets[1:] - offsets[:-1]).max()
    pt, y, phi = np.empty(most), np.empty(most), np.empty(most)
    for tree in range(len(roots)):
        base, root = offsets[tree], roots[tree]
        size = offsets[tree + 1] - base
        for i in range(size):
            row = base + i
            pt2 = p[row, 0] * p[row, 0] + p[row, 1] * p[row, 1]
            pt[i], y[i], phi[i] = (
                math.sqrt(pt2),
                rapidity(pt2, p[row, 2], p[row, 3]),
                azimuth(p[row, 0], p[row, 1]),
            )
            out[row, 3] = math.log(1 + math.sqrt(mass_squared(pt2, p[row, 2], p[row, 3])))
        for i in range(size):
            row = base + i
            out[row, 0] = math.log(max(pt[i] / pt[root], _LOG_FLOOR)) if pt[root] > 0 else 0.0
            out[row, 1] = y[i] - y[root]
            out[row, 2] = azimuth_from(phi[i], phi[root])
            a, b = children[row, 0], children[row, 1]
            if a < 0:
                out[row, 4] = out[row, 5] = out[row, 6] = 0.0
                continue
            angle = math.sqrt((y[a] - y[b]) ** 2 + azimuth_from(phi[a], phi[b]) ** 2)
            out[row, 4] = math.log(max(angle, _LOG_FLOOR))
            out[row, 5] = math.log(max(pt[b] * angle, _LOG_FLOOR))
            out[row, 6] = math.log(max(pt[b] / (pt[a] + pt[b]) if pt[b] > 0 else 0.0, _LOG_FLOOR))
