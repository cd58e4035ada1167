"""`scaled_dot_product_attention` as frontend/torch/ops/attention.cc hands it over: [batch, length, heads, depth]."""

from __future__ import annotations

import torch

from tarry.lowering import Value, attention, full, require, rule, widen


def _operands(query: Value, key: Value, value: Value, scale: float | None) -> list[Value]:
    batch, _, heads, depth = query.shape
    length, shared = key.shape[1:3]
    require(key.shape == value.shape == (batch, length, shared, depth), "sizes do not match")
    require(query.dtype == key.dtype == value.dtype, "dtypes do not match")
    if shared != heads:
        grouped = [batch, length, shared, heads // shared, depth]
        key, value = (x.unsqueeze(3).broadcast_to(grouped).reshape([batch, length, heads, depth]) for x in (key, value))
    return [query, key, value, full([], depth**-0.5 if scale is None else scale, torch.float32)]


def _biases(bias: Value | None, query: Value, key: Value) -> list[Value]:
    batch, length, heads, _ = query.shape
    return [] if bias is None else [bias.to(query.dtype).broadcast_to([batch, heads, length, key.shape[1]])]


@rule(torch.ops.tarry.attention, meta=False)
def forward(
    query: Value, key: Value, value: Value, bias: Value | None, causal: bool, scale: float | None
) -> tuple[Value, Value]:
    operands = [*_operands(query, key, value, scale), *_biases(bias, query, key)]
    return attention("output", operands, causal), attention("logsumexp", operands, causal)


@rule(torch.ops.tarry.attention_backward, meta=False)
def backward(
    gradient: Value,
    output: Value,
    logsumexp: Value,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    causal: bool,
    scale: float | None,
) -> tuple[Value, Value, Value]:
    require(gradient.shape == output.shape == query.shape, "sizes do not match")
    delta = (widen(gradient) * widen(output)).sum(3).permute([0, 2, 1])
    operands = [*_operands(query, key, value, scale), gradient, logsumexp, delta, *_biases(bias, query, key)]

    def of_shared(kind: str) -> Value:
        each = attention(kind, operands, causal)
        if each.shape == key.shape:
            return each
        batch, length, shared, depth = key.shape
        return widen(each).reshape([batch, length, shared, query.shape[2] // shared, depth]).sum(3).to(key.dtype)

    return attention("query", operands, causal), of_shared("key"), of_shared("value")
