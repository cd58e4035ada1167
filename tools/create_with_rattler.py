"""Creates the environment where there is no conda tool. Usage: create_with_rattler.py ENVIRONMENT_FILE PREFIX"""

from __future__ import annotations

import asyncio
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import rattler


async def install(channels: list[str], specs: list[str], prefix: Path) -> None:
    records = await rattler.solve(channels, specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def main(file: Path, prefix: Path) -> None:
    os.environ.pop("PYTHONPATH", None)  # Or pip would take this script's packages for installed ones.
    description = importlib.import_module("yaml").safe_load(file.read_text())
    entries = description["dependencies"]
    # It does not read the form name=version=build.
    specs = [re.sub(r"=([\w.]+)=", r" ==\1 ", spec) for spec in entries if isinstance(spec, str)]
    try:
        asyncio.run(install(description["channels"], specs, prefix))
    except Exception as error:
        sys.exit(f"dev: cannot create the environment: {error}")
    if wheels := [name for entry in entries if isinstance(entry, dict) for name in entry["pip"]]:
        sys.exit(subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", *wheels]).returncode)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
