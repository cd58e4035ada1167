"""Samples that PyTorch's suites lack: layers at sizes that reach the libraries, awkward indices, and edge rules."""

import dataclasses
import functools
import math
import operator

import torch
from sample import Sample
from torch import nn
from torch.nn import functional as F

FAMILIES = {}
EDGES = {}

_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def _entry(suite, is_invalid=False):
    """Registers a generator of calls, each a function and its arguments. It is given a maker of random tensors."""

    def register(calls):
        def samples(dtype):
            def random(*shape):
                return torch.randn(shape).to(dtype).requires_grad_()

            for function, *args in calls(random):
                if isinstance(function, nn.Module):
                    function, args = operator.call, (function.to(dtype), *args)
                yield dataclasses.replace(Sample.of(function, *args), is_invalid=is_invalid)

        suite[calls.__name__] = samples

    return register


family, edge, mistake = _entry(FAMILIES), _entry(EDGES), _entry(EDGES, is_invalid=True)


@family
def convolution(random):
    yield nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), random(3, 4, 11)
    yield nn.Conv2d(4, 8, (3, 2), stride=(1, 2), padding=(1, 0), dilation=(2, 1), groups=2), random(3, 4, 7, 6)
    yield nn.Conv2d(5, 5, 3, padding="same", groups=5, padding_mode="reflect"), random(2, 5, 6, 5)
    yield nn.Conv3d(4, 6, (2, 3, 2), stride=(2, 1, 1), padding=1, dilation=(1, 1, 2), groups=2), random(2, 4, 4, 5, 5)


@family
def transposed_convolution(random):
    yield nn.ConvTranspose1d(4, 6, 3, output_padding=1, dilation=2), random(3, 4, 5)
    yield nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=(1, 0), groups=2), random(3, 4, 4, 5)
    yield nn.ConvTranspose3d(4, 2, 2, stride=(2, 1, 2), dilation=(1, 2, 1), groups=2), random(2, 4, 2, 3, 3)


@family
def pooling(random):
    yield nn.MaxPool1d(3, 2, 1, dilation=2, return_indices=True), random(3, 2, 12)
    yield nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), random(3, 2, 8, 7)
    yield nn.MaxPool3d(2), random(3, 2, 4, 5, 4)
    yield nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), random(3, 2, 8, 7)
    yield nn.AvgPool3d(2, 1), random(3, 2, 3, 4, 3)
    yield nn.AdaptiveAvgPool2d((3, 2)), random(3, 2, 7, 6)
    yield nn.AdaptiveMaxPool2d((3, 4), return_indices=True), random(3, 2, 7, 6)


@family
def upsampling(random):
    yield nn.Upsample(scale_factor=2), random(3, 2, 3, 4)
    yield nn.Upsample(size=8, mode="nearest-exact"), random(3, 2, 5)
    yield nn.Upsample(scale_factor=1.5, mode="bilinear"), random(3, 2, 4, 5)
    yield nn.Upsample(size=(7, 3), mode="bicubic", align_corners=True), random(3, 2, 4, 5)
    yield nn.Upsample(size=(3, 5, 4), mode="trilinear"), random(3, 2, 2, 3, 3)
    yield functools.partial(F.grid_sample, align_corners=False), random(3, 2, 4, 5), random(3, 3, 2, 2)


_REPEATED = torch.tensor([3, 0, 3, 3, 1, 0])
_NEGATIVE = torch.tensor([-1, 4, -5, 0, -1, 2])  # In a dimension of 5, these also repeat.
_EACH = torch.tensor([[3, 0, 3], [3, 1, 3], [0, 1, 4], [3, 3, 3]])


@family
def gathering(random):
    yield (lambda x, i: x[i]), random(5, 3), _NEGATIVE
    yield (lambda x, i, j: x[i[:, None], :, j]), random(5, 3, 4), _NEGATIVE, _REPEATED.int()
    yield torch.index_select, random(3, 5), 1, _REPEATED
    yield torch.gather, random(5, 3), 0, _EACH
    yield torch.take, random(5, 3), _NEGATIVE


@family
def scattering(random):
    yield (lambda x, i, y: x.index_put((i,), y, accumulate=True)), random(5, 3), _NEGATIVE, random(6, 3)
    yield (lambda x, i, y: x.index_put((i,), y)), random(5, 3), _NEGATIVE, random(3)
    yield functools.partial(torch.put, accumulate=True), random(5, 3), _NEGATIVE, random(6)
    yield torch.index_fill, random(3, 5), 1, _NEGATIVE, 2.5
    yield functools.partial(torch.index_add, alpha=2), random(5, 3), 0, _REPEATED, random(6, 3)
    yield torch.index_copy, random(5, 3), 0, torch.tensor([4, 0, 2]), random(3, 3)
    yield torch.scatter_add, random(5, 3), 0, _EACH, random(4, 3)
    yield torch.masked_scatter, random(4, 3), _EACH == 3, random(9)


