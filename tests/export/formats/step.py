"""The training step in the files beside this one, which every release must run. None is ever written again.

It has a convolution, a matmul with a bias, and attention with and without a mask. The files of a format came from
`TARRY_SHARDING=always python - FORMAT < step.py`, so that they name no directory. Commit 7842367 wrote format 1.
"""

import sys

import tarry
import torch
import torch.nn.functional as F
from torch import nn

TARGETS = {"cpu": "x86-64", "cuda": "cuda:sm_80"}


def make_step():
    model = nn.ModuleList([nn.Conv2d(8, 16, 3, padding=1), nn.Linear(16, 48)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    def step(images, mask):
        optimizer.zero_grad()
        tokens = model[0](images).tanh().flatten(2).transpose(1, 2)
        query, key, value = model[1](tokens).view(6, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, mask)
        loss = (mixed - 1).square().mean()
        loss.backward()
        optimizer.step()
        # A scan along the batch needs the whole of it, so two devices gather.
        return loss, F.scaled_dot_product_attention(query, key, value, is_causal=True).detach().cumsum(0).flip(0)

    return model, step


def make_inputs():
    return torch.randn(6, 8, 3, 3), torch.randn(9, 9)


if __name__ == "__main__":
    for name, target in TARGETS.items():
        for devices in (1, 2):
            torch.manual_seed(1)
            path = f"format{sys.argv[1]}_{name}{devices}.tarry"
            tarry.export(make_step()[1], make_inputs(), path, target=target, devices=devices)
