"""Arithmetic, comparisons and logic on single elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import torch

from tarry.lowering import (
    Operand,
    Value,
    apply,
    aten,
    full,
    is_integral,
    prims,
    promote,
    require,
    require_all,
    result_type,
    rule,
    where,
)
from tarry.lowering.number import is_integer
from tarry.rules.scalar_ranges import effective_bounds


def sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).exp())


def scaled(x: Value, factor: float) -> Value:
    """`x * factor`. Only the integer 1 is skipped, so that a learning rate which reaches 1.0 causes no new graph."""
    if is_integer(factor) and factor == 1:
        return x
    require(not is_integral(x.dtype) or is_integer(factor), "integers cannot be scaled by a float")
    return x * factor


def sign(x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _bitcast(x: Value, dtype: torch.dtype) -> Value:
    return Value("map", [x], x.shape, dtype, function="bitcast")


def _bits(x: Value) -> Value:
    return _bitcast(x, {2: torch.int16, 4: torch.int32, 8: torch.int64}[x.dtype.itemsize])


def power_of_two_below(x: Value) -> Value:
    """The largest power of two that is at most `x`, a positive normal number."""
    return _bitcast(_bits(x) & _bits(full([], math.inf, x.dtype)), x.dtype)


# Newer releases take the angle of -0 to be pi.
_ANGLE_FOLLOWS_SIGN_BIT = torch.tensor(-0.0, dtype=torch.float32, device="cpu").angle().item() > 0


def _angle(x: Value) -> Value:
    is_negative = _signbit(x) if _ANGLE_FOLLOWS_SIGN_BIT else x < 0
    return where(x.isnan(), x, is_negative.to(x.dtype) * math.pi)


def _signbit(x: Value) -> Value:
    return (_bits(x) if x.dtype.is_floating_point else x) < 0


def copysign(a: Value, b: Value) -> Value:
    return where(_signbit(b), -abs(a), abs(a))


def _rounded(function: str, x: Value) -> Value:
    return x if is_integral(x.dtype) else apply(function, x)


def _signs_differ(remainder: Value, divisor: Value) -> Value:
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def _remainder(a: Value, b: Value) -> Value:
    remainder = apply("rem", a, b)
    return where(_signs_differ(remainder, b), remainder + b, remainder)


def floor_divide(a: Value, b: Value) -> Value:
    remainder = apply("rem", a, b)
    quotient = (a - remainder) / b - _signs_differ(remainder, b).to(a.dtype)
    if not a.dtype.is_floating_point:
        return quotient
    # The quotient is whole but for rounding, and keeps the sign of a zero.
    return where(b == 0, a / b, copysign(apply("round", quotient), a / b))


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    """Interpolates from the nearer end, so that a weight of 1 gives exactly `end`."""
    near = abs(weight) < 0.5
    return where(near, start, end) + where(near, weight, weight - 1) * (end - start)


def hypot(a: Value, b: Value) -> Value:
    large, small = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = where(large == 0, 0, small / large)
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, large * (1 + ratio * ratio).sqrt())


def log_add_exp(a: Value, b: Value) -> Value:
    return a.maximum(b) + (-where(a == b, 0, abs(a - b))).exp().log1p()


def _named(names: str) -> dict[str, Callable[..., Value]]:
    return {name: partial(apply, name) for name in names.split()}


_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **_named("sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan atan2"),
    **_named("sinh cosh tanh asinh acosh atanh erf erfc lgamma"),
    "angle": _angle,
    "hypot": hypot,
    "logaddexp": log_add_exp,
    "copysign": copysign,
    "exp2": lambda x: apply("pow", 2, x),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": sigmoid,
}
_ON_NUMBERS: dict[str, Callable[..., Value]] = {
    **_named("neg mul"),
    **{name: partial(_rounded, name) for name in ("floor", "ceil", "trunc")},
    "abs": lambda x: x if x.dtype in (torch.bool, torch.uint8) else abs(x),
    "bitwise_and": operator.and_,
    "bitwise_left_shift": operator.lshift,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_right_shift": operator.rshift,
    "bitwise_xor": operator.xor,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
    "fmax": lambda a, b: where(a.isnan() | (a < b), b, a),
    "fmin": lambda a, b: where(a.isnan() | (a > b), b, a),
    "isinf": lambda x: abs(x) == math.inf if x.dtype.is_floating_point else x != x,
    "isnan": Value.isnan,
    "lerp": _lerp,
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "sgn": sign,
    "sign": sign,
    "signbit": _signbit,
}
_DIVISIONS: dict[str, Callable[..., Value]] = {
    "floor_divide": floor_divide,
    "fmod": partial(apply, "rem"),
    "remainder": _remainder,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ON_TRUTHS: dict[str, Callable[..., Value]] = {
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}


def _dividend_and_divisor(a: Operand, b: Operand, floating: bool = False) -> list[Value]:
    x, y = promote(a, b, floating=floating)
    if is_integral(x.dtype) and 0 not in x.shape:
        if isinstance(b, Value):
            require_all(y != 0, "ZeroDivisionError")
        else:  # The number is first wrapped to the tensor's dtype.
            require(b != 0 if x.dtype == torch.int64 else b % 2 ** (8 * x.dtype.itemsize) != 0, "the divisor is zero")
    return [x, y]


def _register(table: dict[str, Callable[..., Value]], prepare: Callable[..., list[Value]]) -> None:
    def lower(function: Callable[..., Value], *operands: Operand) -> Value:
        return function(*prepare(*operands))

    for name, function in table.items():
        rule(*(getattr(space, name) for space in (aten, prims) if hasattr(space, name)))(partial(lower, function))


_register(_ON_FLOATS, partial(promote, floating=True))
_register(_ON_NUMBERS, promote)
_register(_DIVISIONS, _dividend_and_divisor)
_register(_COMPARISONS, partial(promote, widened=False))
_register(_ON_TRUTHS, lambda *operands: [x.to(torch.bool) for x in operands])


@rule(aten.add, prims.add)
def add(a: Operand, b: Operand, alpha: float = 1) -> Value:
    x, y = promote(a, b)
    return x + scaled(y, alpha)


@rule(aten.sub, prims.sub)
def sub(a: Operand, b: Operand, alpha: float = 1) -> Value:
    require(torch.bool not in (result_type(a), result_type(b)), "bools cannot be subtracted")
    x, y = promote(a, b)
    return x - scaled(y, alpha)


@rule(aten.rsub)
def rsub(a: Operand, b: Operand, alpha: float) -> Value:
    return sub(b, a, alpha)


@rule(aten.div)
def div(a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    x, y = _dividend_and_divisor(a, b, floating=rounding_mode is None)
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return _rounded("trunc", x / y) if rounding_mode else x / y


@rule(prims.div)
def truncating_div(a: Operand, b: Operand) -> Value:
    x, y = _dividend_and_divisor(a, b)
    return x / y


@rule(aten.addcmul)
def addcmul(a: Value, b: Value, c: Value, value: float) -> Value:
    a, b, c = promote(a, b, c)
    return a + b * value * c


@rule(aten.addcdiv)
def addcdiv(a: Value, b: Value, c: Value, value: float) -> Value:
    a, b, c = promote(a, b, c)
    return a + b * value / c


_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    1: lambda x: x,
    3: lambda x: x * x * x,
    0.5: Value.sqrt,
    -0.5: Value.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule(aten.pow, prims.pow)
def power(base: Operand, exponent: Operand) -> Value:
    x, y = promote(base, exponent)
    if not isinstance(exponent, Value):
        require(not is_integral(x.dtype) or exponent >= 0, "integers cannot be raised to negative powers")
        for special, function in _POWERS.items():
            if exponent == special:
                return function(x)
    return apply("pow", x, y)


@rule(aten.round.default, prims.round)
def round_to_even(x: Value) -> Value:
    return _rounded("round", *promote(x))


@rule(aten.clamp, aten.clamp_min)
def clamp(x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    low, high = effective_bounds(x, low, high)
    x, *bounds = promote(x, *(bound for bound in (low, high) if bound is not None))
    x = x if low is None else x.maximum(bounds[0])
    return x if high is None else x.minimum(bounds[-1])


@rule(aten.clamp_max)
def clamp_max(x: Value, high: Operand) -> Value:
    return clamp(x, None, high)


@rule(aten.where.self, prims.where)
def select(condition: Value, a: Operand, b: Operand) -> Value:
    return where(condition.to(torch.bool), *promote(a, b, widened=False))


@rule(aten.heaviside)
def heaviside(x: Value, at_zero: Value) -> Value:
    require(x.dtype == at_zero.dtype, "dtypes do not match")
    return where(x == 0, at_zero, (x > 0).to(x.dtype))


@rule(aten.nextafter)
def nextafter(start: Value, end: Value) -> Value:
    a, b = promote(start, end, widened=False)
    # A float's magnitude grows with its bits.
    bits = where(a == 0, _bits(b) & torch.iinfo(_bits(b).dtype).min, _bits(a))
    moved = _bitcast(where((a == 0) | ((a < b) == (a > 0)), bits + 1, bits - 1), a.dtype)
    return where(a.isnan(), a, where((a == b) | b.isnan(), b, moved))


@rule(aten.frexp.Tensor)
def frexp(x: Value) -> tuple[Value, Value]:
    x = x.to(torch.float64)
    subnormal, plain = abs(x) < 2.0**-1022, (x != 0) & (abs(x) < math.inf)
    bits = _bits(where(subnormal, x * 2.0**64, x))
    exponent = ((bits >> 52) & 0x7FF) - 1022
    mantissa = _bitcast(bits - (exponent << 52), x.dtype)
    return where(plain, mantissa, x), where(plain, where(subnormal, exponent - 64, exponent), 0)
