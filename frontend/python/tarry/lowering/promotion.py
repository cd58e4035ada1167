"""PyTorch's rules for the dtype in which an op computes."""

from __future__ import annotations

import functools

import torch

from tarry.lowering.number import example
from tarry.lowering.value import Operand, Value, full


def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def is_integral(dtype: torch.dtype) -> bool:
    """Whether `dtype` is an integer type or bool."""
    return not (dtype.is_floating_point or dtype.is_complex)


def _dtype_of(operand: Operand) -> torch.dtype:
    if isinstance(operand, Value):
        return operand.dtype
    default = torch.get_default_dtype()
    return {bool: torch.bool, int: torch.int64, float: default, complex: default.to_complex()}[type(example(operand))]


def result_type(*operands: Operand) -> torch.dtype:
    """As `torch.result_type`: 0-d tensors, and then numbers, count only if they are of a higher category."""
    result = torch.bool
    for priority in (1, 0, -1):
        group = [_dtype_of(x) for x in operands if (min(x.rank, 1) if isinstance(x, Value) else -1) == priority]
        dtype = functools.reduce(torch.promote_types, group, torch.bool)
        if _category(dtype) > _category(result):
            result = result.to_complex() if result.is_floating_point else dtype
    return result


def _arithmetic_type(dtype: torch.dtype) -> torch.dtype:
    if dtype == torch.complex32:
        return torch.complex64
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widen(x: Value) -> Value:
    """Half types compute in float32."""
    return x.to(_arithmetic_type(x.dtype))


def promote(*operands: Operand, floating: bool = False, widened: bool = True) -> list[Value]:
    """The operands in their common dtype: made a float if `floating`, and widened from a half type if `widened`."""
    dtype = result_type(*operands)
    if floating and is_integral(dtype):
        dtype = torch.get_default_dtype()
    if widened:
        dtype = _arithmetic_type(dtype)
    return [x.to(dtype) if isinstance(x, Value) else full((), x, dtype) for x in operands]
