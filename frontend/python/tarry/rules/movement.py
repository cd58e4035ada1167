"""Ops that rearrange elements. The shim handles views itself: their rules serve only within decompositions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tarry.lowering import (
    Value,
    aten,
    concatenate,
    full,
    gather,
    iota,
    largest,
    prims,
    require,
    result_type,
    rule,
    smallest,
    update_slice,
    where,
)

rule(aten.alias, aten.detach, aten.lift_fresh, prims.view_of)(lambda x: x)
rule(aten.permute, prims.transpose)(Value.permute)
rule(aten.unsqueeze)(Value.unsqueeze)
rule(prims.broadcast_in_dim)(Value.reindex)


@rule(aten.view.default, aten._unsafe_view, aten._reshape_alias)
def view(x: Value, shape: Sequence[int], *_: object) -> Value:
    known = math.prod(size for size in shape if size != -1)
    return x.reshape([x.count() // known if size == -1 else size for size in shape])


@rule(aten.expand)
def expand(x: Value, shape: Sequence[int], _implicit: bool) -> Value:
    return x.broadcast_to([x.shape[d] if size == -1 else size for d, size in enumerate(shape, -len(shape))])


@rule(aten.squeeze, prims.squeeze)
def squeeze(x: Value, dims: Sequence[int] | int | None = None) -> Value:
    return x.squeeze(*(d for d in x.axes(dims) if x.shape[d] == 1))


@rule(prims.collapse_view, prims.collapse)
def collapse(x: Value, first: int, last: int) -> Value:
    return x.reshape([*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]])


@rule(prims.split_dim)
def split_dim(x: Value, dim: int, outer: int) -> Value:
    return x.reshape([*x.shape[:dim], outer, x.shape[dim] // outer, *x.shape[dim + 1 :]])


def _slice_bounds(size: int, start: int | None, end: int | None, step: int) -> tuple[int, int]:
    """The first position and the length of a Python slice."""

    def bound(position: int) -> int:
        return largest(position + size, 0) if position < 0 else smallest(position, size)

    require(step > 0, "the step must be positive")
    first, last = 0 if start is None else bound(start), size if end is None else bound(end)
    return first, (largest(last - first, 0) + (step - 1)) // step


def _position(size: int, index: int) -> int:
    require(-size <= index < size, "the index is out of range")
    return index + size if index < 0 else index


@rule(aten.slice.Tensor)
def take_slice(x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return x.slice(dim, *_slice_bounds(x.shape[dim], start, end, step), step)


@rule(aten.select.int)
def select(x: Value, dim: int, index: int) -> Value:
    return x.slice(dim, _position(x.shape[dim], index), 1).squeeze(dim)


@rule(aten.split_with_sizes)
def split_with_sizes(x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    require(sum(sizes) == x.shape[dim] and all(size >= 0 for size in sizes), "the sizes do not add up")
    return [x.slice(dim, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


@rule(aten.slice_scatter)
def slice_scatter(x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    dim = x.axis(dim)
    first, length = _slice_bounds(x.shape[dim], start, end, step)
    require(part.shape == (*x.shape[:dim], length, *x.shape[dim + 1 :]), "the source does not fit the slice")
    offsets, strides = zip(*((first, step) if d == dim else (0, 1) for d in range(x.rank)), strict=True)
    return update_slice(x, part.to(x.dtype), offsets, strides)


@rule(aten.select_scatter)
def select_scatter(x: Value, part: Value, dim: int, index: int) -> Value:
    position = _position(x.shape[dim], index)
    return slice_scatter(x, part.unsqueeze(x.axis(dim)), dim, position, position + 1, 1)


@rule(aten.slice_backward)
def slice_backward(grad: Value, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Value:
    return slice_scatter(full(shape, 0, grad.dtype), grad, dim, start, end, step)


@rule(aten.select_backward)
def select_backward(grad: Value, shape: Sequence[int], dim: int, index: int) -> Value:
    return select_scatter(full(shape, 0, grad.dtype), grad, dim, index)


@rule(aten.cat.default, prims.cat)
def cat(parts: Sequence[Value], dim: int) -> Value:
    dtype = result_type(*parts)
    # An empty vector joins with anything.
    joined = [part.to(dtype) for part in parts if part.shape != (0,)]
    return concatenate(joined, dim) if joined else parts[0]


@rule(aten.flip, prims.rev)
def flip(x: Value, dims: Sequence[int]) -> Value:
    for d in x.axes(dims):
        x = x.slice(d, x.shape[d] - 1, x.shape[d], -1)
    return x


@rule(aten.roll)
def roll(x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        return roll(x.reshape([x.count()]), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if size and (moved := shift % size):
            x = concatenate([x.slice(dim, size - moved, moved), x.slice(dim, 0, size - moved)], dim)
    return x


@rule(aten.repeat)
def repeat(x: Value, times: Sequence[int]) -> Value:
    require(all(count >= 0 for count in times), "a count is negative")
    x = x.unsqueeze(*range(len(times) - x.rank))
    pairs = list(zip(times, x.shape, strict=True))
    tiled = x.reindex([size for pair in pairs for size in pair], range(1, 2 * x.rank, 2))
    return tiled.reshape([count * size for count, size in pairs])


@rule(aten.constant_pad_nd)
def pad(x: Value, amounts: Sequence[int], value: float) -> Value:
    offsets, shape = [0] * x.rank, list(x.shape)
    for d, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2], strict=False):
        if before < 0 or after < 0:
            kept = shape[d] + smallest(before, 0) + smallest(after, 0)
            require(kept >= 0, "more is cut than there is")
            x = x.slice(d, largest(-before, 0), kept)
        offsets[d], shape[d] = largest(before, 0), shape[d] + before + after
    return update_slice(full(shape, value, x.dtype), x, offsets)


@rule(aten.diagonal.default)
def diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    first, second = x.axis(first), x.axis(second)
    row, column = (smallest(largest(start, 0), x.shape[d]) for start, d in ((-offset, first), (offset, second)))
    length = smallest(x.shape[first] - row, x.shape[second] - column)
    others = [d for d in range(x.rank) if d not in (first, second)]
    dims = [others.index(d) if d in others else len(others) for d in range(x.rank)]
    square = x.slice(first, row, length).slice(second, column, length)
    return square.reindex([*(x.shape[d] for d in others), length], dims)


@rule(aten.unfold)
def unfold(x: Value, dim: int, length: int, step: int) -> Value:
    if not x.rank:
        return x.broadcast_to([length])
    dim = x.axis(dim)
    require(length <= x.shape[dim] and step > 0, "the windows do not fit")
    shape = [*x.shape[:dim], (x.shape[dim] - length) // step + 1, *x.shape[dim + 1 :], length]
    index = iota(shape, [step * (d == dim) for d in range(x.rank)] + [1])
    return gather(x, [index if d == dim else d for d in range(x.rank)], shape)


def _diagonal_number(x: Value) -> Value:
    return iota(x.shape, [0] * (x.rank - 2) + [-1, 1])


@rule(aten.tril)
def tril(x: Value, diagonal: int) -> Value:
    return where(_diagonal_number(x) <= diagonal, x, 0)


@rule(aten.triu)
def triu(x: Value, diagonal: int) -> Value:
    return where(_diagonal_number(x) >= diagonal, x, 0)
