"""What the devices did during a run of `torch.profiler`, and which of PyTorch's ops asked for it."""

from __future__ import annotations

import collections
import ctypes
import dataclasses
import re
import time
from collections.abc import Iterable
from typing import Any

from tarry._core import native
from tarry._diagnostics import profile, structs

# The shim leaves an event of this name, followed by a position, inside each op that records a call.
MARK = "tarry::record#"
_MOST_OPS_IN_NAME = 8


class _NativeSlice(ctypes.Structure):
    _fields_ = (
        ("row", ctypes.POINTER(profile.NativeRow)),
        ("begin", ctypes.c_int64),
        ("end", ctypes.c_int64),
        ("calls", ctypes.POINTER(ctypes.c_int64)),
        ("call_count", ctypes.c_int64),
    )


_Visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_NativeSlice))


@dataclasses.dataclass(frozen=True)
class Slice:
    """One call of a kernel, library routine or collective on one device."""

    row: profile.Row
    begin: int
    """In nanoseconds since the epoch, as in PyTorch's events."""
    end: int
    calls: list[int]
    """The positions of the recorded calls whose work it does."""

    @property
    def device_index(self) -> int:
        return int(self.row.device.rpartition(":")[2])

    @property
    def is_overhead(self) -> bool:
        return self.row.kind == "overhead"

    @property
    def name(self) -> str:
        """Such as "kernel: mul + tanh + sum", or "matmul: addmm f32[8, 3] x [3, 5]T"."""
        row = self.row
        shapes = f" {row.shapes}" if row.shapes and row.kind != "kernel" else ""
        ops = profile.shorten(row.name.replace("tarry::", ""), " + ", _MOST_OPS_IN_NAME)
        return (ops if ops.startswith(row.kind) else f"{row.kind}: {ops}") + shapes


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a call was recorded. The events are PyTorch's `_KinetoEvent`."""

    mark: Any
    op: Any
    user_ranges: tuple[Any, ...]


class Timeline:
    """Collects slices while it is running. Work belongs to the time in which it was recorded."""

    def __init__(self) -> None:
        self.slices: list[Slice] = []
        self._is_running = False

    def resume(self) -> None:
        if not self._is_running:
            native.start_timeline()
            self._is_running = True

    def pause(self) -> None:
        """Runs all pending work first, and raises its errors."""
        if not self._is_running:
            return
        self._is_running = False
        rows: dict[int, profile.Row] = {}
        epoch = time.time_ns() - time.monotonic_ns()

        def keep(_: object, pointer: Any) -> None:
            found = pointer.contents
            if (address := ctypes.addressof(found.row.contents)) not in rows:
                rows[address] = structs.read(profile.Row, found.row.contents)
            calls = found.calls[: found.call_count]
            self.slices.append(Slice(rows[address], epoch + found.begin, epoch + found.end, calls))

        try:
            native.core.tarry_sync(1)
        finally:
            native.core.tarry_timeline_stop(_Visitor(keep), None)


def is_cuda_call(name: str) -> bool:
    """On a GPU, Kineto reports the calls of CUDA's API even in a profile of the host. Their ids collide with ops'."""
    return re.fullmatch(r"cu(da)?[A-Z]\w*", name) is not None


def origins_of_calls(events: Iterable[Any]) -> dict[int, Origin]:
    """By the call's position. A call from a thread that PyTorch did not profile has none."""
    origins = {}
    enclosing: dict[int, list[Any]] = collections.defaultdict(list)  # For each thread.
    events = (event for event in events if not is_cuda_call(event.name()))
    # Of the rest, only ops and ranges have a correlation id. One that is asynchronous encloses nothing.
    nested = (e for e in events if e.correlation_id() and not e.is_async() and e.start_thread_id() == e.end_thread_id())
    for event in sorted(nested, key=lambda event: (event.start_ns(), -event.end_ns())):
        stack = enclosing[event.start_thread_id()]
        while stack and stack[-1].end_ns() < event.end_ns():
            stack.pop()
        if not event.name().startswith(MARK):
            stack.append(event)
        elif stack:
            user_ranges = tuple(outer for outer in stack if outer.is_user_annotation())
            origins[int(event.name().removeprefix(MARK))] = Origin(event, stack[-1], user_ranges)
    return origins
