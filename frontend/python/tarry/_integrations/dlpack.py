"""DLPack for tensors on the device. Another library may share their memory, and they take a copy of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import dlpack

from tarry._core.patching import on_tarry, wrap
from tarry._integrations import addresses

_HOST = (dlpack.DLDeviceType.kDLCPU, 0)


def _share(tensor: torch.Tensor) -> torch.Tensor:
    if refusal := addresses.lending()[1]:
        raise BufferError(
            f"this tensor on 'tarry' has no memory to share, since {refusal}: pass tensor.cpu(), or ask for a copy on "
            "the host, as numpy.from_dlpack(tensor, device='cpu') does"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("DLPack cannot describe a lazy conjugate or negation; use resolve_conj() and resolve_neg()")
    return addresses.share(tensor)


def _check_plain(tensor: torch.Tensor) -> None:
    if tensor.requires_grad or tensor.layout != torch.strided:
        raise BufferError("DLPack takes only a dense tensor that requires no gradient; use tensor.detach()")


def _device(original: Callable[..., Any], tensor: torch.Tensor) -> Any:
    if not on_tarry(tensor):
        return original(tensor)
    device, refusal = addresses.lending()
    if refusal:
        return dlpack.DLDeviceType.kDLExtDev, 0
    return (dlpack.DLDeviceType.kDLCUDA, device.index) if device.type == "cuda" else _HOST


def _export(original: Callable[..., Any], tensor: torch.Tensor, **options: Any) -> Any:
    if not on_tarry(tensor):
        return original(tensor, **options)
    _check_plain(tensor)
    wanted, copy = tuple(options.get("dl_device") or ()), options.get("copy")
    if wanted == _HOST and copy is not False:
        return original(tensor.cpu().resolve_neg(), **options | {"copy": None})
    if wanted not in ((), tensor.__dlpack_device__()):
        raise BufferError(f"a tensor on 'tarry' cannot be shared with DLPack's device {wanted}; pass tensor.cpu()")
    # The tensor has been computed by now, so the consumer's stream has nothing to wait for.
    shared = _share(tensor.clone() if copy else tensor)
    is_versioned = (options.get("max_version") or (0,))[0] >= 1
    return (torch._C._to_dlpack_versioned if is_versioned else torch._C._to_dlpack)(shared)


def _to_capsule(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    def lend(argument: Any) -> Any:
        return _share(argument) if on_tarry(argument) else argument

    return original(*map(lend, args), **{name: lend(value) for name, value in options.items()})


def _import(original: Callable[..., Any], ext_tensor: Any, **options: Any) -> Any:
    device, copy = options.get("device"), options.get("copy")
    to_tarry = on_tarry(ext_tensor) if device is None else torch.device(device).type == "tarry"
    if not on_tarry(ext_tensor):
        if to_tarry and copy is False:
            raise ValueError("tarry cannot take another library's memory without copying it")
        return original(ext_tensor).to("tarry") if to_tarry else original(ext_tensor, **options)
    _check_plain(ext_tensor)
    if device is None or to_tarry or copy is not False:
        return ext_tensor.detach().to(device or "tarry", copy=bool(copy))
    holder, wanted = addresses.lending()[0], torch.device(device)
    if wanted not in (holder, torch.device(holder.type)):
        raise ValueError(f"cannot move a tensor from 'tarry' to '{wanted}' without copying")
    return _share(ext_tensor)


def install() -> None:
    wrap(torch.Tensor, "__dlpack_device__", _device)
    wrap(torch.Tensor, "__dlpack__", _export)
    for module in (torch, dlpack):
        wrap(module, "from_dlpack", _import)
        wrap(module, "to_dlpack", _to_capsule)
