"""Work on weights that do not change is hoisted and kept. The cases are in hoisting_cases.py."""

import pytest

CASES = "tests/system/hoisting/hoisting_cases.py"
SETTINGS = {"TARRY_OPTIMIZE": "always", "TARRY_MEMORY_LIMIT": "4000000"}
ON_ANY_DEVICES = (
    "weights_are_derived_once",
    "every_write_is_seen",
    "a_long_run_sees_a_write",
    "a_failed_write_changes_nothing",
)


def test_on_one_device(run_python):
    run_python(CASES, **SETTINGS)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 2}, {"gpus": 2}], ids=str)
def test_on_split_work(run_python, devices):
    run_python(CASES, *ON_ANY_DEVICES, **devices, **SETTINGS)


@pytest.mark.slow
def test_on_a_gpu(run_python):
    run_python(CASES, *ON_ANY_DEVICES, "hoisted_checks_still_raise", gpus=1, **SETTINGS)
