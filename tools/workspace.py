"""The checkout, its build outputs, and Bazel."""

from __future__ import annotations

import fcntl
import hashlib
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".build/bin"
HOME = Path(os.environ["TARRY_DEV_HOME"])
PREFIX = Path(os.environ["CONDA_PREFIX"])
OUTPUT_BASE = HOME / "bazel" / hashlib.sha256(bytes(ROOT)).hexdigest()[:12]

PACKAGE = "//frontend/python:package"
SIMULATOR = "//tests/simgpu:libraries"


def sources() -> Iterator[str]:
    """Every file outside the hidden and generated directories, by its absolute path."""
    for directory, subdirectories, files in os.walk(ROOT):
        subdirectories[:] = sorted(d for d in subdirectories if d[0] != "." and d not in ("dist", "__pycache__"))
        yield from (os.path.join(directory, file) for file in sorted(files))


def bazel(command: str, *arguments: str, base: Path = OUTPUT_BASE, **options: Any) -> subprocess.CompletedProcess[Any]:
    startup = [
        f"--output_base={base}",
        "--max_idle_secs=1800",
        # A small project: the JVM's optimising compiler costs more than it saves.
        "--host_jvm_args=-XX:TieredStopAtLevel=1",
        "--host_jvm_args=-Xmx1g",
    ]
    flags = []
    if command in ("build", "test", "run", "aquery"):
        flags = [f"--disk_cache={HOME / 'actions'}", *([] if sys.stderr.isatty() else ["--noshow_progress"])]
    variables = {**os.environ, "JAVA_HOME": str(PREFIX / "lib/jvm")}
    line = [str(PREFIX / "bin/bazel"), *startup, command, *flags, *arguments]
    return subprocess.run(line, cwd=ROOT, env=variables, check=False, **options)


def _fingerprint() -> str:
    """Changes whenever an input of the build does."""
    digest = hashlib.sha256(bytes(OUTPUT_BASE))
    for path in sources():
        if not path.endswith((".py", ".md")) and os.path.exists(path):
            status = os.stat(path)
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_ctime_ns}\n"))
    return digest.hexdigest()


def try_build(*targets: str) -> bool:
    """Does not even start Bazel when all is fresh, and says nothing on stdout."""
    # Among the outputs, so that `bazel clean` removes them too.
    stamps = [BIN / "stamps" / hashlib.sha256(target.encode()).hexdigest() for target in targets]

    def built(fingerprint: str) -> bool:
        return all(stamp.exists() and stamp.read_text() == fingerprint for stamp in stamps)

    if built(_fingerprint()):
        return True
    OUTPUT_BASE.parent.mkdir(parents=True, exist_ok=True)
    with OUTPUT_BASE.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Taken before the build, so that an edit made during it is seen next time.
        fingerprint = _fingerprint()
        if built(fingerprint):
            return True
        quiet = ["--ui_event_filters=-info", "--show_result=0"]
        if bazel("build", *quiet, *targets, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
            return False
        for stamp in stamps:
            stamp.parent.mkdir(exist_ok=True)
            stamp.write_text(fingerprint)
    return True


def build(*targets: str) -> None:
    if not try_build(*targets):
        sys.exit("dev: the build failed")


def environment(sim_gpus: int = 0, cuda_libraries: bool = True) -> dict[str, str]:
    """The caller's variables, with tarry and the modules that tests share importable."""

    def prepend(name: str, *paths: Path) -> str:
        return os.pathsep.join([*map(str, paths), *filter(None, [os.environ.get(name)])])

    variables = {
        "SIM_GPU_PTXAS": sysconfig.get_path("purelib") + "/nvidia/cu13/bin/ptxas",
        "SIM_GPU_CACHE_DIR": str(HOME / "ptxas"),
        **os.environ,
        "PATH": prepend("PATH", ROOT / "frontend/python/bin"),
        "PYTHONPATH": prepend("PYTHONPATH", ROOT / "frontend/python", ROOT / "tests/common"),
        # PyTorch would load the system's, which may be too old for the environment's libraries.
        "LD_PRELOAD": prepend("LD_PRELOAD", PREFIX / "lib/libstdc++.so.6"),
    }
    if sim_gpus:
        variables["TARRY_CUDA_LIBRARY_DIR"] = str(BIN / "tests/simgpu" / ("" if cuda_libraries else "bare"))
        variables["SIM_GPU_COUNT"] = str(sim_gpus)
        if "CPU_NUM_DEVICES" not in variables:
            variables.setdefault("GPU_NUM_DEVICES", str(sim_gpus))
    return variables
