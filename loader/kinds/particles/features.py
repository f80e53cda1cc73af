"""Each particle's features: the named sets, and the kernel that orders, cuts and computes them."""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from loader.columns import values
from loader.columns.names import name_list
from loader.errors import listing, warn
from loader.fields.block import FEATURES, Block, Ragged, allocate, longest
from loader.jit import Pointer, brief_kernel, copy_run, inline, kernel, pointer, prefetch
from loader.kinds.constituents.kind import ORIGINS, PARTICLES
from loader.kinds.constituents.momenta import planes_of
from loader.kinds.constituents.naming import Value
from loader.kinds.constituents.vectors import angle, azimuth_from, log, pseudorapidity, total, whole_vectors

VECTORS, POINTS = "vectors", "points"
# Entries of a block as it is read. The first has float32 rows of the features that are read from columns.
# The second has a row for each jet, which is empty, or has its stored pT and E, or its frame: see `frames`.
VALUES, REFERENCE = "values", "reference"

_KINEMATIC = ("log_pt", "log_energy", "log_pt_share", "log_energy_share", "delta_r", "deta", "dphi")
_FLAGS = ("charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")
_CHANGED = {
    value.name: value
    for part in ("d0", "dz")
    for value in (
        Value(f"tanh_{part}val", f"{part}val", np.tanh),
        Value(f"clipped_{part}err", f"{part}err", methodcaller("clip", 0, 1)),
    )
}
SETS = {"kinematic": _KINEMATIC, "jetclass": (*_KINEMATIC[:5], *_FLAGS, *_CHANGED, *_KINEMATIC[5:])}

_COMPUTED = len(_KINEMATIC)
_LIMIT = 5.0  # Standardised features are clipped to this, as in the Particle Transformer.
# Equal pT differs by rounding once it has been turned into px and py, so keys this close are ties.
_TIE = 1 + 1e-14
_TINY = 1e-300


class Choice(NamedTuple):
    """The features' names, and the `wanted` columns that some are read from.

    `sources` has each feature's position in a list of the computed features followed by the wanted ones.
    """

    names: list[str]
    wanted: list[Value]
    sources: np.ndarray


def check(features: Any) -> str | list[str]:
    """A set's name, or a list of names. A list that equals a set's becomes its name, and so is computed."""
    if isinstance(features, str) and features in SETS:
        return features
    if isinstance(features, str) or not hasattr(features, "__iter__") or not len(features):
        raise ValueError(f"features must be one of {tuple(SETS)} or a list of columns, not {features!r}")
    names = name_list(features, "features")
    return next((name for name, listed in SETS.items() if list(listed) == names), names)


def choose(features: str | Sequence[str], is_column: Callable[[str], bool]) -> Choice:
    """Where a name in a list is both a column's and a computed feature's, the column is taken."""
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


def frames(particles: Ragged, scales: np.ndarray) -> np.ndarray:
    """Each jet's stored axis and size relative to its particles' sum, so that they can follow that sum.

    The particles' two further values are deta and dphi, and `scales` has each jet's stored pT and E, or 0.
    A frame is the ratios of those to the sum's, the axis's eta and phi less the sum's, and the sign of deta.
    """
    found = np.empty((len(scales), 5))
    _frames(planes_of(particles.values), particles.offsets, scales, found)
    return found


def compute(block: Block, sources: np.ndarray, most: int | None, listed: bool) -> tuple[Block, np.ndarray]:
    """The features, vectors and points of each jet's `most` hardest particles.

    Also gives the row that each of these had in the block as it was read, if they are to be `listed`.
    """
    (rows, offsets), origins = block[PARTICLES], block.get(ORIGINS)
    ends = truncated(offsets, most)
    widths = {FEATURES: len(sources), VECTORS: 4, POINTS: 2}
    out = {name: allocate((int(ends[-1]), width), np.float32) for name, width in widths.items()}
    chosen = np.empty(int(ends[-1]) if listed else 0, np.int64)
    read = planes_of(block[VALUES].values) if VALUES in block else np.empty((0, 0), np.float32)
    given = planes_of(rows), offsets, block[REFERENCE], read, chosen[:0] if origins is None else origins
    if not _compute(*given, sources, ends, *out.values(), chosen):
        values.require_finite(out[FEATURES], "a feature", ends)
        values.require_finite(out[POINTS], "deta or dphi", ends)
    return {name: Ragged(array, ends) for name, array in out.items()}, chosen


