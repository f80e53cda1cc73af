"""Files with one row an event, read as if they had one row a jet."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from loader.columns import values
from loader.columns.items.columns import flattened, lengths_of
from loader.columns.names import JET_INDEX, item_index, member, members
from loader.errors import DataError, RowError, warn
from loader.fields.block import offsets_of
from loader.files.cursor import Cursor, tables
from loader.files.file import File
from loader.files.formats import NESTED, Formats, open_file
from loader.files.memory import from_object, to_arrow
from loader.files.reader import Reader, Scan
from loader.kinds.constituents.naming import Naming

JET_IN_EVENT = "jet_in_event"

_WINDOW = 1024  # The running count of jets is kept for every so many events, in `_marks`.
_PARTICLE_INDEX = ("pFCandsIdx", "pfCandIdx")


class _Per(Enum):
    """What a column has an entry for, within its event."""

    EVENT = auto()
    JET = auto()
    PARTICLE = auto()
    PAIR = auto()


class _Tie(NamedTuple):
    """The two columns of an index collection that number each entry's jet and item."""

    jets: str
    items: str


def openers(naming: Naming) -> tuple[Formats, Callable[[Any], Reader]]:
    """The formats, and the opener of data in memory. Their readers have one row a jet."""

    def from_file(opener: Callable[[File, str | None], Reader], file: File, member: str | None) -> Reader:
        # These formats cannot be read gzipped, and `open_file` raises the error that says so.
        return _by_jet(open_file(file, member, NESTED) if file.gzipped else opener(file, member), naming)

    formats = {suffix: partial(from_file, opener) for suffix, opener in NESTED.items()}
    return formats, lambda data: _by_jet(from_object(data), naming)


def _by_jet(reader: Reader, naming: Naming) -> Reader:
    """The reader itself if its rows are jets, or else an `EventReader` around it."""
    if naming.jets and naming.particles and not naming.index:
        usual = naming.jets + naming.particles
        naming = replace(naming, index=usual) if members(reader, usual) else naming
    momenta = list(naming.complete(reader).values())
    nested = bool(momenta) and _depth(reader, reader.fitting(momenta[0])[0]) == 2
    if not naming.jets:
        naming = replace(naming, indexed=())
        return EventReader(reader, naming, reader.resolve(momenta[0])) if nested else reader
    if not naming.ties() and not nested:  # Formulas may yet make the momenta out of lists of lists.
        if not all(_depth(reader, name) for name in members(reader, naming.jets, required=True)):
            return reader
        if all(_depth(reader, name) < 2 for name in reader.names):
            raise DataError(
                f"{reader.name}: it has one row an event, but no lists of lists. Name the particles in "
                "particles=, and in index= the collection whose jetIdx and pFCandsIdx tie them to the jets."
            )
    counter = _counter(reader, naming.jets)
    for collection, index in naming.ties():
        _warn_of_other_jets(reader, naming.jets, collection, index)
    return EventReader(reader, naming, counter)


def _warn_of_other_jets(reader: Reader, jets: str, collection: str, index: str) -> None:
    """NanoAOD names an index for the two collections that it ties, as in "FatJetPFCands"."""
    singular = index.casefold().removesuffix("s")
    owner = singular.removesuffix(collection.casefold().removesuffix("s"))
    if owner not in (singular, jets.casefold()) and members(reader, owner):
        warn(
            f"By its name, the index {index!r} numbers the jets of {index[: len(owner)]!r}, not those of "
            f"{jets!r}, which would get other jets' particles."
        )


def _depth(reader: Reader, name: str) -> int:
    """How deeply a column's lists are nested: 0 for scalars. It never raises for a column that has faults."""
    kind, depth = reader.schema.field(reader.schema.get_all_field_indices(name)[0]).type, 0
    while values.is_list(kind):
        kind, depth = values.plain(kind).value_type, depth + 1
    return depth


def _counter(reader: Reader, jets: str) -> str:
    """The column whose lists' lengths are the numbers of jets: the pT, if there is one."""
    lists = [name for name in members(reader, jets, required=True) if _depth(reader, name)]
    if not lists:
        raise DataError(f"{reader.name}: the columns of {jets!r} must hold a list of jets for each event")
    return min(lists, key=lambda name: (_depth(reader, name), name[len(jets) + 1 :].lower() != "pt"))


