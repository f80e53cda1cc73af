"""Node features from four-momenta: the named sets, and users' functions."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from loader.columns import values
from loader.engine.block import allocate, longest
from loader.engine.jit import inline, kernel
from loader.errors import RowError
from loader.trees.forest import Forest
from loader.trees.vectors import angle, azimuth_from, log, mass_squared, rapidity, whole_vectors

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
        return of_each_tree(features, forest.offsets, content)
    if features == "momentum":
        return values.as_float32(content)
    out = allocate((len(content), WIDTHS[features]), np.float32)
    (_kinematic if features == "kinematic" else _lund)(*forest, np.ascontiguousarray(content), out)
    return out


def put_harder_left(forest: Forest, momenta: np.ndarray) -> Forest:
    """The same nodes, with each pair of children in descending pT."""
    rows = forest.children + np.repeat(forest.offsets[:-1], np.diff(forest.offsets))[:, None]
    pt2 = (momenta[:, 0] ** 2 + momenta[:, 1] ** 2)[rows]
    return forest._replace(
        children=np.where(pt2[:, :1] < pt2[:, 1:], forest.children[:, ::-1], forest.children)
    )


def of_each_tree(
    function: Callable[[np.ndarray], Any], offsets: np.ndarray, content: np.ndarray
) -> np.ndarray:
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


@inline
def _load(p: np.ndarray, base: int, size: int, columns: np.ndarray) -> None:
    """A tree's momenta as four rows, since only loops over contiguous values vectorise."""
    for i in range(size):
        for k in range(4):
            columns[k, i] = p[np.uintp(base + i), k]


@inline
def _store(columns: np.ndarray, base: int, size: int, out: np.ndarray) -> None:
    for i in range(size):
        for k in range(7):
            out[np.uintp(base + i), k] = columns[k, i]


@kernel
def _kinematic(
    children: np.ndarray, offsets: np.ndarray, roots: np.ndarray, p: np.ndarray, out: np.ndarray
) -> None:
    room = whole_vectors(longest(offsets))
    momenta, result = np.ones((4, room)), np.empty((7, room))
    px, py, pz, energy = momenta[0], momenta[1], momenta[2], momenta[3]
    size, eta, phi, own_energy = result[0], result[1], result[2], result[3]
    share, pt, theta = result[4], result[5], result[6]
    for tree in range(len(roots)):
        base, count = offsets[tree], offsets[tree + 1] - offsets[tree]
        _load(p, base, count, momenta)
        total = energy[roots[tree]]
        for i in range(whole_vectors(count)):
            pt2 = px[i] * px[i] + py[i] * py[i]
            pt[i], size[i] = math.sqrt(pt2), math.sqrt(pt2 + pz[i] * pz[i])
        for i in range(whole_vectors(count)):
            value = math.copysign(log((size[i] + abs(pz[i])) / pt[i]), pz[i])
            eta[i] = value if pt[i] > 0 else 0.0
        for i in range(whole_vectors(count)):
            phi[i], theta[i] = angle(py[i], px[i]), angle(pt[i], pz[i])
        for i in range(whole_vectors(count)):
            own_energy[i], share[i] = energy[i], energy[i] / total if total != 0 else 0.0
        _store(result, base, count, out)


@kernel
def _lund(
    children: np.ndarray, offsets: np.ndarray, roots: np.ndarray, p: np.ndarray, out: np.ndarray
) -> None:
    room = whole_vectors(longest(offsets))
    momenta, result = np.ones((4, room)), np.ones((7, room))
    px, py, pz, energy = momenta[0], momenta[1], momenta[2], momenta[3]
    pt, y, phi, mass = result[0], result[1], result[2], result[3]
    opening, kt, z = result[4], result[5], result[6]
    for tree in range(len(roots)):
        base, count = offsets[tree], offsets[tree + 1] - offsets[tree]
        _load(p, base, count, momenta)
        for i in range(whole_vectors(count)):
            pt2 = px[i] * px[i] + py[i] * py[i]
            pt[i], mass[i] = math.sqrt(pt2), 1 + math.sqrt(mass_squared(pt2, pz[i], energy[i]))
        for i in range(whole_vectors(count)):
            y[i] = rapidity(px[i] * px[i] + py[i] * py[i], pz[i], energy[i])
        for i in range(whole_vectors(count)):
            phi[i] = angle(py[i], px[i])
        for i in range(count):
            a, b = children[base + i, 0], children[base + i, 1]
            opening[i] = kt[i] = z[i] = 1.0  # Whose logarithm is a leaf's 0.
            if a >= 0:
                opening[i] = math.sqrt((y[a] - y[b]) ** 2 + azimuth_from(phi[a], phi[b]) ** 2)
                kt[i], z[i] = pt[b] * opening[i], pt[b] / (pt[a] + pt[b]) if pt[b] > 0 else 0.0
        root_pt, root_y, root_phi = pt[roots[tree]], y[roots[tree]], phi[roots[tree]]
        for i in range(whole_vectors(count)):
            pt[i] = pt[i] / root_pt if root_pt > 0 else 1.0
            y[i], phi[i] = y[i] - root_y, azimuth_from(phi[i], root_phi)
        for k in (0, 3, 4, 5, 6):
            for i in range(whole_vectors(count)):
                result[k, i] = log(max(result[k, i], _LOG_FLOOR))
        _store(result, base, count, out)
