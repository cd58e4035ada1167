"""Runs each topic in checks/ on a simulated GPU."""

import pkgutil
from pathlib import Path

import pytest

TOPICS = [found.name for found in pkgutil.iter_modules([Path(__file__).with_name("checks")]) if found.name != "support"]
# The other topics have test files of their own, which also read the journal.
ONLY_HERE = ("dropout", "sorting")


@pytest.mark.parametrize("topic", [pytest.param(t, marks=[pytest.mark.slow] * (t not in ONLY_HERE)) for t in TOPICS])
def test_a_topic_agrees_with_the_cpu(run_python, topic):
    assert ": ok" in run_python("tests/system/gpu/mechanisms.py", f"checks.{topic}", gpus=1)


def test_sorts_and_scans_have_a_way_back(journal_of):
    launches = [
        e for e in journal_of("mechanisms.py", "checks.sorting", TARRY_CUDA_DISABLE="sorting")["all"] if "kernel" in e
    ]
    assert launches and not [entry for entry in launches if entry["kernel"].startswith(("tarry_sort", "tarry_scan"))]


def test_integer_powers_are_exact(run_python):
    program = "import torch; print(torch.logspace(1, 4, 4, 3.0, dtype=torch.int64, device='tarry').tolist())"
    assert run_python("-c", f"import tarry; {program}", gpus=1).strip() == "[3, 9, 27, 81]"
