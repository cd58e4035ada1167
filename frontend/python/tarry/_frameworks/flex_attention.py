"""PyTorch's FlexAttention, which accepts only a fixed list of devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt, on_tarry


def _check_device(original: Callable[..., None], query: torch.Tensor, *others: torch.Tensor) -> None:
    if not on_tarry(query):
        original(query, *others)


@after_import("torch.nn.attention.flex_attention")
def _accept_device(module: Any) -> None:
    adapt(module, "_validate_device", _check_device)
