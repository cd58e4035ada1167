"""The training step in version1.tarry, which every release must run. That file is never written again.

It came from `python - < version1.py`, so that it names no directory.
"""

import tarry
import torch
import torch.nn.functional as F
from torch import nn


def make_step():
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 32))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        rows = images.view(1, 1, -1, 64)
        return loss, F.scaled_dot_product_attention(rows, rows, rows, scale=0.01), torch.rand(4)

    return model, step


if __name__ == "__main__":
    torch.manual_seed(1)
    examples = torch.zeros(64, 16, 4, 4), torch.zeros(64, dtype=torch.long)
    tarry.export(make_step()[1], examples, "version1.tarry", target="x86-64", devices=2)
