"""Each particle's features: the named sets, and the kernel that orders, cuts and computes them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loader.columns.names import name_list
from loader.errors import listing, warn
from loader.fields.block import FEATURES, Block, Ragged, allocate, longest, offsets_of
from loader.jit import inline, kernel
from loader.kinds.constituents.momenta import planes_of
from loader.kinds.constituents.naming import Value
from loader.kinds.constituents.vectors import angle, azimuth_from, log, pseudorapidity, total, whole_vectors

VECTORS, POINTS = "vectors", "points"

_KINEMATIC = ("log_pt", "log_energy", "log_pt_share", "log_energy_share", "delta_r", "deta", "dphi")
_FLAGS = ("charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")
_UNIT = partial(np.clip, a_min=0, a_max=1)
_CHANGED = {
    value.name: value
    for part in ("d0", "dz")
    for value in (
        Value(f"tanh_{part}val", f"{part}val", np.tanh),
        Value(f"clipped_{part}err", f"{part}err", _UNIT),
    )
}
SETS = {"kinematic": _KINEMATIC, "jetclass": (*_KINEMATIC[:5], *_FLAGS, *_CHANGED, *_KINEMATIC[5:])}

_COMPUTED = len(_KINEMATIC)
_LIMIT = 5.0
# Equal pT differs by rounding once it has been turned into px and py, so keys this close are ties.
_TIE = 1 + 1e-14
_TINY = 1e-300


class Choice(NamedTuple):
    """`sources` has, for each of `names`, its place among the computed features followed by `wanted`."""

    names: list[str]
    wanted: list[Value]
    sources: np.ndarray


def check(features: Any) -> str | list[str]:
    """The list of a set's features is that set, whatever columns a file has by those names."""
    if isinstance(features, str) and features in SETS:
        return features
    if isinstance(features, str) or not hasattr(features, "__iter__") or not len(features):
        raise ValueError(f"features must be one of {tuple(SETS)} or a list of columns, not {features!r}")
    names = name_list(features, "features")
    return next((name for name, listed in SETS.items() if list(listed) == names), names)


def choose(features: str | Sequence[str], is_column: Callable[[str], bool]) -> Choice:
    """In a list, a column goes before a computed feature of its name."""
    names = list(SETS[features] if isinstance(features, str) else features)
    wanted: list[Value] = []
    sources = []
    for name in names:
        ours = isinstance(features, str) or not is_column(name)
        if ours and name in _KINEMATIC:
            sources.append(_KINEMATIC.index(name))
        else:
            sources.append(_COMPUTED + len(wanted))
            wanted.append(_CHANGED[name] if ours and name in _CHANGED else Value.of(name))
    hidden = [value.name for value in wanted if value.name in _KINEMATIC]
    if hidden and len(wanted) < len(names):
        warn(
            f"These features are read from columns of their names, and not computed as the others are: "
            f"{listing(hidden)}. To say so, name the columns with their prefix."
        )
    return Choice(names, wanted, np.array(sources, np.int64))


def with_next_value(choice: Choice) -> np.ndarray:
    """`sources` with one more feature: the value that follows those that are wanted."""
    return np.append(choice.sources, _COMPUTED + len(choice.wanted))


def frames(particles: Ragged, scales: np.ndarray) -> np.ndarray:
    """What a file says of its jets, relative to their particles' sum, so that it can follow that sum.

    The particles' last two values are deta and dphi, and `scales` has each jet's pT and E, or 0. A frame is
    the ratios of those to the sum's, the axis's eta and phi from the sum's, and the sign that deta has.
    """
    found = np.empty((len(scales), 5))
    _frames(planes_of(particles.values), particles.offsets, scales, found)
    return found


def compute(particles: Ragged, reference: np.ndarray, sources: np.ndarray, most: int | None) -> Block:
    """`reference` has a row for each jet: nothing, its stored pT and E, or its frame."""
    counts = np.diff(particles.offsets)
    ends = offsets_of(counts if most is None else np.minimum(counts, most))
    widths = {FEATURES: len(sources), VECTORS: 4, POINTS: 2}
    out = {name: allocate((int(ends[-1]), width), np.float32) for name, width in widths.items()}
    _compute(planes_of(particles.values), particles.offsets, reference, sources, ends, *out.values())
    return {name: Ragged(array, ends) for name, array in out.items()}


