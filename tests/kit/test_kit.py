"""The kit carries on past failures, and its archive works away from the checkout."""

import importlib.util
import os
import subprocess
import sys
import tarfile
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

LIBRARIES_IN_USE = """
import tarry, torch
assert torch.ones(3, device="tarry").sum().item() == 3 and tarry.devices() == ["cuda:0"]
print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line})
"""


@pytest.fixture
def runner(monkeypatch):
    spec = importlib.util.spec_from_file_location("kit_runner", HERE / "run.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    return module


def test_a_failure_a_crash_and_a_hang_stop_nothing_else(runner, tmp_path):
    report = runner.Report(tmp_path)
    report.run(runner.Job("hangs", ["-c", "import signal; signal.pause()"]), seconds=0.1)
    programs = {
        "fails": "import sys; sys.stdout.buffer.write(b'\\xff '); sys.exit('the cause')",
        "crashes": "import os; os.kill(os.getpid(), 9)",
        "complains": "print('cuda:0 cannot replay a graph')",
        "errs": "print('something else')",
        "passes": "print('tarry: a warning', 'chatter', 'more', 'the result', sep='\\n')",
    }
    jobs = [runner.Job(name, ["-c", program], expected="result") for name, program in programs.items()]
    report.run_all(jobs, time.monotonic() + 6000, at_once=1)
    assert report.failures == ["hangs", "fails", "crashes", "complains", "errs"]
    assert [line.partition(" after ")[0] for line in report.summary.read_text().splitlines()] == [
        "hangs: CUT OFF",
        "fails: FAILED with status 1",
        "    \ufffd the cause",
        "crashes: FAILED with status -9",
        "complains: RAN WITHOUT GRAPHS",
        "    cuda:0 cannot replay a graph",
        "errs: WRONG RESULT",
        "    something else",
        "passes: passed",
        "    tarry: a warning",
        "    more",
        "    the result",
    ]
    assert report.log.read_bytes().endswith(b"==== passes\ntarry: a warning\nchatter\nmore\nthe result\n")


def default_jobs(runner):
    return [job for stage in runner.DEFAULT_STAGES for job in runner.plan(stage, 1, list(runner.WORKLOADS), False)]


def test_the_default_run_has_what_matters_most(runner):
    commands = {" ".join(job.arguments) for job in default_jobs(runner)}
    assert commands >= {"examples/train_mnist.py", "parity.py gpt", "speed.py --gpu --autocast gpt"}
    assert any(command.startswith("conformance.py") for command in commands)


@pytest.mark.parametrize("at_once", [1, 8])
def test_the_default_run_ends_within_nine_minutes_though_every_job_hangs(runner, monkeypatch, tmp_path, at_once):
    clock, limits = [0.0], {}

    def hang(job, seconds):
        limits[job.name] = seconds
        clock[0] += max(seconds, 0)
        return "CUT OFF", ""

    monkeypatch.setattr(runner, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(runner, "execute", hang)
    monkeypatch.setattr(runner, "ThreadPoolExecutor", lambda _: ThreadPoolExecutor(1))
    runner.Report(tmp_path).run_all(default_jobs(runner), runner.SECONDS, at_once)
    assert clock[0] < 9 * 60
    assert limits["speed gpt in bfloat16"] > 150 and limits["speed resnet18 in bfloat16"] > 60


def test_every_check_of_a_mechanism_is_in_the_kit(runner, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/system/gpu")
    monkeypatch.delenv("SIM_GPU_COUNT", raising=False)
    mechanisms = importlib.import_module("mechanisms")
    jobs = runner.mechanism_jobs(2, simulated=False) + runner.hardware_jobs() + runner.sanitizer_jobs("sanitizer")
    assert {check for job in jobs for check in mechanisms.named(job.arguments[1])} == set(mechanisms.CHECKS)


def test_every_workload_is_in_the_kit(runner, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    workloads = importlib.import_module("workloads")
    assert [*runner.WORKLOADS, *runner.MODELS] == workloads.NAMES and runner.FULL_PRECISION == workloads.FULL_PRECISION


def test_the_kit_names_only_switches_that_exist(runner, run_python):
    program = "import tarry; print(tarry.devices())"
    assert "cuda:0" in run_python("-c", program, gpus=1, TARRY_CUDA_DISABLE=",".join(runner.SWITCHES))


@pytest.mark.slow
def test_the_archive_passes_on_simulated_gpus(tmp_path):
    subprocess.run([ROOT / "dev", "bundle"], check=True)
    with tarfile.open(ROOT / "dist/tarry-kit.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    kit = tmp_path.resolve() / "tarry-kit"

    def run(*arguments):
        command = [sys.executable, kit / "run.py", *arguments]
        variables = {"PATH": os.defpath, "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert (kit / "examples/mnist_5k.csv.gz").exists() and "LeCun" in (kit / "examples/mnist_5k.txt").read_text()
    loaded = [Path(path) for path in run("--sim-gpus=1", "--command", sys.executable, "-c", LIBRARIES_IN_USE).split()]
    ours = [path for path in loaded if path.name.startswith(("libtarry", "libabsl", "libdnnl", "libstdc++-", "libsim"))]
    assert ours and {path.parent for path in ours} == {kit / "tarry/lib", kit / "simgpu"}
    assert not [path for path in loaded if "LLVM" in path.name]

    run("--sim-gpus=2", "--workloads=mlp", "all")
    summary = (tmp_path / "report/report.txt").read_text()
    for job in (
        "conformance part 4 on 1",
        "conformance part 4 on 2",
        "parity mlp on 1",
        "parity mlp on 2",
        "replay on 1",
        "mnist on 2",
    ):
        assert f"{job}: passed" in summary
