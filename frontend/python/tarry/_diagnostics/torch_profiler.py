"""Shows tarry's kernels, with their device times, in `torch.profiler` and `torch.autograd.profiler`.

Both work through `torch.autograd.profiler.profile`. Where that is asked for tarry's device, Kineto collects only the
host's events, and the devices' come from tarry's own timeline. So CUPTI reports no kernel, and nothing counts twice.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C._autograd import DeviceType
from torch._C._profiler import ProfilerActivity, ProfilerState
from torch.autograd import profiler, profiler_util

from tarry._core import native, stand_in
from tarry._core.patching import adapt, wrap
from tarry._diagnostics import chrome_trace, explain
from tarry._diagnostics.timeline import MARK, Origin, Slice, Timeline, is_cuda_call, origins_of_calls

_Original = Callable[..., Any]
_KINETO_LOG_LEVEL = "KINETO_LOG_LEVEL"


@dataclasses.dataclass
class _Run:
    """What tarry keeps with a profile of its device."""

    with_host: bool
    timeline: Timeline = dataclasses.field(default_factory=Timeline)

    def origins(self, results: Any) -> dict[int, Origin]:
        return origins_of_calls(results.events()) if self.with_host else {}


def _run_of(profile: Any) -> _Run | None:
    return getattr(profile, "_tarry_run", None)


def _supported_activities(original: _Original) -> set[ProfilerActivity]:
    """These are also the default activities. PyTorch profiles one kind of device, and would prefer CUDA."""
    activities: set[ProfilerActivity] = original()
    if stand_in.is_on:
        return activities - {ProfilerActivity.PrivateUse1} | {ProfilerActivity.CUDA}
    if ProfilerActivity.CUDA in activities and torch.cuda.is_initialized() and not explain.cut_sites():
        return activities  # So far the program has run only on CUDA itself.
    return activities - {ProfilerActivity.CUDA} | {ProfilerActivity.PrivateUse1}


def _construct(original: _Original, self: Any, *args: Any, **options: Any) -> None:
    device = "cuda" if options.get("use_cuda") else options.get("use_device")
    if device != "tarry" and not (device == "cuda" and stand_in.is_on):
        original(self, *args, **options)
        return
    with_host = options.get("use_cpu", True)
    original(self, *args, **options | {"use_device": None, "use_cpu": True})
    self.use_device, self.profiler_kind, self.kineto_activities = device, ProfilerState.KINETO, {ProfilerActivity.CPU}
    if filters := getattr(self, "activity_filters", None):
        self.activity_filters = {kind: kept for kind, kept in filters.items() if kind == ProfilerActivity.CPU}
    self._tarry_run = _Run(with_host)


def _prepare_trace(original: _Original, self: Any) -> None:
    """Without a GPU, Kineto would warn that the device's events will be missing."""
    if _run_of(self) is None or _KINETO_LOG_LEVEL in os.environ:
        original(self)
        return
    os.environ[_KINETO_LOG_LEVEL] = "4"  # Only errors, which is PyTorch's own choice once Kineto has started.
    try:
        original(self)
    finally:
        del os.environ[_KINETO_LOG_LEVEL]


def _start_trace(original: _Original, self: Any) -> None:
    if (run := _run_of(self)) is None:
        original(self)
        return
    run.timeline = Timeline()
    run.timeline.resume()
    try:
        original(self)
    except BaseException:
        run.timeline.pause()
        raise


def _exit(original: _Original, self: Any, *error: Any) -> None:
    if (run := _run_of(self)) is None:
        original(self, *error)
        return
    with contextlib.ExitStack() as afterwards:
        # The slices are fetched last, or `with_stack` would show the Python that does it.
        afterwards.callback(run.timeline.pause)
        afterwards.callback(lambda: original(self, *error))
        native.core.tarry_sync(1)


