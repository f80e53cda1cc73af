"""`FactorGraph`, and the kind behind it."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from loader.dataset import Dataset
from loader.fields.batch import Request
from loader.fields.block import LABELS, Block
from loader.kind import Build, Kind, Settings
from loader.kinds.factors.batches import FactorBatch, gather
from loader.kinds.factors.folder import find_graph
from loader.kinds.factors.graph import EVIDENCE, Graph
from loader.kinds.factors.loading import load
from loader.recipe import Recipe

_VARIABLES = "variables"
_STORED_COLUMNS = {
    "value": "initialValue",
    "is_evidence": "isEvidence",
    "data_type": "dataType",
    "cardinality": "cardinality",
}
_NO_SCALING = "a FactorGraph has no features to scale, so it takes no scaler"


class _Variables(Kind):
    """A block holds only ids and labels. Neighbours may be anywhere, so batches are built from the graph."""

    layouts = ("padded", "packed")
    block_size = 4096
    chunk_size = 2**20
    schema = pa.schema(
        {
            "id": pa.int64(),
            "value": pa.int64(),
            "is_evidence": pa.int8(),
            "data_type": pa.int16(),
            "cardinality": pa.int64(),
            "degree": pa.int64(),
        }
    )

    def __init__(self, graph: Graph, file: str) -> None:
        self.graph = graph
        self.file = file
        self.segment_sizes = [len(graph.variables)]

    def read(self, segment: int, rows: np.ndarray) -> Block:
        return {_VARIABLES: rows, **self.targets(segment, rows)}

    def targets(self, segment: int, rows: np.ndarray) -> Block:
        return {LABELS: self.graph.variables["initialValue"][rows]}

    def build(self, chunk: Block, request: Request, padded: bool = True) -> FactorBatch:
        return FactorBatch(**gather(self.graph, chunk[_VARIABLES][request.rows], request, padded, self.file))

    def builder(self, settings: Settings) -> Build:
        if settings.scaler is not None:
            raise ValueError(_NO_SCALING)
        return partial(self.build, padded=settings.layout == "padded")

    def scaler_rows(self, blocks: Iterable[Block]) -> Any:
        raise ValueError(_NO_SCALING)

    def columns(self, segment: int, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        def column(name: str) -> np.ndarray:
            if name in _STORED_COLUMNS:
                return self.graph.variables[_STORED_COLUMNS[name]][rows]
            return rows if name == "id" else self.graph.degrees(rows)

        return pa.table({name: column(name) for name in names})

    def example(self, block: Block) -> dict[str, Any]:
        ids = block[_VARIABLES]
        fields = gather(self.graph, ids, Request(np.arange(1), 1, 0, 0, np.empty), False, self.file)
        del fields["domain_offsets"], fields["factor_offsets"]
        scalars = {
            name: fields.pop(name).item() for name in ("is_evidence", "data_type", "cardinality", "degree")
        }
        return {"value": fields.pop("values").item(), **scalars, "domain": fields.pop("domains"), **fields}

    def locate(self, segment: int, row: int) -> tuple[str, int]:
        return self.file, int(self.graph.records[row])

    def fingerprint(self) -> str:
        graph, digest = self.graph, hashlib.sha256()
        for array in (graph.weights, graph.variables, graph.factors, graph.fmap, graph.vmap, graph.skipped):
            digest.update(b"%d:" % len(array))
            digest.update(array.view(np.uint8).data)
        return digest.hexdigest()


class FactorGraph(Dataset):
    """A DeepDive factor graph. An example is a variable with the factors that touch it.

    An example's id is the variable's id, and its label is the variable's initial value, as a position
    in its domain. The label of a query variable is a starting point and not an observation: to train on
    evidence alone, take `graph.where(pc.field("is_evidence") == 1)`. The other per-example columns are
    `id`, `value`, `data_type`, `cardinality` and `degree`.

    The whole graph is read and checked here, and stays in memory. Its arrays are read-only, and views
    share them. The layouts are "padded" and "packed"; `FactorBatch` lists the fields.

    Args:
        source: the graph's folder or its `graph.meta`, as a path or URL.
        skip_factors: factor numbers, which are records of `graph.factors` counted from 0. These factors
            keep their rows of `factors` and `fmap`, but are in no index, degree or batch.

    Raises:
        DataError: if a file is missing, damaged, or at odds with another.
    """

    def __init__(self, source: Any, *, skip_factors: Iterable[int] = ()) -> None:
        folder = find_graph(source)
        self._graph = load(folder, skip_factors)
        super().__init__(_Variables(self._graph, folder.variables.name))

    @property
    def weights(self) -> np.ndarray:
        """A record for each weight, by id: `isFixed` bool, `initialValue` float64."""
        return self._graph.weights.view()

    @property
    def variables(self) -> np.ndarray:
        """A record for each variable, by id.

        `isEvidence` int8, `dataType` int16, and int64 `initialValue` (a position in the domain),
        `cardinality` and `vtf_offset` (its first row of `vmap`).
        """
        return self._graph.variables.view()

    @property
    def factors(self) -> np.ndarray:
        """A record for each factor, in file order.

        `factorFunction` int16, `featureValue` float64, and int64 `weightId`, `arity` and `ftv_offset`
        (its first row of `fmap`).
        """
        return self._graph.factors.view()

    @property
    def fmap(self) -> np.ndarray:
        """A record for each edge, factor after factor: int64 `vid` and `dense_equal_to`."""
        return self._graph.fmap.view()

    @property
    def vmap(self) -> np.ndarray:
        """A record for each Boolean variable, and for each value of a categorical one.

        int64 `value` (raw; 0 for a Boolean variable), `factor_index_offset` and `factor_index_length`.
        """
        return self._graph.vmap.view()

    @property
    def factor_index(self) -> np.ndarray:
        """int64: the factors of each row of `vmap`, ascending and without repeats, run after run."""
        return self._graph.factor_index.view()

    def _recipe(self) -> Recipe:
        """No keyword carries over to other data: `skip_factors` numbers the records of this graph alone."""
        return self._recipe_of("FactorGraph", {}, {})

    def _conventions(self) -> dict[str, str]:
        return {"the number of weights": str(len(self.weights))}

    def _details(self) -> list[str]:
        graph = self._graph
        evidence = np.count_nonzero(graph.variables["isEvidence"][self.ids] == EVIDENCE)
        skipped = f" ({len(graph.skipped):,} skipped)" if len(graph.skipped) else ""
        return [
            f"{evidence:,} evidence",
            f"{len(graph.factors):,} factor{'s' * (len(graph.factors) != 1)}{skipped}",
            f"{len(graph.weights):,} weight{'s' * (len(graph.weights) != 1)}",
        ]
