"""A block's particles as float64 (px, py, pz, E, further values): checking, converting and laying out."""

import numpy as np

from loader.columns import values
from loader.fields.block import allocate
from loader.jit import kernel

# Squares and their products must stay finite.
_MAX_MOMENTUM = 1e30


def planes_of(rows: np.ndarray) -> np.ndarray:
    """Particles as a contiguous (values, particles), which is how they lie when they have just been read."""
    return rows.T if rows.flags.f_contiguous else _transposed(np.ascontiguousarray(rows))


def contiguous(rows: np.ndarray) -> np.ndarray:
    return rows if rows.flags.c_contiguous else _transposed(np.ascontiguousarray(rows.T))


def _transposed(matrix: np.ndarray) -> np.ndarray:
    out = allocate(matrix.shape[::-1], np.float64)
    _transpose(matrix, out)
    return out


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


@kernel
def _transpose(matrix: np.ndarray, out: np.ndarray) -> None:
    """A tile at a time, so that both stay in the cache."""
    height, width = matrix.shape
    for top in range(0, height, 64):
        for left in range(0, width, 64):
            for i in range(np.uintp(top), np.uintp(min(top + 64, height))):
                for j in range(np.uintp(left), np.uintp(min(left + 64, width))):
                    out[j, i] = matrix[i, j]