def truncated(offsets: np.ndarray, most: int | None) -> np.ndarray:
    """The offsets once each jet has `most` particles or fewer."""
    return offsets if most is None else _truncated(offsets, most)


@brief_kernel
def _truncated(offsets: np.ndarray, most: int) -> np.ndarray:
    ends = offsets.copy()
    for jet in range(len(ends) - 1):
        ends[jet + 1] = ends[jet] + min(offsets[jet + 1] - offsets[jet], most)
    return ends


@kernel
def _frames(planes: np.ndarray, offsets: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """The axis follows from the first particle's deta and dphi.

    Files differ in whether they mirror deta in jets at negative eta. Whether deta grows with eta shows
    between the first particle and the one that is farthest from it.
    """
    deta, dphi = planes[4], planes[5]
    for jet in range(len(out)):
        first = far = offsets[jet]
        px, py, pz, energy = total(planes, first, offsets[jet + 1])
        pt = math.sqrt(px * px + py * py)
        axis_eta, sign, eta, phi = pseudorapidity(pt, pz), -1.0 if pz < 0 else 1.0, 0.0, 0.0
        if first < offsets[jet + 1]:
            widest = 0.0
            for i in range(first, offsets[jet + 1]):
                gap = abs(deta[np.uintp(i)] - deta[first])
                far, widest = (i, gap) if gap > widest else (far, widest)
            eta = pseudorapidity(math.hypot(planes[0, first], planes[1, first]), planes[2, first])
            step = pseudorapidity(math.hypot(planes[0, far], planes[1, far]), planes[2, far]) - eta
            if far != first:
                sign = -1.0 if step * (deta[far] - deta[first]) < 0 else 1.0
            eta = eta - sign * deta[first] - axis_eta
            phi = azimuth_from(angle(planes[1, first], planes[0, first]) - dphi[first], angle(py, px))
        out[jet, 0] = scales[jet, 0] / pt if scales[jet, 0] > 0 and pt > 0 else 1.0
        out[jet, 1] = scales[jet, 1] / energy if scales[jet, 1] > 0 and energy > 0 else 1.0
        out[jet, 2], out[jet, 3], out[jet, 4] = eta, phi, sign


@inline
def _hardest_first(keys: np.ndarray, order: np.ndarray, count: int) -> None:
    """Sort `keys`, largest first, and `order` with them. Ties stay in ascending `order`.

    It is a Shell sort, which takes only its last pass, an insertion sort, if the keys are nearly in order.
    """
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


@inline
def _prefetch_rows(array: np.ndarray, start: int, stop: int) -> None:
    for i in range(start * array.shape[1], stop * array.shape[1], 16):
        prefetch(array, i)


@inline
def _write_rows(planes: np.ndarray, count: int, rows: Pointer) -> None:
    """Transpose the first `count` columns of `planes`. Four neighbouring stores cost little more than one."""
    width, room = planes.shape
    for k in range(0, width - 3, 4):
        source, target = pointer(planes, k * room), pointer(rows, k)
        for i in range(count):
            a, b, c, d = source[i], source[room + i], source[2 * room + i], source[3 * room + i]
            target[i * width], target[i * width + 1], target[i * width + 2], target[i * width + 3] = (
                a,
                b,
                c,
                d,
            )
    for k in range(width - width % 4, width):
        for i in range(count):
            rows[i * width + k] = planes[k, i]


@inline
def _all_finite(array: np.ndarray, start: int, stop: int) -> bool:
    flat, finite = pointer(array, start * array.shape[1]), True
    for i in range((stop - start) * array.shape[1]):
        finite &= abs(flat[i]) < np.float32(np.inf)
    return finite


@kernel
def _compute(
    planes: np.ndarray,
    offsets: np.ndarray,
    reference: np.ndarray,
    read: np.ndarray,
    origins: np.ndarray,
    sources: np.ndarray,
    ends: np.ndarray,
    features: np.ndarray,
    vectors: np.ndarray,
    points: np.ndarray,
    chosen: np.ndarray,
) -> bool:
    """Whether all is finite. `read` has the planes of `VALUES`. `origins` and `chosen` may be empty."""
    room = whole_vectors(longest(offsets))
    order, p, result = np.empty(room, np.int64), np.ones((5, room)), np.ones((_COMPUTED, room))
    tile = np.empty((len(sources), room), np.float32)
    px, py, pz, energy, pt2 = p[0], p[1], p[2], p[3], p[4]
    log_pt, log_energy, pt_share, energy_share = result[0], result[1], result[2], result[3]
    delta_r, deta, dphi = result[4], result[5], result[6]
    stored, framed, finite = reference.shape[1] == 2, reference.shape[1] == 5, True
    for jet in range(len(ends) - 1):
        base, count = offsets[jet], offsets[jet + 1] - offsets[jet]
        _prefetch_rows(vectors, ends[jet], ends[jet + 1])
        _prefetch_rows(points, ends[jet], ends[jet + 1])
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

        base, count, in_order = ends[jet], ends[jet + 1] - ends[jet], True
        for i in range(count):
            row = np.uintp(order[i])
            for k in range(4):
                p[k, i] = vectors[np.uintp(base + i), k] = planes[k, row]
            if stored:
                deta[i], dphi[i] = planes[4, row], planes[5, row]
            if len(origins):
                order[i] = origins[row]
            in_order &= order[i] == order[0] + i
            if len(chosen):
                chosen[np.uintp(base + i)] = order[i]
        if not stored:
            for i in range(whole_vectors(count)):
                deta[i] = sign * (pseudorapidity(math.sqrt(pt2[i]), pz[i]) - eta)
            for i in range(whole_vectors(count)):
                dphi[i] = azimuth_from(angle(py[i], px[i]), phi)
        # Memory is fetched while the logarithms are computed: the input first, and then the output.
        for k in range(len(read) if count else 0):
            for i in range(order[0], order[0] + count + 16, 16):
                prefetch(read, k * read.shape[1] + i)
        log_jet_pt, log_jet_energy = log(max(jet_pt, _TINY)), log(max(jet_energy, _TINY))
        for i in range(whole_vectors(count)):
            value = 0.5 * log(max(pt2[i], _TINY))
            log_pt[i], pt_share[i] = _standard(value, 1.7, 0.7), _standard(value - log_jet_pt, -4.7, 0.7)
        _prefetch_rows(features, base, base + count)
        for i in range(whole_vectors(count)):
            value = log(max(energy[i], _TINY))
            log_energy[i] = _standard(value, 2.0, 0.7)
            energy_share[i] = _standard(value - log_jet_energy, -4.7, 0.7)
        for i in range(whole_vectors(count)):
            delta_r[i] = _standard(math.sqrt(deta[i] * deta[i] + dphi[i] * dphi[i]), 0.2, 4.0)

        for i in range(count):
            points[np.uintp(base + i), 0], points[np.uintp(base + i), 1] = deta[i], dphi[i]
        for k in range(len(sources)):
            target = pointer(tile, k * room)
            if sources[k] < _COMPUTED:
                computed = pointer(result, sources[k] * room)
                for i in range(whole_vectors(count)):
                    target[i] = computed[i]
            else:
                column = pointer(read, (sources[k] - _COMPUTED) * read.shape[1])
                if in_order and count:
                    copy_run(target, 0, column, order[0], count)
                else:
                    for i in range(count):
                        target[i] = column[order[i]]
        _write_rows(tile, count, pointer(features, base * len(sources)))
        finite &= _all_finite(features, base, base + count) & _all_finite(points, base, base + count)
    return finite
