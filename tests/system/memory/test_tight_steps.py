"""Steps that are cut, and only just fit several devices."""

import pytest

CASES = "tests/system/memory/tight_cases.py"
SPEEDS = "1.374e11,3.436e10,4.295e9,1.9e-6"


@pytest.mark.parametrize(
    ("case", "limit"), [("uneven_micro_batches", "2000000"), ("gradients_read_beside_checkpoints", "14000000")]
)
def test_four_devices(run_python, case, limit):
    assert "holds" in run_python(CASES, case, cpus=4, sharding="auto", TARRY_MEMORY_LIMIT=limit, TARRY_SPEEDS=SPEEDS)
