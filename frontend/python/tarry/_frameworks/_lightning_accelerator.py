"""Lightning's accelerator for tarry.

`devices="auto"`, `-1`, `1` and `[0]` mean the one logical device, which spans all physical ones. A greater number
means that many ranks with one physical device each, as on CUDA, since the script's batch size is then a rank's.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tarry._core import stand_in
from tarry._distributed import sharing
from tarry._integrations import device_module

DEVICE = torch.device("tarry", 0)


class TarryAccelerator:
    """The methods that override a `CUDAAccelerator`'s. See `accelerator_class`."""

    def setup_device(self, device: torch.device) -> None:
        if device.type not in (("tarry", "cuda") if stand_in.is_on else ("tarry",)):
            raise ValueError(f"Device should be tarry, got {device} instead.")

    def setup(self, trainer: Any) -> None:
        """Does nothing: the hardware starts when it is first needed."""

    def teardown(self) -> None:
        """Does nothing: the next stage can reuse the memory that is cached."""

    def get_device_stats(self, device: Any) -> dict[str, Any]:
        return dict(device_module.memory_stats())

    @classmethod
    def parse_devices(cls, devices: Any) -> list[int]:
        if isinstance(devices, str):
            devices = [int(part) for part in devices.split(",") if part.strip()] if "," in devices else int(devices)
        if type(devices) is int:
            devices = range(cls.auto_device_count() if devices == -1 else devices)
        if not isinstance(devices, Sequence) or any(type(index) is not int for index in devices):
            raise TypeError(f"`devices` must be an int, a string or a sequence of ints, not {devices!r}.")
        if not devices or min(devices) < 0 or len(set(devices)) < len(devices):
            raise ValueError(f"`devices` must name one or more distinct devices, not {list(devices)}.")
        return list(devices)

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [DEVICE] * len(devices)

    @staticmethod
    def auto_device_count() -> int:
        """One, unless a launcher has started several ranks on this host."""
        return sharing.local_position().size

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return "tarry"

    def __reduce__(self) -> tuple[Any, ...]:
        """`ddp_spawn` pickles the accelerator, whose class has no name to import."""
        return _new_accelerator, (type(self).__bases__[1],)


@functools.cache
def accelerator_class(cuda_accelerator: type[Any]) -> type[Any]:
    """Lightning and Fabric each have a `CUDAAccelerator` under two package names, and treat its subclasses as GPUs."""
    return type(TarryAccelerator.__name__, (TarryAccelerator, cuda_accelerator), {"__module__": __name__})


def _new_accelerator(cuda_accelerator: type) -> Any:
    return accelerator_class(cuda_accelerator)()