@family
def scattered_reduction(random):
    for reduction, include_self in (("mean", False), ("amax", False), ("amin", True), ("prod", True)):
        options = {"reduce": reduction, "include_self": include_self}
        yield functools.partial(torch.scatter_reduce, **options), random(5, 3), 0, _EACH, random(4, 3)
        yield functools.partial(torch.index_reduce, **options), random(5, 3), 0, _REPEATED, random(6, 3)


@family
def segments_and_patches(random):
    for reduction in ("mean", "max", "prod"):
        yield (lambda x, r, n: torch.segment_reduce(x, r, lengths=n)), random(7, 3), reduction, torch.tensor([2, 0, 5])
    yield nn.Sequential(nn.Unfold(3, 2, 1, 2), nn.Fold((7, 6), 3, 2, 1, 2)), random(3, 2, 7, 6)
    yield (lambda x: x.roll((2, -1), (0, 1)).unfold(1, 3, 2)), random(3, 7)


@family
def embedding(random):
    yield nn.Embedding(5, 4, padding_idx=1, scale_grad_by_freq=True), _EACH
    yield nn.Embedding(5, 4, max_norm=1.5), _EACH
    for mode in ("mean", "max"):
        yield nn.EmbeddingBag(5, 4, mode=mode, padding_idx=1), _REPEATED, torch.tensor([0, 2, 2, 5])
    yield nn.EmbeddingBag(5, 4, mode="sum"), _EACH, None, random(4, 3)


@family
def recurrence(random):
    yield nn.LSTM(4, 5, num_layers=2, bidirectional=True), random(3, 3, 4)
    yield nn.GRU(4, 5, batch_first=True), random(3, 3, 4), random(1, 3, 5)
    yield nn.RNN(4, 5, nonlinearity="relu"), random(3, 3, 4)


@family
def attention(random):
    attend = F.scaled_dot_product_attention
    yield functools.partial(attend, is_causal=True), random(3, 2, 5, 8), random(3, 2, 5, 8), random(3, 2, 5, 8)
    mask = torch.arange(6) < torch.tensor([[0], [2], [6], [5], [1]])  # The first query sees nothing.
    yield functools.partial(attend, enable_gqa=True), random(3, 4, 5, 8), random(3, 2, 6, 8), random(3, 2, 6, 8), mask
    yield nn.MultiheadAttention(8, 2), random(4, 3, 8), random(6, 3, 8), random(6, 3, 8), mask[1:4]


def _numbers(dtype):
    return torch.tensor([3, 100, 1, 7] if dtype == torch.uint8 else [3, -100, 1, -7.5]).to(dtype)


@edge
def promotion(_):
    """With a vector, a 0-d tensor on the device, one on the host, and a number."""

    def mix(x, vectors):
        others = [*vectors, *(v[0] for v in vectors), *(_numbers(dtype)[0] for dtype in _DTYPES), True, 3, 2.5]
        functions = (torch.add, torch.true_divide, torch.lt, functools.partial(torch.where, x > 1))
        return [function(x, other) for function in functions for other in others], [torch.cat([x, v]) for v in vectors]

    for dtype in _DTYPES:
        yield mix, _numbers(dtype), [*map(_numbers, _DTYPES)]


