"""Triangular solves, and the Cholesky and LU factorisations with what they solve.

No rule raises for a matrix that cannot be factored: frontend/torch/ops/linalg.cc does, from the rule's results.
"""

from __future__ import annotations

import math

import torch

from tarry.lowering import (
    Unsupported,
    Value,
    aten,
    full,
    gather,
    if_present,
    positions,
    require,
    require_all,
    rule,
    scatter,
    smallest,
    where,
)
from tarry.rules.linalg_routines import (
    broadcast_batch,
    diagonal_of,
    getrf,
    identity,
    permutation,
    potrf,
    require_matrices,
    transposed,
    trsm,
)
from tarry.rules.movement import tril, triu


def nothing(dtype: torch.dtype) -> Value:
    """What PyTorch returns for a result that was not asked for."""
    return full([0], 0, dtype)


def are_vectors(a: Value, b: Value) -> bool:
    """Whether PyTorch takes the right-hand side `b` as a batch of vectors."""
    return b.rank == 1 or (b.rank == a.rank - 1 and b.shape == a.shape[:-1])


def _solve_triangle(a: Value, b: Value, upper: bool, transpose: bool = False, unit: bool = False) -> Value:
    """An upper triangle is most often the transpose of a Cholesky factor, which this then reads in place."""
    require_matrices(a, b, square=True)
    return trsm(transposed(a) if upper else a, b, transpose=transpose != upper, unit=unit)


@rule(aten.linalg_solve_triangular)
def solve_triangular(a: Value, b: Value, upper: bool, left: bool, unit: bool) -> Value:
    if left:
        return _solve_triangle(a, b, upper, unit=unit)
    return transposed(_solve_triangle(a, transposed(b), upper, transpose=True, unit=unit))


@rule(aten.triangular_solve)
def triangular_solve(b: Value, a: Value, upper: bool, transpose: bool, unit: bool) -> tuple[Value, Value]:
    return _solve_triangle(a, b, upper, transpose, unit), broadcast_batch(a, b)


@rule(aten.linalg_cholesky_ex)
def cholesky_ex(a: Value, upper: bool, _check: bool) -> tuple[Value, Value]:
    require_matrices(a, square=True)
    factor, info = potrf(transposed(a) if upper else a)
    if size := a.shape[-1]:  # Some libraries pass over a NaN, which must count as a failure.
        orders = positions(a.shape[:-1], -1, start=1).to(info.dtype)
        failed = diagonal_of(factor).isnan() | (orders == info.unsqueeze(-1))
        first = where(failed, orders, size + 1).reduce("min", -1)
        info = where(first > size, 0, first)
    return transposed(tril(factor, 0)) if upper else tril(factor, 0), info


@rule(*if_present("cholesky"))
def cholesky(a: Value, upper: bool) -> Value:
    """A failure makes the columns NaN from that of the failed minor on."""
    factor, info = cholesky_ex(a, upper, False)
    info = info.to(torch.int64).unsqueeze(-2, -1)
    return where((info > 0) & (positions(a.shape, -1, start=1) >= info), math.nan, factor)


@rule(aten.cholesky_solve)
def cholesky_solve(b: Value, factor: Value, upper: bool) -> Value:
    return _solve_triangle(factor, _solve_triangle(factor, b, upper, transpose=upper), upper, transpose=not upper)


@rule(aten.cholesky_inverse)
def cholesky_inverse(factor: Value, upper: bool) -> Value:
    inverse = cholesky_solve(identity(factor.shape, factor.dtype), factor, upper)
    return where(positions(factor.shape, -2) >= positions(factor.shape, -1), inverse, transposed(inverse))


@rule(aten.linalg_lu_factor_ex)
def lu_factor_ex(a: Value, pivot: bool, _check: bool) -> tuple[Value, Value, Value]:
    require_matrices(a)
    if not pivot:
        raise Unsupported("LAPACK has no LU factorisation without pivoting")
    return getrf(a)


def _require_pivots(factors: Value, pivots: Value, name: str) -> None:
    rows = factors.shape[-2]
    expected = (*factors.shape[:-2], smallest(rows, factors.shape[-1]))
    require(pivots.dtype == torch.int32 and pivots.shape == expected, "the pivots do not match")
    require_all((pivots >= 1) & (pivots <= rows), f"pivots passed to {name} must be between 1 and LU.size(-2)")


