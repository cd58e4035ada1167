"""`torch_xla.amp`: autocast, the gradient scaler, and optimizers that skip a step without reading back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tarry._core.patching import wrap
from tarry._integrations import amp
from tarry.xla import collectives


class autocast(torch.autocast):
    """The default is bfloat16, as on a TPU, since that is right both with a `GradScaler` and without one."""

    def __init__(
        self, device: Any = None, enabled: bool = True, dtype: torch.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__("tarry", dtype or torch.bfloat16, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """With `use_zero_grad`, a step that would be skipped runs with zero gradients, so that nothing is read back."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        use_zero_grad: bool = False,
    ) -> None:
        super().__init__(init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self.use_zero_grad = use_zero_grad

    def _maybe_opt_step(
        self, optimizer: torch.optim.Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not self.use_zero_grad:
            return super()._maybe_opt_step(optimizer, optimizer_state, *args, **kwargs)
        overflowed = torch.stack(list(optimizer_state["found_inf_per_device"].values())).any()
        for gradient in collectives.gradients_of(optimizer):
            gradient.masked_fill_(overflowed, 0)
        return optimizer.step(*args, **kwargs)


class _SyncFree(torch.optim.Optimizer):
    """PyTorch's fused optimizers already decide on the device whether to skip a step."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.update(fused=True, foreach=None)
        super().__init__(*args, **kwargs)

    def step(self, closure: Callable[[], Any] | None = None, found_inf: Tensor | None = None) -> Any:
        if found_inf is None:
            return super().step(closure)
        self.found_inf = (found_inf != 0).float()
        try:
            return super().step(closure)
        finally:
            del self.found_inf


class SGD(_SyncFree, torch.optim.SGD):
    pass


class Adam(_SyncFree, torch.optim.Adam):
    pass


class AdamW(_SyncFree, torch.optim.AdamW):
    pass


def _start_autocast(
    original: Callable[..., None],
    self: torch.autocast,
    device_type: str,
    dtype: torch.dtype | None = None,
    *rest: Any,
    **more: Any,
) -> None:
    if device_type == "xla":
        device_type, dtype = "tarry", dtype or torch.bfloat16
    original(self, device_type, dtype, *rest, **more)


def install() -> None:
    wrap(torch.autocast, "__init__", _start_autocast)
