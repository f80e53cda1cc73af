"""TreeNiN's .dat: one JSON array a line, [trees, contents, masses, pts, charges, abs_charges, muons]."""

import codecs
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from loader.errors import DataError
from loader.files.file import File
from loader.files.reader import Reader, Scan, windows
from loader.kinds.trees import dicts

_SEGMENT_LINES = 256
_MEMBERS = (dicts.TREE, dicts.CONTENT, "mass", "pt", "charge", "abs_charge", "muon")
_REQUIRED = _MEMBERS[:4]


class DatReader(Reader):
    """Opening notes where every 256th line starts. A gzipped file cannot seek, so it is one segment."""

    sequential = True
    file: File

    def __init__(self, file: File, member: str | None, on_several_jets: Callable[[str], None]) -> None:
        super().__init__(file)
        self._on_several_jets = on_several_jets
        self._starts: list[tuple[int, int]] = []  # The byte offset and line number of each segment.
        self.segments = []
        with file.contents() as handle:
            for row, (start, number, _) in enumerate(_lines(handle, 0, 1)):
                if row == 0 or (row % _SEGMENT_LINES == 0 and not file.gzipped):
                    self._starts.append((start, number))
                    self.segments.append(0)
                self.segments[-1] += 1
            if not self.segments:
                raise ValueError("the file has only blank lines")
            first = next(_lines(handle, *self._starts[0]))
        jet = self._jet(*first[1:], _REQUIRED, _MEMBERS)
        self.schema = self._table([first], [name for name in _MEMBERS if name in jet], derived=True).schema

    def scan(self, segment: int, columns: list[str], rows: range) -> Scan:
        members = [name for i, name in enumerate(_MEMBERS) if i < 2 or name in columns]
        derived = not {*columns} <= {*members, dicts.ROOT}
        with self.file.contents() as handle:
            lines = islice(_lines(handle, *self._starts[segment]), rows.start, rows.stop)
            for start, stop in windows(range(rows.start, rows.stop, min(rows.step, _SEGMENT_LINES))):
                yield start, self._table(list(islice(lines, stop - start)), members, derived).select(columns)

    def place(self, row: int) -> str:
        segment = 0 if self.file.gzipped else row // _SEGMENT_LINES
        with self.reading(), self.file.contents() as handle:
            lines = _lines(handle, *self._starts[segment])
            return f"{self.name}, line {next(islice(lines, row - segment * _SEGMENT_LINES, None))[1]}"

    def _table(self, lines: list[tuple[int, int, bytes]], members: list[str], derived: bool) -> pa.Table:
        """With `derived`, the columns include those that are computed from each root's momentum."""
        jets = (self._jet(number, line, members, members) for _, number, line in lines)
        columns = dicts.to_columns(jets, lambda row: f"{self.name}, line {lines[row][1]}", floats=True)
        for name in members[2:]:
            kind = pa.float64() if name in _REQUIRED else pa.list_(pa.float64())
            try:
                columns[name] = columns[name].cast(kind)
            except (KeyError, pa.ArrowException):
                span = f"lines {lines[0][1]} to {lines[-1][1]}"
                raise DataError(
                    f"{self.name}, {span}: a jet's {name} is not in the usual form, numbers"
                ) from None
        return pa.table({**dicts.root_columns(columns), **columns} if derived else columns)

    def _jet(self, number: int, line: bytes, required: Any, wanted: Any) -> dict[str, Any]:
        """The first jet of an event."""
        import orjson  # Here, so that the package runs without it where nothing can be installed.

        where = f"{self.name}, line {number}"
        try:
            event = orjson.loads(line)
        except orjson.JSONDecodeError as error:
            raise DataError(f"{where}: the line is cut off or is not JSON ({error.msg})") from None
        if type(event) is not list or len(event) < len(_REQUIRED) or set(map(type, event)) != {list}:
            raise DataError(
                f"{where}: expected [trees, contents, masses, pts, ...], each a list with an entry a jet"
            )
        if not event[0]:
            raise DataError(f"{where}: the event has no jet")
        if len(event[0]) > 1:
            self._on_several_jets(where)
        jet = {
            name: member[0]
            for name, member in zip(_MEMBERS, event, strict=False)
            if member and name in wanted
        }
        for name in required:
            if name not in jet:
                raise DataError(f"{where}: the jet has no {name}")
        jet[dicts.ROOT] = 0
        return jet


def _lines(handle: IO[bytes], start: int, number: int) -> Iterator[tuple[int, int, bytes]]:
    """The byte offset, number and text of each line that is not blank, from a known line on."""
    handle.seek(start)
    for line in handle:
        text = line.removeprefix(codecs.BOM_UTF8)
        if text and not text.isspace():
            yield start, number, text
        start += len(line)
        number += 1
