"""Finds tarry's files without importing the package, and `tarry flags`, which tells a compiler where they are."""

from __future__ import annotations

import argparse
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def paths() -> SimpleNamespace:
    """The module `tarry._paths`."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "tarry/_paths.py")))


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("flags", help="print the flags with which a C or C++ compiler finds tarry")
    parser.add_argument("--runtime", action="store_true", help="link the small library that only runs .tarry files")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--compile", action="store_true", help="only those for compiling")
    only.add_argument("--link", action="store_true", help="only those for linking")
    parser.set_defaults(run=_print_flags)


def _print_flags(options: argparse.Namespace) -> int:
    package = paths().PACKAGE.resolve()
    if not (package / "include").exists():
        sys.exit("tarry: a checkout has no installed headers; install the wheel that `./dev wheel` builds")
    compiling = [f"-I{package}/include"]
    linking = [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-ltarry_runtime" if options.runtime else "-ltarry"]
    flags = compiling if options.compile else linking if options.link else compiling + linking
    # $(...) leaves quotes in, so there are none where it can work at all.
    print(*(shlex.quote(flag) if any(map(str.isspace, flag)) else flag for flag in flags))
    return 0
