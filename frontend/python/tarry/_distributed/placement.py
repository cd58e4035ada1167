"""Lays tensors over the devices: the hints `shard` and `replicate`, which change no value, and `from_local`."""

from __future__ import annotations

from typing import Any

import torch

from tarry._distributed import mesh, ranks
from tarry.lowering import Value, complex_rule, rule

_WHOLE = -1

_library = torch.library.Library("tarry", "FRAGMENT")
_library.define("place(Tensor self, int dim) -> Tensor")
_library.impl("place", lambda tensor, _: torch.empty_like(tensor), "Meta")


@rule(torch.ops.tarry.place)
@complex_rule(torch.ops.tarry.place)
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


def from_local(tensor: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """The tensors that all processes pass, which must have one shape and dtype, joined along `dim` on the device."""
    if not -tensor.dim() <= dim < tensor.dim():
        raise IndexError(f"cannot join along dimension {dim} of a tensor of shape {list(tensor.shape)}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("tarry.from_local takes data, not a tensor that requires a gradient")
    dim, count = dim % tensor.dim(), mesh.process_count()
    if count == 1:
        return tensor.to("tarry", copy=True)
    if mesh.per_rank:
        parts = torch.empty((count, *tensor.shape), dtype=tensor.dtype, device="tarry")
        ranks.world()._allgather_base(parts, tensor.to("tarry"))
        return parts.movedim(0, dim).flatten(dim, dim + 1)
    if tensor.is_complex():
        return torch.view_as_complex(from_local(torch.view_as_real(tensor.resolve_conj()), dim))

    part, size = tensor.cpu().resolve_neg(), tensor.shape[dim]
    # Pads the part so that it divides evenly among the process's devices.
    if spare := -size % mesh.info.device_count:
        part = torch.cat([part, part.new_zeros((*part.shape[:dim], spare, *part.shape[dim + 1 :]))], dim)
    whole = torch.ops.tarry.from_parts(part.contiguous(), dim, count)
    if not spare:
        return whole
    return whole.unflatten(dim, (count, size + spare)).narrow(dim + 1, 0, size).flatten(dim, dim + 1)
