"""Lays tarry out as it is installed. The wheel and the kit both start from this."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import notices
import vendor
from vendor import Binary
from workspace import BIN, PREFIX, ROOT, build

CORE = "//frontend:static/libtarry.so"
LIBRARIES = ("//frontend:libtarry_mesh.so", "//frontend:libtarry_runtime.so")
PROGRAMS = ("//frontend/export/run:tarry-run", "//frontend:static/tarry-opt")
HEADERS = "//frontend/api:installed_headers_gen"
TORCH = metadata.version("torch").partition("+")[0]
DIST_INFO = "tarry.dist-info"
# Where PyTorch's dependencies put CUDA's libraries, seen from tarry/lib or tarry/bin.
CUDA_DIRECTORIES = tuple(f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cu13", "cublas", "cudnn", "cufft", "nccl"))


def output(target: str) -> Path:
    return BIN / target.removeprefix("//").replace(":", "/")


def targets(core: str) -> list[str]:
    return [core, *LIBRARIES, *PROGRAMS, HEADERS]


def _copy_sources(package: Path) -> None:
    """The public headers, and what tarry/_core/shim_loader.py compiles."""
    shutil.copytree(PREFIX / "include/dlpack", package / "include/dlpack")
    shutil.copytree(ROOT / "frontend/torch", package / "src/frontend/torch", ignore=shutil.ignore_patterns("BUILD"))
    (package / "include/tarry").mkdir()
    (package / "src/frontend/api").mkdir()
    for header in (BIN / "frontend/api/include/tarry").iterdir():
        shutil.copyfile(header, package / "include/tarry" / header.name)
        shutil.copyfile(ROOT / "frontend/api" / header.name, package / "src/frontend/api" / header.name)


def assemble(directory: Path, core: str, releases: Sequence[str], more: Mapping[Path, Binary] | None = None) -> None:
    """Makes `directory` fit for Python's path, with a shim for each of the `releases` of PyTorch.

    `more` binaries share the package's libraries.
    """
    shims = [f"//frontend/torch:libtarry_torch-{release}.so" for release in releases]
    build(*targets(core), *shims)
    ignored = shutil.ignore_patterns("__pycache__", "BUILD", "bin")
    shutil.copytree(ROOT / "frontend/python", directory, ignore=ignored, dirs_exist_ok=True)
    package = directory / "tarry"
    _copy_sources(package)

    binaries = {package / "lib" / file.name: Binary(file, isolated=False) for file in map(output, shims)}
    binaries |= more or {}
    for place, libraries, group in (("lib", "$ORIGIN", (core, *LIBRARIES)), ("bin", "$ORIGIN/../lib", PROGRAMS)):
        for file in map(output, group):
            binaries[package / place / file.name] = Binary(file, (libraries, *CUDA_DIRECTORIES))
    notices.write(vendor.install(binaries, package / "lib"), directory / DIST_INFO / "licenses")
