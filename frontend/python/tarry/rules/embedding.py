"""Embeddings, single and in bags."""

from __future__ import annotations

import math

import torch

from tarry.lowering import (
    Value,
    aten,
    checked_index,
    full,
    gather,
    positions,
    require,
    require_all,
    rule,
    scatter,
    where,
    widen,
)
from tarry.rules.indexing import select_along
from tarry.rules.reduction import vector_norm
from tarry.rules.scans import scan

SUM, MEAN, MAX = range(3)


def _rows(table: Value, index: Value) -> Value:
    return gather(table, [index.unsqueeze(-1), index.rank], [*index.shape, table.shape[1]])


def _combine_rows(combiner: str, count: int, index: Value, rows: Value, start: float = 0) -> Value:
    return scatter(combiner, full([count, rows.shape[-1]], start, rows.dtype), [index.unsqueeze(-1), index.rank], rows)


@rule(aten.embedding)
def embedding(table: Value, index: Value, *_: object) -> Value:
    return gather(table, *select_along(table, 0, index))


@rule(aten.embedding_dense_backward)
def embedding_backward(grad: Value, index: Value, rows: int, padding_index: int, by_frequency: bool) -> Value:
    grad, row = widen(grad), checked_index(index, rows)
    if by_frequency:
        grad = grad / _rows(_combine_rows("add", rows, row, full([*row.shape, 1], 1, grad.dtype)), row)
    if padding_index >= 0:
        grad = where((row == padding_index).unsqueeze(-1), 0, grad)
    return _combine_rows("add", rows, row, grad)


@rule(aten.embedding_renorm_)
def embedding_renorm(table: Value, index: Value, limit: float, order: float) -> Value:
    require(table.rank == 2, "the table must be a matrix")
    row = checked_index(index, table.shape[0], wrap=True)
    rows = widen(_rows(table, row))
    norms = vector_norm(rows, order, -1, True, None)
    rows = where(norms > limit, rows * (limit / (norms + 1e-7)), rows)
    return scatter("replace", table, [row.unsqueeze(-1), row.rank], rows.to(table.dtype))


def _counted(index: Value, bag: Value, bags: int, padding_index: int) -> Value:
    """Which of the indices belong to a bag, as a column."""
    return ((index.to(torch.int64) != padding_index) & (bag >= 0) & (bag < bags)).unsqueeze(-1)


@rule(aten._embedding_bag, aten._embedding_bag_forward_only, meta=False)
def embedding_bag(
    table: Value,
    index: Value,
    offsets: Value,
    _by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    ends_in_offset: bool,
    padding_index: int,
) -> tuple[Value, Value, Value, Value]:
    """Also gives the bag of each index, the size of each bag, and the rows that hold the maxima."""
    require((table.rank, index.rank, offsets.rank) == (2, 1, 1) and table.dtype.is_floating_point, "ranks are wrong")
    count, bags = index.shape[0], offsets.shape[0] - ends_in_offset
    require(bags >= 0, "the last offset is missing")
    starts = checked_index(offsets, count + 1, what="offset", runtime_error=True)
    if offsets.shape[0]:
        earlier, later = (starts.slice(0, first, offsets.shape[0] - 1) for first in (0, 1))
        require_all(starts.slice(0, 0, 1) == 0, "offsets[0] has to be 0")
        require_all(earlier <= later, "the offsets must not decrease")
    opened = scatter("add", full([count + 1], 0, torch.int64), [starts], full(starts.shape, 1, torch.int64))
    bag = scan("add", opened.slice(0, 0, count), 0) - 1
    row = checked_index(index, table.shape[0], runtime_error=True)
    counted = _counted(index, bag, bags, padding_index)
    rows = widen(_rows(table, row))
    if weights is not None:
        require(mode == SUM and weights.shape == index.shape and weights.dtype == table.dtype, "the weights are unfit")
        rows = rows * widen(weights).unsqueeze(-1)
    sizes = _combine_rows("add", bags, bag, counted.to(torch.int64))
    if mode == MAX:
        peak = _combine_rows("max", bags, bag, where(counted, rows, -math.inf), -math.inf)
        wins = counted & ((rows == _rows(peak, bag)) | rows.isnan())
        first = _combine_rows("min", bags, bag, where(wins, positions(rows.shape, 0), count), count)
        result, winners = where(sizes > 0, peak, 0), gather(row, [first], first.shape)
    else:
        total = _combine_rows("add", bags, bag, where(counted, rows, 0))
        result, winners = total / sizes.maximum(1).to(total.dtype) if mode == MEAN else total, sizes.squeeze(-1)
    return result.to(table.dtype), bag, sizes.squeeze(-1), winners


@rule(aten._embedding_bag_backward, meta=False)
def embedding_bag_backward(
    grad: Value,
    index: Value,
    _offsets: Value,
    bag: Value,
    sizes: Value,
    winners: Value,
    rows: int,
    by_frequency: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    padding_index: int,
) -> Value:
    """The dense gradient. frontend/torch/ops/sparse.cc computes the sparse one."""
    shares, sizes = widen(grad), sizes.unsqueeze(-1)
    if mode == MAX:
        zeros = full([rows, grad.shape[1]], 0, shares.dtype)
        return scatter("add", zeros, [winners, 1], where(sizes > 0, shares, 0)).to(grad.dtype)
    shares = _rows(shares / sizes.to(shares.dtype) if mode == MEAN else shares, bag)
    shares = shares if weights is None else shares * widen(weights).unsqueeze(-1)
    shares = where(_counted(index, bag, grad.shape[0], padding_index), shares, 0)
    return embedding_backward(shares, index, rows, -1, by_frequency).to(grad.dtype)


@rule(aten._embedding_bag_per_sample_weights_backward, meta=False)
def embedding_bag_weights_backward(
    grad: Value, table: Value, index: Value, _offsets: Value, bag: Value, _mode: int, padding_index: int
) -> Value:
    products = widen(_rows(grad, bag)) * widen(_rows(table, checked_index(index, table.shape[0])))
    return where(_counted(index, bag, grad.shape[0], padding_index), products, 0).sum(-1).to(grad.dtype)
