"""The checkout, its build outputs, and Bazel."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BIN = ROOT / ".build/bin"
HOME = Path(os.environ["TARRY_DEV_HOME"])
PREFIX = Path(os.environ["CONDA_PREFIX"])


def bazel(command: str, *arguments: str, **options: Any) -> subprocess.CompletedProcess[Any]:
    output_base = HOME / "bazel" / hashlib.sha256(bytes(ROOT)).hexdigest()[:12]
    startup = [
        f"--output_base={output_base}",
        "--max_idle_secs=1800",
        # A small project: the JVM's optimising compiler costs more than it saves.
        "--host_jvm_args=-XX:TieredStopAtLevel=1",
        "--host_jvm_args=-Xmx1g",
    ]
    cache = [f"--disk_cache={HOME / 'actions'}"] if command in ("build", "test", "run") else []
    variables = {**os.environ, "JAVA_HOME": str(PREFIX / "lib/jvm")}
    line = [PREFIX / "bin/bazel", *startup, command, *cache, *arguments]
    return subprocess.run(line, cwd=ROOT, env=variables, check=False, **options)


def build(*targets: str) -> None:
    """Says nothing when all is fresh, and nothing on stdout."""
    quiet = ["--ui_event_filters=-info", "--show_result=0"]
    progress = [] if sys.stderr.isatty() else ["--noshow_progress"]
    if bazel("build", *quiet, *progress, *targets, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit("dev: the build failed")
