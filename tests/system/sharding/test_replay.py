"""`tarry-opt` repeats a compilation from its dump."""

import re
import subprocess

import pytest

PROGRAM = """
import tarry, torch
x, w = torch.randn(8, 16, 6, 6).to("tarry"), torch.randn(32, 16, 3, 3).to("tarry")
y = torch.conv2d(x, w).relu().flatten(1)
print((y.T @ y).sum().item())
"""


def body(text):
    """The lines of the first function, after its signature."""
    function = re.search(r"(?ms)^( *)func\.func.*?\n(.*?)^\1}", text)
    return [line.strip() for line in function[2].splitlines()]


@pytest.mark.parametrize("devices", [{"cpus": 1}, {"cpus": 2}, {"gpus": 2}], ids=str)
def test_the_pipeline_gives_what_the_compiler_gave(run_python, tmp_path, devices):
    run_python("-c", PROGRAM, TARRY_DUMP_DIR=str(tmp_path), TARRY_OPTIMIZE="always", **devices)
    (graph,) = tmp_path.glob("graph-*")
    (fused,) = graph.glob("device-0/*-fuse.mlir")
    command = ["tarry-opt", "--pipeline", graph / "0-input.mlir"]
    replayed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert 'tarry.call "convolution"' in replayed
    assert body(replayed) == body(fused.read_text())
