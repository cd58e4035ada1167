"""Softmax and the norms, with gradients that take as few passes as they can."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tarry.lowering import Value, aten, full, promote, require, rule, where, widen, write
from tarry.rules.moments import moments_for_norm

Gradients = tuple[Value | None, Value | None, Value | None]

# Batch norm estimates its mean from this fraction of the data, to spare a second pass over memory.
_SAMPLED_ONE_IN = 16
# So does group norm, if a group is too large to stay in cache between its passes.
_LARGEST_CACHED_GROUP = 2**16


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


def _require_parameters(x: Value, shape: Sequence[int], *parameters: Value | None) -> None:
    for parameter in parameters:
        if parameter is not None:
            require(parameter.shape == tuple(shape), "a parameter has the wrong shape")
            require(parameter.dtype in (x.dtype, widen(x).dtype), "a parameter has the wrong dtype")


def _standardize(x: Value, dims: Sequence[int], eps: float, sample: Value | None = None) -> tuple[Value, Value, Value]:
    """Also gives the mean and the scale, which is the reciprocal of the standard deviation."""
    found = moments_for_norm(x, dims, sample)
    scale = (found.variance(x.count(dims)) + eps).rsqrt()
    return (x - found.mean - found.mean_error) * scale, found.mean, scale


@rule(aten.native_layer_norm)
def layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value]:
    first = x.rank - len(shape)
    require(x.shape[first:] == tuple(shape), "the input does not end in the normalized shape")
    _require_parameters(x, shape, weight, bias)
    y, mean, scale = _standardize(widen(x), range(first, x.rank), eps)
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
    # `mean` was rounded, so `normal` is far from centred where a row's spread is small beside its mean.
    offset, level, moment = (y.mean(inner, keepdim=True) for y in (normal, weighted, weighted * normal))
    slope = moment - offset * level
    drift = normal * slope + (level - offset * slope)
    return only(wanted, (weighted - drift) * scale, (grad * (normal - offset)).sum(outer), grad.sum(outer))


def only(wanted: Sequence[bool], *gradients: Value) -> Gradients:
    """Applies the `output_mask` of a backward op."""
    a, b, c = (gradient if keep else None for keep, gradient in zip(wanted, gradients, strict=True))
    return a, b, c


def _per_channel(vector: Value, x: Value) -> Value:
    return vector.to(x.dtype).unsqueeze(0, *range(2, x.rank))


def _by_group(x: Value, groups: int) -> Value:
    """[batch, channels, ...] as [batch, groups, channels of a group, ...]."""
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


def _require_groups(x: Value, batch: int, channels: int, pixels: int, groups: int) -> None:
    require(x.dtype.is_floating_point, "group norm takes floats")
    require(x.shape[:2] == (batch, channels) and x.count(range(2, x.rank)) == pixels, "sizes do not match")
    require(groups > 0 and channels % groups == 0, "the groups do not divide the channels")


@rule(aten.native_group_norm, meta=False)
def group_norm(
    x: Value, weight: Value | None, bias: Value | None, batch: int, channels: int, pixels: int, groups: int, eps: float
) -> tuple[Value, Value, Value]:
    _require_groups(x, batch, channels, pixels, groups)
    _require_parameters(x, [channels], weight, bias)
    inner = range(2, x.rank + 1)
    is_large = channels // groups * pixels > _LARGEST_CACHED_GROUP
    sample = _by_group(_sample(widen(x)), groups) if is_large else None
    y, mean, scale = _standardize(_by_group(widen(x), groups), inner, eps, sample)
    y = y.reshape(x.shape)
    y = y if weight is None else y * _per_channel(weight, y)
    y = y if bias is None else y + _per_channel(bias, y)
    # The statistics are saved as precisely as the parameters are.
    saved = next(tensor.dtype for tensor in (weight, bias, x) if tensor is not None)
    return y.to(x.dtype), mean.squeeze(*inner).to(saved), scale.squeeze(*inner).to(saved)


@rule(aten.native_group_norm_backward, meta=False)
def group_norm_backward(
    grad: Value,
    x: Value,
    mean: Value,
    scale: Value,
    weight: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    _require_groups(x, batch, channels, pixels, groups)
    require(grad.shape == x.shape and mean.shape == scale.shape == (batch, groups), "sizes do not match")
    _require_parameters(x, [channels], weight)
    shape, dtype, parameter_dtype, spatial = x.shape, x.dtype, mean.dtype, range(3, x.rank + 1)
    grad, x, mean, scale = promote(_by_group(grad, groups), _by_group(x, groups), mean, scale)
    mean, scale = mean.unsqueeze(2, *spatial), scale.unsqueeze(2, *spatial)
    gain = full([], 1, x.dtype) if weight is None else weight.to(x.dtype).reshape([*x.shape[1:3], *[1] * len(spatial)])

    def group_mean(sums: Value) -> Value:
        return sums.sum(2, keepdim=True) / (x.shape[2] * pixels)

    # One pass gives all the sums over each channel of each image.
    normal = (x - mean) * scale
    normal_sum, grad_sum, product_sum = (y.sum(spatial, keepdim=True) for y in (normal, grad, grad * normal))
    offset = group_mean(normal_sum)  # As in layer norm, `mean` was rounded.
    product_sum = product_sum - offset * grad_sum
    level, slope = group_mean(grad_sum * gain), group_mean(product_sum * gain)
    grad_x = (grad * gain - (normal * slope + (level - offset * slope))) * scale
    of_parameters = (y.sum(0).reshape([channels]).to(parameter_dtype) for y in (product_sum, grad_sum))
    return only(wanted, grad_x.reshape(shape).to(dtype), *of_parameters)


def _sample(x: Value) -> Value:
    """The middle rows of every image. Each image contributes equally, so a sharded batch stays sharded."""
    if x.rank == 2:
        return x
    rows = (x.shape[2] + _SAMPLED_ONE_IN - 1) // _SAMPLED_ONE_IN
    return x.slice(2, (x.shape[2] - rows) // 2, rows)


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
        count, found = x.count(dims), moments_for_norm(x, dims, _sample(x))
        mean, mean_error, variance, unbiased = (
            y.squeeze(*dims) for y in (found.mean, found.mean_error, found.variance(count), found.variance(count - 1))
        )
        for running, latest in ((running_mean, mean), (running_variance, unbiased)):
            if running is not None:
                write(running, latest * momentum + widen(running) * (1 - momentum))
    else:
        assert running_mean is not None and running_variance is not None
        mean, variance = widen(running_mean), widen(running_variance)
    scale = (variance + eps).rsqrt()
    gain = scale if weight is None else scale * widen(weight)
    if training:
        bias = -mean_error * gain if bias is None else widen(bias) - mean_error * gain
    y = (x - _per_channel(mean, x)) * _per_channel(gain, x)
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


@rule(aten._weight_norm_interface, meta=False)
def weight_norm(direction: Value, gain: Value, dim: int) -> tuple[Value, Value]:
    """The norms of a half type stay in float32, where they do not overflow."""
    require(direction.dtype == gain.dtype and gain.dtype.is_floating_point, "it takes floats of one dtype")
    require(dim in (0, direction.rank - 1) and gain.count() == direction.shape[dim], "sizes do not match")
    wide = widen(direction)
    norms = (wide * wide).sum([d for d in range(wide.rank) if d != dim], keepdim=True).sqrt()
    return (wide * (widen(gain).reshape(norms.shape) / norms)).to(gain.dtype), norms.reshape(gain.shape)


@rule(aten._weight_norm_interface_backward)
def weight_norm_backward(grad: Value, direction: Value, gain: Value, norms: Value, dim: int) -> tuple[Value, Value]:
    grad, direction, gain, norms = promote(grad, direction, gain, norms)
    grad_gain = (grad * direction).sum([d for d in range(grad.rank) if d != dim]).reshape(norms.shape) / norms
    return gain / norms * (grad - direction * (grad_gain / norms)), grad_gain
