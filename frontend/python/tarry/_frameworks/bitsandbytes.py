"""bitsandbytes. Its quantised layers have portable kernels, but its optimizers call CUDA's runtime themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, on_tarry


def _make_state(original: Callable[..., Any], self: Any, p: torch.Tensor, dtype: torch.dtype = torch.float32) -> Any:
    """A paged optimizer would keep its state in CUDA's managed memory, which tarry cannot compute on."""
    return torch.zeros_like(p, dtype=dtype) if on_tarry(p) else original(self, p, dtype)


def _synchronize(original: Callable[..., None], t: torch.Tensor) -> None:
    """The optimizers wait after each parameter, which would cut the step into as many graphs."""
    if not on_tarry(t):
        original(t)


@after_import("bitsandbytes.optim.optimizer")
def _keep_state_on_device(module: Any) -> None:
    adapt(module.Optimizer8bit, "get_state_buffer", _make_state)
    adapt(module, "sync_gpu", _synchronize)
