"""Tests tarry on this host's GPUs, carries on past failures, and leaves a report.

Needs only an NVIDIA driver, Python and PyTorch. Exits 1 unless everything that was asked for ran and passed.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import importlib.util
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

KIT = Path(__file__).resolve().parent
LIB = KIT / "tarry/lib"
WORKLOADS = ("mlp", "cnn", "resnet18", "gpt", "graph_gru", "kernel_product")
# The models of libraries, and what each needs.
MODELS = {
    "bert_finetune": "transformers",
    "gpt2_finetune": "transformers",
    "embed_sentences": "transformers",
    "generate": "transformers",
    "resnet50_serve": "torchvision",
    "efficientnet_train": "torchvision",
    "gat_train": "torch_geometric",
    "sampled_graphs": "torch_geometric",
    "gp_fit": "gpytorch",
}
NEEDS = {"resnet18": "torchvision", **MODELS}
FULL_PRECISION = ("kernel_product", "gp_fit")
SIMULATED_WORKLOADS = ("mlp", "cnn")
POINTS = (100_000, 1_000_000)
SIMULATED_POINTS = (2100,)
# torch.compile alone takes minutes on a workload, so each can be timed on its own.
SPEED_STAGES = tuple(f"speed-{name}" for name in (*WORKLOADS, *MODELS))
CHECKING_STAGES = (
    "conformance",
    "parity",
    "mnist",
    "mechanisms",
    "hardware",
    "models",
    "unedited",
    "sharded",
    "sanitizer",
)
STAGES = (*CHECKING_STAGES, *SPEED_STAGES, "speed-float32", "kernels", "switches")
DEFAULT_STAGES = ("mnist", "conformance", "parity", "mechanisms", "hardware", "speed-gpt", "speed-resnet18")
GROUPS = {"speed": SPEED_STAGES, "all": STAGES}
MECHANISMS = (
    "attention",
    "attention_with_dropout",
    "attention_over_many_keys",
    "scores_are_never_stored",
    "replay",
    "interrupted_captures",
    "uploads",
    "libraries",
    "layers",
    "odd_products",
    "odd_vocabulary",
    "launch_shapes",
    "shared_launch_shapes",
)
MECHANISMS_OF_REAL_GPUS = ("attention_in_full", "beside_cuda")
# The modules of checks/. They cover what no simulator can: NVIDIA's libraries, PyTorch's CUDA kernels and Triton.
TOPICS = ("interop", "linalg", "fft", "cudnn", "sorting", "fused_attention", "dropout", "early_launch", "products")
# Programs that say "cuda" or use a framework, under unedited/: the package that each needs, and its command.
UNEDITED = (
    ("yaml", "devices/checks.py"),
    *(("torch", f"programs/{name}.py") for name in ("char_gpt", "dqn", "gan", "graph_decoder", "image_classifier")),
    ("accelerate", "hugging_face/hf_runner.py trainer_cases accelerate_cases"),
    ("peft", "hugging_face/hf_runner.py inference_cases"),
    ("sentence_transformers", "hugging_face/hf_runner.py embedding_cases:encodes"),
    ("diffusers", "hugging_face/hf_runner.py diffusers_cases"),
    ("lightning", "zoo/lightning_cases.py choice_of_accelerator every_stage precision resumption fabric"),
    ("timm", "zoo/timm_cases.py"),
    ("torch_geometric", "zoo/graph_cases.py"),
    ("botorch", "zoo/gaussian_process_cases.py"),
    ("torchvision", "zoo/vision_cases.py"),
)
# compute-sanitizer's tools, and the checks whose kernels each one watches.
SANITIZED = {
    "memcheck": ("attention", "replay", "libraries", "odd_vocabulary"),
    "racecheck": ("attention", "contiguous_kernels"),
}
# What TARRY_CUDA_DISABLE can turn off, and a workload that should miss it.
SWITCHES = {
    "graphs": "mlp",
    "uploads": "resnet18",
    "tuning": "resnet18",
    "pinning": "resnet18",
    "cudnn_graphs": "cnn",
    "bias": "gpt",
    "attention": "gpt",
    "cudnn_attention": "gpt",
    "epilogues": "gpt",
    "early_launch": "gpt",
    "padding": "gpt2_finetune",
    "rows": "gpt2_finetune",
    "atomics": "graph_gru",
    "solvers": "gp_fit",
    "sorting": "gat_train",
}
# What tarry says when it does without a fast path, which no number would show.
COMPLAINT = "cannot replay a graph"
LEAST_ACCURACY = r"test accuracy: (9[5-9]|100)\."
# With the time to start and to report, that is within nine minutes.
SECONDS = 530
SIMULATED_SECONDS = 7200
# A GPU fault spoils the rest of its process.
CONFORMANCE_SHARDS = 4
# Each job compiles on a core or two, and has its own context on the GPU.
CORES_PER_JOB, MOST_JOBS_AT_ONCE = 2, 8


@dataclass
class Job:
    """One Python process."""

    name: str
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    is_timed: bool = False
    """Whether it needs the GPU to itself."""
    launcher: list[str] = field(default_factory=list)
    expected: str = ""
    """A pattern that its output must contain."""


running: set[int] = set()  # The process groups of the jobs.


def end(group: int) -> None:
    running.discard(group)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def execute(job: Job, seconds: float) -> tuple[str | None, str]:
    """How the job failed, if it did, and its output."""
    if seconds <= 0:
        return "NO TIME LEFT", ""
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        process = subprocess.Popen(
            [*job.launcher, sys.executable, "-u", "-X", "faulthandler", *job.arguments],
            cwd=KIT,
            env=os.environ | job.variables,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        running.add(process.pid)
        try:
            status = process.wait(seconds)
            failure = f"FAILED with status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = "CUT OFF"
        finally:
            end(process.pid)
            process.wait()
        file.seek(0)
        output = file.read()
    if not failure and COMPLAINT in output:
        failure = "RAN WITHOUT GRAPHS"
    if not failure and not re.search(job.expected, output):
        failure = "WRONG RESULT"
    return failure, output


class Report:
    """A summary, and a log of all output. Both are written as they grow, in case the run is cut short."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.summary, self.log = directory / "report.txt", directory / "log.txt"
        self.summary.write_text("")
        self.log.write_text("")
        self.failures: list[str] = []
        self._lock = threading.Lock()

    def say(self, line: str) -> None:
        print(line, flush=True)
        with self.summary.open("a") as file:
            print(line, file=file)

    def run(self, job: Job, seconds: float) -> None:
        start = time.monotonic()
        failure, output = execute(job, seconds)
        lines = output.strip().splitlines()
        with self._lock, self.log.open("a") as log:
            print(f"==== {job.name}", *lines, sep="\n", file=log)
            if failure:
                self.failures.append(job.name)
            self.say(f"{job.name}: {failure or 'passed'} after {time.monotonic() - start:.0f} s")
            # tarry's warnings name the libraries and fast paths that it did without.
            warnings = [line for line in lines if line.startswith("tarry: ")]
            for line in dict.fromkeys([*warnings, *lines[-8 if failure else -2 :]]):
                self.say(f"    {line}")

    def run_all(self, jobs: list[Job], deadline: float, at_once: int) -> None:
        """The checks run side by side, in half of the time if timed jobs follow. Those then run one by one."""
        checks, timed = ([job for job in jobs if job.is_timed == kind] for kind in (False, True))
        end_of_checks = (time.monotonic() + deadline) / 2 if timed else deadline

        def check(job: Job) -> None:
            # Where all jobs run in turn, one that hangs leaves half of the time to those after it.
            self.run(job, (end_of_checks - time.monotonic()) / (1 if at_once > 1 or job is checks[-1] else 2))

        pool = ThreadPoolExecutor(at_once)
        try:
            list(pool.map(check, checks))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for group in list(running):
                end(group)
        for job in timed:
            self.run(job, (deadline - time.monotonic()) * (1 if job is timed[-1] else 2 / 3))


