"""`scaled_dot_product_attention` as frontend/torch/ops/attention.cc hands it over: [batch, length, heads, depth]."""

from __future__ import annotations

import torch

from tarry.lowering import Value, apply, attention, full, positions, random_bits, require, rule, widen
from tarry.rules.sampling import is_kept


def _operands(query: Value, key: Value, value: Value, scale: float | None) -> list[Value]:
    batch, _, heads, depth = query.shape
    length, shared = key.shape[1:3]
    require(key.shape == value.shape == (batch, length, shared, depth), "sizes do not match")
    require(query.dtype == key.dtype == value.dtype, "dtypes do not match")
    if shared != heads:  # The compiler sees through this, and copies nothing.
        grouped = [batch, length, shared, heads // shared, depth]
        key, value = (x.unsqueeze(3).broadcast_to(grouped).reshape([batch, length, heads, depth]) for x in (key, value))
    return [query, key, value, full([], depth**-0.5 if scale is None else scale, torch.float32)]


def _biases(bias: Value | None, query: Value, key: Value) -> list[Value]:
    batch, length, heads, _ = query.shape
    return [] if bias is None else [bias.to(query.dtype).broadcast_to([batch, heads, length, key.shape[1]])]


def _dropout(seeds: Value | None, rate: float) -> list[Value]:
    return [] if seeds is None else [seeds, full([], rate, torch.float32)]


@rule(torch.ops.tarry.attention_seeds, meta=False)
def draw_seeds(query: Value) -> Value:
    """Each head of each sequence has a seed of its own, so its dropout is the same on whichever device it runs."""
    return random_bits([query.shape[0], query.shape[2]])


@rule(torch.ops.tarry.attention_kept, meta=False)
def kept_weights(seeds: Value, queries: int, keys: int, rate: float) -> Value:
    """The weights that dropout keeps, as support/routines.h defines them."""
    q, k = positions([queries, 1], 0), positions([keys], 0)
    index = (k >> 4) * 32 + (k & 7) * 4 + (q >> 3 & 1) * 2 + (k >> 3 & 1)
    return is_kept(apply("philox16", seeds.unsqueeze(2, 3), (q >> 4) * 8 + (q & 7), index), rate)


def _one_query_for_each_head(
    query: Value, key: Value, value: Value, bias: Value | None, scale: float | None
) -> tuple[Value, Value]:
    """Treats the heads of a group as the queries of one head, so that its keys and values are read once."""
    (batch, _, heads, depth), (keys, shared) = query.shape, key.shape[1:3]
    group = heads // shared
    queries = query.reshape([batch, shared, group, depth]).permute([0, 2, 1, 3])
    biases = [x.reshape([batch, shared, group, keys]) for x in _biases(bias, query, key)]
    operands = [*_operands(queries, key, value, scale), *biases]
    output, logsumexp = attention("output", operands, False), attention("logsumexp", operands, False)
    return output.permute([0, 2, 1, 3]).reshape(query.shape), logsumexp.reshape([batch, heads, 1, *logsumexp.shape[3:]])


@rule(torch.ops.tarry.attention, meta=False)
def forward(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    seeds: Value | None,
    rate: float,
    causal: bool,
    scale: float | None,
) -> tuple[Value, Value]:
    if query.shape[2] != key.shape[2] and query.shape[1] == 1 and seeds is None and not causal:
        return _one_query_for_each_head(query, key, value, bias, scale)
    operands = [*_operands(query, key, value, scale), *_biases(bias, query, key), *_dropout(seeds, rate)]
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
    seeds: Value | None,
    rate: float,
    causal: bool,
    scale: float | None,
) -> tuple[Value, Value, Value]:
    require(gradient.shape == output.shape == query.shape, "sizes do not match")
    delta = (widen(gradient) * widen(output)).sum(3).permute([0, 2, 1])
    operands = [*_operands(query, key, value, scale), gradient, logsumexp, delta]
    operands += [*_biases(bias, query, key), *_dropout(seeds, rate)]

    def of_shared(kind: str) -> Value:
        each = attention(kind, operands, causal)
        if each.shape == key.shape:
            return each
        batch, length, shared, depth = key.shape
        return widen(each).reshape([batch, length, shared, query.shape[2] // shared, depth]).sum(3).to(key.dtype)

    return attention("query", operands, causal), of_shared("key"), of_shared("value")
