"""The newest release of PyTorch, installed beside the environment. Put first on Python's path, it hides the other."""

from __future__ import annotations

import fcntl
import os
import runpy
import shutil
import subprocess
import sys
import venv

from workspace import HOME, ROOT, environment

_PINS = runpy.run_path(str(ROOT / "third_party/newest_torch.bzl"))
RELEASE: str = _PINS["NEWEST_TORCH"]
DIRECTORY = HOME / f"torch-{RELEASE}"  # third_party/conda.bzl knows this name.
SHIM = "//frontend/torch:shim_newest"
# What `./dev test` repeats on this release: the tests that lean most on PyTorch's private names and its behaviour.
TESTS = (
    "tests/system/as_cuda",
    "tests/system/frameworks/hugging_face",
    "tests/system/torch",
    "tests/system/tools/test_torch_profiler.py",
    "tests/system/mesh/test_collectives.py",
    "tests/export/test_training_step.py",
    "tests/packaging/test_pytorch_names.py",
)


def install() -> None:
    """Does nothing if the same pins were installed beside the same environment."""
    pins = [f"torch=={RELEASE}", f"torchvision=={_PINS['NEWEST_TORCHVISION']}"]
    wanted = "\n".join([*pins, (ROOT / "environment.yml").read_text()])
    stamp = DIRECTORY / "installed.txt"
    with (HOME / "torch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"dev: installing PyTorch {RELEASE} in {DIRECTORY} (about 5 GB)", file=sys.stderr)
        shutil.rmtree(DIRECTORY, ignore_errors=True)
        # In a virtual environment that sees the other's packages, pip installs only those that have to differ.
        scratch = HOME / "torch.venv"
        venv.create(scratch, system_site_packages=True, clear=True, symlinks=True)
        pip = [str(scratch / "bin/python"), "-I", "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        if subprocess.run([*pip, "--no-compile", *pins], stdout=sys.stderr, check=False).returncode:
            sys.exit(f"dev: cannot install PyTorch {RELEASE}")
        next(scratch.glob("lib/python3.??/site-packages")).rename(DIRECTORY)
        shutil.rmtree(scratch)
        stamp.write_text(wanted)


def variables() -> dict[str, str]:
    """What to change in workspace.environment(), so that Python and its children import this release."""
    return {"PYTHONPATH": os.pathsep.join([str(DIRECTORY), environment()["PYTHONPATH"]])}
