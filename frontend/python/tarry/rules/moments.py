"""Means and variances that stay accurate however far the data are from zero, with no wider type.

The data are first shifted by an estimate of their mean. One pass then sums the deviations and their squares, and the
first sum corrects both the mean and the second sum for the error of the estimate.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from tarry.lowering import Value, apply, full, largest, where
from tarry.rules.elementwise import power_of_two_below

# Rounding errors of the sums, in units in the last place. A smaller variance cannot be told from zero.
_NOISE_ULPS = 8
# (threshold, unit) by dtype. For a mean beyond the threshold, the square of even one ulp may overflow, so
# deviations are divided by the unit.
_LARGE_MEANS = {torch.float32: (2.0**40, 2.0**64), torch.float64: (2.0**320, 2.0**512)}


class Moments(NamedTuple):
    """Statistics of a tensor. Each field has a size of 1 in the reduced dimensions."""

    mean: Value
    mean_error: Value  # The exact mean minus `mean`, which was rounded.
    squares: Value  # The sum of the squared deviations, each divided by `unit` first.
    unit: Value

    def variance(self, freedom: float) -> Value:
        return self.squares / freedom * self.unit * self.unit

    def deviation(self, freedom: float) -> Value:
        """The standard deviation, which may be finite where the variance is not."""
        return (self.squares / freedom).sqrt() * self.unit


def _estimate_mean(x: Value, dims: Sequence[int]) -> Value:
    """Divides before it sums, so that finite data give a finite result."""
    most = torch.finfo(x.dtype).max
    return (x * (1 / largest(x.count(dims), 1))).sum(dims, keepdim=True).minimum(most).maximum(-most)


def _moments_about(shift: Value, unit: Value, x: Value, dims: Sequence[int]) -> Moments:
    """The moments from deviations about `shift`. Dividing by `unit`, a power of two, keeps the squares in range."""
    count, scale = x.count(dims), 1 / unit
    deviations = apply("fma", x, scale, -shift * scale)
    first, second = deviations.sum(dims, keepdim=True), (deviations * deviations).sum(dims, keepdim=True)
    # This is second - first² / count. The terms may nearly cancel, so the division's remainder counts too.
    offset = first / count
    remainder = apply("fma", -offset, count, first)
    squares = apply("fma", -offset, remainder, apply("fma", -offset, first, second))
    is_constant = squares < second * (_NOISE_ULPS * torch.finfo(x.dtype).eps)
    mean = shift + offset * unit
    return Moments(mean, where(is_constant, 0, shift - mean + offset * unit), where(is_constant, 0, squares), unit)


def moments(x: Value, dims: Sequence[int]) -> Moments:
    """The moments of data of any magnitude, even if their squares would overflow or underflow."""
    least = torch.finfo(x.dtype).tiny
    unit = power_of_two_below(_estimate_mean(abs(x), dims).maximum(least).minimum(1 / least))
    estimate = _estimate_mean(x, dims)
    found = _moments_about(estimate, unit, x, dims)
    # Where the mean is small beside the spread, the deviations were rounded by more than the estimate is off.
    is_near_zero = abs(estimate) < found.deviation(x.count(dims))
    return found._replace(mean=where(is_near_zero, estimate, found.mean))


def moments_for_norm(x: Value, dims: Sequence[int], sample: Value | None = None) -> Moments:
    """Like `moments` with one reduction fewer, for data whose variance is itself in range.

    The mean is estimated from `sample`, a part of `x`, if that is given. The mean of one k-th of the data is within
    sqrt(k) standard deviations of the mean of all, so even the worst sample multiplies the rounding error only by k.
    """
    estimate = _estimate_mean(x if sample is None else sample, dims)
    threshold, large_unit = _LARGE_MEANS[x.dtype]
    unit = where(abs(estimate) > threshold, full([], large_unit, x.dtype), 1)
    return _moments_about(estimate, unit, x, dims)
