"""Makes `torch.cuda` and its submodules serve tarry.

Each name is replaced wherever PyTorch defines or re-exports it. PyTorch's other functions, such as `memory_summary`,
are written in terms of those and so need no change. Its C++ does not go through any of them, so the CUDA kernels that
run on lent buffers still see the real GPU.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tarry._core import stand_in
from tarry._integrations import device_module

_MODULES = (torch.cuda, torch.cuda.graphs, torch.cuda.memory, torch.cuda.random, torch.cuda.streams)

# The names that mean the same in `torch.tarry`.
_SHARED = [
    "is_available",
    "is_initialized",
    "init",
    "is_bf16_supported",
    "get_device_name",
    "get_device_properties",
    "synchronize",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "initial_seed",
    "get_rng_state",
    "set_rng_state",
    "Stream",
    "Event",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
    "is_current_stream_capturing",
    "memory_allocated",
    "max_memory_allocated",
    "memory_reserved",
    "max_memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "mem_get_info",
    "empty_cache",
]


def replace(name: str, value: Any) -> None:
    """Gives `torch.cuda.<name>` a new value. The program's calls of a public function are counted."""
    original = getattr(torch.cuda, name, None)
    if callable(value) and not isinstance(value, type) and not name.startswith("_"):
        value = functools.wraps(original or value)(_counted(f"torch.cuda.{name}", value))
    for module in _MODULES:
        if name in vars(module):
            setattr(module, name, value)


def _counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            stand_in.translated[name] += 1
        return function(*args, **kwargs)

    return call


# --- Device indices. All name the one logical device, but a program gets back the one that it has set. ---

_current_index = 0


def device_count() -> int:
    """One, except among ranks, each of which expects a device of its own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def current_device() -> int:
    return _current_index


def set_device(device: Any) -> None:
    _exchange_device(_index_of(device))


def _exchange_device(index: int) -> int:
    """Returns the index that was current. A negative one changes nothing."""
    global _current_index
    if index < 0:
        return -1
    previous, _current_index = _current_index, index
    return previous


def _index_of(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    if isinstance(device, torch.cuda.device):
        return int(device.idx)
    if device is not None:
        device = torch.device(device)
        if device.type == "cpu" and allow_cpu:
            return -1
        if device.type not in ("cuda", "tarry"):
            raise ValueError(f"Expected a cuda device, but got: {device}")
    if device is not None and device.index is not None:
        return int(device.index)
    if not optional:
        raise ValueError(f"Expected a torch.device with a specified index or an integer, but got:{device}")
    return _current_index


# --- Random numbers. ---


class _Generators(tuple[torch.Generator]):
    """The one generator, under every index."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(0 if isinstance(index, int) else index)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Takes the current device's state from a list that may have been saved with another number of devices."""
    if states := list(new_states):
        device_module.set_rng_state(states[_current_index % len(states)])


def install() -> None:
    for name in _SHARED:
        replace(name, getattr(device_module, name))
    for function in (device_count, current_device, set_device, set_rng_state_all, _exchange_device):
        replace(function.__name__, function)
    replace("_maybe_exchange_device", _exchange_device)
    replace("_get_device_index", _index_of)
    replace("default_generators", _Generators(device_module.default_generators))
    replace("get_device_capability", lambda device=None: (8, 0))
    # PyTorch's Python never starts the real CUDA. Its C++ does so by itself when a kernel needs it.
    replace("_initialized", True)
    replace("_lazy_init", lambda: None)
    replace("_lazy_call", lambda function, **_: function())
