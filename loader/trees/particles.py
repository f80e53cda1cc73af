"""The ways in which files lay out a jet's particles."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.formulas import is_formula
from loader.engine.block import Ragged, allocate, offsets_of
from loader.errors import DataError, missing_name
from loader.files.reader import Reader

_CARTESIAN = ("px", "py", "pz", "energy")
_POLAR = ("pt", "eta", "phi", "mass")
_COORDINATES = (_CARTESIAN, _POLAR, (*_POLAR[:3], "energy"), _POLAR[:3])
_SPELLINGS = {"e": "energy", "m": "mass"}
# Of those that a file has whole, the first is used. The last are the vector package's.
_USUAL_NAMES = [
    *(
        {_SPELLINGS.get(name, name): prefix + name for name in names}
        for last in (("mass", "m"), ("energy", "e"))
        for prefix in ("part_", "")
        for names in (_CARTESIAN, (*_CARTESIAN[:3], "e"), (*_POLAR[:3], last[0]), (*_POLAR[:3], last[1]))
    ),
    dict(zip(_CARTESIAN, ("x", "y", "z", "t"), strict=True)),
    dict(zip(_POLAR, ("rho", "eta", "phi", "tau"), strict=True)),
    dict(zip(_COORDINATES[2], ("rho", "eta", "phi", "t"), strict=True)),
]
# A column of each layout that is found without being named.
LIKELY = ["part_px", "part_pt", "E_0", "X", "px", "pt"]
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


def check_names(columns: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """A user's `columns=`, by our names for the coordinates and in their order; and the formulas in it."""
    if isinstance(columns, Mapping):
        given = {_SPELLINGS.get(str(key).lower(), str(key).lower()): name for key, name in columns.items()}
        if isinstance(given.get("mass"), Real) and given["mass"] == 0:
            del given["mass"]
        formulas = {f"columns[{key}]": value for key, value in given.items() if is_formula(value)}
        named = {key: f"columns[{key}]" if is_formula(value) else value for key, value in given.items()}
        for coordinates in _COORDINATES:
            if named.keys() == set(coordinates) and all(isinstance(name, str) for name in named.values()):
                return {coordinate: named[coordinate] for coordinate in coordinates}, formulas
    raise ValueError(
        f"columns must be a dict from {_CARTESIAN}, or from {_POLAR[:3]} with 'mass', with 'energy' or "
        'alone, to your columns, such as {"pt": "PF_pt", "eta": "PF_eta", "phi": "PF_phi", "mass": "PF_m"}, '
        f"not {columns!r}"
    )


def find_particles(reader: Reader, named: dict[str, str] | None, extra: Sequence[str]) -> Particles:
    if named:
        return _Lists(reader, named, extra)
    if reader.has("E_0", "PX_0"):
        return _Numbered(reader, extra)
    if reader.has("X") and (values.fixed_shape(reader.field("X").type) or ())[1:] == (4,):
        return _EnergyFlow(reader, extra)
    # The nearest to complete, so that the error for a missing column names the right one.
    usual = max(_USUAL_NAMES, key=lambda usual: sum(map(reader.has, usual.values())))
    for name in usual.values():
        if not reader.has(name):
            advice = "If the particles have other names, give them in columns=."
            raise missing_name(reader.name, "column", name, reader.names, advice)
    return _Lists(reader, usual, extra)


class _Lists(Particles):
    """A list column for each coordinate.

    Zero momenta are padding at the end of a list, and anywhere in lists of a fixed size.
    """

    def __init__(self, reader: Reader, named: dict[str, str], extra: Sequence[str]) -> None:
        names = list(named.values())
        self.columns = [*names, *(_extra_column(reader, name) for name in extra)]
        # Where each column goes in a row. Massless particles leave the fourth place at zero.
        self._places = [*range(len(names)), *range(4, 4 + len(extra))]
        self._width = 4 + len(extra)
        self._absolute = [4 + i for i, name in enumerate(extra) if name == "abs_charge"]
        self._polar = "pt" in named
        self._has_energy = "energy" in named
        for name in self.columns:
            kind = values.plain(values.numeric_field(reader, name, "particles").type)
            if not values.is_list(kind) or values.is_list(kind.value_type):
                raise DataError(f"{reader.name}: column {name!r} must hold a list of numbers for each jet")
        self._padded = values.fixed_shape(reader.field(names[0]).type) is not None

    def read(self, table: pa.Table) -> Ragged:
        lists = [values.ragged(table[name], name) for name in self.columns]
        offsets = lists[0].offsets
        rows = allocate((int(offsets[-1]), self._width), np.float64)
        if 3 not in self._places:
            rows[:, 3] = 0
        for k, name, found in zip(self._places, self.columns, lists, strict=True):
            values.refuse(
                found.offsets[1:] != offsets[1:],
                f"the lists {self.columns[0]!r} and {name!r} differ in length",
            )
            values.require_finite(found.values, f"a value of {name!r}", offsets)
            rows[:, k] = np.abs(found.values) if k in self._absolute else found.values
        momentum = 1 if self._polar else 4  # The columns that are all zero in padding.
        if self._padded:
            slots = rows.reshape(len(table), -1, self._width)
            rows, offsets = _real(slots, slots[:, :, :momentum].any(axis=2))
        elif len(rows) and not rows[offsets[1:] - 1, :momentum].any(axis=1).all():
            rows, offsets = _without_trailing_zeros(rows, offsets, momentum)
        if self._polar:
            _to_cartesian(rows, offsets, self._has_energy)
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


def _to_cartesian(rows: np.ndarray, offsets: np.ndarray, has_energy: bool = False) -> None:
    """Turn the first four columns from (pT, eta, phi, mass or E) into (px, py, pz, E)."""
    pt, eta, phi, mass = rows[:, :4].T.copy()
    values.refuse(pt < 0, "a particle's pT is negative", offsets)
    with np.errstate(over="ignore", invalid="ignore"):  # What overflows is refused with the momenta.
        rows[:, 0], rows[:, 1], rows[:, 2] = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
        if not has_energy:
            rows[:, 3] = np.hypot(pt * np.cosh(eta), np.maximum(mass, 0))
