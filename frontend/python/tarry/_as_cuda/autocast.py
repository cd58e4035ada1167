"""Autocast for "cuda" is autocast for tarry.

PyTorch keeps a state for each type of device. Each setter writes both states, so the getters need no patch, and
TorchScript and Dynamo still know them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core import stand_in
from tarry._core.patching import wrap

_TWINS = ("cuda", "tarry")


def _set_both(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    # The older form of a setter takes only the value, and means "cuda".
    default = kwargs.pop("device_type", "cuda")
    device, value = (default, *args, *kwargs.values())[-2:]
    device_type = device.partition(":")[0]
    if device_type in _TWINS:
        for twin in _TWINS:
            original(twin, value)
    if value is True and device_type == "cuda":
        stand_in.translated['torch.autocast("cuda")'] += 1


def _set_gpu_dtype(original: Callable[..., None], dtype: torch.dtype) -> None:
    original(dtype)
    torch.set_autocast_dtype("tarry", dtype)


def _cast(original: Callable[..., Any], value: Any, device_type: str, dtype: torch.dtype) -> Any:
    """Casts the inputs of a function that `custom_fwd` decorates."""
    return original(value, "tarry" if device_type == "cuda" else device_type, dtype)


def install() -> None:
    wrap(torch, "set_autocast_enabled", _set_both)
    wrap(torch, "set_autocast_dtype", _set_both)
    wrap(torch, "set_autocast_gpu_dtype", _set_gpu_dtype)
    wrap(torch.amp.autocast_mode, "_cast", _cast)
