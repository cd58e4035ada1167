"""`tarry doctor`: runs each check of checks.py in a process of its own, so that a crash or a hang is just a finding."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from typing import Any

from tarry_command.checks import CHECKS, FAILED, MARK, Check, Finding

# A process that is stuck in a driver outlives even SIGKILL.
_SECONDS_TO_END = 3
_QUOTED_LINES = 20
_LABELS = "{:<11}{:<9}"


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check this host, and say how to mend what is wrong")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(CHECKS)} (default: all)")
    parser.add_argument(
        "--join", action="store_true", help="run the collective over the cluster, as one of its processes"
    )
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for each check (default: 120)")

    def run(options: argparse.Namespace) -> int:
        if unknown := [name for name in options.checks if name not in CHECKS]:
            parser.error(f"no such check: {', '.join(unknown)}; there are {', '.join(CHECKS)}")
        if not 0 < options.timeout < math.inf:
            parser.error("--timeout needs a positive number")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return _examine(_with_needs(options.checks or CHECKS), options)
        except (KeyboardInterrupt, BrokenPipeError):
            return 128 + signal.SIGINT

    parser.set_defaults(run=run)


def _with_needs(names: Iterable[str]) -> list[str]:
    wanted = set(names)
    for name in reversed(CHECKS):
        if name in wanted:
            wanted.add(CHECKS[name].needs)
    return [name for name in CHECKS if name in wanted]


def _examine(names: list[str], options: argparse.Namespace) -> int:
    failed: list[str] = []
    skipped: list[str] = []
    for name in names:
        check = CHECKS[name]
        if check.needs in failed + skipped:
            skipped.append(name)
            _show(name, Finding("skipped", f"it needs '{check.needs}' to pass"))
            continue
        findings = _run(name, check, options.join, max(options.timeout, check.least_seconds))
        for index, finding in enumerate(findings):
            _show("" if index else name, finding)
        if any(finding.verdict == FAILED for finding in findings):
            failed.append(name)
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nNo check failed.")
    return int(bool(failed))


def _show(name: str, finding: Finding) -> None:
    labels = _LABELS.format(name, finding.verdict)
    text = "\n".join(filter(None, [finding.text.strip(), finding.remedy and f"To mend it: {finding.remedy}"]))
    print(labels + textwrap.indent(text, " " * len(labels)).lstrip(), flush=True)


def _environment(check: Check, join: bool) -> dict[str, str]:
    variables = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "TARRY_SHARDING": "always"}
    if check.sees_cluster or (join and check.may_join):
        return variables
    return variables | {"TARRY_NUM_PROCESSES": "1", "TARRY_PROCESS_INDEX": "0"}


def _run(name: str, check: Check, join: bool, seconds: float) -> list[Finding]:
    try:
        status, lines = _spawn(name, _environment(check, join), seconds)
    except OSError as error:
        return [Finding(FAILED, f"cannot run the check: {error}", "see that TMPDIR can be written, and memory is free")]
    findings = [Finding(*json.loads(line.partition(MARK)[2])) for line in lines if MARK in line]
    if status is None:
        findings.append(Finding(FAILED, f"no answer within {seconds:g} s (--timeout)", check.remedy))
    elif status:
        ending = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}"
        findings.append(Finding(FAILED, f"the check {ending}", check.remedy))
    if findings and findings[-1].verdict == FAILED:
        quoted = [f"> {line}" for line in lines if MARK not in line][-_QUOTED_LINES:]
        findings[-1] = findings[-1]._replace(text="\n".join([findings[-1].text, *quoted]))
    return findings


def _spawn(name: str, variables: dict[str, str], seconds: float) -> tuple[int | None, list[str]]:
    """Runs a check. Returns its exit status, or None after a timeout, and its output."""
    # The output goes to a file, since a stray descendant could hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-c", f"from tarry_command import checks; checks.main({name!r})"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(_SECONDS_TO_END)
        output.seek(0)
        return status, output.read().splitlines()
