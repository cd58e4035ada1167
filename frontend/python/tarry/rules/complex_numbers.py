"""Which ops take complex numbers, and the rules that differ for them. Any other op falls back when it is given one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tarry.lowering import (
    Value,
    apply,
    aten,
    broadcast_shapes,
    complex_rule,
    conjugate,
    from_pairs,
    from_parts,
    pairs_of,
    parts_of,
    precondition,
    prims,
    require,
    rule,
    where,
    widen,
)
from tarry.lowering.schema import decompose_complex, find_rule, share_rules_with_complex


def _named(names: str) -> list[Any]:
    return [getattr(space, name) for name in names.split() for space in (aten, prims) if hasattr(space, name)]


# Their rules make no use of the order of numbers, and do not take a dtype that is no float for an integer.
share_rules_with_complex(
    *_named("""
    abs add addcdiv addcmul div eq isnan lerp mul ne neg pow reciprocal rsub sub where
    acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p log2 rsqrt sigmoid sin sinh sqrt tan tanh
    all any logical_and logical_not logical_or logical_xor
    _efficientzerotensor _to_copy clone convert_element_type copy copy_strided empty empty_like empty_permuted
    empty_strided fill full lift_fresh_copy scalar_tensor zero zeros zeros_like
    _unsafe_view cat collapse constant_pad_nd flip repeat rev roll select_backward select_scatter slice_backward
    slice_scatter tril triu
    _index_put_impl gather index index_add index_copy index_fill index_select masked_fill masked_scatter
    masked_scatter_backward put scatter scatter_add take
    col2im im2col unfold_backward
    reflection_pad1d reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward reflection_pad3d
    reflection_pad3d_backward replication_pad1d replication_pad1d_backward replication_pad2d replication_pad2d_backward
    replication_pad3d replication_pad3d_backward
    bmm dot mm mv
    """)
)
decompose_complex(
    *_named("""
    addmm addmv addr baddbmm linalg_cross trace vdot
    count_nonzero linalg_vector_norm norm
    sigmoid_backward sinc tanh_backward
    block_diag diag_embed diagonal_backward diagonal_copy diagonal_scatter eye full_like new_empty new_full new_ones
    new_zeros ones ones_like rot90 stack unfold_copy
    _unsafe_index channel_shuffle narrow_copy pixel_shuffle pixel_unshuffle
    """)
)

rule(aten.view_as_complex)(from_pairs)
complex_rule(aten.view_as_real)(pairs_of)
complex_rule(aten._conj, aten._conj_physical, aten.conj_physical.default)(conjugate)


def _broadcast(a: Value, b: Value) -> list[Value]:
    return [x.broadcast_to(broadcast_shapes(a.shape, b.shape)) for x in (a, b)]


@rule(aten.complex.default)
def rectangular(real: Value, imaginary: Value) -> Value:
    return from_parts(*_broadcast(real, imaginary))


@rule(aten.polar.default)
def polar(radius: Value, angle: Value) -> Value:
    require(radius.dtype in (torch.float32, torch.float64), "it takes float32 or float64")
    return from_parts(radius * apply("cos", angle), radius * apply("sin", angle))


@precondition(aten.abs_)
def check_abs_in_place(x: Value) -> None:
    require(not x.dtype.is_complex, "the result is real")


@complex_rule(aten.angle)
def angle(z: Value) -> Value:
    real, imaginary = parts_of(widen(z))
    return apply("atan2", imaginary, real)


@complex_rule(aten.sgn)
def direction(z: Value) -> Value:
    radius = abs(widen(z))
    return from_parts(*(where(radius == 0, 0, part / radius) for part in parts_of(widen(z))))


@complex_rule(aten.isinf)
def isinf(z: Value) -> Value:
    real, imaginary = parts_of(z)
    return (abs(real) == math.inf) | (abs(imaginary) == math.inf)


def _real_rule(op: Any) -> Callable[..., Value]:
    found = find_rule(op)
    assert found
    return found


def _sum_of_each_part(op: Any, x: Value, *options: Any) -> Value:
    """For a linear op whose last argument is the dtype of its result."""
    x = x.to(options[-1] or x.dtype)
    if not x.dtype.is_complex:
        return _real_rule(op)(x, *options)
    return from_parts(*(_real_rule(op)(part, *options[:-1], None) for part in parts_of(x)))


for _op in (aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim, aten.cumsum.default):
    complex_rule(_op)(partial(_sum_of_each_part, _op))
complex_rule(prims.sum)(partial(_sum_of_each_part, prims.sum.default))


@complex_rule(aten.var.correction)
def variance(z: Value, *options: Any) -> Value:
    real, imaginary = (_real_rule(aten.var.correction)(part, *options) for part in parts_of(z))
    return real + imaginary


complex_rule(aten.std.correction)(lambda *arguments: variance(*arguments).sqrt())


@complex_rule(aten.uniform_)
def fill_uniform(z: Value, *options: Any) -> Value:
    return from_pairs(_real_rule(aten.uniform_.default)(pairs_of(z), *options))


@complex_rule(aten.normal_)
def fill_normal(z: Value, mean: float, deviation: float, _: None) -> Value:
    """Each part has half of the variance."""
    return from_pairs(_real_rule(aten.normal_.default)(pairs_of(z), mean, deviation * math.sqrt(0.5), None))
