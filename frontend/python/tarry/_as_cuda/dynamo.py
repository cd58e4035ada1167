"""Under `torch.compile`, a function takes the branches that it takes without. Dynamo answers such questions itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tarry._as_cuda import devices
from tarry._core.import_hook import after_import
from tarry._core.patching import wrap
from tarry._integrations.tensor_types import TYPES


def _constant(value: Any) -> Any:
    return torch._dynamo.variables.ConstantVariable.create(value)


def _is_cuda(original: Callable[..., Any], tensor: Any, tx: Any) -> Any:
    return _constant(True) if tensor.device is not None and devices.is_tarry(tensor.device) else original(tensor, tx)


def _type(original: Callable[..., Any], tensor: Any, tx: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        name = original(tensor, tx, dtype, *args, **kwargs)
        return None if name is None else _constant(devices.Name(name.as_python_constant()))
    # A graph can hold the name of a legacy type, but not the type.
    if dtype.is_python_constant() and (kind := dtype.as_python_constant()) in TYPES.values():
        return tensor.call_method(tx, "type", [_constant(kind.__name__), *args], kwargs)
    return original(tensor, tx, dtype, *args, **kwargs)


def _patch(dynamo: Any) -> None:
    wrap(dynamo.variables.TensorVariable, "method_attr_is_cuda", _is_cuda)
    wrap(dynamo.variables.TensorVariable, "method_type", _type)
    dynamo.utils.common_constant_types.update((devices.Name, *devices.Name.__subclasses__()))


def install() -> None:
    after_import("torch._dynamo")(_patch)
