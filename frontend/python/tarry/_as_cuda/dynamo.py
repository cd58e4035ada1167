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


def _call_method(original: Callable[..., Any], tensor: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name != "type":
        return original(tensor, tx, name, args, kwargs)
    # A graph can hold the name of a legacy type, but not the type.
    if args and args[0].is_python_constant() and (kind := args[0].as_python_constant()) in TYPES.values():
        args = [_constant(kind.__name__), *args[1:]]
    result = original(tensor, tx, name, args, kwargs)
    return _constant(devices.Name(result.as_python_constant())) if result.is_python_constant() else result


def _attribute(original: Callable[..., Any], constant: Any, tx: Any, name: str) -> Any:
    if name == "type" and isinstance(constant.value, torch.device) and devices.is_tarry(constant.value):
        return _constant(devices.type_for(tx.f_code))
    return original(constant, tx, name)


def _name_variable(constant: Any) -> type:
    """From PyTorch 2.16 on, a constant's class of variable says how it is compared and searched."""
    base, name = constant.StrConstantVariable, devices.Name
    slots = {
        "tp_richcompare_impl": base._richcompare_slot(name),
        "tp_hash_impl": lambda variable, tx: (hash(variable.value), False),
        "sq_contains_impl": base._sequence_slot(name.__contains__, base.sq_contains_impl),
        "tp_methods": {"startswith": constant.Method(constant._constant_method(name.startswith))},
    }
    return type(base)("NameVariable", (base,), slots)


def _patch(dynamo: Any) -> None:
    wrap(dynamo.variables.TensorVariable, "method_attr_is_cuda", _is_cuda)
    wrap(dynamo.variables.TensorVariable, "call_method", _call_method)
    names = (devices.Name, *devices.Name.__subclasses__())
    dynamo.utils.common_constant_types.update(names)
    if hasattr(constant := dynamo.variables.constant, "StrConstantVariable"):
        constant._CONSTANT_VT_FOR_TYPE |= dict.fromkeys(names, variable := _name_variable(constant))
        constant._CONSTANT_VT_CLASSES |= {variable}
        wrap(constant.ConstantVariable, "tp_getattro_impl", _attribute)
    else:
        wrap(constant.ConstantVariable, "var_getattr", _attribute)


def install() -> None:
    after_import("torch._dynamo")(_patch)
