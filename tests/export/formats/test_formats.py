"""The files of every format still load, and train as PyTorch does."""

import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
FILES = [f"format{number}_{kind}{devices}.tarry" for number in (1, 2) for kind in ("cpu", "cuda") for devices in (1, 2)]

# It trains two steps, saves the state in the current format, and trains one more from that file.
TRAIN = """
import sys, tarry, torch
sys.path.insert(0, sys.argv[1])
from step import make_inputs, make_step

torch.manual_seed(0)
loaded, (model, step) = tarry.load(sys.argv[2]), make_step()
model.load_state_dict({name: loaded.state_dict()[name] for name in model.state_dict()})
# The CUDA files convolve in TF32.
tolerance = {"rtol": 2e-3, "atol": 2e-3} if "cuda" in sys.argv[2] else {}
for number in range(3):
    if number == 2:
        loaded.save("saved.tarry")
        loaded = tarry.load("saved.tarry")
    inputs = make_inputs()
    torch.testing.assert_close(loaded(*inputs), step(*inputs), **tolerance)
for name, expected in model.state_dict().items():
    torch.testing.assert_close(loaded.state_dict()[name], expected, **tolerance)
"""


@pytest.mark.parametrize("name", FILES)
def test_a_training_step_runs(command, name):
    assert (HERE / name).read_bytes()[8] == int(name[len("format")])
    steps = command("tarry", "inspect", HERE / name)
    expected = ["matmul", "convolution.filter_gradient", "attention"]
    if name.endswith("2.tarry"):
        expected += ["all_reduce", "all_gather"]
    assert [kind for kind in expected if kind not in steps] == []
    command(sys.executable, "-c", TRAIN, HERE, HERE / name, gpus=2 if "cuda" in name else 0)
