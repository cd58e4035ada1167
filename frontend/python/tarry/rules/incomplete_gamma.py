"""The regularised incomplete gamma functions P and Q = 1 - P, in float64.

The usual series and continued fraction need more terms as `a` grows, and a graph has no loops. So the smaller tail is
an integral on fixed points: with t = x exp(s), it is x^a exp(-x) / gamma(a) times that of exp(a s - x expm1(s)), over
the negative s for P and the positive s for Q.
"""

from __future__ import annotations

import math

from tarry.lowering import Value, apply, aten, rule, where
from tarry.rules.special import in_float64, polynomial, terms

_POINTS, _STEP, _FIRST = 96, 1 / 12, -3.75
_SERIES_TERMS = 18
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


def _curvature(s: Value) -> Value:
    """exp(s) - 1 - s, which would cancel near zero."""
    series = polynomial(s, [0, 0, *(1 / math.factorial(k) for k in range(2, 8))])
    return where(abs(s) < 0.01, series, apply("expm1", s) - s)


def _prefactor(a: Value, x: Value) -> Value:
    """x^a exp(-x) / gamma(a). For a large `a`, Stirling's series cancels the leading terms exactly."""
    excess = (x - a) / a
    log_ratio = where(abs(excess) < 0.5, excess.log1p(), (x / a).log())
    large = (a / (2 * math.pi)).log() / 2 - a * _curvature(log_ratio) - polynomial(1 / (a * a), _STIRLING) / a
    return where(a < 20, a * x.log() - x - apply("lgamma", a), large).exp()


def _integral(a: Value, x: Value) -> Value:
    """By the trapezoid rule, after a change of variable that makes the integrand vanish quickly at both ends."""
    u = terms(_POINTS) * _STEP + _FIRST
    spread = (u - (-u).exp()).exp()
    width = 1 / (abs(x - a) + x.sqrt())
    s = where(x < a, -width, width).unsqueeze(-1) * spread
    integrand = ((a - x).unsqueeze(-1) * s - x.unsqueeze(-1) * _curvature(s)).exp()
    return (integrand * spread * (1 + (-u).exp())).sum(-1) * width * _STEP


def _series(a: Value, x: Value) -> Value:
    """The integral for P, where `x` is at most 1."""
    total = 1 + x / (a + _SERIES_TERMS)
    for k in reversed(range(1, _SERIES_TERMS)):
        total = 1 + total * x / (a + k)
    return total / a


def _incomplete_gamma(a: Value, x: Value, upper: bool) -> Value:
    tail = _prefactor(a, x) * where(x <= 1, _series(a, x), _integral(a, x))
    is_zero, is_one = (x == 0) | (a == math.inf), ((a == 0) & (x > 0)) | (x == math.inf)
    tail = where(is_zero | is_one, 0, tail)
    is_lower = ((x <= 1) | (x < a) | is_zero) & ~is_one
    result = where(~is_lower if upper else is_lower, tail, 1 - tail)
    is_undefined = (a < 0) | (x < 0) | ((a == x) & (is_zero | is_one))
    return where(is_undefined, math.nan, result)


rule(aten.igamma)(in_float64(lambda a, x: _incomplete_gamma(a, x, upper=False)))
rule(aten.igammac)(in_float64(lambda a, x: _incomplete_gamma(a, x, upper=True)))
