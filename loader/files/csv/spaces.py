"""Removes the spaces around cells before they are parsed, so that types, nulls and text all go without."""

import re
import struct

import pyarrow as pa
import pyarrow.compute as pc

from loader.files.csv.options import CsvOptions


class Trimmer:
    def __init__(self, separator: str, options: CsvOptions) -> None:
        self._separator, self._options = separator, options
        edge = rf"\r\n{re.escape(separator)}"
        tight = rf'(?:[^ "{edge}](?:[^{edge}]*[^ {edge}])?|"(?:(?:[^ "]|"")(?: *(?:[^ "]|""))*)?")?'
        self._trimmed_text = rf"\A{tight}(?:[{edge}]{tight})*\z"
        escape = re.escape(options.escape or "")
        escaped = f"|{escape}." if escape else ""
        quoted = rf'(") *+((?:[^ "{escape}]++|""{escaped}| ++(?!"(?!")))*+) *(") *'
        # What the groups hold stays, and the rest of a match goes.
        self._spaces = re.compile(rf"(?<![^{edge}])(?: *+{quoted}| +)|(?<! ) ++(?![^{edge}])".encode(), re.S)

    def is_needed(self, data: bytes) -> bool:
        """Arrow's regular expressions tell this many times faster than `trimmed` runs."""
        if b" " not in data or self._separator == " ":
            return False
        text = pa.LargeBinaryArray.from_buffers(
            pa.large_binary(), 1, [None, _offsets(data), pa.py_buffer(self._options.without_escapes(data))]
        )
        return not pc.match_substring_regex(text, self._trimmed_text).true_count

    def trimmed(self, data: bytes) -> bytes:
        if b'"' in data:
            return b"".join(filter(None, self._spaces.split(data)))
        for edge in (self._separator.encode(), b"\n", b"\r"):
            for padded in (edge + b" ", b" " + edge):
                while padded in data:
                    data = data.replace(padded, edge)
        return data.strip(b" ")


def _offsets(data: bytes) -> pa.Buffer:
    """`pa.array` would import pandas."""
    return pa.py_buffer(struct.pack("=2q", 0, len(data)))
