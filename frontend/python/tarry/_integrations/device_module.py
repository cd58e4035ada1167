"""`torch.tarry`: what PyTorch and programs look for in a device's module, under the names of `torch.cuda`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsInt

import torch

from tarry._core import native
from tarry._integrations import amp as amp
from tarry._integrations import hardware, streams, tensor_types

globals().update(tensor_types.TYPES)

# --- The device. ---


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def init() -> None:
    """Does nothing: the hardware starts when it is first needed."""


# Without this, PyTorch never counts the device as started, and `torch.accelerator.synchronize()` returns at once.
_lazy_init = init


# Activation checkpointing saves the generator's state only for a device module with this attribute.
_initialized = True


def device_count() -> int:
    """One logical device spans all physical ones."""
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """Does nothing: there is one device."""


def device(device: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


device_of = device


def get_device_name(device: Any = None) -> str:
    return f"tarry ({', '.join(native.devices())})"


class _Properties(NamedTuple):
    name: str
    total_memory: int

    def __getattr__(self, name: str) -> Any:
        """The other properties, such as `major`, are those of the first physical device."""
        return getattr(hardware.properties(), name)


def get_device_properties(device: Any = None) -> _Properties:
    return _Properties(get_device_name(), mem_get_info()[1])


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


# --- Random numbers. ---

default_generator: torch.Generator = torch.ops.tarry.default_generator()
default_generators = (default_generator,)


def manual_seed(seed: SupportsInt) -> None:
    default_generator.manual_seed(int(seed))


manual_seed_all = manual_seed
seed = seed_all = default_generator.seed
initial_seed = default_generator.initial_seed


def get_rng_state(device: Any = None) -> torch.Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    default_generator.set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    (state,) = new_states
    set_rng_state(state)


def _is_in_bad_fork() -> bool:
    """Seeding touches no device, so it is safe in any process."""
    return False


# --- Streams and events. ---

Stream, Event = streams.Stream, streams.Event
current_stream, default_stream = streams.current_stream, streams.default_stream
set_stream, stream = streams.set_stream, streams.stream


def is_current_stream_capturing() -> bool:
    return False


def synchronize(device: Any = None) -> None:
    """Programs call this to time their work, so work whose result they drop is computed too."""
    native.core.tarry_note_timing()
    native.core.tarry_sync(1)


# --- Memory, on the fullest physical device. ---


def memory_allocated(device: Any = None) -> int:
    return torch.accelerator.memory_allocated()


def max_memory_allocated(device: Any = None) -> int:
    return torch.accelerator.max_memory_allocated()


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def memory_stats(device: Any = None) -> dict[str, Any]:
    return torch.accelerator.memory_stats()


def reset_peak_memory_stats(device: Any = None) -> None:
    torch.accelerator.reset_peak_memory_stats()


def mem_get_info(device: Any = None) -> tuple[int, int]:
    return torch.accelerator.get_memory_info()


empty_cache = torch.accelerator.empty_cache
