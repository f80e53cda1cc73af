"""`graph.domains`, and the map from a variable's raw values to their positions.

A record is a variable's id, a count, and that many values. In one form of the file, a float64 called the
truthiness follows each value. The file does not say which form it has, so it is parsed as both.
"""

from typing import NamedTuple

import numpy as np

from loader.errors import DataError
from loader.files.file import File
from loader.jit import inline, kernel, prefetch
from loader.kinds.factors.folder import META, fault, read_bytes
from loader.kinds.factors.graph import BOOLEAN, VALUE

_UNLISTED = -1
_SCANNED = 16  # Domains of up to so many values are searched directly, and larger ones by hash.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # For Fibonacci hashing.
_AHEAD = 32  # How many pairs ahead to prefetch.

_VALID, _TRUNCATED, _RANGE, _TWICE, _NOT_CATEGORICAL, _COUNT = range(6)
_CAUSES = {
    _TRUNCATED: "the record is truncated",
    _RANGE: "variable id {variable} is out of range: {meta} counts {variables}",
    _TWICE: "the domain of variable {variable} is repeated",
    _NOT_CATEGORICAL: "variable {variable} is Boolean, and only a categorical one has a domain",
    _COUNT: "it lists {count} values for variable {variable}, whose cardinality is {cardinality}",
}


class Domains(NamedTuple):
    """The values that each variable can take.

    Attributes:
        spans: int64 (variables, 2): the cardinality, and where the domain starts in `values` or -1.
        values: int64, the listed raw values, domain after domain.
        table: int64 (2 * len(values),): for each large domain, a hash table of its positions plus 1.
    """

    spans: np.ndarray
    values: np.ndarray
    table: np.ndarray

    def make_dense(self, pairs: np.ndarray) -> np.ndarray:
        """Turn int64 (n, 2) pairs of variable and raw value into pairs of variable and position, in place.

        Returns the rows whose value is outside its domain. They are left as they were.
        """
        if not len(self.values) and len(pairs) and pairs[:, 1].view(np.uint64).max() < self.spans[:, 0].min():
            return np.zeros(0, np.int64)
        outside = np.zeros(len(pairs), bool)
        _make_dense(pairs, self, outside)
        return np.flatnonzero(outside)

    def outside(self, variable: int, value: int) -> str:
        """The message for a value that is not in a variable's domain."""
        size, start = self.spans[variable]
        listed = ", ".join(map(str, self.values[start : start + min(size, 8)])) + ", ..." * int(size > 8)
        domain = f"0 to {size - 1}" if start == _UNLISTED else listed
        return f"value {value} is outside the domain of variable {variable} ({domain})"

    def new_vmap(self, variables: np.ndarray) -> np.ndarray:
        """`VALUE` records with the raw values and no factors. The one row of a Boolean variable has 0."""
        vmap = np.zeros(np.where(variables["dataType"] == BOOLEAN, 1, self.spans[:, 0]).sum(), VALUE)
        _enter_values(variables, self.spans, self.values, vmap)
        return vmap


class _Reading(NamedTuple):
    """The file parsed with `stride` words a value: where each valid record starts, and the first fault."""

    stride: int
    heads: np.ndarray
    cause: str | None

    @property
    def form(self) -> str:
        return "with truthiness" if self.stride == 2 else "without truthiness"


