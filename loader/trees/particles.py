"""The ways in which files lay out a jet's particles."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.engine.block import Ragged, allocate, offsets_of
from loader.errors import DataError, missing_name
from loader.files.reader import Reader

_CARTESIAN = ("px", "py", "pz", "energy")
_POLAR = ("pt", "eta", "phi", "mass")
_SPELLINGS = {"e": "energy", "m": "mass"}
_USUAL_NAMES = [
    (prefix, names)
    for prefix in ("part_", "")
    for names in (_CARTESIAN, (*_CARTESIAN[:3], "e"), _POLAR, (*_POLAR[:3], "m"))
]
_CHARGES = {
    11: -1,
    13: -1,
    211: 1,
    321: 1,
    2212: 1,
    **dict.fromkeys([12, 14, 16, 22, 111, 130, 310, 2112], 0),
}


class Particles(ABC):
    """Reads `columns` into float64 rows (px, py, pz, E, and the extra values), a run for each jet."""

    columns: list[str]

    @abstractmethod
    def read(self, table: pa.Table) -> Ragged: ...


def check_names(columns: Mapping[str, str]) -> dict[str, str]:
    """A user's `columns=`, by our names for the coordinates and in their order."""
    if isinstance(columns, Mapping):
        named = {_SPELLINGS.get(str(key).lower(), str(key).lower()): name for key, name in columns.items()}
        for coordinates in (_CARTESIAN, _POLAR):
            if named.keys() == set(coordinates):
                return {coordinate: named[coordinate] for coordinate in coordinates}
    raise ValueError(
        f"columns must be a dict from {_CARTESIAN} or from {_POLAR} to your columns, such as "
        f'{{"pt": "PF_pt", "eta": "PF_eta", "phi": "PF_phi", "mass": "PF_mass"}}, not {columns!r}'
    )


def find_particles(reader: Reader, named: dict[str, str] | None, extra: Sequence[str]) -> Particles:
    if named:
        return _Lists(reader, list(named.values()), "pt" in named, extra)
    if reader.has("E_0", "PX_0"):
        return _Numbered(reader, extra)
    if reader.has("X") and (values.fixed_shape(reader.field("X").type) or ())[1:] == (4,):
        return _EnergyFlow(reader, extra)
    # The nearest to complete, so that the error for a missing column names the right one.
    prefix, names = max(_USUAL_NAMES, key=lambda usual: sum(reader.has(usual[0] + name) for name in usual[1]))
    try:
        return _Lists(reader, [prefix + name for name in names], "pt" in names, extra)
    except DataError as error:
        if reader.has(*(prefix + name for name in names)):
            raise
        raise DataError(f"{error}. If the particles have other names, give them in columns=.") from None


class _Lists(Particles):
    """A list column for each coordinate.

    Zero momenta are padding at the end of a list, and anywhere in lists of a fixed size.
    """

    def __init__(self, reader: Reader, names: list[str], polar: bool, extra: Sequence[str]) -> None:
        self.columns = [*names, *(_extra_column(reader, name) for name in extra)]
        self._absolute = [4 + i for i, name in enumerate(extra) if name == "abs_charge"]
        self._polar = polar
        for name in self.columns:
            kind = values.plain(values.numeric_field(reader, name, "particles").type)
            if not values.is_list(kind) or values.is_list(kind.value_type):
                raise DataError(f"{reader.name}: column {name!r} must hold a list of numbers for each jet")
        self._padded = values.fixed_shape(reader.field(names[0]).type) is not None

    def read(self, table: pa.Table) -> Ragged:
        lists = [values.ragged(table[name], name) for name in self.columns]
        offsets = lists[0].offsets
        rows = allocate((int(offsets[-1]), len(lists)), np.float64)
        for k, (name, found) in enumerate(zip(self.columns, lists, strict=True)):
            values.refuse(
                found.offsets[1:] != offsets[1:],
                f"the lists {self.columns[0]!r} and {name!r} differ in length",
            )
            values.require_finite(found.values, f"a value of {name!r}", offsets)
            rows[:, k] = np.abs(found.values) if k in self._absolute else found.values
        momentum = 1 if self._polar else 4  # The columns that are all zero in padding.
        if self._padded:
            slots = rows.reshape(len(table), -1, len(lists))
            rows, offsets = _real(slots, slots[:, :, :momentum].any(axis=2))
        elif len(rows) and not rows[offsets[1:] - 1, :momentum].any(axis=1).all():
            rows, offsets = _without_trailing_zeros(rows, offsets, momentum)
        if self._polar:
            _to_cartesian(rows, offsets)
        return Ragged(rows, offsets)


