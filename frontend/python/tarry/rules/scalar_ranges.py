"""The numbers that PyTorch's CPU kernels refuse, mostly because the dtype that they convert one to cannot hold it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

from tarry.lowering import (
    Operand,
    Value,
    aten,
    largest,
    precondition,
    promote,
    require,
    require_all,
    require_fits,
    result_type,
    smallest,
)
from tarry.lowering.checks import scalar_range

# For each op, the positions of the numbers that its kernel converts to the result's dtype.
_TO_RESULT_DTYPE = {
    aten.add: (2,),
    aten.addmv: (3, 4),
    aten.addr: (3, 4),
    aten.constant_pad_nd: (2,),
    aten.hardshrink: (1,),
    aten.histc: (2, 3),
    aten.index_add: (4,),
    aten.logit: (1,),
    aten.rsub: (2,),
    aten.scatter: (3,),
    aten.softshrink: (1,),
    aten.sub: (2,),
}
# For each op, the positions of the numbers that it converts to the compute dtype: float32 for a half type.
_TO_WIDENED_DTYPE = {
    aten.addbmm: (3, 4),
    aten.addcdiv: (3,),
    aten.addcmul: (3,),
    aten.addmm.default: (3, 4),
    aten.baddbmm.default: (3, 4),
    aten.elu: (1, 2, 3),
    aten.leaky_relu: (1,),
    aten.lerp: (2,),
    aten.multi_margin_loss: (3,),
    aten.softplus: (1, 2),
}
# How many of the first arguments decide the result's dtype, where that is more than one.
_PROMOTED_OPERANDS = {
    **dict.fromkeys((aten.add, aten.sub, aten.rsub), 2),
    **dict.fromkeys((aten.clamp, aten.addcdiv, aten.addcmul, aten.addr), 3),
}

# Older releases wrap such a bound or refuse it. Newer ones see that no element can pass it.
_IGNORES_LOOSE_BOUNDS = torch.zeros((), dtype=torch.uint8, device="cpu").clamp(min=-1).item() == 0


def _check(op: Any, positions: tuple[int, ...], widened: bool, *arguments: Any) -> None:
    operands = [x for x in arguments[: _PROMOTED_OPERANDS.get(op, 1)] if x is not None]
    first = promote(*operands, floating=op is aten.logit, widened=widened)[0]
    for number in (arguments[position] for position in positions if position < len(arguments)):
        if number is not None and not isinstance(number, Value) and first.count():
            require_fits(number, first.dtype)


for _table, _widened in ((_TO_RESULT_DTYPE, False), (_TO_WIDENED_DTYPE, True)):
    for _op, _positions in _table.items():
        precondition(_op)(partial(_check, _op, _positions, _widened))


def effective_bounds(x: Value, low: Operand | None, high: Operand | None) -> tuple[Operand | None, Operand | None]:
    """The bounds of a clamp. Where PyTorch ignores a number that no element can pass, it becomes the dtype's limit."""
    dtype = result_type(x, *(bound for bound in (low, high) if bound is not None))
    if not _IGNORES_LOOSE_BOUNDS or dtype not in (torch.uint8, torch.int8, torch.int16, torch.int32):
        return low, high
    limits = torch.iinfo(dtype)
    if low is not None and not isinstance(low, Value):
        low = largest(low, limits.min)
    if high is not None and not isinstance(high, Value):
        require(high >= limits.min, "the number overflows")
        high = smallest(high, limits.max)
    return low, high


@precondition(aten.clamp, aten.clamp_min, aten.hardtanh)
def clamp(x: Value, low: Operand | None, high: Operand | None = None) -> None:
    _check(aten.clamp, (1, 2), False, x, *effective_bounds(x, low, high))


@precondition(aten.clamp_max)
def clamp_max(x: Value, high: Operand) -> None:
    clamp(x, None, high)


@precondition(aten.threshold)
def threshold(x: Value, limit: float, value: float) -> None:
    require_fits(limit, promote(x)[0].dtype)
    require_fits(value, x.dtype)


@precondition(aten.pow.Tensor_Scalar)
def power(x: Value, exponent: float) -> None:
    dtype = result_type(x, exponent)
    if dtype != torch.float32 and x.count():  # For float32, the exponent stays a double.
        require_fits(exponent, dtype)


@precondition(aten.masked_fill.Tensor, aten.index_fill.int_Tensor)
def fill_from_tensor(x: Value, *arguments: Any) -> None:
    """The kernel reads its last argument as a number, and converts that."""
    value = arguments[-1]
    if x.dtype == torch.bool or torch.promote_types(x.dtype, value.dtype) == x.dtype or not x.count():
        return
    number, (least, greatest) = value.to(torch.float64), scalar_range(x.dtype)
    valid = (number >= least) & (number <= greatest)
    if x.dtype.is_floating_point:
        valid = valid | ~(abs(number) < math.inf)
    require_all(valid, f"value cannot be converted to {x.dtype} without overflow")


@precondition(aten.smooth_l1_loss)
def smooth_l1_loss(_x: Value, _target: Value, _reduction: int, beta: float) -> None:
    require(beta >= 0, "beta is negative")
