"""Makes "tarry" a device of PyTorch."""

from __future__ import annotations

import atexit
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import backend_registration

from tarry import _frameworks
from tarry._core import fallbacks, native, stand_in
from tarry._core.patching import hide_from_dynamo
from tarry._integrations import (
    addresses,
    amp,
    checkpoints,
    data_parallel,
    device_module,
    dlpack,
    fused_optimizers,
    idle_notice,
    optimizer_steps,
    other_accelerators,
    torch_patches,
)
from tarry.lowering import schema, tracer

_library = torch.library.Library("tarry", "FRAGMENT")


def _implement(op: str, function: Callable[..., Any]) -> None:
    hide_from_dynamo(function)
    _library.impl(op, function, "CPU")


def register() -> None:
    backend_registration.rename_privateuse1_backend("tarry")
    torch._register_device_module("tarry", device_module)
    sys.modules["torch.tarry.amp"] = amp
    torch.get_device_module.cache_clear()
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    # Applies any `torch.manual_seed` from before the import. Without one, this seed is random.
    device_module.manual_seed(torch.initial_seed())

    # See frontend/torch/interpreter/python.h.
    _implement("raise_status", native.raise_status)
    _implement("trace", tracer.trace)
    _implement("count_fallback", fallbacks.count)
    _implement("is_in_optimizer_step", optimizer_steps.is_in_step)
    importlib.import_module("tarry.rules")
    torch.ops.tarry.take_over(schema.composites_to_take_over())

    # Recording takes less time than a hand-over to autograd's device thread.
    torch.autograd.set_multithreading_enabled(False)
    torch_patches.install()
    checkpoints.install()
    data_parallel.install()
    addresses.install()
    dlpack.install()
    fused_optimizers.install()
    other_accelerators.install()
    optimizer_steps.install()
    if stand_in.is_on:
        importlib.import_module("tarry._as_cuda").install()
    _frameworks.install()
    atexit.register(native.shut_down)
    idle_notice.install()
