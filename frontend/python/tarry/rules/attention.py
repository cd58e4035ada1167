"""The fused ops that PyTorch's transformer modules call in inference. In training they are made of plain ops."""

from __future__ import annotations

import math

import torch

from tarry.lowering import Value, aten, dot, require, rule, where, widen
from tarry.rules.activation import gelu, relu
from tarry.rules.normalization import layer_norm, softmax

_PADDING_MASK = 1  # A mask of shape [batch, key]. The other kinds of mask broadcast as they are.


def _linear(x: Value, weight: Value, bias: Value) -> Value:
    product = dot(x.reshape([x.count([0, 1]), x.shape[2]]), weight.permute([1, 0]), wide=True)
    return (product + widen(bias)).reshape([*x.shape[:2], weight.shape[0]]).to(x.dtype)


@rule(aten._native_multi_head_attention, meta=False)
def attention(
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None,
    gives_weights: bool,
    averages_weights: bool,
    mask_kind: int | None,
) -> tuple[Value, Value | None]:
    require(query.shape == key.shape == value.shape and query.shape[2:] == (width,), "sizes do not match")
    require(in_weight.shape == (3 * width, width) and in_bias.shape == (3 * width,), "sizes do not match")
    (batch, length, _), depth = query.shape, width // heads

    def project(number: int, x: Value) -> Value:
        y = _linear(x, in_weight.slice(0, number * width, width), in_bias.slice(0, number * width, width))
        return y.reshape([batch, length, heads, depth]).permute([0, 2, 1, 3]).reshape([batch * heads, length, depth])

    query, key, value = project(0, query), project(1, key), project(2, value)
    scores = dot((widen(query) * depth**-0.5).to(key.dtype), key.permute([0, 2, 1]))
    scores = scores.reshape([batch, heads, length, length])
    if mask is not None:
        mask = mask.unsqueeze(1, 2) if mask_kind == _PADDING_MASK and mask.rank == 2 else mask
        scores = where(mask.to(torch.bool), -math.inf, scores)
    weights = softmax(scores, -1, False)
    mixed = dot(weights.to(value.dtype).reshape([batch * heads, length, length]), value)
    mixed = mixed.reshape([batch, heads, length, depth]).permute([0, 2, 1, 3]).reshape([batch, length, width])
    reported = (weights.mean(1) if averages_weights else weights).to(value.dtype)
    return _linear(mixed, out_weight, out_bias), reported if gives_weights else None


@rule(aten._transformer_encoder_layer_fwd, meta=False)
def encoder_layer(
    x: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    uses_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gain: Value,
    first_shift: Value,
    second_gain: Value,
    second_shift: Value,
    up_weight: Value,
    up_bias: Value,
    down_weight: Value,
    down_bias: Value,
    mask: Value | None,
    mask_kind: int | None,
) -> Value:
    def attend(y: Value) -> Value:
        projections = in_weight, in_bias, out_weight, out_bias
        return attention(y, y, y, width, heads, *projections, mask, False, False, mask_kind)[0]

    def feed_forward(y: Value) -> Value:
        y = _linear(y, up_weight, up_bias)
        return _linear((gelu(y, "none") if uses_gelu else relu(y)).to(y.dtype), down_weight, down_bias)

    def normalized(y: Value, gain: Value, shift: Value) -> Value:
        return layer_norm(y, [width], gain, shift, eps)[0].to(y.dtype)

    for block, norm in ((attend, (first_gain, first_shift)), (feed_forward, (second_gain, second_shift))):
        total = (widen(x) + widen(block(normalized(x, *norm) if norm_first else x))).to(x.dtype)
        x = total if norm_first else normalized(total, *norm)
    return x
