"""Ops for which PyTorch's derivative has a data-dependent shape. They are rewritten in other ops that avoid it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry.lowering import aten

_library = torch.library.Library("aten", "IMPL")


def _instead_of(op: Any) -> Callable[[Callable[..., torch.Tensor | None]], None]:
    """Registers a function as the autograd kernel of `op`. Where it returns None, PyTorch's kernel runs."""

    def register(function: Callable[..., torch.Tensor | None]) -> None:
        def kernel(*args: Any, **kwargs: Any) -> torch.Tensor:
            result = function(*args, **kwargs)
            # PyTorch's autograd kernel is the same for every device.
            return op._op_dk(torch.DispatchKey.AutogradCPU, *args, **kwargs) if result is None else result

        _library.impl(op, kernel, "AutogradPrivateUse1")

    return register


def _is_learned(number: torch.Tensor) -> bool:
    return number.requires_grad and number.dim() == 0


@_instead_of(aten.cumprod_backward.default)
def cumprod_backward(grad: torch.Tensor, x: torch.Tensor, dim: int, products: torch.Tensor) -> torch.Tensor | None:
    if torch.is_grad_enabled() or x.is_complex() or x.numel() <= 1:
        return None
    zeros = (x == 0).cumsum(dim)
    is_first_zero = (x == 0) & (zeros == 1)
    before = (grad * products).flip(dim).cumsum(dim).flip(dim) / x
    at_first_zero = torch.where(zeros > 0, grad * x.masked_fill(is_first_zero, 1).cumprod(dim), 0).sum(dim, True)
    return torch.where(zeros == 0, before, torch.where(is_first_zero, at_first_zero, 0))


@_instead_of(aten.prod.default)
def prod(x: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor | None:
    return x.reshape(-1).prod(0, dtype=dtype) if x.requires_grad else None


@_instead_of(aten.masked_fill.Tensor)
def masked_fill(x: torch.Tensor, mask: torch.Tensor, value: torch.Tensor) -> torch.Tensor | None:
    if not _is_learned(value) or mask.dtype != torch.bool:
        return None
    return torch.where(mask, value.to(x.dtype), x).contiguous()


@_instead_of(aten.index_fill.int_Tensor)
def index_fill(x: torch.Tensor, dim: int, index: torch.Tensor, value: torch.Tensor) -> torch.Tensor | None:
    if not _is_learned(value):
        return None
    return torch.where(torch.zeros_like(x, dtype=torch.bool).index_fill(dim, index, True), value.to(x.dtype), x)
