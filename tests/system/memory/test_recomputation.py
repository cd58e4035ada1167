"""Rematerialisation to a limit in bytes. The cases are in recomputation_cases.py."""

import pytest

CASES = "tests/system/memory/recomputation_cases.py"


def test_on_the_cpu(run_python):
    run_python(CASES, TARRY_OPTIMIZE="always", TARRY_VERIFY="1")


@pytest.mark.slow
def test_on_a_simulated_gpu(run_python):
    run_python(CASES, "maxima_are_found_again", "a_step_that_fails_changes_nothing", gpus=1, TARRY_OPTIMIZE="always")