class _Numbered(Particles):
    """The Top Tagging set: the columns E_0, PX_0, PY_0, PZ_0, E_1 and so on, with zeros in unused slots."""

    def __init__(self, reader: Reader, extra: Sequence[str]) -> None:
        if extra:
            raise missing_name(reader.name, "per-particle value", extra[0], [])
        parts = ("PX", "PY", "PZ", "E")
        slots = takewhile(lambda slot: any(reader.has(f"{part}_{slot}") for part in parts), count())
        self.columns = [f"{part}_{slot}" for slot in slots for part in parts]
        for name in self.columns:
            values.numeric_field(reader, name, "particles")

    def read(self, table: pa.Table) -> Ragged:
        wide = np.array([values.numbers(table[name], name) for name in self.columns])
        slots = wide.T.reshape(len(table), -1, 4)
        return _real(slots, wide.reshape(-1, 4, len(table)).any(axis=1).T)


class _EnergyFlow(Particles):
    """X, of shape (jets, slots, 4): pT, rapidity, azimuth and PDG id of massless particles."""

    def __init__(self, reader: Reader, extra: Sequence[str]) -> None:
        self.columns = ["X"]
        self._extra = [name.removeprefix("part_") for name in extra]
        offered = ("pid", "charge", "abs_charge", "muon")
        for name in self._extra:
            if name not in offered:
                raise missing_name(reader.name, "per-particle value", name, offered)

    def read(self, table: pa.Table) -> Ragged:
        slots = values.numbers(table["X"], "X")
        values.require_finite(slots, "a value of 'X'")
        rows, offsets = _real(slots, slots[:, :, 0] != 0)
        pid = rows[:, 3].copy()
        rows[:, 3] = 0
        _to_cartesian(rows, offsets)
        return Ragged(
            np.column_stack([rows, *(_from_pid(name, pid, offsets) for name in self._extra)]), offsets
        )


def _from_pid(name: str, pid: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    if name in ("pid", "muon"):
        return pid if name == "pid" else np.abs(pid) == 13
    values.refuse(
        ~np.isin(np.abs(pid), list(_CHARGES)), "a particle's PDG id is not one whose charge is known", offsets
    )
    charge = np.sign(pid) * np.select([np.abs(pid) == code for code in _CHARGES], list(_CHARGES.values()))
    return charge if name == "charge" else np.abs(charge)


def _extra_column(reader: Reader, name: str) -> str:
    stem = {"abs_charge": "charge", "muon": "isMuon"}.get(name, name)
    candidates = (name, f"part_{name}", stem, f"part_{stem}")
    return next((c for c in candidates if reader.has(c) and values.is_list(reader.field(c).type)), name)


def _real(slots: np.ndarray, real: Any) -> Ragged:
    return Ragged(slots[real].astype(np.float64, order="C", copy=False), offsets_of(real.sum(axis=1)))


def _without_trailing_zeros(rows: np.ndarray, offsets: np.ndarray, momentum: int) -> Ragged:
    reached = offsets_of(np.count_nonzero(rows[:, :momentum], axis=1))
    real = reached[:-1] < np.repeat(reached[offsets[1:]], np.diff(offsets))
    return Ragged(rows[real], offsets_of(real)[offsets])


def _to_cartesian(rows: np.ndarray, offsets: np.ndarray) -> None:
    """Turn the first four columns from (pT, eta, phi, mass) into (px, py, pz, E)."""
    pt, eta, phi, mass = rows[:, :4].T.copy()
    values.refuse(pt < 0, "a particle's pT is negative", offsets)
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows is refused with the momenta.
        rows[:, 0], rows[:, 1], rows[:, 2] = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
        rows[:, 3] = np.hypot(pt * np.cosh(eta), np.maximum(mass, 0))
