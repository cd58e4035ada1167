"""A compiler backend that PyTorch sees as a lazy device: import it, then use the device "tarry"."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from tarry import _fallbacks, _native, _ranks, _registration
from tarry._export import Model, export, load
from tarry._launch import launch
from tarry._mesh import from_local, process_count, process_index
from tarry._placement import replicate, shard
from tarry._profile import profile

__all__ = [
    "Model",
    "device",
    "devices",
    "explain",
    "export",
    "from_local",
    "launch",
    "load",
    "metrics",
    "process_count",
    "process_index",
    "profile",
    "replicate",
    "reset_metrics",
    "shard",
    "sync",
]

_registration.register()
_ranks.install()
_ranks.start()


def device() -> torch.device:
    """The one logical device, which spans all physical ones."""
    return torch.device("tarry", 0)


def devices() -> list[str]:
    """The physical devices of all processes, such as "cpu:0" or "cuda:3"."""
    count = ctypes.c_int32()
    _native.core.tarry_device_count(ctypes.byref(count))
    return [_native.core.tarry_device_name(index).decode() for index in range(count.value)]


def sync(wait: bool = False) -> None:
    """Launches pending work, and with `wait` waits for it. No program needs this to be correct."""
    _native.core.tarry_sync(int(wait))


def metrics() -> dict[str, Any]:
    """This process's counters. Waits for launched work."""
    counters = _native.Metrics()
    _native.core.tarry_get_metrics(ctypes.byref(counters))
    return {name: getattr(counters, name) for name in _native.COUNTERS} | {"fallbacks": _fallbacks.counts()}


def reset_metrics() -> None:
    """Sets the counters to zero. Waits for launched work."""
    _native.core.tarry_reset_metrics()
    _fallbacks.reset()


def explain() -> str:
    """A report on where graphs were cut and compiled, and on what fell back."""
    return "\n".join(filter(None, [_native.explain(), _fallbacks.explain()]))
