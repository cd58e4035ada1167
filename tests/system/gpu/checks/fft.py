"""cuFFT's transforms, and the complex arithmetic around them."""

import torch
from torch import fft

from checks.support import assert_near, mark


def _assert_agrees(function, x, tolerance):
    actual, expected = function(x.to("tarry")), function(x)
    if expected.is_complex():
        actual, expected = torch.view_as_real(actual.resolve_conj()), torch.view_as_real(expected.resolve_conj())
    assert_near(actual, expected, tolerance, f"a transform of {x.dtype} {list(x.shape)}")


def _transforms(shape, dims, dtype):
    tolerance = 2e-5 if dtype == torch.float32 else 1e-12
    x, z = torch.randn(shape, dtype=dtype), torch.randn(shape, dtype=dtype.to_complex())
    _assert_agrees(lambda x: fft.rfftn(x, dim=dims), x, tolerance)
    _assert_agrees(lambda z: fft.fftn(z, dim=dims) + fft.ifftn(z, dim=dims, norm="forward") * 2, z, tolerance)
    # This spectrum is not Hermitian. It is read again afterwards, though cuFFT overwrites its input.
    _assert_agrees(lambda z: fft.irfftn(z, [shape[d] for d in dims], dim=dims, norm="ortho") + z, z, tolerance)


def fourier_transforms():
    torch.manual_seed(0)
    mark("transforms")
    _transforms((4, 7), (1,), torch.float32)
    _transforms((4, 3, 6), (1, 2), torch.float64)
    _assert_agrees(lambda x: fft.rfft(x[1:]), torch.randn(9), 2e-5)  # This input starts between two complex numbers.


def fourier_operator():
    """Trains a spectral convolution, for long enough that its step is replayed."""
    torch.manual_seed(0)
    images, initial = torch.randn(4, 2, 4, 6), torch.randn(2, 2, 4, 4, dtype=torch.complex64)
    losses = {}
    for device in ("cpu", "tarry"):
        weight, x = initial.to(device, copy=True).requires_grad_(), images.to(device)
        optimizer, losses[device] = torch.optim.Adam([weight], lr=0.05), []
        for step in range(8):
            mark("warm operator" if device == "tarry" and step == 7 else "cold operator")
            optimizer.zero_grad()
            loss = (fft.irfft2(torch.einsum("bixy,ioxy->boxy", fft.rfft2(x), weight)) - x).square().mean()
            loss.backward()
            optimizer.step()
            losses[device].append(loss.detach())
    mark("trained operator")
    assert_near(torch.stack(losses["tarry"]), torch.stack(losses["cpu"]), 1e-4)


def large_fourier_transforms():
    """Sizes for which cuFFT takes other algorithms: long, prime, of three dimensions and of a great batch."""
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.float64):
        _transforms((2, 1 << 20), (1,), dtype)
        _transforms((3, 10007), (1,), dtype)
        _transforms((2, 30, 45, 64), (1, 2, 3), dtype)
        _transforms((100_000, 2), (1,), dtype)
        _transforms((16, 127, 3, 256), (1, 3), dtype)


CHECKS = (fourier_transforms, fourier_operator)
CHECKS_OF_REAL_GPUS = (large_fourier_transforms,)