@edge
def large_numbers_with_small_dtypes(_):
    """A number keeps its precision until it has been used."""
    for dtype in (torch.float16, torch.bfloat16):
        yield (lambda x: (x * 1e5, x / 1e5, x.add(x, alpha=300.7))), torch.tensor([1e-3, 0.25, -0.5], dtype=dtype)
    yield (lambda x: (x + 300, x * -1, x == 256, x < -1, x > 2.5)), torch.tensor([0, 3, 255], dtype=torch.uint8)
    yield (lambda x: (x + 1, x * 3, x == 2**62 + 1, x // 3, x.sum())), torch.tensor([2**62, 2**62 + 1, -(2**61)])


@edge
def integer_division(_):
    def divide(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // 3, a % -3, 100 // b

    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        yield divide, torch.tensor([[7], [-7], [6], [0], [127]]).to(dtype), torch.tensor([2, -2, 3, -1, 1]).to(dtype)


@edge
def ties(random):
    """The first position wins, and takes the gradient. Where there is no position, the gradient is shared."""
    x = (random(3, 2, 4, 70).detach() > 0).float().requires_grad_()
    for function in (torch.max, torch.min, torch.amax, torch.argmax, torch.argmin, torch.cummax, torch.cummin):
        yield functools.partial(function, dim=0), x
        yield functools.partial(function, dim=-1), x
    yield (lambda x: (x.max(), x.argmax(), x.maximum(x.flip(0)), x.clamp(0, 1), x.relu())), x
    yield nn.MaxPool2d(3, 2, 1, return_indices=True), x


@edge
def nan_and_infinity(_):
    nan, inf = math.nan, math.inf
    x = torch.tensor([[1, nan, 3, 0], [-inf, -inf, -inf, -inf], [inf, 2, -inf, 0], [-inf, 0, 1, 2]])
    for function in (torch.max, torch.min, torch.cummax, torch.cumsum, torch.softmax, torch.log_softmax):
        yield function, x, 1
    yield (lambda x: (x.logsumexp(1), x.logcumsumexp(1), x.norm(dim=1), x.nansum(1))), x
    yield (lambda x: (x.relu(), x.clamp(-1, 1), x.clamp(nan, 1), x * 0, x - x, x == x, x.nan_to_num())), x
    yield (lambda x: (x @ torch.zeros_like(x), x.addmm(x.isnan().float(), x.isinf().float(), beta=0))), x
    yield nn.MaxPool1d(2, return_indices=True), x


@edge
def empty_tensors(random):
    yield (lambda x: (x.sum(), x.mean(), x.prod(0), x.amax(1), x.cumsum(0), x.softmax(0), x.logsumexp(0))), random(0, 3)
    yield (lambda x: (x.any(), x.all(0), x.argmax(1), x.var(0))), random(0, 3).detach()
    yield torch.mm, random(2, 0), random(0, 3)
    yield (lambda x, i: (x[i], x.index_add(0, i, x[:0]), torch.cat([x[:0], x]))), random(5, 3), _REPEATED[:0]
    yield F.cross_entropy, random(0, 3), _REPEATED[:0]
    layers = nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(16), nn.Linear(16, 2)
    yield nn.Sequential(*layers), random(0, 2, 6, 6)
    yield nn.BatchNorm1d(3), random(0, 3)


@edge
def zero_dimensional_tensors(random):
    yield (lambda x: (x.sum(0), x.mean(-1), x.max(0), x.cumsum(0), x.softmax(0), x.flip(0), x[None], x[...])), random()
    yield (
        (lambda x, i: (x[i], x.index_select(0, i), x.index_fill(0, i, 1), x[0].gather(0, i * 0))),
        random(5),
        _EACH[0, 0],
    )


@edge
def chebyshev_polynomials(_):
    """They change form at -1, 0 and 1."""
    x, degrees = torch.tensor([-3, -1, -0.5, 0, 0.5, 1, 1.5]), torch.tensor([[-1], [0], [1], [2.5], [7]])
    for name in (f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"):
        yield getattr(torch.special, name), x, degrees


@edge
def results_written_through_a_hidden_view(random):
    """`kron` writes to `_unsafe_view(out)`, which aliases though its schema does not say so."""
    yield (lambda a, b: torch.kron(a, b, out=a.new_empty(0))), random(2, 3).detach(), random(3, 2).detach()


@edge
def rows_with_little_spread(_):
    yield nn.LayerNorm(2), torch.tensor([[-6.7775302, -6.9422102], [3.1, 3.2]], requires_grad=True)


@edge
def long_sums(_):
    """A running float32 total would stall, or drift."""
    tenths = torch.full([1 << 20], 0.1)
    yield (lambda x: (x.sum(), x.mean(), x.norm(), x.cumsum(0), x.view(-1, 2).sum(0), x @ x)), tenths
    for dtype in (torch.float16, torch.bfloat16):
        yield (lambda x: (x.sum(), x.cumsum(0), x.softmax(0), x[None] @ x[:, None])), torch.ones(5000, dtype=dtype)
    yield (lambda x: (x.sum(), x.cumsum(0), x.bool().sum())), torch.full([300], 200, dtype=torch.uint8)


@mistake
def integers_over_zero(_):
    for function in (operator.floordiv, operator.mod, torch.fmod, functools.partial(torch.div, rounding_mode="trunc")):
        yield (lambda x, f=function: (f(x, 2), f(x, 0))), _REPEATED


@mistake
def indices_out_of_range(random):
    """Only indexing, `take`, `put` and `index_fill` count from the end."""
    x, rows = random(5, 3), random(2, 3)
    for index in map(torch.tensor, ([0, -1], [5, 0])):
        each = index[:, None].expand(2, 3)
        yield torch.index_select, x, 0, index
        yield torch.index_add, x, 0, index, rows
        yield torch.index_copy, x, 0, index, rows
        yield torch.gather, x, 0, each
        yield torch.scatter, x, 0, each, rows
        yield torch.scatter_reduce, x, 0, each, rows, "amax"
        yield F.embedding, index, x
        yield F.embedding_bag, index[None], x
        yield F.cross_entropy, rows, index
        yield F.one_hot, index, 5
    for index in map(torch.tensor, ([0, -6], [5, 0])):
        yield operator.getitem, x, index
        yield torch.index_put, x, (index,), rows
        yield torch.index_fill, x, 0, index, 1
        yield torch.take, x[:, 0], index
        yield torch.put, x[:, 0], index, rows[:, 0]
