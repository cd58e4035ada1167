"""The gradient of a Cholesky factorisation, which frontend/torch/ops/cholesky.cc calls."""

from __future__ import annotations

import torch

from tarry.lowering import Value, concatenate, positions, rule, where
from tarry.rules.linalg_routines import transposed, trsm
from tarry.rules.movement import tril

# Each halving saves a quarter of what the one before it saved, and doubles the number of ops.
_MOST_HALVINGS = 3


def _product(a: Value, b: Value) -> Value:
    """A product of two batches, never in TF32: the solves that follow would magnify its error."""
    shape = (*a.shape[:-1], b.shape[-1])
    if a.rank > 3:
        a, b = (x.reshape([x.count(range(x.rank - 2)), *x.shape[-2:]]) for x in (a, b))
    return Value("dot", [a, b], (*a.shape[:-1], b.shape[-1]), a.dtype, allow_tf32=False).reshape(shape)


def _divide_on_right(x: Value, lower: Value) -> Value:
    return transposed(trsm(lower, transposed(x), transpose=True))


def _quarters(x: Value) -> tuple[Value, Value, Value]:
    """The blocks on and below the diagonal: the first, the one under it, and the last."""
    half = x.shape[-1] // 2
    rest = x.shape[-1] - half
    top, bottom = x.slice(-2, 0, half), x.slice(-2, half, rest)
    return top.slice(-1, 0, half), bottom.slice(-1, 0, half), bottom.slice(-1, half, rest)


def _reverse(grad: Value, lower: Value, largest_block: int, halvings: int) -> Value:
    """Twice the symmetric gradient of `lower @ lower.T`. It ignores what lies above the diagonal of `grad`.

    A large matrix goes backward through the three steps of a factorisation by blocks:

        L11 = cholesky(A11)        L21 = A21 / L11.T        L22 = cholesky(A22 - L21 @ L21.T)
    """
    if not halvings or lower.shape[-1] <= largest_block:
        product = _product(transposed(lower), tril(grad, 0))
        symmetric = where(positions(grad.shape, -2) >= positions(grad.shape, -1), product, transposed(product))
        return _divide_on_right(transposed(_divide_on_right(symmetric, lower)), lower)
    (l11, l21, l22), (g11, g21, g22) = _quarters(lower), _quarters(grad)
    a22 = _reverse(g22, l22, largest_block, halvings - 1)
    a21 = _divide_on_right(g21 - _product(a22, l21), l11)
    a11 = _reverse(g11 - _product(transposed(a21), l21), l11, largest_block, halvings - 1)
    return concatenate([concatenate([a11, transposed(a21)], -1), concatenate([a21, a22], -1)], -2)


@rule(torch.ops.tarry.cholesky_backward, meta=False)
def cholesky_backward(grad: Value, lower: Value, largest_block: int) -> Value:
    return _reverse(grad * 0.5, lower, largest_block, _MOST_HALVINGS)
