"""The legacy tensor types: `torch.cuda.FloatTensor` is `torch.tarry.FloatTensor`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from tarry._as_cuda import devices
from tarry._core import stand_in
from tarry._core.patching import hide_from_dynamo, wrap
from tarry._integrations.tensor_types import TYPES

_CUDA_TYPES = {cls: getattr(torch.cuda, name) for name, cls in TYPES.items()}
_BY_CUDA_NAME = {f"torch.cuda.{name}": cls for name, cls in TYPES.items()}
_convert = torch.Tensor.type


def _translate(kind: Any) -> Any:
    """tarry's type in place of the name of one of CUDA's."""
    if type(kind) is not str or kind not in _BY_CUDA_NAME or stand_in.is_cuda_real():
        return kind
    stand_in.translated[stand_in.DEVICE] += 1
    return _BY_CUDA_NAME[kind]


@functools.wraps(_convert)
def _type(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    result = _convert(tensor, _translate(dtype), *args, **kwargs)
    is_own_name = dtype is None and isinstance(result, str) and result.startswith("torch.tarry.")
    return devices.Name(result) if is_own_name and devices.caller_sees_cuda() else result


def _set_default(original: Callable[[Any], None], kind: Any) -> None:
    kind = _translate(kind)
    if not isinstance(kind, type) or kind not in _CUDA_TYPES:
        original(kind)
    elif torch._C._has_cuda:
        # Unlike a default device, this also applies to `torch.Tensor(...)`. The dispatcher translates it.
        original(_CUDA_TYPES[kind])
    else:
        torch.set_default_dtype(kind.dtype)
        torch.set_default_device(devices.TARRY)


def install() -> None:
    for name, cls in TYPES.items():
        setattr(torch.cuda, name, cls)
    hide_from_dynamo(_type)
    _type.__module__, _type.__qualname__ = "torch", "Tensor.type"  # Where `pickle` finds it.
    torch.Tensor.type = _type  # type: ignore[assignment]
    wrap(torch, "set_default_tensor_type", _set_default)
