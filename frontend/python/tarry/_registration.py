"""Makes "tarry" a device of PyTorch."""

from __future__ import annotations

import atexit
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import backend_registration

from tarry import (
    _adaptations,
    _amp,
    _data_parallel,
    _device_module,
    _dlpack,
    _fallbacks,
    _libraries,
    _native,
    _optimizers,
    _other_accelerators,
    _steps,
)
from tarry.lowering import schema, tracer

_library = torch.library.Library("tarry", "FRAGMENT")


def _implement(op: str, function: Callable[..., Any]) -> None:
    _adaptations.hide_from_dynamo(function)
    _library.impl(op, function, "CPU")


def register() -> None:
    backend_registration.rename_privateuse1_backend("tarry")
    torch._register_device_module("tarry", _device_module)
    sys.modules["torch.tarry.amp"] = _amp
    torch.get_device_module.cache_clear()
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    # As if the device had been there for any earlier `torch.manual_seed`. Without one, this seed is random.
    _device_module.manual_seed(torch.initial_seed())

    # See frontend/torch/python.h.
    _implement("raise_status", _native.raise_status)
    _implement("trace", tracer.trace)
    _implement("count_fallback", _fallbacks.count)
    importlib.import_module("tarry.rules")
    torch.ops.tarry.take_over(schema.composites_to_take_over())

    # Recording takes less time than a hand-over to autograd's device thread.
    torch.autograd.set_multithreading_enabled(False)
    _adaptations.install()
    _data_parallel.install()
    _dlpack.install()
    _libraries.install()
    _optimizers.install()
    _other_accelerators.install()
    _steps.install()
    atexit.register(_native.shut_down)
