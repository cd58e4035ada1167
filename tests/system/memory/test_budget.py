"""Each graph's plan fits the memory that is left. The cases for one process are in budget_cases.py."""

import sys
from pathlib import Path

import pytest
import tarry
import torch
from torch import nn

sys.path.append(str(Path(__file__).parents[1] / "mesh"))
import jobs

CASES = "tests/system/memory/budget_cases.py"
ON_ONE_DEVICE = (
    "plans_follow_other_tensors",
    "dead_gradients_make_way",
    "a_plan_that_cannot_fit_does_not_run",
    "deterministic_plans_ignore_earlier_ones",
)
ON_SEVERAL = (
    "idle_tensors_are_split_for_a_graph",
    "nothing_is_split_in_vain",
    "idle_tensors_are_split_for_an_upload",
    "weights_are_split_after_an_evaluation",
)


def test_on_one_device(run_python):
    run_python(CASES, *ON_ONE_DEVICE, "workspace_is_left_out_of_the_budget", TARRY_MEMORY_LIMIT="4000000")


def test_on_several_devices(run_python):
    run_python(
        CASES, *ON_SEVERAL, cpus=4, sharding="auto", TARRY_MEMORY_LIMIT="4000000", TARRY_SPEEDS="1e11,1e10,1e9,1"
    )


def test_on_a_gpu_that_others_use(run_python):
    run_python(CASES, "plans_follow_other_programs", gpus=1, SIM_GPU_MEMORY="1000000")


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "cases"), [(1, ON_ONE_DEVICE), (4, ON_SEVERAL)])
def test_on_simulated_gpus(run_python, gpus, cases):
    run_python(CASES, *cases, gpus=gpus, sharding="auto", TARRY_MEMORY_LIMIT="1000000", TARRY_SPEEDS="1e11,1e10,1e9,1")


# --- The processes of a mesh choose one plan and split the same tensors, whatever else each holds. ---

LIMIT = 4_000_000
UNIT = LIMIT // 400  # This many floats take a hundredth of the limit.
SETTINGS = {"TARRY_MEMORY_LIMIT": LIMIT, "TARRY_SHARDING": "auto", "TARRY_SPEEDS": "1e11,1e10,1e9,1"}


def used():
    return torch.accelerator.memory_allocated() / LIMIT


def train(model, batch, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return [weight.detach().cpu() for weight in model.parameters()]


def unequal_room(device):
    """Process 1 alone keeps tensors that take half of the memory, and drops them later."""
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(24, 24), nn.Tanh()) for _ in range(12))).to(device)
    batch, optimizer = torch.randn(70 * 4 * UNIT // 360, 24).to(device), torch.optim.SGD(model.parameters(), 0.1)
    kept = [tarry.replicate(torch.full((UNIT,), float(index), device="tarry")) for index in range(55)]
    tarry.sync(wait=True)
    if tarry.process_index() == 0:
        kept.clear()
    flops = []
    for _ in range(2):
        train(model, batch, optimizer, 2)
        tarry.reset_metrics()
        weights = train(model, batch, optimizer, 2)
        flops.append(tarry.metrics()["dot_flops"])
        assert tarry.metrics()["graphs_compiled"] == 0
        kept.clear()
    assert device == "cpu" or flops[0] > flops[1]
    return weights


def idle_tensors(percent):
    """Each process holds some that the other has dropped. Returns the part of the memory that is then in use."""
    torch.manual_seed(0)
    values = [torch.randn(8, UNIT // 8) for _ in range(44)]
    matrices = [value.to("tarry") + 0 for value in values]
    tarry.sync(wait=True)
    own = 2 * tarry.process_index()
    del matrices[own : own + 2], values[own : own + 2]
    large = tarry.replicate(torch.ones(percent * UNIT, device="tarry"))
    tarry.sync(wait=True)
    share = used()
    assert large.cpu()[-1] == 1
    del large
    if tarry.process_index() == 0:
        torch.testing.assert_close([matrix.cpu() for matrix in matrices], values)
    torch.testing.assert_close((matrices[-1] * matrices[-2]).cpu(), values[-1] * values[-2])
    return share


def upload_beside_idle_tensors():
    idle = [torch.full((10 * UNIT,), float(index), device="tarry") for index in range(7)]
    tarry.sync(wait=True)
    assert used() > 0.69
    parts = [torch.full((20 * UNIT,), float(index)).to("tarry") for index in range(10)]
    assert sum(tarry.shard(part, 0).max() for part in parts).item() == 45
    assert [tensor.cpu()[-1] for tensor in idle] == list(range(7))


def too_large_for_one_process():
    tensors = [tarry.shard(torch.full((10 * UNIT,), float(index), device="tarry"), 0) for index in range(25)]
    tarry.sync(wait=True)
    if tarry.process_index() == 0:
        with pytest.raises(torch.OutOfMemoryError, match="computes by itself"):
            sum(tensor.max() for tensor in tensors).item()
        assert used() < 0.64
    return sum((tensor + 1).min() for tensor in tensors).item()


def program():
    torch.testing.assert_close(unequal_room("tarry"), unequal_room("cpu"))
    upload_beside_idle_tensors()
    return idle_tensors(65), idle_tensors(82), too_large_for_one_process()


def test_the_processes_plan_and_split_alike(tmp_path):
    for within_hosts, over_all, total in jobs.run(tmp_path, program, cpus=2, **SETTINGS):
        assert within_hosts == pytest.approx(0.65 + 0.02 + 0.4 / 2, abs=0.01)
        assert over_all == pytest.approx(0.82 + 0.02 + 0.4 / 4, abs=0.01)
        assert total == sum(range(1, 26))


def rank(directory):
    jobs.init_group(directory)
    weights = {}
    for device in ("tarry", "cpu"):
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Sequential(nn.Linear(24, 24), nn.Tanh()) for _ in range(12))).to(device)
        batch = torch.randn(2, 130 * UNIT // 360, 24)
        if device == "tarry":
            model, batch = nn.parallel.DistributedDataParallel(model), batch[tarry.process_index()].to(device)
        weights[device] = train(model, batch, torch.optim.SGD(model.parameters(), 0.1), 3)
    torch.testing.assert_close(weights["tarry"], weights["cpu"])


@pytest.mark.slow
def test_a_rank_recomputes_activations_that_do_not_fit(tmp_path):
    jobs.run(tmp_path, rank, tmp_path, **SETTINGS)
