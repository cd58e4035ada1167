"""The legacy tensor types, such as `torch.tarry.FloatTensor`."""

from __future__ import annotations

from typing import Any

import torch

from tarry._core import stand_in

_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _TensorType(type):
    dtype: torch.dtype
    layout, is_sparse, is_cuda = torch.strided, False, stand_in.is_on

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device="tarry").new(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.__name__


# `Tensor.type` identifies a type by its name.
TYPES = {
    name: _TensorType(f"torch.tarry.{name}", (), {"dtype": getattr(torch, name).dtype})
    for name in (f"{prefix}Tensor" for prefix in _NAMES)
}
