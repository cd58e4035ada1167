"""Special functions. Each is computed in float64, to nearly its precision, from a series or an iteration."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

from tarry.lowering import Operand, Value, apply, aten, full, iota, prims, promote, require, rule, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4 and so on.
_SHIFT = 10  # The terms that are summed before an asymptotic series takes over.


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: function(*(x.to(torch.float64) for x in promote(*operands, floating=True)))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates a polynomial whose coefficients start with the constant term."""
    result = full(x.shape, coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def terms(count: int) -> Value:
    """The indices of a series' terms, along a new last dimension that the caller sums."""
    return iota([count]).to(torch.float64)


def _digamma(x: Value) -> Value:
    positive = where(x < 0, 1 - x, x)
    far = positive + _SHIFT
    series = polynomial(1 / (far * far), [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    result = far.log() - 0.5 / far - series - (1 / (positive.unsqueeze(-1) + terms(_SHIFT))).sum(-1)
    reflected = where(x == x.floor(), math.nan, result - math.pi / apply("tan", math.pi * (x - apply("trunc", x))))
    return where(x < 0, reflected, where(x == 0, -1 / x, result))


def _euler_maclaurin(s: Value, q: Value) -> Value:
    """Hurwitz's zeta function for a positive `q`."""
    far = q + _SHIFT
    tail, factor = far / (s - 1) + 0.5, s / far
    for k, b in enumerate(_BERNOULLI, 1):
        tail = tail + factor * (b / math.factorial(2 * k))
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    weight = apply("pow", far, -s)
    head = apply("pow", q.unsqueeze(-1) + terms(_SHIFT), -s.unsqueeze(-1)).sum(-1)
    return head + where(weight == 0, 0, weight * tail)


def _zeta(s: Value, q: Value) -> Value:
    # The terms left of zero are the difference of two sums to its right.
    fraction = q - q.floor()
    left = apply("pow", -1, s) * (_euler_maclaurin(s, 1 - fraction) - _euler_maclaurin(s, 1 - q))
    result = _euler_maclaurin(s, where(q > 0, q, fraction)) + where(q > 0, 0, left)
    return where(s < 1, math.nan, where((s == 1) | ((q <= 0) & (q == q.floor())), math.inf, result))


def _trigamma(x: Value) -> Value:
    """As in PyTorch, the sine has the input's precision, so that the poles left of zero are large but finite."""
    sine, x = apply("sin", x * math.pi).to(torch.float64), x.to(torch.float64)
    series = _euler_maclaurin(full((), 2, x.dtype), where(x < 0.5, 1 - x, x))
    return where(x < 0.5, math.pi**2 / (sine * sine) - series, series)


@rule(aten.polygamma)
def polygamma(order: int, x: Operand) -> Value:
    require(order >= 0, "the order is negative")
    if order == 0:
        return in_float64(_digamma)(x)
    if order == 1:
        return _trigamma(*promote(x, floating=True))
    return in_float64(_zeta)(order + 1, x) * float((-1) ** (order + 1) * math.factorial(order))


def _erfcx(x: Value) -> Value:
    series = polynomial(-0.5 / (x * x), [math.prod(range(1, 2 * k, 2)) for k in range(8)])
    return where(x < 25, (x * x).exp() * apply("erfc", x), series / (x * math.sqrt(math.pi)))


def _inverse_erf(x: Value, rest: Value) -> Value:
    """For `x` in [0, 1], with `rest` as 1 - x: Winitzki's estimate, then Halley's iteration."""
    log = where(x < 0.5, (-x * x).log1p(), (rest * (1 + x)).log())
    middle = 2 / (math.pi * 0.147) + log / 2
    y = abs((middle * middle - log / 0.147).sqrt() - middle).sqrt()
    for _ in range(4):
        step = where(x < 0.5, y.erf() - x, rest - apply("erfc", y)) * (y * y).exp() * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return where(rest == 0, math.inf, y)


def _erfinv(x: Value) -> Value:
    y = _inverse_erf(abs(x), 1 - abs(x))
    return where(x < 0, -y, y)


def _ndtri(p: Value) -> Value:
    y = _inverse_erf(abs(2 * p - 1), 2 * p.minimum(1 - p)) * math.sqrt(2)
    return where(p < 0.5, -y, y)


rule(aten.digamma)(in_float64(_digamma))
rule(aten.erfinv)(in_float64(_erfinv))
rule(aten.special_erfcx, prims.erfcx)(in_float64(_erfcx))
rule(aten.special_ndtri, prims.ndtri)(in_float64(_ndtri))
rule(aten.special_zeta, prims.zeta)(in_float64(_zeta))
