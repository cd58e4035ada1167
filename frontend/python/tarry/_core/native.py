"""Loads the native libraries, and turns the failures of the C API (frontend/api/api.h) into exceptions."""

from __future__ import annotations

import ctypes
import os
import site
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import tarry_common
import torch

from tarry._core import check_errors, shim_loader

_CHECK_FAILED, _OUT_OF_MEMORY, _INTERRUPTED = 2, 3, 4
# Programs that were written for CUDA recognise the error by these words.
_OUT_OF_MEMORY_PREFIX = "CUDA out of memory. tarry: " if tarry_common.stands_in_for_cuda() else ""

COUNTERS = (
    "graphs_compiled",
    "kernels_compiled",
    "executions",
    "kernel_launches",
    "library_calls",
    "collectives",
    "peak_bytes",
    "dot_flops",
)
HOISTING_COUNTERS = ("derivations", "derived_bytes")
LAUNCH_COUNTERS = (
    "recorded_ops",
    "ops_before_launch",
    "nanoseconds_before_launch",
    "early_launches",
    "wrong_guesses",
    "early_reads",
)
# The prefixes of paths that are not the user's code, each with whether `source_line` shows a line in it.
LIBRARY_PREFIXES = [(f"{path}/", False) for path in (tarry_common.PACKAGE, Path(torch.__file__).parent)]
# `pip install --target` puts PyTorch and its libraries outside site-packages.
_INSTALLED = (str(Path(torch.__file__).parents[1]), *site.getsitepackages(), site.getusersitepackages())
LIBRARY_PREFIXES += [(f"{path}/", True) for path in dict.fromkeys(map(Path, _INSTALLED))]
LIBRARY_PREFIXES += [(f"{Path(os.__file__).parent}/", False), ("<frozen ", False)]


class Metrics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in (*COUNTERS, "used_bytes", "limit_bytes")]


class LaunchMetrics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in LAUNCH_COUNTERS]


class HoistingMetrics(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in HOISTING_COUNTERS]


# Loaded first and with local symbols, so that its oneDNN and protobuf never bind to PyTorch's.
core = ctypes.CDLL(tarry_common.library("frontend/libtarry.so"), os.RTLD_LOCAL)
# Calls into the shim hold the GIL, and raise any Python exception that they set.
_shim = shim_loader.load()

# Hooks that run before the error of a failed execution is raised.
after_failure: list[Callable[[], None]] = []
# Hooks that may add to the message for a lack of memory.
explain_out_of_memory: list[Callable[[str], str]] = []


def raise_status(status: int) -> NoReturn:
    """Frees a failed status and raises it."""
    _shim.tarry_torch_give_way_to_exit()
    handle = ctypes.c_void_p(status)
    code = core.tarry_status_code(handle)
    message = core.tarry_status_message(handle).decode(errors="replace")
    completed_steps = core.tarry_status_completed_steps(handle)
    core.tarry_status_free(handle)
    if code == _INTERRUPTED:
        _shim.tarry_torch_raise_interruption()
    if code == _OUT_OF_MEMORY:
        for explain_more in explain_out_of_memory:
            message = explain_more(message)
        message = _OUT_OF_MEMORY_PREFIX + message
    makers: dict[int, Any] = {_CHECK_FAILED: check_errors.error_for, _OUT_OF_MEMORY: torch.OutOfMemoryError}
    error = makers.get(code, RuntimeError)(message)
    if completed_steps >= 0:
        error.completed_steps = completed_steps
        for recover in after_failure:
            recover()
    raise error


def _check(status: Any, *_: object) -> Any:
    if status:
        raise_status(status)


def devices() -> list[str]:
    """The physical devices of all processes, such as "cpu:0" or "cuda:3"."""
    count = ctypes.c_int32()
    core.tarry_device_count(ctypes.byref(count))
    return [core.tarry_device_name(index).decode() for index in range(count.value)]


def source_line() -> str:
    """The user's innermost "file:line", followed by the line in any library other than PyTorch that it called."""
    text = ctypes.create_string_buffer(4096)
    _shim.tarry_torch_source_line(text, len(text))
    return text.value.decode(errors="replace")


def start_profile() -> None:
    core.tarry_profile_start(_shim.tarry_torch_profile_line)


def start_timeline() -> None:
    core.tarry_timeline_start(ctypes.byref(ctypes.c_void_p.in_dll(_shim, "tarry_torch_annotator")))


def explain(block: int) -> str:
    number = ctypes.c_int64(block)
    text = ctypes.create_string_buffer(core.tarry_block_explain(number, None, ctypes.c_int64(0)) + 1)
    core.tarry_block_explain(number, text, ctypes.c_int64(len(text)))
    return text.value.decode(errors="replace")


def shut_down() -> None:
    """Stops the engine at exit. After an uncaught exception, launched work is abandoned."""
    _shim.tarry_torch_begin_exit()
    _shim.tarry_torch_shut_down(hasattr(sys, "last_value"))
    _shim.tarry_torch_end_exit()


def _set_up() -> None:
    fallible = ["sync", "mark_update", "device_count", "get_metrics", "reset_metrics", "profile_start", "profile_stop"]
    fallible += ["get_hardware", "limit_memory", "get_planned_peak_bytes", "get_hoisting_metrics", "note_timing"]
    fallible += ["read_and_sync"]
    fallible += ["mesh_join", "mesh_leave", "mesh_put", "mesh_get", "mesh_become_rank"]
    fallible += ["timeline_start", "timeline_stop"]
    fallible += ["stage", "capture_begin", "capture_end", "export_check", "export_recordings"]
    fallible += ["recordings_compare", "recordings_visit", "export_range", "model_check_inputs"]
    fallible += ["plan_begin", "plan_placeholder", "plan_restart", "plan_visit"]
    fallible += ["model_load", "model_run", "model_read_state", "model_write_state", "model_save"]
    for name in fallible:
        function = getattr(core, f"tarry_{name}")
        function.restype, function.errcheck = ctypes.c_void_p, _check
    for name in ("status_message", "device_name"):
        getattr(core, f"tarry_{name}").restype = ctypes.c_char_p
    integers = ["status_completed_steps", "position", "oldest_open_update", "take_undone_update"]
    for name in (*integers, "block_begin", "block_explain"):
        getattr(core, f"tarry_{name}").restype = ctypes.c_int64
    core.tarry_mark_update.argtypes, core.tarry_storage_fate.argtypes = [ctypes.c_int64], [ctypes.c_void_p]
    core.tarry_limit_memory.argtypes = [ctypes.c_int64]

    for prefix, shown in LIBRARY_PREFIXES:
        _shim.tarry_torch_add_library(os.fsencode(prefix), shown)
    _shim.tarry_torch_set_host()


_set_up()
