"""Which runs wait for an optimised plan, and which go on unfused meanwhile. test_background.py runs these."""

import itertools
import os
import sys
import time

import case_runner
import tarry
import torch
from torch import nn


def _launches_of(work):
    tarry.reset_metrics()
    work()
    return tarry.metrics()["kernel_launches"]


def _repeat_until_optimised(work, unfused):
    deadline = time.monotonic() + 120
    while _launches_of(work) == unfused:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert _launches_of(work) < unfused


class _Trainer:
    """Takes each step on the CPU too, and compares the weights."""

    def __init__(self, activation):
        self.nets = []
        for device in ("cpu", "tarry"):
            torch.manual_seed(0)
            layers = [m for _ in range(3) for m in (nn.Linear(9, 9), nn.LayerNorm(9), activation())]
            self.nets.append(nn.Sequential(*layers).to(device))
        self.optimizers = [torch.optim.SGD(net.parameters(), lr=1e-3) for net in self.nets]

    def step(self, rows, start=0):
        x = torch.randn(rows + 2, 9)
        for net, optimizer in zip(self.nets, self.optimizers, strict=True):
            optimizer.zero_grad()
            net(x.to(net[0].weight.device)[start : start + rows]).square().mean().backward()
            optimizer.step()
        expected, actual = ([p.detach().cpu() for p in net.parameters()] for net in self.nets)
        torch.testing.assert_close(actual, expected)

    def warm_up(self):
        """Returns the launches of an unfused step."""
        unfused, *later = (_launches_of(lambda: self.step(20)) for _ in range(7))
        assert max(later) < unfused, "a new loop waits for its plan"
        return unfused


def a_later_size_runs_unfused_until_its_plan_is_ready():
    trainer = _Trainer(nn.Tanh)
    unfused = trainer.warm_up()
    with tarry.explain() as report:
        assert _launches_of(lambda: trainer.step(27)) == unfused
        assert _launches_of(lambda: trainer.step(27)) == unfused
        assert tarry.metrics()["graphs_compiled"] == 1
        _repeat_until_optimised(lambda: trainer.step(27), unfused)
    assert "Compiled in" in report and "optimised in the background" in report
    assert "once to optimise it because it repeats" in report


def a_slice_that_moves_later_does_not_wait():
    trainer = _Trainer(nn.Sigmoid)
    unfused = trainer.warm_up()
    starts = itertools.cycle((2, 1, 0))
    assert _launches_of(lambda: trainer.step(20, next(starts))) == unfused
    assert "a slice that had stayed in place moved" in tarry.explain()
    _repeat_until_optimised(lambda: trainer.step(20, next(starts)), unfused)


def a_round_of_sizes_waits_only_for_the_first_few():
    batches = [torch.randn(3 * 4**power, 7) for power in range(6)]  # Too unlike each other to be padded.

    def serve(x):
        torch.testing.assert_close((x.to("tarry").sin().exp() + 1).cpu(), x.sin().exp() + 1)

    first, second = ([_launches_of(lambda x=x: serve(x)) for x in batches] for _ in range(2))
    assert second == [1] * 4 + first[4:]
    for x, unfused in zip(batches[4:], first[4:], strict=True):
        _repeat_until_optimised(lambda x=x: serve(x), unfused)


def a_plan_for_weights_that_start_to_change_runs_until_it_is_replaced():
    x, weight = torch.randn(40, 96), torch.randn(128, 96)
    on_device = weight.to("tarry")

    def serve(weights):
        actual = (x.to("tarry") @ weights.tanh().T).relu().cpu()
        torch.testing.assert_close(actual, (x @ weights.cpu().tanh().T).relu(), atol=1e-4, rtol=1e-4)

    for _ in range(8):
        serve(on_device)
    deadline = time.monotonic() + 120
    with tarry.explain() as report:
        while "more or less often than expected" not in tarry.explain():
            assert time.monotonic() < deadline
            serve(torch.randn_like(weight).to("tarry"))
            time.sleep(0.02)
        serve(on_device)
    assert "1 compilation" in report and "optimised in the background" in report


def deterministic_steps_always_wait():
    trainer = _Trainer(nn.ReLU)
    unfused = trainer.warm_up()
    torch.use_deterministic_algorithms(True)
    try:
        assert _launches_of(lambda: trainer.step(27)) < unfused
    finally:
        torch.use_deterministic_algorithms(False)


def a_fork_and_the_exit_may_come_in_the_middle():
    trainer = _Trainer(nn.Softsign)
    trainer.warm_up()
    for rows in (21, 21, 22, 22, 23, 23):
        trainer.step(rows)
    if (child := os.fork()) == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    for rows in (24, 24, 24, 24):
        trainer.step(rows)


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:], lambda case: case()))
