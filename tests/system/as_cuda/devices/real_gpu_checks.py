"""Checks that need PyTorch's own CUDA kernels."""

import sys

import torch
from device_assertions import assert_on_tarry
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def fallbacks_run_on_cuda():
    """These ops have no rule. Their CUDA kernels allocate results and scratch memory."""
    x = torch.randn(8, 8, dtype=torch.cfloat)
    for function in (lambda x: x.prod(0), lambda x: x.t().cumprod(1), torch.linalg.inv):
        assert_on_tarry(y := function(x.cuda()))
        assert_close(y.cpu(), function(x), rtol=1e-3, atol=1e-3)
    small = x.real.cuda().to(torch.float8_e4m3fn).float()
    assert_close(small.cpu(), x.real.to(torch.float8_e4m3fn).float())
    report = sys.modules["tarry"].explain()
    assert "CUDA kernel" in report, report
    assert_on_tarry(torch.ones(1, device="cuda"))


def seeds_reach_cuda_kernels():
    @torch.library.custom_op("checks::noise", mutates_args=(), device_types="cuda")
    def noise(x: torch.Tensor) -> torch.Tensor:
        return torch.rand_like(x)

    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append([noise(torch.ones(4).cuda()).tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]
    # The recomputation must draw what the forward pass drew.
    x = torch.ones(4, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: x * noise(x.detach()), x, use_reentrant=False)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def foreign_arrays_come_to_tarry():
    with sys.modules["tarry._core.stand_in"].real_cuda():
        real = torch.arange(6.0, device="cuda").view(2, 3).t()
    assert repr(real.device) == "device(type='cuda', index=0)"

    class Array:
        """As CuPy would offer it."""

        __cuda_array_interface__ = real.__cuda_array_interface__
        __dlpack_device__ = real.__dlpack_device__

        def __dlpack__(self, **_):
            return torch.to_dlpack(real)

    for x in (torch.from_dlpack(Array()), torch.as_tensor(Array(), device="cuda"), real.cuda()):
        assert_on_tarry(x)
        assert x.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert_on_tarry(back := torch.from_dlpack(torch.to_dlpack(x * 2)))
    assert back.sum().item() == 30
