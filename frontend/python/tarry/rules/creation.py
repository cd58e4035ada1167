"""New tensors, copies and conversions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from tarry.lowering import (
    Operand,
    Unsupported,
    Value,
    apply,
    aten,
    full,
    iota,
    prims,
    require,
    require_fits,
    result_type,
    rule,
    where,
)
from tarry.lowering.number import is_integer


def _element(number: float, dtype: torch.dtype) -> Value:
    require_fits(number, dtype)
    return full((), number, dtype)


@rule(aten.fill, prims.fill)
def fill(x: Value, value: Operand) -> Value:
    if not isinstance(value, Value):
        return _element(value, x.dtype).broadcast_to(x.shape)
    require(value.rank == 0, "the value must be a 0-d tensor")
    return value.to(x.dtype).broadcast_to(x.shape)


@rule(aten.zero, aten.zeros_like, aten.empty_like)
def zeros_like(x: Value, *_: object) -> Value:
    return full(x.shape, 0, x.dtype)


@rule(
    aten.zeros.default,
    aten._efficientzerotensor,
    aten.empty.memory_format,
    aten.empty_strided,
    aten.empty_permuted,
    prims.empty_strided,
    prims.empty_permuted,
)
def zeros(shape: Sequence[int], *_: object) -> Value:
    return full(shape, 0, torch.bool)


@rule(aten.full.default)
def filled(shape: Sequence[int], number: float, dtype: torch.dtype | None, *_: object) -> Value:
    return _element(number, dtype or result_type(number)).broadcast_to(shape)


@rule(aten.scalar_tensor, prims.scalar_tensor)
def scalar_tensor(number: float, dtype: torch.dtype | None, *_: object) -> Value:
    return _element(number, dtype or torch.get_default_dtype())


@rule(aten.arange.start_step)
def arange(start: float, end: float, step: float, dtype: torch.dtype | None, *_: object) -> Value:
    dtype = dtype or result_type(start, end, step)
    require(step != 0 and (end - start) * step >= 0, "the step leads away from the end")
    integers = all(map(is_integer, (start, end, step)))
    if not integers and not dtype.is_floating_point:
        raise Unsupported("it counts integers with float bounds")
    count: Any = -((start - end) // step) if integers else math.ceil((end - start) / step)
    return iota([count]).to(torch.int64 if integers else torch.float64) * step + start


@rule(aten.linspace.default)
def linspace(start: float, end: float, count: int, dtype: torch.dtype | None, *_: object) -> Value:
    """Computes each half from its own endpoint, so that both endpoints are exact."""
    dtype = dtype or torch.get_default_dtype()
    require(dtype != torch.bool or count <= 1, "bools cannot be spaced")
    first, last = (_element(bound, dtype).to(torch.float64) for bound in (start, end))
    if count == 1:
        return first.unsqueeze(0)
    step, number = (last - first) / (count - 1), iota([count]).to(torch.float64)
    near = number < count // 2
    return apply("fma", step, where(near, number, number - (count - 1)), where(near, first, last))


@rule(aten.logspace.default)
def logspace(start: float, end: float, count: int, base: float, dtype: torch.dtype | None, *_: object) -> Value:
    if count == 1:
        require_fits(base**start, dtype or torch.get_default_dtype())
    # The exponents are first cast to the result's dtype, unless there is only one.
    power = apply("pow", base, linspace(start, end, count, torch.float64 if count == 1 else dtype))
    if dtype is None or dtype.is_floating_point:
        return power
    # A GPU's power may fall just short of a whole number, and the conversion truncates.
    whole = (power + 0.5).floor()
    return where(abs(whole - power) <= abs(power) * 2**-51, whole, power)


@rule(prims.iota)
def count_from(length: int, start: int, step: int, *_: object) -> Value:
    return iota([length], [step], start)


@rule(aten.clone, aten._to_copy, aten.lift_fresh_copy, prims.clone, prims.convert_element_type, prims.copy_strided)
def clone(x: Value, *_: Any) -> Value:
    return x


@rule(aten.copy)
def copy(x: Value, source: Value, _non_blocking: bool) -> Value:
    return source.broadcast_to(x.shape)
