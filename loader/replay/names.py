"""Which globals and attributes a function's code names."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

# An attribute's owner is the name before its dot. `SELF` stands for a method's first parameter, and `ANY`
# for a local variable or an expression, which could be any object.
SELF, ANY = "<self>", "<any>"

_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "scipy", "numba", "loader"}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR")


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[tuple[str, str]]  # Each is an owner and a name.


def is_library(module: str | None) -> bool:
    """Whether a module belongs to a library, whose globals are taken not to affect a step."""
    return (module or "").partition(".")[0] in _LIBRARIES


def names_in(function: FunctionType, method: bool) -> Names:
    code = function.__code__
    return _names(code, code.co_varnames[0] if method and code.co_argcount else None, code.co_freevars)


@lru_cache(4096)
def _names(code: CodeType, this: str | None, free: tuple[str, ...]) -> Names:
    found: set[str] = set()
    attributes: set[tuple[str, str]] = set()
    owner: str | None = ANY
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            found.add(name)
            owner = name
        elif action in _ATTRIBUTE:
            if owner:
                attributes.add((owner, name))
            owner = name
        elif "LOAD_FAST" in action or action == "LOAD_DEREF":
            name = name[-1] if isinstance(name, tuple) else name
            # The fields of the batch are inputs, and say nothing about other objects.
            owner = SELF if name == this else name if name in free else None if name == "batch" else ANY
        elif action == "SWAP":  # The end of `a.b += c`, whose start has been seen.
            owner = None
        elif action not in ("COPY", "EXTENDED_ARG"):
            owner = ANY
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names = _names(inner, this, free)
            found |= names.globals
            attributes |= names.attributes
    return Names(frozenset(found), frozenset(attributes))
