"""Reductions over consecutive runs of a dimension."""

from __future__ import annotations

import math

import torch

from tarry.lowering import Value, aten, full, gather, positions, require, require_all, rule, scatter, where, widen
from tarry.rules.reduction import identity
from tarry.rules.scans import scan
from tarry.rules.searching import search

_COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "amax": "max", "min": "min", "amin": "min"}


class _Segments:
    """Says which segment each element of `x` lies in. The last dimension of the bounds is `dim`."""

    def __init__(self, x: Value, dim: int, lengths: Value | None, offsets: Value | None, check: bool) -> None:
        bounds = lengths if offsets is None else offsets
        require(bounds is not None and not bounds.dtype.is_floating_point, "the bounds must be integers")
        assert bounds is not None
        dim, bounds = x.axis(dim), bounds.to(torch.int64)
        require(x.dtype.is_floating_point and bounds.shape[:-1] == x.shape[:dim], "the bounds do not suit the data")
        if offsets is None:
            ends = scan("add", bounds, -1)
            if check:
                valid = (bounds >= 0) & (bounds.sum(-1, keepdim=True) == x.shape[dim])
                require_all(valid, "the lengths of the segments must be positive or zero, and cover the data")
            starts = ends - bounds
        else:
            require(bounds.shape[-1] > 0, "there are no offsets")
            starts, ends = (bounds.slice(-1, first, bounds.shape[-1] - 1) for first in (0, 1))
            require_all(starts <= ends, "the offsets of the segments must not decrease")
        position, trailing = positions(x.shape[: dim + 1], dim), range(dim + 1, x.rank)
        number = search(ends, position, right=True)
        inside = (number < ends.shape[-1]) & (position >= gather(starts, [*range(dim), number], number.shape))
        self.inside, self.lengths = inside.unsqueeze(*trailing), (ends - starts).unsqueeze(*trailing)
        self._index: list[Value | int] = [*range(dim), number.unsqueeze(*trailing), *trailing]
        self._shapes = x.shape, [*ends.shape, *x.shape[dim + 1 :]]

    def combine(self, combiner: str, x: Value, initial: float | None = None) -> Value:
        neutral = identity(combiner, x.dtype)
        start = full(self._shapes[1], neutral if initial is None else initial, x.dtype)
        return scatter(combiner, start, self._index, where(self.inside, x, neutral))

    def spread(self, totals: Value) -> Value:
        return gather(totals, self._index, self._shapes[0])

    def count_others(self, flags: Value) -> Value:
        ones = flags.to(torch.int64)
        return self.spread(self.combine("add", ones)) - ones


@rule(aten.segment_reduce, meta=False)
def segment_reduce(
    x: Value,
    reduction: str,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    dim: int,
    unsafe: bool,
    initial: float | None,
) -> Value:
    require(indices is None and -x.rank <= dim < x.rank, "the arguments are unfit")
    segments = _Segments(x, dim, lengths, offsets, not unsafe)
    totals = segments.combine(_COMBINERS[reduction], widen(x), initial)
    if reduction == "mean":
        totals = totals / (segments.lengths if initial is None else segments.lengths.maximum(1)).to(totals.dtype)
    return totals.to(x.dtype)


@rule(aten._segment_reduce_backward, meta=False)
def segment_reduce_backward(
    grad: Value,
    totals: Value,
    data: Value,
    reduction: str,
    lengths: Value | None,
    offsets: Value | None,
    dim: int,
    initial: float | None,
) -> Value:
    segments, x, grad = _Segments(data, dim, lengths, offsets, False), widen(data), widen(grad)
    share = segments.spread(grad / segments.lengths.to(grad.dtype) if reduction == "mean" else grad)
    if reduction == "prod":
        singular = (x == 0) | x.isnan()
        rest = segments.spread(segments.combine("mul", where(singular, 1, x), initial))
        rest = where(segments.count_others(x == 0) > 0, rest * 0, where(singular, rest, rest / x))
        share = where(segments.count_others(x.isnan()) > 0, math.nan, share * rest)
    elif _COMBINERS[reduction] != "add":
        wins = (x == segments.spread(widen(totals))) | x.isnan()
        # As in PyTorch's kernels, only a positive gradient is divided among ties.
        share = where(wins, where(share > 0, share / (segments.count_others(wins) + 1).to(x.dtype), share), 0)
    return where(segments.inside, share, 0).to(data.dtype)
