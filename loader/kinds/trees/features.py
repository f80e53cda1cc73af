"""Node features from four-momenta: the named sets, and users' functions."""

import inspect
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from loader.columns import values
from loader.errors import RowError
from loader.fields.block import allocate, longest
from loader.jit import Pointer, copy_run, inline, kernel, pointer
from loader.kinds.constituents.vectors import angle, azimuth_from, log, mass_squared, rapidity, whole_vectors
from loader.kinds.trees.forest import Forest

Features = str | Callable[..., Any]

_SPLIT = ("ln_delta_r", "ln_kt", "ln_z")
NAMES = {
    "kinematic": ("p", "eta", "phi", "energy", "energy_share", "pt", "theta"),
    "lund": ("ln_pt_share", "delta_y", "delta_phi", "ln_mass", *_SPLIT),
    "lundnet": ("ln_z", "ln_delta_r", "psi", "ln_split_mass", "ln_kt"),
    "momentum": ("px", "py", "pz", "energy"),
}
WIDTHS = {name: len(features) for name, features in NAMES.items()}
# The features that describe a node's split into its children. They are 0 for a leaf.
OF_SPLITS = {"lund": _SPLIT, "lundnet": NAMES["lundnet"]}

# The least argument of a logarithm. It applies where children coincide, or one has no pT.
_LOG_FLOOR = 1e-8
# The kernels work on one tree at a time, in scratch rows ("planes") that hold one quantity for all its nodes,
# since only loops over contiguous values vectorise. The first four are the momenta.
_PLANES = 14


def check(features: Any) -> None:
    if not callable(features) and (not isinstance(features, str) or features not in NAMES):
        raise ValueError(f"features must be one of {tuple(NAMES)} or a function, not {features!r}")


def asked_by(features: Features, extra: Sequence[str]) -> list[str] | None:
    """A function's required parameters, if it has several. `None` if it gets only the momenta."""
    if isinstance(features, str | np.ufunc):
        return None
    try:
        parameters = inspect.signature(features).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return None
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    asked = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    if len(asked) < 2:
        return None
    offered = ["momenta", "children", *extra]
    for parameter in asked:
        if parameter not in offered:
            raise ValueError(f"the features function asks for {parameter!r}, but there are only {offered}")
    return asked


def name(features: Features | None) -> str | None:
    """The name of a set, or a description of a function."""
    if callable(features):
        return f"function {getattr(features, '__name__', type(features).__name__)}"
    return features


def compute(features: str, forest: Forest, momenta: np.ndarray) -> np.ndarray:
    """(nodes, F) features of a named set, from a checked forest and float64 momenta, harder child left."""
    if features == "momentum":
        return values.as_float32(momenta)
    out = allocate((len(momenta), WIDTHS[features]), np.float32)
    run = {"kinematic": _kinematic, "lund": _lund, "lundnet": _lundnet}[features]
    planes = np.ones((_PLANES, whole_vectors(longest(forest.offsets))))
    run(forest, np.ascontiguousarray(momenta), planes, out)
    return out


def put_harder_left(forest: Forest, momenta: np.ndarray) -> Forest:
    """The same nodes, with each pair of children in descending pT."""
    rows = forest.children + np.repeat(forest.offsets[:-1], np.diff(forest.offsets))[:, None]
    pt2 = (momenta[:, 0] ** 2 + momenta[:, 1] ** 2)[rows]
    return forest._replace(
        children=np.where(pt2[:, :1] < pt2[:, 1:], forest.children[:, ::-1], forest.children)
    )


def of_each_tree(
    function: Callable[..., Any], offsets: np.ndarray, content: np.ndarray | dict[str, np.ndarray]
) -> np.ndarray:
    """The function's results, end to end. It gets each tree's `content`, or a dict's entries by name."""
    results: list[np.ndarray] = []
    for tree, (start, stop) in enumerate(pairwise(offsets.tolist())):
        if isinstance(content, dict):
            result = np.asarray(function(**{key: array[start:stop].copy() for key, array in content.items()}))
        else:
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
def _load(offsets: np.ndarray, tree: int, p: np.ndarray, planes: np.ndarray) -> tuple[int, int]:
    """Transpose a tree's momenta into the first four rows. Returns its first node and its size."""
    base, size = offsets[tree], offsets[tree + 1] - offsets[tree]
    source, target, room = pointer(p, 4 * base), pointer(planes, 0), planes.shape[1]
    for i in range(size):
        for k in range(4):
            target[k * room + i] = source[4 * i + k]
    return base, size


@inline
def _store(planes: np.ndarray, base: int, size: int, width: int, out: np.ndarray) -> None:
    """Transpose the features, which are the rows after the momenta, into `out`."""
    source, target, room = _row(planes, 4), pointer(out, width * base), planes.shape[1]
    for i in range(size):
        for k in range(width):
            target[width * i + k] = source[k * room + i]


@inline
def _row(planes: np.ndarray, k: int) -> Pointer:
    return pointer(planes, k * planes.shape[1])


