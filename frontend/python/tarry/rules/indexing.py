"""Reading and writing at the positions that a tensor holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tarry.lowering import (
    Operand,
    Unsupported,
    Value,
    aten,
    broadcast_shapes,
    checked_index,
    full,
    gather,
    positions,
    require,
    require_all,
    rule,
    scatter,
    where,
    widen,
)
from tarry.rules.creation import fill
from tarry.rules.elementwise import floor_divide, scaled
from tarry.rules.reduction import identity
from tarry.rules.scans import scan

# The index and the shape of a gather, or of a scatter and its update.
Selection = tuple[list[Value | int], Sequence[int]]

_COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def at_least_1d(x: Value) -> Value:
    return x if x.rank else x.unsqueeze(0)


def select_by(x: Value, indices: Sequence[Value | None], wrap: bool, runtime_error: bool = False) -> Selection:
    """`x[indices]`, as NumPy means it."""
    given = {
        d: checked_index(i, x.shape[d], wrap=wrap, runtime_error=runtime_error)
        for d, i in enumerate(indices)
        if i is not None
    }
    common = broadcast_shapes(*(i.shape for i in given.values()))
    require(all(x.shape[d] for d in given) or 0 in common, "an empty dimension cannot be indexed")
    # The indices' dimensions take the place of those that they index, or go first if those are not adjacent.
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    others = [d for d in range(x.rank) if d not in given]
    shape = [*(x.shape[d] for d in others[:first]), *common, *(x.shape[d] for d in others[first:])]
    end = first + len(common)
    index: dict[int, Value | int] = {d: i.reindex(shape, range(end - i.rank, end)) for d, i in given.items()}
    index |= {d: n if n < first else n + len(common) for n, d in enumerate(others)}
    return [index[d] for d in range(x.rank)], shape


def select_along(x: Value, dim: int, index: Value, wrap: bool = False, runtime_error: bool = False) -> Selection:
    return select_by(x, [*[None] * x.axis(dim), index], wrap, runtime_error)


def select_each(x: Value, dim: int, index: Value) -> Selection:
    """What `torch.gather` reads. In the other dimensions `index` may be smaller than `x`."""
    dim = x.axis(dim)
    require(all(d == dim or index.shape[d] <= x.shape[d] for d in range(x.rank)), "the index is too large")

    def position(d: int) -> Value | int:
        if d == dim:
            return checked_index(index, x.shape[d], runtime_error=True)
        return d if index.shape[d] == x.shape[d] else positions(index.shape, d)

    return [position(d) for d in range(x.rank)], index.shape


def _require_positions(indices: Sequence[Value | None]) -> None:
    if any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices):
        raise Unsupported("it indexes with a mask")


def _combine(combiner: str, x: Value, index: Sequence[Value | int], update: Value) -> Value:
    require(x.dtype == update.dtype, "dtypes do not match")
    if combiner != "replace":
        x, update = widen(x), widen(update)
    return scatter(combiner, x, index, update)


@rule(aten.index.Tensor)
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    _require_positions(indices)
    return gather(x, *select_by(x, indices, wrap=True))


# `index_put` itself is left to PyTorch, which hands it to the shim, where masks become positions.
@rule(aten._index_put_impl)
def index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool, _: bool) -> Value:
    _require_positions(indices)
    where_to, shape = select_by(x, indices, wrap=True)
    values = values.squeeze(*range(values.rank - len(shape)))
    return _combine("add" if accumulate else "replace", x, where_to, values.broadcast_to(shape))


@rule(aten.index_select)
def index_select(x: Value, dim: int, index: Value) -> Value:
    # Which of the two errors PyTorch raises depends on the dimension and the strides.
    result = gather(at_least_1d(x), *select_along(at_least_1d(x), dim, at_least_1d(index), runtime_error=True))
    return result if x.rank else result.reshape(())


def _index_update(combiner: str, x: Value, dim: int, index: Value, source: Value) -> Value:
    where_to, shape = select_along(at_least_1d(x), dim, at_least_1d(index), runtime_error=True)
    require(at_least_1d(source).shape == tuple(shape), "the source has the wrong shape")
    return _combine(combiner, at_least_1d(x), where_to, at_least_1d(source)).reshape(x.shape)


rule(aten.index_copy)(partial(_index_update, "replace"))


@rule(aten.index_add)
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: float) -> Value:
    require(x.dtype == source.dtype, "dtypes do not match")
    return _index_update("add", widen(x), dim, index, scaled(widen(source), alpha))


@rule(aten.gather)
def gather_each(x: Value, dim: int, index: Value, _sparse_grad: bool) -> Value:
    if not index.count():
        return full(index.shape, 0, x.dtype)
    return gather(at_least_1d(x), *select_each(at_least_1d(x), dim, at_least_1d(index))).reshape(index.shape)


def scatter_each(combiner: str, x: Value, dim: int, index: Value, source: Operand) -> Value:
    if not index.count():
        return x
    index = at_least_1d(index)
    update = at_least_1d(source) if isinstance(source, Value) else full(index.shape, source, x.dtype)
    for d, size in enumerate(index.shape):
        if size != update.shape[d]:
            require(size < update.shape[d], "the index is larger than the source")
            update = update.slice(d, 0, size)
    return _combine(combiner, at_least_1d(x), select_each(at_least_1d(x), dim, index)[0], update).reshape(x.shape)


rule(aten.scatter_add)(partial(scatter_each, "add"))


@rule(aten.scatter)
def scatter_or_reduce(x: Value, dim: int, index: Value, source: Operand, reduce: str = "replace") -> Value:
    return scatter_each({"multiply": "mul"}.get(reduce, reduce), x, dim, index, source)


@rule(aten.masked_fill)
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    require(mask.dtype == torch.bool, "the mask must hold bools")
    return where(mask, fill(x, value), x)


@rule(aten.index_fill)
def index_fill(x: Value, dim: int, index: Value, value: Operand) -> Value:
    require(index.rank <= 1, "the index must be a vector")
    where_to, shape = select_along(at_least_1d(x), dim, at_least_1d(index), wrap=True)
    return scatter("replace", at_least_1d(x), where_to, fill(full(shape, 0, x.dtype), value)).reshape(x.shape)


def _reduce_into(update: Callable[..., Value], x: Value, dim: int, index: Value, source: Value, *how: Any) -> Value:
    """`scatter_reduce` or `index_reduce`, for which `update` is `scatter_each` or `_index_update`."""
    reduction, include_self = how
    require(x.dtype == source.dtype and reduction in _COMBINERS, "the dtypes or the reduction are unfit")
    x, source, combiner = widen(x), widen(source), _COMBINERS[reduction]
    if not include_self:
        x = update("replace", x, dim, index, full(source.shape, identity(combiner, x.dtype), x.dtype))
    result = update(combiner, x, dim, index, source)
    if reduction != "mean":
        return result
    counts = update("add", full(x.shape, include_self, x.dtype), dim, index, full(source.shape, 1, x.dtype)).maximum(1)
    return result / counts if x.dtype.is_floating_point else floor_divide(result, counts)


rule(aten.scatter_reduce)(partial(_reduce_into, scatter_each))
rule(aten.index_reduce)(partial(_reduce_into, _index_update))


@rule(aten.take)
def take(x: Value, index: Value) -> Value:
    flat = x.reshape([x.count()])
    return gather(flat, *select_by(flat, [index], wrap=True))


@rule(aten.put)
def put(x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    return index_put(x.reshape([x.count()]), [index], source.reshape(index.shape), accumulate, False).reshape(x.shape)


def _ranks(mask: Value) -> Value:
    """For each element of `mask`, the number of true elements before it."""
    ones = mask.to(torch.int64)
    return scan("add", ones.reshape([mask.count()]), 0).reshape(mask.shape) - ones


@rule(aten.masked_scatter)
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    require(mask.dtype == torch.bool and x.dtype == source.dtype, "dtypes do not match")
    mask = mask.broadcast_to(broadcast_shapes(x.shape, mask.shape))
    ranks = _ranks(mask)
    require_all(~mask | (ranks < source.count()), "the source has fewer elements than the mask selects")
    return where(mask, gather(source.reshape([source.count()]), [ranks], mask.shape), x)


@rule(aten.masked_scatter_backward)
def masked_scatter_backward(grad: Value, mask: Value, shape: Sequence[int]) -> Value:
    mask, count = mask.broadcast_to(grad.shape), math.prod(shape)
    # What the mask leaves out goes to one more element, which is dropped.
    placed = scatter("replace", full([count + 1], 0, grad.dtype), [where(mask, _ranks(mask), count)], grad)
    return placed.slice(0, 0, count).reshape(shape)
