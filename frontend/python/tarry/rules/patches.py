"""Sliding windows laid side by side, and summed back into place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tarry.lowering import Value, aten, full, require, rule, scatter, widen
from tarry.rules.pooling import Window, masked, unfold, window_positions


def _windows(
    sizes: Sequence[int],
    lengths: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[int],
    strides: Sequence[int],
) -> list[Window]:
    require(min(*lengths, *dilations, *strides) > 0 and min(padding) >= 0, "the windows are unfit")
    windows = [Window(False, *numbers) for numbers in zip(sizes, lengths, strides, padding, dilations, strict=True)]
    require(all(window.count > 0 for window in windows), "the window is larger than the input")
    return windows


def _swap_windows_and_elements(x: Value) -> Value:
    return x.permute([*range(x.rank - 4), -2, -1, -4, -3])


@rule(aten.im2col)
def to_columns(x: Value, *settings: Sequence[int]) -> Value:
    elements, inside = unfold(x, _windows(x.shape[-2:], *settings))
    patches = _swap_windows_and_elements(masked(elements, inside, 0))
    return patches.reshape([*x.shape[:-3], patches.count([-5, -4, -3]), patches.count([-2, -1])])


@rule(aten.col2im, meta=False)
def from_columns(columns: Value, sizes: Sequence[int], *settings: Sequence[int]) -> Value:
    windows = _windows(sizes, *settings)
    counts, lengths = [w.count for w in windows], [w.length for w in windows]
    require(columns.rank in (2, 3) and columns.shape[-2] > 0, "the columns are unfit")
    require(columns.shape[-1] == math.prod(counts), "there must be a column for each window")
    image = [*columns.shape[:-2], columns.shape[-2] // math.prod(lengths), *sizes]
    require(image[-3] * math.prod(lengths) == columns.shape[-2], "the columns do not hold whole windows")
    patches = _swap_windows_and_elements(widen(columns).reshape([*image[:-2], *lengths, *counts]))
    _, index, inside = window_positions(image, windows)
    return scatter("add", full(image, 0, patches.dtype), index, masked(patches, inside, 0)).to(columns.dtype)


@rule(aten.unfold_backward)
def unfold_backward(grad: Value, shape: Sequence[int], dim: int, length: int, step: int) -> Value:
    if not shape:
        return widen(grad).sum()
    dim %= len(shape)
    order = [*(d for d in range(len(shape)) if d != dim), dim]
    moved = [shape[d] for d in order]
    _, index, _ = window_positions(moved, [Window(False, shape[dim], length, step, 0, 1)])
    total = scatter("add", full(moved, 0, widen(grad).dtype), index, widen(grad).permute([*order, -1]))
    return total.reindex(shape, order)
