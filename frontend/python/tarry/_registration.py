"""Makes "tarry" a device of PyTorch."""

from __future__ import annotations

import atexit
import importlib
import sys

import torch
from torch.utils import backend_registration

from tarry import _adaptations, _amp, _data_parallel, _device_module, _fallbacks, _hub_kernels, _native, _optimizers
from tarry.lowering import schema, tracer

_library = torch.library.Library("tarry", "FRAGMENT")


def register() -> None:
    backend_registration.rename_privateuse1_backend("tarry")
    torch._register_device_module("tarry", _device_module)
    sys.modules["torch.tarry.amp"] = _amp
    torch.get_device_module.cache_clear()
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    # As if the device had been there for any earlier `torch.manual_seed`. Without one, this seed is random.
    _device_module.manual_seed(torch.initial_seed())

    # See frontend/torch/python.h.
    _library.impl("raise_status", _native.raise_status, "CPU")
    _library.impl("trace", tracer.trace, "CPU")
    _library.impl("count_fallback", _fallbacks.count, "CPU")
    importlib.import_module("tarry.rules")
    torch.ops.tarry.take_over(schema.composites_to_take_over())

    # Recording takes less time than a hand-over to autograd's device thread.
    torch.autograd.set_multithreading_enabled(False)
    _adaptations.install()
    _data_parallel.install()
    _hub_kernels.install()
    _optimizers.install()
    atexit.register(_native.shut_down)
