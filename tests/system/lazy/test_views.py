"""Random view, in-place and read-back sequences agree with the CPU, bit for bit."""

from pathlib import Path

import pytest
import random_views

SCRIPT = Path(random_views.__file__)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_on_one_device(first):
    assert random_views.check(range(first, first + 20)) > 1000


def test_split_and_optimised(run_python, monkeypatch):
    monkeypatch.setenv("TARRY_OPTIMIZE", "always")
    run_python(SCRIPT, "100", "108", cpus=3)


@pytest.mark.slow
@pytest.mark.parametrize("optimize", ["never", "always"])
@pytest.mark.parametrize("devices", [{"cpus": 1}, {"cpus": 3}, {"gpus": 1}], ids=str)
def test_many_more(run_python, monkeypatch, optimize, devices):
    monkeypatch.setenv("TARRY_OPTIMIZE", optimize)
    run_python(SCRIPT, "1000", "1040", **devices)