def use_kit(sim_gpus: int) -> None:
    """Sets the variables that this process's children need."""
    if os.pathsep in str(KIT):
        sys.exit(f"Move the kit: Python's path cannot hold '{KIT}', which has a colon")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(KIT), os.environ.get("PYTHONPATH")]))
    if sim_gpus:
        os.environ.update(TARRY_CUDA_LIBRARY_DIR=str(KIT / "simgpu"), SIM_GPU_COUNT=str(sim_gpus))


def find_gpus() -> list[str]:
    """Describes each GPU that the driver shows to this process."""
    driver = ctypes.CDLL(os.path.join(os.environ.get("TARRY_CUDA_LIBRARY_DIR", ""), "libcuda.so.1"))
    count, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise OSError(f"the driver gave error {status}")
    driver.cuDriverGetVersion(ctypes.byref(version))
    found = []
    for index in range(count.value):
        driver.cuDeviceGetName(name, len(name), index)
        found.append(f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}")
    return found


def conformance_jobs(gpus: int) -> list[Job]:
    variables = {
        "GPU_NUM_DEVICES": str(gpus),
        "GTEST_TOTAL_SHARDS": str(CONFORMANCE_SHARDS),
        "TARRY_VERIFY": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # The suite needs no shim, so a broken one must not stop it.
    }
    arguments = ["conformance.py", "--gtest_filter=-GraphPassTest.*"]
    return [
        Job(f"conformance part {shard + 1} on {gpus}", arguments, variables | {"GTEST_SHARD_INDEX": str(shard)})
        for shard in range(CONFORMANCE_SHARDS)
    ]


