"""Fused optimizer steps and loss scaling. Foreach ops need no rules: PyTorch loops over the single-tensor ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tarry.lowering import Operand, Value, apply, aten, full, rule, where, widen, write


def _like(number: Operand, x: Value) -> Any:
    return number.to(x.dtype).reshape(()) if isinstance(number, Value) else number


def _commit(found_inf: Value | None, old: Value, new: Value) -> None:
    """Writes `new` to `old`, unless a gradient scaler has found an infinity."""
    write(old, new if found_inf is None else where(found_inf.reshape(()) == 1, old, new.to(old.dtype)))


def _descent(grad: Value, maximize: bool, grad_scale: Value | None, found_inf: Value | None) -> Value:
    result = widen(grad)
    if grad_scale is not None:
        result = result / _like(grad_scale, result)
        _commit(found_inf, grad, result)
    return -result if maximize else result


def _decayed(grad: Value, x: Value, decay: float) -> Value:
    return grad + x * decay if decay else grad


@rule(aten._fused_sgd_)
def sgd(
    parameters: Sequence[Value],
    grads: Sequence[Value],
    velocities: Sequence[Value],
    decay: float,
    momentum: float,
    rate: Operand,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    for i, parameter in enumerate(parameters):
        x = widen(parameter)
        grad = _decayed(_descent(grads[i], maximize, grad_scale, found_inf), x, decay)
        if velocities:
            velocity = grad if is_first_step else widen(velocities[i]) * momentum + grad * (1 - dampening)
            _commit(found_inf, velocities[i], velocity)
            grad = grad + velocity * momentum if nesterov else velocity
        _commit(found_inf, parameter, x - grad * _like(rate, x))


def _count(step: Value, x: Value) -> Any:
    """The step count: a plain number if it is kept on the host, so that the host does its arithmetic."""
    return step.attributes["number"] if step.primitive == "scalar" else _like(step, x)


def _one_less_power(base: float, exponent: Operand) -> Any:
    """`1 - base ** exponent`, which would lose most of its digits if `base` were rounded to float32."""
    if not isinstance(exponent, Value):
        return 1 - base**exponent
    return -apply("expm1", exponent * full((), base - 1, exponent.dtype).log1p())


def adam(
    decoupled: bool,
    parameters: Sequence[Value],
    grads: Sequence[Value],
    means: Sequence[Value],
    squares: Sequence[Value],
    peaks: Sequence[Value],
    steps: Sequence[Value],
    rate: Operand,
    beta1: float,
    beta2: float,
    decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    for i, parameter in enumerate(parameters):
        x, grad = widen(parameter), _descent(grads[i], maximize, grad_scale, found_inf)
        if decay and decoupled:
            x = x * (1 - _like(rate, x) * decay)
        else:
            grad = _decayed(grad, x, decay)
        mean = widen(means[i]) * beta1 + grad * (1 - beta1)
        square = widen(squares[i]) * beta2 + grad * grad * (1 - beta2)
        _commit(found_inf, means[i], mean)
        _commit(found_inf, squares[i], square)
        if amsgrad:
            square = square.maximum(widen(peaks[i]))
            _commit(found_inf, peaks[i], square)
        step = _count(steps[i], x)
        correction = _one_less_power(beta2, step)
        denominator = square.sqrt() * (correction.rsqrt() if isinstance(correction, Value) else correction**-0.5) + eps
        _commit(found_inf, parameter, x - _like(rate, x) / _one_less_power(beta1, step) * mean / denominator)


rule(aten._fused_adam_)(partial(adam, False))
rule(aten._fused_adamw_)(partial(adam, True))


@rule(aten._fused_adagrad_)
def adagrad(
    parameters: Sequence[Value],
    grads: Sequence[Value],
    sums: Sequence[Value],
    steps: Sequence[Value],
    rate: Operand,
    rate_decay: float,
    decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Value | None,
    found_inf: Value | None,
) -> None:
    for i, parameter in enumerate(parameters):
        x = widen(parameter)
        grad = _decayed(_descent(grads[i], maximize, grad_scale, found_inf), x, decay)
        total = widen(sums[i]) + grad * grad
        _commit(found_inf, sums[i], total)
        size = _like(rate, x) / (1 + (_count(steps[i], x) - 1) * rate_decay)
        _commit(found_inf, parameter, x - size * grad / (total.sqrt() + eps))


@rule(aten._amp_foreach_non_finite_check_and_unscale_)
def unscale(grads: Sequence[Value], found_inf: Value, inverse_scale: Value) -> None:
    found = found_inf
    for grad in grads:
        x = widen(grad)
        found = where((~(abs(x) < math.inf)).reduce("max"), 1, found)
        write(grad, x * _like(inverse_scale, x))
    write(found_inf, found)


@rule(aten._amp_update_scale_)
def update_scale(scale: Value, successes: Value, found_inf: Value, growth: float, backoff: float, period: int) -> Value:
    failed, due = found_inf.reshape(()) != 0, successes.reshape(()) + 1 == period
    write(successes, where(failed | due, 0, successes + 1))
    grown = scale * growth
    return where(failed, scale * backoff, where(due & (abs(grown) < math.inf), grown, scale))