def read_domains(file: File | None, variables: np.ndarray) -> Domains:
    """The domains of these `VARIABLE` records. Without a file, each has the values 0 to cardinality - 1."""
    spans = np.stack([variables["cardinality"], np.full(len(variables), _UNLISTED)], axis=1)
    if file is None or not file.size:
        return Domains(spans, np.zeros(0, np.int64), np.zeros(0, np.int64))
    words = np.frombuffer(read_bytes(file), ">i8", file.size // 8).astype(np.int64)
    reading = _choose(file, words, *(_read_as(stride, words, file.size, variables) for stride in (1, 2)))
    values = np.empty(words[reading.heads + 1].sum(), np.int64)
    domains = Domains(spans, values, np.zeros(2 * len(values), np.int64))
    record, value = _collect(words, reading.heads, reading.stride, domains)
    if record >= 0:
        variable = words[reading.heads[record]]
        raise fault(file, record, f"value {value} is repeated in the domain of variable {variable}")
    return domains


def _read_as(stride: int, words: np.ndarray, size: int, variables: np.ndarray) -> _Reading:
    heads = np.empty(len(words) // 3, np.int64)
    code, records, at = _walk(words, stride, variables, np.zeros(len(variables), bool), heads)
    if code == _VALID and size % 8 == 0:
        return _Reading(stride, heads[:records], None)
    variable, count = [*words[at : at + 2], 0, 0][:2]
    cardinality = variables["cardinality"][variable] if code == _COUNT else None
    cause = _CAUSES[code or _TRUNCATED].format(
        variable=variable, count=count, cardinality=cardinality, variables=len(variables), meta=META
    )
    return _Reading(stride, heads[:records], cause)


def _choose(file: File, words: np.ndarray, plain: _Reading, truthy: _Reading) -> _Reading:
    """The reading that is valid. If neither is, the error blames the one that got further."""
    if plain.cause and truthy.cause:
        best, other = (truthy, plain) if len(truthy.heads) > len(plain.heads) else (plain, truthy)
        cause = f"{best.cause} (read {best.form}; {other.form}, record {len(other.heads)}: {other.cause})"
        alike = (len(plain.heads), plain.cause) == (len(truthy.heads), truthy.cause)
        raise fault(file, len(best.heads), plain.cause if alike else cause)
    if plain.cause or truthy.cause:
        return truthy if plain.cause else plain
    # Both forms fit by chance. Integers read as floats are subnormal or NaN, which a truthiness is not.
    # With truthiness the file is pairs of words, (id, count) or (value, truthiness), so drop the first sort.
    truthiness = np.abs(np.delete(words[1::2], truthy.heads // 2).view(np.float64))
    if not ((truthiness == 0) | (truthiness >= np.finfo(np.float64).tiny)).all():
        return plain
    raise DataError(
        f"{file.name}: the file fits the cardinalities both with and without truthiness; "
        "write it with a truthiness of 1 after each value"
    )


@kernel
def _walk(
    words: np.ndarray, stride: int, variables: np.ndarray, seen: np.ndarray, heads: np.ndarray
) -> tuple[int, int, int]:
    """Step through records with `stride` words a value. Returns a code, and the record and word reached."""
    at = records = 0
    while at < len(words):
        if len(words) - at < 2:
            return _TRUNCATED, records, at
        variable, count = words[at], words[at + 1]
        if not 0 <= variable < len(variables):
            return _RANGE, records, at
        if seen[variable]:
            return _TWICE, records, at
        if variables[variable]["dataType"] == BOOLEAN:
            return _NOT_CATEGORICAL, records, at
        if count != variables[variable]["cardinality"]:
            return _COUNT, records, at
        if len(words) - at < 2 + stride * count:
            return _TRUNCATED, records, at
        seen[variable] = True
        heads[records] = at
        records += 1
        at += 2 + stride * count
    return _VALID, records, at


@inline
def _slot(values: np.ndarray, table: np.ndarray, start: int, size: int, value: int) -> int:
    """This value's slot in a domain's hash table, or the empty slot where linear probing ends."""
    slot = int(np.int64((np.uint64(value) * _GOLDEN >> np.uint64(32)) % np.uint64(2 * size)))
    while table[2 * start + slot] and values[start + table[2 * start + slot] - 1] != value:
        slot = slot + 1 if slot + 1 < 2 * size else 0
    return 2 * start + slot


@inline
def _scan(values: np.ndarray, start: int, size: int, value: int) -> int:
    """The position of a value among a few, or -1. It never stops early, which would be mispredicted."""
    position = -1
    for i in range(size):
        position = i if values[np.uint64(start + i)] == value else position
    return position


@kernel
def _collect(words: np.ndarray, heads: np.ndarray, stride: int, domains: Domains) -> tuple[int, int]:
    """Fill the fields of `Domains`. Returns the first record that repeats a value, or -1, and the value."""
    spans, values, table = domains
    start = 0
    for record, head in enumerate(heads):
        spans[words[head], 1], size = start, words[head + 1]
        for position in range(size):
            value = values[start + position] = words[head + 2 + stride * position]
            if size > _SCANNED:
                slot = _slot(values, table, start, size, value)
                if table[slot]:
                    return record, value
                table[slot] = position + 1
            elif _scan(values, start, position, value) >= 0:
                return record, value
        start += size
    return -1, 0


@kernel
def _make_dense(pairs: np.ndarray, domains: Domains, outside: np.ndarray) -> None:
    spans, values, table = domains
    last = len(pairs) - 1
    for i in range(len(pairs)):
        prefetch(spans, 2 * pairs[min(i + 2 * _AHEAD, last), 0])
        if len(values):
            coming = pairs[min(i + _AHEAD, last), 0]
            prefetch(values, spans[coming, 1])
            prefetch(values, spans[coming, 1] + spans[coming, 0] - 1)
        size, start, position = spans[pairs[i, 0], 0], spans[pairs[i, 0], 1], pairs[i, 1]
        if start != _UNLISTED and size > _SCANNED:
            position = table[_slot(values, table, start, size, position)] - 1
        elif start != _UNLISTED:
            position = _scan(values, start, size, position)
        if 0 <= position < size:
            pairs[i, 1] = position
        else:
            outside[i] = True


@kernel
def _enter_values(variables: np.ndarray, spans: np.ndarray, values: np.ndarray, vmap: np.ndarray) -> None:
    for variable in range(len(variables)):
        if variables[variable]["dataType"] != BOOLEAN:
            first, start = variables[variable]["vtf_offset"], spans[variable, 1]
            for position in range(spans[variable, 0]):
                vmap[first + position]["value"] = position if start == _UNLISTED else values[start + position]
