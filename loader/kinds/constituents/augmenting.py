"""Random changes to a jet's particles, made anew each time that it is delivered."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self, cast

import numpy as np

from loader.columns.kind import is_beside
from loader.errors import DataError, RowError
from loader.fields.block import IDS, Block, Ragged, allocate, is_header, longest, offsets_of
from loader.fields.scaling import Scaling
from loader.jit import inline, kernel
from loader.kinds.constituents.kind import ORIGINS, PARTICLES, JetKind
from loader.kinds.constituents.momenta import check_momenta, check_particles, planes_of
from loader.kinds.constituents.vectors import (
    angle,
    azimuth_from,
    cos_sin,
    exp,
    log,
    mass_squared,
    rapidity,
    total,
    whole_vectors,
)
from loader.kinds.dataset import ColumnDataset
from loader.order.random import below, example_keys
from loader.runtime.source import Source

Function = Callable[[np.ndarray, np.random.Generator], Any]

# However wide the smearing, a particle keeps its direction.
_LEAST_FACTOR = 0.01
_MAX_RAPIDITY = 30.0


class JetDataset(ColumnDataset):
    """A dataset whose examples are jets, given as particles."""

    _steps: tuple["_Step", ...] = ()

    def augmented(
        self,
        rotate: bool = False,
        reflect: bool = False,
        smear: float = 0.0,
        drop: float = 0.0,
        function: Function | None = None,
    ) -> Self:
        """A view whose particles change at random in training, before features and clustering.

        The changes follow from the seed, epoch, id and repeat alone. Validation, `fit_scaler`, `save`,
        `batch` and `dataset[i]` see the jets as stored. A further call adds its changes after these.

        Args:
            rotate: turn the jet about its axis, in rapidity and azimuth, by a uniform angle.
            reflect: mirror half of the jets in the azimuth of their axis.
            smear: the width of a Gaussian factor about 1 on each particle's momentum, from 0 to 1.
            drop: each particle's chance to be left out. The hardest always stays.
            function: `function(momenta, rng)` gets one jet's float64 (n, 4) px, py, pz and E, and a numpy
                `Generator`, and returns new momenta. It comes last, and rows of zeros are left out. If the
                particles have other values too, it must keep the number and order of the rows.
        """
        for name, flag in (("rotate", rotate), ("reflect", reflect)):
            if np.ndim(flag) or flag not in (False, True):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        for name, number in (("smear", smear), ("drop", drop)):
            if isinstance(number, bool) or not isinstance(number, Real) or not 0 <= float(number) <= 1:
                raise ValueError(f"{name} must be a number from 0 to 1, not {number!r}")
        if function is not None and not callable(function):
            raise TypeError(f"function must be a function of momenta and a generator, not {function!r}")
        if rotate or reflect or smear or function is not None:
            self._check_augmenting()
        view = copy.copy(self)
        if rotate or reflect or smear or drop or function is not None:
            step = _Step(bool(rotate), bool(reflect), float(smear), float(drop), function)
            view._steps = (*self._steps, step)
        return view

    def _check_augmenting(self) -> None:
        """Warn of features that will not change with the momenta."""

    def _details(self) -> list[str]:
        return [*super()._details(), *["augmented"] * bool(self._steps)]

    def _source(self, scaler: Scaling | None, training: bool) -> Source:
        """Augmented blocks hold only particles. Features and trees are made after each random change."""
        source = super()._source(scaler, training)
        if not (training and self._steps):
            return source
        kind = cast(JetKind, self._kind)
        augment = partial(_augmented, kind, self._steps, source.scale)
        return self._decoding_with(source, kind.decode_for_augmenting)._replace(augment=augment)


class _Step(NamedTuple):
    rotate: bool
    reflect: bool
    smear: float
    drop: float
    function: Function | None


def _augmented(
    kind: JetKind,
    steps: Sequence[_Step],
    scale: Callable[[Block], Block] | None,
    block: Block,
    rng_keys: np.ndarray,
) -> Block:
    particles, origins = block[PARTICLES], None
    by_row = kind.needs_origins or particles.values.shape[1] > 4
    changes: list[Callable[[Ragged], tuple[Ragged, np.ndarray]]] = []
    for number, step in enumerate(steps):
        if step.rotate or step.reflect or step.smear or step.drop:
            changes.append(partial(_changed, step, example_keys(number, rng_keys, 0)))
        if step.function is not None:
            changes.append(partial(_by_function, step.function, by_row, example_keys(number, rng_keys, 1)))
    try:
        for change in changes:
            particles, kept = change(particles)
            if kind.needs_origins:
                origins = kept if origins is None else origins[kept]
        made = kind.made_from({**block, PARTICLES: particles, ORIGINS: origins})
    except RowError as error:
        raise DataError(f"{kind.place(block[IDS][error.row])}, augmented: {error}") from None
    header = {name: entry for name, entry in block.items() if is_header(name) or is_beside(name)}
    return header | (made if scale is None else scale(made))


def _changed(step: _Step, rng_keys: np.ndarray, particles: Ragged) -> tuple[Ragged, np.ndarray]:
    """The particles after the built-in changes, and the row that each had before."""
    planes, offsets = planes_of(particles.values), particles.offsets
    kept, ends = allocate((planes.shape[1],), np.int64), np.zeros(len(offsets), np.int64)
    _choose(planes, offsets, rng_keys, step.drop, kept, ends)
    out = allocate((len(planes), int(ends[-1])), np.float64)
    _change(planes, offsets, rng_keys, step.rotate, step.reflect, step.smear, kept, ends, out)
    check_momenta(out[3], ends)  # No component that has changed is larger than the energy.
    return Ragged(out.T, ends), kept[: ends[-1]]


def _by_function(
    function: Function, by_row: bool, rng_keys: np.ndarray, particles: Ragged
) -> tuple[Ragged, np.ndarray]:
    """As `_changed`, for a user's function. If other values go `by_row`, it must keep the rows in place."""
    rows, offsets = particles
    jets = []
    for jet, (start, stop) in enumerate(pairwise(offsets.tolist())):
        momenta = rows[start:stop, :4].copy()
        if stop > start:
            momenta = np.asarray(function(momenta, np.random.default_rng(rng_keys[jet])))
        if momenta.ndim != 2 or momenta.shape[1] != 4 or momenta.dtype.kind not in "iuf":
            found = f"{momenta.dtype} {momenta.shape}"
            raise RowError(jet, f"the function must return momenta of shape (n, 4), not {found}")
        if by_row and len(momenta) != stop - start:
            raise RowError(
                jet,
                f"the function returned {len(momenta)} particles for {stop - start}, whose other values go "
                "by row; to leave one out, make its momentum zero",
            )
        jets.append(momenta)
    changed, offsets = np.concatenate(jets, dtype=np.float64), offsets_of([len(jet) for jet in jets])
    check_particles(changed, offsets)
    real = np.flatnonzero(changed[:, :3].any(axis=1))
    changed = np.column_stack([changed, rows[:, 4:]]) if rows.shape[1] > 4 else changed
    return Ragged(changed[real], real.searchsorted(offsets)), real


