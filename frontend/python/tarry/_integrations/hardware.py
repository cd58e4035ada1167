"""What the physical devices are. Nothing here opens them, so a program may ask before it forks or becomes a rank."""

from __future__ import annotations

import ctypes
import functools
import os
import uuid
from typing import Any

from tarry._core import native

# For each property, its `CUdevice_attribute`, and its value on CPU devices. There the capability is the first that has
# bfloat16, which is what programs ask it for.
_ATTRIBUTES = {
    "major": (75, 8),
    "minor": (76, 0),
    "multi_processor_count": (16, len(os.sched_getaffinity(0))),
    "warp_size": (10, 32),
    "max_threads_per_block": (1, 1024),
    "max_threads_per_multi_processor": (39, 1024),
    "regs_per_multiprocessor": (82, 2**16),
    "shared_memory_per_block": (8, 48 * 2**10),
    "shared_memory_per_block_optin": (97, 48 * 2**10),
    "shared_memory_per_multiprocessor": (81, 48 * 2**10),
    "L2_cache_size": (38, 2**20),
    "clock_rate": (13, 0),
    "memory_clock_rate": (36, 0),
    "memory_bus_width": (37, 0),
    "is_integrated": (18, 0),
    "is_multi_gpu_board": (84, 0),
    "pci_bus_id": (33, 0),
    "pci_device_id": (34, 0),
    "pci_domain_id": (50, 0),
}


class _Hardware(ctypes.Structure):
    _fields_ = (("gpu", ctypes.c_int32), ("memory_bytes", ctypes.c_int64))


def _hardware() -> _Hardware:
    hardware = _Hardware()
    native.core.tarry_get_hardware(ctypes.byref(hardware))
    return hardware


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(os.path.join(os.environ.get("TARRY_CUDA_LIBRARY_DIR", ""), "libcuda.so.1"))


def _call_driver(function: str, *arguments: Any) -> None:
    if code := getattr(_driver(), function)(*arguments):
        raise RuntimeError(f"CUDA error: {function} failed with code {code}")


def _ask_gpu(gpu: int, function: str, *arguments: Any) -> None:
    """Calls a function of the driver whose last parameter is the device."""
    device = ctypes.c_int()
    _call_driver("cuDeviceGet", ctypes.byref(device), gpu)
    _call_driver(function, *arguments, device)


class Properties:
    """The first physical device, in the terms of `torch.cuda.get_device_properties`.

    Its `total_memory` is the limit if TARRY_MEMORY_LIMIT sets one.
    """

    def __init__(self) -> None:
        hardware = _hardware()
        self.gpu: int | None = hardware.gpu if hardware.gpu >= 0 else None
        self.total_memory: int = hardware.memory_bytes
        self.name, self.uuid = "tarry (CPU)", uuid.UUID(int=0)
        if self.gpu is not None:
            name, identity, size = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16), ctypes.c_size_t()
            _ask_gpu(self.gpu, "cuDeviceGetName", name, len(name))
            _ask_gpu(self.gpu, "cuDeviceGetUuid_v2", identity)
            _ask_gpu(self.gpu, "cuDeviceTotalMem_v2", ctypes.byref(size))
            self.name, self.uuid = name.value.decode(), uuid.UUID(bytes=identity.raw)
            self.total_memory = self.total_memory or size.value
        self.gcnArchName = self.name

    def __getattr__(self, name: str) -> int:
        if name not in _ATTRIBUTES:
            raise AttributeError(f"the device's properties have no attribute {name!r}")
        attribute, on_cpu = _ATTRIBUTES[name]
        value = ctypes.c_int(on_cpu)
        if self.gpu is not None:
            _ask_gpu(self.gpu, "cuDeviceGetAttribute", ctypes.byref(value), attribute)
        setattr(self, name, value.value)
        return value.value

    def __repr__(self) -> str:
        return (
            f"Properties(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory // 2**20}MB, multi_processor_count={self.multi_processor_count})"
        )


def has_started() -> bool:
    """Whether this process has opened its devices."""
    return bool(native.core.tarry_devices_started())


@functools.cache
def _properties(has_started: bool) -> Properties:
    return Properties()


def properties() -> Properties:
    """They are read again once the devices have started, since a process in a mesh only then knows its own."""
    return _properties(has_started())


@functools.cache
def expects_real_gpu() -> bool:
    """Whether other libraries' CUDA kernels can run on tarry's memory.

    It does not start the driver, which would fix CUDA_VISIBLE_DEVICES before the program has had a chance to set it.
    """
    if os.environ.get("CPU_NUM_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))  # The second is that of WSL.
