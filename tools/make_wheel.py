"""./dev wheel: one file for CPU and GPU, and for every Python and PyTorch that tarry supports."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import newest_torch
import package
from build_backend import describe, release
from vendor import PLATFORM

# No library is a Python extension.
WHEEL = f"Wheel-Version: 1.0\nGenerator: tarry\nRoot-Is-Purelib: false\nTag: py3-none-{PLATFORM}\n"


def main(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(dir=directory)
    except OSError as error:
        sys.exit(f"dev: cannot write to {directory}: {error.strerror}")
    with drafts, tempfile.TemporaryDirectory() as scratch:
        newest_torch.install()
        package.assemble(Path(scratch), package.CORE, [package.TORCH, newest_torch.RELEASE])
        info = Path(scratch, package.DIST_INFO).rename(Path(scratch, f"{release()}.dist-info"))
        (info / "METADATA").write_text(describe())
        (info / "WHEEL").write_text(WHEEL)
        pack = [sys.executable, "-m", "wheel", "pack", "--dest-dir", drafts.name, scratch]
        subprocess.run(pack, check=True, stdout=subprocess.DEVNULL)
        (name,) = os.listdir(drafts.name)
        wheel = Path(drafts.name, name).replace(directory / name)
    print(f"{wheel} ({wheel.stat().st_size / 2**20:.1f} MiB)")
