"""Ops that no template can express, written in terms of other PyTorch ops."""

from __future__ import annotations

import torch

from tarry.lowering import aten

_library = torch.library.Library("aten", "IMPL")


def cumprod_backward(grad: torch.Tensor, x: torch.Tensor, dim: int, products: torch.Tensor) -> torch.Tensor:
    """PyTorch's own formula asks the host where the zeros are. Only a second derivative needs it."""
    if torch.is_grad_enabled() or x.is_complex() or x.numel() <= 1:
        return aten.cumprod_backward.default.decompose(grad, x, dim, products)
    zeros = (x == 0).cumsum(dim)
    is_first_zero = (x == 0) & (zeros == 1)
    before = (grad * products).flip(dim).cumsum(dim).flip(dim) / x
    at_first_zero = torch.where(zeros > 0, grad * x.masked_fill(is_first_zero, 1).cumprod(dim), 0).sum(dim, True)
    return torch.where(zeros == 0, before, torch.where(is_first_zero, at_first_zero, 0))


_library.impl("cumprod_backward", cumprod_backward, "AutogradPrivateUse1")
