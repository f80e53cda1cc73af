"""The ways in which files with one row a jet lay out its particles."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import store, values
from loader.columns.names import MARKS
from loader.errors import DataError, missing_name
from loader.fields.block import Ragged, allocate, offsets_of
from loader.fields.choosing import Chosen
from loader.files.reader import Reader
from loader.kinds.constituents.events import EventReader, require_same_lengths
from loader.kinds.constituents.momenta import check_particles, checked_planes, is_sound, to_cartesian
from loader.kinds.constituents.naming import CARTESIAN, MASSLESS, Naming, Value

# A store without per-particle labels or kept columns is written in version 1, which earlier releases read.
HOLDS, VERSION = "particles", 2
SAVED_MOMENTA = {name: f"particle.{name}" for name in CARTESIAN}
SAVED_VALUE = "particle.value."

# Electric charges by PDG id. An antiparticle has the negative of both.
_NEUTRAL = (12, 14, 16, 22, 111, 130, 310, 2112)
_CHARGES = {11: -1, 13: -1, 211: 1, 321: 1, 2212: 1, **dict.fromkeys(_NEUTRAL, 0)}


class Slots(NamedTuple):
    """Arrays of one shape, jet after jet: one for each coordinate and value, and which slots are in use."""

    arrays: list[np.ndarray]
    offsets: np.ndarray
    valid: np.ndarray | None = None


class Layout(ABC):
    """Reads `columns` into float64 rows (px, py, pz, E, and the wanted values), a run for each jet.

    Attributes:
        coordinates: what the first three or four of the slots' arrays hold, such as `CARTESIAN`.
        sources: for messages, the column that each array comes from.
        valid: the column that says which slots are in use, if any.
        mass: that of every particle, if the coordinates have neither mass nor energy.
    """

    columns: list[str]
    coordinates: Sequence[str]
    sources: list[str]
    wanted: Sequence[Value] = ()
    valid: str | None = None
    mass = 0.0

    @abstractmethod
    def slots(self, table: pa.Table) -> Slots: ...

    def value(self, number: int, stored: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """One of the wanted values, from what the real slots hold."""
        change = self.wanted[number].change
        return change(stored) if change else stored

    def read(self, table: pa.Table, refuse_empty: bool) -> Ragged:
        """Particles of zero momentum are left out, wherever they stand."""
        return self.read_apart(table, 0, refuse_empty)[0]

    def read_apart(self, table: pa.Table, count: int, refuse_empty: bool = False) -> tuple[Ragged, Ragged]:
        """As `read`, but the last `count` values come in rows of their own, as float32."""
        slots = self.slots(table)
        if found := self._in_one_pass(slots, count, refuse_empty):
            return Ragged(found[0].T, slots.offsets), Ragged(found[1].T, slots.offsets)
        planes, offsets = self._step_by_step(slots, refuse_empty)
        wide, narrow = np.split(planes, [len(planes) - count])
        return Ragged(wide.T, offsets), Ragged(values.as_float32(narrow).T, offsets)

    def _in_one_pass(self, slots: Slots, count: int, refuse_empty: bool) -> tuple[np.ndarray, ...] | None:
        """The two sets of planes, if the lists are Cartesian and nothing is to be left out or refused."""
        arrays, offsets, valid = slots
        if valid is not None or self.coordinates[0] == "pt" or arrays[0].ndim > 1:
            return None
        if refuse_empty and not np.diff(offsets).all():
            return None

        def planes(start: int, stop: int, dtype: Any) -> np.ndarray | None:
            changes = ((k, value.change) for k, value in enumerate(self.wanted, 4) if start <= k < stop)
            changed = {k - start: change(arrays[k]) for k, change in changes if change}
            return checked_planes(arrays[start:stop], changed, dtype, momenta=start == 0)

        border = len(arrays) - count
        if (wide := planes(0, border, np.float64)) is None:
            return None
        narrow = planes(border, len(arrays), np.float32) if count else np.empty((0, offsets[-1]), np.float32)
        return None if narrow is None else (wide, narrow)

    def _step_by_step(self, slots: Slots, refuse_empty: bool) -> tuple[np.ndarray, np.ndarray]:
        """The planes and offsets of any slots. This finds and names what is wrong with them."""
        arrays, offsets, valid = slots
        given, polar = len(self.coordinates), self.coordinates[0] == "pt"
        real = self._moving(arrays)
        if refuse_empty:
            reached = np.flatnonzero(real if polar else real | (arrays[3] != 0)).searchsorted(offsets)
            values.refuse(reached[1:] == reached[:-1], "the jet has no particles")
        if valid is not None:
            real &= valid
        if real.ndim > 1 or not real.all():
            arrays, offsets = [array[real] for array in arrays], np.flatnonzero(real).searchsorted(offsets)
        # Converting could hide a NaN or infinity, so check those arrays now, and the rest in one pass below.
        changed = [given + k for k, value in enumerate(self.wanted) if value.change]
        self._require_finite(arrays, range(len(arrays)) if polar else changed, offsets)
        planes = allocate((4 + len(arrays) - given, len(arrays[0])), np.float64)
        for k, array in enumerate(arrays[:given]):
            planes[k] = array
        for k, array in enumerate(arrays[given:]):
            values.refuse(values.inexact(array), values.too_large(self.sources[given + k]), offsets)
            planes[4 + k] = self.value(k, array, offsets)
        if self.mass:
            planes[3] = self.mass
        if polar:
            to_cartesian(planes, offsets, "mass" if self.mass else self.coordinates[-1])
        if not is_sound(planes):
            self._require_finite(arrays, range(len(arrays)), offsets)
            check_particles(planes[:4].T, offsets)
        return planes, offsets

    def real_slots(self, table: pa.Table) -> Chosen:
        """The slots that `read` takes."""
        arrays, offsets, valid = self.slots(table)
        return Chosen.of(offsets, self._moving(arrays) if valid is None else self._moving(arrays) & valid)

    def _moving(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Which slots have a momentum that is not zero."""
        if self.coordinates[0] == "pt":
            return arrays[0] != 0
        return (arrays[0] != 0) | (arrays[1] != 0) | (arrays[2] != 0)

    def _require_finite(self, arrays: list[np.ndarray], which: Sequence[int], offsets: np.ndarray) -> None:
        for name, array in ((self.sources[k], arrays[k]) for k in which):
            if not values.all_finite(array):
                advice = "; if that marks unused slots, name their mask in valid=" * (self.valid is None)
                values.refuse(np.isnan(array), f"a value of {name!r} is NaN{advice}", offsets)
                values.refuse(np.isinf(array), f"a value of {name!r} is infinite", offsets)


