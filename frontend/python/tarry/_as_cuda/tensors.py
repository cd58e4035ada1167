"""The functions of tensors and storages that name CUDA, or that use a device before the dispatcher translates it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils import dlpack
from torch.utils._device import DeviceContext, _device_constructors

from tarry._as_cuda import devices
from tarry._core import stand_in
from tarry._core.patching import hide_from_dynamo, wrap

_SPARSE_LAYOUTS = ("bsc", "bsr", "compressed", "coo", "csc", "csr")
_CONSTRUCTORS = ("asarray", "range", *(f"sparse_{layout}_tensor" for layout in _SPARSE_LAYOUTS))


def _to_cuda(original: Callable[..., Any], tensor: torch.Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Any:
    """PyTorch takes a bare index for one of tarry's, and `cuda` accepts only CUDA's."""
    if device is not None and devices.is_tarry(named := torch.device(device)):
        device = torch.device("cuda", named.index or 0)
    return original(tensor, device, *args, **kwargs)


def _storage_to_cuda(storage: torch.UntypedStorage, device: Any = None, non_blocking: bool = False) -> Any:
    return storage.to(device=torch.device(devices.translate("cuda")), non_blocking=non_blocking)


def _with_device(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = devices.translate(kwargs["device"])
    return original(*args, **kwargs)


def _with_first_device(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_device(original, self, *map(devices.translate, args[:1]), *args[1:], **kwargs)


def _from_dlpack(original: Callable[..., Any], ext_tensor: Any, **kwargs: Any) -> Any:
    """An array on the GPU, such as one of CuPy's, is copied to tarry. PyTorch would make a real CUDA tensor of it."""
    tensor = _with_device(original, ext_tensor, **kwargs)
    if not tensor.is_cuda or stand_in.is_cuda_real():
        return tensor
    if kwargs.get("copy") is False:
        raise ValueError("tarry cannot take another library's memory without copying it")
    return tensor.to(devices.TARRY)


def _wrap_builtin(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrap` for a function of `torch` or a method of `Tensor`, under a name by which `pickle` finds it again."""
    wrap(owner, name, wrapper)
    function = getattr(owner, name)
    function.__module__, function.__qualname__ = "torch", name if owner is torch else f"Tensor.{name}"


def _patch_is_cuda(cls: type, device_of: Callable[[Any], torch.device]) -> None:
    original = getattr(cls, "is_cuda").__get__  # noqa: B009

    def is_cuda(self: Any) -> bool:
        return original(self) or (devices.caller_sees_cuda() and devices.is_tarry(device_of(self)))

    hide_from_dynamo(is_cuda)
    setattr(cls, "is_cuda", property(is_cuda))  # noqa: B010


def install() -> None:
    _wrap_builtin(torch.Tensor, "cuda", _to_cuda)
    nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.cuda)  # type: ignore[attr-defined]
    _wrap_builtin(torch.Tensor, "new", _with_device)
    _wrap_builtin(torch.Tensor, "pin_memory", _with_first_device)
    _wrap_builtin(torch.Tensor, "is_pinned", _with_first_device)
    for module in (torch, dlpack):
        wrap(module, "from_dlpack", _from_dlpack)
    _patch_is_cuda(torch.Tensor, lambda tensor: tensor.device)
    _patch_is_cuda(PackedSequence, lambda sequence: sequence.data.device)

    _patch_is_cuda(torch.UntypedStorage, lambda storage: storage.device)
    _patch_is_cuda(torch.TypedStorage, lambda storage: storage._untyped_storage.device)
    setattr(torch.UntypedStorage, "cuda", _storage_to_cuda)  # noqa: B010
    setattr(torch.UntypedStorage, "__new__", functools.partial(_with_device, torch._C.StorageBase.__new__))  # noqa: B010

    # The default device applies to the functions in this cached set, which must hold the originals.
    _device_constructors()
    wrap(DeviceContext, "__init__", _with_first_device)
    for name in _CONSTRUCTORS:
        _wrap_builtin(torch, name, _with_device)
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
