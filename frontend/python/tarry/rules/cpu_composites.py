"""Ops that PyTorch splits into others for every device, but checks or lays out in a way of its own on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from tarry.lowering import aten

_library = torch.library.Library("aten", "IMPL")


def _replaces(*ops: Any) -> Callable[[Callable[..., Tensor]], None]:
    """Registers `function(op, *arguments)` for `ops`, under two dispatch keys: inference mode skips the first."""

    def register(function: Callable[..., Tensor]) -> None:
        for op in ops:
            for key in ("AutogradPrivateUse1", "PrivateUse1"):
                _library.impl(op, partial(function, op), key)

    return register


@_replaces(aten.quantile.default, aten.quantile.out, aten.nanquantile.default, aten.nanquantile.out)
def quantile(op: Any, x: Tensor, quantiles: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Reading the quantiles costs little, since the op's sort falls back."""
    if not is_fake(quantiles) and not ((quantiles >= 0) & (quantiles <= 1)).all():
        raise RuntimeError("quantile() q values must be in the range [0, 1]")
    return op.decompose(x, quantiles, *args, **kwargs)


@_replaces(aten.max_pool1d.default)
def max_pool1d(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Where it needs no gradient, the CPU has a kernel that gives a contiguous result."""
    result = op.decompose(x, *args, **kwargs)
    return result if result.requires_grad else result.contiguous()


@_replaces(aten.native_channel_shuffle.default)
def native_channel_shuffle(_: Any, x: Tensor, groups: int) -> Tensor:
    """The composite takes a `view`, which some layouts do not allow."""
    return torch.channel_shuffle(x, groups)
