"""Optimised kernels that test or clamp positions, or read every few elements."""

import pytest
import tarry  # noqa: F401
import torch
import torch.nn.functional as F


def scaled_in_the_middle(x):
    pairs = torch.stack([x, -x], -1).clone()
    pairs[..., 2:-1, :] *= 2
    return F.pad(pairs, (0, 0, 3, 4))


CASES = {
    "pooling": lambda x: [F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (2, 5), (1, 3), (1, 2), ceil_mode=True)],
    "padding": lambda x: [F.pad(x, (3, 2, 1, 2), mode) for mode in ("constant", "reflect", "replicate")],
    "strides": lambda x: [x.flip(-1), x.double()[..., 1::4] + 1, F.pad(x.flip(-1)[..., ::3], (2, 1))],
    "pairs": lambda x: [scaled_in_the_middle(x)],
    "interleaving": lambda x: [torch.stack([x, -x, x * x, x + 1][:count], -1) for count in (3, 4)],
    "enlarging": lambda x: [F.interpolate(x, (9, 77), mode=mode) for mode in ("nearest", "bilinear")],
}


@pytest.mark.parametrize("width", [7, 75])
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_the_cpu_s(name, width):
    def program(device):
        torch.manual_seed(0)
        x = torch.randn(2, 3, 5, width).to(device).requires_grad_()
        results = CASES[name](x)
        return *results, *torch.autograd.grad(results, x, [torch.randn(y.shape).to(y) for y in results])

    expected = program("cpu")
    torch.use_deterministic_algorithms(True)  # This optimises a graph at once.
    try:
        torch.testing.assert_close(program("tarry"), expected, check_device=False, rtol=1e-4, atol=1e-4)
    finally:
        torch.use_deterministic_algorithms(False)
