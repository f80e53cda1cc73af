"""SIMD vectors of eight float64 or int64, for loops that are too short for automatic vectorisation.

A loop that LLVM vectorises first tests its arrays for overlap, which costs as much as a few dozen elements.
LLVM splits these vectors into whatever registers the processor has.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from loader.jit import Pointer, inline, pointer

WIDTH = 8
Vector: TypeAlias = Any

_ELEMENTS = {types.float64: ir.DoubleType(), types.int64: ir.IntType(64), types.boolean: ir.IntType(1)}
# For each operator: the `IRBuilder`'s method for floats, the one for integers, and any predicate they take.
_OPERATORS = {
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.and_: ("", "and_"),
    operator.xor: ("", "xor"),
    operator.lt: ("fcmp_ordered", "icmp_signed", "<"),
}


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector of {WIDTH} {dtype}")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(_ELEMENTS[kind.dtype], WIDTH))


_FLOATS, _INTEGERS, _MASK = map(_VectorType, _ELEMENTS)


def _define(operation: Any, of_floats: str, of_integers: str, *comparison: str) -> None:
    """Give vectors a binary operator."""

    @type_callable(operation)
    def result_type(_context: Any) -> Any:
        return lambda a, b: (_MASK if comparison else a) if isinstance(a, _VectorType) and a == b else None

    @lower_builtin(operation, _VectorType, _VectorType)
    def generate(_context: Any, builder: Any, signature: Any, args: Any) -> Any:
        method = of_floats if signature.args[0] == _FLOATS else of_integers
        return getattr(builder, method)(*comparison, *args)


for _operation, _methods in _OPERATORS.items():
    _define(_operation, *_methods)


def _shuffled(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(places))(places))


@intrinsic
def broadcast(_typing: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(context.get_value_type(kind)(None), args[0], ir.IntType(32)(0))
        return _shuffled(builder, first, [0] * WIDTH)

    kind = _FLOATS if isinstance(number, types.Float) else _INTEGERS
    return kind(kind.dtype), generate


@intrinsic
def indices(_typing: Any) -> Any:
    """0, 1, 2 and so on."""
    return _INTEGERS(), lambda context, *_: context.get_value_type(_INTEGERS)(list(range(WIDTH)))


@intrinsic
def where(_typing: Any, mask: Any, a: Any, _b: Any) -> Any:
    return a(mask, a, a), lambda _context, builder, _signature, args: builder.select(*args)


@intrinsic
def reinterpreted(_typing: Any, vector: Any) -> Any:
    """The bits of floats as integers, or the reverse."""
    kind = _INTEGERS if vector == _FLOATS else _FLOATS
    return kind(vector), lambda context, builder, _, args: builder.bitcast(
        *args, context.get_value_type(kind)
    )


@intrinsic
def greatest(_typing: Any, _vector: Any) -> Any:
    """The largest of a vector's floats, none of which may be NaN."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (rest,) = args
        while (half := rest.type.count // 2) > 0:
            low, high = (_shuffled(builder, rest, list(range(start, start + half))) for start in (0, half))
            rest = builder.select(builder.fcmp_ordered("<", low, high), high, low)
        return builder.extract_element(rest, ir.IntType(32)(0))

    return types.float64(_FLOATS), generate


def _address(context: Any, builder: Any, kind: Any, place: Any) -> Any:
    """Under bounds checks, a `pointer` is an array."""
    start = (
        place if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, place).data
    )
    return builder.bitcast(start, context.get_value_type(_VectorType(kind.dtype)).as_pointer())


@intrinsic
def _load(_typing: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, place, args[0]), align=8)

    return _VectorType(place.dtype)(place), generate


@intrinsic
def _store(_typing: Any, place: Any, _vector: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[1], _address(context, builder, place, args[0]), align=8)

    return types.void(place, _VectorType(place.dtype)), generate


@inline
def load(values: Pointer, start: int) -> Vector:
    _ = values[start + WIDTH - 1]  # For the bounds checks, if they are on.
    return _load(pointer(values, start))


@inline
def store(values: Pointer, start: int, vector: Vector) -> None:
    _ = values[start + WIDTH - 1]
    _store(pointer(values, start), vector)


@inline
def minimum(a: Vector, b: Vector) -> Vector:
    return where(a < b, a, b)


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    """Where `b` is NaN, the result is `a`."""
    return where(a < b, b, a)


@inline
def absolute(floats: Vector) -> Vector:
    return reinterpreted(reinterpreted(floats) & broadcast(2**63 - 1))
