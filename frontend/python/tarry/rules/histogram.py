"""Histograms in any number of dimensions. Points are the rows of a tensor, and a bin includes its left edge."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tarry.lowering import Value, apply, aten, full, iota, require, require_all, rule, scatter, where
from tarry.rules.searching import search


def _coordinates(points: Value) -> list[Value]:
    require(points.rank >= 2 and points.dtype in (torch.float32, torch.float64), "the points are unfit")
    count, dims = points.count(range(points.rank - 1)), int(points.shape[-1])
    rows = points.reshape([count, dims])
    return [rows.slice(1, d, 1).squeeze(1) for d in range(dims)]


def _equal_bins(x: Value, bins: int, bounds: Sequence[float] | None) -> Value:
    """The edges of `bins` bins between `bounds`, or around `x`. They round as those of `linspace` on the CPU."""
    require(bins > 0, "there are no bins")
    if bounds:
        require(-math.inf < bounds[0] <= bounds[1] < math.inf, "the range is unfit")
    if bounds or not x.count():
        first, last = (full((), bound, torch.float64) for bound in bounds or (0, 1))
    else:
        first, last = (x.reduce(combiner).to(torch.float64) for combiner in ("min", "max"))
        require_all(last - first < math.inf, "the range of the histogram is not finite")
    margin = (first == last).to(torch.float64) / 2
    first, last = (first - margin).to(x.dtype), (last + margin).to(x.dtype)
    number = iota([bins + 1])
    near = number < (bins + 1) // 2
    steps = where(near, number, number - bins).to(x.dtype)
    return apply("fma", (last - first) / bins, steps, where(near, first, last))


@rule(aten._histogramdd_bin_edges.default, meta=False)
def bin_edges(points: Value, bins: Sequence[int], bounds: Sequence[float] | None, *_: object) -> list[Value]:
    coordinates = _coordinates(points)
    require(len(bins) == len(coordinates) and (bounds is None or len(bounds) == 2 * len(bins)), "sizes do not match")
    return [_equal_bins(x, bins[d], bounds and bounds[2 * d : 2 * d + 2]) for d, x in enumerate(coordinates)]


@rule(aten._histogramdd_from_bin_tensors.default, meta=False)
def count_between(points: Value, edges: Sequence[Value], weight: Value | None, density: bool) -> Value:
    coordinates = _coordinates(points)
    require(len(edges) == len(coordinates) > 0, "sizes do not match")
    require(all(e.rank == 1 and e.count() > 1 and e.dtype == points.dtype for e in edges), "the edges are unfit")
    shape = [e.count() - 1 for e in edges]
    inside = full(coordinates[0].shape, 1, torch.bool)
    for x, e, bins in zip(coordinates, edges, shape, strict=True):
        inside = inside & (x >= e.slice(0, 0, 1)) & (x <= e.slice(0, bins, 1))
    # A scatter clamps its index, so the last bin includes its right edge too.
    index = [search(e, x, right=True) - 1 for x, e in zip(coordinates, edges, strict=True)]
    if weight is None:
        amounts = inside.to(torch.int64)
    else:
        require(weight.shape == points.shape[:-1] and weight.dtype == points.dtype, "the weights are unfit")
        amounts = where(inside, weight.reshape(inside.shape), 0)
    counts = scatter("add", full(shape, 0, amounts.dtype), index, amounts).to(points.dtype)
    if density:
        counts = counts / counts.sum()
        for d, (e, bins) in enumerate(zip(edges, shape, strict=True)):
            counts = counts / (e.slice(0, 1, bins) - e.slice(0, 0, bins)).reindex(shape, [d])
    return counts


@rule(aten._histogramdd_from_bin_cts.default, meta=False)
def count_in_equal_bins(
    points: Value, bins: Sequence[int], bounds: Sequence[float] | None, weight: Value | None, density: bool
) -> Value:
    return count_between(points, bin_edges(points, bins, bounds), weight, density)


@rule(aten.histogram.bins_tensor, meta=False)
def histogram(x: Value, edges: Value, weight: Value | None, density: bool) -> tuple[Value, Value]:
    weight = None if weight is None else weight.reshape([x.count()])
    return count_between(x.reshape([x.count(), 1]), [edges], weight, density), edges


@rule(aten.histogram.bin_ct, meta=False)
def histogram_in_equal_bins(
    x: Value, bins: int, bounds: Sequence[float] | None, weight: Value | None, density: bool
) -> tuple[Value, Value]:
    (edges,) = bin_edges(x.reshape([x.count(), 1]), [bins], bounds)
    return histogram(x, edges, weight, density)
