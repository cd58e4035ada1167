"""Upsampling, adaptive average pooling and padding with copies.

Each is a linear map that treats the dimensions one by one, so one description serves for the op and its gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tarry.lowering import (
    Unsupported,
    Value,
    apply,
    aten,
    full,
    gather,
    if_present,
    largest,
    positions,
    require,
    rule,
    scatter,
    where,
    widen,
)


@dataclass
class Taps:
    """Output `i` is the sum over `k` of `weight[i, k]` times the input at `index[i, k]`, clamped into bounds."""

    index: Value
    weight: Value | None = None
    present: Value | None = None  # Masks the taps, if outputs have different numbers of them.

    def _spread(self, x: Value, dim: int) -> tuple[list[int], list[Value | int]]:
        shape = [*x.shape[:dim], self.index.shape[0], *x.shape[dim + 1 :], self.index.shape[1]]
        return shape, [self.index.reindex(shape, [dim, x.rank]) if d == dim else d for d in range(x.rank)]

    def _weighted(self, terms: Value, dim: int) -> Value:
        dims = [dim, terms.rank - 1]
        if self.weight is not None:
            terms = terms * self.weight.to(terms.dtype).reindex(terms.shape, dims)
        return terms if self.present is None else where(self.present.reindex(terms.shape, dims), terms, 0)

    def forward(self, x: Value, dim: int) -> Value:
        shape, index = self._spread(x, dim)
        terms = self._weighted(gather(x, index, shape), dim)
        return terms.squeeze(-1) if shape[-1] == 1 else terms.sum(-1)

    def backward(self, grad: Value, dim: int, size: int) -> Value:
        shape, index = self._spread(grad, dim)
        zeros = full([*grad.shape[:dim], size, *grad.shape[dim + 1 :]], 0, grad.dtype)
        return scatter("add", zeros, index, self._weighted(grad.reindex(shape, range(grad.rank)), dim))


@dataclass
class Repeat:
    """Each input gives `factor` outputs. Unlike taps, this needs no scatter."""

    factor: int

    def forward(self, x: Value, dim: int) -> Value:
        before, after = x.shape[: dim + 1], x.shape[dim + 1 :]
        copies = x.unsqueeze(dim + 1).broadcast_to([*before, self.factor, *after])
        return copies.reshape([*before[:-1], before[-1] * self.factor, *after])

    def backward(self, grad: Value, dim: int, size: int) -> Value:
        return grad.reshape([*grad.shape[:dim], size, self.factor, *grad.shape[dim + 1 :]]).sum(dim + 1)


@dataclass
class Average:
    """Each output is the mean of its own `factor` inputs."""

    factor: int

    def forward(self, x: Value, dim: int) -> Value:
        return Repeat(self.factor).backward(x, dim, x.shape[dim] // self.factor) / self.factor

    def backward(self, grad: Value, dim: int, _size: int) -> Value:
        return Repeat(self.factor).forward(grad / self.factor, dim)


# None leaves a dimension as it is.
Map = Taps | Repeat | Average | None


def _forward(x: Value, maps: Sequence[Map]) -> Value:
    steps = list(enumerate(maps, x.rank - len(maps)))
    # Taps along the last dimension are the slowest, so they come while the tensor is smallest.
    if isinstance(maps[0], Taps) and maps[0].index.shape[0] > x.shape[-len(maps)]:
        steps.reverse()
    for dim, along in steps:
        require(x.shape[dim] > 0, "the input is empty")
        x = along.forward(x, dim) if along else x
    return x


def _backward(grad: Value, shape: Sequence[int], maps: Sequence[Map]) -> Value:
    grad = widen(grad)
    for dim, along in enumerate(maps, grad.rank - len(maps)):
        grad = along.backward(grad, dim, shape[dim]) if along else grad
    require(grad.shape == tuple(shape), "sizes do not match")
    return grad


def cubic(distance: Value, a: float = -0.75) -> Value:
    """Keys' cubic convolution kernel, at distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _lanczos(distance: Value) -> Value:
    """Lanczos' kernel, at distances from 0 to 3."""
    angle = distance * math.pi
    return where(distance == 0, 1, 3 * apply("sin", angle) * apply("sin", angle / 3) / (angle * angle))


# The kernels of antialiased resampling, by their number of taps.
_FILTERS: dict[int, Callable[[Value], Value]] = {
    2: lambda distance: 1 - distance,
    4: partial(cubic, a=-0.5),
    6: _lanczos,
}


def _truncated(x: Value, size: int) -> Value:
    """Positions within `size` as integers, of 32 bits if those suffice: vectors of them convert far faster."""
    return x.to(torch.int32 if size < 2**30 else torch.int64)


