"""The library routines of runtime/linalg/call.h, as functions of batches of matrices.

The routines take column-major matrices, so each operand and result is transposed here. That costs nothing: the copy
that a routine overwrites has to be made anyway, and PyTorch's results are column-major too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tarry.lowering import Unsupported, Value, broadcast_shapes, call, positions, require, smallest
from tarry.rules.movement import diagonal

# A GPU factors a batch of matrices up to this size in one call, which gives only square U and V.
_LARGEST_BATCHED_SVD = 32


def require_matrices(first: Value, *others: Value, square: bool = False) -> None:
    """`square` applies to the first."""
    if first.dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"factorisations of {first.dtype} are not lowered")
    require(all(x.rank >= 2 and x.dtype == first.dtype for x in (first, *others)), "it needs matrices of one dtype")
    require(not square or first.shape[-2] == first.shape[-1], "the matrix is not square")


def transposed(x: Value) -> Value:
    return x.permute([*range(x.rank - 2), -1, -2])


def diagonal_of(x: Value) -> Value:
    return diagonal(x, 0, -2, -1)


def identity(shape: Sequence[int], dtype: torch.dtype) -> Value:
    return (positions(shape, -2) == positions(shape, -1)).to(dtype)


def broadcast_batch(x: Value, other: Value) -> Value:
    return x.broadcast_to([*broadcast_shapes(x.shape[:-2], other.shape[:-2]), *x.shape[-2:]])


def _call(name: str, operands: Sequence[Value], results: Sequence[Any], **parameters: Any) -> list[Value]:
    """Each result is the operand that it overwrites, or else its dtype and its sizes after those of the batch."""
    batch = operands[0].shape[:-2]
    serials = [x.serial for x in operands]
    aliases = [len(serials) - 1 - serials[::-1].index(x.serial) if isinstance(x, Value) else -1 for x in results]
    types = [(x.shape, x.dtype) if isinstance(x, Value) else ((*batch, *x[1:]), x[0]) for x in results]
    return call(f"linalg.{name}", operands, types, batch_dims=len(batch), aliases=aliases, **parameters)


def _cubic_work(a: Value) -> int:
    return a.count() * smallest(*a.shape[-2:])


def potrf(a: Value) -> tuple[Value, Value]:
    """The Cholesky factor, with anything above its diagonal; and `info`."""
    a = transposed(a)
    factor, info = _call("potrf", [a], [a, [torch.int32]], work=_cubic_work(a) // 3)
    return transposed(factor), info


def trsm(a: Value, b: Value, *, upper: bool = False, transpose: bool = False, unit: bool = False) -> Value:
    """Solves `a x = b` for a triangular `a`. Their batches broadcast."""
    b = broadcast_batch(b, a)
    require(a.shape[-1] == b.shape[-2], "sizes do not match")
    rows, columns = b.shape[-2], transposed(b)
    parameters: dict[str, Any] = {"upper": upper, "transpose": transpose, "unit": unit, "work": b.count() * rows}
    if any(size != 1 for size in a.shape[:-2]):
        (x,) = _call("trsm", [transposed(broadcast_batch(a, b)), columns], [columns], **parameters)
        return transposed(x)
    # One matrix solves the columns of the whole batch, which devices may share out.
    flat = columns.reshape([columns.count(range(b.rank - 1)), rows])
    operands = [transposed(a.reshape([rows, rows])), flat]
    (x,) = _call("trsm", operands, [flat], indices=[-1, -1, 0, -1, 0, -1], **parameters)
    return transposed(x.reshape(columns.shape))


def getrf(a: Value) -> tuple[Value, Value, Value]:
    """L and U in one matrix, the pivots, and `info`."""
    a = transposed(a)
    results = [a, [torch.int32, smallest(*a.shape[-2:])], [torch.int32]]
    factors, pivots, info = _call("getrf", [a], results, work=_cubic_work(a))
    return transposed(factors), pivots, info


def permutation(pivots: Value, rows: int) -> Value:
    """For each row of the LU factors' product, its position in the factored matrix."""
    shape = (*pivots.shape[:-1], rows)
    if pivots.shape[-1] == 0:
        return positions(shape, -1)
    (order,) = call("linalg.permutation", [pivots], [(shape, torch.int32)], batch_dims=pivots.rank - 1)
    return order.to(torch.int64)


def geqrf(a: Value) -> tuple[Value, Value]:
    """R and the reflectors in one matrix, and the reflectors' scales."""
    a = transposed(a)
    factors, scales = _call("geqrf", [a], [a, [a.dtype, smallest(*a.shape[-2:])]], work=2 * _cubic_work(a))
    return transposed(factors), scales


def orgqr(reflectors: Value, scales: Value) -> Value:
    """As many columns of the reflectors' product as `reflectors` has."""
    if scales.shape[-1] == 0:
        return identity(reflectors.shape, reflectors.dtype)
    a = transposed(reflectors)
    return transposed(_call("orgqr", [a, scales], [a], work=2 * _cubic_work(a))[0])


def ormqr(reflectors: Value, scales: Value, b: Value, transpose: bool) -> Value:
    """The reflectors' product, or its transpose, times `b`."""
    count = scales.shape[-1]
    if count == 0:
        return b
    a, b = transposed(reflectors.slice(-1, 0, count)), transposed(b)
    return transposed(_call("ormqr", [a, scales, b], [b], transpose=transpose, work=4 * b.count() * count)[0])


def syevd(a: Value, vectors: bool) -> tuple[Value, Value, Value]:
    """The eigenvalues, the eigenvectors if they are wanted, and `info`. `a` must be finite."""
    a = transposed(a)
    results = [a, [a.dtype, a.shape[-1]], [torch.int32]]
    columns, values, info = _call("syevd", [a], results, vectors=vectors, work=10 * _cubic_work(a))
    return values, transposed(columns), info


def gesvd(a: Value, vectors: bool, full: bool) -> tuple[Value, Value, list[Value]]:
    """The singular values, `info`, and U and V if they are wanted. `a` must be finite."""
    sides, count = a.shape[-2:], smallest(*a.shape[-2:])
    if vectors and count == 0:
        values, info, _ = gesvd(a, vectors=False, full=False)
        return values, info, [identity((*a.shape[:-2], side, side if full else 0), a.dtype) for side in sides]
    square = full or (a.rank > 2 and all(side <= _LARGEST_BATCHED_SVD for side in sides))
    results = [[a.dtype, count], [torch.int32]]
    results += [[a.dtype, side if square else count, side] for side in sides if vectors]
    values, info, *bases = _call(
        "gesvd", [transposed(a)], results, vectors=vectors, full=square, work=20 * _cubic_work(a)
    )
    return values, info, [transposed(x if full else x.slice(-2, 0, count)) for x in bases]
