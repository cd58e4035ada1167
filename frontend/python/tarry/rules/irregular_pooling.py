"""Max-pooling over windows that lie at no fixed stride, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch

from tarry.lowering import Value, aten, checked_index, full, gather, positions, require, rule, scatter, where, widen
from tarry.rules.pooling import peak_and_position
from tarry.rules.resampling import adaptive_bins


def _max_at(x: Value, index: Sequence[Value]) -> tuple[Value, Value]:
    """Max-pools at `index`: positions in each of the last dimensions of `x`, of shape [..., window, element]."""
    first, shape = x.rank - len(index), index[0].shape
    dtype = torch.int32 if x.count(range(first, x.rank)) < 2**31 else torch.int64
    flat = index[0].to(dtype)
    for size, position in zip(x.shape[first + 1 :], index[1:], strict=True):
        flat = flat * size + position.to(dtype)
    return peak_and_position(gather(x, [*range(first), *index], shape), flat, [], len(index))


@rule(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def adaptive_max_pool(x: Value, counts: Sequence[int]) -> tuple[Value, Value]:
    rank, first = len(counts), x.rank - len(counts)
    if 0 in counts:
        return (full([*x.shape[:first], *counts], 0, x.dtype),) * 2
    bins = list(map(adaptive_bins, x.shape[first:], counts))
    shape = [*x.shape[:first], *counts, *(index.shape[1] for index, _ in bins)]
    # A short bin repeats its first element.
    filled = (where(present, index, index.slice(1, 0, 1)) for index, present in bins)
    return _max_at(x, [index.reindex(shape, [d, d + rank]) for d, index in enumerate(filled, first)])


@rule(aten.fractional_max_pool2d, aten.fractional_max_pool3d)
def fractional_max_pool(x: Value, lengths: Sequence[int], counts: Sequence[int], draws: Value) -> tuple[Value, Value]:
    rank, first = len(counts), x.rank - len(counts)
    shape, index = [*x.shape[:first], *counts, *lengths], []
    draws = draws.slice(0, 0, x.shape[0]) if first == 2 else draws.slice(0, 0, 1).squeeze(0)
    for d, (size, length, count) in enumerate(zip(x.shape[first:], lengths, counts, strict=True)):
        require(count + length - 1 <= size, "the windows do not fit")
        # In two dimensions, the first draw is for the width.
        draw = widen(draws).slice(-1, 1 - d if rank == 2 else d, 1).squeeze(-1).reindex(shape, range(first))
        number, step = positions(shape, first + d), (size - length) / (count - 1) if count > 1 else 0.0
        start = ((number.to(draw.dtype) + draw) * step).to(torch.int64) - (draw * step).to(torch.int64)
        index.append(where(number == count - 1, size - length, start) + positions(shape, first + rank + d))
    return _max_at(x, index)


def _place(combiner: str, x: Value, flat: Value, sizes: Sequence[int]) -> Value:
    """Scatters `x` into zero-filled planes, at the flattened positions `flat`."""
    require(x.shape == flat.shape, "sizes do not match")
    planes, area = x.shape[: -len(sizes)], math.prod(sizes)
    index: list[Value | int] = [*range(len(planes)), checked_index(flat, area, runtime_error=True)]
    return scatter(combiner, full([*planes, area], 0, x.dtype), index, x).reshape([*planes, *sizes])


def _backward(rank: int, grad: Value, x: Value, *arguments: Value) -> Value:
    return _place("add", widen(grad), arguments[-1], x.shape[-rank:]).to(x.dtype)


rule(aten.adaptive_max_pool2d_backward, aten.fractional_max_pool2d_backward)(partial(_backward, 2))
rule(aten.adaptive_max_pool3d_backward)(partial(_backward, 3))
rule(aten.fractional_max_pool3d_backward, meta=False)(partial(_backward, 3))


@rule(aten.max_unpool2d, aten.max_unpool3d, meta=False)
def max_unpool(x: Value, flat: Value, sizes: Sequence[int], strides: Sequence[int] = (), *_: object) -> Value:
    require(all(stride > 0 for stride in strides), "a stride is not positive")
    require(flat.dtype == torch.int64 and x.rank - len(sizes) in (1, 2), "the indices or the sizes do not suit")
    require(all(size >= 0 for size in sizes), "a size is negative")
    return _place("replace", x, flat, sizes)
