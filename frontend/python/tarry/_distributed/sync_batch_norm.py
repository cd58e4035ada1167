"""`nn.SyncBatchNorm` in ordinary ops. PyTorch's version needs CUDA kernels, and reads back in every layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tarry._core.patching import on_tarry, wrap


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, terms: Tensor, group: dist.ProcessGroup) -> Tensor:
        context.group, total = group, terms.clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return _SumOverRanks.apply(gradients[0], context.group), None


def _estimate_mean(x: Tensor, group: dist.ProcessGroup) -> tuple[Tensor, Tensor]:
    """The mean of each channel over all ranks, and the number of values in a channel. `x` has its channels last.

    It is exact for constant data, since each rank sums its differences from its own first value.
    """
    others, count = tuple(range(x.dim() - 1)), x.shape[:-1].numel()
    first = x[(slice(1),) * len(others)].sum(others)
    own = first.double() * count + (x - first).sum(others).double()
    sums = torch.cat([own, own.new_full((1,), count)])
    dist.all_reduce(sums, group=group)
    return (sums[:-1] / sums[-1]).to(x.dtype), sums[-1].to(x.dtype)


def _normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    eps: float,
    momentum: float,
    group: dist.ProcessGroup,
    _: int,
) -> Tensor:
    # With the channels last, their statistics broadcast.
    wide = x.to(torch.promote_types(x.dtype, torch.float32)).movedim(1, -1)
    others = tuple(range(x.dim() - 1))
    estimate, count = _estimate_mean(wide.detach(), group)
    # The mean of the deviations corrects the estimate, and carries all of the gradient that goes through the mean.
    deviations = wide - estimate
    sums = torch.stack([deviations.sum(others), deviations.square().sum(others)])
    offset, mean_square = _SumOverRanks.apply(sums, group) / count
    variance = (mean_square - offset.square()).clamp_min(0)
    with torch.no_grad():
        for running, current in ((running_mean, estimate + offset), (running_variance, variance * count / (count - 1))):
            if running is not None:
                running.lerp_(current.to(running.dtype), momentum)
    result = (deviations - offset) * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return torch.empty_like(x).copy_(result.movedim(-1, 1))


def _apply(original: Callable[..., Tensor], x: Tensor, *rest: Any) -> Tensor:
    return _normalize(x, *rest) if on_tarry(x) else original(x, *rest)


def install() -> None:
    wrap(torch.nn.modules._functions.SyncBatchNorm, "apply", _apply)
