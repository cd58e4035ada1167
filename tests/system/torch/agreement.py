"""Runs one program on tarry and on PyTorch's CPU kernels."""

import torch
from torch import nn


def assert_agrees(program, rtol=1e-4, atol=1e-5):
    """`program` takes a device's name. It draws its random numbers on the CPU, from the same seed each time."""
    results = []
    for device in ("tarry", "cpu"):
        torch.manual_seed(0)
        results.append(program(device))
    torch.testing.assert_close(*results, check_device=False, rtol=rtol, atol=atol)


def network(device):
    return nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 3)).to(device)


def loss_of(model):
    device = next(model.parameters()).device
    return (model(torch.randn(6, 5).to(device)) - 1).square().mean()


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]
