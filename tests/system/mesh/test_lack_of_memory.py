"""A step that fits on no plan raises one error in all processes."""

import re

import jobs
import pytest
import tarry
import torch

LIMIT = 6 << 20


def error_of_a_large_step():
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(16))).to("tarry")
    optimizer, before = torch.optim.Adam(model.parameters()), model[0].weight.cpu()
    _ballast = torch.ones(1000 * tarry.process_index(), device="tarry")
    with pytest.raises(torch.OutOfMemoryError) as error:
        model(torch.ones(4, 256).to("tarry")).sum().backward()
        optimizer.step()
    assert torch.equal(model[0].weight.cpu(), before) and not optimizer.state
    return str(error.value)


def test_all_processes_get_the_same_error(tmp_path):
    first, second = jobs.run(tmp_path, error_of_a_large_step, TARRY_MEMORY_LIMIT=LIMIT, TARRY_SHARDING="auto")
    assert first == second and re.search(r"\d devices \(\d hosts of 1\) would do", first)