def _toggle(original: _Original, self: Any, enabled: bool, activities: Iterable[ProfilerActivity]) -> None:
    if (run := _run_of(self)) is None:
        original(self, enabled, activities)
        return
    chosen = set(activities)
    if chosen - {ProfilerActivity.CPU} and enabled:
        run.timeline.resume()
    elif chosen - {ProfilerActivity.CPU}:
        run.timeline.pause()
    if ProfilerActivity.CPU in chosen:
        original(self, enabled, {ProfilerActivity.CPU})


def _parse_results(original: _Original, self: Any, result: Any, *args: Any, **options: Any) -> Any:
    events = original(self, result, *args, **options)
    if (run := _run_of(self)) is None:
        return events
    run.timeline.pause()  # With `acc_events`, this is called from within `_exit`.
    events = [e for e in events if run.with_host and not e.name.startswith(MARK) and not is_cuda_call(e.name)]
    origins, by_id = run.origins(result), {event.id: event for event in events}
    start, last_id = result.trace_start_ns(), max(by_id, default=0)
    for number, piece in enumerate((piece for piece in run.timeline.slices if not piece.is_overhead), last_id + 1):
        kernel = _kernel_event(piece, number, start, self.use_device)
        events.append(kernel)
        # The ops that were fused into a kernel share its time equally.
        ids = [origins[call].op.correlation_id() for call in piece.calls if call in origins]
        ops = [by_id[key] for key in dict.fromkeys(ids) if key in by_id]
        for op in ops:
            op.append_kernel(kernel.name, kernel.device_index, kernel.time_range.elapsed_us() / len(ops))
    return sorted(events, key=lambda event: (event.time_range.start, -event.time_range.end))


def _kernel_event(piece: Slice, number: int, start: int, use_device: str) -> Any:
    make: Any = profiler_util.FunctionEvent
    return make(
        id=number,
        name=piece.name,
        trace_name=piece.name,
        overload_name="",
        thread=0,
        start_us=(piece.begin - start) / 1e3,
        end_us=(piece.end - start) / 1e3,
        input_shapes=[],
        concrete_inputs=[],
        kwinputs={},
        stack=[],
        flops=0,
        use_device=use_device,
        device_type=DeviceType.CUDA if use_device == "cuda" else DeviceType.PrivateUse1,
        device_index=piece.device_index,
    )


def _export_chrome_trace(original: _Original, self: Any, path: Any, *args: Any, **options: Any) -> Any:
    if (run := _run_of(self)) is None:
        return original(self, path, *args, **options)
    path = os.fspath(path)
    # Kineto gives its trace only once, so a bad path must fail first.
    with _opener(path)(path, "wt") as output, tempfile.TemporaryDirectory() as folder:
        original(self, f"{folder}/trace.json", *args, **options)
        with open(f"{folder}/trace.json", encoding="utf-8", errors="replace") as file:
            trace = chrome_trace.parse(file.read())
        chrome_trace.add_slices(trace, run.timeline.slices, run.origins(self.kineto_results), run.with_host)
        output.write(json.dumps(trace | {"traceName": path}))
    return None


def _opener(path: str) -> Any:
    if compression := sys.modules.get("torch.profiler._trace_compression"):
        return compression._get_trace_file_opener(path)
    return gzip.open if path.endswith(".gz") else open


def _build_table(original: _Original, events: Any, sort_by: str | None = None, **options: Any) -> Any:
    """PyTorch reads "cuda" and "privateuse1" in `sort_by` as "device", but not the name in the table's own header."""
    return original(events, sort_by=sort_by and sort_by.replace("tarry", "device"), **options)


def install() -> None:
    adapt(torch.profiler.profiler, "supported_activities", _supported_activities)
    wrap(profiler.profile, "__init__", _construct)
    wrap(profiler.profile, "_prepare_trace", _prepare_trace)
    wrap(profiler.profile, "_start_trace", _start_trace)
    wrap(profiler.profile, "__exit__", _exit)
    wrap(profiler.profile, "toggle_collection_dynamic", _toggle)
    wrap(profiler.profile, "_parse_kineto_results", _parse_results)
    wrap(profiler.profile, "export_chrome_trace", _export_chrome_trace)
    wrap(profiler_util, "_build_table", _build_table)
