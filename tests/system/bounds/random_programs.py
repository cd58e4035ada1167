"""Runs seeded random programs at ever new sizes, and compares them with the CPU. Takes a range of seeds."""

import random
import sys

import tarry
import torch
import torch.nn.functional as F

SIZES = ((9, 14), (11, 13), (10, 17), (12, 12), (8, 16), (13, 15), (7, 19))

# Each takes a tensor and one of its dimensions.
STEPS = (
    lambda x, d: x.movedim(d, 0).contiguous(),
    lambda x, d: x.flatten(d) if d else x.flatten(0, min(1, x.dim() - 1)),
    lambda x, d: x.transpose(d, -1).reshape(x.shape),
    lambda x, d: torch.stack([x, x.cos()], d),
    lambda x, d: torch.cat([x, x.narrow(d, 0, 1)], d),
    lambda x, d: torch.cat([x.narrow(d, -1, 1), x, -x], d),
    lambda x, d: x.narrow(d, 1, x.shape[d] - 1) if x.shape[d] > 2 else x,
    lambda x, d: x.movedim(d, 0)[::2],
    lambda x, d: x.flip(d),
    lambda x, d: x.roll(3, d),
    lambda x, d: x.cumsum(d) / x.shape[d],
    lambda x, d: x - x.mean(d, keepdim=True) / 2,
    lambda x, d: x.amax(d) if x.dim() > 1 else x,
    lambda x, d: x.softmax(d),
    lambda x, d: x * torch.linspace(1, 2, x.shape[-1], dtype=x.dtype, device=x.device),
    lambda x, d: x.index_select(d, torch.arange(x.shape[d], device=x.device) * 3 % x.shape[d]),
    lambda x, d: x.index_add(d, torch.arange(x.shape[d], device=x.device) // 2, x),
    lambda x, d: F.pad(x, (2, 1), value=0.5),
    lambda x, d: x.repeat_interleave(2, d),
    lambda x, d: (x @ x.mT / x.shape[-1]) if x.dim() > 1 and x.shape[-2] < 40 else x,
    lambda x, d: x.unfold(d, 2, 1).sum(-1) if x.shape[d] > 2 else x,
    lambda x, d: x.triu(1) + 1 if x.dim() > 1 else x,
)


def run(seed, x):
    choices = random.Random(seed)
    x = x.clone().requires_grad_()
    y, kept = x * x / x, []  # The padding becomes NaN, so that a missing mask shows.
    for _ in range(6):
        y = choices.choice(STEPS)(y, choices.randrange(12) % y.dim())
        kept.append(y)
    (gradient,) = torch.autograd.grad(y.sin().sum(), x)
    results = [gradient, y.detach(), choices.choice(kept).detach()]
    del y, kept
    tarry.sync()
    return [result.cpu() for result in results]


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    for seed in seeds:
        torch.manual_seed(seed)
        for rows, columns in SIZES:
            shape = [(rows, 3), (2, rows, columns), (rows, 2, columns), (rows, rows)][seed % 4]
            x = torch.rand(shape, dtype=torch.float64) + 0.5
            torch.testing.assert_close(run(seed, x.to("tarry")), run(seed, x), msg=lambda text: f"{seed=}: {text}")  # noqa: B023
    assert tarry.metrics()["graphs_compiled"] < len(seeds) * len(SIZES), tarry.explain()
