"""From a folder to a `Graph`: read each file, check them against each other, and build the index."""

from collections.abc import Iterable

import numpy as np

from loader.errors import DataError
from loader.fields.block import owner
from loader.files.file import File
from loader.kinds.factors.domains import Domains, read_domains
from loader.kinds.factors.factor_records import read_factors, room_for_edges
from loader.kinds.factors.fixed_records import read_variables, read_weights
from loader.kinds.factors.folder import Folder, fault, read_counts
from loader.kinds.factors.graph import QUERY, Graph
from loader.kinds.factors.index import index_factors


def load(folder: Folder, skip_factors: Iterable[int]) -> Graph:
    """Read and check a whole graph. Memory for its values is taken only after every check has passed."""
    counts = read_counts(folder.meta)
    skipped = _factor_numbers(skip_factors, folder.factors, counts.factors)
    entries = room_for_edges(folder.factors, counts) + (folder.domains.size // 8 if folder.domains else 0)
    # Variables are read first, because their file's size reveals an older, unsupported layout.
    variables, records = read_variables(folder.variables, counts.variables, entries)
    weights = read_weights(folder.weights, counts.weights)
    domains = read_domains(folder.domains, variables)
    _make_initial_values_dense(folder.variables, variables, records, domains)
    factors, fmap = read_factors(folder.factors, counts)
    _make_edges_dense(folder.factors, factors, fmap, domains)

    vmap = domains.new_vmap(variables)
    del domains
    skip = np.zeros(len(factors), bool)
    skip[skipped] = True
    touching, factor_index = index_factors(variables, factors, fmap, skip, vmap)
    return Graph(
        weights, variables, factors, fmap, vmap, factor_index, *touching, np.flatnonzero(skip), records
    )


def _factor_numbers(given: Iterable[int], file: File, count: int) -> np.ndarray:
    is_array = hasattr(given, "shape")
    numbers = np.asarray(list(given) if isinstance(given, Iterable) and not is_array else given)
    if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
        hint = "; for a mask, pass np.flatnonzero(mask)" if numbers.dtype == bool else ""
        raise TypeError(f"skip_factors must be a list or array of factor numbers{hint}")
    outside = numbers[(numbers < 0) | (numbers >= count)]
    if len(outside):
        raise DataError(f"{file.name}: skip_factors has {outside[0]}, out of range for {count} factors")
    return numbers.astype(np.int64)


def _make_initial_values_dense(
    file: File, variables: np.ndarray, records: np.ndarray, domains: Domains
) -> None:
    """Replace each raw initial value by its position in the variable's domain."""
    pairs = np.stack([np.arange(len(variables)), variables["initialValue"]], axis=1)
    outside = domains.make_dense(pairs)
    # DeepDive writes 0 for a query variable whatever its domain. That stands for the first value.
    outside = outside[(pairs[outside, 1] != 0) | (variables["isEvidence"][outside] != QUERY)]
    if len(outside):
        variable = outside[records[outside].argmin()]
        raise fault(file, records[variable], "initial " + domains.outside(*pairs[variable]))
    variables["initialValue"] = pairs[:, 1]


def _make_edges_dense(file: File, factors: np.ndarray, fmap: np.ndarray, domains: Domains) -> None:
    """The same for the value that each edge names."""
    pairs = fmap.view(np.int64).reshape(-1, 2)
    outside = domains.make_dense(pairs)
    if len(outside):
        record = owner(factors["ftv_offset"], outside[0])
        raise fault(file, record, "equalTo " + domains.outside(*pairs[outside[0]]))
