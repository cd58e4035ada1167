"""Where releases of PyTorch differ, the device does what the release in use does on the CPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees

CLAMPS = {
    "clamp_low": lambda x, bound: x.clamp(min=bound),
    "clamp_high": lambda x, bound: x.clamp(max=bound),
    "clamp_both": lambda x, bound: x.clamp_(min(bound, 2), max(bound, 2)),
    "clamp_min": torch.clamp_min,
    "clamp_max": torch.clamp_max,
    "hardtanh": lambda x, bound: F.hardtanh(x, min(bound, 2), max(bound, 2)),
}


def needs(op):
    return pytest.mark.skipif(not hasattr(torch.ops.aten, op), reason=f"this release has no {op}")


@pytest.mark.parametrize("name", CLAMPS)
def test_a_bound_beyond_an_integer_type(name):
    def outcome(device, dtype, bound):
        try:
            return CLAMPS[name](torch.tensor([1, 5], dtype=dtype).to(device), bound).tolist()
        except RuntimeError:
            return "refused"

    for case in itertools.product((torch.int8, torch.uint8, torch.int32), (3, -1, 300, -300, 2**40, -(2**40))):
        assert outcome("tarry", *case) == outcome("cpu", *case), case


@needs("_upsample_lanczos2d_aa")
@pytest.mark.usefixtures("no_fallbacks")
@pytest.mark.parametrize("size", [(4, 5), (9, 30), (20, 14)])
def test_lanczos_resampling_and_its_gradient(size):
    def program(device):
        x = torch.randn(2, 3, 9, 14).to(device).requires_grad_()
        y = F.interpolate(x, size, mode="lanczos", antialias=True)
        return y, torch.autograd.grad(y, x, torch.randn(y.shape).to(device))

    assert_agrees(program)


@needs("linalg_matrix_sqrth")
@pytest.mark.usefixtures("no_fallbacks")
def test_the_root_of_a_matrix_drops_negative_eigenvalues():
    assert_agrees(lambda device: torch.linalg.matrix_sqrth(torch.randn(3, 4, 4).to(device)))


@needs("linalg_polar")
def test_the_polar_decomposition_refuses_nan():
    with pytest.raises(RuntimeError, match="not finite"):
        torch.linalg.polar(torch.full((3, 2), torch.nan, device="tarry"))[0].tolist()