@inline
def _uniform(rng_key: int, position: int) -> float:
    """A random number in (0, 1).

    Positions 0 and 1 rotate and reflect a jet. Each particle then has one to drop it, and two to smear it.
    """
    return (below(2**52, rng_key, position) + 0.5) * 2.0**-52


@inline
def _turn(p: np.ndarray, count: int, axis_y: float, axis_phi: float, turn: float, mirror: float) -> None:
    """Mirror and turn the particles about an axis, in the plane of rapidity `y` and azimuth.

    Each keeps its pT and mass, and one along the beam stays where it is. `p` has the four planes of the
    momenta, and two of scratch space.
    """
    px, py, pz, energy, y, phi = p[0], p[1], p[2], p[3], p[4], p[5]
    cos, sin = cos_sin(turn)
    for i in range(whole_vectors(count)):
        y[i] = rapidity(px[i] * px[i] + py[i] * py[i], pz[i], energy[i]) - axis_y
    for i in range(whole_vectors(count)):
        phi[i] = mirror * azimuth_from(angle(py[i], px[i]), axis_phi)
    for i in range(whole_vectors(count)):
        y[i], phi[i] = axis_y + cos * y[i] - sin * phi[i], axis_phi + sin * y[i] + cos * phi[i]
    for i in range(whole_vectors(count)):
        y[i] = exp(min(max(y[i], -_MAX_RAPIDITY), _MAX_RAPIDITY))
    for i in range(whole_vectors(count)):  # pz = mT sinh y, and E = mT cosh y.
        pt2 = px[i] * px[i] + py[i] * py[i]
        half_mt, inverse = 0.5 * math.sqrt(pt2 + mass_squared(pt2, pz[i], energy[i])), 1 / y[i]
        pz[i] = half_mt * (y[i] - inverse) if pt2 > 0 else pz[i]
        energy[i] = half_mt * (y[i] + inverse) if pt2 > 0 else energy[i]
    for i in range(whole_vectors(count)):
        pt, (along, across) = math.sqrt(px[i] * px[i] + py[i] * py[i]), cos_sin(phi[i])
        px[i], py[i] = pt * along, pt * across


