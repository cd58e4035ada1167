"""Whole tensors keep the same bits in processes whose libraries round differently."""

import os

import jobs
import pytest
import tarry
import torch
import torch.nn.functional as F
from torch import nn


def train(device):
    torch.manual_seed(0)
    layers = nn.ModuleList([nn.Conv2d(16, 16, 3), nn.Linear(1600, 256), nn.Linear(256, 7)]).to(device)
    optimizer, seen = torch.optim.SGD(layers.parameters(), 0.01), []
    for _ in range(4):
        optimizer.zero_grad()
        x = layers[1](layers[0](torch.randn(64, 16, 12, 12).to(device)).tanh().flatten(1)).view(1, 8, 64, 32)
        layers[2](F.scaled_dot_product_attention(x, x, x).reshape(64, 256)).square().mean().backward()
        optimizer.step()
    weight = layers[2].weight.detach()
    seen += [(weight @ weight.T).cpu(), weight.exp().sum().cpu()]
    return [parameter.detach().cpu() for parameter in layers.parameters()] + seen


def on_cores(cores):
    os.sched_setaffinity(0, cores)
    return train("tarry")


@pytest.mark.parametrize("difference", ["instructions", "cores"])
def test_replicas_stay_identical(tmp_path, difference):
    cores = sorted(os.sched_getaffinity(0))
    if difference == "cores" and len(cores) < 2:
        pytest.skip("it takes two cores")
    with jobs.Job(tmp_path, TARRY_SHARDING="never") as job:
        job.start(0, on_cores, cores)
        if difference == "cores":
            job.start(1, on_cores, cores[:1])
        else:
            job.start(1, on_cores, cores, ONEDNN_MAX_CPU_ISA="SSE41")
        first, second = job.values()
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, train("cpu"), rtol=1e-4, atol=1e-5)


def products(device):
    """Their operands are whole, and all but the last are halves."""
    torch.manual_seed(0)
    x = torch.randn(1, 8, 16, 16, dtype=torch.float16).to(device)
    results = [x @ x, F.conv2d(x, x[0, :, :8, :9].reshape(8, 8, 3, 3)), F.scaled_dot_product_attention(x, x, x)]
    results.append(x.float() @ x.float())
    return [result.cpu().half() for result in results]


def products_and_collectives():
    return products("tarry"), tarry.metrics()["collectives"]


@pytest.mark.parametrize("capability", [80, 90])
def test_the_first_gpu_multiplies_for_all_only_if_they_differ(tmp_path, capability):
    with jobs.Job(tmp_path, gpus=1, TARRY_SHARDING="never") as job:
        job.start(0, products_and_collectives, SIM_GPU_CAPABILITY=90)
        job.start(1, products_and_collectives, SIM_GPU_CAPABILITY=capability)
        for results, collectives in job.values():
            torch.testing.assert_close(results, products("cpu"), rtol=5e-3, atol=5e-3)
            assert (collectives > 0) == (capability != 90)
