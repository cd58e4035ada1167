"""Loss functions and their gradients."""

from __future__ import annotations

import torch

from tarry.lowering import Value, aten, checked_index, full, gather, positions, promote, require, rule, where, widen

NONE, MEAN, SUM = range(3)


def reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


@rule(aten.mse_loss)
def mse_loss(x: Value, target: Value, reduction: int) -> Value:
    x, target = promote(x, target)
    error = x - target
    return reduced(error * error, reduction)


@rule(aten.mse_loss_backward)
def mse_loss_backward(grad: Value, x: Value, target: Value, reduction: int) -> Value:
    grad, x, target = promote(grad, x, target)
    return (x - target) * (grad * 2 / (x.count() if reduction == MEAN else 1))


def _labels(x: Value, target: Value, weight: Value | None, ignored: int) -> tuple[int, Value, Value, Value]:
    """The class dimension of `x`, and for each sample its class, whether it counts, and its weight."""
    dim = min(1, x.rank - 1)
    target = target.reshape(()) if x.rank == 1 else target
    require(target.shape == x.shape[:dim] + x.shape[dim + 1 :], "the target has the wrong shape")
    require(target.dtype in (torch.int64, torch.uint8), "the target has the wrong dtype")
    target = target.to(torch.int64)
    counts = target != ignored
    label = checked_index(where(counts, target, 0), x.shape[dim], what="target index")
    if weight is None:
        return dim, label, counts, counts.to(widen(x).dtype)
    require(weight.shape == (x.shape[dim],) and weight.dtype == x.dtype, "the weights do not suit the classes")
    return dim, label, counts, where(counts, gather(widen(weight), [label], label.shape), 0)


@rule(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(x: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> tuple[Value, Value]:
    dim, label, counts, weights = _labels(x, target, weight, ignored)
    picked = widen(gather(x, [*range(dim), label, *range(dim, label.rank)], label.shape))
    losses = where(counts, -picked if weight is None else -picked * weights, 0)
    if reduction == NONE and x.rank > 1:
        return losses, full((), 0, x.dtype)
    return losses.sum() / weights.sum() if reduction == MEAN else losses.sum(), weights.sum()


@rule(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    grad: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int, total_weight: Value
) -> Value:
    dim, label, counts, weights = _labels(x, target, weight, ignored)
    grad = widen(grad) / widen(total_weight) if reduction == MEAN else widen(grad)
    each = where(counts, -grad * weights, 0)
    return where(positions(x.shape, dim) == label.unsqueeze(dim), each.unsqueeze(dim), 0)
