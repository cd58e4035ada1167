"""Ops that PyTorch splits into others for every device, but checks or lays out in a way of its own on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from tarry.lowering import Value, aten, full, require_all, rule

_library = torch.library.Library("aten", "IMPL")
_checks = torch.library.Library("tarry", "FRAGMENT")
_checks.define("check_quantiles(Tensor quantiles) -> Tensor")


def _replaces(*ops: Any) -> Callable[[Callable[..., Tensor]], None]:
    """Registers `function(op, *arguments)` for `ops`, under two dispatch keys: inference mode skips the first."""

    def register(function: Callable[..., Tensor]) -> None:
        for op in ops:
            for key in ("AutogradPrivateUse1", "PrivateUse1"):
                _library.impl(op, partial(function, op), key)

    return register


@rule(torch.ops.tarry.check_quantiles.default, meta=False)
def check_quantiles(quantiles: Value) -> Value:
    """A zero, which carries the check to whatever it is added to."""
    require_all((quantiles >= 0) & (quantiles <= 1), "quantile() q values must be in the range [0, 1]")
    return full((), 0, quantiles.dtype)


@_replaces(aten.quantile.default, aten.quantile.out, aten.nanquantile.default, aten.nanquantile.out)
def quantile(op: Any, x: Tensor, quantiles: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if quantiles.device.type == "tarry" and not is_fake(quantiles):
        with torch.no_grad():
            zero = torch.ops.tarry.check_quantiles(quantiles)
        quantiles = quantiles + zero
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
