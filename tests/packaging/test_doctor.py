"""`tarry doctor` on a sound host, and on hosts that are broken in one way each."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SIMULATOR = Path(__file__).parents[2] / ".build/bin/tests/simgpu"
PATIENT = "--timeout=1800"


@pytest.fixture
def doctor(tmp_path):
    def run(*arguments, status, prefix=(), **settings):
        variables = {name: value for name, value in os.environ.items() if not name.endswith("PU_NUM_DEVICES")}
        variables |= {"HOME": str(tmp_path), "TARRY_MESH_TIMEOUT": "1800"} | {k: str(v) for k, v in settings.items()}
        command = [*prefix, "tarry", "doctor", PATIENT, *arguments]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=3600)
        assert result.returncode == status and "Traceback" not in result.stdout + result.stderr, result
        return re.sub(r"\s+", " ", result.stdout)

    return run


def test_every_check_passes_on_simulated_gpus(doctor):
    report = doctor(status=0, GPU_NUM_DEVICES=2, SIM_GPU_COUNT=2, TARRY_CUDA_LIBRARY_DIR=SIMULATOR)
    for words in (
        "install ok",
        "pytorch ok",
        "GPU 1: a simulated H100, sm_90",
        "simgpu/libnccl.so.2",
        "cluster ok none",
        "kernel ok a compiled kernel gives PyTorch's result on cuda:0, cuda:1",
        "collective ok an all-reduce gives the right sum over cuda:0, cuda:1",
        "mesh ok",
    ):
        assert words in report
    assert "warning" not in report


def test_a_missing_driver_fails_only_if_gpus_are_wanted(doctor, tmp_path):
    assert "driver warning no NVIDIA driver" in doctor("driver", status=0, TARRY_CUDA_LIBRARY_DIR=tmp_path)
    report = doctor("driver", "collective", status=1, GPU_NUM_DEVICES=1, TARRY_CUDA_LIBRARY_DIR=tmp_path)
    assert "To mend it: install NVIDIA's driver" in report
    assert "kernel FAILED GPU_NUM_DEVICES=1, but no GPU was found" in report
    assert "collective skipped" in report


@pytest.mark.parametrize(
    ("start", "seconds", "finding"),
    [
        ("for (;;) pause();", 1, "FAILED no answer within 1 s"),
        ('write(2, "bye", 3); raise(SIGSEGV);', 1800, "FAILED the check crashed: Segmentation fault > bye"),
        ("return 803;", 1800, "FAILED the driver does not start: error 803"),
        ("return 100;", 1800, "FAILED the driver shows no GPU"),
        ("return 0;", 1800, "undefined symbol: cuDriverGetVersion"),
    ],
)
def test_a_broken_driver_is_a_finding(doctor, tmp_path, start, seconds, finding):
    source = f"#include <signal.h>\n#include <unistd.h>\nint cuInit(int flags) {{ {start} return 0; }}"
    compiler = [Path(sys.prefix, "bin/x86_64-conda-linux-gnu-gcc"), "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*compiler, "-o", tmp_path / "libcuda.so.1"], input=source, text=True, check=True)
    report = doctor("driver", f"--timeout={seconds}", status=1, GPU_NUM_DEVICES=1, TARRY_CUDA_LIBRARY_DIR=tmp_path)
    assert finding in report and "To mend it" in report


def test_a_cluster_is_described_and_not_joined(doctor):
    place = {"TARRY_NUM_PROCESSES": 4, "TARRY_PROCESS_INDEX": 3}
    report = doctor("cluster", "collective", status=0, TARRY_MESH="127.0.0.1:7000", **place)
    assert "process 3 of 4, at 127.0.0.1, which meets the others at 127.0.0.1:7000" in report
    assert "over cpu:0, cpu:1" in report
    assert "nothing says where they meet" in doctor("cluster", status=1, **place)


@pytest.mark.slow
def test_with_join_the_collective_spans_the_cluster(doctor):
    launcher = ["tarry", "launch", "-n", "3", "--", "-m"]
    report = doctor("--join", "collective", status=0, prefix=launcher, CPU_NUM_DEVICES=1)
    assert report.count("over cpu:0, cpu:1, cpu:2") == 3


def test_without_pytorch_the_checks_that_need_it_are_skipped(doctor, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('No module named torch')")
    report = doctor(status=1, PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}", TARRY_CACHE_DIR="/dev/null/x")
    assert "pytorch FAILED No module named torch To mend it: install PyTorch" in report
    assert "warning cannot write to the cache" in report
    assert report.count("skipped") == 4 and report.endswith("FAILED: pytorch ")
