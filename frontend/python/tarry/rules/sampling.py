"""Random tensors and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tarry.lowering import (
    Operand,
    Unsupported,
    Value,
    apply,
    aten,
    full,
    precondition,
    prims,
    promote,
    random_bits,
    require,
    require_all,
    require_fits,
    rule,
    where,
    widen,
)

_LARGEST_INTEGER = 2**63 - 1


def _precision(dtype: torch.dtype) -> int:
    """The bits in a float's significand."""
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _fraction(bits: Value, dtype: torch.dtype) -> Value:
    """A number in [0, 1) that `dtype` holds exactly, from the low bits."""
    count = _precision(dtype)
    if dtype == torch.float64:
        return (bits & (2**count - 1)).to(dtype) * 2.0**-count
    return (bits.to(torch.int32) & (2**count - 1)).to(torch.float32) * 2.0**-count


def uniform(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Value:
    """Uniform draws from [0, 1), in float32 for a half type."""
    return _fraction(random_bits(shape), dtype)


def normal(shape: Sequence[int], dtype: torch.dtype) -> Value:
    """The Box-Muller transform."""
    require(dtype.is_floating_point, "only floats can be normal")
    if dtype == torch.float64:
        radius, angle = uniform(shape, dtype), uniform(shape, dtype)
    else:
        bits = random_bits(shape)
        radius, angle = _fraction(bits, torch.float32), _fraction(bits >> 32, torch.float32)
    return (-2 * (1 - radius).log()).sqrt() * apply("cos", 2 * math.pi * angle)


@rule(aten.uniform_)
def fill_uniform(x: Value, low: float, high: float, _: None) -> Value:
    require(-math.inf < low <= high < math.inf, "the range is empty or infinite")
    for number in (low, high, high - low):
        require_fits(number, x.dtype)
    y = (uniform(x.shape, x.dtype) * (high - low) + low).to(x.dtype)
    return where(y == high, low, y)  # Rounding may reach the end that is excluded.


@rule(aten.normal_)
def fill_normal(x: Value, mean: float, deviation: float, _: None) -> Value:
    require(deviation >= 0, "the deviation is negative")
    return normal(x.shape, x.dtype) * deviation + mean


@precondition(aten.normal)
def check_deviation(_mean: Operand, deviation: Operand, *_: object) -> None:
    if isinstance(deviation, Value):
        require_all(deviation >= 0, "normal expects all elements of std >= 0.0")
    else:
        require(deviation >= 0, "the deviation is negative")


@rule(prims.normal)
def new_normal(shape: Sequence[int], mean: float, deviation: float, dtype: torch.dtype, *_: object) -> Value:
    return normal(shape, dtype) * deviation + mean


@rule(prims.uniform)
def new_uniform(shape: Sequence[int], low: float, high: float, dtype: torch.dtype, *_: object) -> Value:
    return fill_uniform(full(shape, 0, dtype), low, high, None)


@rule(aten.bernoulli_)
def fill_bernoulli(x: Value, probability: Operand, _: None) -> Value:
    if isinstance(probability, Value):
        require_all((probability >= 0) & (probability <= 1), "a probability is not between 0 and 1")
        probability = widen(probability).broadcast_to(x.shape)
        return uniform(x.shape, probability.dtype) < probability
    require(0 <= probability <= 1, "the probability is out of range")
    return uniform(x.shape) < probability


def integer_range(dtype: torch.dtype) -> tuple[int, int]:
    """The least and the greatest of the consecutive integers that `dtype` holds."""
    if dtype.is_floating_point:
        return -(2 ** _precision(dtype)), 2 ** _precision(dtype)
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


@rule(getattr(aten.random_, "from"))
def fill_integers(x: Value, low: int, end: int | None, _: None) -> Value:
    least, greatest = integer_range(x.dtype)
    high = greatest if end is None else end - 1
    require(least <= low <= high <= greatest, "the range does not suit the dtype")
    bits = random_bits(x.shape)
    if high >= 0 and high - _LARGEST_INTEGER >= low:
        if (low, high) not in ((0, greatest), (least, greatest)):
            raise Unsupported("its range has 63 bits or more")
        return bits if low else bits & _LARGEST_INTEGER
    return apply("rem", bits & _LARGEST_INTEGER, high - low + 1) + low


rule(aten.random_.to)(lambda x, end, _: fill_integers(x, 0, end, None))
rule(aten.random_.default)(lambda x, _: fill_integers(x, 0, None, None))


def is_kept(draws: Value, probability: float) -> Value:
    """Whether dropout keeps the elements that have these draws of 16 bits."""
    return draws.to(torch.int32) >= apply("ceil", full([], probability, torch.float32) * 2**16).to(torch.int32)


@rule(aten.native_dropout)
def dropout(x: Value, probability: float, training: bool | None) -> tuple[Value, Value]:
    if training is False:
        return x, full(x.shape, True, torch.bool)
    require(0 <= probability <= 1 and x.dtype.is_floating_point, "the probability is out of range")
    # Sixteen bits are too coarse for the chance to be kept when that is tiny.
    kept = (
        is_kept(random_bits(x.shape, few=True), probability) if probability <= 0.99 else uniform(x.shape) >= probability
    )
    return dropout_backward(x, kept, 0.0 if probability == 1 else 1 / (1 - probability)), kept


@rule(aten.native_dropout_backward)
def dropout_backward(grad: Value, kept: Value, scale: float) -> Value:
    (grad,) = promote(grad, floating=True)
    return grad * (kept.to(grad.dtype) * scale)
