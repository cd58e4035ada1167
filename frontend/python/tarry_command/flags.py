"""`tarry flags`, which tells a C or C++ compiler where tarry's headers and libraries are."""

from __future__ import annotations

import argparse
import shlex
import sys
from typing import Any

import tarry_common


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("flags", help="print the flags with which a C or C++ compiler finds tarry")
    parser.add_argument("--runtime", action="store_true", help="link the small library that only runs .tarry files")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--compile", action="store_true", help="only those for compiling")
    only.add_argument("--link", action="store_true", help="only those for linking")
    parser.set_defaults(run=_print_flags)


def _print_flags(options: argparse.Namespace) -> int:
    package = tarry_common.PACKAGE.resolve()
    if not (package / "include").exists():
        sys.exit("tarry: a checkout has no installed headers; install the wheel that `./dev wheel` builds")
    compiling = [f"-I{package}/include"]
    linking = [f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", "-ltarry_runtime" if options.runtime else "-ltarry"]
    flags = compiling if options.compile else linking if options.link else compiling + linking
    # The shell's $(...) keeps quotes, so only a flag with a space, for which it fails anyway, is quoted.
    print(*(shlex.quote(flag) if any(map(str.isspace, flag)) else flag for flag in flags))
    return 0
