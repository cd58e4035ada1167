"""All processes skip a failed step together, and their optimizers' counts go back with the weights."""

import re
import sys

import jobs
import pytest
import tarry
import torch
from training import Training, assert_close


def with_adam(device):
    training = Training(device)
    training.optimizer = torch.optim.Adam(training.model.parameters(), 0.01)
    return training


def skip_bad_labels(device):
    training, failed = with_adam(device), []
    for step in range(6):
        inputs, labels = training.batch(step)
        labels[-1] = 7 if step in (0, 3) else labels[-1]
        try:
            training.update(training.forward(inputs, labels))
        except IndexError:
            failed.append(step)
    weights = {name: value.cpu() for name, value in training.model.state_dict().items()}
    return failed, weights, [state["step"].item() for state in training.optimizer.state.values()]


def count_steps_after_an_unforeseen_error():
    """No process looks at the labels that each uploads a part of."""
    training = with_adam("tarry")
    tarry.sync(wait=True)
    with pytest.raises(IndexError):
        for step in range(9):
            inputs, labels = (tensor.chunk(2)[tarry.process_index()].clone() for tensor in training.batch(step))
            if (step, tarry.process_index()) == (3, 1):
                labels[0] = 7
            training.update(training.forward(tarry.from_local(inputs), tarry.from_local(labels)))
    return step, [state["step"].item() for state in training.optimizer.state.values()]


LONG_WORK = """
import torch, tarry
points = torch.rand(3_000_000, device="tarry")
tarry.sync(wait=True)
hours_of_work = (points[:, None] - points).exp().sum()
tarry.sync()
raise ValueError("a typo")
"""


def test_an_uncaught_exception_does_not_wait_for_the_work(tmp_path):
    (script := tmp_path / "script.py").write_text(LONG_WORK)
    result = jobs.command(tmp_path, sys.executable, "-m", "tarry", "launch", "-n", "2", script)
    assert result.returncode == 1 and "a typo" in result.stderr


def both():
    return skip_bad_labels("tarry"), *(count_steps_after_an_unforeseen_error() for _ in range(2))


def test_a_mesh_goes_on_as_the_cpu_does(tmp_path):
    for skipped, first, second in jobs.run(tmp_path, both, count=2):
        assert_close(skipped, skip_bad_labels("cpu"))
        assert first[0] > 3 and first[1] == [3] * 5
        assert second == (3, [3] * 5), "once an error has come late, each step is waited for"


def error_of_a_large_step():
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(16))).to("tarry")
    optimizer, before = torch.optim.Adam(model.parameters()), model[0].weight.cpu()
    _ballast = torch.ones(1000 * tarry.process_index(), device="tarry")
    with pytest.raises(torch.OutOfMemoryError) as error:
        model(torch.ones(4, 256).to("tarry")).sum().backward()
        optimizer.step()
    assert torch.equal(model[0].weight.cpu(), before) and not optimizer.state
    return str(error.value)


def test_all_processes_get_the_same_error_if_no_plan_fits(tmp_path):
    first, second = jobs.run(tmp_path, error_of_a_large_step, TARRY_MEMORY_LIMIT=6 << 20, TARRY_SHARDING="auto")
    assert first == second and re.search(r"\d devices \(\d hosts of 1\) would do", first)
