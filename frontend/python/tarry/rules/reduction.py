"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from tarry.lowering import Value, apply, aten, concatenate, largest, positions, prims, require, rule, where, widen
from tarry.rules.elementwise import log_add_exp
from tarry.rules.moments import Moments, moments
from tarry.rules.scans import scan

Dims = Sequence[int] | int | None


def identity(combiner: str, dtype: torch.dtype) -> float:
    """The identity element of `combiner` in `dtype`."""
    if combiner in ("add", "mul"):
        return int(combiner == "mul")
    if dtype == torch.bool:
        return int(combiner == "min")
    if dtype.is_floating_point:
        return math.inf if combiner == "min" else -math.inf
    return torch.iinfo(dtype).max if combiner == "min" else torch.iinfo(dtype).min


def _axes(x: Value, dims: Dims) -> list[int]:
    """To most ATen reductions, an empty list means every dimension."""
    return x.axes(None if isinstance(dims, Sequence) and not dims else dims)


def _accumulated(x: Value, dtype: torch.dtype | None) -> Value:
    x = x.to(dtype or x.dtype)
    return widen(x) if x.dtype.is_floating_point else x.to(torch.int64)


def _total(combiner: str, x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Value:
    return _accumulated(x, dtype).reduce(combiner, _axes(x, dims), keepdim)


@rule(aten.mean.dim)
def mean(x: Value, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Value:
    return _accumulated(x, dtype).mean(_axes(x, dims), keepdim)


def _extreme(combiner: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    require(x.count(_axes(x, dims)) > 0, "there is no extreme of no elements")
    return x.reduce(combiner, _axes(x, dims), keepdim)


def _extreme_and_position(combiner: str, x: Value, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    """The first position wins a tie, and a NaN wins over all."""
    if dim is None:
        flat = _extreme_and_position(combiner, x.reshape([x.count()]), 0, False)
        return flat[0], flat[1].broadcast_to([1] * x.rank * keepdim)
    wins = (x == _extreme(combiner, x, dim, keepdim=True)) | x.isnan()
    position = where(wins, positions(x.shape, dim), x.count(dim)).reduce("min", dim, keepdim)
    return _extreme(combiner, x, dim, keepdim), position


def _position(combiner: str, x: Value, dim: int | None, keepdim: bool) -> Value:
    return _extreme_and_position(combiner, x, dim, keepdim)[1]


def _truth(combiner: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return x.to(torch.bool).reduce(combiner, dims, keepdim)


def _running(combiner: str, x: Value, dim: int, dtype: torch.dtype | None) -> Value:
    return scan(combiner, _accumulated(x, dtype), dim)


def _running_extreme(combiner: str, x: Value, dim: int) -> tuple[Value, Value]:
    """The last position wins a tie."""
    extreme = scan(combiner, x, dim)
    return extreme, scan("max", where((x == extreme) | x.isnan(), positions(x.shape, dim), 0), dim)


@rule(aten.logcumsumexp.default)
def logcumsumexp(x: Value, dim: int) -> Value:
    """Scans by recursive doubling, since no single shift keeps every prefix's exponentials in range."""
    require(x.dtype.is_floating_point, "it takes floats")
    x, size, done = widen(x), x.count(dim), 1
    while done < size:
        rest = log_add_exp(x.slice(dim, 0, size - done), x.slice(dim, done, size - done))
        x, done = concatenate([x.slice(dim, 0, done), rest], dim), 2 * done
    return x


def _plain(combiner: str, x: Value, dims: Sequence[int], _: torch.dtype | None) -> Value:
    return widen(x).reduce(combiner, dims)


rule(aten.sum.dim_IntList)(partial(_total, "add"))
rule(aten.prod.dim_int)(partial(_total, "mul"))
rule(aten.sum.default)(lambda x, dtype: _total("add", x, None, False, dtype))
rule(aten.prod.default)(lambda x, dtype: _total("mul", x, None, False, dtype))
rule(aten.mean.default)(lambda x, dtype: mean(x, None, False, dtype))
rule(aten.amax, aten.max.default)(partial(_extreme, "max"))
rule(aten.amin, aten.min.default)(partial(_extreme, "min"))
rule(aten.max.dim)(partial(_extreme_and_position, "max"))
rule(aten.min.dim)(partial(_extreme_and_position, "min"))
rule(aten.argmax)(partial(_position, "max"))
rule(aten.argmin)(partial(_position, "min"))
rule(aten.any)(partial(_truth, "max"))
rule(aten.all)(partial(_truth, "min"))
rule(aten.cumsum)(partial(_running, "add"))
rule(aten.cumprod)(partial(_running, "mul"))
rule(aten.cummax.default)(partial(_running_extreme, "max"))
rule(aten.cummin.default)(partial(_running_extreme, "min"))
rule(prims.sum)(partial(_plain, "add"))
rule(prims.prod)(partial(_plain, "mul"))
rule(prims.amax)(partial(_plain, "max"))
rule(prims.amin)(partial(_plain, "min"))


def _spread_and_mean(
    spread: Callable[[Moments, float], Value], x: Value, dims: Dims, correction: float | None, keepdim: bool
) -> tuple[Value, Value]:
    require(x.dtype.is_floating_point, "it takes floats")
    axes = _axes(x, dims)
    found = moments(widen(x), axes)
    results = spread(found, largest(x.count(axes) - (1 if correction is None else correction), 0)), found.mean
    return results if keepdim else (results[0].squeeze(*axes), results[1].squeeze(*axes))


var_mean = rule(aten.var_mean.correction)(partial(_spread_and_mean, Moments.variance))
std_mean = rule(aten.std_mean.correction)(partial(_spread_and_mean, Moments.deviation))
rule(aten.var.correction)(lambda *arguments: var_mean(*arguments)[0])
rule(aten.std.correction)(lambda *arguments: std_mean(*arguments)[0])


@rule(aten.linalg_vector_norm)
def vector_norm(x: Value, order: float, dims: Dims, keepdim: bool, dtype: torch.dtype | None) -> Value:
    x, axes = _accumulated(x, dtype), _axes(x, dims)
    if order == 2:
        return (x * x).sum(axes, keepdim).sqrt()
    if order == 1:
        return abs(x).sum(axes, keepdim)
    if order == 0:
        return (x != 0).to(x.dtype).sum(axes, keepdim)
    if abs(order) == math.inf:
        return _extreme("max" if order > 0 else "min", abs(x), axes, keepdim)
    return apply("pow", apply("pow", abs(x), order).sum(axes, keepdim), 1 / order)
