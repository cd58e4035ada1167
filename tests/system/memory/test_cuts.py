"""Steps that are cut between their forward and backward passes fit as well as those that are not."""

import pytest

slow = pytest.mark.slow
CASES = "tests/system/memory/cut_cases.py"


def test_one_device(run_python):
    assert "a_step_that_fits" in run_python(CASES, TARRY_MEMORY_LIMIT="6000000")
