"""Each op gives the CPU's values, gradients and strides, from a template that was traced for other sizes."""

import math
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from tarry.lowering import tracer

pytestmark = pytest.mark.usefixtures("no_fallbacks")


class Maker:
    """Makes the same operands on any device. `n` is a size, and `s` a scalar."""

    def __init__(self, device, n):
        self.device, self.n, self.s = device, n, n / 16
        self.leaves = []
        self._generator = torch.Generator().manual_seed(n)

    def __call__(self, *shape, dtype=torch.float32):
        values = torch.randn(shape, generator=self._generator).to(self.device, dtype)
        self.leaves.append(values.requires_grad_())
        return values

    def integers(self, low, end, *shape):
        return torch.randint(low, end, shape, generator=self._generator).to(self.device)

    def special(self):
        return torch.tensor([0.0, -0.0, 1.5, -2.5, 3.0, math.inf, -math.inf, math.nan] * self.n).to(self.device)


def batch_norm(t, training):
    mean, variance = t(3).detach(), t(3).detach().exp()
    return F.batch_norm(t(t.n, 3, 4, t.n), mean, variance, t(3), t(3), training, t.s, t.s), mean, variance


def in_place(t):
    x = t(t.n, 4).clone()
    x[1:, ::2].mul_(t.s).add_(t(2), alpha=t.s)
    x[x > 1] = t.s
    return x.t().sigmoid_()


def out_variants(t):
    x, values, positions = t(t.n, 4).detach(), torch.empty(0, device=t.device), t.integers(0, 1, 0)
    wider = torch.empty(t.n, 4, dtype=torch.float64, device=t.device)
    return torch.max(x, 1, out=(values, positions)), torch.add(x, t.s, out=wider)


