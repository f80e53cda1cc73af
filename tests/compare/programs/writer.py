"""A program, and the means to write one."""

import random
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Program:
    """Each step is an assignment, or an expression whose value is compared.

    `steps` may store things in `folder`, and `reading` then reads them, in the same or a later release.
    """

    family: str
    seed: int
    steps: tuple
    reading: tuple = ()

    @property
    def name(self):
        return f"{self.family} {self.seed}"

    @cached_property
    def source(self):
        return "\n".join([*self.steps, *self.reading])


class Code(str):
    """Source that stands for itself among the arguments of a `call`."""

    def __repr__(self):
        return str(self)


def call(function, /, *arguments, **keywords):
    """The source of a call. Keywords that are `None` are left out."""
    named = [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    return Code(f"{function}({', '.join([*map(repr, arguments), *named])})")


def source_of(path):
    """A path, or for a `.memory` file the data in it."""
    return call("unpickle", path) if isinstance(path, str) and path.endswith(".memory") else path


class Writer:
    """Collects steps and makes random choices. Unless it is `recent`, it keeps to what 0.1.0 has.

    With `new_features`, a dataset is used in the ways that 0.3 added, in place of the usual ones.
    """

    def __init__(self, family, seed, inputs):
        self.family, self.seed, self.inputs = family, seed, inputs
        self.random = random.Random(f"{family} {seed}")
        self.recent = self.chance(0.65)
        self.new_features = False
        self.steps, self.reading = [], []

    def program(self):
        return Program(self.family, self.seed, tuple(self.steps), tuple(self.reading))

    def add(self, *steps):
        self.steps += map(str, steps)

    def add_reading(self, *steps):
        self.reading += map(str, steps)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def in_turn(self, choices):
        """Successive seeds go through all of the choices."""
        return choices[self.seed % len(choices)]

    def some(self, choices, most):
        return self.random.sample(choices, self.random.randint(1, min(most, len(choices))))

    def maybe(self, probability, *choices):
        return self.pick(*choices) if self.chance(probability) else None

    def maybe_recent(self, probability, *choices):
        return self.maybe(probability * self.recent, *choices)
