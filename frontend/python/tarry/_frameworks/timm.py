"""timm, whose loaders and training helpers have "cuda" as their default device. The stand-in translates that."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from tarry._core import stand_in
from tarry._core.import_hook import after_import
from tarry._core.patching import adapt

_WITH_DEFAULT_DEVICE = {
    "timm.data.loader": ("PrefetchLoader", "create_loader"),
    "timm.data.naflex_loader": ("NaFlexPrefetchLoader", "create_naflex_loader"),
    "timm.data.naflex_random_erasing": ("PatchRandomErasing",),
    "timm.data.random_erasing": ("RandomErasing",),
    "timm.utils.cuda": ("NativeScaler",),
    "timm.utils.distributed": ("init_distributed_device_so",),
}


def _default_to_tarry(function: Any) -> None:
    parameters = inspect.signature(function).parameters
    defaults = {name: it.default for name, it in parameters.items() if it.default is not it.empty}
    defaults["device"] = "tarry" if isinstance(defaults["device"], str) else torch.device("tarry")
    function.__defaults__ = tuple(defaults[name] for name in defaults if name not in (function.__kwdefaults__ or ()))


def _init_device(original: Callable[[Any], torch.device], args: Any) -> torch.device:
    if not hasattr(args, "device"):
        args.device = "tarry"
    return original(args)


def _replace_defaults(module: Any) -> None:
    for name in _WITH_DEFAULT_DEVICE[module.__name__]:
        member = getattr(module, name)
        _default_to_tarry(member.__init__ if isinstance(member, type) else member)  # type: ignore[misc]


def _default_argument(module: Any) -> None:
    adapt(module, "init_distributed_device", _init_device)


if not stand_in.is_on:
    after_import(*_WITH_DEFAULT_DEVICE)(_replace_defaults)
    after_import("timm.utils.distributed")(_default_argument)
