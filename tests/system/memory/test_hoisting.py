"""Work on weights that do not change is hoisted and kept. The cases are in hoisting_cases.py."""

import pytest

CASES = "tests/system/memory/hoisting_cases.py"
SETTINGS = {"TARRY_OPTIMIZE": "always", "TARRY_MEMORY_LIMIT": "4000000"}
ON_ANY_DEVICES = (
    "weights_are_derived_once",
    "every_write_is_seen",
    "a_long_run_sees_a_write",
    "a_failed_write_changes_nothing",
    "hoisted_checks_still_raise",
)


def test_on_one_device(run_python):
    run_python(CASES, **SETTINGS)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [{"cpus": 2}, {"cpus": 2, "sharding": "auto"}, {"gpus": 1}, {"gpus": 2}], ids=str)
def test_on_other_devices(run_python, devices):
    run_python(CASES, *ON_ANY_DEVICES, **devices, **SETTINGS)
