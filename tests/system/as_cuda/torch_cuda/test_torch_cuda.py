"""torch.cuda serves tarry under the stand-in. One process runs all of cuda_cases.py and the whole programs."""

import os
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("cuda_cases.py")


@pytest.mark.parametrize("kind", ["cpus", pytest.param("gpus", marks=pytest.mark.slow)])
def test_under_the_stand_in(kind, run_python, tmp_path):
    for name in ("apex", "flash_attn"):
        (tmp_path / f"{name}.py").touch()
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    assert "holds" in run_python(CASES, **{kind: 2}, TARRY_MEMORY_LIMIT=str(2**26), PYTHONPATH=path)
