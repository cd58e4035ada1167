"""The hooks through which pip builds tarry from its source (PEP 517). They run in the user's Python, and call ./dev."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INFO = ROOT / "frontend/python/tarry.dist-info"


def release() -> str:
    return f"tarry-{metadata.PathDistribution(INFO).version}"


def describe() -> str:
    return (INFO / "METADATA").read_text() + "\n" + (ROOT / "README.md").read_text()


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    info = Path(shutil.copytree(INFO, Path(metadata_directory, f"{release()}.dist-info")))
    (info / "METADATA").write_text(describe())
    return info.name


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # pip's path would hide the packages of the environment's own Python.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables.setdefault("TARRY_DEV_PYTHON", sys.executable)
    dev, in_use = ["bash", str(ROOT / "dev")], (ROOT / ".build").exists()
    with tempfile.TemporaryDirectory() as scratch:
        status = subprocess.run([*dev, "wheel", "--out", scratch], env=variables, check=False).returncode
        # pip deletes its clone, and would leave Bazel's server and outputs behind.
        if not in_use and (ROOT / ".build").exists():
            subprocess.run([*dev, "bazel", "clean", "--expunge"], env=variables, check=False)
        if status:
            sys.exit(status)
        (wheel,) = Path(scratch).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Of the files that git tracks, and so only in a checkout."""
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
    name, text = f"{release()}.tar.gz", describe().encode()
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for file in files:
            if (ROOT / file).exists():
                archive.add(ROOT / file, f"{release()}/{file}")
        info = tarfile.TarInfo(f"{release()}/PKG-INFO")
        info.size = len(text)
        archive.addfile(info, io.BytesIO(text))
    return name
