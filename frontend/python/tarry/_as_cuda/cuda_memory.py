"""`torch.cuda.memory`, for the fullest physical device. PyTorch derives its other statistics from these."""

from __future__ import annotations

import contextlib
import os
import warnings
from typing import Any

import torch

from tarry._as_cuda.cuda_graphs import graph_pool_handle
from tarry._core import native
from tarry._integrations import hardware

_fraction = 1.0
_has_lost_devices = False


def _note_fork() -> None:
    global _has_lost_devices
    _has_lost_devices = hardware.has_started()


os.register_at_fork(after_in_child=_note_fork)


def is_initialized() -> bool:
    """As on CUDA, it is false until the devices are used, and in a child that was forked after that."""
    return hardware.has_started() and not _has_lost_devices


def _launch() -> None:
    """A program expects the tensors that it has made to count, whether or not it has read them."""
    if not _has_lost_devices:
        native.core.tarry_sync(0)


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    if _has_lost_devices:
        return {}
    _launch()
    return torch._C._accelerator_getDeviceStats(0)


def reset_peak_memory_stats(device: Any = None) -> None:
    _launch()
    torch.accelerator.reset_peak_memory_stats()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    _launch()
    total = hardware.properties().total_memory
    return max(0, torch.accelerator.get_memory_info()[0]) if hardware.has_started() else total, total


def device_memory_used(device: Any = None) -> int:
    free, total = mem_get_info()
    return total - free


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    global _fraction
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    native.core.tarry_limit_memory(int(fraction * hardware.properties().total_memory))
    _fraction = fraction


def get_per_process_memory_fraction(device: Any = None) -> float:
    return _fraction


class MemPool:
    """Only a name: all tensors come from the device's one allocator."""

    def __init__(self, allocator: Any = None, *_: Any, **__: Any) -> None:
        if allocator is not None:
            raise NotImplementedError("tarry cannot use another allocator")
        self.id = graph_pool_handle()


def use_mem_pool(pool: MemPool, device: Any = None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _record_memory_history(enabled: Any = "all", *_: Any, **__: Any) -> None:
    if enabled:
        warnings.warn("tarry keeps no history of allocations, so a snapshot is empty", stacklevel=2)


def _snapshot(*_: Any, **__: Any) -> dict[str, Any]:
    return {"segments": [], "device_traces": [[]]}


def memory_snapshot(*_: Any, **__: Any) -> list[Any]:
    return []


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    return {}
