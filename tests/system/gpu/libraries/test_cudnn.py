"""Which of cuDNN's engines tarry plans, times and runs; and what the real library makes of tarry's graphs."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STAND_INS = HERE.parents[3] / ".build/bin/tests/simgpu"
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
# The stand-in's algorithms for a convolution.
WITH_ATOMICS, SLOW, FASTEST = 0, 1, 5
# The bits of cuDNN's numerical notes.
TENSOR_CORES, IMPRECISE, NONDETERMINISTIC = 1, 2 | 4, 16

PREAMBLE = """
import os, sys
os.dup2(1, 2)
sys.path.append("tests/system/gpu")
import tarry, torch
import torch.nn.functional as F
from checks.cudnn import *

def differentiate(name, function, *shapes, dtype=torch.bfloat16):
    leaves = [torch.ones((), dtype=dtype, device="tarry").expand(shape).clone().requires_grad_() for shape in shapes]
    mark(name)
    output = function(*leaves)
    output.backward(output.detach())
    mark("between")

def convolve(name, dtype=torch.bfloat16):
    differentiate(name, F.conv2d, (4, 64, 24, 24), (64, 64, 3, 3), dtype=dtype)

def attend(name):
    differentiate(name, packed_attention, (1, 365, 3 * 4, 128))

def attend_in_groups(name):
    # The negation keeps this graph from counting as another at new sizes, which is never offered to cuDNN.
    differentiate(name, lambda *leaves: -grouped_attention(*leaves), (2, 4, 330, 64), *[(2, 2, 200, 64)] * 2)
"""


@pytest.fixture
def run(run_python, tmp_path):
    """Runs a program, on sampled blocks by default, and gives the journal's entries under each of its marks."""

    def run(program, first="", gpus=1, **settings):
        journal = tmp_path / "journal"
        journal.write_text("")
        defaults = {"TARRY_OPTIMIZE": "always", "SIM_GPU_SAMPLE": "1", "TARRY_CACHE_DIR": str(tmp_path / "cache")}
        settings = {**defaults, "SIM_GPU_JOURNAL": str(journal), **settings}
        assert "simulated GPU" not in run_python("-c", first + PREAMBLE + program, gpus=gpus, **settings)
        phases, phase = {}, []
        for entry in map(json.loads, journal.read_text().splitlines()):
            if entry["what"] == "mark":
                phase = phases.setdefault(entry["name"], [])
            else:
                phase.append(entry)
        return phases

    return run


def values(entries, what, fact="algorithm"):
    return [entry[fact] for entry in entries if entry["what"] == what]


def generated_attention(entries):
    return [name for name in values(entries, "launch", "kernel") if name.startswith("attention")]


def test_convolutions_are_right_and_stay_in_cudnn(run):
    phases = run("convolution_engines()", SIM_GPU_SAMPLE="0")
    for name in ("1-d", "3-d", "odd channels", "groups"):
        assert values(phases[name], "convolution", "math") == ["f32"] * 3 + ["bf16"] * 3
        assert "tarry_convolution" not in values(phases[name], "launch", "kernel")


def test_tuning_times_the_precise_engines_once_and_plans_only_the_winner_later(run):
    program = """
convolve("tuned"), attend("attention")
torch.use_deterministic_algorithms(True)
convolve("deterministic"), attend("deterministic")
"""
    first = run(program)
    assert set(values(first["tuned"], "convolution")) == {WITH_ATOMICS, SLOW, FASTEST}
    assert set(values(first["attention"], "attention", "gradient")) == {0, 1}
    # The forward pass has no atomics in any algorithm.
    assert values(first["deterministic"], "convolution") == [0, SLOW, SLOW]
    assert not values(first["deterministic"], "attention") and len(generated_attention(first["deterministic"])) == 3

    again = run(program)
    assert values(again["tuned"], "convolution") == values(again["tuned"], "plan") == [FASTEST] * 3
    assert not values(again["attention"], "plan") and len(generated_attention(again["attention"])) == 3


@pytest.mark.parametrize(("gibibytes", "fits"), [pytest.param(16, False, marks=pytest.mark.slow), (80, True)])
def test_the_workspace_may_grow_with_the_memory(run, gibibytes, fits):
    phases = run("convolve('step')", SIM_GPU_MEMORY=str(gibibytes << 30), SIM_GPU_WORKSPACE=str(2 << 30))
    assert (FASTEST in values(phases["step"], "convolution")) == fits


def test_attention_goes_to_cudnn_where_it_is_faster_and_is_replayed(run):
    program = "for step in range(8): attend_in_groups('warm' if step == 7 else 'warming')\nlibrary_attention()"
    # Sampled blocks find the winners at no cost, though their numbers are wrong.
    phases = run("import checks.cudnn\nchecks.cudnn.assert_near = print\n" + program, SIM_GPU_FAST_ATTENTION="1")
    assert values(phases["warm"], "graph", "what") and not values(phases["warm"], "attention")
    assert values(phases["warming"], "attention", "gradient")[-2:] == [0, 1]

    phases = run("library_attention()", SIM_GPU_SAMPLE="0")
    for name in ("packed attention", "grouped attention"):
        assert values(phases[name], "attention", "gradient") == [0, 1] and not generated_attention(phases[name])


@pytest.mark.slow
def test_the_generated_kernels_run_if_cudnn_refuses_after_it_has_won(run):
    run("attend('step')", SIM_GPU_FAST_ATTENTION="1")
    refused = run("attend('step')", SIM_GPU_REFUSE_CALLS="1")["step"]
    assert values(refused, "plan") and len(generated_attention(refused)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [1, 2])
