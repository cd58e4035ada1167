"""Gets the device past Hugging Face's `kernels` package, which rejects any device that is not on its list.

`transformers` consults it whenever a pretrained model changes between training and evaluation. For a device that it
accepts but has no kernels for, every layer keeps its PyTorch code, which is what tarry compiles.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from tarry._adaptations import wrap

_PACKAGE, _CHECK = "kernels", "_validate_device_type"


def _check(original: Callable[[str], None], device_type: str) -> None:
    if device_type != "tarry":
        original(device_type)


def _adapt(package: ModuleType) -> None:
    """Another package of the same name, or a release without the check, is left alone."""
    module = sys.modules.get(getattr(getattr(package, "kernelize", None), "__module__", ""))
    if hasattr(module, _CHECK):
        wrap(module, _CHECK, _check)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapt(module)


class _Finder:
    """Waits for the program to import the package, which is too slow to import on the off chance."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == _PACKAGE else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def install() -> None:
    if _PACKAGE in sys.modules:
        _adapt(sys.modules[_PACKAGE])
    else:
        sys.meta_path.insert(0, _Finder())
