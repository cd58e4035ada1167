"""What a program registers for "cuda" with `torch.library` also serves tarry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch._library.utils import lookup_op

from tarry._core.patching import wrap


def _implement(
    original: Callable[..., None],
    library: torch.library.Library,
    op_name: Any,
    fn: Any,
    dispatch_key: str = "",
    **options: Any,
) -> None:
    """On CPU devices, the shim gives tarry's tensors to the kernel of an op that has none for the CPU."""
    original(library, op_name, fn, dispatch_key, **options)
    if (dispatch_key or library.dispatch_key) == "CUDA":
        name = op_name if isinstance(op_name, str) else op_name.name()
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            torch.ops.tarry.note_python_cuda_kernel(name if "::" in name else f"{library.ns}::{name}")


def _cast_for_tarry(library: torch.library.Library, op: Any, dtype: torch.dtype) -> None:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast("tarry", enabled=False):
            return op(*torch.amp.autocast_mode._cast(args, "tarry", dtype), **kwargs)

    library.impl(op, kernel, "AutocastPrivateUse1", allow_override=True)


def _autocast_definition(
    original: Callable[..., Any], op: CustomOpDef, device_type: str, cast_inputs: torch.dtype
) -> Any:
    result = original(op, device_type, cast_inputs)
    if device_type == "cuda":
        _cast_for_tarry(op._lib, op._opoverload, cast_inputs)
    return result


def _autocast_op(
    original: Callable[..., Any], op: Any, device_type: str, cast_inputs: torch.dtype, /, *, lib: Any = None
) -> Any:
    result = original(op, device_type, cast_inputs, lib=lib)
    # PyTorch passes the op of a `custom_op` on to its definition.
    if device_type == "cuda" and torch._library.custom_ops._maybe_get_opdef(op) is None:
        op = lookup_op(op) if isinstance(op, str) else op
        if lib is None:
            torch.library._keep_alive.append(lib := torch.library.Library(op.namespace, "FRAGMENT"))
        _cast_for_tarry(lib, op, cast_inputs)
    return result


def install() -> None:
    wrap(torch.library.Library, "impl", _implement)
    wrap(CustomOpDef, "register_autocast", _autocast_definition)
    wrap(torch.library, "register_autocast", _autocast_op)
