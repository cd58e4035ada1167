"""The console scripts that start a wheel's native programs. They import as little as they can, to start quickly."""

import os
import signal
import sys


def _start(name: str) -> None:
    program = os.path.join(os.path.dirname(__file__), "tarry", "bin", name)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: cannot start {program}: {error.strerror}")


def opt() -> None:
    _start("tarry-opt")


def run() -> None:
    _start("tarry-run")
