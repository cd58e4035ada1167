"""What a real machine may do to tarry: libraries that refuse or do not fit, older GPUs, and other users of CUDA."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import gpu_journal
import pytest

STAND_INS = Path(__file__).parents[3] / ".build/bin/tests/simgpu"
PACKAGES = Path(sysconfig.get_path("purelib"))
PREAMBLE = """
import os, sys
os.dup2(1, 2)
sys.path.append("tests/system/gpu")
import tarry, torch
from mechanisms import *
torch.manual_seed(0)
"""
# Each device shows its own copy of a whole gradient, as its row of a split tensor.
REPLICATED_CONVOLUTION = """
torch.backends.cudnn.allow_tf32 = False
images, weight = (torch.randn(shape).to("tarry").requires_grad_() for shape in ((6, 8, 9, 9), (8, 8, 3, 3)))
torch.conv2d(images, weight).square().sum().backward()
tarry.sync(wait=True)
assert not tarry.metrics()["collectives"]
for gradient in (images.grad, weight.grad):
    copies = tarry.shard(gradient.expand(2, *gradient.shape).clone(), 0).cpu()
    assert torch.equal(*copies)
"""
COLLIDING_WRITES = """
table, rows, values = torch.zeros(50, 3), torch.randint(50, (4000,)), torch.randn(4000, 3)
written = table.to("tarry").index_put((rows.to("tarry"),), values.to("tarry"))
tarry.sync(wait=True)
for row, value in zip(rows, values):
    table[row] = value
for copy in tarry.shard(written.expand(2, 50, 3).clone(), 0).cpu():
    assert torch.equal(copy, table)
"""
BUILT_IN_COLLECTIVES = """
x = torch.randn(6, 10)
x[4, 3] = torch.nan
torch.testing.assert_close(tarry.shard(x.to("tarry"), 0).amax(0).cpu(), x.amax(0), equal_nan=True)
torch.testing.assert_close(tarry.replicate(tarry.shard(x.to("tarry"), 1) + 1).cpu(), x + 1, equal_nan=True)
uneven = x[:3, :9]
torch.testing.assert_close(tarry.shard(tarry.shard(uneven.to("tarry"), 0) + 1, 1).cpu(), uneven + 1)
"""


class Run:
    def __init__(self, output, entries):
        self.output, self.entries = output, entries
        self.warnings = re.findall(r"^tarry: (.*)", output, re.MULTILINE)
        self.built_in = {entry["kernel"] for entry in self.of("launch") if entry["kernel"].startswith("tarry_")}

    def of(self, what):
        return gpu_journal.of(self.entries, what)


@pytest.fixture
def run(run_python, tmp_path):
    """Runs a program on simulated GPUs, and gives what it printed and what they were asked to do."""

    def run(program, gpus=1, first="", **settings):
        journal = tmp_path / "journal"
        journal.write_text("")
        settings = {"TARRY_OPTIMIZE": "always", "SIM_GPU_JOURNAL": str(journal), **settings}
        output = run_python("-c", first + PREAMBLE + program, gpus=gpus, **settings)
        assert "simulated GPU" not in output
        return Run(output, [json.loads(line) for line in journal.read_text().splitlines()])

    return run


def use_libraries(directory):
    """The start of a program that opens its libraries in `directory`. The stand-ins fill the gaps there."""
    for library in STAND_INS.glob("lib*.so*"):
        if not (directory / library.name).exists():
            (directory / library.name).symlink_to(library)
    return f"import os\nos.environ['TARRY_CUDA_LIBRARY_DIR'] = {str(directory)!r}\n"


def test_a_batch_that_a_library_refuses_is_split(run):
    outcome = run("layers()", SIM_GPU_LARGEST_BATCH="8")
    assert outcome.built_in == {"tarry_combine"} and not outcome.warnings


@pytest.mark.parametrize(
    "refusal", [{"SIM_GPU_LARGEST_BATCH": "0"}, {"SIM_GPU_REFUSE_CALLS": "1"}], ids=["plan", "call"]
)
def test_any_other_refusal_costs_only_speed_and_is_told_once(run, refusal):
    outcome = run("layers(), train('warm', [Trainer(16)], 8, steps=4)", **refusal)
    assert outcome.built_in == {"tarry_matmul", "tarry_convolution"} and outcome.of("graph")
    assert [warning.partition(",")[0] for warning in outcome.warnings] == [
        "cuBLASLt refuses a matmul",
        "cuDNN refuses a convolution",
    ]


def test_a_replicated_convolution_has_the_same_bits_on_every_gpu(run):
    settings = {"SIM_GPU_ONLY_ATOMICS": "1", "TARRY_SPEEDS": "1e15,1e15,1e3,10"}
    outcome = run(REPLICATED_CONVOLUTION, gpus=2, sharding="auto", **settings)
    assert "tarry_convolution" in outcome.built_in
    assert not [entry for entry in outcome.of("convolution") if entry["gradient"]]


def test_every_gpu_keeps_the_last_of_colliding_writes(run):
    run(COLLIDING_WRITES, gpus=2)


def test_gpus_of_several_kinds_do_not_each_repeat_a_library_call(run):
    program = "x = torch.ones(16, 16).to('tarry')\nassert (x @ x).sum().item() == 16**3"
    outcome = run(program, gpus=2, sharding="auto", SIM_GPU_MIXED="1", TARRY_SPEEDS="1e15,1e15,1e3,10")
    assert outcome.of("collective")


def test_each_type_of_dot_has_its_own_measured_rate(run):
    program = "x = torch.ones(256, 256).to('tarry')\n(x @ x).cpu()\nprint(tarry.explain())"
    output = run(program, gpus=2, sharding="auto", TARRY_SPEEDS="").output
    assert all(f"; {name} dots at" in output for name in ("TF32", "float16", "bfloat16", "float64"))


def test_odd_sizes_stay_in_the_libraries(run):
    outcome = run("odd_products(), odd_vocabulary()")
    assert outcome.of("matmul") and not outcome.built_in


def test_a_missing_library_is_told_once(run):
    outcome = run("assert torch.ones(3, device='tarry').sum().item() == 3", gpus=2, libraries=False)
    assert [warning.partition(",")[0] for warning in outcome.warnings] == [
        "cuBLASLt cannot be used",
        "cuDNN cannot be used",
    ]


def test_pytorchs_real_libraries_are_left_alone_under_an_older_driver(run, tmp_path):
    for name in ("libcublasLt.so.13", "libcudnn.so.9"):
        (tmp_path / name).symlink_to(next(PACKAGES.glob(f"nvidia/*/lib/{name}")))
    outcome = run("layers()", first=use_libraries(tmp_path), SIM_GPU_DRIVER_VERSION="12040")
    assert len(outcome.warnings) == 2
    assert all(re.search(r"built for CUDA 13\.\d, but the driver is for CUDA 12\.4", text) for text in outcome.warnings)


def test_nccl_says_why_it_cannot_start(run):
    program = "try: tarry.devices()\nexcept RuntimeError as error: print(error)"
    assert "driver is too old" in run(program, gpus=2, SIM_GPU_DRIVER_VERSION="12040").output


def test_the_cublas_that_is_loaded_wins_over_a_newer_one(run, tmp_path):
    older = shutil.copy(STAND_INS / "libcublasLt.so.13", tmp_path / "libcublasLt.so.12")
    load = f"import ctypes\nctypes.CDLL({str(STAND_INS / 'libcuda.so.1')!r}), ctypes.CDLL({str(older)!r})\n"
    program = "x = torch.ones(8, 8).to('tarry')\n(x @ x).cpu()\nprint(open('/proc/self/maps').read())"
    outcome = run(program, first=use_libraries(tmp_path) + load)
    assert outcome.of("matmul") and "simgpu/libcublasLt.so.13" not in outcome.output


def test_two_v100s_work_without_the_libraries_that_have_dropped_them(run, tmp_path):
    outcome = run(BUILT_IN_COLLECTIVES + "layers()", gpus=2, SIM_GPU_CAPABILITY="70")
    assert outcome.built_in == {"tarry_combine", "tarry_spread"}
    assert len(outcome.warnings) == 2 and all("this one is sm_70" in text for text in outcome.warnings)
    # CUDA 13's ptxas has dropped them too, but Triton brings CUDA 12's.
    for ptx in {entry["ptx"] for entry in outcome.of("load")}:
        (tmp_path / "kernel.ptx").write_text(ptx)
        ptxas = PACKAGES / "triton/backends/nvidia/bin/ptxas"
        subprocess.run([ptxas, "-arch=sm_70", "-O0", "-o", os.devnull, tmp_path / "kernel.ptx"], check=True)


@pytest.mark.parametrize("optimize", ["always", "never"])
def test_bfloat16_on_a_t4_is_widened_for_the_libraries(run, optimize):
    program = """
