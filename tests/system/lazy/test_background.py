"""Optimising in the background, which conftest.py turns off for the other tests."""

import pytest

CASES = "tests/system/lazy/background_cases.py"


def test_later_steps_do_not_wait_for_the_compiler(run_python):
    run_python(CASES, TARRY_BACKGROUND="")


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 2}, {"gpus": 1}], ids=["2 cpus", "gpu"])
def test_on_other_devices(run_python, devices):
    run_python(CASES, "a_later_size_runs_unfused_until_its_plan_is_ready", TARRY_BACKGROUND="", **devices)
