"""Complex arithmetic and FFTs give the CPU's values, gradients and strides, with no fallback."""

import math
from unittest.mock import patch

import pytest
import tarry
import torch
import torch.nn.functional as F
from tarry.lowering import tracer
from torch import fft
from torch.utils._pytree import tree_leaves


class Maker:
    """Makes the same operands on any device. `n` is a size, and `s` a complex scalar."""

    def __init__(self, device, n, dtype):
        self.device, self.n, self.s, self.dtype = device, n, complex(n / 16, -3 / n), dtype
        self.leaves = []
        self._generator = torch.Generator().manual_seed(n)

    def __call__(self, *shape, dtype=None):
        self.leaves.append(torch.randn(shape, generator=self._generator, dtype=dtype or self.dtype).to(self.device))
        return self.leaves[-1].requires_grad_()

    def real(self, *shape):
        return self(*shape, dtype=self.dtype.to_real())

    def index(self):
        return torch.randperm(self.n, generator=self._generator)[:4].to(self.device)


def written_through_views(t):
    z = t(t.n, 3) * 1
    z.conj()[1:].mul_(t(3))
    z.conj().imag[0].add_(t.real(3))
    z.conj()[2] = torch.tensor([1j, 2, 3 - 1j])
    z.real[:, 1] = t.real(t.n)
    return z


def rotary_embedding(t):
    turns = torch.polar(torch.ones(t.n, 2, device=t.device, dtype=t.dtype.to_real()), t.real(t.n, 2))
    pairs = torch.view_as_complex(t.real(2, t.n, 3, 4).unflatten(-1, (2, 2)))
    return torch.view_as_real(pairs * turns[:, None]).flatten(3)


def spectral_convolution(t):
    spectrum = fft.rfft2(t.real(2, 3, t.n, 6))
    mixed = torch.zeros_like(spectrum)
    mixed[:, :, :2, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :3], t(3, 3, 2, 3))
    return fft.irfft2(mixed, (t.n, 6))


CASES = {
    "arithmetic": lambda t: [t(t.n, 3) * t(3) - t.real(t.n, 1) / t(3), t(t.n).add(t(t.n), alpha=t.s) * t.s + 2],
    "scalars": lambda t: [t.real(t.n) * t.s, t(t.n) * torch.tensor(t.s), torch.full((t.n,), t.s, device=t.device)],
    "polar": lambda t: [t(t.n).abs(), t(t.n).angle(), t(t.n).sgn(), torch.complex(t.real(t.n), t.real(2, 1))],
    "powers": lambda t: [t(t.n).exp(), t(t.n).log(), t(t.n).sqrt(), t(t.n) ** 2, t(t.n) ** t(t.n), t(t.n) ** t.s],
    "flags": lambda t: [t(t.n).conj() * t(t.n), t(t.n).conj().imag + 1, t(t.n, 3).mH @ t(t.n, 2).conj()],
    "writes": written_through_views,
    "movement": lambda t: [
        torch.cat([t(t.n, 2), t.real(t.n, 3)], 1).flip(0).T,
        F.pad(t(t.n), (1, 2), value=0.5),
        t(t.n, 2)[t.index()],
        t(t.n, 2).index_add(0, t.index(), t(4, 2)),
        torch.where(t.real(t.n) > 0, t(t.n), t.s),
    ],
    "conversions": lambda t: [t(t.n).cdouble(), t.real(t.n).cfloat(), t(t.n).bool(), t(t.n) == t(1), t(t.n).isfinite()],
    "sums": lambda t: [t(t.n, 3).sum(0), t(t.n, 3).mean(), t(t.n).cumsum(0), t(t.n).norm(), t(t.n).var()],
    "products": lambda t: [t(2, t.n, 3) @ t(2, 3, 4), F.linear(t(t.n, 3), t(4, 3), t(4)), t(t.n).vdot(t(t.n))],
    "complex_fft": lambda t: [fft.fft(t(t.n, 3), dim=0), fft.ifftn(t(2, t.n, 2, 3), norm="ortho")],
    "real_fft": lambda t: [fft.rfft(t.real(2, t.n)), fft.fft2(t.real(t.n, 4)), fft.rfftn(t.real(2, 3, 2, t.n))],
    # These spectra are not Hermitian.
    "inverse_real_fft": lambda t: [fft.irfft(t(2, t.n)), fft.irfft2(t(t.n, 3), (t.n, 5)), fft.hfftn(t(2, 3, t.n, 3))],
    "rotary_embedding": rotary_embedding,
    "spectral_convolution": spectral_convolution,
    "spectrogram": lambda t: torch.stft(t.real(2, 4 * t.n), 8, window=t.real(8), return_complex=True).abs(),
}


def results_and_gradients(case, device, n, dtype):
    maker = Maker(device, n, dtype)
    results = tree_leaves(case(maker))
    losses = [(result * complex(1, 0.5)).real.sin().sum() for result in results if result.requires_grad]
    return results, torch.autograd.grad(losses, maker.leaves, allow_unused=True)


