"""`csv=`: the user's settings for CSV files, which override what is detected from their first lines."""

import codecs
import io
import re
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

import pyarrow as pa

from loader.errors import listing

# The types that a column can be given by name. Anything else is a date format.
TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
}

_MARKS = ("delimiter", "decimal", "thousands", "escape")


class CsvOptions(NamedTuple):
    header: bool | None = None
    names: tuple[str, ...] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    nulls: tuple[str, ...] | None = None
    escape: str | None = None
    types: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, options: Any) -> "CsvOptions":
        if not isinstance(options, Mapping) or not set(options) <= set(cls._fields):
            raise ValueError(
                f"csv must be a dict with some of the keys {listing(cls._fields)}, not {options!r}"
            )
        given = {key: value for key, value in options.items() if value is not None}
        for key in given.keys() & _MARKS:
            mark = given[key]
            if not isinstance(mark, str) or len(mark) != 1 or not (mark.isascii() or key == "thousands"):
                raise ValueError(f"csv[{key!r}] must be one plain character, not {mark!r}")
        for key in given.keys() & {"names", "nulls"}:
            several = isinstance(given[key], Iterable) and not isinstance(given[key], str)
            given[key] = tuple(map(str, given[key] if several else [given[key]]))
        if not isinstance(options.get("header", True), bool):
            raise ValueError(f"csv['header'] must be True or False, not {options['header']!r}")
        if "encoding" in given:
            try:
                "".encode(given["encoding"])
                codecs.lookup(given["encoding"])
            except LookupError:
                raise ValueError(f"csv['encoding'] is no text encoding: {given['encoding']!r}") from None
        if "types" in given:
            given["types"] = _checked_types(given["types"])
        if "names" in given:
            given.setdefault("header", False)
        if given.get("thousands") in (".", ","):
            given.setdefault("decimal", "," if given["thousands"] == "." else ".")
        if "thousands" in given and given["thousands"] == given.get("decimal"):
            raise ValueError("csv['thousands'] and csv['decimal'] must differ")
        return cls(**given)

    def as_given(self) -> dict[str, Any]:
        """The inverse of `of`."""
        given = self._asdict() | {"types": dict(self.types) or None}
        return {key: value for key, value in given.items() if value is not None}

    def without_escapes(self, data: bytes) -> bytes:
        """The same text with its escaped characters blanked, so that the quotes left are real ones."""
        if self.escape is None or self.escape.encode() not in data:
            return data
        return re.sub(re.escape(self.escape).encode() + rb"[^\r\n]", b"__", data)

    def without_thousands(self, data: bytes, separator: str) -> bytes:
        """Numbers without their thousands marks, which pyarrow cannot read."""
        if self.thousands is None:
            return data
        mark, decimal, edge = (
            re.escape(text).encode() for text in (self.thousands, self.decimal or ".", separator)
        )
        number = rb"[-+]?\d{1,3}(?:%s\d{3})+(?:%s\d*)?" % (mark, decimal)
        bare = b"" if self.thousands == separator else rb"| *%s *(?![^\r\n%s])" % (number, edge)
        # Any other quoted cell is matched too, as group 1, so that nothing inside it is taken for a cell.
        cell = rb'(?<![^\r\n%s])(?:"%s"%s|("(?:[^"]+|"")*+"))' % (edge, number, bare)
        group = self.thousands.encode()
        return re.sub(cell, lambda found: found[1] or found[0].replace(group, b""), data)


def _checked_types(types: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(types, Mapping):
        raise ValueError(f"csv['types'] must be a dict from columns to their types, not {types!r}")
    for name, kind in types.items():
        if not isinstance(kind, str) or not (kind in TYPES or "%" in kind) or "%f" in kind:
            raise ValueError(
                f"csv['types'][{name!r}] must be one of {listing(map(repr, TYPES))}, or a date format in "
                f"whole seconds such as '%d.%m.%Y', not {kind!r}"
            )
    return tuple((str(name), kind) for name, kind in types.items())


class Recoded:
    """A file in another encoding, read as UTF-8. Sizes count characters, and positions are `tell`'s."""

    def __init__(self, handle: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(handle, encoding, newline="")
        self.seek, self.tell = self._text.seek, self._text.tell

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()

    def readline(self) -> bytes:
        return self._text.readline().encode()
