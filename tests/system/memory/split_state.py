"""Models whose state needs about twice the memory of one of four devices, against PyTorch's CPU kernels.

TARRY_MEMORY_LIMIT must be `LIMIT`, and TARRY_SPEEDS must be `SPEEDS`.
"""

import gc
import re
import sys
from pathlib import Path

import tarry
import torch
import torch.nn.functional as F
from torch import nn

from tests.common import case_runner

LIMIT = 2_000_000
# Collectives are slow to start, so that even at these sizes a few gathers of weights can beat many of activations.
SPEEDS = "1e8,1e10,4e9,1e-3,1e9,1e-3"


class _Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        normed = self.norms[0](x)
        q, k, v = (f(normed).unflatten(-1, (4, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class _Transformer(nn.Module):
    def __init__(self, vocabulary, width, depth, tied=False):
        super().__init__()
        self.tokens, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.body = nn.Sequential(*(_Block(width) for _ in range(depth)), nn.LayerNorm(width))
        if tied:
            self.tokens.weight = self.head.weight

    def forward(self, tokens):
        return self.head(self.body(self.tokens(tokens))).flatten(0, 1)


def _train(model, batches, device, steps=3, rounds=1, autocast=False, reads_early=False):
    model.to(device)
    optimizer, seen = torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-2), []
    for _ in range(steps):
        optimizer.zero_grad()
        for _ in range(rounds):
            inputs, labels = batches()
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                loss = F.cross_entropy(model(inputs.to(device)), labels.to(device))
            if reads_early:
                loss.item()
            loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        seen += [loss.detach().cpu(), norm.cpu()]
    return seen + [weight.cpu().clone() for weight in model.state_dict().values()]


def _texts(vocabulary, rows, length):
    return lambda: (torch.randint(vocabulary, (rows, length)), torch.randint(vocabulary, (rows * length,)))


def _agrees(program, tolerance=1e-4):
    """Gives the bytes that the last graph gathers."""
    gc.collect()
    torch.manual_seed(0)
    expected = program("cpu")
    torch.manual_seed(0)
    tarry.reset_metrics()
    with tarry.explain() as report:
        actual = program("tarry")
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    metrics = tarry.metrics()
    assert not metrics["fallbacks"]
    assert metrics["peak_bytes"] <= LIMIT
    return int(re.findall(r"all-gather\(s\) of (\d+) bytes", " ".join(str(report).split()))[-1])


def small_batch():
    gathered = _agrees(lambda device: _train(_Transformer(64, 64, 5), _texts(64, 1, 5), device))
    assert gathered < LIMIT / 20, "the activations should travel, and not the weights"


def large_batch():
    _agrees(lambda device: _train(_Transformer(64, 32, 16), _texts(64, 12, 8), device))


def uneven_sizes():
    _agrees(lambda device: _train(_Transformer(61, 52, 7), _texts(61, 5, 3), device))


def mixed_precision():
    _agrees(lambda device: _train(_Transformer(64, 32, 18), _texts(64, 8, 8), device, autocast=True), tolerance=3e-2)


def huge_tied_table():
    """A whole table and a whole gradient of it do not fit beside the state."""
    _agrees(lambda device: _train(_Transformer(10000, 32, 1, tied=True), _texts(10000, 4, 2), device))


def nearest_rows():
    """Rows are sliced out of a table that no device could hold."""

    def program(device):
        table = torch.randn(20001, 32).to(device)
        scores = [table @ torch.ones(32, device=device)]
        scores[0].cpu()
        scores += [table @ table[row] for row in (5, 20000, 9000)] + [table @ table[5000:5010:3].T]
        return [score.cpu() for score in scores]

    _agrees(program)


def convolutions():
    def program(device):
        layers = [
            layer for _ in range(12) for layer in (nn.Conv2d(48, 48, 3, padding=1), nn.BatchNorm2d(48), nn.Tanh())
        ]
        model = nn.Sequential(nn.Conv2d(3, 48, 1), *layers, nn.Flatten(), nn.Linear(48 * 4, 10))
        return _train(model, lambda: (torch.randn(16, 3, 2, 2), torch.randint(10, (16,))), device)

    _agrees(program, tolerance=1e-3)


def three_parts_on_four_devices():
    """The gradient of a joint query, key and value falls into three parts, so one device has none in any layer."""
    sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
    from workloads.reference import _Gpt

    _agrees(lambda device: _train(_Gpt(32, 32, 64, 3), _texts(32, 8, 32), device, reads_early=True))


def _perceptron():
    layers = [layer for _ in range(24) for layer in (nn.Linear(96, 96), nn.LayerNorm(96), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(96, 10))


def _points(rows):
    return lambda: (torch.randn(rows, 96), torch.randint(10, (rows,)))


def many_rows():
    """The weights travel, and there is no room to keep them or the activations for the backward pass."""
    gathered = _agrees(lambda device: _train(_perceptron(), _points(400), device), tolerance=1e-3)
    assert 1.1 < gathered / (24 * 96 * 96 * 4) < 2.1


def micro_batches():
    """The first micro-batch's gradients do not fit whole."""
    _agrees(lambda device: _train(_perceptron(), _points(256), device, rounds=2), tolerance=1e-3)


def recurrence():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.cells, self.head = nn.GRU(80, 80, num_layers=6, batch_first=True), nn.Linear(80, 10)

        def forward(self, x):
            return self.head(self.cells(x)[0][:, -1])

    gathered = _agrees(
        lambda device: _train(Reader(), lambda: (torch.randn(4, 4, 80), torch.randint(10, (4,))), device)
    )
    weight_bytes = 6 * 6 * 80 * 80 * 4
    assert gathered < 2.5 * weight_bytes, "a weight should not be gathered for each position"


def serving():
    def program(device):
        model = _Transformer(64, 128, 6).to(device).eval()
        with torch.no_grad():
            return [model(torch.randint(64, (1, length)).to(device)).cpu() for length in (3, 1, 3, 3)]

    gathered = _agrees(program)
    assert gathered < LIMIT / 20


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:]))