def parity_jobs(gpus: int, workloads: list[str]) -> list[Job]:
    variables = {"GPU_NUM_DEVICES": str(gpus), "TARRY_SHARDING": "always"}
    flags = ["--sharded"] if gpus > 1 else []
    return [Job(f"parity {name} on {gpus}", ["parity.py", *flags, name], variables) for name in workloads]


def kernel_jobs(gpus: int, sizes: tuple[int, ...]) -> list[Job]:
    return [
        Job(
            f"{n} points on {count}",
            ["kernel_methods.py", "product", f"--points={n}"],
            {"GPU_NUM_DEVICES": str(count)},
            is_timed=True,
        )
        for count in sorted({1, gpus})
        for n in sizes
    ]


def mechanism_jobs(gpus: int, simulated: bool) -> list[Job]:
    checks = [(name, 1) for name in (*MECHANISMS, *(() if simulated else MECHANISMS_OF_REAL_GPUS))]
    checks += [("attention", gpus), ("overlap", gpus)] if gpus > 1 else []
    return [
        Job(f"{name} on {count}", ["mechanisms.py", name], {"GPU_NUM_DEVICES": str(count), "TARRY_SHARDING": "always"})
        for name, count in checks
    ]


def hardware_jobs() -> list[Job]:
    return [Job(f"{topic} on 1", ["mechanisms.py", f"checks.{topic}"], {"GPU_NUM_DEVICES": "1"}) for topic in TOPICS]


def model_jobs(models: list[str], simulated: bool) -> list[Job]:
    flags = ["--tiny"] if simulated else []
    return [Job(f"parity {name} on 1", ["parity.py", *flags, name], {"GPU_NUM_DEVICES": "1"}) for name in models]


def unedited_jobs(gpus: int) -> list[Job]:
    variables = {"GPU_NUM_DEVICES": str(gpus), "TARRY_AS_CUDA": "1"}
    return [
        Job(command, f"unedited/{command}".split(), variables)
        for package, command in UNEDITED
        if importlib.util.find_spec(package)
    ]


def mnist_job(gpus: int) -> Job:
    variables = {"GPU_NUM_DEVICES": str(gpus), "TARRY_SHARDING": "always", "TQDM_DISABLE": "1"}
    return Job(f"mnist on {gpus}", ["examples/train_mnist.py"], variables, expected=LEAST_ACCURACY)


def sanitizer_jobs(program: str) -> list[Job]:
    # A driver call that fails is no fault here: a library probes for features that way.
    flags = ["--error-exitcode=1", "--report-api-errors=no"]
    return [
        Job(
            f"{tool} {name}",
            ["mechanisms.py", name],
            {"GPU_NUM_DEVICES": "1"},
            launcher=[program, f"--tool={tool}", *flags],
        )
        for tool, names in SANITIZED.items()
        for name in names
    ]


def speed_job(name: str, autocast: bool) -> Job:
    arguments = ["speed.py", "--gpu", *(["--autocast"] if autocast else []), name]
    return Job(
        f"speed {name} in {'bfloat16' if autocast else 'float32'}", arguments, {"GPU_NUM_DEVICES": "1"}, is_timed=True
    )


def switch_jobs(workloads: list[str]) -> list[Job]:
    """Times each workload as it is, and without each fast path that it should gain from."""
    return [
        Job(
            f"{name} {f'without {switch}' if switch else 'as it is'}",
            ["steps.py", name, "--large", "--time", *([] if name in FULL_PRECISION else ["--autocast"])],
            {"GPU_NUM_DEVICES": "1", "TARRY_CUDA_DISABLE": f"{os.environ.get('TARRY_CUDA_DISABLE', '')},{switch}"},
            is_timed=True,
        )
        for name in workloads
        if name in SWITCHES.values()
        for switch in ("", *(switch for switch, workload in SWITCHES.items() if workload == name))
    ]


def plan(stage: str, gpus: int, workloads: list[str], simulated: bool) -> list[Job] | str:
    """A stage's jobs, or the reason why it has none."""
    models = [name for name in workloads if name in MODELS]
    references = [name for name in workloads if name not in MODELS]
    if stage == "conformance":
        return conformance_jobs(1)
    if stage == "mechanisms":
        return mechanism_jobs(gpus, simulated)
    if stage == "hardware":
        return hardware_jobs()
    if stage == "parity":
        return parity_jobs(1, references)
    if stage == "models":
        return model_jobs(models, simulated) or "its workloads are left out"
    if stage == "unedited":
        return unedited_jobs(gpus)
    if stage == "mnist":
        return [mnist_job(gpus)]
    if stage == "sharded":
        return conformance_jobs(gpus) + parity_jobs(gpus, references) if gpus > 1 else "there is only one GPU"
    if stage == "kernels":
        return kernel_jobs(gpus, SIMULATED_POINTS if simulated else POINTS)
    if simulated:
        return "it needs a real GPU"
    if stage == "sanitizer":
        program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        return sanitizer_jobs(program) if program else "compute-sanitizer is not installed"
    if stage == "speed-float32":
        return [speed_job(name, autocast=False) for name in references]
    if stage == "switches":
        return switch_jobs(workloads) or "its workloads are left out"
    name = stage.removeprefix("speed-")
    if name not in workloads:
        return "its workload is left out"
    return [speed_job(name, autocast=name not in FULL_PRECISION)]


