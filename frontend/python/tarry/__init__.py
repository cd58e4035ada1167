"""A compiler backend that PyTorch sees as a lazy device: import it, then use the device "tarry"."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import torch

from tarry import _diagnostics
from tarry._core import fallbacks, native
from tarry._core.native import devices
from tarry._diagnostics.explain import explain
from tarry._diagnostics.profile import profile
from tarry._distributed import ranks
from tarry._distributed.launcher import launch
from tarry._distributed.mesh import process_count, process_index
from tarry._distributed.placement import from_local, replicate, shard
from tarry._export import Model, Plan, export, load, plan
from tarry._integrations import amp, optimizer_steps, registration

__all__ = [
    "Model",
    "Plan",
    "device",
    "devices",
    "explain",
    "export",
    "from_local",
    "launch",
    "load",
    "metrics",
    "plan",
    "process_count",
    "process_index",
    "profile",
    "replicate",
    "reset_metrics",
    "shard",
    "sync",
]

# A file that `torch.save` wrote with tarry 0.1 may name classes and functions by these modules.
sys.modules.update({"tarry._amp": amp, "tarry._steps": optimizer_steps})
sys.modules.update(dict.fromkeys(["tarry._launch", "tarry._mesh", "tarry._placement"], sys.modules[__name__]))

registration.register()
_diagnostics.install()
ranks.install()
ranks.start()


def device() -> torch.device:
    """The one logical device, which spans all physical ones."""
    return torch.device("tarry", 0)


def sync(wait: bool = False) -> None:
    """Launches pending work, and with `wait` waits for it. No program needs this to be correct."""
    native.core.tarry_sync(int(wait))


def metrics() -> dict[str, Any]:
    """This process's counters. Waits for launched work."""
    counters, launches, planned = native.Metrics(), native.LaunchMetrics(), ctypes.c_int64()
    hoisting = native.HoistingMetrics()
    native.core.tarry_get_metrics(ctypes.byref(counters))
    native.core.tarry_get_launch_metrics(ctypes.byref(launches))
    native.core.tarry_get_hoisting_metrics(ctypes.byref(hoisting))
    native.core.tarry_get_planned_peak_bytes(ctypes.byref(planned))
    return (
        {name: getattr(counters, name) for name in native.COUNTERS}
        | {name: getattr(launches, name) for name in native.LAUNCH_COUNTERS}
        | {name: getattr(hoisting, name) for name in native.HOISTING_COUNTERS}
        | {"planned_peak_bytes": planned.value, "fallbacks": dict(fallbacks.by_op)}
    )


def reset_metrics() -> None:
    """Sets the counters to zero. Waits for launched work."""
    native.core.tarry_reset_metrics()
    fallbacks.by_op.clear()
