"""Sorting, selecting by rank, and drawing at random. Ties go by position, and NaN is the greatest number."""

from __future__ import annotations

import math
from functools import partial

import torch

from tarry.lowering import (
    Operand,
    Value,
    aten,
    call,
    full,
    gather,
    positions,
    promote,
    random_bits,
    require,
    require_all,
    result_type,
    rule,
    where,
    widen,
)
from tarry.rules.sampling import integer_range, uniform
from tarry.rules.scans import along, scan
from tarry.rules.searching import search

# `isin` compares each element with up to this many numbers, instead of sorting them.
_MOST_TO_COMPARE = 64


def _sorted_order(rows: Value, count: int, descending: bool = False) -> Value:
    """The positions of the first `count` elements of each row, once it is sorted."""
    shape = [*rows.shape[:-1], count]
    if rows.shape[-1] <= 1:
        return full(shape, 0, torch.int64)
    return call("sort", [rows], [(shape, torch.int64)], batch_dims=rows.rank - 1, descending=int(descending))[0]


def _take(x: Value, dim: int, index: Value) -> Value:
    return gather(x, [index if d == x.axis(dim) else d for d in range(x.rank)], index.shape) if x.rank else x


def _pick(x: Value, dim: int, keepdim: bool, index: Value) -> tuple[Value, Value]:
    """The results of a reduction that picks the elements at `index`, whose `dim` has a size of 1."""
    values = _take(x, dim, index)
    return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))


def _first(x: Value, count: int, dim: int, descending: bool) -> tuple[Value, Value]:
    index = along(lambda rows: _sorted_order(rows, count, descending), x, dim)
    return _take(x, dim, index), index


@rule(aten.sort.stable)
def sort(x: Value, _stable: bool | None, dim: int, descending: bool) -> tuple[Value, Value]:
    return _first(x, x.count(dim), dim, descending)


@rule(aten.topk.default)
def topk(x: Value, count: int, dim: int, largest: bool, _sorted: bool) -> tuple[Value, Value]:
    require(0 <= count <= x.count(dim) and x.dtype != torch.bool, "k is out of range, or the dtype is unfit")
    return _first(x, count if x.rank else 1, dim, largest)


@rule(aten.kthvalue.default)
def kthvalue(x: Value, k: int, dim: int, keepdim: bool) -> tuple[Value, Value]:
    require(1 <= k <= x.count(dim) and x.dtype != torch.bool, "k is out of range, or the dtype is unfit")
    return _pick(x, dim, keepdim, along(lambda rows: _sorted_order(rows, k).slice(-1, k - 1, 1), x, dim))


def _median(ignores_nan: bool, x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    """The lower of two middle elements. Unless NaNs are ignored, the first of them is the median."""
    require(x.count(dim) > 0 and x.dtype != torch.bool, "the dimension is empty, or the dtype is unfit")

    def position(rows: Value) -> Value:
        size = rows.shape[-1]
        numbers = (~rows.isnan()).to(torch.int64).sum(-1, keepdim=True)
        rank = (numbers - 1) / 2 if ignores_nan else where(numbers < size, numbers, (size - 1) // 2)
        return _take(_sorted_order(rows, size), -1, rank)

    return _pick(x, dim, keepdim, along(position, x, dim))


def _median_of_all(ignores_nan: bool, x: Value) -> Value:
    if not x.count():
        return full((), math.nan, torch.float32).to(x.dtype)
    return _median(ignores_nan, x.reshape([x.count()]), 0, False)[0]


# In deterministic mode the meta kernel of these and of `mode` refuses, as CUDA does.
rule(aten.median.dim, meta=False)(partial(_median, False))
rule(aten.nanmedian.dim, meta=False)(partial(_median, True))
rule(aten.median.default, meta=False)(partial(_median_of_all, False))
rule(aten.nanmedian.default, meta=False)(partial(_median_of_all, True))


@rule(aten.mode.default, meta=False)
def mode(x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
    """The least of the commonest values, and its last position."""
    require(x.count(dim) > 0, "the dimension is empty")

    def position(rows: Value) -> Value:
        order, rank = _sorted_order(rows, rows.shape[-1]), positions(rows.shape, -1)
        values = _take(rows, -1, order)
        repeats = rank - scan("max", where(values == _take(values, -1, rank - 1), 0, rank), -1)
        is_best = repeats == repeats.reduce("max", -1, keepdim=True)
        return _take(order, -1, where(is_best, rank, rows.shape[-1]).reduce("min", -1, keepdim=True))

    return _pick(x, dim, keepdim, along(position, x, dim))


@rule(aten.isin)
def isin(x: Operand, among: Operand, _unique: bool, invert: bool) -> Value:
    require(torch.bool not in (result_type(x), result_type(among)), "it takes no bools")
    x, among = promote(x, among, widened=False)
    among = among.reshape([among.count()])
    if among.count() <= _MOST_TO_COMPARE:
        found = (x.unsqueeze(-1) == among).reduce("max", -1)
    else:
        among = sort(among, True, 0, False)[0]
        bounds = where(among.isnan(), math.inf, among) if among.dtype.is_floating_point else among
        found = gather(among, [search(bounds, x, right=False)], x.shape) == x
    return ~found if invert else found


@rule(aten.randperm.generator)
def randperm(size: int, _: None, dtype: torch.dtype | None, *_options: object) -> Value:
    require(-1 <= size - 1 <= integer_range(dtype or torch.int64)[1] and dtype != torch.bool, "the size is unfit")
    return _sorted_order(random_bits([size]), size)


@rule(aten.multinomial.default)
def multinomial(weights: Value, count: int, replacement: bool, _: None) -> Value:
    size = weights.shape[-1]
    require(count > 0 and size > 0 and weights.dtype.is_floating_point, "there is nothing to draw")
    require(replacement or count <= size, "there are too few categories to draw without replacement")
    greatest = weights.reduce("max", -1)
    valid = (weights.reduce("min", -1) >= 0) & (greatest > 0) & (greatest < math.inf)
    require_all(valid, "the probabilities must be finite, not negative and not all zero")
    if count > 1 and not replacement:
        # Each category waits an exponential time, at the rate of its weight. The first to arrive are drawn.
        weights = widen(weights)
        limits = torch.finfo(weights.dtype)
        draws = uniform(weights.shape, torch.float64).to(weights.dtype).maximum(limits.tiny).minimum(1 - limits.eps)
        return _sorted_order((-(-draws).log1p()).log() - weights.log(), count)
    if weights.dtype == torch.float64:  # Their sum might overflow.
        weights = weights / greatest.unsqueeze(-1)
    running = scan("add", weights.to(torch.float64), -1)
    draws = uniform([*weights.shape[:-1], count], torch.float64) * running.slice(-1, size - 1, 1)
    if count > 1:
        return search(running, draws, right=True)
    return where((running > draws) & (weights > 0), positions(weights.shape, -1), size - 1).reduce("min", -1, True)
