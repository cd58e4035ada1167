"""Copies binaries out of the build with the libraries that they load, which no other code in a process can then meet.

A process may already hold another libstdc++, zlib or OpenSSL, and the loader prefers whatever came first. So each
bundled library gets a new name, and so does every symbol that it defines.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workspace import PREFIX

PLATFORM = "manylinux_2_28_x86_64"
# The newest symbol versions that every host of that platform has.
NEWEST = {"GLIBC": (2, 28), "GCC": (7, 0, 0), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)}
# A process can have only one unwinder.
HOST_LIBRARIES = {"libgcc_s.so.1"}
# Libraries that are opened on first use. runtime/linalg/openblas.cc knows the names that this one and its symbols get.
OPENED = {PREFIX / "lib/libopenblas.so.0"}
# Demanglers show it as the mark of a clone.
SUFFIX = ".tarry"


@dataclass(frozen=True)
class Binary:
    source: Path
    search_path: tuple[str, ...] = ()
    # Otherwise it shares C++ objects with the host's libraries, and so has to use the host's libstdc++.
    isolated: bool = True


def _binutils(tool: str, *arguments: str | Path) -> str:
    return subprocess.check_output([PREFIX / f"bin/x86_64-conda-linux-gnu-{tool}", *arguments], text=True)


def _symbols(files: Iterable[Path], which: str) -> set[tuple[str, str]]:
    """Names, with their versions."""
    listing = _binutils("nm", "--dynamic", which, *files)
    return set(re.findall(r"^[ \w]{16} [^A] ([^@\s]+)@*(\S*)$", listing, re.MULTILINE))


def dependencies(files: Iterable[Path]) -> set[Path]:
    """The environment's libraries that these load."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    listing = subprocess.check_output(["ldd", *files], text=True, env=variables)
    names = set(re.findall(rf"(\S+) => {re.escape(str(PREFIX))}/", listing)) - HOST_LIBRARIES
    return {PREFIX / "lib" / name for name in names if (PREFIX / "lib" / name).exists()}


def _private_name(library: Path) -> str:
    return library.name.replace(".so", "-tarry.so", 1)


def _require_portable(binary: Binary) -> None:
    families = ("GLIBC", "GCC") if binary.isolated else NEWEST
    for name, version in _symbols([binary.source], "--undefined-only"):
        family, _, number = version.partition("_")
        if family in families and tuple(map(int, re.findall(r"\d+", number))) > NEWEST[family]:
            sys.exit(f"dev: {binary.source.name} needs {name}@{version}, which is too new for {PLATFORM}")


def install(binaries: Mapping[Path, Binary], directory: Path) -> set[Path]:
    """Writes each binary to its path and their libraries to `directory`. Returns where those libraries came from."""
    own = [binary.source for binary in binaries.values() if binary.isolated]
    libraries = dependencies([*own, *OPENED]) | OPENED
    everything = {**binaries, **{directory / _private_name(file): Binary(file, ("$ORIGIN",)) for file in libraries}}

    # libstdc++ has its own copies of a few functions of the C library.
    wanted = _symbols([*own, *libraries], "--undefined-only")
    from_host = {name for name, version in wanted if version.startswith(("GLIBC_", "GCC_"))}
    hidden = {name for name, _ in _symbols(libraries, "--defined-only")} - from_host
    needed = [word for file in libraries for word in ("--replace-needed", file.name, _private_name(file))]

    def copy(target: Path) -> None:
        binary = everything[target]
        _require_portable(binary)
        target.parent.mkdir(parents=True, exist_ok=True)
        _binutils("strip", "--strip-unneeded", "-o", target, binary.source)
        target.chmod(0o755)
        edits = [["--set-rpath", ":".join(binary.search_path)] if binary.search_path else ["--remove-rpath"]]
        if binary.source in libraries:
            edits.append(["--set-soname", target.name])
        with tempfile.NamedTemporaryFile("w") as renames:
            if binary.isolated:
                present = {name for name, _ in _symbols([target], "--no-sort")}
                renames.writelines(f"{name} {name}{SUFFIX}\n" for name in sorted(present & hidden))
                renames.flush()
                edits += [needed, *([["--rename-dynamic-symbols", renames.name]] if present & hidden else [])]
            for edit in edits:
                subprocess.run([PREFIX / "bin/patchelf", *edit, target], check=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(copy, everything))
    return libraries
