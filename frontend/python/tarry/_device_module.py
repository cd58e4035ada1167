"""`torch.tarry`: what PyTorch looks for in a device's module, as it does in `torch.cuda`."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from tarry import _native

default_generator: torch.Generator = torch.ops.tarry.default_generator()

manual_seed = manual_seed_all = default_generator.manual_seed
seed = seed_all = default_generator.seed
initial_seed = default_generator.initial_seed


def get_rng_state(device: Any = None) -> torch.Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    default_generator.set_state(new_state)


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


# Activation checkpointing saves the generator's state only for a device that has this.
_initialized = True


def _is_in_bad_fork() -> bool:
    """Seeding touches no device, so it is safe in any process."""
    return False


def device_count() -> int:
    """One logical device spans all physical ones."""
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """There is only one."""


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def synchronize(device: Any = None) -> None:
    _native.core.tarry_sync(1)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]
