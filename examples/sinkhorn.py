"""Entropic optimal transport between two clouds of points, written as if the cost matrix fitted in memory.

./dev run python examples/sinkhorn.py --points 50000 --log-domain
"""

from __future__ import annotations

import argparse
import math

import tarry
import torch
from torch import Tensor


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def sinkhorn(cost: Tensor, blur: float, iterations: int) -> Tensor:
    """The plan that moves equal masses on the rows to equal masses on the columns."""
    rows, columns = cost.shape
    kernel = torch.exp(-cost / blur)
    u, v = cost.new_ones(rows), cost.new_ones(columns)
    for _ in range(iterations):
        u = 1 / (rows * (kernel @ v))
        v = 1 / (columns * (kernel.T @ u))
    return u[:, None] * kernel * v


def log_sinkhorn(cost: Tensor, blur: float, iterations: int) -> Tensor:
    """The same plan, by way of logarithms, which a small `blur` does not make underflow."""
    rows, columns = cost.shape
    log_kernel = -cost / blur
    f, g = cost.new_zeros(rows), cost.new_zeros(columns)
    for _ in range(iterations):
        f = -math.log(rows) - (log_kernel + g).logsumexp(1)
        g = -math.log(columns) - (log_kernel + f[:, None]).logsumexp(0)
    return torch.exp(f[:, None] + log_kernel + g)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=5000)
    parser.add_argument("--blur", type=float, default=0.05, help="the weight of the entropy")
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--log-domain", action="store_true")
    parser.add_argument("--device", default="tarry", help="any PyTorch device (default: tarry)")
    args = parser.parse_args()
    if min(args.points, args.blur, args.iterations) <= 0:
        parser.error("--points, --blur and --iterations must be positive")

    torch.manual_seed(0)
    x = torch.rand(args.points, 2, device=args.device)
    y = 0.2 * torch.randn(args.points, 2, device=args.device) + 0.7
    cost = squared_distances(x, y)
    plan = (log_sinkhorn if args.log_domain else sinkhorn)(cost, args.blur, args.iterations)
    print(f"transport cost: {(plan * cost).sum().item():.5f}")
    print(f"misplaced mass: {(plan.sum(1) - 1 / len(x)).abs().sum().item():.1e}")
    if args.device == "tarry":
        print(f"peak memory: {tarry.metrics()['peak_bytes'] / 1e6:.1f} MB; one matrix: {4e-6 * len(x) ** 2:.1f} MB")


if __name__ == "__main__":
    main()
