"""A file that has been loaded, through frontend/api/model_api.h."""

from __future__ import annotations

import ctypes
import json
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from tarry._core import native
from tarry._core.dtypes import DTYPES
from tarry._export import structure
from tarry._export.capture import CDimension, FilePath, as_stored
from tarry._integrations import idle_notice


class _Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
    )


class _Ports(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int32), ("ports", ctypes.POINTER(_Port)))

    def types(self) -> dict[str, tuple[torch.dtype, list[int]]]:
        return {port.name.decode(): (DTYPES[port.dtype], port.sizes[: port.rank]) for port in self.ports[: self.count]}


class _Signature(ctypes.Structure):
    _fields_ = (
        ("inputs", _Ports),
        ("outputs", _Ports),
        ("state", _Ports),
        ("structure", ctypes.c_char_p),
        ("dimension_count", ctypes.c_int32),
        ("dimensions", ctypes.POINTER(CDimension)),
    )


_DLTensor = ctypes.c_uint64 * 6  # Opaque: it is only copied.
_VERSIONED = b"dltensor_versioned"  # A capsule does not copy its name, so this must stay alive.
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
native.core.tarry_model_signature.restype = ctypes.POINTER(_Signature)


def _to_dlpack(tensors: Sequence[Tensor]) -> Any:
    """An array of DLPack's tensors, which keeps their memory alive."""
    capsules = [torch._C._to_dlpack(tensor.detach().cpu().resolve_neg()) for tensor in tensors]
    array: Any = (_DLTensor * len(capsules))(*(_DLTensor.from_address(_open_capsule(c, b"dltensor")) for c in capsules))
    array.capsules = capsules
    return array


def _from_dlpack(address: int | None) -> Tensor:
    return dlpack.from_dlpack(_make_capsule(address, _VERSIONED, None))


def _checked(value: Any, name: str, dtype: torch.dtype, shape: list[int] | None) -> Tensor:
    if hasattr(value, "__array_interface__"):
        value = torch.as_tensor(value.astype(value.dtype.newbyteorder("=")))
    if not isinstance(value, Tensor):
        raise TypeError(f"'{name}' must be a tensor, not {type(value).__name__}")
    value = as_stored(value)
    if shape is None and value.dtype != dtype:
        raise ValueError(f"'{name}' must have the dtype {dtype}, but has the dtype {value.dtype}")
    if shape is not None and (value.dtype != dtype or list(value.shape) != shape):
        raise ValueError(
            f"'{name}' must have the shape {shape} and the dtype {dtype}, "
            f"but has the shape {list(value.shape)} and the dtype {value.dtype}"
        )
    return value


class Model:
    """Called like the exported function. State that it updates in place carries over from call to call."""

    def __init__(self, path: FilePath) -> None:
        idle_notice.silence()
        self._handle = ctypes.c_void_p()
        native.core.tarry_model_load(os.fsencode(path), ctypes.byref(self._handle))
        # At exit, a daemon thread may still be in a call.
        weakref.finalize(self, native.core.tarry_model_release, self._handle).atexit = False
        signature = native.core.tarry_model_signature(self._handle).contents
        self._inputs, self._outputs = signature.inputs.types(), list(signature.outputs.types())
        self._state = signature.state.types()
        dimensions = signature.dimensions[: signature.dimension_count]
        # The sizes that a call may choose. Empty if all shapes are fixed.
        self.dimensions = {each.name.decode(): range(each.min, each.max + 1) for each in dimensions}
        if signature.structure:
            self._positional, self._arguments, self._result = json.loads(signature.structure)
        else:
            results = [[i, {"tensor": name}] for i, name in enumerate(self._outputs)]
            self._positional = list(self._inputs)
            self._arguments = {name: {"tensor": name} for name in self._inputs}
            self._result = results[0][1] if len(results) == 1 else {"tuple": results}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes tensors on any device, or NumPy's arrays. The results are on the device of the first input."""
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(given) or given.keys() != self._arguments.keys():
            raise TypeError(
                f"the model takes the arguments ({', '.join(self._arguments)}), "
                f"but was given {len(args)} by position and {list(kwargs) or 'none'} by name"
            )
        values = dict(
            pair for name, tree in self._arguments.items() for pair in structure.match(tree, given[name], name)
        )
        inputs = [
            _checked(values[name], name, dtype, None if self.dimensions else shape)
            for name, (dtype, shape) in self._inputs.items()
        ]
        tensors = _to_dlpack(inputs)
        if self.dimensions:
            try:
                native.core.tarry_model_check_inputs(self._handle, tensors, len(inputs))
            except RuntimeError as error:
                raise ValueError(str(error)) from None
        addresses = (ctypes.c_void_p * len(self._outputs))()
        native.core.tarry_model_run(self._handle, tensors, len(inputs), addresses, len(addresses))
        outputs = [_from_dlpack(address).to(inputs[0].device if inputs else "cpu") for address in addresses]
        return structure.build(self._result, dict(zip(self._outputs, outputs, strict=True)))

    def state_dict(self) -> dict[str, Tensor]:
        """Copies, on the CPU, of the weights that the model uses and of all else that carries over."""
        return {name: self._read(name) for name in self._state}

    def _read(self, name: str) -> Tensor:
        address = ctypes.c_void_p()
        native.core.tarry_model_read_state(self._handle, name.encode(), ctypes.byref(address))
        return _from_dlpack(address.value)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Replaces some or all of what `state_dict` gives. If one name, shape or dtype is wrong, it replaces none."""
        if unknown := [name for name in state if name not in self._state]:
            raise KeyError(f"the model has no state named {', '.join(unknown)}")
        tensors = {name: _checked(value, name, *self._state[name]) for name, value in state.items()}
        for name, tensor in tensors.items():
            native.core.tarry_model_write_state(self._handle, name.encode(), _to_dlpack([tensor]))

    def save(self, path: FilePath) -> None:
        """Writes the model with its present state."""
        native.core.tarry_model_save(self._handle, os.fsencode(path))

    def __reduce__(self) -> Any:
        raise TypeError("a loaded model cannot be copied or pickled; save it, and load the file")


def load(path: FilePath) -> Model:
    """Loads a file that `export` wrote. It holds machine code: trust it as you would a program."""
    return Model(path)
