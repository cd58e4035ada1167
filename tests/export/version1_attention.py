"""The training step in version1_attention.tarry, which every release must run. That file is never written again.

Its masked attention keeps each row's logsumexp as one number. It came from `python - < version1_attention.py`.
"""

import tarry
import torch
import torch.nn.functional as F
from torch import nn


def make_step():
    model = nn.Linear(8, 24)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x, mask):
        optimizer.zero_grad()
        loss = F.scaled_dot_product_attention(*model(x).chunk(3, -1), mask).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return model, step


if __name__ == "__main__":
    torch.manual_seed(1)
    examples = torch.zeros(1, 2, 5, 8), torch.zeros(5, 5)
    tarry.export(make_step()[1], examples, "version1_attention.tarry", target="x86-64")