def find(reader: Reader, naming: Naming, wanted: Sequence[Value]) -> Layout:
    """The public data sets are known by their columns, unless the user has named the particles."""
    if saved_recipe(reader) is not None and not naming.columns:
        return Saved(reader, naming, wanted)
    if not (naming.columns or naming.particles or naming.valid):
        if reader.has("E_0", "PX_0"):
            return _Numbered(reader, wanted)
        if _has_slots_of_four(reader, "X"):
            return _EnergyFlow(reader, wanted)
        if _has_slots_of_four(reader, "particle_features") and not naming.complete(reader):
            return JetNet(reader, wanted)
    if not (naming.columns or naming.particles or reader.has("part_px")) and reader.has("tracks/valid"):
        naming = replace(naming, particles="tracks")
    return Lists(reader, naming, wanted)


def saved_recipe(reader: Reader) -> dict[str, Any] | None:
    """How a store of particles was made. `None` for any other file."""
    found = store.saved(reader)
    if found is None or found.holds != HOLDS:
        return None
    if found.made.get("version") != (VERSION if "followers" in found.made else 1):
        raise DataError(
            f"{reader.name}: the particles were saved in format version {found.made.get('version')!r}, and "
            f"this level-loader reads up to version {VERSION}. Upgrade level-loader."
        )
    return found.made


class Lists(Layout):
    """A list column for each coordinate and value. The lists may be of a fixed size."""

    def __init__(self, reader: Reader, naming: Naming, wanted: Sequence[Value]) -> None:
        named = naming.momenta(reader)
        momentum = next(iter(named.values()))
        self.mass = naming.mass
        others = [naming.column_of(reader, value, momentum) for value in wanted]
        self.coordinates, self.sources = list(named), [*named.values(), *others]
        self.wanted = [value.read_from(column) for value, column in zip(wanted, others, strict=True)]
        masks = [f"{naming.particles}{mark}valid" for mark in MARKS] if naming.particles else []
        self.valid = next(filter(reader.has, masks), None)
        if naming.valid:
            self.valid = naming.column_of(reader, Value.of(naming.valid), momentum)
        self.columns = [*self.sources, *filter(None, [self.valid])]
        for name in self.columns:
            kind = values.plain(values.numeric_field(reader, name, "particles").type)
            if not values.is_list(kind) or values.is_list(kind.value_type):
                raise DataError(f"{reader.name}: column {name!r} must hold a list of numbers for each jet")
        if isinstance(events := reader.stored, EventReader):
            inputs = reader.inputs([*named.values(), *filter(None, [self.valid])])
            if all(events.is_of_events(events.resolve(name)) for name in inputs):
                raise DataError(
                    f"{reader.name}: column {self.sources[0]!r} has the particles of a whole event, and "
                    "nothing ties them to its jets. Name their collection in particles=, and in index= the "
                    "one whose jetIdx and pFCandsIdx do that."
                )

    def slots(self, table: pa.Table) -> Slots:
        masked = self.valid is not None
        lists = [values.ragged(table[name], name, masked and name != self.valid) for name in self.columns]
        offsets = lists[0].offsets
        for name, found in zip(self.columns[1:], lists[1:], strict=True):
            require_same_lengths(self.columns[0], offsets, name, found.offsets)
        arrays = [found.values for found in lists]
        return Slots(arrays[:-1], offsets, arrays[-1] > 0) if masked else Slots(arrays, offsets)