def _unpack(factors: Value, pivots: Value | None) -> tuple[Value, Value, Value]:
    *batch, rows, columns = factors.shape
    count = smallest(rows, columns)
    lower, upper = factors.slice(-1, 0, count), factors.slice(-2, 0, count)
    matrix = nothing(factors.dtype)
    if pivots is not None:
        matrix = (positions([*batch, rows, rows], -2) == permutation(pivots, rows).unsqueeze(-2)).to(factors.dtype)
    return matrix, tril(lower, -1) + identity(lower.shape, lower.dtype), triu(upper, 0)


@rule(aten.lu_unpack)
def lu_unpack(factors: Value, pivots: Value, of_data: bool, of_pivots: bool) -> tuple[Value, Value, Value]:
    require_matrices(factors)
    if of_pivots:
        _require_pivots(factors, pivots, "lu_unpack")
    matrix, lower, upper = _unpack(factors, pivots if of_pivots else None)
    return (matrix, lower, upper) if of_data else (matrix, nothing(lower.dtype), nothing(upper.dtype))


@rule(aten.linalg_lu)
def lu(a: Value, pivot: bool) -> tuple[Value, Value, Value]:
    factors, pivots, _ = lu_factor_ex(a, pivot, False)
    return _unpack(factors, pivots)


def _take_rows(x: Value, order: Value) -> Value:
    return gather(x, [*range(x.rank - 2), order.unsqueeze(-1), x.rank - 1], x.shape)


def _solve_lu(factors: Value, pivots: Value, b: Value, left: bool = True, transpose: bool = False) -> Value:
    require_matrices(factors, b, square=True)
    if not left:
        return transposed(_solve_lu(factors, pivots, transposed(b), transpose=not transpose))
    b, order = broadcast_batch(b, factors), permutation(pivots, factors.shape[-1])
    if not transpose:
        return trsm(factors, trsm(factors, _take_rows(b, order), unit=True), upper=True)
    x = trsm(factors, trsm(factors, b, upper=True, transpose=True), transpose=True, unit=True)
    inverse = scatter("replace", order, [*range(order.rank - 1), order], positions(order.shape, -1))
    return _take_rows(x, inverse)


@rule(aten.linalg_lu_solve)
def lu_solve(factors: Value, pivots: Value, b: Value, left: bool, adjoint: bool) -> Value:
    _require_pivots(factors, pivots, "lu_solve")
    return _solve_lu(factors, pivots, b, left, adjoint)


@rule(aten._linalg_solve_ex)
def solve_ex(a: Value, b: Value, left: bool, _check: bool) -> tuple[Value, Value, Value, Value]:
    factors, pivots, info = lu_factor_ex(a, True, False)
    if are_vectors(a, b):
        require(left, "vectors can only be on the right of the matrix")
        return _solve_lu(factors, pivots, b.unsqueeze(-1)).squeeze(-1), factors, pivots, info
    return _solve_lu(factors, pivots, b, left), factors, pivots, info


@rule(aten.linalg_inv_ex)
def inv_ex(a: Value, _check: bool) -> tuple[Value, Value]:
    factors, pivots, info = lu_factor_ex(a, True, False)
    return _solve_lu(factors, pivots, identity(a.shape, a.dtype)), info


def _determinant_terms(a: Value) -> tuple[Value, Value, Value]:
    """The numbers whose product is the determinant, and the LU factors with their pivots."""
    require_matrices(a, square=True)
    factors, pivots, _ = getrf(a)
    terms = diagonal_of(factors)
    return where(pivots.to(torch.int64) == positions(pivots.shape, -1, start=1), terms, -terms), factors, pivots


@rule(aten._linalg_det)
def det(a: Value) -> tuple[Value, Value, Value]:
    terms, factors, pivots = _determinant_terms(a)
    return terms.reduce("mul", -1), factors, pivots


@rule(aten._linalg_slogdet)
def slogdet(a: Value) -> tuple[Value, Value, Value, Value]:
    terms, factors, pivots = _determinant_terms(a)
    signs = (terms > 0).to(a.dtype) - (terms < 0).to(a.dtype)
    return signs.reduce("mul", -1), abs(terms).log().sum(-1), factors, pivots
