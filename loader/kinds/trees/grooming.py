"""Soft drop and the cut on kt, for trees as `cluster` makes them: with the harder child left."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from loader.fields.block import Block, Ragged, allocate, longest
from loader.jit import inline, kernel
from loader.kinds.constituents.vectors import angle, azimuth_from, rapidity
from loader.kinds.trees.clustering import cluster
from loader.kinds.trees.forest import Forest


class SoftDrop(NamedTuple):
    z_cut: float
    beta: float
    r0: float

    @classmethod
    def of(cls, given: Any, radius: float | None) -> "SoftDrop":
        numbers = list(given) if isinstance(given, tuple | list) else []
        if len(numbers) == 2:
            numbers.append(radius or 1.0)
        if len(numbers) == 3 and all(isinstance(x, Real) and math.isfinite(x) for x in numbers):
            found = cls(*map(float, numbers))
            if found.z_cut >= 0 and found.r0 > 0:
                return found
        raise ValueError(
            f"soft_drop must be (z_cut, beta) or (z_cut, beta, R0), such as (0.1, 0), not {given!r}"
        )


def soft_dropped(
    particles: Ragged, algorithm: str, radius: float | None, options: SoftDrop
) -> tuple[Forest, np.ndarray, Block | None]:
    """Like `cluster`, for the particles that survive soft drop on the Cambridge/Aachen tree.

    That tree itself only gets a lower root. It keeps the dropped nodes until `pruned`, and has no level form.
    """
    if algorithm != "ca" and radius is not None:
        particles, radius = _leaves(*cluster(particles, algorithm, radius)[:2]), None
    forest, sums, _ = cluster(particles, "ca", radius)
    _lower_roots(forest, sums, options)
    return (forest, sums, None) if algorithm == "ca" else cluster(_leaves(forest, sums), algorithm, None)


def pruned(forest: Forest, sums: np.ndarray, kt_min: float) -> tuple[Forest, np.ndarray]:
    """The trees in preorder, without the softer side of splits below `kt_min`; and the nodes' old rows."""
    children, rows = allocate(forest.children.shape, np.int64), allocate((len(sums),), np.int64)
    ends = np.zeros_like(forest.offsets)
    _prune(forest, sums, kt_min, children, rows, ends)
    return Forest(children[: ends[-1]], ends, np.zeros_like(forest.roots)), rows[: ends[-1]]


def _leaves(forest: Forest, sums: np.ndarray) -> Ragged:
    """The particles under the roots, in preorder."""
    forest, rows = pruned(forest, sums, 0.0)
    leaves = np.flatnonzero(forest.children[:, 0] < 0)
    return Ragged(sums.take(rows.take(leaves), 0), leaves.searchsorted(forest.offsets))


@inline
def _split(p: np.ndarray, a: int, b: int) -> tuple[float, float, float]:
    """The pT of two nodes, and their distance."""
    hard, soft = p[a, 0] ** 2 + p[a, 1] ** 2, p[b, 0] ** 2 + p[b, 1] ** 2
    along = rapidity(hard, p[a, 2], p[a, 3]) - rapidity(soft, p[b, 2], p[b, 3])
    turn = azimuth_from(angle(p[a, 1], p[a, 0]), angle(p[b, 1], p[b, 0]))
    return math.sqrt(hard), math.sqrt(soft), math.sqrt(along * along + turn * turn)


@kernel
def _lower_roots(forest: Forest, p: np.ndarray, options: SoftDrop) -> None:
    """Move each root down the harder branch, to the first split that passes the soft drop condition."""
    children, offsets, roots = forest
    z_cut, beta, r0 = options
    for tree in range(len(roots)):
        base, node = offsets[tree], roots[tree]
        while children[base + node, 0] >= 0:
            hard, soft, opening = _split(p, base + children[base + node, 0], base + children[base + node, 1])
            if soft > z_cut * (opening / r0) ** beta * (hard + soft):
                break
            node = children[base + node, 0]
        roots[tree] = node


@kernel
def _prune(
    forest: Forest, p: np.ndarray, kt_min: float, out: np.ndarray, rows: np.ndarray, ends: np.ndarray
) -> None:
    children, offsets, roots = forest
    # The stack of a depth-first search: nodes to visit, each with the entry of `out` that is to point at it.
    waiting, entries = np.empty(longest(offsets) + 1, np.int64), np.empty(longest(offsets) + 1, np.int64)
    for tree in range(len(roots)):
        base, end, depth = offsets[tree], ends[tree], 1
        waiting[0], entries[0] = roots[tree], -1
        while depth:
            depth -= 1
            row, entry = base + waiting[depth], entries[depth]
            while kt_min > 0 and children[row, 0] >= 0:
                _, soft, opening = _split(p, base + children[row, 0], base + children[row, 1])
                if soft * opening >= kt_min:
                    break
                row = base + children[row, 0]
            if entry >= 0:
                out[entry // 2, entry % 2] = end - ends[tree]
            rows[end], out[end, 0], out[end, 1] = row, -1, -1
            if children[row, 0] >= 0:
                waiting[depth], entries[depth] = children[row, 1], 2 * end + 1
                waiting[depth + 1], entries[depth + 1] = children[row, 0], 2 * end
                depth += 2
            end += 1
        ends[tree + 1] = end
