"""Convolutions in 1 to 3 dimensions, plain and transposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tarry.lowering import Value, aten, full, require, rule, update_slice, widen
from tarry.rules.normalization import Gradients, only


def per_dimension(setting: Sequence[int], count: int) -> list[int]:
    """A list of one element stands for all spatial dimensions."""
    return [int(number) for number in setting] * (count if len(setting) == 1 else 1)


class _Geometry:
    """Relates the input, filter and output of a plain convolution. A transposed one swaps input and output."""

    def __init__(
        self, rank: int, strides: Sequence[int], padding: Sequence[int], dilations: Sequence[int], groups: int
    ) -> None:
        self.strides, self.padding, self.dilations = (per_dimension(s, rank - 2) for s in (strides, padding, dilations))
        self.groups = groups

    def _margins(self, weight: Value) -> list[int]:
        """For each spatial dimension, the input's size minus the distance between the first and last windows."""
        settings = zip(weight.shape[2:], self.dilations, self.padding, strict=True)
        return [dilation * (size - 1) + 1 - 2 * padding for size, dilation, padding in settings]

    def output_shape(self, shape: Sequence[int], weight: Value) -> list[int]:
        require(shape[1] == weight.shape[1] * self.groups and weight.shape[0] % self.groups == 0, "channels differ")
        room = [size - margin for size, margin in zip(shape[2:], self._margins(weight), strict=True)]
        require(all(size >= 0 for size in room), "the window is larger than the input")
        return [shape[0], weight.shape[0], *(size // step + 1 for size, step in zip(room, self.strides, strict=True))]

    def input_shape(self, output: Value, weight: Value, extra: Sequence[int]) -> list[int]:
        settings = zip(output.shape[2:], self.strides, self._margins(weight), extra, strict=True)
        sizes = [(size - 1) * step + margin + more for size, step, margin, more in settings]
        require(all(size > 0 for size in sizes), "the output would be empty")
        shape = [output.shape[0], weight.shape[1] * self.groups, *sizes]
        limits = map(max, self.strides, self.dilations)
        require(all(0 <= more < limit for more, limit in zip(extra, limits, strict=True)), "the padding is too large")
        require(output.shape[1] == weight.shape[0], "channels differ")
        return shape

    def compute(self, kind: str, lhs: Value, rhs: Value, shape: Sequence[int]) -> Value:
        require(lhs.dtype == rhs.dtype, "dtypes do not match")
        order: dict[str, Any] = {f"{name}_dims": list(range(lhs.rank)) for name in ("input", "filter", "output")}
        tf32 = torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"
        return Value("convolution", [lhs, rhs], shape, lhs.dtype, kind=kind, allow_tf32=tf32, **vars(self), **order)


def _fit(output: Value, shape: Sequence[int]) -> Value:
    """Pads or trims `output` to `shape`. With a dilation, `output_padding` may admit windows with no output."""
    require(output.shape[:2] == tuple(shape[:2]), "sizes do not match")
    for d in range(2, output.rank):
        if output.shape[d] > shape[d]:
            output = output.slice(d, 0, shape[d])
    if output.shape == tuple(shape):
        return output
    return update_slice(full(shape, 0, output.dtype), output, [0] * len(shape))


@rule(aten.convolution)
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    geometry = _Geometry(x.rank, strides, padding, dilations, groups)
    if transposed:
        shape = geometry.input_shape(x, weight, per_dimension(output_padding, x.rank - 2))
        y = geometry.compute("input", _fit(x, geometry.output_shape(shape, weight)), weight, shape)
    else:
        y = geometry.compute("output", x, weight, geometry.output_shape(x.shape, weight))
    if bias is None:
        return y
    require(bias.shape == y.shape[1:2] and bias.dtype == y.dtype, "the bias does not suit the output")
    return widen(y) + widen(bias).reindex(y.shape, [1])


@rule(aten.convolution_backward)
def convolution_backward(
    grad: Value,
    x: Value,
    weight: Value,
    _bias_shape: Sequence[int] | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    geometry = _Geometry(x.rank, strides, padding, dilations, groups)
    source, output = (grad, x) if transposed else (x, grad)
    shape = geometry.output_shape(source.shape, weight)
    if transposed:
        grad_x = _fit(geometry.compute("output", grad, weight, shape), x.shape)
    else:
        require(grad.shape == tuple(shape), "sizes do not match")
        grad_x = geometry.compute("input", grad, weight, x.shape)
    grad_weight = geometry.compute("filter", source, _fit(output, shape), weight.shape)
    return only(wanted, grad_x, grad_weight, widen(grad).sum([0, *range(2, grad.rank)]))
