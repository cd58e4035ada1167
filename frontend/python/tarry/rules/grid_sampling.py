"""Reading an image or a volume at the coordinates that a grid holds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import torch

from tarry.lowering import (
    Value,
    apply,
    aten,
    concatenate,
    full,
    gather,
    positions,
    require,
    rule,
    scatter,
    where,
    widen,
)
from tarry.rules.resampling import cubic

LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_TAPS = {LINEAR: 2, NEAREST: 1, CUBIC: 4}


def _padded(at: Value, size: int, padding: int, align_corners: bool) -> tuple[Value, Value]:
    """The coordinate that `at` stands for, and its derivative."""
    slope = full((), 1, at.dtype)
    if padding == ZEROS:
        return at, slope
    if padding == REFLECTION and size > 1:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        phase = apply("rem", abs(at - low), 2 * span)
        slope = where((at < low) == (phase < span), -slope, slope)
        at = where(phase < span, phase, 2 * span - phase) + low
    return where(at > 0, at.minimum(size - 1), 0), where((at > 0) & (at < size - 1), slope, 0)


def _cubic_slope(distance: Value, a: float = -0.75) -> Value:
    near = (3 * (a + 2) * distance - 2 * (a + 3)) * distance
    return where(distance < 1, near, ((3 * distance - 10) * distance + 8) * a)


class _Sampler:
    """The taps of every point, in the shape [batch, channel, point..., tap]."""

    def __init__(self, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> None:
        rank, taps = x.rank - 2, _TAPS[mode]
        require(grid.dtype == x.dtype and grid.shape[-1] == rank and grid.shape[0] == x.shape[0], "the grid is unfit")
        require((mode != CUBIC or rank == 2) and 0 not in x.shape[2:], "the input is unfit")
        self.shape = [*x.shape[:2], *grid.shape[1:-1], taps**rank]
        self.index: list[Value | int] = [0, 1]
        self.weights, self.slopes, inside = [], [], []
        for d, size in enumerate(x.shape[2:]):
            scale = (size - align_corners) / 2
            at = (widen(grid).slice(-1, rank - 1 - d, 1).unsqueeze(1) + 1) * scale - (0 if align_corners else 0.5)
            at, slope = _padded(at, size, ZEROS if mode == CUBIC else padding, align_corners)
            offset = (apply("rem", positions(self.shape[-1:], 0) / taps**d, taps) - (taps - 1) // 2).to(at.dtype)
            position = apply("round", at) if mode == NEAREST else at.floor() + offset
            distance, toward = abs(position - at), where(offset > 0, -slope, slope) * scale
            if mode == CUBIC:
                position = _padded(position, size, padding, align_corners)[0]
                self.weights.append(cubic(distance))
                self.slopes.append(toward * _cubic_slope(distance))
            elif mode == LINEAR:
                self.weights.append(1 - distance)
                self.slopes.append(-toward)
            inside.append((position >= 0) & (position < size))
            self.index.append(where(inside[-1], position, 0).to(torch.int64))
        self._inside = functools.reduce(operator.and_, inside)

    def weighted(self, terms: Value, weights: Sequence[Value]) -> Value:
        return where(self._inside, functools.reduce(operator.mul, weights, terms), 0)


@rule(aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sample(x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    sampler = _Sampler(x, grid, mode, padding, align_corners)
    return sampler.weighted(gather(widen(x), sampler.index, sampler.shape), sampler.weights).sum(-1)


@rule(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def grid_sample_backward(
    grad: Value, x: Value, grid: Value, mode: int, padding: int, align_corners: bool, wanted: Sequence[bool]
) -> tuple[Value | None, Value]:
    sampler = _Sampler(x, grid, mode, padding, align_corners)
    grad, weights = widen(grad).unsqueeze(-1).broadcast_to(sampler.shape), sampler.weights
    grad_x = scatter("add", full(x.shape, 0, grad.dtype), sampler.index, sampler.weighted(grad, weights))
    products = grad * gather(widen(x), sampler.index, sampler.shape)
    along = [
        sampler.weighted(products, [*weights[:d], slope, *weights[d + 1 :]]).sum([1, -1]).unsqueeze(-1)
        for d, slope in enumerate(sampler.slopes)
    ]
    return grad_x if wanted[0] else None, concatenate(along[::-1], -1) if along else full(grid.shape, 0, grid.dtype)
