"""Corrects the strides of results where PyTorch's meta kernels differ from its CPU kernels, on which callers rely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import compute_elementwise_output_strides, suggest_memory_format

from tarry.lowering.schema import Op, aten

# Gives a tensor of a result's shape the right strides, from the op's arguments.
Layout = Callable[[Sequence[Any], Tensor], Tensor]


def _contiguous(_: Sequence[Any], result: Tensor) -> Tensor:
    return result.new_empty(result.shape)


def _in_format_of(*positions: int) -> Layout:
    """Channels-last if one of these arguments is so, and otherwise contiguous."""

    def layout(arguments: Sequence[Any], result: Tensor) -> Tensor:
        formats = {suggest_memory_format(arguments[p]) for p in positions if arguments[p].dim() == result.dim()}
        formats.discard(torch.contiguous_format)
        return torch.empty_like(result, memory_format=formats.pop() if formats else torch.contiguous_format)

    return layout


def _elementwise(*positions: int) -> Layout:
    """The strides that an elementwise op on these arguments gives. An earlier argument takes precedence."""

    def layout(arguments: Sequence[Any], result: Tensor) -> Tensor:
        tensors = [arguments[p] for p in positions if isinstance(arguments[p], Tensor)]
        if not tensors or torch.broadcast_shapes(*(x.shape for x in tensors)) != result.shape:  # A reduced loss.
            return result
        strides = compute_elementwise_output_strides(*(x.expand(result.shape) for x in tensors))
        return result.new_empty_strided(result.shape, strides)

    return layout


def _convolution(image: int, weight: int) -> Layout:
    def layout(arguments: Sequence[Any], result: Tensor) -> Tensor:
        if result.dim() == 3:  # The CPU makes the input contiguous, and convolves in two dimensions.
            return _in_format_of(0)([arguments[weight].unsqueeze(2)], result.unsqueeze(2)).squeeze(2)
        if result.dim() == 5 and result.dtype == torch.float64:  # Channels-last 3D needs oneDNN, which has no float64.
            return _contiguous(arguments, result)
        return _in_format_of(image, weight)(arguments, result)

    return layout


def _index(arguments: Sequence[Any], result: Tensor) -> Tensor:
    """Elementwise, over the dimensions that are not indexed and then over the indices."""
    x, indices = arguments
    given = {d: index for d, index in enumerate(indices) if index is not None}
    if all(index.is_contiguous() for index in given.values()):
        return result
    others = [x.stride(d) for d in range(x.dim()) if d not in given]
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    source = x.new_empty_strided(result.shape, [*others[:first], *[0] * (result.dim() - len(others)), *others[first:]])
    operands = [source, *(index[(..., *[None] * (len(others) - first))] for index in given.values())]
    return _elementwise(*range(len(operands)))(operands, result)


def _roll(arguments: Sequence[Any], result: Tensor) -> Tensor:
    """The CPU concatenates two slices for each dimension, of the flattened tensor if none is given."""
    x, shifts, dims = arguments
    if not x.numel():
        return result
    if not dims:
        return _contiguous(arguments, result)
    for shift, dim in zip(shifts, dims, strict=True):
        start = -shift % x.shape[dim]
        x = torch.cat([x.narrow(dim, start, x.shape[dim] - start), x.narrow(dim, 0, start)], dim)
    return x


def _transformed(x: Tensor, dims: Sequence[int], like: Tensor, keeps_last: bool = False) -> Tensor:
    """The CPU's FFT puts `dims` innermost. It keeps the order that those have in `x`, and that of the others."""
    dims = [d % x.dim() for d in dims]
    order = sorted(range(x.dim()), key=lambda d: (keeps_last and d == dims[-1], d in dims, -x.stride()[d]))
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device)


def _fft_to_real(arguments: Sequence[Any], result: Tensor) -> Tensor:
    """The CPU first transforms all dimensions but the last."""
    x, dims = arguments[:2]
    return _transformed(_transformed(x, dims[:-1], x), dims[-1:], result)


_PADS = [f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (2, 3)]
_LAYOUTS: dict[str, Layout] = {
    name: layout
    for names, layout in (
        (
            """_log_softmax_backward_data glu_backward isin log_sigmoid_forward mse_loss_backward
            native_layer_norm_backward nll_loss2d_forward normal poisson pow.Scalar rrelu_with_noise""",
            _contiguous,
        ),
        (
            """_batch_norm_with_update _native_batch_norm_legit channel_shuffle max_unpool2d native_batch_norm
            native_group_norm pixel_shuffle pixel_unshuffle """
            + " ".join(_PADS),
            _in_format_of(0),
        ),
        (
            "batch_norm_backward native_batch_norm_backward native_group_norm_backward "
            + " ".join(f"{name}_backward" for name in _PADS),
            _in_format_of(1),
        ),
        (
            """complex copysign div floor_divide hardswish_backward hardtanh_backward heaviside logaddexp logical_and
            logical_or logical_xor logit_backward native_dropout_backward polar special_xlog1py xlogy""",
            _elementwise(0, 1),
        ),
        ("_fft_c2c", lambda arguments, result: _transformed(arguments[0], arguments[1], result)),
        ("_fft_c2r", _fft_to_real),
        ("_fft_r2c", lambda arguments, result: _transformed(arguments[0], arguments[1], result, keeps_last=True)),
        ("angle", lambda arguments, result: _contiguous(arguments, result) if arguments[0].is_complex() else result),
        ("binary_cross_entropy", _elementwise(0)),
        ("binary_cross_entropy_backward", _elementwise(1)),
        ("convolution", _convolution(0, 1)),
        ("convolution_backward", _convolution(1, 2)),
        ("index.Tensor", _index),
        ("roll", _roll),
    )
    for name in names.split()
}
_BATCH_NORMS = (aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
# For each of these ops, a result that is column-major if it holds matrices.
_COLUMN_MAJOR = {aten._linalg_svd.default: 2, aten.geqrf.default: 0, aten.linalg_lstsq.default: 0}


def correct(op: Op, arguments: Sequence[Any], results: list[Any]) -> list[Any]:
    """`results` as the CPU's kernel would lay them out. All tensors are meta tensors."""
    if op in _BATCH_NORMS and not arguments[5]:  # In evaluation, the CPU saves no statistics.
        results = [results[0], *(saved.new_empty(0) for saved in results[1:])]
    if (at := _COLUMN_MAJOR.get(op)) is not None and results[at].dim() == arguments[0].dim():
        results = [*results[:at], _contiguous(arguments, results[at].mT).mT, *results[at + 1 :]]
    layout = _LAYOUTS.get(op.__name__) or _LAYOUTS.get(op.overloadpacket.__name__)
    if layout is None or op.namespace != "aten":
        return results
    return [result if result is None or result.dim() < 2 else layout(arguments, result) for result in results]


def resized_output(op: Op, result: Tensor, dtype: torch.dtype) -> Tensor:
    """What the CPU makes of an `out` tensor that lacks the shape of `result`. `op` is the functional variant."""
    is_copied = op.__name__.startswith("_fft_")
    return result.new_empty(result.shape, dtype=dtype) if is_copied else torch.empty_like(result, dtype=dtype)
