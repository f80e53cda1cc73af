"""Digests that identify a kind's data, so that a state is not resumed on other data."""

import hashlib

import numpy as np

from loader.fields.block import Block, Ragged, owner
from loader.kind import Kind, has_own_targets
from loader.order.selection import Selection

_PROBED_PLACES = 4
_PROBED_ROWS = 16


def data_digest(selection: Selection, content: str) -> str:
    """A hash of `content`, and of the kind's segments, groups and block size."""
    data = hashlib.sha256(content.encode())
    for part in (selection.first_ids, selection.sequential, selection.groups, selection.kind.block_size):
        data.update(np.asarray(part, "<i8").tobytes())
    return data.hexdigest()[:16]


def probe(kind: Kind) -> str:
    """For a kind with no fingerprint: a digest of a few examples, or of their labels and columns.

    They are read twice. An entry that differs between the two reads is random, and is left out.
    """
    whole = Selection(kind)
    digests = []
    for place in range(min(_PROBED_PLACES, len(whole))):
        first = place * len(whole) // _PROBED_PLACES
        segment = owner(whole.first_ids, first)
        start = 0 if whole.sequential[segment] else first - int(whole.first_ids[segment])
        rows = np.arange(start, min(start + _PROBED_ROWS, kind.segment_sizes[segment]))
        once, again = (_digests(_cheapest_read(kind, segment, rows)) for _ in range(2))
        digests += sorted(once & again)
    return " ".join(digests)


def _cheapest_read(kind: Kind, segment: int, rows: np.ndarray) -> Block:
    targets = kind.targets(segment, rows) if has_own_targets(kind) else None
    if not targets:
        return kind.cursor(segment)(rows[: kind.block_size])()
    columns = kind.columns(segment, rows, kind.schema.names).to_pydict() if kind.schema.names else {}
    return {**targets, "columns": np.array(repr(columns))}


def _digests(block: Block) -> set[str]:
    arrays = ((name, entry.values if isinstance(entry, Ragged) else entry) for name, entry in block.items())
    return {
        hashlib.sha256(name.encode() + _content(array)).hexdigest()
        for name, array in arrays
        if isinstance(array, np.ndarray)
    }


def _content(array: np.ndarray) -> bytes:
    if array.dtype == object:
        return repr([item for item in array.flat if isinstance(item, str | bytes | int)]).encode()
    return array.tobytes()
