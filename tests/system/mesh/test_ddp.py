"""`DistributedDataParallel` on the device takes the steps that it takes on the CPU over Gloo."""

import contextlib
import os
import sys

import jobs
import pytest
import tarry
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 6
STEADY_FROM = 4


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
        self.head, self.extra, self.unused = nn.Linear(64, 3), nn.Linear(3, 3), None

    def forward(self, images, extra=True):
        logits = self.head(self.body(images))
        return self.extra(logits) if extra else logits


def batch(step, device):
    """A batch whose size differs on each rank."""
    generator, size = torch.Generator().manual_seed(10 * step + dist.get_rank()), 4 + dist.get_rank()
    images, labels = torch.randn(size, 2, 6, 6, generator=generator), torch.randint(3, (size,), generator=generator)
    return images.to(device), labels.to(device)


def train_cnn(device, group, micro_batches=1, looks=False, **options):
    torch.manual_seed(dist.get_rank())
    model, sometimes = Cnn(), options.get("find_unused_parameters")
    model.unused = nn.Linear(2, 2) if sometimes else None
    wrapped = DistributedDataParallel(model.to(device), process_group=group, **options)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for step in range(STEPS):
        if step == STEADY_FROM:
            tarry.reset_metrics()
        optimizer.zero_grad()
        for left in reversed(range(micro_batches)):
            images, labels = batch(step * micro_batches + left, device)
            with wrapped.no_sync() if left else contextlib.nullcontext():
                loss = F.cross_entropy(wrapped(images, not sometimes or step % 3 == dist.get_rank()), labels)
                if looks and (step + dist.get_rank()) % 2:
                    loss.item()
                loss.backward()
        if looks and dist.get_rank() == 0 and step % 3 == 1:
            model.head.weight.grad.norm().item()
        optimizer.step()
        losses.append(loss.detach())
        if looks and dist.get_rank() == 0:
            with torch.no_grad():
                model.eval()(batch(99, device)[0]).sum().item()
            model.train()
    counters = tarry.metrics()
    return (losses, model.state_dict()), counters


def assert_same_steps(train, gloo, **options):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual, counters = train("tarry", None, **options)
    torch.testing.assert_close(actual, train("cpu", gloo, **options)[0], rtol=1e-4, atol=1e-5, check_device=False)
    return counters


def cnn_in_all_ways(directory, ways):
    jobs.init_group(directory)
    gloo = dist.new_group(backend="gloo")
    return [assert_same_steps(train_cnn, gloo, **options) for options in ways], tarry.explain()


def assert_one_graph_a_step(counters, report):
    steps = STEPS - STEADY_FROM
    assert (counters["executions"], counters["graphs_compiled"], counters["fallbacks"]) == (steps, 0, {}), report
    assert counters["collectives"] >= steps and "to optimise it because it repeats" in report


WAYS = [
    {},
    {"gradient_as_bucket_view": True, "bucket_cap_mb": 1e-4},
    {"micro_batches": 3, "looks": True},
    {"find_unused_parameters": True, "broadcast_buffers": False},
]


@pytest.mark.parametrize(
    ("gpus", "ways"),
    [
        (0, WAYS),
        (1, WAYS[:1]),
        pytest.param(1, WAYS, marks=pytest.mark.slow),
        pytest.param(0, [{}, {"static_graph": True}, {"micro_batches": 2, **WAYS[1]}], marks=pytest.mark.slow),
    ],
)
def test_a_cnn(tmp_path, gpus, ways):
    for counters, report in jobs.run(tmp_path, cnn_in_all_ways, tmp_path, ways, gpus=gpus):
        for steady in counters[:2]:
            assert_one_graph_a_step(steady, report)


def sync_batch_norm(directory):
    """It equals batch norm on the batches of all ranks together."""
    jobs.init_group(directory)
    rank, generator = dist.get_rank(), torch.Generator().manual_seed(0)
    x, slopes = torch.randn(2, 5, 3, 2, 2, generator=generator)
    results, plain, synced = [], nn.BatchNorm2d(3), nn.SyncBatchNorm(3).to("tarry")
    own = slice(2) if rank else slice(2, None)
    for norm, rows in ((synced, own), (plain, slice(None))):
        inputs = (x[rows] + 10).to(norm.weight.device).requires_grad_()
        outputs = norm(inputs)
        outputs.backward(slopes[rows].to(outputs.device))
        results.append([outputs, inputs.grad, norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var])
    for gradient in results[0][2:4]:
        dist.all_reduce(gradient)
    results[1][:2] = [tensor[own] for tensor in results[1][:2]]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5, check_device=False)
    assert results[0][0].is_contiguous()
    return tarry.metrics()["fallbacks"]


