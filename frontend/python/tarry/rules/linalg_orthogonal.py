"""The factorisations with orthogonal factors (QR, symmetric eigenproblems and SVD), and least squares.

Where an iteration fails, the results are NaN. frontend/torch/ops/linalg.cc then raises PyTorch's error.
"""

from __future__ import annotations

import math

import torch

from tarry.lowering import (
    Value,
    aten,
    concatenate,
    dot,
    full,
    if_present,
    largest,
    require,
    require_all,
    rule,
    smallest,
    where,
)
from tarry.rules import linalg_routines as routines
from tarry.rules.linalg_routines import broadcast_batch, require_matrices, transposed
from tarry.rules.linalg_solves import are_vectors, nothing
from tarry.rules.movement import tril, triu


@rule(aten.geqrf, meta=False)
def geqrf(a: Value) -> tuple[Value, Value]:
    require_matrices(a)
    return routines.geqrf(a)


def _require_reflectors(reflectors: Value, scales: Value) -> None:
    require(scales.dtype == reflectors.dtype and scales.shape[:-1] == reflectors.shape[:-2], "the scales do not match")
    require(scales.shape[-1] <= smallest(*reflectors.shape[-2:]), "there are too many reflectors")


@rule(aten.linalg_householder_product)
def householder_product(reflectors: Value, scales: Value) -> Value:
    require_matrices(reflectors)
    _require_reflectors(reflectors, scales)
    require(reflectors.shape[-2] >= reflectors.shape[-1], "there are more columns than rows")
    return routines.orgqr(reflectors, scales)


@rule(aten.ormqr)
def ormqr(reflectors: Value, scales: Value, b: Value, left: bool, transpose: bool) -> Value:
    require_matrices(reflectors, b)
    _require_reflectors(reflectors, scales)
    require(scales.shape[-1] == smallest(*reflectors.shape[-2:]), "there are too few reflectors")
    b = b if left else transposed(b)
    require(b.shape[:-1] == reflectors.shape[:-1], "sizes do not match")
    product = routines.ormqr(reflectors, scales, b, transpose == left)
    return product if left else transposed(product)


def _padded(x: Value, dim: int, size: int) -> Value:
    """`x`, and then zeros up to `size` along `dim`."""
    shape = list(x.shape)
    shape[dim] = size - shape[dim]
    return concatenate([x, full(shape, 0, x.dtype)], dim)


@rule(aten.linalg_qr)
def qr(a: Value, mode: str) -> tuple[Value, Value]:
    factors, scales = geqrf(a)
    count = scales.shape[-1]
    reflectors, r = factors.slice(-1, 0, count), triu(factors, 0)
    if mode == "complete":
        return routines.orgqr(_padded(reflectors, -1, a.shape[-2]), scales), r
    return nothing(a.dtype) if mode == "r" else routines.orgqr(reflectors, scales), r.slice(-2, 0, count)


def _finite_or_zero(a: Value) -> tuple[Value, Value]:
    """`a`, with zeros for each matrix that is not finite, on which an iteration might never end; and which are."""
    is_finite = (abs(a) < math.inf).reduce("min", [-2, -1])
    return where(is_finite.unsqueeze(-2, -1), a, 0), is_finite


def _nan_unless(valid: Value, x: Value) -> Value:
    return where(valid.unsqueeze(*range(valid.rank, x.rank)), x, math.nan)


@rule(aten._linalg_eigh)
def eigh(a: Value, triangle: str, vectors: bool) -> tuple[Value, Value]:
    require_matrices(a, square=True)
    a, is_finite = _finite_or_zero(tril(a if triangle.upper() == "L" else transposed(a), 0))
    values, basis, info = routines.syevd(a, vectors)
    valid = is_finite & (info == 0)
    return _nan_unless(valid, values), _nan_unless(valid, basis) if vectors else nothing(a.dtype)


@rule(aten._linalg_svd)
def svd(a: Value, square: bool, vectors: bool, driver: str | None = None) -> tuple[Value, Value, Value]:
    """A program that was written for CUDA may name a `driver`, which is only a choice of algorithm."""
    require_matrices(a)
    require(driver in (None, "gesvd", "gesvdj", "gesvda"), "the driver is unknown")
    a, is_finite = _finite_or_zero(a)
    values, info, bases = routines.gesvd(a, vectors, square)
    valid = is_finite & (info == 0)
    if not vectors:
        return nothing(a.dtype), _nan_unless(valid, values), nothing(a.dtype)
    return _nan_unless(valid, bases[0]), _nan_unless(valid, values), _nan_unless(valid, transposed(bases[1]))


