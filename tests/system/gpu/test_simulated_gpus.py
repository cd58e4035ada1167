"""Runs PyTorch programs on simulated GPUs, each in a process of its own."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

STAND_INS = Path(__file__).parents[3] / ".build/bin/tests/simgpu"

TRAINING = """
import copy, tarry, torch
from torch import nn

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
reference = nn.Sequential(
    nn.Conv2d(16, 32, 3, bias=False), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(288, 64)
)
model = copy.deepcopy(reference).to("tarry")
images, labels = torch.randn(35, 16, 8, 8), torch.randint(64, (35,))
for network, device in ((reference, "cpu"), (model, "tarry")):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images.to(device)), labels.to(device)).backward()
        optimizer.step()
for name, expected in reference.state_dict().items():
    torch.testing.assert_close(model.state_dict()[name].cpu(), expected)
metrics = tarry.metrics()
assert metrics["kernel_launches"] and not metrics["fallbacks"]
print(tarry.devices()[-1], metrics["library_calls"] > 0, metrics["collectives"] > 0)
"""

# The implicit distances are sums as long as the one that a team of threads shares.
NESTED_SUMS = """
import tarry, torch

def program(x, y, z):
    distances = (x[:, None, None] - y).abs().sum(-1)
    return z.sum(-1) + distances.amin(-1), (z[..., None] * distances[:, :, None]).amax(-1).sum(-1)

torch.manual_seed(0)
inputs = torch.randn(600, 24), torch.randn(600, 3, 24), torch.randn(600, 600, 24)
for i, expected in enumerate(program(*inputs)):
    actual = program(*(x.to("tarry") for x in inputs))[i]
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-4, atol=1e-3)
"""

# TF32 rounds the inputs to 1, so a sum of products shows whether it was used.
TF32 = """
import tarry, torch

def rounded(result, terms):
    return {terms: True, terms * (1 + 2**-12): False}[result.cpu().unique().item()]

x = torch.full((128, 128), 1 + 2**-12).to("tarry")
ones = torch.ones(128, 128).to("tarry")
for matmul, convolution in ((False, True), (True, False), (False, False)):
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = matmul, convolution
    assert rounded(x @ ones, 128) == matmul
    assert rounded(torch.conv2d(x.view(4, 64, 8, 8), ones.view(64, 64, 2, 2)), 256) == convolution
"""


@pytest.mark.parametrize(("gpus", "libraries"), [(1, False), (4, True)])
def test_training_matches_the_cpu(run_python, gpus, libraries):
    assert run_python("-c", TRAINING, gpus=gpus, libraries=libraries) == f"cuda:{gpus - 1} {libraries} {gpus > 1}\n"


def test_the_libraries_obey_pytorchs_tf32_flags(run_python):
    run_python("-c", TF32, gpus=1)


def entry_points(library):
    listing = subprocess.check_output(["x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r" [TW] (\w+)", listing))


@pytest.mark.parametrize("name", ["libcublasLt.so.13", "libcudnn.so.9", "libnccl.so.2"])
def test_a_stand_in_offers_nothing_that_the_real_library_lacks(name):
    (real,) = Path(sysconfig.get_path("purelib")).glob(f"nvidia/*/lib/{name}")
    simulated = entry_points(STAND_INS / name)
    assert simulated and simulated <= entry_points(real)


def test_a_nested_sum_is_not_dealt_out_to_threads(run_python):
    run_python("-c", NESTED_SUMS, gpus=1, TARRY_OPTIMIZE="always")
