"""Tells the core which tensors are weights, gradients and optimizer state, so that reports on memory can say so."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tarry._core import native
from tarry._core.patching import hide_from_dynamo, on_tarry, wrap


class Role(enum.IntEnum):
    """As `tarry_role` in frontend/api/diagnostics_api.h."""

    NONE, GRADIENT, OPTIMIZER_STATE, WEIGHT = range(4)


def is_plain(tensor: Any) -> bool:
    """Whether it is a dense tensor on the device, with a storage of its own."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and on_tarry(tensor)
        and tensor.layout == torch.strided
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
    )


def assign(tensors: Iterable[Tensor | None], role: Role) -> None:
    # The program's modes must not see these calls, which are not its own.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        for tensor in filter(is_plain, tensors):
            native.core.tarry_storage_set_role(ctypes.c_void_p(torch.ops.tarry.storage_handle(tensor)), role)


def assign_since(position: int, role: Role) -> None:
    """For all that this thread has recorded since `position`."""
    native.core.tarry_set_role_since(ctypes.c_int64(position), role)


def _note_weight(_module: nn.Module, _name: str, tensor: Tensor | None) -> None:
    if is_plain(tensor):
        assign([tensor], Role.WEIGHT)


def _note_moved_weights(original: Callable[..., nn.Module], module: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    result = original(module, *args, **kwargs)
    assign([*module._parameters.values(), *module._buffers.values()], Role.WEIGHT)
    return result


def install() -> None:
    hide_from_dynamo(_note_weight)
    nn.modules.module.register_module_parameter_registration_hook(_note_weight)
    wrap(nn.Module, "_apply", _note_moved_weights)
