"""Softmax, layer norm and batch norm, with gradients that take as few passes as they can."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tarry.lowering import Value, aten, full, promote, require, rule, where, widen, write

Gradients = tuple[Value | None, Value | None, Value | None]


def _less_maximum(x: Value, dim: int) -> Value:
    require(x.dtype.is_floating_point, "softmax takes floats")
    return widen(x) - widen(x).reduce("max", dim, keepdim=True)


@rule(aten._softmax)
def softmax(x: Value, dim: int, _: bool) -> Value:
    weights = _less_maximum(x, dim).exp()
    return weights * (1 / weights.sum(dim, keepdim=True))


@rule(aten._safe_softmax)
def safe_softmax(x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    """Gives zeros for a row that is masked out entirely."""
    x = widen(x.to(dtype or x.dtype))
    peak = x.reduce("max", dim, keepdim=True)
    masked = peak == -math.inf
    weights = (x - where(masked, 0, peak)).exp()
    return weights * where(masked, 0, 1 / weights.sum(dim, keepdim=True))


@rule(aten._log_softmax)
def log_softmax(x: Value, dim: int, _: bool) -> Value:
    shifted = _less_maximum(x, dim)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


@rule(aten._softmax_backward_data)
def softmax_backward(grad: Value, y: Value, dim: int, _: torch.dtype) -> Value:
    grad, y = promote(grad, y)
    return y * (grad - (grad * y).sum(dim, keepdim=True))


@rule(aten._log_softmax_backward_data)
def log_softmax_backward(grad: Value, y: Value, dim: int, _: torch.dtype) -> Value:
    grad, y = promote(grad, y)
    return grad - y.exp() * grad.sum(dim, keepdim=True)


def _moments(x: Value, dims: Sequence[int]) -> tuple[Value, Value]:
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    return mean, (centred * centred).mean(dims, keepdim=True)


def _moments_in_one_pass(x: Value, dims: Sequence[int]) -> tuple[Value, Value]:
    """For sums too long to stay in a cache. A double holds a float's square exactly, with digits left to cancel."""
    if x.dtype == torch.float64:
        return _moments(x, dims)
    wide = x.to(torch.float64)
    mean = wide.mean(dims, keepdim=True)
    variance = ((wide * wide).mean(dims, keepdim=True) - mean * mean).maximum(0)
    return mean.to(x.dtype), variance.to(x.dtype)


def _require_parameters(x: Value, shape: Sequence[int], *parameters: Value | None) -> None:
    for parameter in parameters:
        if parameter is not None:
            require(parameter.shape == tuple(shape), "a parameter has the wrong shape")
            require(parameter.dtype in (x.dtype, widen(x).dtype), "a parameter has the wrong dtype")


@rule(aten.native_layer_norm)
def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value]:
    first = x.rank - len(shape)
    require(x.shape[first:] == tuple(shape), "the input does not end in the normalized shape")
    _require_parameters(x, shape, weight, bias)
    x = widen(x)
    mean, variance = _moments(x, range(first, x.rank))
    scale = (variance + eps).rsqrt()
    y = (x - mean) * scale
    y = y if weight is None else y * widen(weight)
    return y if bias is None else y + widen(bias), mean, scale


@rule(aten.native_layer_norm_backward)
def layer_norm_backward(
    grad: Value,
    x: Value,
    shape: Sequence[int],
    mean: Value,
    scale: Value,
    weight: Value | None,
    _: Value | None,
    wanted: Sequence[bool],
) -> Gradients:
    grad, x, mean, scale = promote(grad, x, mean, scale)
    outer, inner = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    normal = (x - mean) * scale
    weighted = grad if weight is None else grad * widen(weight)
    # `mean` was rounded, which leaves `normal` off centre by much where a row's spread is small beside its mean.
    offset, level, moment = (y.mean(inner, keepdim=True) for y in (normal, weighted, weighted * normal))
    slope = moment - offset * level
    drift = normal * slope + (level - offset * slope)
    return only(wanted, (weighted - drift) * scale, (grad * normal).sum(outer), grad.sum(outer))


def only(wanted: Sequence[bool], *gradients: Value) -> Gradients:
    """Applies the `output_mask` of a backward op."""
    a, b, c = (gradient if keep else None for keep, gradient in zip(wanted, gradients, strict=True))
    return a, b, c


def _per_channel(vector: Value, x: Value) -> Value:
    return vector.to(x.dtype).unsqueeze(0, *range(2, x.rank))


@rule(aten.native_batch_norm, aten._native_batch_norm_legit.default)
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Value, Value, Value]:
    _require_parameters(x, x.shape[1:2], weight, bias, running_mean, running_variance)
    x, dims = widen(x), [0, *range(2, x.rank)]
    if training:
        mean, variance = (moment.squeeze(*dims) for moment in _moments_in_one_pass(x, dims))
        count = x.count(dims)
        for running, latest in ((running_mean, mean), (running_variance, variance * count / (count - 1))):
            if running is not None:
                write(running, latest * momentum + widen(running) * (1 - momentum))
    else:
        assert running_mean is not None and running_variance is not None
        mean, variance = widen(running_mean), widen(running_variance)
    scale = (variance + eps).rsqrt()
    y = (x - _per_channel(mean, x)) * _per_channel(scale if weight is None else scale * widen(weight), x)
    y = y if bias is None else y + _per_channel(bias, x)
    return (y, mean, scale) if training else (y, full([0], 0, x.dtype), full([0], 0, x.dtype))


@rule(aten._batch_norm_with_update)
def batch_norm_with_update(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, momentum: float, eps: float
) -> tuple[Value, ...]:
    """The last result is a workspace that only cuDNN fills."""
    return *batch_norm(x, weight, bias, mean, variance, True, momentum, eps), full([0], 0, torch.uint8)


@rule(aten.native_batch_norm_backward)
def batch_norm_backward(
    grad: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    scale: Value,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Gradients:
    grad, x = promote(grad, x)
    dims = [0, *range(2, x.rank)]
    mean, scale = (mean, widen(scale)) if training else (running_mean, (widen(running_variance) + eps).rsqrt())
    centred = x - _per_channel(mean, x)
    grad_bias, grad_weight = grad.sum(dims), (grad * centred).sum(dims) * scale
    if training:
        count = x.count(dims)
        grad = grad - _per_channel(grad_bias / count, x) - centred * _per_channel(grad_weight * scale / count, x)
    gain = scale if weight is None else scale * widen(weight)
    return only(wanted, grad * _per_channel(gain, x), grad_weight, grad_bias)


@rule(aten._weight_norm_interface_backward)
def weight_norm_backward(grad: Value, direction: Value, gain: Value, norms: Value, dim: int) -> tuple[Value, Value]:
    grad, direction, gain, norms = promote(grad, direction, gain, norms)
    grad_gain = (grad * direction).sum([d for d in range(grad.rank) if d != dim]).reshape(norms.shape) / norms
    return gain / norms * (grad - direction * (grad_gain / norms)), grad_gain
