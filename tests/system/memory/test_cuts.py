"""Steps that are cut between their forward and backward passes fit as well as those that are not."""

import sys
from pathlib import Path

import cut_cases
import long_step_cases
import pytest
import tarry
import torch

sys.path.append(str(Path(__file__).parents[1] / "mesh"))
import jobs

slow = pytest.mark.slow
LIMIT = cut_cases.LIMIT
SLOW_CASES = {"many_steps", "long_recurrence", "convolutions", "autocast", "recurrent_layers"}
QUICK_CASES = [name for name in cut_cases.CASES if name not in SLOW_CASES]


def check(run_python, names, limit=LIMIT, **devices):
    output = run_python(cut_cases.__file__, *names, TARRY_MEMORY_LIMIT=str(limit), **devices)
    assert output.count("holds") == len(names)


@pytest.mark.parametrize("names", [QUICK_CASES, pytest.param(SLOW_CASES, marks=slow)], ids=["quick", "slow"])
def test_one_device(run_python, names):
    check(run_python, names)


@slow
@pytest.mark.parametrize("sharding", ["auto", "always"])
def test_two_devices(run_python, sharding):
    check(run_python, QUICK_CASES, LIMIT * 6 // 10, cpus=2, sharding=sharding)


@slow
def test_simulated_gpu(run_python):
    check(run_python, ["many_steps", "random_masks", "bad_label"], gpus=1)


@pytest.mark.parametrize(
    "names",
    [
        [name for name in long_step_cases.CASES if name != "long_recurrence"],
        pytest.param(["long_recurrence"], marks=slow),
    ],
    ids=["quick", "slow"],
)
def test_a_long_step_that_splits_its_state_is_planned_whole(run_python, names):
    settings = {"cpus": long_step_cases.DEVICES, "TARRY_MEMORY_LIMIT": str(long_step_cases.LIMIT)}
    output = run_python(long_step_cases.__file__, *names, sharding="auto", **settings)
    assert output.count("holds") == len(names)


def unlike_processes():
    """Process 0 holds more than the other, which changes its checkpoints, and reads a deferred value alone."""
    is_first = tarry.process_index() == 0
    ballast = torch.ones(LIMIT // 32).to("tarry") if is_first else None

    def step(model, device):
        inputs, labels = cut_cases._batch(device)
        hidden = model[:9](inputs)
        early = model[9].body[:3](hidden)
        loss = torch.nn.functional.cross_entropy(model[9:](hidden), labels) + early.mean()
        seen = loss.item()
        if is_first:
            assert early.detach().norm().item() > 0
        loss.backward()
        return seen

    cut_cases._compare(cut_cases._network(), step, steps=3)
    del ballast
    return "For lack of memory" in tarry.explain()


def test_a_mesh_agrees_on_the_checkpoints(tmp_path):
    assert jobs.run(tmp_path, unlike_processes, TARRY_MEMORY_LIMIT=LIMIT * 7 // 10) == [True, True]
