"""Gathers the licences of everything that is shipped with tarry, from the environment's packages."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from workspace import PREFIX, ROOT

# What is compiled or linked into tarry's own binaries, and so is no file among the bundled ones.
LINKED = ("dlpack", "llvmdev", "mlir", "zlib", "zstd-static")
# GCC's packages hold only their exception to the GPL. This one has the text of the GPL itself.
GPL = ("binutils_impl_linux-64", "COPYING3")
LGPL = "COPYING3.LIB"  # In the same package.
# Python packages, with what the binaries hold of each.
DISTRIBUTIONS = {
    "nvidia-nvvm": "libdevice.10.bc, within libtarry.so; NVIDIA's End User License Agreement",
    "nvidia-nvtx": "its headers, within libtarry.so and the runtime; Apache-2.0 WITH LLVM-exception",
    "torch": "inline functions, within the shims, libtarry_torch-*.so; BSD-3-Clause",
}

# ducc as a whole is under the GPL. The files of its FFT are also under the BSD licence that each of them starts with.
DUCC = PREFIX / "src/ducc0/src/ducc0/fft/fft.h"

KEPT = PREFIX / "share/tarry-licenses"

Record = dict[str, Any]


def _records() -> dict[str, Record]:
    records = (json.loads(file.read_text()) for file in (PREFIX / "conda-meta").glob("*.json"))
    return {record["name"]: record for record in records}


def _keep(record: Record) -> Path:
    """Conda leaves most licences in its cache of packages, which may be cleaned at any time."""
    cached = Path(record.get("extracted_package_dir") or record.get("link", {}).get("source", ""), "info/licenses")
    kept = KEPT / record["name"]
    if cached.is_dir() and not kept.exists():
        KEPT.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            draft = Path(shutil.copytree(cached, Path(scratch, "draft")))
            with contextlib.suppress(OSError):  # Another build came first.
                draft.rename(kept)
    return kept


def _texts(record: Record) -> dict[Path, Path]:
    """By their paths among the notices."""
    kept = _keep(record)
    texts = {file.relative_to(kept): file for file in kept.rglob("*") if file.is_file()}
    texts |= {Path(Path(file).name): PREFIX / file for file in record["files"] if file.startswith("share/licenses/")}
    if not texts:
        sys.exit(f"dev: the licence of {record['name']} is missing; delete {PREFIX} to get it back")
    return texts


def write(libraries: Iterable[Path], directory: Path) -> None:
    """`libraries` are the environment's files that are bundled."""
    records = _records()
    owners = {file: name for name, record in records.items() for file in record["files"]}
    names = {owners[str(library.relative_to(PREFIX))] for library in libraries} | set(LINKED)

    texts, lines = {Path("LICENSE"): ROOT / "LICENSE"}, []
    for name in sorted(names):
        record = records[name]
        texts |= {name / path: file for path, file in _texts(record).items()}
        if record["license"].startswith("GPL-3.0"):
            texts[Path(name, GPL[1])] = _texts(records[GPL[0]])[Path(GPL[1])]
        lines.append(f"{name} {record['version']}: {record['license']}\n")
    # Conda files it under libgcc, whose terms are others.
    texts[Path("libquadmath", LGPL)] = _texts(records[GPL[0]])[Path(LGPL)]
    lines.append("libquadmath, which OpenBLAS loads: LGPL-2.1-or-later\n")
    for name, summary in DISTRIBUTIONS.items():
        package = metadata.distribution(name)
        found = [file for file in package.files or [] if file.parts[1:2] == ("licenses",)]
        if not found:
            sys.exit(f"dev: the package {name} holds no licence")
        texts |= {Path(name, *file.parts[2:]): Path(file.locate()) for file in found}
        lines.append(f"{name} {package.version}: {summary}\n")

    for path, file in texts.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, directory / path)
    (directory / "ducc0").mkdir(exist_ok=True)
    (directory / "ducc0/LICENSE").write_text("".join(re.findall(r"/\*(.*?)\*/", DUCC.read_text(), re.DOTALL)[:3]))
    lines.append("ducc0: its FFT, within libtarry.so and the runtime; BSD-3-Clause\n")
    (directory / "NOTICE").write_text((ROOT / "NOTICE").read_text() + "\n" + "".join(lines))


if __name__ == "__main__":  # Just after the environment has been created.
    for package_record in _records().values():
        _keep(package_record)
