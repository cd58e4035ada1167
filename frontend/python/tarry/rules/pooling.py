"""Pooling. A window is a gather at computed positions, and a gradient gathers from the windows that cover it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tarry.lowering import Value, aten, full, gather, iota, positions, require, rule, where, widen
from tarry.rules.convolution import per_dimension
from tarry.rules.reduction import identity


@dataclass
class Window:
    """How the windows lie along one dimension, of `size` elements."""

    ceil_mode: bool
    size: int
    length: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.length - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        room = self.size + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        # The last window must start before the padding on the right.
        count = (room + self.stride - 1) // self.stride + 1
        return count - 1 if (count - 1) * self.stride >= self.size + self.padding else count


def _windows(
    rank: int,
    x: Value,
    lengths: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: bool,
) -> list[Window]:
    settings = (per_dimension(setting, rank) for setting in (lengths, strides or lengths, padding, dilations))
    windows = [Window(ceil_mode, *numbers) for numbers in zip(x.shape[-rank:], *settings, strict=True)]
    require(all(window.count > 0 for window in windows), "the window is larger than the input")
    return windows


def _within(index: Value, size: int) -> Value:
    return (index >= 0) & (index < size)


def masked(x: Value, conditions: Sequence[Value], otherwise: float) -> Value:
    return where(functools.reduce(operator.and_, conditions), x, otherwise) if conditions else x


def window_positions(
    sizes: Sequence[int], windows: Sequence[Window]
) -> tuple[list[int], list[Value | int], list[Value]]:
    """The shape [..., window, element], the index that gathers it, and the tests that an element is no padding."""
    rank, first = len(windows), len(sizes) - len(windows)
    shape = [*sizes[:first], *(w.count for w in windows), *(w.length for w in windows)]
    index, inside = [], []
    for d, window in enumerate(windows, first):
        strides = [{d: window.stride, d + rank: window.dilation}.get(i, 0) for i in range(len(shape))]
        index.append(iota(shape, strides, -window.padding))
        if window.padding or window.ceil_mode:
            inside.append(_within(index[-1], window.size))
    return shape, [*range(first), *index], inside


def unfold(x: Value, windows: Sequence[Window]) -> tuple[Value, list[Value]]:
    shape, index, inside = window_positions(x.shape, windows)
    return gather(x, index, shape), inside


def _covering(x: Value, windows: Sequence[Window]) -> tuple[list[int], list[Value | int], list[Value]]:
    """For each element of `x`, the windows that may cover it, as a gather's shape and index; and which of them do."""
    rank, first = len(windows), x.rank - len(windows)
    shape = [*x.shape, *(-(-w.span // w.stride) for w in windows)]
    index: list[Value | int] = list(range(first))
    exists = []
    for d, window in enumerate(windows, first):
        number = positions(shape, d, window.padding) / window.stride
        if window.span > window.stride:
            number = number - positions(shape, d + rank)
        index.append(number)
        if window.span > window.stride or window.size + window.padding > window.count * window.stride:
            exists.append(_within(number, window.count))
    return shape, index, exists


def _flat_strides(x: Value, rank: int) -> list[int]:
    """The strides of the positions that max-pooling reports."""
    return [x.count(range(d + 1, x.rank)) if d >= x.rank - rank else 0 for d in range(x.rank)]


def _position_dtype(x: Value, rank: int) -> torch.dtype:
    """The narrowest dtype for max-pooling's positions, which are kept until the backward pass."""
    count = x.count(range(x.rank - rank, x.rank))
    return torch.int16 if count < 2**15 else torch.int32 if count < 2**31 else torch.int64


def peak_and_position(elements: Value, position: Value, inside: Sequence[Value], rank: int) -> tuple[Value, Value]:
    """The greatest element in the last `rank` dimensions, and the least `position` that holds it."""
    dims = range(-rank, 0)
    peak = masked(elements, inside, identity("max", elements.dtype)).reduce("max", dims)
    wins = (elements == peak.unsqueeze(*dims)) | elements.isnan()
    return peak, masked(position, [wins, *inside], identity("min", position.dtype)).reduce("min", dims)


def max_pool(rank: int, x: Value, *settings: Any) -> tuple[Value, Value]:
    windows = _windows(rank, x, *settings)
    elements, inside = unfold(x, windows)
    flat = _flat_strides(x, rank)
    pairs = list(zip(flat[-rank:], windows, strict=True))
    strides = [*flat[:-rank], *(s * w.stride for s, w in pairs), *(s * w.dilation for s, w in pairs)]
    position = iota(elements.shape, strides, -sum(s * w.padding for s, w in pairs))
    peak, winners = peak_and_position(elements, position.to(_position_dtype(x, rank)), inside, rank)
    return peak, winners.to(torch.int64)


def max_pool_backward(rank: int, grad: Value, x: Value, *arguments: Any) -> Value:
    *settings, winners = arguments
    windows = _windows(rank, x, *settings)
    require(grad.shape == winners.shape == (*x.shape[:-rank], *(w.count for w in windows)), "sizes do not match")
    shape, index, exists = _covering(x, windows)
    dtype = _position_dtype(x, rank)
    won = gather(winners.to(dtype), index, shape) == iota(shape, _flat_strides(x, rank) + [0] * rank).to(dtype)
    return masked(widen(gather(grad, index, shape)), [won, *exists], 0).sum(range(-rank, 0))


def _divisors(windows: Sequence[Window], with_padding: bool, override: int | None, dtype: torch.dtype) -> Value:
    """What each window's sum is divided by."""
    require(override != 0, "the divisor is zero")
    if override or not any(w.ceil_mode or (w.padding and not with_padding) for w in windows):
        return full((), override or math.prod(w.length for w in windows), dtype)
    shape, counts = [w.count for w in windows], []
    for d, window in enumerate(windows):
        start, margin = positions(shape, d) * window.stride - window.padding, window.padding * with_padding
        counts.append((start + window.length).minimum(window.size + margin) - start.maximum(-margin))
    return functools.reduce(operator.mul, counts).to(dtype)


def avg_pool(
    rank: int,
    x: Value,
    lengths: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    with_padding: bool,
    override: int | None,
) -> Value:
    windows = _windows(rank, x, lengths, strides, padding, [1], ceil_mode)
    elements, inside = unfold(widen(x), windows)
    return masked(elements, inside, 0).sum(range(-rank, 0)) / _divisors(windows, with_padding, override, elements.dtype)


def avg_pool_backward(
    rank: int,
    grad: Value,
    x: Value,
    lengths: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    with_padding: bool,
    override: int | None,
) -> Value:
    windows = _windows(rank, x, lengths, strides, padding, [1], ceil_mode)
    require(grad.shape == (*x.shape[:-rank], *(w.count for w in windows)), "sizes do not match")
    shape, index, covers = _covering(x, windows)
    for d, window in enumerate(windows, x.rank - rank):
        if window.length % window.stride:
            covers.append(positions(shape, d, window.padding) - index[d] * window.stride < window.length)
    shares = widen(grad) / _divisors(windows, with_padding, override, widen(grad).dtype)
    return masked(gather(shares, index, shape), covers, 0).sum(range(-rank, 0))


for _rank in (2, 3):
    rule(getattr(aten, f"max_pool{_rank}d_with_indices"))(partial(max_pool, _rank))
    rule(getattr(aten, f"max_pool{_rank}d_with_indices_backward"))(partial(max_pool_backward, _rank))
    rule(getattr(aten, f"avg_pool{_rank}d"))(partial(avg_pool, _rank))
    rule(getattr(aten, f"avg_pool{_rank}d_backward"))(partial(avg_pool_backward, _rank))
