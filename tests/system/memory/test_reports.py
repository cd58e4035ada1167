"""Plans, errors and reports on memory. Most cases are in `report_cases.py`."""

import re
from pathlib import Path

import jobs
import pytest
import tarry
import torch

HERE = Path(__file__).parent
LIMIT = 6 << 20


def test_plans_errors_and_reports(run_python):
    assert "holds" in run_python(HERE / "report_cases.py", sharding="auto", TARRY_MEMORY_LIMIT=str(LIMIT))


def error_of_a_large_step():
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(16))).to("tarry")
    optimizer, before = torch.optim.Adam(model.parameters()), model[0].weight.cpu()
    _ballast = torch.ones(1000 * tarry.process_index(), device="tarry")
    with pytest.raises(torch.OutOfMemoryError) as error:
        model(torch.ones(4, 256).to("tarry")).sum().backward()
        optimizer.step()
    assert torch.equal(model[0].weight.cpu(), before) and not optimizer.state
    return str(error.value)


@pytest.mark.slow
def test_all_processes_get_the_same_error(tmp_path):
    first, second = jobs.run(tmp_path, error_of_a_large_step, TARRY_MEMORY_LIMIT=LIMIT, TARRY_SHARDING="auto")
    assert first == second and re.search(r"\d devices \(\d hosts of 1\) would do", first)


@pytest.mark.slow
def test_llama_is_planned(run_python):
    assert run_python("benchmarks/memory/plan_llama.py", "--layers", "2", sharding="auto").count("It fits") == 2
