"""An optimised loop needs about the memory of an unfused one, whatever it keeps of each round."""

import pytest
import tarry
import torch

ROWS, WIDTH, ROUNDS = 8192, 64, 30
STATE_BYTES = 4 * ROWS * WIDTH

# What each round keeps, and how the rounds are then put together.
LOOPS = {
    "row": (lambda state, target: state[0].clone(), torch.stack),
    "column": (lambda state, target: state[:, 3] * 2, torch.cat),
    "element": (lambda state, target: state[5, 7] + state[9, 1], sum),
    "picked rows": (lambda state, target: state[torch.arange(3, device=state.device) * 9], torch.stack),
    "loss": (lambda state, target: (state - target).square().mean(), torch.stack),
}


def check(program):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, generator=generator) / 8 for size in [(ROWS, WIDTH), (ROWS, WIDTH), (WIDTH, WIDTH)]]
    expected, moved = program(*inputs), [x.to("tarry") for x in inputs]
    sum(x.sum() for x in moved).item()
    tarry.reset_metrics()
    before = tarry.metrics()["peak_bytes"]
    for _ in range(5):
        torch.testing.assert_close(program(*moved).cpu(), expected, rtol=1e-3, atol=1e-4)
    assert tarry.metrics()["peak_bytes"] - before < 7 * STATE_BYTES


@pytest.mark.parametrize("name", LOOPS)
def test_loop_that_keeps_little_of_each_round(name):
    keep, join = LOOPS[name]

    def program(state, target, weight):
        kept = []
        for _ in range(ROUNDS):
            state = (state @ weight).tanh()
            kept.append(keep(state, target))
        return join(kept)

    check(program)


def test_loop_that_accumulates():
    def program(state, total, weight):
        for _ in range(ROUNDS):
            state = (state @ weight).tanh()
            total = total + state
        return total

    check(program)


def test_sum_of_many_products():
    check(lambda x, y, weight: sum(x @ weight.roll(i, 0) for i in range(ROUNDS)))
