import os
import subprocess
from pathlib import Path

import pytest
import tarry

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tarry"


@pytest.fixture
def exported(path):
    """Exports to `path`, and loads the file."""

    def export(fn, args, **options):
        tarry.export(fn, args, path, **options)
        return tarry.load(path)

    return export


@pytest.fixture
def command(tmp_path):
    """Runs a program in `tmp_path`, on so many simulated GPUs. Returns its output, or its errors if it should fail."""

    def run(*arguments, status=0, gpus=0, libraries=True):
        simulator = ROOT / ".build/bin/tests/simgpu" / ("" if libraries else "bare")
        variables = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
        variables.update(TARRY_CUDA_LIBRARY_DIR=str(simulator if gpus else tmp_path), SIM_GPU_COUNT=str(gpus))
        result = subprocess.run(arguments, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=1800)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr and "simulated GPU" not in result.stderr
        return result.stderr if status else result.stdout

    return run