@inline
def _four_rows(planes: np.ndarray, k: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    return _row(planes, k), _row(planes, k + 1), _row(planes, k + 2), _row(planes, k + 3)


@inline
def _take_logs(row: Pointer, count: int) -> None:
    for i in range(whole_vectors(count)):
        row[i] = log(max(row[i], _LOG_FLOOR))


@inline
def _angles(y: Pointer, x: Pointer, out: Pointer, count: int) -> None:
    for i in range(whole_vectors(count)):
        out[i] = angle(y[i], x[i])


@kernel
def _kinematic(forest: Forest, p: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    px, py, pz, energy = _four_rows(planes, 0)
    size, eta, phi, own_energy = _four_rows(planes, 4)
    share, pt, theta, _ = _four_rows(planes, 8)
    for tree in range(len(forest.roots)):
        base, count = _load(forest.offsets, tree, p, planes)
        total = energy[forest.roots[tree]] or math.inf  # A tree without energy has shares of 0.
        for i in range(whole_vectors(count)):
            pt2 = px[i] * px[i] + py[i] * py[i]
            pt[i], size[i] = math.sqrt(pt2), math.sqrt(pt2 + pz[i] * pz[i])
            share[i] = energy[i] / total
        copy_run(own_energy, 0, energy, 0, count)
        for i in range(whole_vectors(count)):
            value = math.copysign(log((size[i] + abs(pz[i])) / pt[i]), pz[i])
            eta[i] = value if pt[i] > 0 else 0.0
        _angles(py, px, phi, count)
        _angles(pt, pz, theta, count)
        _store(planes, base, count, 7, out)


@inline
def _polar(planes: np.ndarray, count: int, pt: Pointer, y: Pointer, phi: Pointer, mass: Pointer) -> None:
    """Fill these rows with the pT, rapidity, azimuth and mass of the loaded momenta."""
    px, py, pz, energy = _four_rows(planes, 0)
    for i in range(whole_vectors(count)):
        pt2 = px[i] * px[i] + py[i] * py[i]
        pt[i], mass[i] = math.sqrt(pt2), math.sqrt(mass_squared(pt2, pz[i], energy[i]))
    for i in range(whole_vectors(count)):
        y[i] = rapidity(px[i] * px[i] + py[i] * py[i], pz[i], energy[i])
    _angles(py, px, phi, count)


@kernel
def _lund(forest: Forest, p: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    pt, y, phi, mass = _four_rows(planes, 4)
    opening, kt, z, _ = _four_rows(planes, 8)
    for tree in range(len(forest.roots)):
        base, count = _load(forest.offsets, tree, p, planes)
        _polar(planes, count, pt, y, phi, mass)
        for i in range(count):
            a, b = forest.children[base + i, 0], forest.children[base + i, 1]
            opening[i] = kt[i] = z[i] = 1.0  # A leaf gets ln 1 = 0.
            if a >= 0:
                opening[i] = math.sqrt((y[a] - y[b]) ** 2 + azimuth_from(phi[a], phi[b]) ** 2)
                kt[i], z[i] = pt[b] * opening[i], pt[b] / (pt[a] + pt[b]) if pt[b] > 0 else 0.0
        root = forest.roots[tree]
        root_pt, root_y, root_phi = pt[root], y[root], phi[root]
        for i in range(whole_vectors(count)):
            pt[i], mass[i] = pt[i] / root_pt if root_pt > 0 else 1.0, 1 + mass[i]
            y[i], phi[i] = y[i] - root_y, azimuth_from(phi[i], root_phi)
        for k in (0, 3, 4, 5, 6):
            _take_logs(_row(planes, 4 + k), count)
        _store(planes, base, count, 7, out)


@kernel
def _lundnet(forest: Forest, p: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    z, opening, psi, mass = _four_rows(planes, 4)
    kt = _row(planes, 8)
    pt, y, phi, across = _four_rows(planes, 9)
    along = _row(planes, 13)
    for tree in range(len(forest.roots)):
        base, count = _load(forest.offsets, tree, p, planes)
        _polar(planes, count, pt, y, phi, mass)
        for i in range(count):
            a, b = forest.children[base + i, 0], forest.children[base + i, 1]
            if a < 0:
                z[i] = opening[i] = mass[i] = kt[i] = 1.0  # A leaf gets ln 1 = 0.
                along[i] = across[i] = 0.0
            else:
                apart, turn = y[a] - y[b], azimuth_from(phi[a], phi[b])
                opening[i] = math.sqrt(apart * apart + turn * turn)
                kt[i], z[i] = pt[b] * opening[i], pt[b] / (pt[a] + pt[b]) if pt[b] > 0 else 0.0
                along[i], across[i] = -apart if turn < 0 else apart, abs(turn)
        _angles(along, across, psi, count)
        for k in (0, 1, 3, 4):
            _take_logs(_row(planes, 4 + k), count)
        _store(planes, base, count, 5, out)
