"""clang-tidy, with Bazel's compile commands, on the files that have changed since they last passed."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workspace import BIN, HOME, OUTPUT_BASE, ROOT, bazel, try_build

CACHE = HOME / "tidy"
EXECUTION_ROOT = OUTPUT_BASE / "execroot/tarry"
# The rest compile the same files again, for the newest PyTorch.
TARGETS = "//... except attr(tags, manual, //frontend/torch/...)"
SETTINGS = {Path(".clang-tidy"), Path("environment.yml"), Path("tools/tidy_scope.cc")}


@dataclass
class Unit:
    source: Path
    flags: list[str]  # For use in the execution root.


def ask(command: str, *arguments: str) -> str:
    query = bazel(command, "--noshow_progress", "--ui_event_filters=-info", *arguments, stdout=subprocess.PIPE)
    if query.returncode:
        sys.exit("dev: Bazel cannot load the build")
    return query.stdout.decode()


def translation_units() -> Iterator[Unit]:
    graph = ask("aquery", "--output=jsonproto", "--include_artifacts=false", f"mnemonic(CppCompile, {TARGETS})")
    for action in json.loads(graph)["actions"]:
        flags = action["arguments"][1:]
        source = Path(flags[flags.index("-c") + 1])
        for option in ("-c", "-o", "-MF"):
            del flags[flags.index(option) : flags.index(option) + 2]
        flags.remove("-MD")
        if (ROOT / source).exists():  # Otherwise it is generated.
            yield Unit(source, flags)


def generators() -> list[str]:
    """The targets that make generated and precompiled headers. Nothing has to be compiled to be checked."""
    return ask("query", rf'kind(genrule, attr(outs, "\.(h|inc|pch)\b", {TARGETS}))').split()


def with_includes(file: Path) -> set[Path]:
    """`file` and the project's files, written or generated, that it includes, however indirectly."""
    found, pending = set(), [file]
    while pending:
        if (file := pending.pop()) not in found and (ROOT / file).is_file():
            found.add(file)
            for name in re.findall(r'^#include "(.+)"', (ROOT / file).read_text(), re.MULTILINE):
                pending += [Path(name), BIN.relative_to(ROOT) / name]
    return found


def check_unit(unit: Unit) -> bool:
    contents = [(path, (ROOT / path).read_bytes()) for path in sorted(with_includes(unit.source) | SETTINGS)]
    passed = CACHE / hashlib.sha256(repr((contents, unit.flags)).encode()).hexdigest()
    if not passed.exists():
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--load={BIN / 'tools/tidy_scope.so'}"]
        result = subprocess.run(
            ["clang-tidy", *options, unit.source, "--", *unit.flags],
            cwd=EXECUTION_ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            print((result.stdout or result.stderr).replace(f"{EXECUTION_ROOT}/", ""), end="", flush=True)
            return False
        passed.touch()
    return True


def check(files: Sequence[Path]) -> bool:
    """A header is checked as part of the files that include it."""
    if not files:
        return True
    units = [unit for unit in translation_units() if not with_includes(unit.source).isdisjoint(files)]
    unbuilt = {file for file in files if file.suffix == ".cc"} - {unit.source for unit in units}
    for file in sorted(unbuilt):
        print(f"{file}: no Bazel target compiles this")
    if not try_build("//tools:tidy_scope.so", *generators()):
        return False
    CACHE.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check_unit, units))
    return all(verdicts) and not unbuilt
