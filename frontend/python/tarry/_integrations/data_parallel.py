"""`nn.DataParallel` as a pass-through, since the device already spreads a batch over all of its hardware."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import _functions
from torch.utils._pytree import tree_any, tree_map_only

from tarry._core import stand_in
from tarry._core.patching import on_tarry, wrap

_initialize_for_cuda = nn.DataParallel.__init__


def _device_type(module: nn.Module) -> str:
    first = next(itertools.chain(module.parameters(), module.buffers()), None)
    return "cpu" if first is None else first.device.type


def _runs_on_tarry(module: nn.Module, inputs: Any) -> bool:
    """Whether the module is on tarry. As with one GPU, a module on the CPU is moved if its inputs are there."""
    if _device_type(module) == "cpu" and (stand_in.is_on or tree_any(on_tarry, inputs)):
        module.to("tarry")
        return True
    return _device_type(module) == "tarry"


def _call(module: nn.Module, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("tarry"), (args, kwargs))
    return module(*args, **kwargs)


def _initialize(
    original: Callable[..., None],
    self: Any,
    module: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
) -> None:
    if stand_in.is_on:
        stand_in.translated["nn.DataParallel"] += 1
        module.to("tarry")
    elif _device_type(module) == "cuda":
        return original(self, module, device_ids, output_device, dim)
    super(nn.DataParallel, self).__init__()
    self.module, self.dim = module, dim
    self.device_ids, self.output_device, self.src_device_obj = [0], 0, torch.device("tarry", 0)
    # Programs often wrap a module before they move it, so only a call can tell whether it is meant for CUDA.
    self._cuda_arguments = device_ids, output_device, dim


def _forward(original: Callable[..., Any], self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _runs_on_tarry(self.module, (args, kwargs)):
        return _call(self.module, args, kwargs)
    if hasattr(self, "_cuda_arguments"):
        if not torch.cuda.is_available():
            return self.module(*args, **kwargs)
        for_cuda = nn.DataParallel.__new__(nn.DataParallel)
        _initialize_for_cuda(for_cuda, self.module, *self._cuda_arguments)
        self.device_ids, self.output_device = for_cuda.device_ids, for_cuda.output_device
        self.src_device_obj = for_cuda.src_device_obj
        del self._cuda_arguments
    return original(self, *args, **kwargs)


def _apply(
    original: Callable[..., Any],
    module: nn.Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    if not _runs_on_tarry(module, (inputs, module_kwargs)):
        return original(module, inputs, device_ids, output_device, dim, module_kwargs)
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return _call(module, args, module_kwargs or {})


def _stream_for_copies(original: Callable[..., Any], device: torch.device) -> Any:
    """DDP looks this up by the index in its `device_ids`, which on any rank names the one device."""
    return original(torch.device("tarry", 0) if device.type == "tarry" else device)


def install() -> None:
    wrap(_functions, "_get_stream", _stream_for_copies)
    wrap(nn.DataParallel, "__init__", _initialize)
    wrap(nn.DataParallel, "forward", _forward)
    wrap(nn.parallel, "data_parallel", _apply)
