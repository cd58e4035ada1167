"""Discrete Fourier transforms, by the routines of runtime/device/fft.h."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from tarry.lowering import (
    Value,
    aten,
    call,
    complex_rule,
    concatenate,
    conjugate,
    from_pairs,
    pairs_of,
    parts_of,
    require,
    rule,
    update_slice,
)

_GREATEST_RANK = 3
# The power of the signal's size by which each of PyTorch's `fft_norm_mode`s scales.
_SCALING_POWERS = (0, -0.5, -1.0)
# An FFT takes a few operations for each element and each bit of its length, which this assumes to have ten.
_WORK_PER_ELEMENT = 25


def _checked_dims(x: Value, dims: Sequence[int]) -> list[int]:
    require(x.dtype.to_real() in (torch.float32, torch.float64), "it takes single or double precision")
    axes = [x.axis(d) for d in dims]
    require(len(set(axes)) == len(axes) and all(x.shape[d] > 0 for d in axes), "a dimension is repeated or empty")
    return axes


def _normalized(x: Value, mode: int, count: int) -> Value:
    require(0 <= mode < len(_SCALING_POWERS), "the normalization is unknown")
    if not mode:
        return x
    scale = count ** _SCALING_POWERS[mode]
    return from_pairs(pairs_of(x) * scale) if x.dtype.is_complex else x * scale


def _transform(kind: str, x: Value, dims: Sequence[int], length: int, inverse: bool = False) -> Value:
    """Calls a routine on the dimensions `dims`, the last of which has `length` elements in the result."""
    order = [*(d for d in range(x.rank) if d not in dims), *dims]
    x = x.permute(order)
    operand, shape = pairs_of(x) if x.dtype.is_complex else x, [*x.shape[:-1], length]
    options = {"batch_dims": x.rank - len(dims), "rank": len(dims), "work": _WORK_PER_ELEMENT * operand.count()}
    if kind == "c2r":
        types = [(shape, operand.dtype), (operand.shape, operand.dtype)]
        result, _ = call("fft.c2r", [operand], types, aliases=[-1, 0], **options)
    else:
        types = [([*shape, 2], operand.dtype)]
        result = from_pairs(*call(f"fft.{kind}", [operand], types, inverse=int(inverse), **options))
    return result.permute([order.index(d) for d in range(x.rank)])


def _needed(x: Value, dims: Sequence[int]) -> list[int]:
    """Those of `dims` along which a transform changes something, in the order that needs no transpose."""
    return sorted(d for d in dims if x.shape[d] > 1)


def _complex_transform(z: Value, dims: Sequence[int], inverse: bool) -> Value:
    dims = _needed(z, dims)
    while dims:
        z = _transform("c2c", z, dims[-_GREATEST_RANK:], z.shape[dims[-1]], inverse)
        dims = dims[:-_GREATEST_RANK]
    return z


def _mirrored(z: Value, dims: Sequence[int]) -> Value:
    """The conjugate of `z` at the negated frequencies. The spectrum of a real signal is its own mirror image."""
    for d in _needed(z, dims):
        z = concatenate([z.slice(d, 0, 1), z.slice(d, z.shape[d] - 1, z.shape[d] - 1, -1)], d)
    return conjugate(z)


def _split(x: Value, dims: Sequence[int]) -> tuple[list[int], list[int]]:
    """The dimensions that need a complex transform of their own, and those that a real one takes along."""
    dims = _needed(x, dims)
    return dims[: 1 - _GREATEST_RANK], dims[1 - _GREATEST_RANK :]


@complex_rule(aten._fft_c2c, meta=False)
def complex_to_complex(z: Value, dims: Sequence[int], mode: int, forward: bool) -> Value:
    dims = _checked_dims(z, dims)
    return _normalized(_complex_transform(z, dims, not forward), mode, z.count(dims))


@rule(aten._fft_r2c, meta=False)
def real_to_complex(x: Value, dims: Sequence[int], mode: int, onesided: bool) -> Value:
    require(x.dtype.is_floating_point, "it takes real numbers")
    *others, last = _checked_dims(x, dims)
    length, count = x.shape[last], x.count(dims)
    if length == 1:
        return complex_to_complex(x.to(x.dtype.to_complex()), others, mode, True)
    separate, joint = _split(x, others)
    z = _complex_transform(_transform("r2c", x, [*joint, last], length // 2 + 1), separate, False)
    if not onesided and length > 2:
        missing = (length - 1) // 2
        z = concatenate([z, _mirrored(z.slice(last, missing, missing, -1), others)], last)
    return _normalized(z, mode, count)


def _hermitian(z: Value, others: Sequence[int], last: int, length: int) -> Value:
    """`z` less the part that adds only to the imaginary part of its inverse, which PyTorch ignores and cuFFT forbids.

    Only the zero frequency along `last` has such a part, and the highest one if `length` is even.
    """
    step = length // 2
    edges = z.slice(last, 0, 2 - length % 2, step)
    if _needed(z, others):
        edges = from_pairs(pairs_of(edges) * 0.5 + pairs_of(_mirrored(edges, others)) * 0.5)
    else:
        edges = parts_of(edges)[0].to(z.dtype)
    return update_slice(z, edges, [0] * z.rank, [step if d == last else 1 for d in range(z.rank)])


@complex_rule(aten._fft_c2r, meta=False)
def complex_to_real(z: Value, dims: Sequence[int], mode: int, length: int) -> Value:
    *others, last = _checked_dims(z, dims)
    require(length > 0 and length // 2 < z.shape[last], "the spectrum is too short")
    z, count = z.slice(last, 0, length // 2 + 1), math.prod(z.shape[d] for d in others) * length
    if length == 1:
        return _normalized(parts_of(_complex_transform(z, others, True))[0], mode, count)
    separate, joint = _split(z, others)
    z = _hermitian(_complex_transform(z, separate, True), joint, last, length)
    return _normalized(_transform("c2r", z, [*joint, last], length), mode, count)
