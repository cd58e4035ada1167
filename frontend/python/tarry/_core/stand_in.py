"""Whether tarry stands in for CUDA in this process, and what it has translated so far."""

from __future__ import annotations

import collections
import contextlib
import ctypes
from collections.abc import Iterator

import tarry_common

from tarry._core.native import _shim

DEVICE = 'the device "cuda"'

is_on = tarry_common.stands_in_for_cuda()

translated: collections.Counter[str] = collections.Counter()
"""How often the program used each of CUDA's names, such as `torch.cuda.Event`. Read it through `counts`."""

_shim.tarry_torch_take_translations.restype = ctypes.c_int64


def counts() -> collections.Counter[str]:
    """`translated`, brought up to date with the devices that the shim has translated."""
    if devices := _shim.tarry_torch_take_translations():
        translated[DEVICE] += devices
    return translated


def is_cuda_real() -> bool:
    """Whether "cuda" means CUDA itself on this thread for now, as it does in the CUDA kernel of a custom op."""
    return bool(_shim.tarry_torch_is_cuda_real())


@contextlib.contextmanager
def real_cuda() -> Iterator[None]:
    """Suspends the translation of devices on this thread. See frontend/torch/device/stand_in.h."""
    was_real = is_cuda_real()
    _shim.tarry_torch_set_cuda_real(True)
    try:
        yield
    finally:
        _shim.tarry_torch_set_cuda_real(was_real)
