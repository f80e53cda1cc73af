"""Graphs as plain Python lists: a writer, random ones, and what each should read as, worked out slowly."""

import random
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Variable(NamedTuple):
    """`value` is raw, as in the file."""

    evidence: int = 0
    value: int = 0
    data_type: int = 0
    cardinality: int = 2


class Factor(NamedTuple):
    """`edges` are pairs of variable and raw value."""

    edges: list
    weight: int = 0
    function: int = 2
    feature: float = 1.0


@dataclass
class Graph:
    """Weights are (fixed, value). The orders are those of the records in the files, by default by id."""

    variables: list
    factors: list
    domains: dict = field(default_factory=dict)
    weights: list = field(default_factory=lambda: [(False, 0.0)])
    truthiness: float | None = None
    variable_order: list | None = None
    weight_order: list | None = None

    def write(self, folder):
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        after = b"" if self.truthiness is None else struct.pack(">d", self.truthiness)
        records = {
            "weights": [
                struct.pack(">qBd", i, *self.weights[i])
                for i in self.weight_order or range(len(self.weights))
            ],
            "variables": [
                struct.pack(">qBqhq", i, *self.variables[i])
                for i in self.variable_order or range(len(self.variables))
            ],
            "factors": [
                struct.pack(">hq", f.function, len(f.edges))
                + b"".join(struct.pack(">qq", *edge) for edge in f.edges)
                + struct.pack(">qd", f.weight, f.feature)
                for f in self.factors
            ],
        }
        (folder / "graph.domains").unlink(missing_ok=True)
        if self.domains:
            records["domains"] = [
                struct.pack(">qq", i, len(values)) + b"".join(struct.pack(">q", v) + after for v in values)
                for i, values in self.domains.items()
            ]
        for name, parts in records.items():
            (folder / f"graph.{name}").write_bytes(b"".join(parts))
        edges = sum(len(f.edges) for f in self.factors)
        counts = (len(self.weights), len(self.variables), len(self.factors), edges)
        (folder / "graph.meta").write_text(",".join(map(str, counts)) + "\n")
        return folder

    def domain(self, i):
        return self.domains.get(i) or list(range(self.variables[i].cardinality))

    def value(self, i):
        return self.domain(i).index(self.variables[i].value)

    def value_rows(self, skip=()):
        """For each row of `vmap`, its raw value and its factors."""
        kept = [(n, f) for n, f in enumerate(self.factors) if n not in skip]
        rows = []
        for i, variable in enumerate(self.variables):
            if variable.data_type == 0:
                rows.append((0, [n for n, f in kept if i in dict(f.edges)]))
            else:
                rows += [(raw, [n for n, f in kept if (i, raw) in f.edges]) for raw in self.domain(i)]
        return rows

    def example(self, i, skip=()):
        """Variable i with its factors, in the form of `unpack`."""
        factors = [
            (
                (n, f.function, f.feature, f.weight, len(f.edges)),
                [
                    (m, self.domain(m).index(raw), self.value(m), self.variables[m].evidence)
                    for m, raw in f.edges
                ],
            )
            for n, f in enumerate(self.factors)
            if n not in skip and i in dict(f.edges)
        ]
        variable = self.variables[i]
        own = (self.value(i), variable.evidence, variable.data_type, variable.cardinality, len(factors))
        return own, self.domain(i), factors


PER_VARIABLE = ("values", "is_evidence", "data_type", "cardinality", "degree")
PER_FACTOR = ("factor_ids", "functions", "feature_values", "weight_ids", "arity")
PER_MEMBER = ("members", "equal_to", "member_values", "member_evidence")


def unpack(batch):
    """Each row of a batch in either layout, as nested lists."""

    def entries(names, level, place):
        """The tuples of the fields `names` in one run of a level, each with its own place."""
        if batch.layout == "padded":
            places = [
                (*place, j) for j, real in enumerate(getattr(batch, f"{level}_mask")[place].tolist()) if real
            ]
        else:
            start, stop = getattr(batch, f"{level}_offsets")[place[0] : place[0] + 2].tolist()
            places = [(j,) for j in range(start, stop)]
        return [(tuple(getattr(batch, name)[at].item() for name in names), at) for at in places]

    return [
        (
            tuple(getattr(batch, name)[i].item() for name in PER_VARIABLE),
            [raw for (raw,), _ in entries(["domains"], "domain", (i,))],
            [
                (factor, [member for member, _ in entries(PER_MEMBER, "member", at)])
                for factor, at in entries(PER_FACTOR, "factor", (i,))
            ],
        )
        for i in range(len(batch.ids))
    ]


def random_graph(seed, variables=30):
    """Boolean and categorical variables, unsorted domains, repeated members, and records in any order."""
    rng = random.Random(seed)
    graph = Graph([], [], truthiness=rng.choice([None, 1.0, 0.25]))
    graph.weights = [(rng.random() < 0.3, rng.gauss(0, 1)) for _ in range(rng.randint(1, 6))]
    categorical_share = rng.choice([0, 0.6, 0.6, 1])
    for i in rng.sample(range(variables), variables):
        if rng.random() < categorical_share * 0.6:
            size = rng.choice([1, 2, 3, 5, 17, 40])
            graph.domains[i] = rng.sample(rng.choice([range(size + 2), range(-(2**61), 2**61)]), size)
    for i in range(variables):
        if i in graph.domains or rng.random() < categorical_share:
            domain = graph.domains.get(i) or range(rng.randint(1, 4))
            graph.variables.append(Variable(rng.randrange(3), rng.choice(domain), 1, len(domain)))
        else:
            graph.variables.append(Variable(rng.randrange(3), rng.randrange(2)))
    for _ in range(rng.randint(variables, 2 * variables)):
        members = rng.choices(range(variables), k=rng.randint(1, 4))
        members += members[:1] * rng.choice([0, 0, 0, 1, 2])
        edges = [(m, rng.choice(graph.domain(m))) for m in members]
        weight = rng.randrange(len(graph.weights))
        graph.factors.append(Factor(edges, weight, rng.randint(-1, 300), rng.randint(-8, 8) / 4))
    if rng.random() < 0.7:
        graph.variable_order = rng.sample(range(variables), variables)
        graph.weight_order = rng.sample(range(len(graph.weights)), len(graph.weights))
    return graph


def write_random_graph(folder, seed, variables=30):
    """Write `random_graph(seed, variables)` into a folder, made if need be, and return the folder."""
    return random_graph(seed, variables).write(folder)
