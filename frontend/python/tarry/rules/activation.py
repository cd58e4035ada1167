"""Activation functions and their gradients."""

from __future__ import annotations

import math

from tarry.lowering import Value, aten, promote, rule, where, widen
from tarry.rules.elementwise import sigmoid

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@rule(aten.relu)
def relu(x: Value) -> Value:
    return x.maximum(0)


@rule(aten.threshold)
def threshold(x: Value, limit: float, value: float) -> Value:
    return where(widen(x) <= limit, value, x)


@rule(aten.threshold_backward)
def threshold_backward(grad: Value, x: Value, limit: float) -> Value:
    return where(widen(x) <= limit, 0, grad)


@rule(aten.sigmoid_backward)
def sigmoid_backward(grad: Value, y: Value) -> Value:
    grad, y = promote(grad, y)
    return grad * (1 - y) * y


@rule(aten.tanh_backward)
def tanh_backward(grad: Value, y: Value) -> Value:
    grad, y = promote(grad, y)
    return grad * (1 - y * y)


@rule(aten.silu)
def silu(x: Value) -> Value:
    x = widen(x)
    return x / (1 + (-x).exp())


@rule(aten.silu_backward)
def silu_backward(grad: Value, x: Value) -> Value:
    grad, x = promote(grad, x)
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_gate(x: Value, approximate: str) -> Value:
    """2 * Phi(x) - 1, where Phi is the normal distribution function."""
    if approximate == "tanh":
        return (_GELU_SCALE * (x + _GELU_CUBIC * (x * x) * x)).tanh()
    return (x * math.sqrt(0.5)).erf()


@rule(aten.gelu)
def gelu(x: Value, approximate: str) -> Value:
    x = widen(x)
    return 0.5 * x * (1 + _gelu_gate(x, approximate))


@rule(aten.gelu_backward)
def gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    grad, x = promote(grad, x)
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        density = (1 - gate * gate) * (0.5 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * (x * x)))
    else:
        density = (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
    return grad * (0.5 * (1 + gate) + x * density)


@rule(aten.hardshrink_backward, aten.softshrink_backward)
def shrink_backward(grad: Value, x: Value, limit: float) -> Value:
    return where(abs(x) <= limit, 0, grad)
