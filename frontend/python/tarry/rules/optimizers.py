"""The optimizers' `fused=True` steps. Foreach ops need no rules: PyTorch loops over the single-tensor ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tarry.lowering import Operand, Value, apply, aten, full, rule, where, widen, write


def _like(number: Operand, x: Value) -> Operand:
    return number.to(x.dtype).reshape(()) if isinstance(number, Value) else number


def _commit(found_inf: Value | None, old: Value, new: Value) -> None:
    """A gradient scaler skips the step in which it finds an infinity."""
    write(old, new if found_inf is None else where(found_inf.reshape(()) == 1, old, new.to(old.dtype)))


def _descent(grad: Value, maximize: bool, grad_scale: Value | None, found_inf: Value | None) -> Value:
    result = widen(grad)
    if grad_scale is not None:
        result = result / _like(grad_scale, result)
        _commit(found_inf, grad, result)
    return -result if maximize else result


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
        x, grad = widen(parameter), _descent(grads[i], maximize, grad_scale, found_inf)
        grad = grad + x * decay if decay else grad
        if velocities:
            velocity = grad if is_first_step else widen(velocities[i]) * momentum + grad * (1 - dampening)
            _commit(found_inf, velocities[i], velocity)
            grad = grad + velocity * momentum if nesterov else velocity
        _commit(found_inf, parameter, x - grad * _like(rate, x))


def _one_less_power(base: float, exponent: Value) -> Value:
    """`1 - base ** exponent`, which would lose most of its digits if `base` were rounded to float32."""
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
        elif decay:
            grad = grad + x * decay
        mean = widen(means[i]) * beta1 + grad * (1 - beta1)
        square = widen(squares[i]) * beta2 + grad * grad * (1 - beta2)
        _commit(found_inf, means[i], mean)
        _commit(found_inf, squares[i], square)
        if amsgrad:
            square = square.maximum(widen(peaks[i]))
            _commit(found_inf, peaks[i], square)
        step = steps[i].to(x.dtype).reshape(())
        denominator = square.sqrt() * _one_less_power(beta2, step).rsqrt() + eps
        _commit(found_inf, parameter, x - _like(rate, x) / _one_less_power(beta1, step) * mean / denominator)


rule(aten._fused_adam_)(partial(adam, False))
rule(aten._fused_adamw_)(partial(adam, True))
