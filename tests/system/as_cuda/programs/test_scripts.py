"""Scripts in the styles of public code, none of which names tarry.

A script that leaves a `result` must leave the same one in plain PyTorch on the CPU. The others check themselves.
"""

import pickle
from pathlib import Path

import pytest
import torch

RUNNER = Path(__file__).with_name("run_scripts.py")
WORKERS = RUNNER.with_name("scripts") / "workers.py"
SCRIPTS = sorted(set(WORKERS.parent.glob("*.py")) - {WORKERS})
COMPARED = [script for script in SCRIPTS if "\nresult = " in script.read_text()]


@pytest.fixture(scope="module")
def run_scripts(run_python, tmp_path_factory):
    def run(scripts, **settings):
        output = tmp_path_factory.mktemp("scripts") / "outcomes"
        run_python(RUNNER, output, *scripts, **settings)
        return pickle.loads(output.read_bytes())

    return run


@pytest.fixture(scope="module")
def expected(run_scripts):
    results, failures = run_scripts(COMPARED, TORCH_DEVICE_BACKEND_AUTOLOAD="0", CUDA_VISIBLE_DEVICES="")
    assert not failures
    return results


@pytest.fixture(scope="module", params=["cpus", pytest.param("gpus", marks=pytest.mark.slow)])
def outcomes(request, run_scripts):
    return run_scripts(SCRIPTS, **{request.param: 2})


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_runs_unedited(outcomes, expected, script):
    results, failures = outcomes
    if script.stem in failures:
        pytest.fail(failures[script.stem], pytrace=False)
    if script in COMPARED:
        torch.testing.assert_close(results[script.stem], expected[script.stem], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_processes_send_each_other_tensors(run_python):
    run_python(WORKERS, cpus=2)
