"""Compares matrices that are made anew in each graph with what was picked from them. Run by test_memory_limit.py."""

import sys

import tarry
import torch

ROWS, COLUMNS, FEATURES = 257, 38262, 25
VIEWS = (lambda k: k[5:], lambda k: k[::2], lambda k: k[:, ::2], lambda k: k.flip(0), lambda k: k.view(700, -1))


def leaves(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(rows, FEATURES, dtype=dtype, generator=generator) for rows in (ROWS, COLUMNS)]


def gradient_after_a_read(extreme):
    def run(device):
        x, y = (leaf.to(device).requires_grad_() for leaf in leaves())
        loss = extreme(x @ y.T).sum()
        loss.item()
        loss.backward()
        return x.grad.cpu(), y.grad.cpu()

    torch.testing.assert_close(run("tarry"), run("cpu"))


def shifted_blocks(features, dtype):
    """A slice, a flip or a reshape moves the blocks of the maximum against those of its gradient."""
    generator = torch.Generator().manual_seed(0)
    data = [torch.randn(rows, features, dtype=dtype, generator=generator) for rows in (2100, 2200)]

    def run(device, view):
        x, y = (leaf.to(device, copy=True).requires_grad_() for leaf in data)
        loss = view(x @ y.T).amax(1).sum()
        loss.item()
        loss.backward()
        return x.grad.cpu(), y.grad.cpu()

    for view in VIEWS:
        torch.testing.assert_close(run("tarry", view), run("cpu", view))


def maximum_is_found_in_later_graphs():
    x, y = (leaf.to("tarry") for leaf in leaves())
    scores = x @ y.T
    best = scores.amax(0)
    is_best = scores == best[None]
    tarry.sync(wait=True)
    assert (scores == best[None]).sum(1).sum().item() == COLUMNS
    del scores
    assert is_best.sum(1).sum().item() == COLUMNS


def picked_elements_equal_themselves():
    x, y = (leaf.to("tarry") for leaf in leaves())
    scores = x @ y.T
    assert (scores == scores.diagonal()[:, None]).sum(1).tolist() == [1] * ROWS
    own = scores.gather(1, torch.arange(ROWS, device="tarry")[:, None] * 100)
    tarry.sync(wait=True)
    assert (scores == own).sum(1).tolist() == [1] * ROWS


def gradient_of_many_picks():
    def run(device):
        x, y = (leaf.to(device).requires_grad_() for leaf in leaves())
        picks = torch.arange(500, device=device)
        (x @ y.T)[picks * 7 % ROWS, picks * 191 % COLUMNS].square().sum().backward()
        return x.grad.cpu(), y.grad.cpu()

    torch.testing.assert_close(run("tarry"), run("cpu"))


if sys.argv[1:]:
    shifted_blocks(int(sys.argv[1]), getattr(torch, sys.argv[2]))
else:
    gradient_after_a_read(lambda k: k.amax(0))
    gradient_after_a_read(lambda k: k.T.amin(0))
    gradient_after_a_read(lambda k: k.max())
    gradient_after_a_read(lambda k: torch.linalg.vector_norm(k, torch.inf, 0))
    maximum_is_found_in_later_graphs()
    picked_elements_equal_themselves()
    gradient_of_many_picks()
print("done")
