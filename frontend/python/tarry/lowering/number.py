"""Sizes and scalars as expressions, so that one trace serves every call that takes the same branches.

A `Number` passes for the `int` or `float` that it is in the traced call. Arithmetic builds an expression, which the
shim evaluates again for each call. A comparison gives a plain `bool` and leaves a guard. Whatever needs the plain
number (`int`, `float`, `range`, indexing, hashing) specialises it: another value needs another trace.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from tarry.lowering.context import current

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "float": float,
    "trunc": math.trunc,
    "floor": math.floor,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "pow": math.pow,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
}
# In the order of frontend/torch/record/numbers.h.
OPS = ("variable", "constant", "guard", *_FUNCTIONS)


def _operator(op: str, reflected: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, Number | int | float):
            return NotImplemented
        result = compute(op, other, self) if reflected else compute(op, self, other)
        return specialize(result) if op in ("eq", "lt", "le") else result

    return method


class Number:
    __slots__ = ("example", "least", "op", "operands", "varies")

    def __init__(self, op: str, operands: tuple[Any, ...], example: Any, varies: bool, least: float = -math.inf):
        self.op, self.operands = op, operands
        self.example = example  # The value in the traced call.
        self.varies = varies  # Whether it depends on a scalar. If so it is an input of the graph, not a constant.
        self.least = least

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__ = _operator("eq")

    def __mod__(self, other: Any) -> Any:
        integers = is_integer(self) and is_integer(other)
        return self - self // other * other if integers else specialize(self) % specialize(other)

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self if is_integer(self) and is_integer(other) else other % specialize(self)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return largest(self, -self)

    def __trunc__(self) -> Any:
        return self if is_integer(self) else compute("trunc", self)

    def __floor__(self) -> Any:
        return self if is_integer(self) else compute("floor", self)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(specialize(self))

    def __int__(self) -> int:
        return int(specialize(self))

    def __float__(self) -> float:
        return float(specialize(self))

    def __hash__(self) -> int:
        return hash(specialize(self))

    def __repr__(self) -> str:
        return repr(self.example)


class ComplexNumber:
    """A complex scalar, whose parts are `Number`s. It has no arithmetic: that is done on a `Value` that holds it."""

    def __init__(self, real: Number, imag: Number) -> None:
        self.real, self.imag = real, imag

    def __eq__(self, other: Any) -> Any:
        return self.real == other.real and self.imag == other.imag

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(specialize(self))


def example(number: Any) -> Any:
    """The value in the traced call, with no guard."""
    if isinstance(number, ComplexNumber):
        return complex(number.real.example, number.imag.example)
    return number.example if isinstance(number, Number) else number


def specialize(number: Any) -> Any:
    """The value in the traced call, with a guard that every call of the template has that value."""
    if isinstance(number, ComplexNumber):
        return complex(specialize(number.real), specialize(number.imag))
    if isinstance(number, Number):
        current.get().guards[id(number)] = number
    return example(number)


def is_integer(number: Any) -> bool:
    return not isinstance(example(number), float | complex)


def is_complex(number: Any) -> bool:
    return isinstance(number, ComplexNumber | complex)


def number_parts(number: Any) -> tuple[Any, Any]:
    """The real and the imaginary part."""
    return (number.real, number.imag) if is_complex(number) else (number, 0)


def to_float(number: Any) -> Any:
    return compute("float", number) if is_integer(number) else number


def smallest(a: Any, b: Any) -> Any:
    """`min`, with no guard."""
    return compute("min", a, b)


def largest(a: Any, b: Any) -> Any:
    """`max`, with no guard."""
    return compute("max", a, b)


def bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0] if isinstance(number, float) else int(number)


def identity(number: Any) -> Any:
    """A key that tells expressions apart, and adds no guard."""
    return id(number) if isinstance(number, Number) else (isinstance(number, float), bits(number))


def compute(op: str, *operands: Any) -> Any:
    if not any(isinstance(operand, Number) for operand in operands):
        return _FUNCTIONS[op](*operands)
    integers = all(map(is_integer, operands))
    if op == ("pow" if integers else "floordiv"):
        return (operator.pow if integers else operator.floordiv)(*map(specialize, operands))
    if op == "truediv" or not integers:
        operands = tuple(map(to_float, operands))
    elif len(operands) == 2 and (known := _simplify(op, *operands)) is not None:
        return known
    numbers, key = current.get().numbers, (op, *map(identity, operands))
    if key not in numbers:
        varies = any(isinstance(operand, Number) and operand.varies for operand in operands)
        numbers[key] = Number(op, operands, _FUNCTIONS[op](*map(example, operands)), varies)
    return numbers[key]


def _simplify(op: str, a: Any, b: Any) -> Any:
    """The result of `op` on two integers if an identity or a lower bound decides it, and otherwise None."""
    if a is b:
        return {"eq": True, "le": True, "lt": False, "sub": 0, "min": a, "max": a}.get(op)
    if not isinstance(a, Number):
        if op in ("add", "mul", "eq", "min", "max"):
            return _simplify(op, b, a)
        return True if op in ("lt", "le") and a < b.least else None
    if isinstance(b, Number):
        return None
    if b < a.least and op in ("eq", "lt", "le", "max"):
        return a if op == "max" else False
    return a if b == {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(op) else None
