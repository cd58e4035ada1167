"""`tarry.profile`: a trace for Perfetto, and a table of where the time went."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from tarry._core import native
from tarry._diagnostics import sites, structs
from tarry._distributed import mesh

_HOST = "host"


@dataclasses.dataclass(frozen=True)
class Row:
    """All the calls of one kernel, library routine or collective on one device, or one activity of the host."""

    device: str
    kind: str
    name: str
    shapes: str
    kernel: str
    source: str
    calls: int
    seconds: float
    bytes: int
    """`bytes` and `operations` are those of one call."""
    operations: int


NativeRow = structs.mirror(Row)
_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(NativeRow))


@dataclasses.dataclass(repr=False)
class Profile:
    """What `tarry.profile` found. It is empty until the block has ended."""

    path: Path | None
    rows: list[Row] = dataclasses.field(default_factory=list)
    """The rows, costliest first."""

    def table(self, limit: int | None = 20) -> str:
        """The totals of the host and of each device, and then the `limit` costliest rows of the devices."""
        rows = [row for row in self.rows if row.device != _HOST]
        devices = sorted({row.device for row in rows})
        lines = [_summarize(name, [row for row in self.rows if row.device == name]) for name in (_HOST, *devices)]
        if pending := sum(row.operations for row in self.rows if row.source == "not launched"):
            lines.append(f"{pending} recorded operation(s) had not been launched; tarry.sync() in the block does that.")
        if rows:
            lines += ["", *_tabulate(rows, limit, with_devices=len(devices) > 1)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table()


def _summarize(device: str, rows: Iterable[Row]) -> str:
    kinds: Counter[str] = Counter()
    for row in rows:
        kinds[row.kind] += round(1e9 * row.seconds)
    parts = ", ".join(f"{kind} {nanoseconds / 1e6:.2f}" for kind, nanoseconds in kinds.most_common())
    return f"{device}: {kinds.total() / 1e6:.2f} ms" + (f" ({parts})" if parts else "")


def shorten(text: str, separator: str, most: int) -> str:
    parts = text.split(separator)
    return separator.join(parts if len(parts) <= most else [*parts[:most], f"{len(parts) - most} more"])


def _tabulate(rows: Sequence[Row], limit: int | None, with_devices: bool) -> list[str]:
    total = sum(row.seconds for row in rows) or 1

    def cells(row: Row) -> tuple[str, ...]:
        def amount(each: int) -> tuple[str, str]:
            if not each or not row.seconds:
                return "", ""
            return f"{each / 1e6:.2f}", f"{each * row.calls / row.seconds / 1e9:.1f}"

        what = [row.device * with_devices, shorten(row.name, " + ", 5), row.shapes, row.kernel[:9]]
        source = shorten(sites.without_folders(row.source), "; ", 2)
        return (
            *(f"{1e3 * row.seconds:.2f}", f"{100 * row.seconds / total:.1f}", str(row.calls)),
            *(f"{1e6 * row.seconds / row.calls:.1f}", *amount(row.bytes), *amount(row.operations)),
            "  ".join(filter(None, [*what, source and f"at {source}"])),
        )

    table = [("ms", "%", "calls", "us each", "MB", "GB/s", "Mop", "Gop/s", "what"), *map(cells, rows[:limit])]
    widths = [max(len(line[column]) for line in table) for column in range(len(table[0]) - 1)]
    lines = ["  ".join([*map(str.rjust, line, widths), line[-1]]) for line in table]
    if rest := rows[len(table) - 1 :]:
        lines.append(f"{1e3 * sum(row.seconds for row in rest):{widths[0]}.2f}  in {len(rest)} more rows")
    return lines


def own_path(path: Path) -> Path:
    """Adds the process's index to the path, so that processes which run one script write different files."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    index = torch.distributed.get_rank() if distributed else mesh.process_index()
    return path.with_suffix(f".{index}{path.suffix}") if index else path


@contextlib.contextmanager
def profile(path: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Profiles the work that is launched within the block, and writes a trace for Perfetto to `path`.

    It cuts no graph. Leaving the block waits for launched work. Print the result for a table of the costliest kernels.
    """
    result = Profile(None if path is None else own_path(Path(path).absolute()))
    if result.path:
        result.path.open("a").close()  # A bad path fails now, and not after the work.

    def keep(_: object, pointer: Any) -> None:
        result.rows.append(structs.read(Row, pointer.contents))

    native.start_profile()
    try:
        yield result
    finally:
        native.core.tarry_profile_stop(result.path and os.fsencode(result.path), _Visitor(keep), None)
