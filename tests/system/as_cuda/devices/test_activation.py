"""Which variables load tarry, and which make it stand in for CUDA."""

import os
import subprocess
import sys

import pytest
import tarry_common

PROGRAM = """
import {first}, sys, torch
print("tarry" in sys.modules, torch.cuda.FloatTensor.__name__, torch.device("cuda:0") == torch.device(0))
"""


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("PU_NUM_DEVICES", "_AUTOLOAD")) or name in ("TARRY_AS_CUDA", "TARRY_RUN"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("variables", "loads", "stands_in"),
    [
        ({}, False, False),
        ({"CPU_NUM_DEVICES": "", "TARRY_AS_CUDA": " "}, False, False),
        ({"GPU_NUM_DEVICES": "4"}, True, True),
        ({"TARRY_RUN": "1", "TARRY_AS_CUDA": "0"}, True, False),
        ({"CPU_NUM_DEVICES": "2", "CUDA_VISIBLE_DEVICES": ""}, True, True),
        ({"CPU_NUM_DEVICES": "2", "TARRY_AS_CUDA": "False"}, True, False),
        ({"TARRY_AS_CUDA": " 1"}, True, True),
        ({"TARRY_AS_CUDA": "true"}, True, True),
        ({"TARRY_AS_CUDA": "off"}, False, False),
        ({"CPU_NUM_DEVICES": "2", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, False, False),
        ({"TARRY_AS_CUDA": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, False, True),
    ],
    ids=str,
)
def test_what_the_variables_ask_for(monkeypatch, variables, loads, stands_in):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (tarry_common.is_asked_for(), tarry_common.stands_in_for_cuda()) == (loads, stands_in)


def test_another_value_is_an_error(monkeypatch):
    monkeypatch.setenv("TARRY_AS_CUDA", "2")
    with pytest.raises(ValueError, match="TARRY_AS_CUDA must be 1 or 0, not '2'"):
        tarry_common.is_asked_for()


@pytest.mark.parametrize(
    ("first", "variables", "expected"),
    [
        ("tarry", {}, "True FloatTensor False"),
        ("tarry", {"CPU_NUM_DEVICES": "1"}, "True torch.tarry.FloatTensor True"),
        ("torch", {"TARRY_AS_CUDA": "1"}, "True torch.tarry.FloatTensor True"),
    ],
    ids=str,
)
def test_the_variables_decide_and_not_the_order_of_imports(first, variables, expected):
    command = [sys.executable, "-c", PROGRAM.format(first=first)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == expected
    assert "Warning" not in result.stderr
