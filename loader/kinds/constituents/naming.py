"""Which columns hold a jet's particles: the user's keywords, and the names that are found without them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from loader.columns import values
from loader.columns.formulas import is_formula
from loader.columns.items.description import check_collections
from loader.columns.names import MARKS, groups_of, is_whole_name
from loader.errors import missing_name
from loader.files.reader import Reader
from loader.recipe import Code

CARTESIAN = ("px", "py", "pz", "energy")
MASSLESS = ("pt", "eta", "phi")

_COORDINATES = (CARTESIAN, (*MASSLESS, "mass"), (*MASSLESS, "energy"), MASSLESS)
_SPELLINGS = {"e": "energy", "m": "mass"}
_SPELT = [CARTESIAN, (*CARTESIAN[:3], "e"), *((*MASSLESS, last) for last in ("mass", "m", "energy", "e"))]
# The column behind each value whose name differs from it.
_STEMS = {"abs_charge": "charge", "muon": "isMuon"}
_OTHER_NAMES = (
    "If the particles have other names, give them in columns=. If a row is an event, name its collections in "
    "jets=, particles= and index=. Items without momenta go into the collections= of a Table."
)


def _with_prefix(prefix: str, spellings: Sequence[Sequence[str]]) -> list[dict[str, str]]:
    return [{_SPELLINGS.get(name, name): prefix + name for name in names} for names in spellings]


ATLAS = dict(zip(_COORDINATES[2], (f"fjet_clus_{name}" for name in (*MASSLESS, "E")), strict=True))
# The first of these sets that a file has in full is used.
_USUAL = [
    *(
        named
        for polar in (_SPELT[2:4], _SPELT[4:])
        for prefix in ("part_", "")
        for named in _with_prefix(prefix, [*_SPELT[:2], *polar])
    ),
    dict(zip(CARTESIAN, ("x", "y", "z", "t"), strict=True)),  # The vector package's.
    dict(zip(_COORDINATES[1], ("rho", "eta", "phi", "tau"), strict=True)),
    dict(zip(_COORDINATES[2], ("rho", "eta", "phi", "t"), strict=True)),
    ATLAS,
]
# A column of each layout that is found without being named.
LIKELY = ["part_px", "part_pt", "E_0", "X", "px", "pt", "fjet_clus_pt", "particle_features", "tracks/pt"]


class Value(NamedTuple):
    """A number that each particle has beside its momentum. It is the column `stem`, after any `change`."""

    name: str
    stem: str
    change: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def of(cls, name: str) -> "Value":
        return cls(name, _STEMS.get(name, name), np.abs if name == "abs_charge" else None)

    def read_from(self, column: str) -> "Value":
        """A column that is named for the changed value, such as `part_tanh_d0val`, is not changed again."""
        changed = column.endswith(self.name) and self.name not in (self.stem, *_STEMS)
        return self._replace(change=None) if changed else self


@dataclass(frozen=True)
class Naming:
    """The keywords that say where the particles are. `columns` maps coordinates to column names.

    `mass` is one for all particles, and `indexed` has the prefix and index of each collection with `index=`.
    """

    columns: dict[str, str] | None = None
    valid: str | None = None
    jets: str | None = None
    particles: str | None = None
    index: str | None = None
    mass: float = 0.0
    indexed: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, columns: Any, define: Any, collections: Any, **names: str | None) -> tuple["Naming", Any]:
        """Check the keywords. Also returns `define`, extended by any formulas that `columns` has."""
        for keyword, name in names.items():
            if name is not None and not isinstance(name, str):
                raise TypeError(f"{keyword} must be a name, not {name!r}")
        if names["index"] and not (names["jets"] and names["particles"]):
            raise ValueError(
                'index needs jets and particles, as in jets="FatJet", particles="PFCands", '
                'index="FatJetPFCands"'
            )
        described = check_collections(collections).items()
        indexed = tuple((each._prefix or name, each._index) for name, each in described if each._index)
        mass = 0.0
        if columns is not None:
            columns, formulas, mass = _checked(columns)
            define = {**(define or {}), **formulas}
        return cls(columns, **names, mass=mass, indexed=indexed), define

    def keywords(self) -> dict[str, Any]:
        """The inverse of `of`, for a recipe."""
        columns: Any = self.columns and {
            **{key: Code() if name.startswith("columns[") else name for key, name in self.columns.items()},
            **({"mass": self.mass} if self.mass else {}),
        }
        return {"columns": columns, **{k: getattr(self, k) for k in ("valid", "jets", "particles", "index")}}

    def ties(self) -> list[tuple[str, str]]:
        """Each collection that an index ties to the jets, with that index."""
        return [*([(self.particles, self.index)] if self.particles and self.index else []), *self.indexed]

    def choices(self) -> list[dict[str, str]]:
        """The sets of list columns that may be the momenta."""
        if self.columns:
            return [self.columns]
        if self.particles:
            spellings = [*_SPELT, MASSLESS]
            return [named for mark in MARKS for named in _with_prefix(self.particles + mark, spellings)]
        return _USUAL

    def likely(self, wanted: Sequence[Value]) -> list[str]:
        """The columns that may come into use. The first that a file has tells which rows are jets."""
        first = [] if self.columns or self.particles else LIKELY
        momenta = (name for named in self.choices() for name in named.values())
        others = (name for value in wanted for name in self.spellings(value))
        return list(dict.fromkeys([*first, *momenta, *others, *filter(None, [self.valid])]))

    def spellings(self, value: Value) -> list[str]:
        prefixes = [name + mark for name in (self.particles, self.index) if name for mark in MARKS]
        return [prefix + name for name in (value.name, value.stem) for prefix in (*prefixes, "", "part_")]

    def complete(self, reader: Reader) -> dict[str, str]:
        """The first of the `choices` that a file has in full. It is empty if there is none."""
        return next((named for named in self.choices() if reader.has(*named.values())), {})

    def momenta(self, reader: Reader) -> dict[str, str]:
        """If no set is complete, the error names a column of the one that is most nearly so."""
        named = self.complete(reader) or max(self.choices(), key=lambda c: sum(map(reader.has, c.values())))
        for name in named.values():
            if not reader.has(name):
                advice = "" if self.columns else _OTHER_NAMES
                raise missing_name(reader.name, "column", name, reader.names, advice)
        return named

    def list_column(self, reader: Reader, names: Sequence[str], momentum: str) -> str | None:
        """The first of these that holds lists, unless it is a short name in another collection."""
        lists = (
            name
            for name in names
            if len(reader.fitting(name)) == 1 and values.is_list(reader.field(name).type)
        )
        return next((name for name in lists if not _is_foreign(reader, name, momentum)), None)

    def column_of(self, reader: Reader, value: Value, momentum: str) -> str:
        """A value's column. One that holds no lists is returned too, for the caller to refuse."""
        if found := self.list_column(reader, self.spellings(value), momentum):
            return found
        advice = "Other columns can be made into it with define=."
        if len(reader.fitting(value.stem)) == 1 and _is_foreign(reader, value.stem, momentum):
            owner = min(groups_of(reader, value.stem), key=len)
            advice = f"That of {owner!r} belongs to other items; read those with collections=."
        elif reader.has(value.stem):
            return value.stem
        raise missing_name(reader.name, "column", value.stem, reader.names, advice)


