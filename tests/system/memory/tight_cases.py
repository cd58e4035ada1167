"""Steps that read their loss before the backward pass, and only just fit four devices. Run by test_tight_steps.py."""

import os
import sys

import case_runner
import tarry
import torch
import torch.nn.functional as F
from torch import nn


class _Block(nn.Module):
    """Its heads cannot be divided among four devices."""

    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (3, -1)).transpose(1, 2) for part in self.project(self.norms[0](x)).chunk(3, -1))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


def _agrees(program):
    torch.manual_seed(0)
    expected = program("cpu")
    torch.manual_seed(0)
    torch.testing.assert_close(program("tarry"), expected, rtol=1e-3, atol=1e-4)
    assert tarry.metrics()["peak_bytes"] <= int(os.environ["TARRY_MEMORY_LIMIT"])


def uneven_micro_batches():
    """With split layers, too many activations would have travelled, and could not be recomputed."""

    def program(device):
        model = nn.Sequential(*(_Block(96) for _ in range(2))).to(device)
        model(torch.randn(5, 64, 96).to(device)).square().mean().backward()
        loss = model(torch.randn(5, 64, 96).to(device)).square().mean()
        seen = loss.item()
        loss.backward()
        return seen, [weight.grad.cpu() for weight in model.parameters()]

    _agrees(program)


def gradients_read_beside_checkpoints():
    """The checkpoints must leave room for a whole weight and its gradient."""

    def program(device):
        layers = (nn.Sequential(nn.Linear(500, 500), nn.LayerNorm(500), nn.GELU()) for _ in range(8))
        model, seen = nn.Sequential(*layers).to(device), []
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-2)
        for _ in range(3):
            loss = (model(torch.randn(600, 500).to(device)) - 1).square().mean()
            seen.append(loss.item())
            optimizer.zero_grad(set_to_none=False)
            loss.backward()
            seen.append(model[0][0].weight.grad.norm().item())
            optimizer.step()
        return seen

    _agrees(program)


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:]))