def test_sync_batch_norm(tmp_path):
    assert jobs.run(tmp_path, sync_batch_norm, tmp_path) == [{}, {}]


def other_wrappers(directory):
    """What else PyTorch builds on a process group takes plain DDP's steps too."""
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def network(device="tarry"):
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(72, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)

    def losses(model, device="tarry", optimizer=None, steps=3):
        optimizer, found = optimizer or torch.optim.SGD(model.parameters(), lr=0.1), []
        for step in range(steps):
            images, labels = batch(step, device)
            optimizer.zero_grad()
            found.append(F.cross_entropy(model(images), labels))
            found[-1].backward()
            optimizer.step()
        return [loss.item() for loss in found[:3]]

    jobs.init_group(directory)
    expected = losses(DistributedDataParallel(network("cpu"), process_group=dist.new_group(backend="gloo")), "cpu")
    zero, hooked, joined = (DistributedDataParallel(network()) for _ in range(3))
    hooked.register_comm_hook(None, allreduce_hook)
    results = [losses(zero, optimizer=ZeroRedundancyOptimizer(zero.parameters(), torch.optim.SGD, lr=0.1))]
    with joined.join():
        results.append(losses(joined, steps=3 + dist.get_rank()))
    results += [losses(hooked), losses(fully_shard(network()))]
    torch.testing.assert_close(results, [expected] * 4, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_other_wrappers(tmp_path):
    jobs.run(tmp_path, other_wrappers, tmp_path)


def train_gp(device, group):
    import gpytorch

    class Gp(gpytorch.models.ApproximateGP):
        def __init__(self):
            distribution = gpytorch.variational.CholeskyVariationalDistribution(8, mean_init_std=0)
            points = torch.linspace(0, 1, 8)[:, None] + 0.01 * dist.get_rank()
            super().__init__(gpytorch.variational.VariationalStrategy(self, points, distribution))
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
            self.kernel.base_kernel.lengthscale = 0.15

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.bound = gpytorch.mlls.VariationalELBO(gpytorch.likelihoods.GaussianLikelihood(), Gp(), num_data=200)

        def forward(self, x, y):
            return -self.bound(self.bound.model(x), y)

    model = Loss().to(device)
    wrapped = DistributedDataParallel(model, process_group=group)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
    for step in range(STEPS):
        x = torch.rand(16, 1, generator=torch.Generator().manual_seed(10 * step + dist.get_rank()))
        optimizer.zero_grad()
        loss = wrapped(x.to(device), torch.sin(6 * x[:, 0]).to(device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return (losses, model.state_dict()), losses


def gp(directory):
    jobs.init_group(directory)
    return assert_same_steps(train_gp, dist.new_group(backend="gloo"))


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_variational_gaussian_process(tmp_path, gpus):
    for losses in jobs.run(tmp_path, gp, tmp_path, gpus=gpus):
        assert losses[-1] < losses[0]


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 2}, {"gpus": 2, "SIM_GPU_HOST": 1}])
def test_under_torchrun(tmp_path, devices):
    assert jobs.output(tmp_path, *jobs.torchrun(2), __file__, **devices).count("the same steps") == 2


def main():
    dist.init_process_group("tarry")
    gloo, local = dist.new_group(backend="gloo"), int(os.environ["LOCAL_RANK"])
    assert_one_graph_a_step(assert_same_steps(train_cnn, gloo), tarry.explain())
    assert_same_steps(train_gp, gloo)
    # As a script for CUDA names its device.
    torch.accelerator.set_device_index(local)
    model = DistributedDataParallel(Cnn().to(f"tarry:{local}"), device_ids=[local])
    model(batch(0, "cpu")[0]).sum().backward()
    assert model.module.extra.bias.grad.tolist() == [4.5] * 3
    dist.destroy_process_group()
    sys.stdout.write("the same steps\n")


if __name__ == "__main__":
    main()