def _product(a: Value, b: Value) -> Value:
    """`a @ b`, where the batch of `a` broadcasts to that of `b`."""
    a, batch = broadcast_batch(a, b), b.shape[:-2]
    a, b = (x.reshape([math.prod(batch), *x.shape[-2:]]) for x in (a, b))
    product = dot(a, b)
    return product.reshape([*batch, *product.shape[-2:]])


def _from_spectrum(vectors: Value, values: Value) -> Value:
    """The exactly symmetric matrix with these eigenvectors, as columns, and eigenvalues."""
    product = _product(vectors * values.unsqueeze(-2), transposed(vectors))
    return (product + transposed(product)) * 0.5


@rule(*if_present("linalg_matrix_sqrth"))
def square_root(a: Value) -> Value:
    values, vectors = eigh(a, "L", vectors=True)
    return _from_spectrum(vectors, values.maximum(0).sqrt())


@rule(*if_present("linalg_polar"))
def polar(a: Value) -> tuple[Value, Value]:
    u, values, vt = svd(a, square=False, vectors=True)
    require(a.shape[-2] >= a.shape[-1], "there are more columns than rows")
    require_all(~values.isnan(), "linalg.polar: the matrix is not finite, or its SVD failed to converge")
    return _product(u, vt), _from_spectrum(transposed(vt), values)


def _least_squares_by_qr(a: Value, b: Value) -> Value:
    """For a matrix of full rank. If it is wide, this is the solution of least norm."""
    rows, columns = a.shape[-2:]
    a = broadcast_batch(a, b)
    if rows >= columns:
        factors, scales = routines.geqrf(a)
        projected = routines.ormqr(factors, scales, b, transpose=True).slice(-2, 0, columns)
        return routines.trsm(factors.slice(-2, 0, columns), projected, upper=True)
    factors, scales = routines.geqrf(transposed(a))
    reduced = routines.trsm(factors.slice(-2, 0, rows), b, upper=True, transpose=True)
    return routines.ormqr(factors, scales, _padded(reduced, -2, columns), transpose=False)


def _least_squares_by_svd(a: Value, b: Value, cutoff: float) -> tuple[Value, Value, Value]:
    """The solution of least norm, the rank, and the singular values, of which the relatively small count as zero."""
    u, values, vt = svd(a, square=False, vectors=True)
    dropped = values <= values.reduce("max", -1, keepdim=True) * cutoff
    weighted = _product(transposed(u), b) * where(dropped, 0, 1 / values).unsqueeze(-1)
    return _product(transposed(vt), weighted), (~dropped).to(torch.int64).sum(-1), values


@rule(aten.linalg_lstsq, meta=False)
def lstsq(a: Value, b: Value, cutoff: float | None, driver: str | None) -> tuple[Value, Value, Value, Value]:
    """The driver decides which results are given, as on the CPU. The residuals are those for a full rank."""
    driver = "gelsy" if driver is None else driver.lower()
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), "the driver is unknown")
    require(0 <= a.rank - b.rank <= 1, "the ranks do not match")
    of_vectors = are_vectors(a, b)
    b = b.unsqueeze(-1) if of_vectors else b
    require_matrices(a, b)
    rows, columns = a.shape[-2:]
    require(b.shape[-2] == rows, "sizes do not match")
    b = broadcast_batch(b, a)

    residuals, rank, values = nothing(a.dtype), nothing(torch.int64), nothing(a.dtype)
    if driver == "gels":
        x = _least_squares_by_qr(a, b)
    else:
        epsilon = torch.finfo(a.dtype).eps
        cutoff = epsilon * largest(rows, columns) if cutoff is None else epsilon if cutoff < 0 else cutoff
        x, rank, values = _least_squares_by_svd(a, b, cutoff)
    if driver != "gelsy" and rows > columns:
        errors = _product(a, x) - b
        residuals = (errors * errors).sum(-2)
    return x.squeeze(-1) if of_vectors else x, residuals, rank, nothing(a.dtype) if driver == "gelsy" else values
