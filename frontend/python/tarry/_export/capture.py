"""Wraps frontend/api/export_api.h for PyTorch's tensors."""

from __future__ import annotations

import contextlib
import ctypes
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from tarry_common import ExportOptions
from torch import Tensor

from tarry._core import native
from tarry._core.dtypes import DTYPES, SCALAR_TYPES

NamedTensors = Mapping[str, Tensor]
FilePath = str | os.PathLike[str]
Recording = ctypes.c_void_p


class _NamedView(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("storage", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_int64),
    )


class CDimension(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("min", ctypes.c_int64), ("max", ctypes.c_int64))


def export_error(line: str, reason: str) -> RuntimeError:
    return RuntimeError(f"cannot export {line or 'the function'}: {reason}")


def is_exportable(tensor: Tensor) -> bool:
    """Whether a file can hold the tensor."""
    is_plain = tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_neg() or tensor.is_conj())
    return is_plain and tensor.dtype in SCALAR_TYPES


def as_stored(tensor: Tensor) -> Tensor:
    """A file holds a complex tensor as a real one, with a last dimension of 2."""
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor


def _views(tensors: NamedTensors) -> tuple[Any, int]:
    def view(name: str, tensor: Tensor) -> _NamedView:
        sizes, strides = ((ctypes.c_int64 * tensor.dim())(*numbers) for numbers in (tensor.shape, tensor.stride()))
        storage, dtype = torch.ops.tarry.storage_handle(tensor), DTYPES.index(tensor.dtype)
        return _NamedView(name.encode(), storage, dtype, tensor.dim(), sizes, strides, tensor.storage_offset())

    return (_NamedView * len(tensors))(*(view(name, as_stored(x)) for name, x in tensors.items())), len(tensors)


def view_of(tensor: Tensor) -> Any:
    """A pointer to a `tarry_view`."""
    return ctypes.byref(_views({"": tensor})[0], _NamedView.storage.offset)


def stage(tensor: Tensor) -> Tensor:
    """Copies a tensor to tarry, but leaves it in host memory, so that a model need not fit the devices here."""
    if not (tensor.is_cpu and is_exportable(tensor) and tensor.is_contiguous()):
        return tensor.to("tarry")
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device="tarry")
    native.core.tarry_stage(view_of(staged), ctypes.c_void_p(tensor.data_ptr()))
    return staged


@contextlib.contextmanager
def capturing(inputs: NamedTensors, state: NamedTensors) -> Iterator[None]:
    native.core.tarry_capture_begin(*_views(inputs), *_views(state))
    try:
        yield
    finally:
        native.core.tarry_capture_abandon()


def finish(outputs: NamedTensors, stack: contextlib.ExitStack) -> Recording:
    """Ends the capture. The recording lasts as long as `stack`."""
    recording = ctypes.c_void_p()
    stack.callback(native.core.tarry_recording_release, recording)
    native.core.tarry_capture_end(*_views(outputs), ctypes.byref(recording))
    return recording


class Destination:
    def __init__(self, path: FilePath, target: str | None, devices: int) -> None:
        if not isinstance(target, str | None):
            raise TypeError(f"target must be a name such as 'x86-64-v3' or 'cuda:sm_90', not {target!r}")
        if not 0 < operator.index(devices) < 2**31:
            raise ValueError(f"devices must be a positive number, not {devices}")
        self._path = os.fsencode(path)
        self._options = ExportOptions((target or "host").encode(), devices)
        native.core.tarry_export_check(ctypes.byref(self._options))

    def write(self, first: Recording, second: Recording, structure: str) -> None:
        self._options.structure = structure.encode()
        native.core.tarry_export_recordings(first, second, ctypes.byref(self._options), self._path)

    def write_range(self, recordings: Sequence[Recording], second: Recording, shapes: Any, structure: str) -> None:
        self._options.structure = structure.encode()
        probes = (Recording * len(recordings))(*recordings), len(recordings)
        native.core.tarry_export_range(*probes, second, ctypes.byref(shapes), ctypes.byref(self._options), self._path)
