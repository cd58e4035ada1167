"""Ops over more tensors than Python's recursion limit are lowered like any other."""

import sys

import pytest
import torch
from agreement import assert_agrees

pytestmark = pytest.mark.usefixtures("no_fallbacks")

COUNT = 2 * sys.getrecursionlimit()

CASES = {
    "stack": lambda rows: torch.stack(rows),
    "stack_last": lambda rows: torch.stack(rows, -1),
    "cat_of_many_sizes": lambda rows: torch.cat([row[: 2 + i % 3] for i, row in enumerate(rows)]),
    "unbind": lambda rows: torch.stack(torch.stack(rows).unbind()[::-1]),
    "split": lambda rows: torch.cat(torch.cat(rows).split(3)[::-1]),
    "foreach": lambda rows: torch.stack(torch._foreach_norm(torch._foreach_mul(rows, 2))),
    "block_diag": lambda rows: torch.block_diag(*(row[:2] for row in rows[: COUNT // 2])).sum(0),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    def program(device):
        x = torch.randn(COUNT, 4).to(device).requires_grad_()
        y = CASES[name](x.unbind())
        y.square().sum().backward()
        return y, x.grad

    assert_agrees(program)