def _is_foreign(reader: Reader, name: str, momentum: str) -> bool:
    """Whether a short name finds a column only in another record or group than the momenta's."""
    ours, theirs = groups_of(reader, momentum), groups_of(reader, name)
    return bool(ours and theirs) and ours.isdisjoint(theirs) and not is_whole_name(reader, name)


def _checked(columns: Any) -> tuple[dict[str, str], dict[str, Any], float]:
    """A user's `columns=` by standard coordinate names, the formulas in it, and any constant mass."""
    if isinstance(columns, Mapping):
        given = {_SPELLINGS.get(str(key).lower(), str(key).lower()): name for key, name in columns.items()}
        constant = isinstance(given.get("mass"), Real) and 0 <= given["mass"] < math.inf
        mass = float(given.pop("mass")) if constant else 0.0
        formulas = {f"columns[{key}]": value for key, value in given.items() if is_formula(value)}
        named = {key: f"columns[{key}]" if is_formula(value) else value for key, value in given.items()}
        for coordinates in _COORDINATES:
            if (
                named.keys() == set(coordinates)
                and (not mass or coordinates is MASSLESS)
                and all(isinstance(name, str) for name in named.values())
            ):
                return {coordinate: named[coordinate] for coordinate in coordinates}, formulas, mass
    raise ValueError(
        f"columns must be a dict from {CARTESIAN}, or from {MASSLESS} with 'mass', with 'energy' or "
        'alone, to your columns, such as {"pt": "PF_pt", "eta": "PF_eta", "phi": "PF_phi", "mass": "PF_m"}, '
        f"not {columns!r}"
    )
