"""`torch.save` and `torch.load`: the location "cuda:N" of a storage is tarry's device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._as_cuda import devices
from tarry._core import stand_in
from tarry._core.patching import wrap

# Between PyTorch's entries for the CPU (10) and for CUDA (20).
_PRIORITY = 19


def _location_of(storage: Any) -> str | None:
    """A program that speaks of "cuda" writes the files that it would write there, which load without tarry."""
    return "cuda:0" if devices.is_tarry(storage.device) and stand_in.counts()[stand_in.DEVICE] else None


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith(("cuda", "tarry")):
        return None
    device = torch.device(devices.translate(location))
    return storage.to(device=devices.TARRY) if devices.is_tarry(device) else None


def _check_script_location(original: Callable[..., Any], map_location: Any = None) -> Any:
    return original(devices.translate(map_location))


def install() -> None:
    wrap(torch.jit._serialization, "validate_map_location", _check_script_location)
    torch.serialization.register_package(_PRIORITY, _location_of, _restore)
