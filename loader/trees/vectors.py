"""Coordinates of a four-momentum (px, py, pz, E), for use inside kernels."""

import math

from loader.engine.jit import inline

# The rapidity of a massless particle along the beam is this plus |pz|, as in FastJet.
_BEAM_RAPIDITY = 1e5


@inline
def mass_squared(pt2: float, pz: float, energy: float) -> float:
    """Rounding leaves many particles with E just below |p|, so a negative value is taken as 0."""
    return max((energy + pz) * (energy - pz) - pt2, 0.0)


@inline
def rapidity(pt2: float, pz: float, energy: float) -> float:
    ratio = (pt2 + mass_squared(pt2, pz, energy)) / (energy + abs(pz)) ** 2
    size = -0.5 * math.log(ratio) if 0.0 < ratio < math.inf else _BEAM_RAPIDITY + abs(pz)
    return size if pz >= 0.0 else -size


@inline
def azimuth(px: float, py: float) -> float:
    """In (-pi, pi], and 0 along the beam. Adding zero turns -0.0 into 0.0."""
    return math.atan2(py + 0.0, px + 0.0)


@inline
def azimuth_from(phi: float, origin: float) -> float:
    difference = phi - origin
    if difference > math.pi:
        return difference - 2 * math.pi
    return difference + 2 * math.pi if difference <= -math.pi else difference
