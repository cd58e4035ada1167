"""The scalar functions of complex numbers, written on their real and imaginary parts.

A rule reaches them as it does the real ones, by `apply` or an operator. They run after the rules, so they must call
each other by name. The sign of a zero chooses the side of a branch cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tarry.lowering import Value, apply, from_parts, full, parts_of, where
from tarry.lowering.complex_numbers import FUNCTIONS
from tarry.rules.elementwise import copysign, hypot

# Beyond this, the hyperbolic tangent of a double rounds to 1.
_SATURATION = 20


def _equal(z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts_of(z), parts_of(w)
    return (a == c) & (b == d)


def _multiply(z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts_of(z), parts_of(w)
    return from_parts(a * c - b * d, a * d + b * c)


def _divide(z: Value, w: Value) -> Value:
    """Smith's method, which squares nothing and so does not overflow early."""
    (a, b), (c, d) = parts_of(z), parts_of(w)
    wide = abs(c) >= abs(d)
    large, small = where(wide, c, d), where(wide, d, c)
    ratio = where(large == 0, 0, small / large)
    divisor = where(large == 0, abs(small), large + small * ratio)
    real, imaginary = where(wide, a + b * ratio, a * ratio + b), where(wide, b - a * ratio, b * ratio - a)
    return from_parts(real / divisor, imaginary / divisor)


def _sqrt(z: Value) -> Value:
    a, b = parts_of(z)
    large = where(abs(b) == math.inf, math.inf, (abs(a) * 0.5 + hypot(a, b) * 0.5).sqrt())
    small = where((large == 0) | (abs(b) == math.inf), large, abs(b) / (2 * large))
    return from_parts(where(a >= 0, large, small), copysign(where(a >= 0, small, large), b))


def _rsqrt(z: Value) -> Value:
    return _divide(full(z.shape, 1, z.dtype), _sqrt(z))


def _times(growth: Value, factor: Value) -> Value:
    """A product that is zero where `factor` is, even if `growth` has overflowed."""
    return where(factor == 0, factor, growth * factor)


def _exp(z: Value) -> Value:
    a, b = parts_of(z)
    radius = a.exp()
    return from_parts(radius * apply("cos", b), _times(radius, apply("sin", b)))


def _expm1(z: Value) -> Value:
    a, b = parts_of(z)
    half = apply("sin", b * 0.5)
    return from_parts(apply("expm1", a) * apply("cos", b) - 2 * half * half, _times(a.exp(), apply("sin", b)))


def _log(z: Value) -> Value:
    a, b = parts_of(z)
    return from_parts(hypot(a, b).log(), apply("atan2", b, a))


def _log1p(z: Value) -> Value:
    a, b = parts_of(z)
    far, angle = parts_of(_log(from_parts(1 + a, b)))
    return from_parts(where(abs(a).maximum(abs(b)) < 0.5, (a * (2 + a) + b * b).log1p() * 0.5, far), angle)


def _power(z: Value, w: Value) -> Value:
    (a, b), (c, d) = parts_of(z), parts_of(w)
    real, imaginary = parts_of(_exp(_multiply(w, _log(z))))
    is_one = (c == 0) & (d == 0)
    is_exact = is_one | ((a == 0) & (b == 0) & (c > 0))
    return from_parts(where(is_exact, is_one.to(a.dtype), real), where(is_exact, 0, imaginary))


def _sinh(z: Value) -> Value:
    a, b = parts_of(z)
    return from_parts(apply("sinh", a) * apply("cos", b), _times(apply("cosh", a), apply("sin", b)))


def _cosh(z: Value) -> Value:
    a, b = parts_of(z)
    return from_parts(apply("cosh", a) * apply("cos", b), _times(apply("sinh", a), apply("sin", b)))


def _tanh(z: Value) -> Value:
    """This and the inverse functions follow Kahan's "Branch cuts for complex elementary functions"."""
    a, b = parts_of(z)
    sinh, tan = apply("sinh", a.minimum(_SATURATION).maximum(-_SATURATION)), apply("tan", b)
    secant_squared = 1 + tan * tan
    divisor = 1 + secant_squared * sinh * sinh
    real = secant_squared * (1 + sinh * sinh).sqrt() * sinh / divisor
    return from_parts(real, where(abs(a) > _SATURATION, 0, tan / divisor))


def _asin(z: Value) -> Value:
    a, b = parts_of(z)
    (p, q), (r, s) = parts_of(_sqrt(from_parts(1 - a, -b))), parts_of(_sqrt(from_parts(1 + a, b)))
    return from_parts(apply("atan2", a, p * r - q * s), apply("asinh", p * s - q * r))


def _acos(z: Value) -> Value:
    a, b = parts_of(z)
    (p, q), (r, s) = parts_of(_sqrt(from_parts(1 - a, -b))), parts_of(_sqrt(from_parts(1 + a, b)))
    return from_parts(2 * apply("atan2", p, r), apply("asinh", q * r - p * s))


def _acosh(z: Value) -> Value:
    angle, growth = parts_of(_acos(z))
    return from_parts(abs(growth), copysign(angle, parts_of(z)[1]))


def _atanh(z: Value) -> Value:
    a, b = parts_of(z)
    (p, q), (r, s) = parts_of(_log1p(z)), parts_of(_log1p(from_parts(-a, -b)))
    return from_parts((p - r) * 0.5, (q - s) * 0.5)


def _times_i(z: Value) -> Value:
    a, b = parts_of(z)
    return from_parts(-b, a)


def _rotated(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """`function(iz) / i`, which turns an odd hyperbolic function into the circular one, and the reverse."""

    def rotated(z: Value) -> Value:
        a, b = parts_of(function(_times_i(z)))
        return from_parts(b, -a)

    return rotated


FUNCTIONS.update(
    eq=_equal,
    ne=lambda z, w: ~_equal(z, w),
    abs=lambda z: hypot(*parts_of(z)),
    mul=_multiply,
    div=_divide,
    sqrt=_sqrt,
    rsqrt=_rsqrt,
    exp=_exp,
    expm1=_expm1,
    log=_log,
    log1p=_log1p,
    pow=_power,
    sinh=_sinh,
    cosh=_cosh,
    tanh=_tanh,
    sin=_rotated(_sinh),
    cos=lambda z: _cosh(_times_i(z)),
    tan=_rotated(_tanh),
    asin=_asin,
    acos=_acos,
    atan=_rotated(_atanh),
    asinh=_rotated(_asin),
    acosh=_acosh,
    atanh=_atanh,
)