def _nearest(offset: float, _: torch.dtype, size: int, count: int, scale: float | None) -> Map:
    if count % size == 0 and (not scale or scale == count // size or (count <= 2 * size and not offset)):
        return None if count == size else Repeat(count // size)
    centres = positions([count, 1], 0).to(torch.float32) + offset
    return Taps(_truncated((centres * (1 / scale if scale else size / count)).minimum(size), size).to(torch.int64))


def _step(align_corners: bool, size: int, count: int, scale: float | None) -> float:
    """The distance between neighbouring outputs, measured in input elements."""
    if align_corners:
        return (size - 1) / (count - 1) if count > 1 else 0.0
    return 1 / scale if scale else size / count


def _interpolating(taps: int, align_corners: bool, dtype: torch.dtype, size: int, count: int, scale: Any) -> Map:
    if taps == 2 and count == size:
        return None
    shape, step = [count, taps], _step(align_corners, size, count, scale)
    source = positions(shape, 0).to(dtype)
    source = source * step if align_corners else (source + 0.5) * step - 0.5
    source = source.maximum(0) if taps == 2 else source
    index = _truncated(source.floor(), size)
    index = index + positions(shape, 1, 1 - taps // 2).to(index.dtype)
    distance = abs(index.to(dtype) - source)
    return Taps(index.to(torch.int64), 1 - distance if taps == 2 else cubic(distance))


def _antialiased(taps: int, align_corners: bool, dtype: torch.dtype, size: int, count: int, scale: Any) -> Map:
    """When shrinking, the kernel is stretched to cover every input."""
    if count == size:
        return None
    step = _step(align_corners, size, count, scale)
    stretch = largest(step, 1.0)
    reach = stretch * taps / 2
    shape = [count, 2 * math.ceil(reach) + 1]
    centre = (positions(shape, 0).to(dtype) + 0.5) * step
    index = (centre - reach + 0.5).to(torch.int64).maximum(0) + positions(shape, 1)
    distance = abs(index.to(dtype) + 0.5 - centre) / stretch
    present = (index < size) & (distance < taps / 2)
    weight = where(present, _FILTERS[taps](distance), 0)
    total = weight.sum(1, keepdim=True)
    return Taps(index, weight / where(total == 0, 1, total), present)


def _upsampling(kernel: Callable[..., Map], x: Value, sizes: Any, counts: Any, settings: Sequence[Any]) -> list[Map]:
    """`settings` are `align_corners`, if the kernel has it, and a scale for each dimension."""
    options, scales = settings[: -len(counts)], settings[-len(counts) :]
    require(all(size > 0 for size in (*sizes[2:], *counts)), "a size is not positive")
    if options and not x.dtype.is_floating_point:
        raise Unsupported("it interpolates integers in fixed point")
    return [kernel(*options, widen(x).dtype, *along) for along in zip(sizes[2:], counts, scales, strict=True)]


def upsample(kernel: Callable[..., Map], x: Value, counts: Sequence[int], *settings: Any) -> Value:
    return _forward(widen(x), _upsampling(kernel, x, x.shape, counts, settings))


def upsample_backward(
    kernel: Callable[..., Map], grad: Value, counts: Sequence[int], shape: Sequence[int], *settings: Any
) -> Value:
    return _backward(grad, shape, _upsampling(kernel, grad, shape, counts, settings))


for _names, _kernel in {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, 0),
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(_nearest, 0.5),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": partial(_interpolating, 2),
    "upsample_bicubic2d": partial(_interpolating, 4),
    "_upsample_bilinear2d_aa": partial(_antialiased, 2),
    "_upsample_bicubic2d_aa": partial(_antialiased, 4),
    "_upsample_lanczos2d_aa": partial(_antialiased, 6),
}.items():
    for _op in if_present(*_names.split()):
        rule(_op.default)(partial(upsample, _kernel))
        rule(getattr(aten, f"{_op.__name__}_backward"))(partial(upsample_backward, _kernel))


def adaptive_bins(size: int, count: int) -> tuple[Value, Value]:
    """For [bin, element]: the position in the input, and whether the bin reaches that far."""
    require(count > 0, "there are no bins")
    shape = [count, size // count + (2 if size % count else 0)]
    index = positions(shape, 0) * size / count + positions(shape, 1)
    return index, index * count < positions(shape, 0, 1) * size


def _averaging(size: int, count: int) -> Map:
    if count and size % count == 0:
        return Average(size // count)
    index, present = adaptive_bins(size, count)
    lengths = present.to(torch.float64).sum(1, keepdim=True)
    return Taps(index, 1 / lengths, present)


@rule(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def adaptive_avg_pool(x: Value, counts: Sequence[int]) -> Value:
    if 0 in counts:
        return full([*x.shape[: -len(counts)], *counts], 0, x.dtype)
    return _forward(widen(x), list(map(_averaging, x.shape[-len(counts) :], counts)))


def adaptive_avg_pool_backward(rank: int, grad: Value, x: Value) -> Value:
    return _backward(grad, x.shape, list(map(_averaging, x.shape[-rank:], grad.shape[-rank:])))


rule(aten._adaptive_avg_pool2d_backward)(partial(adaptive_avg_pool_backward, 2))
rule(aten._adaptive_avg_pool3d_backward)(partial(adaptive_avg_pool_backward, 3))


def _padding(reflect: bool, x: Value, amounts: Sequence[int]) -> list[Map]:
    maps: list[Map] = []
    for size, before, after in zip(reversed(x.shape), amounts[::2], amounts[1::2], strict=False):
        padded = size + before + after
        require(padded > 0 and (not reflect or largest(before, after) < size), "the padding is too large")
        index = positions([padded, 1], 0, -before)
        maps.insert(0, Taps(size - 1 - abs(size - 1 - abs(index)) if reflect else index) if before or after else None)
    return maps


def pad(reflect: bool, x: Value, amounts: Sequence[int]) -> Value:
    return _forward(x, _padding(reflect, x, amounts))


def pad_backward(reflect: bool, grad: Value, x: Value, amounts: Sequence[int]) -> Value:
    return _backward(grad, x.shape, _padding(reflect, x, amounts))


for _name in (f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)):
    rule(getattr(aten, _name))(partial(pad, _name.startswith("reflection")))
    rule(getattr(aten, f"{_name}_backward"))(partial(pad_backward, _name.startswith("reflection")))
