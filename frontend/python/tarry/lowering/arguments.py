"""The traced call's arguments, with a variable for each size or number, as frontend/torch/record/call.cc has them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tarry.lowering import schema
from tarry.lowering.context import current
from tarry.lowering.number import Number, specialize
from tarry.lowering.slot import Slot, map_leaves
from tarry.lowering.value import Value, full


class Arguments:
    def __init__(self, op: schema.Op) -> None:
        self.variables: list[Number] = []
        self.tensors: list[tuple[Slot, Value]] = []  # The device tensors, with their initial values.
        self.foreign_device: torch.device | None = None  # Set if a tensor is on the wrong device.
        self._op = op
        self._is_random = torch.Tag.nondeterministic_seeded in op.tags

    def bind(self, placeholders: Sequence[Any]) -> list[Any]:
        """Turns tensors into slots and numbers into expressions."""
        random = self._variable(0, varies=True), self._variable(0, varies=True)
        current.get().random = random if self._is_random else None
        pairs = zip(schema.formals(self._op), placeholders, strict=True)
        return [map_leaves(functools.partial(self._bind, formal), placeholder) for formal, placeholder in pairs]

    def _variable(self, example: float, varies: bool, least: float = -math.inf) -> Any:
        self.variables.append(Number("variable", (len(self.variables),), example, varies, least))
        return self.variables[-1]

    def _bind(self, formal: Any, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return self._bind_device_tensor(leaf) if leaf.is_meta else self._bind_other_tensor(formal, leaf)
        if isinstance(leaf, bool) or not isinstance(leaf, int | float):
            return leaf
        kind = schema.element_kind(formal)
        if kind in ("Number", "Float", "Tensor") or (kind == "Int" and self._is_random):
            return self._variable(leaf, varies=True)
        number = self._variable(leaf, varies=False)
        return number if kind == "SymInt" else schema.decode(formal, specialize(number))

    def _bind_device_tensor(self, meta: torch.Tensor) -> Slot:
        # Sizes of 0 and 1 are part of the template's key, so they are constants.
        sizes = [self._variable(size, varies=False, least=2) for size in meta.shape]
        value = Value("input", [], [size if size.example > 1 else size.example for size in sizes], meta.dtype)
        self.tensors.append((Slot(meta, value), value))
        return self.tensors[-1][0]

    def _bind_other_tensor(self, formal: Any, tensor: torch.Tensor) -> Slot | None:
        if not tensor.is_cpu or tensor.dim() or formal.is_write:
            self.foreign_device = tensor.device
            return None
        number = self._variable(tensor.item() + 0, varies=True)
        return Slot(tensor.to("meta"), full((), number, tensor.dtype))
