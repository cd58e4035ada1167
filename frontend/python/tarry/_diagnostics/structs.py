"""Reads a struct of the C API into a dataclass that has the same fields in the same order."""

from __future__ import annotations

import ctypes
import dataclasses
from typing import Any, TypeVar

_T = TypeVar("_T")
_C_TYPES: dict[Any, Any] = {"str": ctypes.c_char_p, "int": ctypes.c_int64, "float": ctypes.c_double}


def mirror(dataclass: Any) -> Any:
    """The type of the struct."""
    fields = [(field.name, _C_TYPES[field.type]) for field in dataclasses.fields(dataclass)]
    return type(dataclass.__name__, (ctypes.Structure,), {"_fields_": fields})


def read(dataclass: type[_T], struct: Any) -> _T:
    values = (getattr(struct, name) for name, _ in struct._fields_)
    return dataclass(*(value.decode(errors="replace") if isinstance(value, bytes) else value for value in values))
