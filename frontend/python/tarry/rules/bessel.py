"""Bessel functions of orders 0 and 1, and Airy's function, in float64.

Near zero, each is a power series, or an integral on which the trapezoid rule converges exponentially.
Far out, Hankel's series serves.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tarry.lowering import Value, apply, aten, rule, where
from tarry.rules.special import in_float64, polynomial, terms

_FAR = 25
_POINTS = 32
# The terms of a power series that alternates cancel, so Hankel's series takes over sooner.
_FAR_FROM_SERIES = 13
_SERIES_TERMS = 32
_EULER = 0.5772156649015329


def _hankel(order: float) -> list[float]:
    return [math.prod((4 * order**2 - (2 * j - 1) ** 2) / (8 * j) for j in range(1, k + 1)) for k in range(14)]


def _angles() -> Value:
    return (terms(_POINTS) + 0.5) * (math.pi / _POINTS)


def _with_parity(order: int, x: Value, y: Value) -> Value:
    return where(x < 0, -y, y) if order else y


def _wave(order: float, r: Value, lag: float) -> Value:
    """Hankel's series for a solution that tends to a multiple of cos(r - lag)."""
    even, odd = (polynomial(-1 / (r * r), _hankel(order)[start::2]) for start in (0, 1))
    return (even * apply("cos", r - lag) - odd / r * apply("sin", r - lag)) * (r * (math.pi / 2)).rsqrt()


def _j(order: int, x: Value) -> Value:
    r, sines = abs(x), apply("sin", _angles())
    inner = r.unsqueeze(-1) * sines
    near = (apply("sin", inner) * sines if order else apply("cos", inner)).mean(-1)
    return _with_parity(order, x, where(r < _FAR, near, _wave(order, r, (2 * order + 1) * math.pi / 4)))


def _y(order: int, x: Value) -> Value:
    def digamma(n: int) -> float:
        return sum(1 / j for j in range(1, n)) - _EULER

    of_j = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_SERIES_TERMS)]
    of_rest = [c * (digamma(k + 1) + digamma(k + order + 1)) for k, c in enumerate(of_j)]
    near = 2 * (x / 2).log() * polynomial(-x * x / 4, of_j) - polynomial(-x * x / 4, of_rest)
    near = (near * x / 2 - 2 / x if order else near) / math.pi
    far = _wave(order, x, (2 * order + 3) * math.pi / 4)
    return where(x == 0, -math.inf, where(x < _FAR_FROM_SERIES, near, far))


def _scaled_i(order: int, x: Value) -> Value:
    r, cosines = abs(x), apply("cos", _angles())
    # Integrated by parts, order 1 has no terms that cancel.
    weights = (1 - cosines * cosines) * r.unsqueeze(-1) if order else 1
    near = ((r.unsqueeze(-1) * (cosines - 1)).exp() * weights).mean(-1)
    return _with_parity(order, x, where(r < _FAR, near, polynomial(-1 / r, _hankel(order)) * (2 * math.pi * r).rsqrt()))


def _scaled_k(order: float, x: Value) -> Value:
    # The integrand has fallen to exp(-40) at the last point.
    step = apply("acosh", 1 + 40 / x) / (3 * _POINTS)
    t = step.unsqueeze(-1) * (terms(3 * _POINTS) + 0.5)
    weights = apply("cosh", t if order == 1 else t * order) if order else 1
    near = ((x.unsqueeze(-1) * (1 - apply("cosh", t))).exp() * weights).sum(-1) * step
    far = polynomial(1 / x, _hankel(order)) * (x * (2 / math.pi)).rsqrt()
    return where(x == 0, math.inf, where((x > 0) & (x < _FAR), near, far))


def _airy(x: Value) -> Value:
    def series(power: int) -> Value:
        """The solution of y'' = x y that starts with this power of x, over that power."""
        divisors = [(3 * j + power) * (3 * j + power - 1) for j in range(1, _SERIES_TERMS)]
        return polynomial(x * x * x, [1 / math.prod(divisors[:k]) for k in range(_SERIES_TERMS)])

    near = series(0) / (3 ** (2 / 3) * math.gamma(2 / 3)) - x * series(1) / (3 ** (1 / 3) * math.gamma(1 / 3))
    root, zeta = (abs(x) / 3).sqrt(), abs(x) * abs(x).sqrt() * (2 / 3)
    right = root * _scaled_k(1 / 3, zeta) * (-zeta).exp() / math.pi
    left = root * _wave(1 / 3, zeta, math.pi / 4)
    return where(x > 1, right, where((x < 0) & (zeta > _FAR_FROM_SERIES), left, near))


_FUNCTIONS: dict[str, Callable[[int, Value], Value]] = {
    "special_bessel_j{}": _j,
    "special_bessel_y{}": _y,
    "special_i{}e": _scaled_i,
    "special_modified_bessel_i{}": lambda order, x: _scaled_i(order, x) * abs(x).exp(),
    "special_scaled_modified_bessel_k{}": _scaled_k,
    "special_modified_bessel_k{}": lambda order, x: _scaled_k(order, x) * (-x).exp(),
}
for _order, _alias in enumerate((aten.i0, aten.special_i1)):
    for _name, _function in _FUNCTIONS.items():
        rule(getattr(aten, _name.format(_order)))(in_float64(partial(_function, _order)))
    rule(_alias)(in_float64(partial(_FUNCTIONS["special_modified_bessel_i{}"], _order)))

rule(aten.special_airy_ai)(in_float64(_airy))
rule(aten.special_spherical_bessel_j0)(
    in_float64(lambda x: where(x == 0, 1, where(abs(x) == math.inf, 0, apply("sin", x) / x)))
)