CASES = {
    "arithmetic": lambda t: (t(t.n, 1) * t(4) - t.s) / (1 + t(t.n, 4).abs()) + 2 ** t(4) - t(t.n, 4) ** 3,
    "promotion": lambda t: [t.integers(0, 9, t.n) * t.s, t.integers(0, 9, t.n).byte() - t.n, t(t.n) + t(1).double()],
    "host_scalar": lambda t: t(t.n) * torch.tensor(t.s, dtype=torch.float64),
    "half": lambda t: [F.gelu(t(t.n, 4, dtype=d) * t.s).sum(1) for d in (torch.float16, torch.bfloat16)],
    "bools": lambda t: [f(t(t.n) > 0, t(t.n) < 0) for f in (torch.add, torch.mul, torch.logical_xor, torch.maximum)],
    "integer_division": lambda t: [
        f(t.integers(-20, 20, t.n, 9), divisor)
        for f in (torch.floor_divide, torch.remainder, torch.fmod, torch.div)
        for divisor in (t.n, -t.n)
    ],
    "special_values": lambda t: [
        *(f(t.special()) for f in (torch.sign, torch.signbit, torch.isinf, torch.relu, torch.round, torch.argmax)),
        *(f(t.special(), t.special()[:8, None]) for f in (torch.floor_divide, torch.remainder, torch.minimum)),
    ],
    "optimizer_ops": lambda t: t(t.n).addcmul(t(t.n), t(t.n), value=t.s).lerp(t(t.n), t.s).clamp(-t.s, t.s),
    "activations": lambda t: [f(t(t.n, 4)) for f in (F.relu, F.gelu, F.silu, torch.tanh, torch.sigmoid)],
    "gelu_tanh": lambda t: F.gelu(t(t.n), approximate="tanh"),
    "transposed": lambda t: t(t.n, 3, 4).permute(2, 0, 1).exp() + 1,
    "in_place": in_place,
    "out_variants": out_variants,
    "sums": lambda t: [t(t.n, 3, 4).sum((0, -1)), t(t.n, 3).mean(), (t(t.n) > 0).sum(), t(t.n, 3).cumsum(0)],
    "extremes": lambda t: [*t(t.n, 5).max(0), t(t.n, 5).amin(1), t.integers(0, 2, t.n, 5).argmax(1), t(t.n).min()],
    "moments": lambda t: [*torch.var_mean(t(t.n, 5), 0), t(t.n).std(), t(t.n, 3).norm(dim=1)],
    "empty": lambda t: [t(0, t.n).sum(0), t(t.n, 0) @ t(0, 3), torch.cat([t(0), t(t.n, 2)]), (t(0, t.n) > 0).all()],
    "softmax": lambda t: [t(t.n, 5).softmax(0), t(3, t.n).log_softmax(-1)],
    "layer_norm": lambda t: F.layer_norm(t(3, t.n, t.n), [t.n], t(t.n), t(t.n), eps=t.s),
    "batch_norm": lambda t: batch_norm(t, training=True),
    "batch_norm_evaluation": lambda t: batch_norm(t, training=False),
    "cross_entropy": lambda t: [
        F.cross_entropy(t(t.n, 3), t.integers(0, 3, t.n), t(3).detach().abs(), ignore_index=1),
        F.cross_entropy(t(2, 3, t.n, 4), t.integers(0, 3, 2, t.n, 4), reduction="none"),
    ],
    "binary_cross_entropy": lambda t: [
        F.binary_cross_entropy(t(t.n, 3).sigmoid(), t(t.n, 3).sigmoid(), t(3).detach().abs()),
        F.binary_cross_entropy(t.integers(0, 2, t.n).float(), t.integers(0, 2, t.n).float(), reduction="none"),
    ],
    "mse_loss": lambda t: F.mse_loss(t(t.n, 3), t(t.n, 3)),
    "products": lambda t: [F.linear(t(2, t.n, 4), t(3, 4), t(3)), t(2, t.n, 3) @ t(2, 3, 4), t(t.n, 3) @ t(3)],
    "attention": lambda t: F.scaled_dot_product_attention(*t(3, 2, 2, t.n, 4), is_causal=True),
    "convolution": lambda t: F.conv2d(t(2, 4, t.n, t.n + 2), t(6, 2, 3, 2), t(6), 2, 1, (1, 2), groups=2),
    "channels_last": lambda t: F.conv2d(t(2, t.n, t.n, 3).permute(0, 3, 1, 2), t(4, 3, 3, 3)).relu(),
    "transposed_convolution": lambda t: F.conv_transpose1d(t(2, 4, t.n), t(4, 3, 3), t(3), 2, 1, output_padding=1),
    "max_pool": lambda t: [
        *F.max_pool2d(t(2, 3, t.n, t.n), 3, 2, 1, return_indices=True),
        F.max_pool2d(t(3, t.n, t.n), 2),
        F.max_pool2d(t(3, t.n, t.n), 2, 3, dilation=2, ceil_mode=True),
    ],
    "avg_pool": lambda t: [F.avg_pool2d(t(2, t.n, t.n), 3, 2, 1, count_include_pad=c) for c in (True, False)],
    "embedding": lambda t: F.embedding(t.integers(0, 4, 3, t.n), t(t.n, 3), padding_idx=1),
    "index": lambda t: t(t.n, 3, 4)[t.integers(-t.n, t.n, 5, 1), :, t.integers(-4, 4, t.n)],
    "index_add": lambda t: t(2, t.n).index_add(1, t.integers(0, 3, 9), t(2, t.n).index_select(1, t.integers(0, 3, 9))),
    "gather": lambda t: t(t.n, 4).gather(1, t.integers(0, 4, t.n - 1, 6)),
    "movement": lambda t: [
        torch.cat(t(t.n, 4).chunk(2, 1)).flip(0),
        t(t.n, 3)[1:, 2].repeat(2, 3),
        t(t.n, t.n).tril(1),
    ],
    "pad": lambda t: F.pad(t(t.n, 4), (2, -1, 0, t.n), value=t.s),
    "factories": lambda t: [
        torch.arange(t.n, device=t.device),
        torch.arange(t.s, t.n, 0.5, device=t.device),
        torch.full((t.n,), t.s, device=t.device),
    ],
    # These have no rules.
    "decomposed_scalars": lambda t: [F.leaky_relu(t(t.n), t.s), F.softplus(t(t.n), t.s), F.elu(t(t.n), t.s)],
    "decomposed_sizes": lambda t: [F.group_norm(t(t.n, 4, t.n), 2), t(t.n, 3).logsumexp(0), t(t.n, 4).roll(1, 0)],
}


