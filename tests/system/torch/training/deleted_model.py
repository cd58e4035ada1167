"""A model's step runs out of memory in the background, and the model is deleted. It needs a limit of 48 MiB."""

import gc
import sys

import tarry
import torch
from torch import nn


def make():
    model = nn.Sequential(nn.Linear(8, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 3)).to("tarry")
    return model, torch.optim.Adam(model.parameters())


def step(model, optimizer, rows):
    optimizer.zero_grad()
    loss = model(torch.ones(rows, 8, device="tarry").cumsum(0).sin()).square().sum()
    loss.backward()
    optimizer.step()
    return loss.detach()


def main(case):
    # A step that is known not to fit would raise at once. But a deterministic graph keeps its plan when the
    # process's share of the memory shrinks, and so fails only when it runs.
    torch.use_deterministic_algorithms(True)
    old = make()
    for _ in range(2):
        step(*old, 2048).item()
    torch.cuda.set_per_process_memory_fraction(7 / 48)
    loss = step(*old, 2048)
    if case != "loss is kept":
        del loss
        tarry.metrics()  # Finds the failure, and does not report it.
    if case != "model is kept":
        del old
        gc.collect()
    tarry.metrics()
    torch.cuda.set_per_process_memory_fraction(1.0)

    model, optimizer = make()
    before = model[0].weight.detach().cpu()
    try:
        step(model, optimizer, 16).item()
    except torch.OutOfMemoryError:
        print("raised")
    print("unchanged" if torch.equal(model[0].weight.cpu(), before) else "trained")


if __name__ == "__main__":
    main(sys.argv[1])