check_with_gradients(torch.mm, torch.randn(16, 24), torch.randn(24, 8), dtype=torch.bfloat16)
check_with_gradients(torch.conv2d, torch.randn(2, 8, 6, 6), torch.randn(8, 8, 3, 3), dtype=torch.bfloat16)
"""
    outcome = run(program, SIM_GPU_CAPABILITY="75", TARRY_OPTIMIZE=optimize)
    assert [entry["math"] for entry in outcome.of("matmul") + outcome.of("convolution")] == ["f32"] * 6


def test_a_capture_that_another_thread_spoils_is_tried_again(run):
    outcome = run("train('warm', [Trainer(16)], 8)", SIM_GPU_SPOILED_CAPTURES="3")
    assert outcome.of("graph") and not outcome.warnings


def test_captures_that_are_always_spoiled_become_rare_and_are_told(run):
    program = "x = torch.ones(8, 8).to('tarry')\nfor _ in range(200): assert (x @ x).sum().item() == 512"
    outcome = run(program, SIM_GPU_SPOILED_CAPTURES="1000")
    assert len(outcome.of("capture")) < 20
    assert len(outcome.warnings) == 1 and "cannot replay a graph" in outcome.warnings[0]


def test_a_thread_that_waits_for_the_device_changes_no_result(run_python):
    # The simulator complains on stderr whenever that thread meets a capture.
    program = "import os, sys\nos.dup2(1, 2)\nsys.path.append('tests/system/gpu')\nimport mechanisms\n"
    run_python("-c", program + "mechanisms.interrupted_captures()", gpus=1, TARRY_OPTIMIZE="always")


def test_attention_survives_dropout_and_tensor_cores_that_truncate(run):
    outcome = run("attention_with_dropout(), attention_over_many_keys()")
    assert any(entry["kernel"].startswith("attention") for entry in outcome.of("launch"))


def test_a_backward_pass_on_cuda_is_explained(run_python):
    """A fake tensor meets the same assertion in PyTorch's engine as a real one."""
    program = """
import tarry, torch
torch._C._ensureCUDADeviceGuardSet()  # Newer releases fake a missing driver only where they see no accelerator.
with torch._subclasses.FakeTensorMode():
    x = torch.ones(3, device="cuda", requires_grad=True)
    for differentiate in (lambda y: y.backward(), lambda y: torch.autograd.grad(y, x)):
        try:
            differentiate((x * 2).sum())
        except RuntimeError as error:
            print(error)
"""
    assert run_python("-c", program, TARRY_AS_CUDA="0").count("once tarry is imported") == 2
