"""The `tarry` command. It stands outside the package, since importing that takes PyTorch and joins a mesh."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from tarry_command import doctor, flags, launch, models, run, service

# Each has `add_commands`, which gives every command a `run` that returns the exit status.
_MODULES = (doctor, flags, launch, models, run, service)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["run"]:
        return run.run(arguments[1:])
    parser = argparse.ArgumentParser(prog="tarry", description="Starts, serves and watches tarry's jobs.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _MODULES:
        module.add_commands(commands)
    options = parser.parse_args(arguments)
    return options.run(options)
