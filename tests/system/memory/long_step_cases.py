"""Steps of more calls than a tape usually holds, on four devices."""

import gc
import sys

import case_runner
import tarry
import torch
from torch import nn

LIMIT, DEVICES = 6_000_000, 4
LONGEST_TAPE, STRETCH = 8192, 8
# Weights of 2.6 MB, and well over the limit with their gradients and moments.
LARGE, SMALL = 256, 32


def _network(width, device):
    torch.manual_seed(0)
    return nn.Sequential(*(each for _ in range(10) for each in (nn.Linear(width, width), nn.Tanh()))).to(device)


def _record_unused_calls(tensor, count):
    """They lengthen the tape, and cost nothing to compile."""
    for _ in range(count):
        tensor.neg()


def _is_cut_for_length(work):
    gc.collect()
    tarry.sync(wait=True)
    with tarry.explain() as report:
        work()
        tarry.sync(wait=True)
    assert "A graph failed" not in report, report
    return "grew long" in report


def _is_step_cut(width, loss_of):
    """Also compares the step with PyTorch's."""
    results = {}

    def step(device):
        model = _network(width, device)
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3)
        loss_of(model, torch.randn(8, width).to(device)).backward()
        optimizer.step()
        results[device] = [
            (weight.detach().cpu(), optimizer.state[weight]["exp_avg"].cpu()) for weight in model[0].parameters()
        ]

    step("cpu")
    is_cut = _is_cut_for_length(lambda: step("tarry"))
    torch.testing.assert_close(results["tarry"], results["cpu"], rtol=1e-3, atol=1e-6)
    return is_cut


def _loss_with_a_long_backward_pass(model, x):
    hidden = model[:4](x)
    hidden.register_hook(lambda gradient: _record_unused_calls(gradient, LONGEST_TAPE))
    return model[4:](hidden).square().sum()


def a_step_with_large_weights_is_not_cut():
    assert not _is_step_cut(LARGE, _loss_with_a_long_backward_pass)


def a_step_with_small_weights_is_cut():
    assert _is_step_cut(SMALL, _loss_with_a_long_backward_pass)


def inference_is_cut():
    model, x = _network(LARGE, "tarry"), torch.ones(8, LARGE).to("tarry")
    with torch.no_grad():
        assert _is_cut_for_length(lambda: _record_unused_calls(model(x), LONGEST_TAPE))


def a_cut_is_not_put_off_for_ever():
    model, x = _network(LARGE, "tarry"), torch.ones(8, LARGE).to("tarry")
    assert _is_cut_for_length(lambda: _record_unused_calls(model(x).detach(), STRETCH * LONGEST_TAPE))


def long_recurrence():
    def loss_of(model, x):
        for _ in range(140):
            x = model(x) * 3
        return x.square().sum()

    assert not _is_step_cut(LARGE, loss_of)


CASES = case_runner.cases_in(sys.modules[__name__])

if __name__ == "__main__":
    sys.exit(case_runner.run(CASES, sys.argv[1:]))
