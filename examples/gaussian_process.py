"""Fits an exact Gaussian process with GPyTorch, and plots the fit.

Beyond 800 points GPyTorch solves by conjugate gradients, which only multiply by the kernel matrix.
tarry then never stores a large one, and splits its rows over the devices.

    ./dev run python examples/gaussian_process.py --points 10000 --kernel matern
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import gpytorch
import tarry
import torch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

KERNELS = {"rbf": gpytorch.kernels.RBFKernel, "matern": gpytorch.kernels.MaternKernel}
NOISE = 0.3


class Regression(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: Tensor, y: Tensor, kernel: gpytorch.kernels.Kernel) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.covariance = gpytorch.kernels.ScaleKernel(kernel)

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean(x), self.covariance(x))


def truth(x: Tensor) -> Tensor:
    return torch.sin(2 * x) + 0.3 * x


def train(model: Regression, steps: int) -> Iterator[float]:
    """Maximises the marginal likelihood, and yields each step's loss."""
    model.train()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2, betas=(0.5, 0.999))
    marginal_likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = -marginal_likelihood(model(*model.train_inputs), model.train_targets)
        loss.backward()
        optimizer.step()
        yield loss.item()


@torch.no_grad()
def predict(model: Regression, x: Tensor, fast: bool = True) -> tuple[Tensor, Tensor]:
    """The mean and the variance of an observation at each point."""
    model.eval()
    with gpytorch.settings.fast_pred_var(fast):
        prediction = model.likelihood(model(x))
        return prediction.mean.cpu(), prediction.variance.cpu()


def plot(path: Path, x: Tensor, y: Tensor, grid: Tensor, mean: Tensor, variance: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    margin = 2 * variance.sqrt()
    axes.scatter(x, y, s=2, color="0.6", label=f"{len(x):,} observations")
    axes.fill_between(grid, mean - margin, mean + margin, alpha=0.25, label="two standard deviations")
    axes.plot(grid, mean, label="predicted mean")
    axes.plot(grid, truth(grid), "k--", linewidth=1, label="true function")
    axes.set(xlabel="x", ylabel="y", title="An exact Gaussian process")
    axes.legend(loc="upper left", markerscale=3)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=4000)
    parser.add_argument("--kernel", choices=KERNELS, default="rbf")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--plot", type=Path, default=Path("gaussian_process.png"), metavar="FILE")
    parser.add_argument("--device", default="tarry", help="any PyTorch device (default: tarry)")
    args = parser.parse_args()
    if args.points < 1:
        parser.error("--points must be at least 1")
    if not args.plot.parent.is_dir():
        parser.error(f"--plot: there is no directory {args.plot.parent}")

    torch.manual_seed(0)
    x = 6 * torch.rand(args.points) - 3
    x += 2 * x.sign()  # A gap in the middle, where the model should be unsure.
    y = truth(x) + NOISE * torch.randn(args.points)

    model = Regression(x, y, KERNELS[args.kernel]()).to(args.device)
    for step, loss in enumerate(train(model, args.steps), 1):
        print(f"step {step} loss: {loss:.4f}")
    grid = torch.linspace(-5, 5, 200)
    plot(args.plot, x, y, grid, *predict(model, grid.to(args.device)))

    if args.device == "tarry":
        print(f"peak memory: {tarry.metrics()['peak_bytes'] / 1e6:.1f} MB; one matrix: {4e-6 * len(x) ** 2:.1f} MB")
    print(f"noise: {model.likelihood.noise.sqrt().item():.3f} (truly {NOISE}); wrote {args.plot}")


if __name__ == "__main__":
    main()
