"""A block's particles as float64 (px, py, pz, E, further values): checking, converting and laying out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loader.columns import values
from loader.fields.block import allocate
from loader.fields.converting import Columns, load
from loader.fields.gathering import transpose
from loader.jit import kernel, pointer

# Squares and their products must stay finite.
_MAX_MOMENTUM = 1e30
_TILE = 1024


def planes_of(rows: np.ndarray) -> np.ndarray:
    """The transpose, in C order. A "plane" is a row of it: one quantity of all particles.

    Particles are read into planes, so the rows of a block need a copy only once they have been gathered.
    """
    if rows.flags.f_contiguous:
        return rows.T
    planes = allocate(rows.shape[::-1], rows.dtype)
    transpose(np.ascontiguousarray(rows), planes, 0)
    return planes


def check_momenta(momenta: np.ndarray, offsets: np.ndarray) -> None:
    if momenta.size and not -_MAX_MOMENTUM < momenta.min() <= momenta.max() < _MAX_MOMENTUM:
        values.require_finite(momenta, "a momentum", offsets)
        values.refuse(np.abs(momenta) >= _MAX_MOMENTUM, f"a momentum is past {_MAX_MOMENTUM:g}", offsets)


def check_particles(momenta: np.ndarray, offsets: np.ndarray) -> None:
    check_momenta(momenta, offsets)
    cause = "a particle has a negative energy; if that marks padding, pad with zeros instead"
    values.refuse(momenta[:, 3] < 0, cause, offsets)


def to_cartesian(planes: np.ndarray, offsets: np.ndarray, last: str) -> None:
    """Turn the first four planes from pT, eta, phi and perhaps the mass or E into px, py, pz, E."""
    pt, eta, phi = planes[:3].copy()
    values.refuse(pt < 0, "a particle's pT is negative", offsets)
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows is refused with the momenta.
        planes[0], planes[1], planes[2] = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
        if last != "energy":
            size = pt * np.cosh(eta)
            planes[3] = np.hypot(size, np.maximum(planes[3], 0)) if last == "mass" else size


@kernel
def is_sound(planes: np.ndarray) -> bool:
    """Whether nothing is NaN or huge, and no energy negative."""
    sound = True
    for k in range(len(planes)):
        least = 0.0 if k == 3 else -0.5 * _MAX_MOMENTUM
        for i in range(planes.shape[1]):
            sound &= (planes[k, i] >= least) & (planes[k, i] < _MAX_MOMENTUM)
    return sound


def checked_planes(
    stored: Sequence[np.ndarray], changed: Mapping[int, np.ndarray], dtype: Any, momenta: bool
) -> np.ndarray | None:
    """These arrays as planes, converted and checked in one pass. `None` if a value needs a closer look.

    One does if it is NaN or huge, or an integer that float32 may round. If the first four arrays are
    `momenta`, so does a negative energy, or a momentum of zero. `changed` has arrays that replace some of the
    stored ones, by position, once those have been checked.
    """
    arrays, first_value = [*stored, *changed.values()], 4 * momenta
    limits = [
        values.EXACT_IN_FLOAT32 if k >= first_value and array.dtype.kind in "iu" else _MAX_MOMENTUM
        for k, array in enumerate(arrays)
    ]
    planes, columns = allocate((len(stored), len(stored[0])), dtype), Columns(arrays)
    places = np.array([*range(len(stored)), *changed])
    return planes if _fill(columns.table, places, np.array(limits, dtype), momenta, planes) else None


@kernel
def _fill(
    table: np.ndarray, places: np.ndarray, limits: np.ndarray, momenta: bool, planes: np.ndarray
) -> bool:
    total, sound = planes.shape[1], True
    for top in range(0, total, _TILE):
        count = min(_TILE, total - top)
        for column in range(len(table)):
            target, limit = pointer(planes, places[column] * total + top), limits[column]
            load(table, column, top, count, target)
            for i in range(count):
                sound &= abs(target[i]) < limit
        if momenta:
            px, py = pointer(planes, top), pointer(planes, total + top)
            pz, energy = pointer(planes, 2 * total + top), pointer(planes, 3 * total + top)
            for i in range(count):
                sound &= ((px[i] != 0) | (py[i] != 0) | (pz[i] != 0)) & (energy[i] >= 0)
        if not sound:
            break
    return sound
