"""Kernel ridge regression by conjugate gradients, written as if the kernel matrix fitted in memory.

./dev run python examples/kernel_ridge.py --points 50000
"""

from __future__ import annotations

import argparse

import tarry
import torch
from torch import Tensor


def gaussian(x: Tensor, y: Tensor, width: float = 0.3) -> Tensor:
    return torch.exp(-((x[:, None] - y[None]) ** 2).sum(-1) / (2 * width**2))


def conjugate_gradients(matrix: Tensor, b: Tensor, tolerance: float = 1e-4) -> Tensor:
    """Solves `matrix @ x = b`, for a positive definite matrix, to a relative residual of `tolerance`."""
    x, residual, direction = torch.zeros_like(b), b, b
    error = residual @ residual
    goal = tolerance**2 * error
    while error > goal:
        image = matrix @ direction
        step = error / (direction @ image)
        x = x + step * direction
        residual = residual - step * image
        previous, error = error, residual @ residual
        direction = residual + error / previous * direction
    return x


def fit(x: Tensor, y: Tensor, penalty: float = 1e-4) -> Tensor:
    """The weight of each point's kernel function."""
    matrix = gaussian(x, x)
    matrix.diagonal().add_(penalty * len(x))
    return conjugate_gradients(matrix, y)


def truth(x: Tensor) -> Tensor:
    return torch.sin(4 * x.sum(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--device", default="tarry", help="any PyTorch device (default: tarry)")
    args = parser.parse_args()
    if args.points < 1:
        parser.error("--points must be at least 1")

    torch.manual_seed(0)
    x, unseen = torch.rand(args.points, 3, device=args.device), torch.rand(500, 3, device=args.device)
    y = truth(x) + 0.1 * torch.randn(args.points, device=args.device)
    prediction = gaussian(unseen, x) @ fit(x, y)
    print(f"root mean square error: {(prediction - truth(unseen)).square().mean().sqrt().item():.4f}")
    if args.device == "tarry":
        print(f"peak memory: {tarry.metrics()['peak_bytes'] / 1e6:.1f} MB; one matrix: {4e-6 * len(x) ** 2:.1f} MB")


if __name__ == "__main__":
    main()