def tensors(tree):
    return [tree] if isinstance(tree, torch.Tensor) else [tensor for child in tree for tensor in tensors(child)]


def results_and_gradients(case, device, n):
    maker = Maker(device, n)
    results = tensors(case(maker))
    losses = [result.float().sin().sum() for result in results if result.requires_grad]
    gradients = torch.autograd.grad(losses, maker.leaves, allow_unused=True) if losses else ()
    return results, gradients


@pytest.mark.parametrize("name", CASES)
def test_an_op_agrees_with_the_cpu_at_a_size_that_was_not_traced(name):
    results_and_gradients(CASES[name], "tarry", 7)
    with patch.object(tracer, "_attempt", wraps=tracer._attempt) as attempt:
        actual = results_and_gradients(CASES[name], "tarry", 11)
    assert not [call.args[0].name() for call in attempt.call_args_list]
    expected = results_and_gradients(CASES[name], "cpu", 11)
    tolerance = 2e-2 if name == "half" else 2e-5
    torch.testing.assert_close(actual, expected, check_device=False, equal_nan=True, rtol=tolerance, atol=tolerance)
    assert [result.stride() for result in actual[0]] == [result.stride() for result in expected[0]]


def test_a_guard_keeps_a_template_from_calls_that_take_another_branch():
    x = torch.rand(5) + 1
    for exponent in (2.0, 0.5, 1.7, 2.0, -1.0, 0.0):
        torch.testing.assert_close((x.to("tarry") ** exponent).cpu(), x**exponent)
    poisoned, a = torch.full((2, 2), math.nan), torch.ones(2, 2)
    for beta in (0.5, 0.0):
        actual = torch.addmm(poisoned.to("tarry"), a.to("tarry"), a.to("tarry"), beta=beta)
        torch.testing.assert_close(actual.cpu(), torch.addmm(poisoned, a, a, beta=beta), equal_nan=True)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("sizes", "window"), [((40,), (9,)), ((13, 11), (3, 4)), ((6, 7, 8), (3, 2, 2))])
def test_the_gradient_of_many_small_images_with_few_channels(channels, sizes, window):
    convolve = getattr(F, f"conv{len(sizes)}d")
    torch.manual_seed(0)
    images, filters = torch.randn(300, channels, *sizes), torch.randn(5, channels, *window)
    for options in ({}, {"stride": 2, "padding": 2, "dilation": 2}):
        gradients = []
        for device in ("tarry", "cpu"):
            x = images.to(device).detach().requires_grad_()
            gradients += torch.autograd.grad(convolve(x, filters.to(device), **options).sin().sum(), x)
        torch.testing.assert_close(*gradients, check_device=False, rtol=1e-4, atol=1e-4)


def test_batch_statistics_survive_a_large_mean():
    torch.manual_seed(0)
    x = torch.randn(64, 4, 20, 20) + torch.tensor([0, 1e2, 1e4, 0])[:, None, None]
    x[:, 3] = 777.7
    mean, variance = torch.zeros(2, 4, device="tarry")
    F.batch_norm(x.to("tarry"), mean, variance, training=True, momentum=1)
    expected = torch.var_mean(x.double(), (0, 2, 3))
    torch.testing.assert_close((variance.cpu().double(), mean.cpu().double()), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("width", [2**13 - 1, 2**13, 2**13 + 1])
def test_max_pooling_tells_positions_apart_beyond_16_bits(width):
    torch.manual_seed(0)
    images, results = torch.randn(1, 2, 4, width), []
    for device in ("tarry", "cpu"):
        x = images.to(device).detach().requires_grad_()
        peaks, positions = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        results.append((peaks, positions, *torch.autograd.grad(peaks.sum(), x)))
    torch.testing.assert_close(*results, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 110), (torch.float64, 750)])
def test_exp_is_within_a_few_roundings_from_underflow_to_overflow(dtype, limit):
    x, info = torch.linspace(-limit, limit, 200_001, dtype=dtype), torch.finfo(dtype)
    expected = x.double().exp().to(dtype)
    torch.testing.assert_close(x.to("tarry").exp().cpu(), expected, rtol=3 * info.eps, atol=info.eps * info.tiny)
