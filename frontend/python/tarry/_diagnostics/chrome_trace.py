"""Adds the devices' slices to a trace of `torch.profiler`, in the form in which Kineto writes CUDA's."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tarry._diagnostics.timeline import MARK, Origin, Slice

Event = dict[str, Any]

# The tracks of a device. Each name of a user's range gets a further one, since fusion makes their spans cross.
_STREAM, _OVERHEAD, _FIRST_USER_TRACK = 7, 8, 9
_FIRST_DEVICE_SORT_INDEX = 5_000_000  # After any process's id.
_HOST_CATEGORIES = ("cpu_op", "user_annotation", "python_function", "cpu_instant_event", "fwdbwd")


def parse(text: str) -> dict[str, Any]:
    trace: dict[str, Any]
    try:
        trace = json.loads(text, strict=False)
    except json.JSONDecodeError:
        # Kineto does not escape the quotes in the name of a user's range.
        escaped = re.sub(r'(?<="name": ").*(?=", "pid")', lambda name: json.dumps(name[0])[1:-1], text)
        trace = json.loads(escaped, strict=False)
    return trace


def add_slices(trace: dict[str, Any], slices: Sequence[Slice], origins: Mapping[int, Origin], with_host: bool) -> None:
    devices = {piece.device_index: piece.row.device for piece in slices}

    def stays(event: Event) -> bool:
        if event.get("ph") == "M":
            return event.get("pid") == os.getpid() or event.get("pid") not in devices
        return not event.get("name", "").startswith(MARK) and (with_host or event.get("cat") not in _HOST_CATEGORIES)

    writer = _Writer(trace.get("baseTimeNanoseconds", 0))
    events = trace["traceEvents"] = list(filter(stays, trace["traceEvents"]))
    for index, name in devices.items():
        events += _describe_device(index, name)
    for correlation, piece in enumerate(slices, 1):
        own = [origins[call] for call in piece.calls if call in origins]
        events += writer.slice_events(piece, correlation, own)
    events += writer.user_range_events()


def _metadata(what: str, device: int, track: int, **args: Any) -> Event:
    return {"ph": "M", "name": what, "ts": 0, "pid": device, "tid": track, "args": args}


def _describe_device(index: int, name: str) -> list[Event]:
    return [
        _metadata("process_name", index, 0, name="tarry"),
        _metadata("process_labels", index, 0, labels=name),
        _metadata("process_sort_index", index, 0, sort_index=_FIRST_DEVICE_SORT_INDEX + index),
        _metadata("thread_name", index, _STREAM, name=f"stream {_STREAM}"),
        _metadata("thread_name", index, _OVERHEAD, name="overhead"),
    ]


class _Writer:
    def __init__(self, base_nanoseconds: int) -> None:
        self._base = base_nanoseconds
        # By the device, and the range's correlation id and name: from its first slice's beginning to its last's end.
        self._user_ranges: dict[tuple[int, int, str], tuple[int, int]] = {}

    def _span(self, category: str, name: str, track: tuple[int, int], begin: int, end: int, args: Event) -> Event:
        times = {"ts": (begin - self._base) / 1e3, "dur": (end - begin) / 1e3}
        return {"ph": "X", "cat": category, "name": name, "pid": track[0], "tid": track[1], **times, "args": args}

    def slice_events(self, piece: Slice, correlation: int, origins: Sequence[Origin]) -> Iterator[Event]:
        row, device = piece.row, piece.device_index
        if piece.is_overhead:
            yield self._span("overhead", row.name, (device, _OVERHEAD), piece.begin, piece.end, {})
            return
        ids = {"correlation": correlation, "External id": origins[-1].op.correlation_id() if origins else 0}
        args = {"device": device, "stream": _STREAM, "ops": row.name, "shapes": row.shapes, "source": row.source}
        args |= {"kernel": row.kernel, "bytes": row.bytes, "operations": row.operations, **ids}
        kernel = self._span("kernel", piece.name, (device, _STREAM), piece.begin, piece.end, args)
        yield kernel
        for user_range in (outer for origin in origins for outer in origin.user_ranges):
            key = device, user_range.correlation_id(), user_range.name()
            self._user_ranges[key] = self._user_ranges.get(key, (piece.begin, 0))[0], piece.end
        if not origins:
            return
        # Tools find a kernel's op through its launch. The last op that it does work for stands for all.
        mark = origins[-1].mark
        thread = os.getpid(), mark.device_resource_id()
        launch = self._span("cuda_runtime", MARK.removesuffix("#"), thread, mark.start_ns(), mark.end_ns(), ids)
        yield launch
        for end, phase in ((launch, {"ph": "s"}), (kernel, {"ph": "f", "bp": "e"})):
            place = {key: end[key] for key in ("pid", "tid", "ts")}
            yield {"cat": "ac2g", "name": "ac2g", "id": correlation, **phase, **place}

    def user_range_events(self) -> Iterator[Event]:
        tracks: dict[tuple[int, str], int] = {}
        for (device, correlation, name), (begin, end) in self._user_ranges.items():
            if (key := (device, name.partition("#")[0])) not in tracks:
                tracks[key] = _FIRST_USER_TRACK + len(tracks)
                yield _metadata("thread_name", device, tracks[key], name=key[1])
            track = device, tracks[key]
            yield self._span("gpu_user_annotation", name, track, begin, end, {"External id": correlation})