class Saved(Lists):
    """What `Particles.save` wrote. Values are stored by name, with their `change` already applied."""

    def __init__(self, reader: Reader, naming: Naming, wanted: Sequence[Value]) -> None:
        held = [name.removeprefix(SAVED_VALUE) for name in reader.names if name.startswith(SAVED_VALUE)]
        found = []
        for value in wanted:
            spelt = [prefix + name for name in (value.name, value.stem) for prefix in ("", "part_")]
            if (name := next((name for name in spelt if name in held), None)) is None:
                if not reader.has(value.name):
                    raise missing_name(reader.name, "saved per-particle value", value.name, held)
                found.append(value)
            else:
                found.append(Value(SAVED_VALUE + name, SAVED_VALUE + name, value.read_from(name).change))
        super().__init__(reader, replace(naming, columns=SAVED_MOMENTA), found)


class _Numbered(Layout):
    """The Top Tagging set: the columns E_0, PX_0, PY_0, PZ_0, E_1 and so on, with zeros in unused slots."""

    coordinates = CARTESIAN

    def __init__(self, reader: Reader, wanted: Sequence[Value]) -> None:
        _offered(reader, wanted, [])
        parts = ("PX", "PY", "PZ", "E")
        slots = takewhile(lambda slot: any(reader.has(f"{part}_{slot}") for part in parts), count())
        self.columns = [f"{part}_{slot}" for slot in slots for part in parts]
        self.sources = [f"{part}_*" for part in parts]
        for name in self.columns:
            values.numeric_field(reader, name, "particles")

    def slots(self, table: pa.Table) -> Slots:
        wide = np.array([values.numbers(table[name], name) for name in self.columns])
        return _rectangular([wide[k::4].T for k in range(4)])


class _EnergyFlow(Layout):
    """X, of shape (jets, slots, 4): pT, rapidity, azimuth and PDG id of massless particles."""

    coordinates = MASSLESS

    def __init__(self, reader: Reader, wanted: Sequence[Value]) -> None:
        self._names = _offered(reader, wanted, ["pid", "charge", "abs_charge", "muon"])
        self.columns, self.sources = ["X"], ["X"] * (3 + len(wanted))

    def slots(self, table: pa.Table) -> Slots:
        slots = values.numbers(table["X"], "X")
        return _rectangular([slots[:, :, min(k, 3)] for k in range(len(self.sources))])

    def value(self, number: int, stored: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        name, size = self._names[number], np.abs(stored)
        if name in ("pid", "muon"):
            return stored if name == "pid" else size == 13
        cause = "a particle's PDG id is not one whose charge is known"
        values.refuse(~np.isin(size, list(_CHARGES)), cause, offsets)
        charge = np.sign(stored) * np.select([size == code for code in _CHARGES], list(_CHARGES.values()))
        return charge if name == "charge" else np.abs(charge)


class JetNet(Layout):
    """particle_features, of shape (jets, slots, 4): eta, phi and pT relative to the jet, and a mask."""

    coordinates = MASSLESS

    def __init__(self, reader: Reader, wanted: Sequence[Value]) -> None:
        offered = ["deta", "dphi", "ptrel"]
        self.wanted = wanted
        self._places = [2, 0, 1, *map(offered.index, _offered(reader, wanted, offered))]
        self.columns, self.sources = ["particle_features"], ["particle_features"] * len(self._places)

    def slots(self, table: pa.Table) -> Slots:
        slots = values.numbers(table[self.columns[0]], self.columns[0])
        return _rectangular([slots[:, :, k] for k in self._places])._replace(valid=slots[:, :, 3] > 0)


def _has_slots_of_four(reader: Reader, name: str) -> bool:
    return reader.has(name) and (values.fixed_shape(reader.field(name).type) or ())[1:] == (4,)


def _offered(reader: Reader, wanted: Sequence[Value], offered: list[str]) -> list[str]:
    names = [value.name.removeprefix("part_") for value in wanted]
    for name in names:
        if name not in offered:
            raise missing_name(reader.name, "per-particle value", name, offered)
    return names


def _rectangular(arrays: list[np.ndarray]) -> Slots:
    jets, slots = arrays[0].shape
    return Slots(arrays, offsets_of(np.full(jets, slots)))
