"""torch.use_deterministic_algorithms(True) gives the same bits from the first call, after a resume, and on GPUs."""

import pytest
import tarry
import torch

PROGRAMS = "tests/system/lazy/deterministic.py"
slow = pytest.mark.slow


@pytest.mark.parametrize("devices", [{"cpus": 1}, pytest.param({"gpus": 2}, marks=slow)], ids=str)
def test_the_first_call_is_like_the_later_ones(run_python, devices):
    run_python(PROGRAMS, "repeated_calls", **devices)


@pytest.mark.parametrize("optimize", ["auto", "never"])
def test_a_gpu_scatters_in_order(run_python, optimize):
    run_python(PROGRAMS, "scatters", gpus=1, TARRY_OPTIMIZE=optimize)


@pytest.mark.parametrize("devices", [{"cpus": 1}, {"cpus": 3}, {"gpus": 2}], ids=str)
def test_a_resumed_run_ends_with_the_same_weights(run_python, tmp_path, devices):
    checkpoint = str(tmp_path / "checkpoint.pt")
    whole = run_python(PROGRAMS, "training", checkpoint, **devices)
    assert run_python(PROGRAMS, "resumed_training", checkpoint, **devices) == whole


def test_plans_do_not_follow_measured_speeds(run_python):
    program = """
import tarry, torch
torch.use_deterministic_algorithms(True)
x = torch.ones(700, 700).to("tarry")
(x @ x).sum().item()
print(tarry.explain())
"""
    measured, nominal = (
        run_python("-c", program, cpus=2, sharding="auto", TARRY_SPEEDS=speeds) for speeds in ("", "1e11,1e10,5e9,2e-5")
    )
    plans = [[line for line in report.splitlines() if "estimate" in line] for report in (measured, nominal)]
    assert plans[0] and plans[0] == plans[1]


def test_the_mode_ends_when_it_is_turned_off():
    x = torch.ones(123, 7).to("tarry")
    reason = "its results must be deterministic"
    torch.use_deterministic_algorithms(True)
    try:
        x.sin().sum().item()
    finally:
        torch.use_deterministic_algorithms(False)
    count = tarry.explain().count(reason)
    x.cos().sum().item()
    assert tarry.explain().count(reason) == count > 0
