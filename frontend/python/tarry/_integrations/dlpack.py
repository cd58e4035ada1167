"""DLPack for tensors on the device. They have no address to share, so another library can only ask for a copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import dlpack

from tarry._core.patching import on_tarry, wrap

_HOST = (dlpack.DLDeviceType.kDLCPU, 0)
_NO_ADDRESS = (
    "a tensor on 'tarry' has no memory to share: pass tensor.cpu(), or ask for a copy on the host, as "
    "numpy.from_dlpack(tensor, device='cpu') does"
)


def _device(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
    return (dlpack.DLDeviceType.kDLExtDev, 0) if on_tarry(tensor) else original(tensor)


def _export(original: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    if not on_tarry(tensor):
        return original(tensor, **options)
    if tuple(options.get("dl_device") or ()) != _HOST or options.get("copy") is False:
        raise BufferError(_NO_ADDRESS)
    return original(tensor.cpu().resolve_neg(), **options | {"copy": None})


def _to_capsule(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if any(map(on_tarry, (*args, *options.values()))):
        raise BufferError(_NO_ADDRESS)
    return original(*args, **options)


def _import(original: Callable[..., Any], ext_tensor: Any, **options: Any) -> Any:
    """`torch.from_dlpack` of a tarry tensor needs no address: the result shares the storage."""
    if not on_tarry(ext_tensor):
        return original(ext_tensor, **options)
    if ext_tensor.requires_grad or ext_tensor.layout != torch.strided:
        raise BufferError("DLPack takes only a dense tensor that requires no gradient; use tensor.detach()")
    device, copy = torch.device(options.get("device") or "tarry"), options.get("copy")
    if copy is False and device.type != "tarry":
        raise ValueError(f"cannot move a tensor from 'tarry' to '{device}' without copying")
    return ext_tensor.detach().to(device, copy=bool(copy))


def install() -> None:
    wrap(torch.Tensor, "__dlpack_device__", _device)
    wrap(torch.Tensor, "__dlpack__", _export)
    for module in (torch, dlpack):
        wrap(module, "from_dlpack", _import)
        wrap(module, "to_dlpack", _to_capsule)
