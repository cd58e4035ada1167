"""./dev test: Bazel's tests, then pytest's, and one count of their cases."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import newest_torch
from workspace import OUTPUT_BASE, PACKAGE, ROOT, SIMULATOR, bazel, environment, try_build

SWEEP = ("tests/opinfo/sweep.py", "--plan", "full")
SANITIZERS = ("asan", "tsan")  # Configurations in .bazelrc. The first includes UBSan.
SANITIZED = ("//runtime/...", "//frontend/...", "//mesh/...", "//tests/export/...")
MAX_WORKERS = 8  # Each holds a PyTorch and a compiler, and starts more.


@dataclass
class Tally:
    passed: int = 0
    failed: list[str] = field(default_factory=list)

    def add(self, name: str, report: Path | None, succeeded: bool) -> None:
        """Counts a JUnit report. A program that failed without blaming a case counts as one failure."""
        try:
            cases = list(ElementTree.parse(report).iter("testcase")) if report else []
        except (OSError, ElementTree.ParseError):
            cases = []
        blamed = len(self.failed)
        for case in cases:
            outcomes = {child.tag for child in case}
            if outcomes & {"failure", "error"}:
                self.failed.append(f"{name} {case.get('classname', '')} {case.get('name')}")
            elif "skipped" not in outcomes and case.get("status") != "notrun":
                self.passed += 1
        if not succeeded and len(self.failed) == blamed:
            self.failed.append(name)


def run_bazel(targets: Sequence[str], scratch: Path, tally: Tally, base: Path = OUTPUT_BASE) -> None:
    events = scratch / "events.json"
    events.unlink(missing_ok=True)
    status = bazel("test", "--keep_going", f"--build_event_json_file={events}", *targets, base=base).returncode
    for line in events.read_text().splitlines() if events.exists() else []:
        event = json.loads(line)
        if result := event.get("testResult"):
            uris = [file["uri"] for file in result.get("testActionOutput", []) if file["name"] == "test.xml"]
            report = Path(unquote(urlparse(uris[0]).path)) if uris else None
            tally.add(event["id"]["testResult"]["label"], report, result["status"] == "PASSED")
    tests_failed = 3  # Bazel's status when the build itself went well.
    if status and not (status == tests_failed and tally.failed):
        tally.failed.append("the build")


def run_sanitized(arguments: Sequence[str], scratch: Path, tally: Tally) -> None:
    """Among outputs of their own, so that the libraries which `./dev run` loads stay as they are."""
    base = OUTPUT_BASE.with_name(f"{OUTPUT_BASE.name}-sanitized")
    targets = () if any(argument.startswith("//") for argument in arguments) else SANITIZED
    configs = [f"--config={name}" for name in SANITIZERS]
    for config in [config for config in configs if config in arguments] or configs:
        known = len(tally.failed)
        run_bazel([config, *(word for word in arguments if word not in configs), *targets], scratch, tally, base)
        tally.failed[known:] = [f"{name} ({config})" for name in tally.failed[known:]]
    bazel("shutdown", base=base)


def run_python(arguments: Sequence[str], scratch: Path, directory: Path | None = ROOT, **variables: str) -> bool:
    variables = environment() | variables | {"TARRY_CACHE_DIR": str(scratch / "cache"), "TARRY_VERIFY": "1"}
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=variables, check=False).returncode == 0


def run_pytest(name: str, arguments: Sequence[str], scratch: Path, tally: Tally, whole: bool, **variables: str) -> None:
    """A `whole` run starts in the checkout's root, and takes every core. Any other is run just as it is asked for."""
    report = scratch / "pytest.xml"
    report.unlink(missing_ok=True)
    command = ["-m", "pytest", "-q", f"--junitxml={report}", *arguments]
    if whole:
        workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS)
        # A file stays in one worker, with its fixtures. PyTorch's threads would spin on the other workers' cores.
        command += [f"--numprocesses={workers}", "--dist=loadfile", "--durations=10"]
        variables["OMP_NUM_THREADS"] = "1"
    tally.add(name, report, run_python(command, scratch, ROOT if whole else None, **variables))


def run_on_newest_torch(arguments: Sequence[str], scratch: Path, tally: Tally, whole: bool) -> None:
    name = f"pytest (PyTorch {newest_torch.RELEASE})"
    newest_torch.install()
    if try_build(PACKAGE, SIMULATOR, newest_torch.SHIM):
        run_pytest(name, arguments, scratch, tally, whole, **newest_torch.variables())
    else:
        tally.failed.append(f"the build for {name}")


def run_plain(arguments: Sequence[str], scratch: Path, tally: Tally) -> None:
    everything, newest = "--all" in arguments, "--newest-torch" in arguments
    targets = [argument for argument in arguments if argument.startswith("//")]
    others = [argument for argument in arguments if argument not in (*targets, "--all", "--newest-torch")]
    selection = [*(["-m", ""] if everything else []), *others]
    if targets or not (others or newest):
        run_bazel(targets or ["//..."], scratch, tally)
    if targets and not others:
        return
    if newest:
        run_on_newest_torch(selection, scratch, tally, whole=not others)
    elif try_build(PACKAGE, SIMULATOR):
        run_pytest("pytest", selection, scratch, tally, whole=not others)
    else:
        tally.failed.append("the build of the Python package")
        return
    if not (others or newest):
        run_on_newest_torch(newest_torch.TESTS, scratch, tally, whole=True)
    if everything and not others:
        swept = run_python(SWEEP, scratch, ROOT, **(newest_torch.variables() if newest else {}))
        tally.passed += swept
        tally.add(SWEEP[0], None, swept)


def main(arguments: Sequence[str]) -> int:
    tally = Tally()
    run = run_sanitized if "--sanitize" in arguments else run_plain
    with tempfile.TemporaryDirectory() as scratch:
        run([argument for argument in arguments if argument != "--sanitize"], Path(scratch), tally)
    for name in tally.failed:
        print("FAILED:", name)
    print(f"{tally.passed} passed, {len(tally.failed)} failed")
    return int(bool(tally.failed))
