"""Batches of variables, each gathered with its factors and their members from the whole graph."""

import math
from typing import Any

import numpy as np
import torch

from loader.engine.batch import Batch
from loader.engine.jit import brief_kernel, kernel, prefetch
from loader.engine.kind import Request
from loader.engine.padding import MAX_BATCH_BYTES
from loader.errors import DataError
from loader.factors.graph import BOOLEAN, QUERY, Graph

# The fields that the kernels fill, in the order of their arguments.
_PER_VARIABLE = {
    "values": np.int64,
    "is_evidence": np.int8,
    "data_type": np.int64,
    "cardinality": np.int64,
    "degree": np.int64,
}
_PER_VALUE = {"domains": np.int64}
_PER_FACTOR = {
    "factor_ids": np.int64,
    "functions": np.int64,
    "feature_values": np.float32,
    "weight_ids": np.int64,
    "arity": np.int64,
}
_PER_MEMBER = {
    "members": np.int64,
    "equal_to": np.int64,
    "member_values": np.int64,
    "member_evidence": np.int8,
}
# Each ragged level: its name, its fields, and the field of the level above that counts its entries.
_LEVELS: tuple[tuple[str, dict[str, Any], str], ...] = (
    ("domain", _PER_VALUE, "cardinality"),
    ("factor", _PER_FACTOR, "degree"),
    ("member", _PER_MEMBER, "arity"),
)
_PADDED_BYTES = [1 + sum(np.dtype(dtype).itemsize for dtype in types.values()) for _, types, _ in _LEVELS]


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
    fields: dict[str, np.ndarray] = {
        name: request.empty((size,), dtype) for name, dtype in _PER_VARIABLE.items()
    }
    arrays = (graph.variables, graph.factors, graph.fmap, graph.touching, graph.touching_offsets)
    widest, most_factors, most_members, n_values, n_factors, n_members = _describe(
        real, *arrays, *fields.values()
    )
    shapes: list[tuple[int, ...]] = [(n_values,), (n_factors,), (n_members,)]
    if padded:
        shapes = [(size, widest), (size, most_factors), (size, most_factors, most_members)]
        _check_padding(graph, real, shapes, file)
    flat = []
    for shape, (_, types, _) in zip(shapes, _LEVELS, strict=True):
        for name, dtype in types.items():
            fields[name] = request.empty(shape, dtype)
            flat.append(fields[name].reshape(-1))
            if padded:
                flat[-1].fill(0)
    strides = (widest, most_factors, most_members) if padded else (0, 0, 0)
    _fill(real, size, *strides, *arrays, graph.vmap, *flat)
    for shape, (level, _, counter) in zip(shapes, _LEVELS, strict=True):
        counts = fields[counter].reshape(-1)
        if padded:
            mask = fields[f"{level}_mask"] = request.empty(shape, np.bool_)
            _mark(counts, mask.reshape(len(counts), shape[-1]))
        else:
            offsets = fields[f"{level}_offsets"] = request.empty((len(counts) + 1,), np.int64)
            offsets[0] = 0
            counts.cumsum(out=offsets[1:])
    return fields


def _check_padding(graph: Graph, ids: np.ndarray, shapes: list[tuple[int, ...]], file: str) -> None:
    needs = [math.prod(shape) * each for shape, each in zip(shapes, _PADDED_BYTES, strict=True)]
    if sum(needs) <= MAX_BATCH_BYTES:
        return
    if needs[0] == max(needs):
        variable = ids[graph.variables["cardinality"][ids].argmax()]
        cause = f"has {shapes[0][1]:,} values"
    else:
        variable = ids[graph.degrees(ids).argmax()]
        cause = f"has {shapes[2][1]:,} factors, in a batch whose largest arity is {shapes[2][2]:,}"
    raise DataError(
        f"{file}, record {graph.records[variable]}: variable {variable} {cause}, so the padded batch would "
        f'take {sum(needs) / 2**30:,.1f} GiB. Use layout="packed", or a smaller batch_size'
    )


@kernel
def _describe(
    ids: np.ndarray,
    variables: np.ndarray,
    factors: np.ndarray,
    fmap: np.ndarray,
    touching: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    is_evidence: np.ndarray,
    data_type: np.ndarray,
    cardinality: np.ndarray,
    degree: np.ndarray,
) -> tuple[int, int, int, int, int, int]:
    """Fill the per-variable fields. Returns the largest cardinality, degree and arity, then their sums."""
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
    return widest, most_factors, most_members, n_values, n_factors, n_members


@kernel
def _fill(
    ids: np.ndarray,
    size: int,
    value_stride: int,
    factor_stride: int,
    member_stride: int,
    variables: np.ndarray,
    factors: np.ndarray,
    fmap: np.ndarray,
    touching: np.ndarray,
    offsets: np.ndarray,
    vmap: np.ndarray,
    domains: np.ndarray,
    factor_ids: np.ndarray,
    functions: np.ndarray,
    feature_values: np.ndarray,
    weight_ids: np.ndarray,
    arity: np.ndarray,
    members: np.ndarray,
    equal_to: np.ndarray,
    member_values: np.ndarray,
    member_evidence: np.ndarray,
) -> None:
    """Fill the real entries of the flattened fields. Runs start a stride apart, or end to end if it is 0."""
    value = slot = member = 0
    for i in range(size):
        value = max(value, i * value_stride)
        if i >= len(ids) or variables[ids[i]]["dataType"] == BOOLEAN:
            domains[value], domains[value + 1] = 0, 1
            value += 2
        else:
            first = variables[ids[i]]["vtf_offset"]
            for row in range(first, first + variables[ids[i]]["cardinality"]):
                domains[value] = vmap[row]["value"]
                value += 1
    for i in range(len(ids)):
        slot = max(slot, i * factor_stride)
        for at in range(offsets[ids[i]], offsets[ids[i] + 1]):
            factor = factors[touching[at]]
            factor_ids[slot], functions[slot] = touching[at], factor["factorFunction"]
            feature_values[slot], weight_ids[slot] = factor["featureValue"], factor["weightId"]
            arity[slot] = factor["arity"]
            member = max(member, slot * member_stride)
            for edge in range(factor["ftv_offset"], factor["ftv_offset"] + factor["arity"]):
                members[member], equal_to[member] = fmap[edge]["vid"], fmap[edge]["dense_equal_to"]
                prefetch(variables, members[member])
                member += 1
            slot += 1
    member = 0
    for place in range(slot):  # A pass of its own, by which time the members' records have arrived.
        member = max(member, place * member_stride)
        for _ in range(arity[place]):
            variable = variables[members[member]]
            member_values[member], member_evidence[member] = variable["initialValue"], variable["isEvidence"]
            member += 1


@brief_kernel
def _mark(counts: np.ndarray, mask: np.ndarray) -> None:
    for i in range(len(counts)):
        for j in range(mask.shape[1]):
            mask[i, j] = j < counts[i]
