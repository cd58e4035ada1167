"""Hints on how to lay a tensor over the devices. They never change a value."""

from __future__ import annotations

from typing import Any

import torch

from tarry.lowering import Value, rule

_WHOLE = -1

_library = torch.library.Library("tarry", "FRAGMENT")
_library.define("place(Tensor self, int dim) -> Tensor")
_library.impl("place", lambda tensor, _: torch.empty_like(tensor), "Meta")


@rule(torch.ops.tarry.place)
def _place(x: Value, dim: int) -> Value:
    return Value("place", [x], x.shape, x.dtype, dim=dim)


class _Place(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        if tensor.device.type != "tarry":
            raise ValueError(f"only a tensor on 'tarry' can be placed, not one on '{tensor.device}'")
        return torch.ops.tarry.place(tensor, dim)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        return gradients[0], None


def shard(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """A tensor of the same value, which should be split along `dim`."""
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"cannot shard dimension {dim} of a tensor of shape {list(tensor.shape)}")
    return _Place.apply(tensor, dim % tensor.dim())


def replicate(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of the same value, which every device should hold whole."""
    return _Place.apply(tensor, _WHOLE)
