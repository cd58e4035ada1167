"""Plans, errors and reports on memory. Most cases are in `report_cases.py`."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIMIT = 6 << 20


def test_plans_errors_and_reports(run_python):
    assert "holds" in run_python(HERE / "report_cases.py", sharding="auto", TARRY_MEMORY_LIMIT=str(LIMIT))


@pytest.mark.slow
def test_llama_is_planned(run_python):
    assert run_python("benchmarks/memory/plan_llama.py", "--layers", "2", sharding="auto").count("It fits") == 2
