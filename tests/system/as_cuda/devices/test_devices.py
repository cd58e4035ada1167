"""Under the stand-in, "cuda" is tarry wherever a device goes."""

from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("checks.py")


def test_on_cpu_devices(run_python):
    assert "holds" in run_python(CHECKS, cpus=2)


@pytest.mark.slow
def test_on_simulated_gpus(run_python):
    assert "holds" in run_python(CHECKS, gpus=2)
