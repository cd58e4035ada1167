"""Distances between the rows of matrices."""

from __future__ import annotations

import math

import torch

from tarry.lowering import Value, apply, aten, full, gather, positions, require, rule, where, widen
from tarry.rules.elementwise import sign
from tarry.rules.reduction import vector_norm


def _differences(a: Value, b: Value) -> Value:
    require(a.shape[-1] == b.shape[-1] and a.dtype == b.dtype, "the rows do not match")
    return widen(a).unsqueeze(-2) - widen(b).unsqueeze(-3)


@rule(aten._cdist_forward)
def cdist(a: Value, b: Value, order: float, _: int | None) -> Value:
    require(order >= 0, "the order is negative")
    differences = _differences(a, b)
    return vector_norm(differences, order, -1, False, None) if a.shape[-1] else differences.sum(-1)


@rule(aten._cdist_backward, meta=False)
def cdist_backward(grad: Value, a: Value, b: Value, order: float, distances: Value) -> Value:
    differences, distances = _differences(a, b), widen(distances).unsqueeze(-1)
    if order == 0:
        slope = full(differences.shape, 0, differences.dtype)
    elif order == math.inf:
        slope = (abs(differences) == distances).to(differences.dtype)
    else:
        ratio = abs(differences) / distances
        slope = where(differences == 0, 0, ratio if order == 2 else apply("pow", ratio, order - 1))
    return (widen(grad).unsqueeze(-1) * sign(differences) * slope).sum(-2).to(a.dtype)


def _pairs_before(row: Value, rows: int) -> Value:
    """Pairs are numbered along the rows of the upper triangle."""
    return row * (2 * rows - 1 - row) / 2


@rule(aten._pdist_forward)
def pdist(x: Value, order: float) -> Value:
    rows, width = x.shape
    shape = [rows * (rows - 1) // 2, width]
    pair = positions([shape[0], 1], 0)
    # Inverts `_pairs_before`. Subtracting 1 keeps the result away from the integers, where rounding would matter.
    first = (rows - 0.5 - ((rows - 0.5) * (rows - 0.5) - 1 - 2 * pair.to(torch.float64)).sqrt()).to(torch.int64)
    second = pair - _pairs_before(first, rows) + first + 1
    differences = gather(widen(x), [first, 1], shape) - gather(widen(x), [second, 1], shape)
    return vector_norm(differences, order, -1, False, None) if width else differences.sum(-1)


@rule(aten._pdist_backward)
def pdist_backward(grad: Value, x: Value, order: float, distances: Value) -> Value:
    square = [x.shape[0]] * 2
    i, j = positions(square, 0), positions(square, 1)
    pair = _pairs_before(i.minimum(j), x.shape[0]) + abs(i - j) - 1
    return cdist_backward(gather(grad, [pair], square), x, x, order, gather(distances, [pair], square))