@pytest.mark.usefixtures("no_fallbacks")
@pytest.mark.parametrize("dtype", [torch.complex64, pytest.param(torch.complex128, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_an_op_agrees_with_the_cpu_at_a_size_that_was_not_traced(name, dtype):
    results_and_gradients(CASES[name], "tarry", 7, dtype)
    with patch.object(tracer, "_attempt", wraps=tracer._attempt) as attempt:
        actual = results_and_gradients(CASES[name], "tarry", 11, dtype)
    assert not [call.args[0].name() for call in attempt.call_args_list]
    expected = results_and_gradients(CASES[name], "cpu", 11, dtype)
    tolerance = 2e-4 if dtype == torch.complex64 or name == "conversions" else 1e-10
    torch.testing.assert_close(actual, expected, check_device=False, rtol=tolerance, atol=tolerance)
    assert [result.stride() for result in actual[0]] == [result.stride() for result in expected[0]]


@pytest.mark.usefixtures("no_fallbacks")
def test_functions_keep_their_branch_cuts_and_their_accuracy():
    parts = torch.tensor([0.0, -0.0, 1e-6, -0.4, 0.7, -2.5, 30.0], dtype=torch.float64)
    z = torch.complex(parts[:, None], parts).flatten()
    names = "sqrt exp expm1 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh angle"
    actual = {name: getattr(z.cfloat().to("tarry"), name)() for name in names.split()}
    expected = {name: getattr(z.cfloat().cdouble(), name)() for name in names.split()}
    torch.testing.assert_close(actual, expected, check_device=False, check_dtype=False, rtol=1e-5, atol=1e-12)


@pytest.mark.usefixtures("no_fallbacks")
def test_magnitudes_and_quotients_do_not_overflow_early():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j]).to("tarry")
    torch.testing.assert_close(z.abs().cpu(), torch.tensor([5e30, 5e-30]), rtol=1e-6, atol=0)
    torch.testing.assert_close((z / z).cpu(), torch.ones(2, dtype=torch.complex64))


@pytest.mark.usefixtures("no_fallbacks")
def test_a_normal_draw_has_half_its_variance_in_each_part():
    parts = torch.view_as_real(torch.randn(20_000, dtype=torch.complex64, device="tarry")).cpu()
    torch.testing.assert_close(parts.T.cov(), torch.eye(2) / 2, rtol=0, atol=6 / math.sqrt(2 * 20_000))


@pytest.mark.usefixtures("no_fallbacks")
def test_a_placement_hint_keeps_the_value():
    z = torch.randn(4, 3, dtype=torch.complex64)
    assert torch.equal(tarry.replicate(tarry.shard(z.to("tarry").conj(), -1)).cpu(), z.conj())


@pytest.mark.filterwarnings("ignore:tarry runs")
def test_an_op_with_no_complex_lowering_falls_back():
    z = torch.randn(5, dtype=torch.complex64)
    tarry.reset_metrics()
    torch.testing.assert_close(z.to("tarry").cumprod(0).cpu(), z.cumprod(0))
    assert tarry.metrics()["fallbacks"]


@pytest.mark.parametrize(
    "call",
    [
        torch.floor,
        torch.max,
        torch.relu,
        torch.Tensor.abs_,
        lambda z: z < z,
        lambda z: z.div(z, rounding_mode="trunc"),
        lambda z: z.real.add_(z),
        lambda z: z.real.fill_(1j),
        lambda z: fft.rfft(z),
    ],
)
def test_what_has_no_meaning_for_complex_numbers_raises_as_on_the_cpu(call):
    with pytest.raises(Exception) as expected:
        call(torch.ones(3, dtype=torch.complex64))
    with pytest.raises(expected.type):
        call(torch.ones(3, dtype=torch.complex64, device="tarry"))


@pytest.mark.usefixtures("no_fallbacks")
@pytest.mark.parametrize("shape", [(1 << 17,), (37, 1009), (1, 256, 192)], ids=str)
def test_a_transform_that_is_split_into_tasks(shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    dims = (-2, -1) if len(shape) == 3 else (-1,)
    spectrum = fft.rfftn(x.to("tarry"), dim=dims, norm="ortho")
    torch.testing.assert_close(spectrum.cpu(), fft.rfftn(x, dim=dims, norm="ortho"), rtol=0, atol=1e-5)
    again = fft.irfftn(spectrum, [shape[d] for d in dims], dim=dims, norm="ortho")
    torch.testing.assert_close(again.cpu(), x, rtol=0, atol=1e-5)
    torch.testing.assert_close(fft.ifft(x.cfloat().to("tarry")).cpu(), fft.ifft(x), rtol=0, atol=1e-6)


INTERLEAVING = """
import tarry, torch
for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.uint8):
    for length in (3, 37):
        x = torch.arange(2 * length * 2).reshape(2, length, 2).to(dtype)
        swapped = lambda x: torch.stack([x[..., 1] + 1, x[..., 0] + x[..., 1]], -1)
        assert torch.equal(swapped(x.to("tarry")).cpu(), swapped(x)), (dtype, length)
"""


def test_optimized_kernels_read_and_write_pairs_up_to_the_last(run_python):
    run_python("-c", INTERLEAVING, TARRY_OPTIMIZE="always")
