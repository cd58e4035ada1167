"""Runs the examples' code on tarry and on the CPU. The device count is fixed at start, so each run is a process.

python programs.py OUTPUT NAME...
"""

import contextlib
import gc
import os
import sys
import traceback
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gpytorch
import tarry
import torch
from gpytorch.kernels import MaternKernel, RBFKernel

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))

import deep_kernel
import gaussian_process
import kernel_ridge
import sinkhorn

POINTS = 2203  # Just enough for a matrix to stay an expression, and a prime.

KERNELS = {
    "rbf": RBFKernel,
    "rbf_ard": partial(RBFKernel, ard_num_dims=3),
    "matern": MaternKernel,
    "matern_ard": partial(MaternKernel, nu=1.5, ard_num_dims=3),
}


@contextlib.contextmanager
def same_random_numbers():
    """Devices have different generators, so GPyTorch's probes and samples are drawn on the CPU."""

    def randn(*shape, dtype=None, device=None, draw=torch.randn):
        return draw(*shape, dtype=dtype).to(device)

    def like(x):
        return randn(x.shape, dtype=x.dtype, device=x.device)

    torch.manual_seed(0)
    with (
        patch.multiple(torch, randn=randn, randn_like=like),
        patch("torch.distributions.normal._standard_normal", randn),
    ):
        yield


def same_pivots():
    """Many pivots of GPyTorch's preconditioner tie up to rounding, and the probes are drawn from it."""

    def coarse_max(x, *args, exact=torch.max, **options):
        if args != (-1,):
            return exact(x, *args, **options)
        first = (100 * x).round().argmax(-1, keepdim=True)
        return x.gather(-1, first).squeeze(-1), first.squeeze(-1)

    return patch("torch.max", coarse_max)


class Run:
    """What a program found on one device, and the metrics of each of its phases."""

    def __init__(self, device):
        self.device, self.values, self.metrics = device, {}, {}

    @contextlib.contextmanager
    def phase(self, name):
        tarry.reset_metrics()
        yield
        self.metrics[name] = tarry.metrics()

    def keep(self, **tensors):
        self.values |= {name: torch.as_tensor(tensor).detach().cpu() for name, tensor in tensors.items()}

    def keep_gradients(self, model):
        self.keep(gradients=torch.cat([p.grad.cpu().flatten() for p in model.parameters() if p.grad is not None]))


def observations(points):
    x = 2 * torch.rand(points, 3)
    return x, torch.sin(2 * x.sum(1)) + 0.3 * torch.randn(points)


def exact_gp(run, kernel, points):
    model = gaussian_process.Regression(*observations(points), KERNELS[kernel]()).to(run.device)
    with run.phase("fitting"):
        run.keep(losses=list(gaussian_process.train(model, steps=2)))
        run.keep_gradients(model)
    unseen = observations(20)[0].to(run.device)
    with run.phase("prediction"), gpytorch.settings.eval_cg_tolerance(1e-4):
        mean, variance = gaussian_process.predict(model, unseen, fast=False)
    model.train()  # Drops the caches.
    with run.phase("fast prediction"), gpytorch.settings.eval_cg_tolerance(1e-4):
        fast_mean, fast_variance = gaussian_process.predict(model, unseen)
    run.keep(mean=mean, variance=variance, fast_mean=fast_mean, fast_variance=fast_variance)


def deep_kernel_classifier(run):
    model = deep_kernel.Classifier().to(run.device)
    batches = [(torch.rand(13, 1, 28, 28), torch.randint(10, (13,))) for _ in range(2)]
    # Some gradients are as small as their rounding errors, and Adam would make whole steps of those.
    with run.phase("fitting"), patch("torch.optim.Adam", torch.optim.SGD):
        run.keep(losses=list(deep_kernel.train(model, batches, 1000, run.device)))
        run.keep_gradients(model)
    run.keep(probabilities=deep_kernel.probabilities(model, batches[0][0].to(run.device)))


