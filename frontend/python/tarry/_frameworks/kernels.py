"""Hugging Face's `kernels`. The hub has none for tarry, so layers run as they are written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt


def _check_device(original: Callable[[str], None], device_type: str) -> None:
    if device_type != "tarry":
        original(device_type)


@after_import("kernels._internals.layer.kernelize")
def _accept_device(module: Any) -> None:
    """`transformers` has the device checked whenever a pretrained model changes mode."""
    adapt(module, "_validate_device_type", _check_device)
