"""Makes "tarry" a device of PyTorch."""

from __future__ import annotations

import atexit
import importlib
import sys
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tarry import _device_module, _fallbacks, _native
from tarry.lowering import schema, tracer

_library = torch.library.Library("tarry", "FRAGMENT")


def register() -> None:
    torch.utils.rename_privateuse1_backend("tarry")
    torch._register_device_module("tarry", _device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

    # See frontend/torch/python.h.
    _library.impl("raise_status", _native.raise_status, "CPU")
    _library.impl("trace", tracer.trace, "CPU")
    _library.impl("count_fallback", _fallbacks.count, "CPU")
    importlib.import_module("tarry.rules")
    torch.ops.tarry.take_over(schema.composites_to_take_over())

    # Recording takes less time than a hand-over to autograd's device thread.
    torch.autograd.set_multithreading_enabled(False)
    _print_from_the_host()
    register_optimizer_step_post_hook(_mark_step)
    atexit.register(_native.core.tarry_shutdown)


def _print_from_the_host() -> None:
    """PyTorch's formatter reads a tensor many times over, and element by element."""
    module: Any = torch._tensor_str
    original = module._tensor_str

    def format_tensor(tensor: torch.Tensor, indent: int) -> str:
        return original(tensor.cpu() if tensor.device.type == "tarry" else tensor, indent)

    module._tensor_str = format_tensor


def _mark_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Ends a step, unless this optimizer was called by another one or by its own subclass."""
    wrapper = sys._getframe(1)
    frame = wrapper.f_back
    while frame:
        if frame.f_code is wrapper.f_code:
            return
        frame = frame.f_back
    if any(p.device.type == "tarry" for group in optimizer.param_groups for p in group["params"]):
        _native.core.tarry_mark_step()
