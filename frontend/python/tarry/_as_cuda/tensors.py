"""The functions of tensors and storages that name CUDA, or that use a device before the dispatcher translates it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._device import DeviceContext, _device_constructors

from tarry._as_cuda import devices
from tarry._core.import_hook import after_import
from tarry._core.patching import hide_from_dynamo, wrap

_SPARSE_LAYOUTS = ("bsc", "bsr", "compressed", "coo", "csc", "csr")
_CUDA = torch.device("cuda")


def _to_cuda(original: Callable[..., Any], tensor: torch.Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Any:
    """PyTorch takes a bare index for one of tarry's, and `cuda` accepts only CUDA's."""
    if isinstance(device, int | str | torch.device) and devices.is_tarry(named := torch.device(device)):
        device = torch.device("cuda", named.index)
    return original(tensor, device, *args, **kwargs)


def _storage_to_cuda(storage: torch.UntypedStorage, device: Any = None, non_blocking: bool = False) -> Any:
    return storage.to(device=devices.translate(_CUDA), non_blocking=non_blocking)


def _with_device(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = devices.translate(kwargs["device"])
    return original(*args, **kwargs)


def _with_first_device(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_device(original, self, *map(devices.translate, args[:1]), *args[1:], **kwargs)


def _patch_is_cuda(cls: type, device_of: Callable[[Any], torch.device]) -> None:
    original = getattr(cls, "is_cuda").__get__  # noqa: B009

    def is_cuda(self: Any) -> bool:
        return original(self) or (devices.caller_sees_cuda() and devices.is_tarry(device_of(self)))

    hide_from_dynamo(is_cuda)
    setattr(cls, "is_cuda", property(is_cuda))  # noqa: B010


def _patch_dynamo(module: ModuleType) -> None:
    """A compiled function must take the branches that it takes when it is not compiled."""
    from torch._dynamo import utils, variables

    def is_cuda(original: Callable[..., Any], tensor: Any, *args: Any) -> Any:
        if tensor.device is not None and devices.is_tarry(tensor.device):
            return variables.ConstantVariable.create(True)
        return original(tensor, *args)

    wrap(variables.TensorVariable, "method_attr_is_cuda", is_cuda)
    utils.common_constant_types.add(devices.Name)


def install() -> None:
    wrap(torch.Tensor, "cuda", _to_cuda)
    wrap(torch.Tensor, "new", _with_device)
    wrap(torch.Tensor, "pin_memory", _with_first_device)
    wrap(torch.Tensor, "is_pinned", _with_first_device)
    _patch_is_cuda(torch.Tensor, lambda tensor: tensor.device)
    _patch_is_cuda(PackedSequence, lambda sequence: sequence.data.device)

    _patch_is_cuda(torch.UntypedStorage, lambda storage: storage.device)
    _patch_is_cuda(torch.TypedStorage, lambda storage: storage._untyped_storage.device)
    setattr(torch.UntypedStorage, "cuda", _storage_to_cuda)  # noqa: B010
    setattr(torch.UntypedStorage, "__new__", functools.partial(_with_device, torch._C.StorageBase.__new__))  # noqa: B010

    # The default device applies to the functions in this cached set, which must hold the originals.
    _device_constructors()
    wrap(DeviceContext, "__init__", _with_first_device)
    for name in (f"sparse_{layout}_tensor" for layout in _SPARSE_LAYOUTS):
        wrap(torch, name, _with_device)
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    after_import("torch._dynamo")(_patch_dynamo)
