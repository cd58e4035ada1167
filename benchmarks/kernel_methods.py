"""Kernel methods, written as if the matrix fitted in memory.

    python kernel_methods.py product [--points N]   K b and its gradient: checked, timed, and with its peak memory
    python kernel_methods.py gp [--points N]        a GPyTorch step by conjugate gradients, beside eager PyTorch

Exits 1 on a wrong result, on a peak that is not linear in the points, or if the step is not twice as fast as eager's.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import tarry
import torch
from torch import Tensor

CHECKED_ROWS = 16
BYTES_PER_POINT = 1000
REQUIRED_SPEEDUP = 2


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def product_and_gradient(x: Tensor, y: Tensor, b: Tensor) -> list[Tensor]:
    x = x.detach().requires_grad_()
    result = torch.exp(-((x[:, None] - y[None]) ** 2).sum(-1) / 2) @ b
    values = result.detach().cpu()
    return [values, torch.autograd.grad(result.square().sum(), x)[0].cpu()]


def product(points: int) -> bool:
    x, y, b = torch.randn(points, 3), torch.randn(points, 3), torch.rand(points, 2) / points
    inputs = [t.to("tarry") for t in (x, y, b)]
    actual = [t[:CHECKED_ROWS].double() for t in product_and_gradient(*inputs)]
    expected = product_and_gradient(x[:CHECKED_ROWS].double(), y.double(), b.double())
    error = max(((a - e).abs().max() / e.abs().max()).item() for a, e in zip(actual, expected, strict=True))
    seconds = timed(lambda: product_and_gradient(*inputs))
    peak = tarry.metrics()["peak_bytes"]
    print(f"product and gradient at {points} points: {seconds:.3f} s, peak {peak / 1e6:.1f} MB, error {error:.1e}")
    return error < 1e-4 and peak < max(BYTES_PER_POINT * points, 10**7)


def gp_step(points: int, device: str) -> Callable[[], float]:
    import gpytorch

    class Model(gpytorch.models.ExactGP):  # type: ignore[misc]
        def __init__(self, x: Tensor, y: Tensor) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.covariance = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.covariance(x))

    torch.manual_seed(0)
    x = torch.rand(points, 3)
    x, y = x.to(device), (torch.sin(4 * x.sum(1)) + 0.1 * torch.randn(points)).to(device)
    model = Model(x, y).to(device)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step() -> float:
        optimizer.zero_grad()
        loss = -likelihood(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def gp(points: int) -> bool:
    peer = "cuda" if "cuda" in tarry.devices()[0] else "cpu"
    steps = [gp_step(points, device) for device in (peer, "tarry")]
    expected, actual = (step() for step in steps)
    rounds = [[timed(step) for step in steps] for _ in range(3)]
    eager, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"GP step at {points} points: eager {eager:.2f} s, tarry {ours:.2f} s ({eager / ours:.2f} times as fast), "
        f"peak {tarry.metrics()['peak_bytes'] / 1e6:.0f} MB, losses {expected:.4f} and {actual:.4f}"
    )
    # The two devices draw different random probes.
    return abs(actual - expected) < 0.03 * abs(expected) and eager >= REQUIRED_SPEEDUP * ours


def main() -> int:
    cases = {"product": (product, 100_000), "gp": (gp, 10_000)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--points", type=int)
    args = parser.parse_args()
    run, points = cases[args.case]
    return int(not run(args.points or points))


if __name__ == "__main__":
    sys.exit(main())
