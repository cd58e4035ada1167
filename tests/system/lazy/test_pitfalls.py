"""The programs that trouble lazy tensors give the CPU's results, and compile no kernel once they are warm."""

from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("more_pitfalls.py")


@pytest.mark.parametrize("cpus", [1, 3])
def test_in_one_process(run_python, cpus):
    run_python(SCRIPT, cpus=cpus)


@pytest.mark.slow
@pytest.mark.parametrize("cpus", [1, 3])
def test_each_with_an_empty_cache(run_python, cpus):
    run_python(SCRIPT, "--apart", cpus=cpus)
