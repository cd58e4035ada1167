"""torch.cuda serves tarry under the stand-in. One process runs all of cuda_cases.py and the whole programs."""

import json
import os
import re
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cuda_cases.py")
NAMES = re.findall(r"^def case_(\w+)", CASES.read_text(), re.MULTILINE)
NAMES += sorted(path.name for path in CASES.with_name("programs").glob("*.py"))


@pytest.fixture(scope="module", params=["cpus", pytest.param("gpus", marks=pytest.mark.slow)])
def outcomes(request, run_python, tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for name in ("apex", "flash_attn"):
        (packages / f"{name}.py").touch()
    path = os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")])
    output = run_python(CASES, *NAMES, **{request.param: 2}, TARRY_MEMORY_LIMIT=str(2**26), PYTHONPATH=path)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("name", NAMES)
def test_under_the_stand_in(outcomes, name):
    if outcomes[name]:
        pytest.fail(outcomes[name], pytrace=False)
