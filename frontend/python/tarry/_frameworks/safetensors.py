"""safetensors, whose reader accepts only a fixed list of devices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tarry._core.import_hook import after_import
from tarry._core.patching import adapt


def _load_file(original: Callable[..., Any], filename: Any, device: Any = "cpu", **options: Any) -> Any:
    if not str(device).startswith("tarry"):
        return original(filename, device, **options)
    return {name: tensor.to(device) for name, tensor in original(filename, "cpu", **options).items()}


@after_import("safetensors.torch")
def _accept_device(module: Any) -> None:
    adapt(module, "load_file", _load_file)
