"""Patches classes that PyTorch defines in C, such as `torch.device`.

Replacing such a class would break TorchScript, FX and `weights_only` loading, which know it by its identity.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from tarry._core.patching import hide_from_dynamo

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_WORDS_BEFORE_FLAGS = 19  # The fields of a PyTypeObject between its header and `tp_flags`.
_NEW_SLOT = 65  # Py_tp_new

_Constructor = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object, ctypes.py_object)
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


def set_attribute(cls: type, name: str, value: Any) -> None:
    """`setattr` for a class that Python holds to be immutable. Special methods take effect as on any class."""
    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(cls) + offset)
    if flags.value != cls.__flags__:
        raise RuntimeError("tarry cannot stand in for CUDA on this build of Python; set TARRY_AS_CUDA=0")
    immutable = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        setattr(cls, name, value)
    finally:
        flags.value |= immutable


def wrap_constructor(cls: type, wrapper: Callable[..., Any]) -> None:
    """Like `patching.wrap` for `__new__`. The original would look up the slot again, and so call the wrapper."""
    constructor = _Constructor(_get_slot(cls, _NEW_SLOT))

    def original(subclass: type, *args: Any, **kwargs: Any) -> Any:
        return constructor(subclass, args, kwargs)

    def new(subclass: type, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, subclass, *args, **kwargs)

    hide_from_dynamo(new)
    set_attribute(cls, "__new__", staticmethod(new))
