"""Coordinates of a four-momentum (px, py, pz, E), for use inside kernels.

The logarithm, the exponential and the circular functions are written out, without branches, because a loop
that calls the C library's cannot be vectorised. All are good to 1e-14.
"""

import math

import numpy as np

from loader.jit import inline

# The rapidity of a massless particle along the beam is this plus |pz|, as in FastJet.
_BEAM_RAPIDITY = 1e5
_TINY = 1e-300
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TAN_1, _TAN_2, _TAN_3 = (math.tan(k * math.pi / 16) for k in (1, 2, 3))


@inline
def whole_vectors(count: int) -> int:
    """Short loops run on to a multiple of the vector length, since a scalar tail costs as much again."""
    return (count + 15) & ~15


@inline
def _odd_series(z: float) -> float:
    """The sum of z^k / (2k + 1), for |z| below 0.04."""
    z2 = z * z
    z4 = z2 * z2
    low = (1 / 3 + z * (1 / 5)) + z2 * (1 / 7 + z * (1 / 9))
    middle = (1 / 11 + z * (1 / 13)) + z2 * (1 / 15 + z * (1 / 17))
    return 1 + z * (low + z4 * (middle + z4 * (1 / 19 + z * (1 / 21))))


@inline
def log(x: float) -> float:
    """For x from 1e-300 up. With x = m 2^e and m near 1, ln m is 2 artanh((m - 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    return np.int32(exponent) * math.log(2) + 2 * s * _odd_series(s * s)


@inline
def angle(y: float, x: float) -> float:
    """atan2 in (-pi, pi], and 0 at the origin. The series starts from the nearest multiple of pi / 8."""
    low, high = min(abs(x), abs(y)), max(abs(x), abs(y))
    past_1, past_3 = low > _TAN_1 * high, low > _TAN_3 * high
    tangent = 1.0 if past_3 else _TAN_2 if past_1 else 0.0
    t = (low - tangent * high) / max(high + tangent * low, _TINY)
    result = (math.pi / 4 if past_3 else math.pi / 8 if past_1 else 0.0) + t * _odd_series(-t * t)
    result = math.pi / 2 - result if abs(y) > abs(x) else result
    result = math.pi - result if x < 0 else result
    return -result if y < 0 else result


@inline
def _cosh_and_sinhc(z: float) -> tuple[float, float]:
    """cosh x and sinh(x) / x for z = x^2, and so cos x and sin(x) / x for z = -x^2. For |z| below 0.7."""
    even = 1 / 40320 + z * (1 / 3628800 + z * (1 / 479001600 + z * (1 / 87178291200 + z / 20922789888000)))
    odd = 1 / 362880 + z * (1 / 39916800 + z * (1 / 6227020800 + z * (1 / 1307674368000)))
    return (
        1 + z * (1 / 2 + z * (1 / 24 + z * (1 / 720 + z * even))),
        1 + z * (1 / 6 + z * (1 / 120 + z * (1 / 5040 + z * odd))),
    )


@inline
def exp(x: float) -> float:
    """For |x| up to 700."""
    twos = np.rint(x * (1 / math.log(2)))
    rest = x - twos * math.log(2)
    even, odd = _cosh_and_sinhc(rest * rest)
    return (even + rest * odd) * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)


@inline
def cos_sin(x: float) -> tuple[float, float]:
    quarter = (x - 2 * math.pi * np.rint(x * (0.5 / math.pi))) * 0.25
    cos, sin = _cosh_and_sinhc(-quarter * quarter)
    cos, sin = cos * cos - (quarter * sin) ** 2, 2 * cos * quarter * sin
    return cos * cos - sin * sin, 2 * cos * sin


@inline
def pseudorapidity(pt: float, pz: float) -> float:
    """0 along the beam."""
    size = log((math.sqrt(pt * pt + pz * pz) + abs(pz)) / pt)
    return math.copysign(size, pz) if pt > 0 else 0.0


@inline
def total(p: np.ndarray, start: int, stop: int) -> tuple[float, float, float, float]:
    """The sum of a run of the momenta in `p`, which has a row for each coordinate."""
    px = py = pz = energy = 0.0
    for i in range(np.uintp(start), np.uintp(stop)):
        px, py, pz, energy = px + p[0, i], py + p[1, i], pz + p[2, i], energy + p[3, i]
    return px, py, pz, energy


@inline
def mass_squared(pt2: float, pz: float, energy: float) -> float:
    """Rounding leaves many particles with E just below |p|, so a negative value is taken as 0."""
    return max((energy + pz) * (energy - pz) - pt2, 0.0)


@inline
def rapidity(pt2: float, pz: float, energy: float) -> float:
    ratio = (pt2 + mass_squared(pt2, pz, energy)) / ((energy + abs(pz)) * (energy + abs(pz)))
    size = -0.5 * log(ratio)
    size = size if (ratio > _TINY) & (ratio < math.inf) else _BEAM_RAPIDITY + abs(pz)
    return size if pz >= 0.0 else -size


@inline
def azimuth_from(phi: float, origin: float) -> float:
    difference = phi - origin
    difference = difference - 2 * math.pi if difference > math.pi else difference
    return difference + 2 * math.pi if difference <= -math.pi else difference
