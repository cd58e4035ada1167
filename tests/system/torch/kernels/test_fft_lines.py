"""The CPU's FFT of many lines at once, against PyTorch's in double precision."""

import pytest
import tarry  # noqa: F401
import torch
from torch import fft

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize(
    ("shape", "rank"),
    [
        *(((19, length), 1) for length in (16, 17, 18, 30, 64, 105, 4096, 11 * 31, 2 * 13 * 49, 2 * 37)),
        ((4, 2**14), 1),
        ((3, 20, 64), 2),
        ((1, 7, 21), 2),
        ((2, 3, 10, 34), 3),
    ],
    ids=str,
)
def test_each_transform_is_accurate(shape, rank):
    torch.manual_seed(0)
    real, sizes = torch.randn(shape), shape[-rank:]
    numbers = torch.complex(real, torch.randn(shape))
    for transform, x in ((fft.rfftn, real), (fft.irfftn, numbers), (fft.fftn, numbers), (fft.ifftn, numbers)):
        expected = transform(x.to(torch.promote_types(x.dtype, torch.float64)), sizes)
        error = transform(x.to("tarry"), sizes).cpu() - expected
        assert error.norm() < 3e-7 * expected.norm(), transform.__name__


@pytest.mark.parametrize("length", [32, 45])
def test_a_line_does_not_affect_its_neighbours(length):
    x = -torch.rand(9, length)
    clean = fft.rfft(x.to("tarry")).cpu()
    x[3], x[4] = torch.nan, 1e30
    spoilt = fft.rfft(x.to("tarry")).cpu()
    assert spoilt[3].isnan().all() and spoilt[:3].equal(clean[:3]) and spoilt[5:].equal(clean[5:])
    assert (clean[:, 0].angle() > 3).all()


@pytest.mark.slow
def test_sixteen_lanes(run_python):
    """The portable code is that for AVX-512."""
    run_python("-m", "pytest", "-q", __file__, ONEDNN_MAX_CPU_ISA="SSE41")