@kernel
def _frames(planes: np.ndarray, offsets: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    deta, dphi = len(planes) - 2, len(planes) - 1
    for jet in range(len(out)):
        first = far = offsets[jet]
        px, py, pz, energy = total(planes, first, offsets[jet + 1])
        pt = math.sqrt(px * px + py * py)
        axis_eta, sign, eta, phi = pseudorapidity(pt, pz), -1.0 if pz < 0 else 1.0, 0.0, 0.0
        if first < offsets[jet + 1]:
            for i in range(first, offsets[jet + 1]):
                if abs(planes[deta, i] - planes[deta, first]) > abs(planes[deta, far] - planes[deta, first]):
                    far = i
            eta = pseudorapidity(math.hypot(planes[0, first], planes[1, first]), planes[2, first])
            step = pseudorapidity(math.hypot(planes[0, far], planes[1, far]), planes[2, far]) - eta
            if far != first:  # Files differ in whether they mirror jets at negative eta.
                sign = -1.0 if step * (planes[deta, far] - planes[deta, first]) < 0 else 1.0
            eta = eta - sign * planes[deta, first] - axis_eta
            phi = azimuth_from(angle(planes[1, first], planes[0, first]) - planes[dphi, first], angle(py, px))
        out[jet, 0] = scales[jet, 0] / pt if scales[jet, 0] > 0 and pt > 0 else 1.0
        out[jet, 1] = scales[jet, 1] / energy if scales[jet, 1] > 0 and energy > 0 else 1.0
        out[jet, 2], out[jet, 3], out[jet, 4] = eta, phi, sign


@inline
def _hardest_first(keys: np.ndarray, order: np.ndarray, count: int) -> None:
    """Shell's sort, which is quick on what is nearly in order. Ties keep theirs."""
    gap, descents = 1, 0
    for i in range(1, count):
        descents += keys[i] > keys[i - 1] * _TIE
    while 9 * gap < count and (4 * descents > count or count > 256):
        gap = 3 * gap + 1
    while gap and descents:
        for i in range(gap, count):
            key, row, j = keys[i], order[i], i
            while j >= gap and (
                keys[j - gap] * _TIE < key or (keys[j - gap] <= key * _TIE and order[j - gap] > row)
            ):
                keys[j], order[j] = keys[j - gap], order[j - gap]
                j -= gap
            keys[j], order[j] = key, row
        gap //= 3


@inline
def _standard(value: float, centre: float, factor: float) -> float:
    return min(max((value - centre) * factor, -_LIMIT), _LIMIT)


@kernel
def _compute(
    planes: np.ndarray,
    offsets: np.ndarray,
    reference: np.ndarray,
    sources: np.ndarray,
    ends: np.ndarray,
    features: np.ndarray,
    vectors: np.ndarray,
    points: np.ndarray,
) -> None:
    room = whole_vectors(longest(offsets))
    order, p, result = np.empty(room, np.int64), np.ones((5, room)), np.ones((_COMPUTED, room))
    px, py, pz, energy, pt2 = p[0], p[1], p[2], p[3], p[4]
    log_pt, log_energy, pt_share, energy_share = result[0], result[1], result[2], result[3]
    delta_r, deta, dphi = result[4], result[5], result[6]
    stored, framed = reference.shape[1] == 2, reference.shape[1] == 5
    for jet in range(len(ends) - 1):
        base, count = offsets[jet], offsets[jet + 1] - offsets[jet]
        jet_px, jet_py, jet_pz, jet_energy = total(planes, base, base + count)
        jet_pt = math.sqrt(jet_px * jet_px + jet_py * jet_py)
        eta, phi, sign = pseudorapidity(jet_pt, jet_pz), angle(jet_py, jet_px), -1.0 if jet_pz < 0 else 1.0
        if stored:
            jet_pt = reference[jet, 0] if reference[jet, 0] > 0 else jet_pt
            jet_energy = reference[jet, 1] if reference[jet, 1] > 0 else jet_energy
        elif framed:
            jet_pt, jet_energy = jet_pt * reference[jet, 0], jet_energy * reference[jet, 1]
            eta, phi, sign = eta + reference[jet, 2], azimuth_from(phi, -reference[jet, 3]), reference[jet, 4]
        for i in range(count):
            row = np.uintp(base + i)
            order[i], pt2[i] = base + i, planes[0, row] * planes[0, row] + planes[1, row] * planes[1, row]
        _hardest_first(pt2, order, count)

        base, count = ends[jet], ends[jet + 1] - ends[jet]
        for i in range(count):
            row = np.uintp(order[i])
            for k in range(4):
                p[k, i] = vectors[np.uintp(base + i), k] = planes[k, row]
            if stored:
                deta[i], dphi[i] = planes[len(planes) - 2, row], planes[len(planes) - 1, row]
        if not stored:
            for i in range(whole_vectors(count)):
                deta[i] = sign * (pseudorapidity(math.sqrt(pt2[i]), pz[i]) - eta)
            for i in range(whole_vectors(count)):
                dphi[i] = azimuth_from(angle(py[i], px[i]), phi)
        log_jet_pt, log_jet_energy = log(max(jet_pt, _TINY)), log(max(jet_energy, _TINY))
        for i in range(whole_vectors(count)):
            value = 0.5 * log(max(pt2[i], _TINY))
            log_pt[i], pt_share[i] = _standard(value, 1.7, 0.7), _standard(value - log_jet_pt, -4.7, 0.7)
        for i in range(whole_vectors(count)):
            value = log(max(energy[i], _TINY))
            log_energy[i] = _standard(value, 2.0, 0.7)
            energy_share[i] = _standard(value - log_jet_energy, -4.7, 0.7)
        for i in range(whole_vectors(count)):
            delta_r[i] = _standard(math.sqrt(deta[i] * deta[i] + dphi[i] * dphi[i]), 0.2, 4.0)
        for i in range(count):
            points[np.uintp(base + i), 0], points[np.uintp(base + i), 1] = deta[i], dphi[i]
        for k in range(len(sources)):
            if sources[k] < _COMPUTED:
                source = np.uintp(sources[k])
                for i in range(count):
                    features[np.uintp(base + i), k] = result[source, i]
            else:
                source = np.uintp(sources[k] - _COMPUTED + 4)
                for i in range(count):
                    features[np.uintp(base + i), k] = planes[source, np.uintp(order[i])]
