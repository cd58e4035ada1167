"""`tarry run`, which runs a program with tarry standing in for CUDA."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import Any

_USAGE = "usage: tarry run [--explain[=FILE]] (SCRIPT | -m MODULE | PROGRAM) [ARGUMENTS]"
_HELP = f"""{_USAGE}

Runs a script or a module as `python` does, and takes Python's other options too. A PROGRAM, such as torchrun, is
looked for on the PATH, and gets this Python if it is written in Python. In that process and in those that it starts,
`import torch` loads tarry, and "cuda" means tarry unless TARRY_AS_CUDA is 0.

--explain prints the report of `tarry.explain()` at exit, or writes it to FILE, as TARRY_EXPLAIN does."""


def add_commands(commands: Any) -> None:
    """Only lists the command. Its arguments belong to the program, so they go to `run` unparsed."""
    commands.add_parser("run", help="run a script that was written for CUDA on tarry")


def _take(word: str, arguments: list[str]) -> bool:
    """Removes the first argument if it is `word`."""
    if found := arguments[:1] == [word]:
        del arguments[0]
    return found


def _is_python(path: str) -> bool:
    """Whether this Python should run the file. The one that its first line names may lack tarry."""
    if path.endswith(".py") or not (os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)):
        return True
    with open(path, "rb") as file:
        line = file.readline(256)
    return b"python" in line if line.startswith(b"#!") else not line.startswith(b"\x7fELF")


def run(arguments: Sequence[str]) -> int:
    """Replaces this process, so the program gets its signals and gives its exit status. Returns only if it cannot."""
    arguments = list(arguments)
    report = "1" if _take("--explain", arguments) else None
    if arguments and arguments[0].startswith("--explain="):
        report = arguments.pop(0).partition("=")[2]
    _take("--", arguments)
    if not arguments or arguments == ["-m"]:
        print(f"{_USAGE}\ntarry run: name a script or a module", file=sys.stderr)
        return 2
    first = arguments[0]
    if first in ("-h", "--help"):
        print(_HELP)
        return 0
    if first.startswith("-"):
        command = [sys.executable, *arguments]
    elif program := first if os.path.exists(first) else shutil.which(first):
        command = [*([sys.executable] if _is_python(program) else []), program, *arguments[1:]]
    else:
        print(f"tarry run: there is no script {first}, and no such program on the PATH", file=sys.stderr)
        return 2
    variables = {"TARRY_AS_CUDA": os.environ.get("TARRY_AS_CUDA") or "1", "TARRY_RUN": "1"}
    if report:
        variables["TARRY_EXPLAIN"] = report
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(command[0], command, os.environ | variables | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"})
    except OSError as error:
        print(f"tarry run: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 126
