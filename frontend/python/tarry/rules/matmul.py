"""Products of matrices and vectors."""

from __future__ import annotations

import math
from typing import Any

import torch

from tarry.lowering import Value, aten, dot, require, rule, widen
from tarry.rules.elementwise import scaled

rule(aten.mm.default, aten.bmm.default)(dot)


def _plus(addend: Value, product: Value, beta: float, alpha: float) -> Value:
    if not product.dtype.is_floating_point:
        alpha, beta = math.trunc(alpha), math.trunc(beta)
    addend, product = addend.broadcast_to(product.shape), scaled(product, alpha)
    # A factor of zero drops the addend, even its NaNs.
    return product if beta == 0 else product + scaled(widen(addend), beta)


@rule(aten.addmm.default, aten.baddbmm.default)
def addmm(addend: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    require(addend.dtype == a.dtype, "dtypes do not match")
    return _plus(addend, dot(a, b, wide=True), beta, alpha)


def _register_with_out_dtype(plain: Any, with_addend: Any, rank: int) -> None:
    """CUDA's products of half types, whose result may stay in float32."""

    def wide_product(a: Value, b: Value, dtype: torch.dtype) -> Value:
        require(a.rank == rank and dtype in (a.dtype, widen(a).dtype), "the operands do not fit out_dtype")
        return dot(a, b, wide=True)

    @rule(plain, meta=False)
    def product(a: Value, b: Value, dtype: torch.dtype) -> Value:
        return wide_product(a, b, dtype).to(dtype)

    @rule(with_addend, meta=False)
    def product_plus(addend: Value, a: Value, b: Value, dtype: torch.dtype, beta: float, alpha: float) -> Value:
        require(addend.dtype in (a.dtype, dtype), "dtypes do not match")
        return _plus(addend, wide_product(a, b, dtype), beta, alpha).to(dtype)


_register_with_out_dtype(aten.mm.dtype, aten.addmm.dtype, rank=2)
_register_with_out_dtype(aten.bmm.dtype, aten.baddbmm.dtype, rank=3)


@rule(torch.ops.tarry.linear, meta=False)
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    """`linear` where no gradient is wanted, which frontend/torch/ops/linear.cc calls."""
    operands = x.reshape([x.count(range(x.rank - 1)), x.shape[-1]]), weight.permute([1, 0])
    rows = dot(*operands) if bias is None else addmm(bias, *operands, 1, 1).to(x.dtype)
    return rows.reshape([*x.shape[:-1], weight.shape[0]])


@rule(torch.ops.tarry.linear_backward, meta=False)
def linear_backward(
    grad: Value, x: Value | None, weight: Value | None, of_bias: bool
) -> tuple[Value | None, Value | None, Value | None]:
    """The gradients of `linear`, which frontend/torch/ops/linear.cc calls."""

    def rows(y: Value) -> Value:
        return y.reshape([y.count(range(y.rank - 1)), y.shape[-1]])

    return (
        None if weight is None else dot(rows(grad), weight).reshape([*grad.shape[:-1], weight.shape[1]]),
        None if x is None else dot(rows(grad).permute([1, 0]), rows(x)),
        widen(rows(grad)).sum(0).to(grad.dtype) if of_bias else None,
    )


@rule(aten.mv)
def mv(matrix: Value, vector: Value) -> Value:
    return dot(matrix, vector.unsqueeze(1)).squeeze(1)


@rule(aten.addmv)
def addmv(addend: Value, matrix: Value, vector: Value, beta: float, alpha: float) -> Value:
    require(addend.dtype == matrix.dtype, "dtypes do not match")
    return _plus(addend, dot(matrix, vector.unsqueeze(1), wide=True).squeeze(1), beta, alpha)


@rule(aten.dot, aten.vdot)
def inner(a: Value, b: Value) -> Value:
    require(a.shape == b.shape and a.dtype == b.dtype, "the vectors do not match")
    return (widen(a) * widen(b)).sum()


@rule(aten.addbmm)
def addbmm(addend: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    require(a.shape[0] == b.shape[0] and a.shape[2] == b.shape[1], "sizes do not match")
    rows = a.permute([1, 0, 2]).reshape([a.shape[1], a.count([0, 2])])
    return addmm(addend, rows, b.reshape([b.count([0, 1]), b.shape[2]]), beta, alpha)
