import pytest


@pytest.mark.parametrize("cpus", [1, 2])
def test_early_launch(run_python, cpus):
    # Without fixed speeds, two devices leave the graph unsplit.
    run_python("tests/system/overlap/early_launch_cases.py", cpus=cpus, sharding="auto", TARRY_SPEEDS="")