def check_host(args: argparse.Namespace, report: Report) -> None:
    deadline = time.monotonic() + args.seconds
    report.say(f"tarry {(KIT / 'revision').read_text()} on {platform.platform()}, Python {platform.python_version()}")
    versions = {str(package.name).lower(): package.version for package in metadata.distributions()}
    for name, version in sorted(versions.items()):
        if name.startswith(
            ("torch", "triton", "nvidia-cublas", "nvidia-cudnn", "nvidia-cufft", "nvidia-cusolver", "nvidia-nccl")
        ):
            report.say(f"{name} {version}")
    if "torch" not in versions:
        report.failures.append(f"{sys.executable} has no PyTorch")
        return
    try:
        gpus = ["simulated"] * args.sim_gpus or find_gpus()
    except OSError as error:
        report.failures.append(f"found no GPU ({error}); --sim-gpus N simulates some")
        return
    for gpu in gpus:
        report.say(f"GPU: {gpu}")

    built_for = (LIB / "torch_version").read_text()
    if versions["torch"].partition("+")[0] != built_for:
        report.say(f"The shim was built for PyTorch {built_for}")
        report.run(Job("rebuilding the shim", ["-c", "import tarry"]), args.seconds)
    workloads = list(args.workloads or (SIMULATED_WORKLOADS if args.sim_gpus else (*WORKLOADS, *MODELS)))
    for name, package in NEEDS.items():
        if name in workloads and not importlib.util.find_spec(package):
            report.say(f"{name}: skipped, since {package} is not installed")
            workloads.remove(name)

    jobs = []
    for stage in args.stages:
        planned = plan(stage, len(gpus), workloads, simulated=args.sim_gpus > 0)
        if isinstance(planned, str):
            report.say(f"{stage}: skipped, since {planned}")
        else:
            jobs += planned
    at_once = min(max(len(os.sched_getaffinity(0)) // CORES_PER_JOB, 1), MOST_JOBS_AT_ONCE)
    report.run_all(jobs, deadline, at_once)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    stages = f"any of {', '.join([*STAGES, *GROUPS])} (default: {' '.join(DEFAULT_STAGES)})"
    parser.add_argument("stages", nargs="*", metavar="STAGE", default=DEFAULT_STAGES, help=stages)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, *MODELS],
        metavar="NAME",
        help="default: all, or mlp and cnn if simulated",
    )
    parser.add_argument("--out", type=Path, default="report", metavar="DIR", help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=float, help=f"for the whole run (default: {SECONDS}, or {SIMULATED_SECONDS} if simulated)"
    )
    parser.add_argument("--sim-gpus", type=int, default=0, metavar="N", help="use N simulated GPUs")
    parser.add_argument("--disable", metavar="NAMES", help="fast paths to turn off, as in TARRY_CUDA_DISABLE")
    parser.add_argument("--command", nargs=argparse.REMAINDER, help="run this instead, with tarry importable")
    args = parser.parse_args()
    args.stages = list(dict.fromkeys(stage for name in args.stages for stage in GROUPS.get(name, [name])))
    if args.seconds is None:
        args.seconds = SIMULATED_SECONDS if args.sim_gpus else SECONDS
    if unknown := set(args.stages) - set(STAGES):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    if args.sim_gpus < 0 or not args.seconds > 0:
        parser.error("--sim-gpus and --seconds need positive numbers")
    if args.command == []:
        parser.error("name a command to run")
    return args


def main() -> int:
    args = parse_arguments()
    use_kit(args.sim_gpus)
    if args.disable:
        os.environ["TARRY_CUDA_DISABLE"] = args.disable
    try:
        if args.command:
            os.execvp(args.command[0], args.command)
        report = Report(args.out.resolve())
    except OSError as error:
        sys.exit(f"Cannot {f'run {args.command[0]}' if args.command else f'write to {args.out}'}: {error.strerror}")

    os.environ.pop("CPU_NUM_DEVICES", None)
    os.environ["TARRY_AS_CUDA"] = "0"  # Most jobs compare tarry with the real CUDA.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TARRY_CACHE_DIR"] = cache
        check_host(args, report)
    report.say(f"FAILED: {'; '.join(report.failures)}" if report.failures else "Everything that ran passed.")
    print(f"See {report.summary} and {report.log}")
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())
