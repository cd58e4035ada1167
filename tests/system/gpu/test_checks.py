"""Runs each topic in checks/ on a simulated GPU."""

import pkgutil
from pathlib import Path

import pytest

TOPICS = [found.name for found in pkgutil.iter_modules([Path(__file__).with_name("checks")]) if found.name != "support"]


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize("disabled", ["", pytest.param("all", marks=pytest.mark.slow)])
def test_a_topic_agrees_with_the_cpu(run_python, topic, disabled):
    assert ": ok" in run_python(
        "tests/system/gpu/mechanisms.py", f"checks.{topic}", gpus=1, TARRY_CUDA_DISABLE=disabled
    )
