"""Packs the kit that tests tarry on a host with a real GPU. See docs/gpu.md."""

from __future__ import annotations

import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from workspace import BIN, PREFIX, ROOT, SIMULATOR, build

MAX_BYTES = 48 * 2**20
ARCHIVE = ROOT / "dist/tarry-kit.tar.xz"
LIBRARIES = ("tests/kit/libtarry.so", "frontend/torch/libtarry_torch.so")
# The directory in the kit for each pattern of files in the checkout.
SOURCES = {
    "tests/kit/run.py": ".",
    "tests/kit/conformance.py": ".",
    "tests/kit/build_shim.py": ".",
    "benchmarks/*.py": ".",
    "docs/gpu.md": ".",
    "examples/*.py": "examples",
    "frontend/api.h": "src/frontend",
    "frontend/torch/*.cc": "src/frontend/torch",
    "frontend/torch/*.h": "src/frontend/torch",
}


def dependencies(libraries: Iterable[Path]) -> set[Path]:
    """The environment's libraries that these load. PyTorch's and the C library are the host's to supply."""
    listing = subprocess.check_output(["ldd", *libraries], text=True)
    names = re.findall(rf"(\S+) => {re.escape(str(PREFIX))}/", listing)
    return {PREFIX / "lib" / name for name in names if (PREFIX / "lib" / name).exists()}


def install(libraries: Iterable[Path], directory: Path) -> None:
    directory.mkdir()
    for library in libraries:
        strip = PREFIX / "bin/x86_64-conda-linux-gnu-strip"
        subprocess.run([strip, "--strip-unneeded", "-o", directory / library.name, library], check=True)


def revision() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "of an unknown revision"


def assemble(kit: Path) -> None:
    build("//tests/kit:libtarry.so", "//frontend/torch:libtarry_torch.so", SIMULATOR)
    shutil.copytree(ROOT / "frontend/python", kit, ignore=shutil.ignore_patterns("__pycache__", "BUILD"))
    for pattern, directory in SOURCES.items():
        (kit / directory).mkdir(parents=True, exist_ok=True)
        for file in ROOT.glob(pattern):
            shutil.copy(file, kit / directory)

    # Every library looks beside itself first. The shim needs nothing that the core does not.
    core, shim = (BIN / library for library in LIBRARIES)
    simulator = [
        file for file in (BIN / "tests/simgpu").iterdir() if re.fullmatch(r"lib[a-zA-Z]+\.so[.\d]*", file.name)
    ]
    install([core, shim, *dependencies([core, *simulator])], kit / "tarry/lib")
    install(simulator, kit / "simgpu")
    for library in dependencies(simulator):
        (kit / "simgpu" / library.name).symlink_to(f"../tarry/lib/{library.name}")

    (kit / "tarry/lib/torch_version").write_text(metadata.version("torch"))
    (kit / "revision").write_text(revision())


def main() -> None:
    ARCHIVE.parent.mkdir(exist_ok=True)
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 3}]
    with tempfile.TemporaryDirectory() as scratch:
        kit = Path(scratch) / "tarry-kit"
        assemble(kit)
        with lzma.open(ARCHIVE, "wb", filters=filters) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
            archive.add(kit, kit.name)
    size = ARCHIVE.stat().st_size
    if size > MAX_BYTES:
        ARCHIVE.unlink()
        sys.exit(f"dev: the kit would take {size / 2**20:.1f} MiB, over its limit of {MAX_BYTES // 2**20}")
    print(f"{ARCHIVE} ({size / 2**20:.1f} MiB)")
