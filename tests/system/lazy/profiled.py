"""Trains with and without a profile. Run by test_profile.py, which gives the trace's path."""

import contextlib
import dataclasses
import json
import sys

import tarry
import torch
from torch import nn


def train(context):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 4)).to("tarry")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    tarry.sync(wait=True)
    tarry.reset_metrics()
    losses = []
    with context as profile:
        for _ in range(4):
            optimizer.zero_grad()
            loss = model(torch.randn(32, 48).to("tarry")).square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, tarry.metrics(), profile


if __name__ == "__main__":
    plain_losses, plain_metrics, _ = train(contextlib.nullcontext())
    # In a mesh, one process alone takes a profile.
    losses, metrics, profile = train(contextlib.nullcontext() if tarry.process_index() else tarry.profile(sys.argv[1]))
    assert losses == plain_losses
    assert metrics["graphs_compiled"] == 0
    for name in ("executions", "kernel_launches", "library_calls", "collectives"):
        assert metrics[name] == plain_metrics[name], name
    if profile:
        rows = [dataclasses.asdict(row) for row in profile.rows]
        with open(sys.argv[2], "w") as file:
            json.dump({"rows": rows, "metrics": metrics, "table": profile.table(3)}, file)
