"""The four kinds of Chebyshev polynomial, in their trigonometric forms: the degree is data, so no loop would do."""

from __future__ import annotations

import math
from functools import partial

from tarry.lowering import Value, apply, aten, rule, where
from tarry.rules.special import in_float64

# The polynomial of degree n at cos(a) is f((n + shift) a) / f(shift a). For each kind: f, shift, and the kind for -x.
_KINDS = {"t": ("cos", 0, "t"), "u": ("sin", 1, "u"), "v": ("cos", 0.5, "w"), "w": ("sin", 0.5, "v")}


def _right_of_zero(kind: str, x: Value, degree: Value) -> Value:
    function, shift, _ = _KINDS[kind]

    def ratio(suffix: str) -> Value:
        angle = apply("acos" + suffix, x)
        return apply(function + suffix, (degree + shift) * angle) / apply(function + suffix, shift * angle)

    value = where(x < 1, ratio(""), where(x == math.inf, x, ratio("h")))
    return where(x == 1, degree / shift + 1 if function == "sin" else 1, value)


def _chebyshev(kind: str, shifted: bool, x: Value, degree: Value) -> Value:
    x, degree = 2 * x - 1 if shifted else x, apply("trunc", degree)
    mirrored = _right_of_zero(_KINDS[kind][2], abs(x), degree) * (1 - 2 * apply("rem", degree, 2))
    value = where(x < 0, mirrored, _right_of_zero(kind, abs(x), degree))
    return where(degree > 0, value, (degree == 0).to(x.dtype))


for _kind in _KINDS:
    for _shifted in (False, True):
        _op = getattr(aten, f"special_{'shifted_' * _shifted}chebyshev_polynomial_{_kind}")
        rule(_op)(in_float64(partial(_chebyshev, _kind, _shifted)))