class InducingPoints(gpytorch.models.ApproximateGP):
    def __init__(self, points):
        distribution = gpytorch.variational.CholeskyVariationalDistribution(len(points))
        super().__init__(gpytorch.variational.VariationalStrategy(self, points, distribution))
        self.covariance = gpytorch.kernels.ScaleKernel(MaternKernel())
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.covariance(x))


def variational_gp(run):
    x, y = (t.to(run.device) for t in observations(101))
    model = InducingPoints(observations(16)[0]).to(run.device)
    bound = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(x))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with run.phase("fitting"):
        for _ in range(3):
            optimizer.zero_grad()
            loss = -bound(model(x), y)
            loss.backward()
            optimizer.step()
        run.keep(loss=loss)
        run.keep_gradients(model)
    mean, variance = gaussian_process.predict(model, x)
    run.keep(mean=mean, variance=variance)


def ridge(run):
    x, y = (t.to(run.device) for t in observations(POINTS))
    with run.phase("fitting"):
        weights = kernel_ridge.fit(x, y, penalty=1e-2)
        run.keep(weights=weights, fitted=kernel_ridge.gaussian(x, x) @ weights)


def transport(run, solve):
    x, y = torch.rand(POINTS, 2).to(run.device).requires_grad_(), torch.rand(POINTS + 10, 2).to(run.device)
    with run.phase("fitting"):
        cost = sinkhorn.squared_distances(x, y)
        plan = solve(cost.detach(), blur=0.05, iterations=5)
        total = (plan * cost).sum()
        run.keep(total=total, masses=plan.sum(1), destinations=plan @ y)
        run.keep(gradient=torch.autograd.grad(total, x)[0])


def forecast(run, cell, nodes=None, snapshots=2):
    """Two steps on a random graph, or else on the chickenpox data."""
    import temporal_graph  # It takes seconds.

    if nodes:
        ring = torch.arange(nodes)
        edges = torch.cat([torch.stack([ring, ring.roll(1)]), torch.randint(nodes, (2, 5 * nodes))], 1).unique(dim=1)
        signal = temporal_graph.as_signal(edges, torch.randn(2 * snapshots + temporal_graph.LAGS, nodes))
    else:
        signal = temporal_graph.read_signal(Path(os.environ["CHICKENPOX_JSON"]))[: 2 * snapshots]
    model = temporal_graph.Forecaster(cell).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with run.phase("fitting"):
        run.keep(loss=temporal_graph.train_epoch(model, optimizer, signal, snapshots, run.device))
        run.keep_gradients(model)


PROGRAMS = {
    **{f"cholesky_{kernel}": partial(exact_gp, kernel=kernel, points=101) for kernel in KERNELS},
    **{f"cg_{kernel}": partial(exact_gp, kernel=kernel, points=POINTS) for kernel in KERNELS},
    "deep_kernel": deep_kernel_classifier,
    "variational": variational_gp,
    "ridge": ridge,
    "sinkhorn": partial(transport, solve=sinkhorn.sinkhorn),
    "log_sinkhorn": partial(transport, solve=sinkhorn.log_sinkhorn),
    **{cell: partial(forecast, cell=cell, nodes=301) for cell in ("GConvGRU", "DCRNN", "TGCN")},
    "A3TGCN2": partial(forecast, cell="A3TGCN2", nodes=11, snapshots=12),
    **{f"chickenpox_{cell}": partial(forecast, cell=cell) for cell in ("GConvGRU", "DCRNN", "TGCN", "A3TGCN2")},
}


def outcome(name, device):
    run = Run(device)
    gc.collect()  # What earlier programs left would count towards the peak.
    with same_random_numbers(), same_pivots():
        PROGRAMS[name](run)
    return run


if __name__ == "__main__":
    output, *names = sys.argv[1:]
    results = {}
    for name in names:
        try:
            actual = outcome(name, "tarry")
            results[name] = {"tarry": actual.values, "cpu": outcome(name, "cpu").values, "metrics": actual.metrics}
        except Exception:
            results[name] = traceback.format_exc()
    torch.save(results, output)