@inline
def _smear(p: np.ndarray, count: int, width: float, rng_key: int) -> None:
    """Each particle keeps its direction and mass. Gaussians come from the Box-Muller transform."""
    px, py, pz, energy, size, phase = p[0], p[1], p[2], p[3], p[4], p[5]
    for i in range(count):
        size[i], phase[i] = _uniform(rng_key, 3 * i + 3), _uniform(rng_key, 3 * i + 4)
    for i in range(whole_vectors(count)):
        size[i] = math.sqrt(-2 * log(size[i])) * cos_sin(2 * math.pi * phase[i])[0]
    for i in range(whole_vectors(count)):
        factor, pt2 = max(1 + width * size[i], _LEAST_FACTOR), px[i] * px[i] + py[i] * py[i]
        energy[i] = math.sqrt(factor**2 * (pt2 + pz[i] * pz[i]) + mass_squared(pt2, pz[i], energy[i]))
        px[i], py[i], pz[i] = factor * px[i], factor * py[i], factor * pz[i]


@kernel
def _choose(
    planes: np.ndarray,
    offsets: np.ndarray,
    rng_keys: np.ndarray,
    drop: float,
    kept: np.ndarray,
    ends: np.ndarray,
) -> None:
    """List in `kept` the particles that are not dropped, and put their offsets in `ends`."""
    end = 0
    for jet in range(len(rng_keys)):
        base, count, rng_key = offsets[jet], offsets[jet + 1] - offsets[jet], rng_keys[jet]
        hardest, most = 0, -1.0
        for i in range(count):
            pt2 = planes[0, np.uintp(base + i)] ** 2 + planes[1, np.uintp(base + i)] ** 2
            hardest, most = (i, pt2) if pt2 > most else (hardest, most)
        for i in range(count):
            kept[np.uintp(end)] = base + i
            end += (i == hardest) | (_uniform(rng_key, 3 * i + 2) >= drop)
        ends[jet + 1] = end


@kernel
def _change(
    planes: np.ndarray,
    offsets: np.ndarray,
    rng_keys: np.ndarray,
    rotate: bool,
    reflect: bool,
    smear: float,
    kept: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the `kept` particles to `out`. A jet's axis is that of all its particles, dropped ones too."""
    p = np.ones((6, whole_vectors(longest(ends))))
    for jet in range(len(rng_keys)):
        base, count, rng_key = ends[jet], ends[jet + 1] - ends[jet], rng_keys[jet]
        for k in range(4):
            for i in range(count):
                p[k, i] = planes[k, np.uintp(kept[np.uintp(base + i)])]
        for k in range(6):  # The loops run on to a whole vector, where leftovers could be slow denormals.
            for i in range(np.uintp(count), np.uintp(whole_vectors(count))):
                p[k, i] = 0.5
        px, py, pz, energy = total(planes, offsets[jet], offsets[jet + 1])
        turn = 2 * math.pi * _uniform(rng_key, 0) if rotate else 0.0
        mirror = -1.0 if reflect and _uniform(rng_key, 1) < 0.5 else 1.0
        if (rotate or mirror < 0) and px * px + py * py > 0:
            _turn(p, count, rapidity(px * px + py * py, pz, energy), angle(py, px), turn, mirror)
        if smear > 0:
            _smear(p, count, smear, rng_key)
        for k in range(4):
            for i in range(count):
                out[k, np.uintp(base + i)] = p[k, i]
    for k in range(4, len(planes)):
        for i in range(out.shape[1]):
            out[k, i] = planes[k, np.uintp(kept[i])]
