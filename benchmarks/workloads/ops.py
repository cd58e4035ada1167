"""The common ops and layers, each at a small and a large size. Few of the sizes are multiples of a vector."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A shape stands for normal numbers, whose gradient is taken. A function makes a tensor that has no gradient.
Input = tuple[int, ...] | Callable[[], Tensor]


class Op:
    """A function or a layer, and its inputs. A `partial` of a layer's class is built when it is needed."""

    def __init__(self, function: Callable[..., Any], *inputs: Input, backward: bool = True, random: bool = False):
        self.function, self.inputs, self.backward, self.random = function, inputs, backward, random

    def build(self) -> Callable[..., Any]:
        is_layer = isinstance(self.function, partial) and isinstance(self.function.func, type)
        return self.function() if is_layer else self.function

    def draw(self) -> list[tuple[Tensor, bool]]:
        """New inputs, each with whether it has a gradient."""
        return [(x(), False) if callable(x) else (torch.randn(x), True) for x in self.inputs]


def _below(limit: int, *shape: int) -> Callable[[], Tensor]:
    return partial(torch.randint, limit, shape)


def _positive_definite(side: int) -> Tensor:
    factor = torch.randn(side, side)
    return factor @ factor.T / side + torch.eye(side)


def _elementwise(x: tuple[int, int]) -> dict[str, Op]:
    return {
        "add": Op(torch.add, x, x),
        "add_broadcast": Op(torch.add, x, x[1:]),
        "mul_column": Op(torch.mul, x, (x[0], 1)),
        "div": Op(lambda a, b: a / (b * b + 1), x, x),
        "where": Op(lambda a, b: torch.where(a > b, a, 0.1 * b), x, x),
        "clamp": Op(lambda a: a.clamp(-1, 1), x),
        "relu": Op(F.relu, x),
        "gelu": Op(F.gelu, x),
        "silu": Op(F.silu, x),
        "sigmoid": Op(torch.sigmoid, x),
        "tanh": Op(torch.tanh, x),
        "softplus": Op(F.softplus, x),
        "mish": Op(F.mish, x),
        "elu": Op(F.elu, x),
        "exp": Op(torch.exp, x),
        "log": Op(lambda a: (a.abs() + 1).log(), x),
        "pow": Op(lambda a: (a.abs() + 1) ** 1.7, x),
        "sin": Op(torch.sin, x),
        "atan2": Op(torch.atan2, x, x),
        "to_bfloat16": Op(lambda a: a.bfloat16(), x, backward=False),
        "dropout": Op(partial(F.dropout, p=0.1), x, random=True),
        "randn": Op(torch.randn_like, x, backward=False, random=True),
    }


