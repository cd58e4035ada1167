"""Plans follow the memory that is left. Run by test_budget.py, with TARRY_MEMORY_LIMIT or a small simulated GPU."""

import contextlib
import ctypes
import gc
import os
import sys

import case_runner
import pytest
import tarry
import torch
from torch import nn

LIMIT = int(os.environ.get("TARRY_MEMORY_LIMIT") or os.environ["SIM_GPU_MEMORY"])
# A tensor of UNIT floats takes a hundredth of the limit.
UNIT = LIMIT // 400


def _ballast(percent):
    """Tensors that take this much of every device."""
    tensors = [torch.full((UNIT,), float(index), device="tarry") for index in range(percent)]
    tarry.sync(wait=True)
    return tensors


def _used():
    return torch.accelerator.memory_allocated()


class _Trainer:
    """A deep and narrow network, whose activations take about `percent` of the limit."""

    def __init__(self, device, percent, depth=12):
        torch.manual_seed(0)
        self.model = nn.Sequential(*(nn.Sequential(nn.Linear(24, 24), nn.Tanh()) for _ in range(depth))).to(device)
        self.batch = torch.randn(percent * UNIT // (24 * (depth + 3)), 24).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)

    def train(self, steps=1):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(self.batch).square().mean().backward()
            self.optimizer.step()
        return self

    def measure(self):
        """The metrics of one more step."""
        tarry.reset_metrics()
        self.train()
        metrics = tarry.metrics()
        assert metrics["peak_bytes"] <= LIMIT
        assert metrics["planned_peak_bytes"] == pytest.approx(metrics["peak_bytes"], rel=0.1)
        return metrics

    def weights(self):
        return [weight.detach().cpu() for weight in self.model.parameters()]


def plans_follow_other_tensors():
    ballast = _ballast(55)
    with tarry.explain() as report:
        trainer = _Trainer("tarry", 70).train(2)
    assert "unfused it would not fit" in report
    assert "ran out of memory" not in report
    squeezed = trainer.measure()

    del ballast[:2]
    assert trainer.measure()["graphs_compiled"] == 0
    ballast += _ballast(3)
    assert trainer.measure()["graphs_compiled"] == 0

    ballast.clear()
    with tarry.explain() as report:
        free = trainer.measure()
    assert "more memory had become free" in report
    assert free["dot_flops"] < squeezed["dot_flops"]

    ballast = _ballast(55)
    again = trainer.measure()
    assert (again["graphs_compiled"], again["dot_flops"]) == (0, squeezed["dot_flops"])
    ballast += _ballast(10)
    assert trainer.measure()["graphs_compiled"] == 1
    torch.testing.assert_close(trainer.weights(), _Trainer("cpu", 70).train(8).weights())


def dead_gradients_make_way():
    """The weights and one set of gradients take four fifths of the memory."""
    weights = [torch.ones(10 * UNIT, device="tarry", requires_grad=True) for _ in range(4)]
    optimizer = torch.optim.SGD(weights, 0.125)
    tarry.sync(wait=True)
    with tarry.explain() as report:
        for step in range(6):
            if step == 3:
                tarry.reset_metrics()
            optimizer.zero_grad()
            sum(weight.square().sum() for weight in weights).backward()
            optimizer.step()
    assert tarry.metrics()["graphs_compiled"] == 0
    assert "ran out of memory" not in report
    assert weights[3][-1].item() == 0.75**6


def a_plan_that_cannot_fit_does_not_run():
    ballast, upload = _ballast(60), torch.ones(UNIT).to("tarry")
    tarry.reset_metrics()
    with pytest.raises(torch.OutOfMemoryError):
        upload.repeat(50).cpu()
    assert tarry.metrics()["peak_bytes"] < 0.61 * LIMIT
    ballast.clear()
    assert upload.repeat(50).cpu().sum() == 50 * UNIT


def deterministic_plans_ignore_earlier_ones():
    def flops_beside(percent):
        ballast = _ballast(percent)  # noqa: F841
        return trainer.measure()["dot_flops"]

    torch.use_deterministic_algorithms(True)
    try:
        trainer = _Trainer("tarry", 70, depth=11)
        trainer.train()
        first, tighter, again = flops_beside(55), flops_beside(63), flops_beside(55)
    finally:
        torch.use_deterministic_algorithms(False)
    assert first == again < tighter


def workspace_is_left_out_of_the_budget():
    """Small images are unfolded into a workspace, which is far larger than the margin."""

    def train(device):
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Tanh()) for _ in range(20))).to(device)
        images, optimizer = torch.randn(5 * UNIT // 128, 8, 4, 4).to(device), torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            if step == 2:
                tarry.reset_metrics()
            optimizer.zero_grad()
            model(images).square().mean().backward()
            optimizer.step()
        return model.cpu().state_dict()

    torch.testing.assert_close(train("tarry"), train("cpu"))


# --- On several devices. ---


def _whole(percent):
    """Matrices that every device holds, and that together take this much of it."""
    values = [torch.randn(3, UNIT // 96 + 1, 32) for _ in range(percent)]
    matrices = [value.to("tarry") + 0 for value in values]
    tarry.sync(wait=True)
    assert _used() > percent * LIMIT // 100
    return values, matrices


def idle_tensors_are_split_for_a_graph():
    values, matrices = _whole(40)
    pinned = tarry.replicate(torch.ones(5 * UNIT, device="tarry"))
    lent = torch.ones(5 * UNIT, device="tarry")
    address = lent.data_ptr()
    large = tarry.replicate(torch.ones(60 * UNIT, device="tarry"))
    tarry.sync(wait=True)
    assert _used() == pytest.approx(LIMIT * (0.7 + 0.4 / len(tarry.devices())), rel=0.02)
    assert (large[-1].item(), pinned[-1].item(), lent.data_ptr()) == (1, 1, address)
    torch.testing.assert_close([matrix.cpu() for matrix in matrices], values)
    torch.testing.assert_close((matrices[0] * matrices[1]).cpu(), values[0] * values[1])


def nothing_is_split_in_vain():
    _, matrices = _whole(20)
    before = _used()
    with pytest.raises(torch.OutOfMemoryError):
        tarry.replicate(matrices[0].repeat(98, 1, 1)).cpu()
    assert _used() == pytest.approx(before, rel=0.01)


def idle_tensors_are_split_for_an_upload():
    values, matrices = _whole(45)
    large = torch.arange(65.0 * UNIT * len(tarry.devices()))
    assert large.to("tarry").cpu().equal(large)
    torch.testing.assert_close([matrix.cpu() for matrix in matrices], values)


def weights_are_split_after_an_evaluation():
    """The weights fit each device, but not with their gradients and moments."""

    def run(device):
        torch.manual_seed(0)
        width = int((3.5 * UNIT) ** 0.5) // 8 * 8
        model = nn.Sequential(*(nn.Linear(width, width) for _ in range(10))).to(device)
        batch, optimizer = torch.randn(8, width).to(device), torch.optim.Adam(model.parameters(), eps=1e-4)
        with torch.no_grad():
            before = model(batch).cpu()
        for step in range(5):
            if step == 3:
                tarry.reset_metrics()
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return before, tarry.metrics(), {name: weight.cpu() for name, weight in model.state_dict().items()}

    before, metrics, weights = run("tarry")
    assert metrics["graphs_compiled"] == 0
    assert metrics["planned_peak_bytes"] == pytest.approx(metrics["peak_bytes"], rel=0.1)
    torch.testing.assert_close((before, weights), run("cpu")[::2], rtol=1e-3, atol=1e-5)


# --- On a simulated GPU with no limit. ---


@contextlib.contextmanager
def _another_program(percent):
    driver = ctypes.CDLL(os.path.join(os.environ["TARRY_CUDA_LIBRARY_DIR"], "libcuda.so.1"))
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not driver.cuCtxSetCurrent(context)
    assert not driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(percent * LIMIT // 100))
    yield
    assert not driver.cuMemFree_v2(block)


def plans_follow_other_programs():
    with _another_program(30), tarry.explain() as report:
        trainer = _Trainer("tarry", 80).train(2)
        first = trainer.measure()
        assert "ran out of memory" not in report
        torch.accelerator.empty_cache()
        with _another_program(20):
            second = trainer.measure()
    assert second["peak_bytes"] < LIMIT / 2 < first["peak_bytes"]
    torch.testing.assert_close(trainer.weights(), _Trainer("cpu", 80).train(4).weights())


def _check(case):
    gc.collect()
    tarry.sync(wait=True)
    case()


if __name__ == "__main__":
    sys.exit(case_runner.run(case_runner.cases_in(sys.modules[__name__]), sys.argv[1:], _check))
