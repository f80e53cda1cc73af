"""Batches of variables, each gathered with its factors and their members from the whole graph.

Two kernels fill all the fields. For padded batches that is about twice as fast as calling `Runs` for each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from loader.fields.batch import Batch, Request
from loader.fields.gathering import mark
from loader.fields.limits import check_batch_bytes
from loader.jit import kernel, prefetch
from loader.kinds.factors.graph import BOOLEAN, QUERY, Graph


class _Source(NamedTuple):
    """The arrays of a `Graph` that batches come from."""

    variables: np.ndarray
    factors: np.ndarray
    fmap: np.ndarray
    vmap: np.ndarray
    touching: np.ndarray
    offsets: np.ndarray


class _PerVariable(NamedTuple):
    values: np.ndarray
    is_evidence: np.ndarray
    data_type: np.ndarray
    cardinality: np.ndarray
    degree: np.ndarray


class _PerFactor(NamedTuple):
    factor_ids: np.ndarray
    functions: np.ndarray
    feature_values: np.ndarray
    weight_ids: np.ndarray
    arity: np.ndarray


class _PerMember(NamedTuple):
    members: np.ndarray
    equal_to: np.ndarray
    member_values: np.ndarray
    member_evidence: np.ndarray


class _Sizes(NamedTuple):
    """A number for each ragged level: the values and the factors of variables, and the members of factors."""

    values: int
    factors: int
    members: int


# The fields that are not int64.
_TYPES = {"is_evidence": np.int8, "feature_values": np.float32, "member_evidence": np.int8}
# The bytes of one padded entry, with its mask.
_PADDED_BYTES = _Sizes(
    *(
        1 + sum(np.dtype(_TYPES.get(name, np.int64)).itemsize for name in names)
        for names in (["domains"], _PerFactor._fields, _PerMember._fields)
    )
)
# For each ragged level, the field of the level above that counts its entries.
_COUNTERS = {"domain": "cardinality", "factor": "degree", "member": "arity"}
_END_TO_END = _Sizes(0, 0, 0)  # The strides of the packed layout.


class FactorBatch(Batch):
    """B variables, each with its factors in ascending order, and each factor with all its members.

    In the padded layout, K, D and A are the batch's largest cardinality, degree and arity, and padding
    is 0. In the packed layout, each shape after the first group is one axis with the real entries only.
    Values are positions in a variable's domain, except in `domains`. A filler row is a Boolean query
    variable with no factors.

    Attributes:
        values: int64 (B,), the initial value. For a query variable it is not an observation.
        is_evidence: int8 (B,), 0 for a query variable, 1 for evidence, 2 for an observation.
        data_type: int64 (B,), 0 for Boolean, 1 for categorical.
        cardinality, degree: int64 (B,), the numbers of values and of factors.
        domains: int64 (B, K), the raw value at each position.
        factor_ids, functions, weight_ids, arity: int64 (B, D). A factor's id is its row of `factors`.
        feature_values: float32 (B, D).
        members, equal_to: int64 (B, D, A), each member's id and the value that the factor names for it.
        member_values, member_evidence: int64 and int8 (B, D, A), its `values` and `is_evidence`.
        domain_mask, factor_mask, member_mask: padded only; bool (B, K), (B, D) and (B, D, A).
        domain_offsets, factor_offsets: packed only; int64 (B + 1,), where each variable's entries start.
        member_offsets: packed only; int64 (len(factor_ids) + 1,), where each factor's members start.
    """

    values: torch.Tensor
    is_evidence: torch.Tensor
    data_type: torch.Tensor
    cardinality: torch.Tensor
    degree: torch.Tensor
    domains: torch.Tensor
    factor_ids: torch.Tensor
    functions: torch.Tensor
    feature_values: torch.Tensor
    weight_ids: torch.Tensor
    arity: torch.Tensor
    members: torch.Tensor
    equal_to: torch.Tensor
    member_values: torch.Tensor
    member_evidence: torch.Tensor
    domain_mask: torch.Tensor
    factor_mask: torch.Tensor
    member_mask: torch.Tensor
    domain_offsets: torch.Tensor
    factor_offsets: torch.Tensor
    member_offsets: torch.Tensor


def gather(graph: Graph, ids: np.ndarray, request: Request, padded: bool, file: str) -> dict[str, np.ndarray]:
    """The fields of a `FactorBatch` of the variables `ids`, int64 (B,). `file` is named in errors."""
    size, real = len(ids), ids[: request.real]
    fields: dict[str, np.ndarray] = {}

    def allocate(names: Sequence[str], shape: tuple[int, ...], zeroed: bool = padded) -> list[np.ndarray]:
        """Add these fields to the batch, and return them flat."""
        flat = []
        for name in names:
            array = fields[name] = request.empty(shape, _TYPES.get(name, np.int64))
            if zeroed:
                array.fill(0)
            flat.append(array if len(shape) == 1 else array.reshape(-1))
        return flat

    source = _Source(
        graph.variables, graph.factors, graph.fmap, graph.vmap, graph.touching, graph.touching_offsets
    )
    largest, totals = _describe(
        source, real, _PerVariable(*allocate(_PerVariable._fields, (size,), zeroed=False))
    )
    shapes: list[tuple[int, ...]] = [(total,) for total in totals]
    if padded:
        shapes = [(size, largest.values), (size, largest.factors), (size, largest.factors, largest.members)]
        _check_padding(graph, real, shapes, file)
    (domains,) = allocate(["domains"], shapes[0])
    per_factor = _PerFactor(*allocate(_PerFactor._fields, shapes[1]))
    per_member = _PerMember(*allocate(_PerMember._fields, shapes[2]))
    _fill(source, real, size, largest if padded else _END_TO_END, domains, per_factor, per_member)
    for shape, (level, counter) in zip(shapes, _COUNTERS.items(), strict=True):
        counts = fields[counter].reshape(-1)
        if padded:
            mask = fields[f"{level}_mask"] = request.empty(shape, np.bool_)
            mark(counts, mask.reshape(len(counts), shape[-1]))
        else:
            offsets = fields[f"{level}_offsets"] = request.empty((len(counts) + 1,), np.int64)
            offsets[0] = 0
            counts.cumsum(out=offsets[1:])
    return fields


def _check_padding(graph: Graph, ids: np.ndarray, shapes: list[tuple[int, ...]], file: str) -> None:
    needs = [math.prod(shape) * each for shape, each in zip(shapes, _PADDED_BYTES, strict=True)]

    def cause() -> str:
        if needs[0] == max(needs):
            variable = ids[graph.variables["cardinality"][ids].argmax()]
            fault = f"has {shapes[0][1]:,} values"
        else:
            variable = ids[graph.degrees(ids).argmax()]
            fault = f"has {shapes[2][1]:,} factors, in a batch whose largest arity is {shapes[2][2]:,}"
        return f"{file}, record {graph.records[variable]}: variable {variable} {fault}, so the padded batch"

    check_batch_bytes(sum(needs), cause, 'Use layout="packed", or a smaller batch_size.')


@kernel
def _describe(source: _Source, ids: np.ndarray, out: _PerVariable) -> tuple[_Sizes, _Sizes]:
    """Fill the per-variable fields. Returns the largest cardinality, degree and arity, and their sums."""
    variables, factors, fmap, _, touching, offsets = source
    values, is_evidence, data_type, cardinality, degree = out
    widest = most_factors = most_members = n_values = n_factors = n_members = 0
    for i in range(len(values)):
        if i < len(ids):
            variable = variables[ids[i]]
            values[i], is_evidence[i] = variable["initialValue"], variable["isEvidence"]
            data_type[i], cardinality[i] = variable["dataType"], variable["cardinality"]
            degree[i] = offsets[ids[i] + 1] - offsets[ids[i]]
            prefetch(touching, offsets[ids[i]])
        else:
            values[i], is_evidence[i], data_type[i], cardinality[i], degree[i] = 0, QUERY, BOOLEAN, 2, 0
        widest, most_factors = max(widest, cardinality[i]), max(most_factors, degree[i])
        n_values += cardinality[i]
        n_factors += degree[i]
    for i in range(len(ids)):
        for at in range(offsets[ids[i]], offsets[ids[i] + 1]):
            prefetch(factors, touching[at])
            prefetch(factors, touching[at] + 1)  # A record may straddle two cache lines.
    for i in range(len(ids)):
        for at in range(offsets[ids[i]], offsets[ids[i] + 1]):
            arity = factors[touching[at]]["arity"]
            prefetch(fmap, factors[touching[at]]["ftv_offset"])
            prefetch(fmap, factors[touching[at]]["ftv_offset"] + arity - 1)
            most_members = max(most_members, arity)
            n_members += arity
    return _Sizes(widest, most_factors, most_members), _Sizes(n_values, n_factors, n_members)


@kernel
def _fill(
    source: _Source,
    ids: np.ndarray,
    size: int,
    strides: _Sizes,
    domains: np.ndarray,
    per_factor: _PerFactor,
    per_member: _PerMember,
) -> None:
    """Fill the real entries of the flattened fields. Runs start a stride apart, or end to end if it is 0."""
    variables, factors, fmap, vmap, touching, offsets = source
    factor_ids, functions, feature_values, weight_ids, arity = per_factor
    members, equal_to, member_values, member_evidence = per_member
    value = slot = member = 0
    for i in range(size):
        value = max(value, i * strides.values)
        if i >= len(ids) or variables[ids[i]]["dataType"] == BOOLEAN:
            domains[value], domains[value + 1] = 0, 1
            value += 2
        else:
            first = variables[ids[i]]["vtf_offset"]
            for row in range(first, first + variables[ids[i]]["cardinality"]):
                domains[value] = vmap[row]["value"]
                value += 1
    for i in range(len(ids)):
        slot = max(slot, i * strides.factors)
        for at in range(offsets[ids[i]], offsets[ids[i] + 1]):
            factor = factors[touching[at]]
            factor_ids[slot], functions[slot] = touching[at], factor["factorFunction"]
            feature_values[slot], weight_ids[slot] = factor["featureValue"], factor["weightId"]
            arity[slot] = factor["arity"]
            member = max(member, slot * strides.members)
            for edge in range(factor["ftv_offset"], factor["ftv_offset"] + factor["arity"]):
                members[member], equal_to[member] = fmap[edge]["vid"], fmap[edge]["dense_equal_to"]
                prefetch(variables, members[member])
                member += 1
            slot += 1
    member = 0
    for place in range(slot):  # A separate pass, so that the prefetched records have arrived.
        member = max(member, place * strides.members)
        for _ in range(arity[place]):
            variable = variables[members[member]]
            member_values[member], member_evidence[member] = variable["initialValue"], variable["isEvidence"]
            member += 1