def _reductions(x: tuple[int, int]) -> dict[str, Op]:
    rows, columns = x
    return {
        "sum": Op(lambda a: a.abs().sum(), x),
        "sum_rows": Op(lambda a: a.sum(1), x),
        "sum_columns": Op(lambda a: a.sum(0), x),
        "sum_triples": Op(lambda a: a.sum(1), (rows * columns // 3, 3)),
        "var": Op(lambda a: a.var(1), x),
        "var_columns": Op(lambda a: a.var(0), x),
        "norm": Op(lambda a: a.norm(dim=1), x),
        "amax": Op(lambda a: a.amax(1), x),
        "max": Op(lambda a: a.max(1), x),
        "argmax": Op(lambda a: a.argmax(1), x, backward=False),
        "any": Op(lambda a: (a > 3).any(1), x, backward=False),
        "logsumexp": Op(lambda a: a.logsumexp(1), x),
        "softmax": Op(lambda a: a.softmax(1), x),
        "softmax_columns": Op(lambda a: a.softmax(0), x),
        "log_softmax": Op(lambda a: a.log_softmax(1), x),
        "cumsum": Op(lambda a: a.cumsum(1), x),
        "cumsum_columns": Op(lambda a: a.cumsum(0), x),
        "sort": Op(lambda a: a.sort(dim=1, stable=True), (rows // 4, columns)),
        "topk": Op(lambda a: a.topk(7), x),
        "median": Op(lambda a: a.median(1).values, (rows // 4, columns), backward=False),
        "searchsorted": Op(
            torch.searchsorted, partial(torch.linspace, -3, 3, columns), (rows // 8, columns), backward=False
        ),
    }


def _losses(x: tuple[int, int]) -> dict[str, Op]:
    rows, columns = x
    return {
        "cross_entropy": Op(F.cross_entropy, x, _below(columns, rows)),
        "cross_entropy_smoothed": Op(partial(F.cross_entropy, label_smoothing=0.1), x, _below(columns, rows)),
        "cross_entropy_pixels": Op(
            F.cross_entropy, (3, 21, rows // 9, columns // 7), _below(21, 3, rows // 9, columns // 7)
        ),
        "bce_with_logits": Op(F.binary_cross_entropy_with_logits, x, partial(torch.rand, x)),
        "mse_loss": Op(F.mse_loss, x, x),
        "smooth_l1_loss": Op(F.smooth_l1_loss, x, x),
        "kl_div": Op(partial(F.kl_div, reduction="batchmean"), x, partial(torch.rand, x)),
        "cosine_similarity": Op(F.cosine_similarity, x, x),
    }


def _movement(x: tuple[int, int], image: tuple[int, int, int, int]) -> dict[str, Op]:
    rows, columns = x
    return {
        "clone": Op(torch.clone, x, backward=False),
        "transpose": Op(lambda a: a.T.contiguous(), x, backward=False),
        "to_channels_last": Op(lambda a: a.permute(0, 2, 3, 1).contiguous(), image, backward=False),
        "cat_rows": Op(lambda *parts: torch.cat(parts), x, x),
        "cat_columns": Op(lambda *parts: torch.cat(parts, 1), x, (rows, 5), x),
        "stack_last": Op(lambda *parts: torch.stack(parts, -1), x, x, x),
        "slice": Op(lambda a: a[1:, ::2].contiguous(), x),
        "flip": Op(lambda a: a.flip(1), x),
        "roll": Op(lambda a: a.roll(3, 1), x),
        "repeat": Op(lambda a: a.repeat(2, 3), (rows // 2, columns // 3)),
        "tril": Op(torch.tril, x),
        "pad": Op(lambda a: F.pad(a, (1, 2, 2, 1)), image),
        "pad_reflect": Op(lambda a: F.pad(a, (2, 2, 2, 2), "reflect"), image),
        "pixel_shuffle": Op(lambda a: F.pixel_shuffle(a, 2), (image[0], image[1] // 4 * 4, *image[2:])),
        "unfold": Op(lambda a: F.unfold(a, 3), (1, *image[1:])),
        "embedding": Op(partial(nn.Embedding, 7 * rows, columns // 4), _below(7 * rows, 4, rows)),
        "embedding_bag": Op(partial(nn.EmbeddingBag, 7 * rows, columns // 4), _below(7 * rows, rows, 11)),
        "index_rows": Op(lambda a, i: a[i], x, _below(rows, rows)),
        "index_columns": Op(lambda a, i: a.index_select(1, i), x, _below(columns, columns)),
        "gather": Op(lambda a, i: a.gather(1, i), x, _below(columns, rows, columns // 2)),
        "index_add": Op(lambda a, i, b: a.index_add(0, i, b), x, _below(rows, rows), x),
        "scatter_add": Op(lambda a, i, b: a.scatter_add(1, i, b), x, _below(columns, *x), x),
        "masked_fill": Op(lambda a, b: a.masked_fill(b, 0), x, lambda: torch.rand(x) < 0.3),
        "one_hot": Op(lambda i: F.one_hot(i, columns), _below(columns, rows), backward=False),
    }


def _images(x: tuple[int, int, int, int]) -> dict[str, Op]:
    batch, channels, height, width = x
    few = (batch // 3, channels, height, width)
    enlarged = partial(F.interpolate, size=(height * 5 // 3, width * 7 // 4))
    return {
        "max_pool1d": Op(partial(nn.MaxPool1d, 2), (batch, channels, height * width)),
        "max_pool2d": Op(partial(nn.MaxPool2d, 2), x),
        "max_pool2d_padded": Op(partial(nn.MaxPool2d, 3, 2, 1), x),
        "max_pool3d": Op(partial(nn.MaxPool3d, 2), (batch, 2, channels // 2, height, width)),
        "avg_pool2d": Op(partial(nn.AvgPool2d, 2), x),
        "avg_pool2d_padded": Op(partial(nn.AvgPool2d, 3, 1, 1), x),
        "global_avg_pool": Op(partial(nn.AdaptiveAvgPool2d, 1), x),
        "adaptive_avg_pool": Op(partial(nn.AdaptiveAvgPool2d, 7), x),
        "adaptive_max_pool": Op(partial(nn.AdaptiveMaxPool2d, 5), x),
        "nearest_twice": Op(partial(nn.Upsample, scale_factor=2), few),
        "nearest": Op(enlarged, few),
        "bilinear_twice": Op(partial(nn.Upsample, scale_factor=2, mode="bilinear"), few),
        "bilinear": Op(partial(enlarged, mode="bilinear"), few),
        "bicubic": Op(partial(enlarged, mode="bicubic"), (1, *x[1:])),
        "grid_sample": Op(
            lambda a, at: F.grid_sample(a, at, align_corners=False),
            few,
            lambda: 2 * torch.rand(few[0], height, width, 2) - 1,
        ),
        "batch_norm2d": Op(partial(nn.BatchNorm2d, channels), x),
        "batch_norm1d": Op(partial(nn.BatchNorm1d, channels), (batch * height * width, channels)),
        "group_norm": Op(partial(nn.GroupNorm, 2, channels), x),
        "instance_norm": Op(partial(nn.InstanceNorm2d, channels, affine=True), x),
        "layer_norm": Op(partial(nn.LayerNorm, 5 * width), (batch, channels * height // 5, 5 * width)),
        "rms_norm": Op(partial(nn.RMSNorm, 5 * width), (batch, channels * height // 5, 5 * width)),
    }


def _convolutions(x: tuple[int, int, int, int]) -> dict[str, Op]:
    batch, channels, height, width = x
    x, volume = (batch // 3, *x[1:]), (1, channels, 7, height // 2, width // 2)
    flat, solid = partial(nn.Conv2d, channels), partial(nn.Conv3d, channels)
    return {
        "conv1d": Op(partial(nn.Conv1d, channels, channels + 3, 5, padding=2), (x[0], channels, height * width)),
        "conv2d": Op(partial(flat, channels + 3, 3, padding=1), x),
        "conv2d_pointwise": Op(partial(flat, 2 * channels + 1, 1), x),
        "conv2d_strided": Op(partial(flat, channels + 3, 3, 2, 1), x),
        "conv2d_stem": Op(partial(nn.Conv2d, 3, channels, 7, 2, 3), (x[0], 3, 3 * height, 3 * width)),
        "conv2d_depthwise": Op(partial(flat, channels, 5, padding=2, groups=channels), x),
        "conv2d_grouped": Op(partial(flat, channels, 3, padding=1, groups=2), x),
        "conv2d_dilated": Op(partial(flat, channels, 3, padding=2, dilation=2), x),
        "conv2d_transposed": Op(partial(nn.ConvTranspose2d, channels, channels // 2, 4, 2, 1), x),
        "conv3d": Op(partial(solid, channels // 2, 3, padding=1), volume),
        "conv3d_grouped": Op(partial(solid, channels, 3, padding=1, groups=2), volume),
        "conv3d_dilated": Op(partial(solid, channels // 2, 3, padding=2, dilation=2), volume),
        "conv3d_transposed": Op(partial(nn.ConvTranspose3d, channels, channels // 4, 3, 2, 1), volume),
    }


def _sequences(batch: int, length: int, width: int) -> dict[str, Op]:
    x, heads = (batch, length, width), (batch, 3, 2 * length, 8 * (width // 40 + 1))
    return {
        "linear": Op(partial(nn.Linear, width, 3 * width + 1), x),
        "linear_one_row": Op(partial(nn.Linear, 5 * width, 7 * width), (1, 5 * width)),
        "matmul": Op(torch.matmul, (2 * width, 3 * width + 1), (3 * width + 1, 2 * width + 3)),
        "bmm": Op(torch.bmm, x, (batch, width, length)),
        "attention": Op(F.scaled_dot_product_attention, heads, heads, heads),
        "attention_causal": Op(partial(F.scaled_dot_product_attention, is_causal=True), heads, heads, heads),
        "encoder_layer": Op(partial(nn.TransformerEncoderLayer, width, 2, 3 * width, 0, "gelu", batch_first=True), x),
        "lstm": Op(partial(nn.LSTM, width, width + 3, batch_first=True), x),
        "lstm_one_row": Op(partial(nn.LSTM, width, width + 3), (length, 1, width)),
        "lstm_both_ways": Op(partial(nn.LSTM, width, width // 2, 2, bidirectional=True), (length // 2, batch, width)),
        "lstm_cell": Op(partial(nn.LSTMCell, width, width + 3), (batch, width)),
        "gru": Op(partial(nn.GRU, width, width + 3, batch_first=True), x),
        "rnn": Op(partial(nn.RNN, width, width + 3, batch_first=True), x),
        "cdist": Op(torch.cdist, (batch * length, 7), (width, 7), backward=False),
        "cholesky": Op(lambda a: torch.linalg.cholesky_ex(a).L, partial(_positive_definite, 2 * width), backward=False),
        "solve": Op(
            lambda a, b: torch.linalg.solve_ex(a, b).result, partial(_positive_definite, 2 * width), (2 * width, 9)
        ),
    }


def _transforms(rows: int, power: int, odd: int) -> dict[str, Op]:
    """`power` is a power of two, as most signals' lengths are."""

    def convolve(signal: Tensor, taps: Tensor) -> Tensor:
        spectra = (torch.fft.rfft(x, 2 * power) for x in (signal, taps))
        return torch.fft.irfft(torch.mul(*spectra))[..., :power]

    side = power // 8
    return {
        "rfft": Op(torch.fft.rfft, (rows, power)),
        "rfft_odd": Op(torch.fft.rfft, (rows, odd)),
        "irfft": Op(lambda pairs: torch.fft.irfft(torch.view_as_complex(pairs)), (rows, power // 2 + 1, 2)),
        "fft": Op(lambda pairs: torch.fft.fft(torch.view_as_complex(pairs)), (rows, power, 2)),
        "rfft2": Op(torch.fft.rfft2, (rows // 9 + 1, side, side)),
        "fft2_real_part": Op(lambda x: torch.fft.fft2(x).real.contiguous(), (rows // 30 + 1, side, 3 * side)),
        "fft_convolution": Op(convolve, (3, rows // 6, power), (rows // 6, power)),
        "complex_product": Op(
            lambda a, b: torch.view_as_complex(a) * torch.view_as_complex(b), (rows, odd, 2), (rows, odd, 2)
        ),
    }


def ops(large: bool) -> dict[str, Op]:
    matrix, image = ((1231, 1013), (9, 46, 57, 61)) if large else ((37, 53), (3, 6, 13, 11))
    return {
        **_elementwise(matrix),
        **_reductions(matrix),
        **_losses(matrix),
        **_movement(matrix, image),
        **_images(image),
        **_convolutions(image),
        **_sequences(*((19, 53, 202) if large else (3, 11, 22))),
        **_transforms(*((613, 1024, 1001) if large else (13, 128, 75))),
    }
