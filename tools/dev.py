"""Builds what is stale, then does one thing. Run it as ./dev."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from workspace import BIN, ROOT, bazel, build


def run(command: Sequence[str], sim_gpus: int = 0) -> NoReturn:
    build("//frontend/python:package", *(["//tests/simgpu:libraries"] if sim_gpus else []))
    os.execvpe(command[0], command, environment(sim_gpus))


def environment(sim_gpus: int) -> dict[str, str]:
    """The caller's variables, with tarry importable."""
    paths = [str(ROOT / "frontend/python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    if sim_gpus:
        variables["TARRY_CUDA_LIBRARY_DIR"] = str(BIN / "tests/simgpu")
        variables["SIM_GPU_COUNT"] = str(sim_gpus)
        if "CPU_NUM_DEVICES" not in variables:
            variables.setdefault("GPU_NUM_DEVICES", str(sim_gpus))
    return variables


def main() -> int:
    if sys.argv[1:2] == ["bazel"]:
        return bazel(*sys.argv[2:]).returncode
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    commands = parser.add_subparsers(dest="name", required=True)
    runner = commands.add_parser("run", help="run a command with tarry importable")
    runner.add_argument("--sim-gpus", type=int, default=0, metavar="N", help="on N simulated GPUs")
    runner.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    run(args.command, args.sim_gpus)


if __name__ == "__main__":
    sys.exit(main())
