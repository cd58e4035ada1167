"""Bessel functions of orders 0 and 1, in float64.

Near zero, each is an integral on which the trapezoid rule converges exponentially. Far out, Hankel's series serves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tarry.lowering import Value, apply, aten, rule, where
from tarry.rules.special import in_float64, polynomial, terms

_FAR = 25
_POINTS = 32


def _hankel(order: int) -> list[float]:
    return [math.prod((4 * order**2 - (2 * j - 1) ** 2) / (8 * j) for j in range(1, k + 1)) for k in range(14)]


def _angles() -> Value:
    return (terms(_POINTS) + 0.5) * (math.pi / _POINTS)


def _with_parity(order: int, x: Value, y: Value) -> Value:
    return where(x < 0, -y, y) if order else y


def _j(order: int, x: Value) -> Value:
    r, sines = abs(x), apply("sin", _angles())
    inner = r.unsqueeze(-1) * sines
    near = (apply("sin", inner) * sines if order else apply("cos", inner)).mean(-1)
    even, odd = (polynomial(-1 / (r * r), _hankel(order)[start::2]) for start in (0, 1))
    phase = r - (2 * order + 1) * math.pi / 4
    far = (even * apply("cos", phase) - odd / r * apply("sin", phase)) * (r * (math.pi / 2)).rsqrt()
    return _with_parity(order, x, where(r < _FAR, near, far))


def _scaled_i(order: int, x: Value) -> Value:
    r, cosines = abs(x), apply("cos", _angles())
    # Integrated by parts, order 1 has no terms that cancel.
    weights = (1 - cosines * cosines) * r.unsqueeze(-1) if order else 1
    near = ((r.unsqueeze(-1) * (cosines - 1)).exp() * weights).mean(-1)
    return _with_parity(order, x, where(r < _FAR, near, polynomial(-1 / r, _hankel(order)) * (2 * math.pi * r).rsqrt()))


def _scaled_k(order: int, x: Value) -> Value:
    # The integrand has fallen to exp(-40) at the last point.
    step = apply("acosh", 1 + 40 / x) / (3 * _POINTS)
    cosh = apply("cosh", step.unsqueeze(-1) * (terms(3 * _POINTS) + 0.5))
    near = ((x.unsqueeze(-1) * (1 - cosh)).exp() * (cosh if order else 1)).sum(-1) * step
    far = polynomial(1 / x, _hankel(order)) * (x * (2 / math.pi)).rsqrt()
    return where(x == 0, math.inf, where((x > 0) & (x < _FAR), near, far))


_FUNCTIONS: dict[str, Callable[[int, Value], Value]] = {
    "special_bessel_j{}": _j,
    "special_i{}e": _scaled_i,
    "special_modified_bessel_i{}": lambda order, x: _scaled_i(order, x) * abs(x).exp(),
    "special_scaled_modified_bessel_k{}": _scaled_k,
    "special_modified_bessel_k{}": lambda order, x: _scaled_k(order, x) * (-x).exp(),
}
for _order, _alias in enumerate((aten.i0, aten.special_i1)):
    for _name, _function in _FUNCTIONS.items():
        rule(getattr(aten, _name.format(_order)))(in_float64(partial(_function, _order)))
    rule(_alias)(in_float64(partial(_FUNCTIONS["special_modified_bessel_i{}"], _order)))


rule(aten.special_spherical_bessel_j0)(
    in_float64(lambda x: where(x == 0, 1, where(abs(x) == math.inf, 0, apply("sin", x) / x)))
)
