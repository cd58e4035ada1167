"""Hugging Face's `kernels`. The hub has none for tarry, which fuses layers as they are written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, means_tarry, on_tarry


def _kernelize(original: Callable[..., Any], model: torch.nn.Module, *, device: Any = None, **options: Any) -> Any:
    if on_tarry(next(model.parameters(), None)) if device is None else means_tarry(device):
        return model
    return original(model, device=device, **options)


@after_import("kernels")
def _keep_layers(module: Any) -> None:
    adapt(module, "kernelize", _kernelize)