def test_the_generated_kernels_are_right_as_an_alternative(run, gpus):
    phases = run("library_attention()", gpus=gpus, SIM_GPU_SAMPLE="0", TARRY_CUDA_DISABLE="tuning")
    assert generated_attention(phases["packed attention"]) and not values(phases["packed attention"], "plan")


@pytest.mark.slow
def test_each_switch_keeps_cudnn_out(run):
    program = "attend('attention'), convolve('convolution')"
    phases = run(program, TARRY_CUDA_DISABLE="cudnn_attention", SIM_GPU_FAST_ATTENTION="1")
    assert not values(phases["attention"], "plan") and values(phases["convolution"], "plan")
    program = "compare(F.conv2d, [(2, 8, 6, 6), (8, 8, 3, 3)], torch.bfloat16, 'step')"
    step = run(program, TARRY_CUDA_DISABLE="cudnn_graphs", SIM_GPU_SAMPLE="0")["step"]
    assert not values(step, "plan") and values(step, "launch", "kernel").count("tarry_convolution") == 3


@pytest.mark.slow
def test_an_exported_file_runs_its_attention_without_cudnn(run, run_python, tmp_path):
    path = str(tmp_path / "attention.tarry")
    start = "torch.manual_seed(0)\nx = torch.randn(1, 365, 3 * 4, 128).bfloat16()\n"
    run(start + f"tarry.export(packed_attention, x.to('tarry'), path={path!r})")
    check = f"assert_near(tarry.load({path!r})(x.to('tarry')), packed_attention(x.float()), 2**-6)"
    run_python("-c", PREAMBLE + start + check, gpus=1, libraries=False)
    assert values(run(start + f"mark('run')\ntarry.load({path!r})(x.to('tarry')).cpu()")["run"], "attention")


def describe_device(capability):
    """In the JSON form of cuDNN's device properties."""
    return {
        "deviceName": "NVIDIA GPU",
        "deviceVer": 10 * capability,
        "driverVer": 13000,
        "cudaDeviceId": 0,
        "pciDeviceId": 0,
        "isTccDriver": 0,
        "supportCoopLaunch": 1,
        "totalGlobalMem": 80 << 30,
        "l2CacheSize": 40 << 20,
        "multiProcessorCount": 108,
        "smClockRateKHz": 1_400_000,
        "memClockRateKHz": 1_600_000,
        "warpSize": 32,
        "maxGridSize": [2**31 - 1, 65535, 65535],
        "maxBlockSize": [1024, 1024, 64],
        "maxThreadsPerBlock": 1024,
        "maxThreadsPerSM": 2048,
        "maxCtasPerSM": 32,
        "regsPerBlock": 65536,
        "maxRegistersPerSM": 65536,
        "maxSharedMemoryPerBlock": 48 << 10,
        "maxSharedMemoryPerBlockOptin": (163 if capability == 80 else 227) << 10,
        "reservedSharedMemoryPerBlock": 1024,
    }


@pytest.fixture
def plan_for_real(run, tmp_path):
    """Runs a program with the real cuDNN's planner, and gives a fact of each plan that was to run, by marks."""
    directory = tmp_path / "libraries"
    directory.mkdir()
    command = [Path(sys.prefix) / "bin/clang", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    command += [f"-isystem{NVIDIA / name / 'include'}" for name in ("cu13", "cudnn")]
    subprocess.run([*command, HERE / "deviceless_cudnn.c", "-o", directory / "libcudnn.so.9"], check=True)
    for library in STAND_INS.glob("lib*.so*"):
        if not (directory / library.name).exists():
            (directory / library.name).symlink_to(library)

    def plan(program, capability, fact):
        phases = run(
            program,
            first=f"import os\nos.environ['TARRY_CUDA_LIBRARY_DIR'] = {str(directory)!r}\n",
            REAL_CUDNN=str(NVIDIA / "cudnn/lib/libcudnn.so.9"),
            CUDNN_DEVICE=json.dumps(describe_device(capability)),
            SIM_GPU_CAPABILITY=str(capability),
        )
        return {name: values(entries, "real plan", fact) for name, entries in phases.items() if name != "between"}

    return plan


@pytest.mark.parametrize("capability", [90, pytest.param(80, marks=pytest.mark.slow)])
def test_the_real_cudnn_has_a_precise_engine_for_each_convolution(plan_for_real, capability):
    program = """
torch.backends.cudnn.allow_tf32 = False
convolve("tuned"), convolve("tuned in f32", torch.float32)
torch.use_deterministic_algorithms(True)
for name, (function, *shapes) in CONVOLUTIONS.items():
    differentiate(name, function, *shapes)
    differentiate(name + " in f32", function, *shapes, dtype=torch.float32)
"""
    plans = plan_for_real(program, capability, "notes")
    assert len(plans["tuned"]) > 30 and plans["tuned"][0] == TENSOR_CORES
    for name, notes in plans.items():
        forbidden = IMPRECISE | TENSOR_CORES * ("f32" in name) | NONDETERMINISTIC * ("tuned" not in name)
        assert not any(each & forbidden for each in notes), name
        assert len(notes) == 3 or "tuned" in name, name


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90, 100])
def test_the_real_cudnn_recognises_and_compiles_attention(plan_for_real, capability):
    plans = plan_for_real("attend('causal'), attend_in_groups('grouped')", capability, "tensors")
    # The forward pass has 6 tensors and the backward pass 13. A mask adds its constant.
    assert {name: set(counts) for name, counts in plans.items()} == {"causal": {7, 14}, "grouped": {6, 13}}
