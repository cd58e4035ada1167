"""./dev lint: every formatter and linter, each on the files that are its own."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import tidy
from workspace import ROOT, sources

# Tests carry no annotations.
TYPED = ("benchmarks", "examples", "frontend/python", "tools")
# Bazel 7 has these rules built in, and loading them from elsewhere would need downloads.
BUILDIFIER = ("buildifier", "--warnings=-native-cc-binary,-native-cc-library,-native-cc-test,-native-sh-test")


def passes(command: Sequence[str], files: Sequence[Path]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


def main(paths: Sequence[Path], fix: bool) -> int:
    for path in paths:
        if not path.exists() or not path.resolve().is_relative_to(ROOT):
            sys.exit(f"dev: {path} is not in the checkout")
    roots = [path.resolve() for path in paths]
    files = [file.relative_to(ROOT) for file in map(Path, sources()) if any(map(file.is_relative_to, roots))]

    cpp = [file for file in files if file.suffix in (".cc", ".h")]
    starlark = [file for file in files if file.suffix == ".bzl" or file.name in ("BUILD", "WORKSPACE")]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if any(map(file.is_relative_to, TYPED)) and not file.stem.endswith("_test")]

    results = {
        "clang-format": passes(["clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"])], cpp),
        "buildifier": passes([*BUILDIFIER, *(["--lint=fix"] if fix else ["--mode=check", "--lint=warn"])], starlark),
        "ruff check": passes(["ruff", "check", "--quiet", *(["--fix"] if fix else [])], python),
        "ruff format": passes(["ruff", "format", "--quiet", *([] if fix else ["--diff"])], python),
        "mypy": passes(["mypy", "--no-error-summary"], typed),
        "clang-tidy": tidy.check(cpp),
    }
    failed = [name for name, passed in results.items() if not passed]
    print(f"lint: {', '.join(failed)} failed" if failed else "lint: clean")
    return int(bool(failed))
