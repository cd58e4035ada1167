"""Loads the shim (frontend/torch) that suits this PyTorch, and first builds it if there is none.

The shim uses PyTorch's C++ interface, which changes with every release. A wheel holds the shims for the oldest
and the newest release that tarry supports, and their source.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tarry_common
import torch

from tarry._core import progress

_OLDEST_PYTORCH = (2, 11)
_NAME = "libtarry_torch.so"
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-w", "-fPIC", "-fvisibility=hidden")
_MAX_COMPILERS = 8  # Each compiler process takes about 1 GB.
_QUOTED_LINES = 20
_TORCH = Path(torch.__file__).parent


def load() -> ctypes.PyDLL:
    """Loads the shim. The core library must already be loaded."""
    release = str(torch.__version__).partition("+")[0]
    ready = f"frontend/torch/libtarry_torch-{release}.so"
    if not (tarry_common.PACKAGE / "src").exists():  # A checkout builds its own.
        return ctypes.PyDLL(tarry_common.library(ready), os.RTLD_LOCAL)
    if release in tarry_common.shim_releases():
        # Another build of the same release may lack a symbol.
        with contextlib.suppress(OSError):
            return ctypes.PyDLL(tarry_common.library(ready), os.RTLD_LOCAL)
    if tuple(map(int, release.split(".")[:2])) < _OLDEST_PYTORCH:
        oldest = ".".join(map(str, _OLDEST_PYTORCH))
        raise ImportError(f"tarry needs PyTorch {oldest} or later, but this is {torch.__version__}")
    shim = build_once(tarry_common.PACKAGE / "src")
    try:
        return ctypes.PyDLL(str(shim), os.RTLD_LOCAL)
    except OSError as error:
        raise ImportError(
            f"tarry cannot load the shim that it built: {error}. Delete {shim.parent} to have it built again, "
            "and name in CXX a compiler whose C++ library is no newer than this host's"
        ) from None


def build_once(sources: Path) -> Path:
    """Returns the cached shim, building it if needed. Of concurrent processes, one builds and the others wait."""
    digest = hashlib.sha256(repr((torch.version.git_version, _FLAGS)).encode())
    for file in sorted(sources.rglob("*.*")):
        digest.update(file.read_bytes())
    shim = tarry_common.cache() / "shims" / f"{torch.__version__}-{digest.hexdigest()[:16]}" / _NAME
    if shim.exists():
        return shim
    try:
        shim.parent.mkdir(parents=True, exist_ok=True)
        with _locked(shim.with_name("lock")):
            if not shim.exists():
                _build(sources, shim)
    except OSError as error:
        raise ImportError(
            f"tarry cannot build its shim for PyTorch {torch.__version__}: {error}. "
            "It is kept under TARRY_CACHE_DIR; set that to a directory that you can write to"
        ) from None
    return shim


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Where a file system has no locks, each process builds for itself, which is only slower."""
    with path.open("a") as file:
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _log("waiting for another process to build the shim")
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _log(message: str) -> None:
    print(f"tarry: {message}", file=sys.stderr, flush=True)


def _find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise ImportError(
        f"tarry has to build a shim for PyTorch {torch.__version__}, but found no {named[0] if named else 'compiler'}. "
        "Install a C++20 compiler, such as g++ 12 or later, or name one in CXX"
    )


def _build(sources: Path, shim: Path) -> None:
    compiler = [*_find_compiler(), *_FLAGS]
    _log(f"building the shim for PyTorch {torch.__version__}, once, in {shim.parent}. This takes a few minutes")
    includes = [f"-I{sources}", f"-isystem{tarry_common.PACKAGE / 'include'}", f"-isystem{_TORCH / 'include'}"]
    files = sorted(sources.glob("frontend/torch/**/*.cc"))
    compiled: list[Path] = []

    def describe() -> str:
        return f"building the shim for PyTorch {torch.__version__}: {len(compiled)} of {len(files)} files"

    with tempfile.TemporaryDirectory() as scratch, progress.pause(describe):
        header = shutil.copy(sources / "frontend/torch/pch.h", scratch)
        _run([*compiler, *includes, "-x", "c++-header", header, "-o", f"{header}.gch"])

        def compile_file(index: int, file: Path) -> str:
            output = f"{scratch}/{index}-{file.stem}.o"
            _run([*compiler, *includes, "-include", header, "-c", str(file), "-o", output])
            compiled.append(file)
            return output

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_COMPILERS)) as pool:
            objects = list(pool.map(compile_file, range(len(files)), files))
        # The shim needs no rpath, since all three libraries are loaded before it.
        libraries = [tarry_common.library("frontend/libtarry.so"), f"-L{_TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
        with tempfile.TemporaryDirectory(dir=shim.parent) as staging:
            staged = f"{staging}/{_NAME}"
            _run([*compiler, "-shared", *objects, *libraries, "-o", staged])
            with open(staged, "rb") as written:
                os.fsync(written.fileno())
            os.replace(staged, shim)


def _run(command: Sequence[str]) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        lines = result.stderr.splitlines()
        quoted = [line for line in lines if "error" in line] or lines
        raise ImportError(
            f"tarry cannot build its shim for PyTorch {torch.__version__}. It takes a C++20 compiler, such as g++ 12 "
            "or later, which CXX may name; a PyTorch that is newer than this tarry may also need a newer tarry.\n"
            f"{shlex.join(command)}\n" + "\n".join(quoted[:_QUOTED_LINES])
        )
