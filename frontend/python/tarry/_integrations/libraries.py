"""Patches libraries that accept only a fixed list of devices.

Each library is patched when the program imports it, and left alone if it no longer has the patched function.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import torch

from tarry._core.patching import on_tarry, wrap
from tarry._integrations import vision_ops


def _check_hub_device(original: Callable[[str], None], device_type: str) -> None:
    """`transformers` calls this when a pretrained model changes mode. With no hub kernels, layers run as written."""
    if device_type != "tarry":
        original(device_type)


def _load_file(original: Callable[..., Any], filename: Any, device: Any = "cpu", **options: Any) -> Any:
    if not str(device).startswith("tarry"):
        return original(filename, device, **options)
    return {name: tensor.to(device) for name, tensor in original(filename, "cpu", **options).items()}


def _check_attention_device(original: Callable[..., None], query: torch.Tensor, *others: torch.Tensor) -> None:
    if not on_tarry(query):
        original(query, *others)


def _wrapping(name: str, wrapper: Callable[..., Any]) -> Callable[[ModuleType], None]:
    return lambda module: wrap(module, name, wrapper) if hasattr(module, name) else None


_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    "kernels._internals.layer.kernelize": _wrapping("_validate_device_type", _check_hub_device),
    "safetensors.torch": _wrapping("load_file", _load_file),
    "torch.nn.attention.flex_attention": _wrapping("_validate_device", _check_attention_device),
    "torchvision.ops": lambda _: vision_ops.register_autocast(),
}


def _adapt(module: ModuleType) -> None:
    _PATCHES[module.__name__](module)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapt(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    for name in _PATCHES.keys() & sys.modules.keys():
        _adapt(sys.modules[name])
    sys.meta_path.insert(0, _Finder())
