"""Fixtures for the whole-system tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# Fixed speeds keep outcomes independent of the machine's load. A test that wants them measured sets this empty.
os.environ["TARRY_SPEEDS"] = "1e11,1e10,5e9,2e-5"
# So does waiting for each optimised plan. A test of optimising in the background sets this empty.
os.environ["TARRY_BACKGROUND"] = "never"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """PyG 2.8.1, its newest release, cannot be imported with PyTorch 2.16. A test that dies of that is skipped."""
    report = yield
    words = ("SelectOutput = torch.jit.script(SelectOutput)", "module 'torch.jit' has no attribute 'script'")
    if report.failed and all(text in report.longreprtext for text in words):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, "PyG does not support this PyTorch")
    return report


@pytest.fixture(scope="session")
def run_python():
    """Runs Python in the checkout, on CPU devices or else simulated GPUs. Expects success, and returns the output."""

    def run(*arguments, cpus=1, gpus=0, libraries=True, sharding="always", **settings):
        variables = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
        variables.update(settings, TARRY_SHARDING=sharding)
        if gpus:
            variables["GPU_NUM_DEVICES"] = variables["SIM_GPU_COUNT"] = str(gpus)
            variables["TARRY_CUDA_LIBRARY_DIR"] = str(ROOT / ".build/bin/tests/simgpu" / ("" if libraries else "bare"))
        else:
            variables["CPU_NUM_DEVICES"] = str(cpus)
        command = [sys.executable, *arguments]
        result = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=1800)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "simulated GPU" not in result.stderr
        return result.stdout

    return run


@pytest.fixture
def no_fallbacks():
    """Fails a test in which one of PyTorch's own kernels computed something."""
    import tarry

    tarry.reset_metrics()
    yield
    assert not tarry.metrics()["fallbacks"], tarry.explain()