class EventReader(Reader):
    """One row a jet: jet columns become scalars, particle columns lists, and event columns repeat.

    Opening counts each event's jets, as the lengths of the lists in `counter`, and keeps a byte an event.
    """

    def __init__(self, events: Reader, naming: Naming, counter: str) -> None:
        super().__init__(events.file)
        events.narrow([counter])
        self._events, self._naming, self._counter = events, naming, counter
        self.sequential, self.aliases, self.faults = events.sequential, events.aliases, events.faults
        self.incidental, self.unlisted = events.incidental, events.unlisted
        self._ties: dict[str, _Tie] = {}  # For each column that an index brings to the jets.
        self._per = self._roles()
        types = {field.name: field.type for field in events.schema}
        for name, per in self._per.items():
            item = values.plain(types[name]).value_type
            types[name] = item if per is _Per.JET else pa.large_list(item)
        self.schema = pa.schema({**types, JET_IN_EVENT: pa.int64()})
        self._counts, self._first_events = self._count(), offsets_of(events.segments)
        self.segments = [int(self._counts[a:b].sum(dtype=np.int64)) for a, b in pairwise(self._first_events)]
        windows = range(0, len(self._counts), _WINDOW)
        self._marks = offsets_of([self._counts[start : start + _WINDOW].sum() for start in windows])
        self._first_jets = offsets_of(self.segments)

    def narrow(self, named: Sequence[str]) -> None:
        found = [columns[0] for columns in map(self.fitting, named) if len(columns) == 1]
        self._events.narrow([self._counter, *self._sources(found)])

    def events_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these jets of the file, the event's row and the jet's place in it."""
        windows = self._marks.searchsorted(rows, "right") - 1
        events, places = np.empty_like(rows), np.empty_like(rows)
        for window in np.unique(windows).tolist():
            here = windows == window
            firsts = self._marks[window] + offsets_of(self._counts[window * _WINDOW :][:_WINDOW])
            found = firsts.searchsorted(rows[here], "right") - 1
            events[here], places[here] = window * _WINDOW + found, rows[here] - firsts[found]
        return events, places

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        origin, step = int(self._first_events[segment]), self._step(rows.step)
        ends, places = self.events_of(self._first_jets[segment] + np.array([rows.start, rows.stop - 1]))
        cursor = Cursor(self._events, segment, self._sources(columns), step)
        first = rows.start - int(places[0])
        for start in range(ends[0], ends[1] + 1, step):
            stop = min(start + step, ends[1] + 1)
            table = cursor.take(np.arange(start, stop) - origin)
            try:
                jets = self._jets(table, columns, self._counts[start:stop].astype(np.int64))
            except RowError as error:
                raise DataError(f"{self.name}, event {start + error.row}: {error}") from None
            yield first, jets
            first += len(jets)

    def cursor_bytes(self, segment: int, columns: list[str], step: int) -> int:
        sources, events = self._sources(columns), self._step(step)
        return self._events.cursor_bytes(segment, sources, events) + events * self._events.row_bytes(sources)

    def row_bytes(self, columns: list[str]) -> int:
        return self._events.row_bytes(self._sources(columns)) * len(self._counts) // (sum(self.segments) or 1)

    def likeness(self, column: str) -> list[Hashable]:
        return self._events.likeness(column) if self.is_of_events(column) else super().likeness(column)

    def index_of(self, names: Sequence[str]) -> str | None:
        columns = map(self.resolve, names)
        return next((self._ties[column].items for column in columns if column in self._ties), None)

    def is_of_events(self, column: str) -> bool:
        """Whether all jets of an event get the same entry of this column."""
        return column not in self._per and column != JET_IN_EVENT

    def place(self, row: int) -> str:
        (event,), (jet,) = self.events_of(np.array([row]))
        return f"{self.name}, event {event}, jet {jet}"

    def digest(self) -> str:
        return f"{self._events.digest()}/{self._counter}"

    def _tie(self, index: str, collection: str) -> _Tie:
        events = self._events
        members(events, index, required=True)
        jets = member(events, index, JET_INDEX) or f"{index}_{JET_INDEX}"
        if index == self._naming.index:
            spelt = (member(events, index, name) for name in _PARTICLE_INDEX)
            items = next(filter(None, spelt), f"{index}_{_PARTICLE_INDEX[0]}")
            return _Tie(self._index_column(jets), self._index_column(items))
        return _Tie(self._index_column(jets), self._index_column(item_index(events, index, collection)))

    def _index_column(self, name: str) -> str:
        field = self._events.field(name)
        whole = values.is_whole(field.type) or values.item_type(field.type) == pa.null()
        if _depth(self._events, field.name) != 1 or not whole:
            raise DataError(f"{self.name}: column {field.name!r} must hold a list of integers for each event")
        return field.name

    def _roles(self) -> dict[str, _Per]:
        """The columns that are not per event. Without `jets`, every list is taken to be per jet."""
        events, naming = self._events, self._naming
        lists = {name: depth for name in events.names if (depth := _depth(events, name))}
        jets = members(events, naming.jets) if naming.jets else lists
        nested = [] if naming.index else [name for name in lists if lists[name] > 1]
        per = dict.fromkeys([*jets, *nested], _Per.JET)
        for collection, index in naming.ties():
            tie = self._tie(index, collection)
            roles = dict.fromkeys(members(events, collection, required=True), _Per.PARTICLE)
            roles |= dict.fromkeys(members(events, index), _Per.PAIR)
            for name in roles:
                if self._ties.setdefault(name, tie) != tie:
                    raise DataError(
                        f"{self.name}: two indexes tie {collection!r} to the jets; use one of them"
                    )
            per |= roles
        return {name: role for name, role in per.items() if name in lists}

    def _count(self) -> np.ndarray:
        found = [np.zeros(0, np.uint8)]
        for table in tables(self._events, [self._counter]):
            counts = lengths_of(values.unwrapped(table[self._counter]))
            found.append(counts.astype(np.min_scalar_type(counts.max())))
        return np.concatenate(found)

    def _step(self, jets: int) -> int:
        """How many events to read to get about so many jets. It is at most `jets`."""
        return max(min(jets * len(self._counts) // (int(self._marks[-1]) or 1), jets), 1)

    def _sources(self, columns: Sequence[str]) -> list[str]:
        names = [*columns, *(link for name in columns for link in self._ties.get(name, ()))]
        return [name for name in dict.fromkeys(names) if name != JET_IN_EVENT]

    def _jets(self, table: pa.Table, columns: list[str], counts: np.ndarray) -> pa.Table:
        """The columns with a row for each jet, from a table of events that have `counts` jets."""
        events, jets = np.repeat(np.arange(len(counts)), counts), offsets_of(counts)
        pairs: dict[_Tie, _Pairs] = {}
        found = []
        for name in columns:
            per = self._per.get(name, _Per.EVENT)
            if name == JET_IN_EVENT:
                found.append(to_arrow(np.arange(len(events)) - jets[events]))
            elif per is _Per.EVENT:
                found.append(table[name].take(to_arrow(events)))
            elif per is _Per.JET:
                items, offsets = flattened(table[name])
                require_same_lengths(self._counter, jets, name, offsets)
                found.append(items)
            else:
                if (tie := self._ties[name]) not in pairs:
                    pairs[tie] = _Pairs(table, tie, jets)
                found.append(pairs[tie].gathered(name, table[name], per))
        return pa.table(found, columns)


class _Pairs:
    """The (jet, particle) index pairs of some events, sorted by jet. -1 means no link, as in NanoAOD."""

    def __init__(self, table: pa.Table, tie: _Tie, jet_offsets: np.ndarray) -> None:
        (jets, offsets), (particles, others) = (values.ragged(table[name], name) for name in tie)
        require_same_lengths(tie.jets, offsets, tie.items, others)
        self._tie, self._stored = tie, offsets
        events = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        jets = values.as_int64(jets, f"an index in {tie.jets!r}", offsets)
        particles = values.as_int64(particles, f"an index in {tie.items!r}", offsets)
        tied = np.flatnonzero((jets != -1) & (particles != -1))
        owners = _positions(jets[tied], events[tied], jet_offsets, tie.jets, "the jets")
        self._order = tied[np.argsort(owners, kind="stable")]
        self._offsets = to_arrow(offsets_of(np.bincount(owners, minlength=jet_offsets[-1])))
        self._events, self._particles = events[self._order], particles[self._order]
        # The name and offsets of the first particle column, and the positions in it, which serve them all.
        self._first: tuple[str, np.ndarray, np.ndarray] | None = None

    def gathered(self, name: str, column: Any, per: _Per) -> pa.Array:
        """A column of the pairs or of the particles, with a list for each jet."""
        items, offsets = flattened(column)
        if per is _Per.PAIR:
            first, expected, chosen = self._tie.jets, self._stored, self._order
        else:
            if self._first is None:
                positions = _positions(self._particles, self._events, offsets, self._tie.items, repr(name))
                self._first = name, offsets, positions
            first, expected, chosen = self._first
        require_same_lengths(first, expected, name, offsets)
        return pa.LargeListArray.from_arrays(self._offsets, items.take(to_arrow(chosen)))


def require_same_lengths(first: str, expected: np.ndarray, name: str, found: np.ndarray) -> None:
    """Compare two list columns by their offsets. Comparing bytes does not hand over the GIL."""
    if found.tobytes() != expected.tobytes():
        values.refuse(found[1:] != expected[1:], f"the lists {first!r} and {name!r} differ in length")


def _positions(
    indices: np.ndarray, events: np.ndarray, offsets: np.ndarray, link: str, what: str
) -> np.ndarray:
    """Indices within these events, as positions among the items of all."""
    sizes = np.diff(offsets)
    outside = (indices < 0) | (indices >= sizes[events])
    if outside.any():
        index, event = indices[outside.argmax()], events[outside.argmax()]
        raise RowError(event, f"{link!r} has the index {index}, but the event has {sizes[event]} of {what}")
    return offsets[events] + indices
