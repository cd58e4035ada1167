"""`torch.tarry.amp`: `torch.amp` with the device filled in, as `torch.cuda.amp` is."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.amp import autocast_mode, grad_scaler


class autocast(torch.autocast):
    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__("tarry", dtype, enabled, cache_enabled)


class GradScaler(grad_scaler.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("tarry", *args, **kwargs)


custom_fwd = functools.partial(autocast_mode.custom_fwd, device_type="tarry")
custom_bwd = functools.partial(autocast_mode.custom_bwd, device_type="tarry")
