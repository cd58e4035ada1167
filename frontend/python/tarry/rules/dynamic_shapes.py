"""Ops whose results have a size that depends on data. Each reads back that one number, and records the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common.wrappers import _maybe_resize_out

from tarry._core.patching import hide_from_dynamo
from tarry.lowering import Value, aten, concatenate, full, require_all, rule, scatter
from tarry.lowering.schema import Rule
from tarry.rules.scans import coordinates, scan, true_positions

_kernels = torch.library.Library("aten", "IMPL")
# What remains of an op once the size is known.
_sized = torch.library.Library("tarry", "FRAGMENT")
_sized.define("nonzero(Tensor mask, SymInt count) -> Tensor")
_sized.define("repeat_interleave(Tensor repeats, SymInt total) -> Tensor")

# The device does not compute in these unsigned types.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}

Distinct = tuple[Tensor, Tensor, Tensor]  # The values, the inverse and the counts.


def _kernel_of(op: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        hide_from_dynamo(function)
        _kernels.impl(op, function, "PrivateUse1")
        return function

    return register


def _store(result: Tensor, out: Tensor) -> Tensor:
    torch._check(out.dtype == result.dtype, lambda: f"Expected out to have dtype {result.dtype}, but got {out.dtype}")
    _maybe_resize_out(out, result.shape)
    return out.copy_(result)


@rule(torch.ops.tarry.nonzero.default, meta=False)
def nonzero_by_dimension(mask: Value, count: int) -> Value:
    """The transpose of `nonzero`, for a mask that has `count` true elements."""
    if not mask.rank:
        return full([0, count], 0, torch.int64)
    return concatenate(coordinates(true_positions(mask, count).unsqueeze(0), mask), 0)


@_kernel_of(aten.nonzero.default)
def nonzero(x: Tensor) -> Tensor:
    mask = x if x.dtype == torch.bool else x != 0
    return torch.ops.tarry.nonzero.default(mask, int(mask.sum()) if x.numel() else 0).t()


@_kernel_of(aten.nonzero.out)
def nonzero_out(x: Tensor, *, out: Tensor) -> Tensor:
    result = nonzero(x)
    if out.dtype == result.dtype and out.shape != result.shape:
        _maybe_resize_out(out, result.shape)
        out.as_strided_(result.shape, result.stride())
    return _store(result, out)


@_kernel_of(aten.masked_select.default)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    torch._check(mask.dtype == torch.bool, lambda: "masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@_kernel_of(aten.masked_select.out)
def masked_select_out(x: Tensor, mask: Tensor, *, out: Tensor) -> Tensor:
    overlaps = out.numel() > 0 and any(out.untyped_storage() is t.untyped_storage() for t in (x, mask))
    torch._check(not overlaps, lambda: "unsupported operation: the output shares its memory with an input")
    return _store(masked_select(x, mask), out)


def _changes(x: Tensor, dim: int) -> Tensor:
    """Whether each element differs from the one before it along `dim`. The first does."""
    first = torch.ones_like(x.narrow(dim, 0, 1), dtype=torch.bool)
    rest = x.shape[dim] - 1
    return torch.cat([first, x.narrow(dim, 1, rest) != x.narrow(dim, 0, rest)], dim)


def _lexicographic_keys(rows: Tensor) -> Tensor:
    """A number for each row, which sorts as the row does. Each round halves the columns, by joining their ranks."""
    columns = rows.t()
    while len(columns) > 1:
        values, order = columns.sort(1)
        ranks = torch.zeros_like(order).scatter_(1, order, _changes(values, 1).cumsum(1))
        paired = len(ranks) // 2 * 2
        columns = torch.cat([ranks[1:paired:2].add(ranks[:paired:2], alpha=len(rows)), ranks[paired:]])
    return columns[0]


def _distinct(x: Tensor, sorts: bool) -> Distinct:
    """Merges the equal neighbours along the first dimension. Results that the caller drops are never computed."""
    torch._check_not_implemented(not (sorts and x.is_complex()), lambda: "unique cannot sort complex numbers")
    if signed := _SIGNED.get(x.dtype):  # With the top bit flipped, they sort alike.
        top = torch.iinfo(signed).min
        values, inverse, counts = _distinct(x.view(signed) ^ top, sorts)
        return (values ^ top).view(x.dtype), inverse, counts
    if not len(x):
        return x.clone(), x.new_empty(0, dtype=torch.int64), x.new_empty(0, dtype=torch.int64)
    order = _lexicographic_keys(x.reshape(len(x), -1)).argsort() if sorts else None
    x = x if order is None else x.index_select(0, order)
    is_new = _changes(x, 0) if x.dim() == 1 else _changes(x, 0).flatten(1).any(1)
    starts, inverse = is_new.nonzero()[:, 0], is_new.cumsum(0) - 1
    if order is not None:
        inverse = torch.zeros_like(inverse).scatter_(0, order, inverse)
    return x.index_select(0, starts), inverse, starts.diff(append=starts.new_full([1], len(x)))


def _distinct_elements(x: Tensor, sorts: bool, with_inverse: bool, with_counts: bool) -> Distinct:
    values, inverse, counts = _distinct(x.reshape(-1), sorts)
    return (
        values,
        inverse.view(x.shape) if with_inverse else inverse.new_empty(0),
        counts if with_counts else counts.new_empty(0),
    )


def _distinct_slices(x: Tensor, dim: int, sorts: bool) -> Distinct:
    allowed = int(x.size(dim) == 0)
    torch._check(x.shape.count(0) == allowed, lambda: "unique cannot be applied where another dimension has size 0")
    values, inverse, counts = _distinct(x.movedim(dim, 0), sorts)
    return values.movedim(0, dim), inverse, counts


@_kernel_of(aten._unique2.default)
def unique(x: Tensor, _sorted: bool = True, with_inverse: bool = False, with_counts: bool = False) -> Distinct:
    return _distinct_elements(x, True, with_inverse, with_counts)


@_kernel_of(aten._unique.default)
def unique_without_counts(x: Tensor, _sorted: bool = True, with_inverse: bool = False) -> tuple[Tensor, Tensor]:
    return _distinct_elements(x, True, with_inverse, False)[:2]


@_kernel_of(aten.unique_consecutive.default)
def unique_consecutive(
    x: Tensor, with_inverse: bool = False, with_counts: bool = False, dim: int | None = None
) -> Distinct:
    if dim is None or (dim == 0 and x.dim() == 1):
        return _distinct_elements(x, False, with_inverse, with_counts)
    return _distinct_slices(x, dim, False)


_kernel_of(aten.unique_dim.default)(lambda x, dim, *_: _distinct_slices(x, dim, True))
_kernel_of(aten.unique_dim_consecutive.default)(lambda x, dim, *_: _distinct_slices(x, dim, False))


def _read_unless_negative(size: Tensor, x: Tensor, message: str) -> int:
    """Reads `size`, and with the same read rejects an `x` that has a negative element."""
    number = int(torch.where(x.min() < 0, -1, size.long()))
    torch._check(number >= 0, lambda: message)
    return number


@_kernel_of(aten.bincount.default)
def bincount(x: Tensor, weights: Tensor | None = None, least_size: int = 0) -> Tensor:
    unfit = "bincount only supports 1-d non-negative integral inputs."
    torch._check_not_implemented(not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool), lambda: unfit)
    torch._check(least_size >= 0, lambda: "minlength should be >= 0")
    torch._check(x.dim() == 1, lambda: unfit)
    if not len(x):
        return x.new_zeros(least_size, dtype=torch.int64)
    if weights is None:
        weights = x.new_ones((), dtype=torch.int64).expand(x.shape)
    else:
        torch._check(weights.shape == x.shape, lambda: "weights should be 1-d and have the same length as input")
        weights = weights if weights.dtype == torch.float32 else weights.double()
    size = max(_read_unless_negative(x.max(), x, unfit) + 1, least_size)
    return weights.new_zeros(size).index_add_(0, x.long(), weights)


@rule(torch.ops.tarry.repeat_interleave.default, meta=False)
def repeated_positions(repeats: Value, total: int) -> Value:
    """Counts, for each place, the runs that have ended by then."""
    ends = scan("add", repeats.to(torch.int64), 0)
    valid = (repeats >= 0) & (ends.slice(0, ends.count() - 1, 1) == total)
    require_all(valid, "the repeats must not be negative, and must add up to output_size")
    ended = scatter("add", full([total + 1], 0, torch.int64), [ends], full(ends.shape, 1, torch.int64))
    return scan("add", ended.slice(0, 0, total), 0).to(repeats.dtype)


@_kernel_of(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    torch._check(repeats.dim() == 1, lambda: "repeat_interleave only accept 1D vector as repeat")
    torch._check_not_implemented(repeats.dtype in (torch.int32, torch.int64), lambda: "repeats must be int32 or int64")
    if not len(repeats):
        return repeats.clone()
    # An empty result could not carry the check of its size.
    total = output_size or _read_unless_negative(repeats.sum(), repeats, "repeats can not be negative")
    torch._check(total >= 0 and output_size in (None, total), lambda: "the repeats must add up to output_size")
    return torch.ops.tarry.repeat_interleave.default(repeats, total)
