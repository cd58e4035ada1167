"""Finding where numbers lie among others."""

from __future__ import annotations

import math

import torch

from tarry.lowering import (
    Operand,
    Unsupported,
    Value,
    aten,
    checked_index,
    concatenate,
    full,
    gather,
    positions,
    promote,
    require,
    require_all,
    rule,
    scatter,
    where,
)
from tarry.rules.scans import coordinates, true_positions


def search(bounds: Value, x: Value, right: bool) -> Value:
    """For each element of `x`, how many of a row of sorted `bounds` are less, or less or equal if `right`."""
    size, step = bounds.shape[-1], 1
    while step * 2 <= size:
        step *= 2
    found = full(x.shape, 0, torch.int64)
    while step:
        bound = gather(bounds, [*range(bounds.rank - 1), found + (step - 1)], x.shape)
        passed = (found + step <= size) & ~(bound > x if right else bound >= x)
        found, step = where(passed, found + step, found), step // 2
    return found


@rule(aten.searchsorted)
def searchsorted(bounds: Value, x: Operand, _int32: bool, right: bool, side: str | None, order: Value | None) -> Value:
    require(side in (None, "right", "right" if right else "left"), "the side is unknown or contradictory")
    bounds, x = promote(bounds, x, widened=False)
    require(bounds.rank == 1 or (bounds.rank > 1 and bounds.shape[:-1] == x.shape[:-1]), "sizes do not match")
    if order is not None:
        require(order.shape == bounds.shape, "sizes do not match")
        order = checked_index(order, bounds.shape[-1], runtime_error=True)
        bounds = gather(bounds, [*range(bounds.rank - 1), order], bounds.shape)
    return search(bounds, x, right or side == "right")


@rule(aten.bucketize)
def bucketize(x: Operand, bounds: Value, int32: bool, right: bool) -> Value:
    require(bounds.rank == 1, "the boundaries must be a vector")
    return searchsorted(bounds, x, int32, right, None, None)


@rule(aten._convert_indices_from_coo_to_csr, meta=False)
def compress_rows(rows: Value, count: int, int32: bool) -> Value:
    require(rows.rank == 1 and count >= 0, "the rows must be a vector")
    offsets = search(rows.to(torch.int64), positions([count + 1], 0), right=False)
    return offsets.to(torch.int32 if int32 else torch.int64)


@rule(aten._convert_indices_from_csr_to_coo, meta=False)
def expand_rows(offsets: Value, columns: Value, int32: bool, transpose: bool) -> Value:
    if offsets.rank != 1 or columns.rank != 1:
        raise Unsupported("the matrix is batched")
    rows = search(offsets.to(torch.int64), positions(columns.shape, 0), right=True) - 1
    pair = [index.to(torch.int32 if int32 else torch.int64).unsqueeze(0) for index in (rows, columns)]
    return concatenate(pair[::-1] if transpose else pair, 0)


@rule(aten.histc)
def histc(x: Value, bins: int, low: float, high: float) -> Value:
    require(bins > 0 and -math.inf < low <= high < math.inf, "the bins are unfit")
    x, first, last = promote(x, low, high, floating=True)
    if low == high and x.count():
        first, last = x.reduce("min"), x.reduce("max")
    margin = (first == last).to(x.dtype)
    first, last = first - margin, last + margin
    inside = (x >= first) & (x <= last)
    number = where(inside, (x - first) * bins / (last - first), 0).to(torch.int64)
    require_all(last - first < math.inf, "the range of the histogram is not finite")
    return scatter("add", full([bins], 0, torch.int64), [number], inside.to(torch.int64))


@rule(aten.nonzero_static, meta=False)
def nonzero_static(x: Value, count: int, filler: int) -> Value:
    require(count >= 0, "the size is negative")
    if not x.rank:
        return full([count, 0], 0, torch.int64)
    flat = true_positions(x.to(torch.bool), count).unsqueeze(1)
    return where(flat < x.count(), concatenate(coordinates(flat, x), 1), filler)
