"""Loss functions and their gradients."""

from __future__ import annotations

import torch

from tarry.lowering import (
    Operand,
    Value,
    apply,
    aten,
    checked_index,
    full,
    gather,
    positions,
    precondition,
    promote,
    require,
    require_all,
    rule,
    scatter,
    where,
    widen,
)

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


def _require_probabilities(x: Value, target: Value) -> None:
    valid = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    require_all(valid, "all elements of input and target should be between 0 and 1")


@rule(aten.binary_cross_entropy)
def binary_cross_entropy(x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    """Later releases of PyTorch decompose it with an assertion, which has no lowering."""
    require(x.shape == target.shape and x.dtype == target.dtype, "the target does not suit the input")
    x, target = promote(x, target)
    _require_probabilities(x, target)
    floor = -100
    losses = (target - 1) * apply("max", apply("log1p", -x), floor) - target * apply("max", apply("log", x), floor)
    return reduced(losses if weight is None else losses * weight.to(x.dtype).broadcast_to(x.shape), reduction)


@precondition(aten.binary_cross_entropy_backward)
def binary_cross_entropy_backward(_: Value, x: Value, target: Value, *_options: object) -> None:
    """Checks the inputs again, since the forward op and its check never run if nothing reads the loss."""
    _require_probabilities(x, target)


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


def _as_rows(x: Value) -> Value:
    return x.reshape([x.shape[0] if x.rank == 2 else 1, x.shape[-1] if x.rank else 1])


def _per_row(grad: Value, rows: Value, reduction: int) -> Value:
    """The gradient of each row's sum of hinges, as a column."""
    return widen(grad).reshape([grad.count(), 1]) / (rows.count() if reduction == MEAN else rows.shape[1])


def _hinges(x: Value, target: Value, margin: float, weight: Value | None) -> tuple[Value, Value, Operand]:
    """For [row, class]: the hinge, whether that is the row's class, and the row's weight."""
    x = widen(_as_rows(x))
    require(target.dtype == torch.int64 and (weight is None or weight.shape == x.shape[1:]), "the arguments are unfit")
    label = checked_index(target.reshape([x.shape[0], 1]), x.shape[1], what="target index", runtime_error=True)
    own = positions(x.shape, 1) == label
    hinges = margin - gather(x, [0, label], label.shape) + x
    scale = 1 if weight is None else gather(widen(weight), [label], label.shape)
    return where(~own & (hinges > 0), hinges, 0), own, scale


@rule(aten.multi_margin_loss)
def multi_margin_loss(
    x: Value, target: Value, power: int, margin: float, weight: Value | None, reduction: int
) -> Value:
    require(power in (1, 2), "the power must be 1 or 2")
    hinges, _, scale = _hinges(x, target, margin, weight)
    return reduced(((hinges if power == 1 else hinges * hinges) * scale).mean(1).reshape(target.shape), reduction)


@rule(aten.multi_margin_loss_backward, meta=False)
def multi_margin_loss_backward(
    grad: Value, x: Value, target: Value, power: int, margin: float, weight: Value | None, reduction: int
) -> Value:
    hinges, own, scale = _hinges(x, target, margin, weight)
    slopes = ((hinges > 0).to(hinges.dtype) if power == 1 else 2 * hinges) * scale * _per_row(grad, hinges, reduction)
    return where(own, -slopes.sum(1, keepdim=True), slopes).reshape(x.shape).to(x.dtype)


def _pairwise_hinges(x: Value, target: Value) -> tuple[Value, Value]:
    """For [row, listed class, other class] the hinge, and how often each class is listed before the first -1."""
    require(x.rank <= 2 and x.shape == target.shape and target.dtype == torch.int64, "the target is unfit")
    x, target = widen(_as_rows(x)), _as_rows(target)
    counts = (target.scan("min", 1) >= 0).to(x.dtype)
    label = checked_index(where(target == -1, 0, target), x.shape[1], what="target index", runtime_error=True)
    listed = scatter("add", full(x.shape, 0, x.dtype), [0, label], counts)
    hinges = 1 - x.unsqueeze(2) + x.unsqueeze(1)
    return where((listed > 0).unsqueeze(2) & (listed == 0).unsqueeze(1) & (hinges > 0), hinges, 0), listed


@rule(aten.multilabel_margin_loss_forward, meta=False)
def multilabel_margin_loss(x: Value, target: Value, reduction: int) -> tuple[Value, Value]:
    hinges, listed = _pairwise_hinges(x, target)
    losses = (hinges.sum(2) * listed).mean(1).reshape(x.shape[:-1])
    return reduced(losses, reduction).to(x.dtype), (listed > 0).reshape(x.shape).to(x.dtype)


@rule(aten.multilabel_margin_loss_backward, meta=False)
def multilabel_margin_loss_backward(grad: Value, x: Value, target: Value, reduction: int, _: Value) -> Value:
    hinges, listed = _pairwise_hinges(x, target)
    active = where(hinges > 0, listed.unsqueeze(2), 0)
    return ((active.sum(1) - active.sum(2)) * _per_row(grad, listed, reduction)).reshape(x.shape).to(x.dtype)
